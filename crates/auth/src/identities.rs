//! Binds each account to one OpenID Connect identity.
//!
//! Only the issuer and the subject together are unique and stable. A name, such as
//! `preferred_username`, can change hands, so it chooses an account only at the first sign-in.

use jiff::Timestamp;
use onequeue_api as api;
use onequeue_clock::whole_seconds;
use onequeue_model::{ErrorKind, Owner, RequestError};
use serde::{Deserialize, Serialize};

use crate::Auth;
use crate::principal::Principal;
use crate::sessions::Visitor;

/// What a provider has said of a user.
pub struct Claims {
    pub issuer: String,
    pub subject: String,
    /// The value of the claim that `portal.oidc.claim` names.
    pub name: String,
}

/// The ledger keeps it, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
struct Binding {
    owner: Owner,
    issuer: String,
    subject: String,
    /// The name that chose the account.
    name: String,
    bound_at: Timestamp,
}

impl From<Binding> for api::Identity {
    fn from(Binding { owner, issuer, subject, bound_at, .. }: Binding) -> Self {
        Self { user: owner.name, issuer, subject, bound_at }
    }
}

fn needs_reset(message: String, account: &str) -> RequestError {
    let hint =
        format!("ask the site's admins; 'onequeue identities reset {account}' removes the binding");
    ErrorKind::Forbidden.because(message, hint)
}

impl Auth {
    /// The user whom the provider has signed in. A first sign-in binds the account.
    pub async fn authenticate_oidc(
        &self,
        claims: Claims,
        visitor: &Visitor,
    ) -> Result<Principal, RequestError> {
        // Even if this person is refused, the browser is no longer the earlier user's.
        self.end_held(visitor, |_| true).await?;
        let (issuer, subject) = (claims.issuer.clone(), claims.subject.clone());
        match self.ledger.read(move |records| records.identity(&issuer, &subject)).await? {
            Some(binding) => self.bound_user(binding, &claims.name).await,
            None => self.bind(claims, visitor).await,
        }
    }

    /// A user keeps the account under a new name, as long as `portal.users` still leads there.
    async fn bound_user(&self, binding: Binding, name: &str) -> Result<Principal, RequestError> {
        for name in [&binding.name, name] {
            match self.vouched_for(name).await {
                Ok(caller) if *caller.owner() == binding.owner => return Ok(caller),
                Err(error) if error.kind != ErrorKind::Forbidden => return Err(error),
                _ => {}
            }
        }
        let account = &binding.owner.name;
        let message = format!(
            "your identity is bound to the account {account}, which is gone, or which \
             'portal.users' no longer gives to you"
        );
        Err(needs_reset(message, account))
    }

    async fn bind(&self, claims: Claims, visitor: &Visitor) -> Result<Principal, RequestError> {
        let Claims { issuer, subject, name } = claims;
        let caller = self.vouched_for(&name).await?;
        // A sign-in that is going to be refused must not claim the account.
        self.check_account_now(caller.owner(), visitor.address).await?;
        let bound_at = whole_seconds(onequeue_clock::wall());
        let new = Binding { owner: caller.owner().clone(), issuer, subject, name, bound_at };
        let write = self.ledger.write(move |transaction| {
            transaction.put_identity(&new.owner.name, &new.issuer, &new.subject, &new)?;
            transaction.records.identity::<Binding>(&new.issuer, &new.subject)
        });
        if write.await?.is_some_and(|stored| stored.owner == *caller.owner()) {
            return Ok(caller);
        }
        let account = caller.name();
        let message = format!("the account {account} is bound to another identity than yours");
        Err(needs_reset(message, &account))
    }

    /// The caller's own, or for an admin everybody's.
    pub async fn identities(&self, caller: &Principal) -> Result<Vec<api::Identity>, RequestError> {
        let mut bindings: Vec<Binding> = self.ledger.read(|records| records.identities()).await?;
        bindings.retain(|binding| caller.is_admin || binding.owner == *caller.owner());
        Ok(bindings.into_iter().map(Into::into).collect())
    }

    /// Also signs the account out everywhere, since the wrong person may have been signed in.
    pub async fn reset_identity(
        &self,
        caller: &Principal,
        account: &str,
    ) -> Result<api::Identity, RequestError> {
        caller.must_be_admin("reset an account's identity")?;
        let name = account.to_owned();
        let write = self.ledger.write(move |transaction| {
            let binding = transaction.records.identity_of_account::<Binding>(&name)?;
            transaction.remove_identity(&name).map(|()| binding)
        });
        let binding = write.await?.ok_or_else(|| {
            let message = format!("the account {account:.100} is bound to no identity");
            ErrorKind::NotFound.because(message, "'onequeue identities' lists those that are")
        })?;
        self.sign_out_user(binding.owner.uid).await?;
        Ok(binding.into())
    }
}

//! Binds each Unix user to one OpenID Connect identity.
//!
//! Only the issuer and the subject together are unique and stable. A name, such as
//! `preferred_username`, can change hands, so the name chooses a user only at the first sign-in.

use jiff::Timestamp;
use onequeue_api as api;
use onequeue_clock::whole_seconds;
use onequeue_model::{ErrorKind, Owner, RequestError};
use serde::{Deserialize, Serialize};

use crate::Auth;
use crate::principal::Principal;
use crate::visitor::Visitor;

/// The claims of a verified ID token.
pub struct Claims {
    pub issuer: String,
    pub subject: String,
    /// The value of the claim that `portal.oidc.claim` names.
    pub name: String,
}

/// The ledger stores this as JSON, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
struct Binding {
    owner: Owner,
    issuer: String,
    subject: String,
    /// The provider's name for the person at the first sign-in, which chose the Unix user.
    name: String,
    bound_at: Timestamp,
}

impl From<Binding> for api::Identity {
    fn from(Binding { owner, issuer, subject, bound_at, .. }: Binding) -> Self {
        Self { user: owner.name, issuer, subject, bound_at }
    }
}

fn needs_reset(message: String, user: &str) -> RequestError {
    let hint =
        format!("ask the site's admins; 'onequeue identities reset {user}' removes the binding");
    ErrorKind::Forbidden.because(message, hint)
}

impl Auth {
    /// Returns the user whom the provider has signed in. The first sign-in binds that user to the
    /// identity.
    pub async fn authenticate_oidc(
        &self,
        claims: Claims,
        visitor: &Visitor,
    ) -> Result<Principal, RequestError> {
        // Even if this person is refused, the browser is no longer the earlier user's.
        self.end_visitor_sessions(visitor, |_| true).await?;
        let issuer = claims.issuer.clone();
        let subject = claims.subject.clone();
        match self.ledger.read(move |records| records.identity(&issuer, &subject)).await? {
            Some(binding) => self.bound_user(binding, &claims.name).await,
            None => self.bind(claims, visitor).await,
        }
    }

    /// Returns the bound user, as long as `portal.users` maps either the first name or the current
    /// name to that user.
    async fn bound_user(
        &self,
        binding: Binding,
        current_name: &str,
    ) -> Result<Principal, RequestError> {
        for name in [&binding.name, current_name] {
            match self.map_external_name(name).await {
                Ok(caller) if *caller.owner() == binding.owner => return Ok(caller),
                Err(error) if error.kind != ErrorKind::Forbidden => return Err(error),
                _ => {}
            }
        }
        let user = &binding.owner.name;
        let message = format!(
            "your identity is bound to the user {user}, who no longer exists, or whom \
             'portal.users' no longer gives to you"
        );
        Err(needs_reset(message, user))
    }

    async fn bind(&self, claims: Claims, visitor: &Visitor) -> Result<Principal, RequestError> {
        let Claims { issuer, subject, name } = claims;
        let caller = self.map_external_name(&name).await?;
        // A sign-in that is going to be refused must not bind the user.
        self.check_login_uncached(caller.owner(), visitor.address).await?;
        let bound_at = whole_seconds(onequeue_clock::wall());
        let new = Binding { owner: caller.owner().clone(), issuer, subject, name, bound_at };
        let write = self.ledger.write(move |transaction| {
            // This stores nothing if the user or the identity is bound already, so read the result
            // back.
            transaction.put_identity(&new.owner.name, &new.issuer, &new.subject, &new)?;
            transaction.records.identity::<Binding>(&new.issuer, &new.subject)
        });
        if write.await?.is_some_and(|stored| stored.owner == *caller.owner()) {
            return Ok(caller);
        }
        let user = caller.name();
        let message = format!("the user {user} is bound to another identity than yours");
        Err(needs_reset(message, &user))
    }

    /// Returns the caller's identity. An admin gets everybody's.
    pub async fn identities(&self, caller: &Principal) -> Result<Vec<api::Identity>, RequestError> {
        let mut bindings: Vec<Binding> = self.ledger.read(|records| records.identities()).await?;
        bindings.retain(|binding| caller.is_admin || binding.owner == *caller.owner());
        Ok(bindings.into_iter().map(Into::into).collect())
    }

    /// Removes a user's binding. It also ends all of that user's sessions, since the wrong person
    /// may have been signed in.
    pub async fn reset_identity(
        &self,
        caller: &Principal,
        user: &str,
    ) -> Result<api::Identity, RequestError> {
        caller.must_be_admin("reset a user's identity")?;
        let name = user.to_owned();
        let write = self.ledger.write(move |transaction| {
            let binding = transaction.records.identity_of_account::<Binding>(&name)?;
            transaction.remove_identity(&name).map(|()| binding)
        });
        let binding = write.await?.ok_or_else(|| {
            let message = format!("the user {user:.100} is bound to no identity");
            ErrorKind::NotFound.because(message, "'onequeue identities' lists those that are")
        })?;
        self.sign_out_user(binding.owner.uid).await?;
        Ok(binding.into())
    }
}

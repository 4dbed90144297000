//! The tokens by which clients on other hosts say who they are. In the code and in the ledger each
//! is a pass, since a token is what names a copy.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use onequeue_api as api;
use onequeue_clock::whole_seconds;
use onequeue_model::{ErrorKind, Owner, RequestError};
use onequeue_spool::random_id;
use serde::{Deserialize, Serialize};

use crate::principal::Principal;
use crate::{Auth, sha256};

const DAY: u32 = 24 * 3600;
const MAX_EACH: usize = 100;
const MAX_NAME_BYTES: usize = 200;

/// A new field needs a default.
#[derive(Serialize, Deserialize)]
struct Pass {
    id: u64,
    owner: Owner,
    name: Option<String>,
    created_at: Timestamp,
    expires_at: Timestamp,
}

impl From<Pass> for api::Token {
    fn from(Pass { id, owner, name, created_at, expires_at }: Pass) -> Self {
        Self { id, user: owner.name, name, created_at, expires_at, secret: None }
    }
}

impl Auth {
    pub async fn create_token(
        &self,
        caller: &Principal,
        new: api::NewToken,
    ) -> Result<api::Token, RequestError> {
        let lifetime = new.lifetime_seconds.unwrap_or(90 * DAY);
        let hint = "create it on the daemon's host, or on one that has MUNGE";
        if caller.browser.is_some() {
            return Err(ErrorKind::Forbidden.because("a browser cannot create a token", hint));
        } else if caller.token.is_some() {
            return Err(ErrorKind::Forbidden.because("a token cannot create another", hint));
        } else if !(1..=366 * DAY).contains(&lifetime) {
            return Err(ErrorKind::Invalid
                .because("a token lasts from a second to 366 days", "give such a time"));
        } else if new.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            let message = format!("the name is longer than the limit of {MAX_NAME_BYTES} bytes");
            return Err(ErrorKind::TooLarge.because(message, "shorten it"));
        }
        let (secret, now) =
            (format!("oq_{}{}", random_id(), random_id()), whole_seconds(onequeue_clock::wall()));
        let expires_at = now.checked_add(SignedDuration::from_secs(lifetime.into())).unwrap_or(now);
        let pass = Pass {
            id: 0,
            owner: caller.owner().clone(),
            name: new.name,
            created_at: now,
            expires_at,
        };
        let digest = sha256(&secret);
        let write = self.ledger.write(move |transaction| {
            let mut passes: Vec<Pass> = transaction.records.passes(None)?;
            passes.retain(|it| it.owner.uid == pass.owner.uid);
            for expired in passes.extract_if(.., |it| it.expires_at <= now) {
                transaction.remove_pass(expired.id)?;
            }
            let has_room = passes.len() < MAX_EACH;
            Ok(has_room
                .then(|| transaction.put_pass(&digest, &pass))
                .transpose()?
                .map(|id| Pass { id, ..pass }))
        });
        let full = || {
            ErrorKind::Refused.because(format!("a user may have {MAX_EACH} tokens"), "revoke one")
        };
        Ok(api::Token { secret: Some(secret), ..write.await?.ok_or_else(full)?.into() })
    }

    /// The caller's own, or for an admin everybody's.
    pub async fn tokens(&self, caller: &Principal) -> Result<Vec<api::Token>, RequestError> {
        let passes: Vec<Pass> = self.ledger.read(|records| records.passes(None)).await?;
        let is_seen = |pass: &Pass| caller.is_admin || pass.owner.uid == caller.owner().uid;
        Ok(passes.into_iter().filter(is_seen).map(Into::into).collect())
    }

    pub async fn revoke_token(
        &self,
        caller: &Principal,
        id: u64,
    ) -> Result<api::Token, RequestError> {
        let token = self.tokens(caller).await?.into_iter().find(|token| token.id == id);
        let missing = || {
            ErrorKind::NotFound
                .because(format!("you have no token {id}"), "'onequeue tokens' lists them")
        };
        let token = token.ok_or_else(missing)?;
        self.ledger.write(move |transaction| transaction.remove_pass(id)).await?;
        self.end_sign_ins_of_token(id).await?;
        Ok(token)
    }

    /// Whoever holds this token, if the host would let that user log in from there.
    pub async fn authenticate_token(
        &self,
        secret: &str,
        from: IpAddr,
    ) -> Result<Principal, RequestError> {
        let refusal = |why: &str| {
            ErrorKind::Forbidden
                .because(why, "get another with 'onequeue tokens create' on the daemon's host")
        };
        let digest = sha256(secret);
        let mut passes: Vec<Pass> =
            self.ledger.read(move |records| records.passes(Some(&digest))).await?;
        let pass =
            passes.pop().ok_or_else(|| refusal("the token is not known, or has been revoked"))?;
        let mut caller = self.principal(pass.owner.uid).await?;
        if pass.expires_at <= onequeue_clock::wall() {
            Err(refusal(&format!("the token expired at {}", pass.expires_at)))
        } else if *caller.owner() != pass.owner {
            Err(refusal("the token's account is gone"))
        } else {
            self.check_account(&pass.owner, from).await?;
            caller.token = Some(pass.id);
            Ok(caller)
        }
    }
}

//! API tokens, with which clients on other hosts authenticate.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use onequeue_api as api;
use onequeue_clock::whole_seconds;
use onequeue_model::{ErrorKind, Owner, RequestError};
use onequeue_spool::random_id;
use serde::{Deserialize, Serialize};

use crate::principal::Principal;
use crate::{Auth, sha256};

const DAY_SECONDS: u32 = 24 * 3600;
const MAX_PER_USER: usize = 100;
const MAX_NAME_BYTES: usize = 200;

/// The ledger stores this as JSON, under the digest of the secret. So a new field needs a default.
#[derive(Serialize, Deserialize)]
struct ApiToken {
    id: u64,
    owner: Owner,
    name: Option<String>,
    created_at: Timestamp,
    expires_at: Timestamp,
}

impl From<ApiToken> for api::Token {
    fn from(ApiToken { id, owner, name, created_at, expires_at }: ApiToken) -> Self {
        Self { id, user: owner.name, name, created_at, expires_at, secret: None }
    }
}

impl Auth {
    /// Creates a token for the caller. Only this reply ever holds the token's secret.
    pub async fn create_token(
        &self,
        caller: &Principal,
        new: api::NewToken,
    ) -> Result<api::Token, RequestError> {
        let lifetime = new.lifetime_seconds.unwrap_or(90 * DAY_SECONDS);
        let hint = "create it on the daemon's host, or on one that has MUNGE";
        if caller.browser.is_some() {
            return Err(ErrorKind::Forbidden.because("a browser cannot create a token", hint));
        } else if caller.token.is_some() {
            return Err(ErrorKind::Forbidden.because("a token cannot create another", hint));
        } else if !(1..=366 * DAY_SECONDS).contains(&lifetime) {
            return Err(ErrorKind::Invalid
                .because("a token lasts from a second to 366 days", "give a time in that range"));
        } else if new.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            let message = format!("the name is longer than the limit of {MAX_NAME_BYTES} bytes");
            return Err(ErrorKind::TooLarge.because(message, "shorten it"));
        }
        let secret = format!("oq_{}{}", random_id(), random_id());
        let now = whole_seconds(onequeue_clock::wall());
        let expires_at = now.checked_add(SignedDuration::from_secs(lifetime.into())).unwrap_or(now);
        let token = ApiToken {
            // The ledger chooses the id.
            id: 0,
            owner: caller.owner().clone(),
            name: new.name,
            created_at: now,
            expires_at,
        };
        let digest = sha256(&secret);
        let write = self.ledger.write(move |transaction| {
            let mut existing: Vec<ApiToken> = transaction.records.api_tokens(None)?;
            existing.retain(|other| other.owner.uid == token.owner.uid);
            for expired in existing.extract_if(.., |other| other.expires_at <= now) {
                transaction.remove_api_token(expired.id)?;
            }
            if existing.len() >= MAX_PER_USER {
                return Ok(None);
            }
            let id = transaction.put_api_token(&digest, &token)?;
            Ok(Some(ApiToken { id, ..token }))
        });
        let Some(token) = write.await? else {
            let message = format!("a user may have {MAX_PER_USER} tokens");
            return Err(ErrorKind::Refused.because(message, "revoke one"));
        };
        Ok(api::Token { secret: Some(secret), ..token.into() })
    }

    /// Returns the caller's tokens. An admin gets everybody's.
    pub async fn tokens(&self, caller: &Principal) -> Result<Vec<api::Token>, RequestError> {
        let mut tokens: Vec<ApiToken> =
            self.ledger.read(|records| records.api_tokens(None)).await?;
        tokens.retain(|token| caller.is_admin || token.owner.uid == caller.owner().uid);
        Ok(tokens.into_iter().map(Into::into).collect())
    }

    /// Removes a token, and ends the portal sessions that were started with it.
    pub async fn revoke_token(
        &self,
        caller: &Principal,
        id: u64,
    ) -> Result<api::Token, RequestError> {
        let Some(token) = self.tokens(caller).await?.into_iter().find(|token| token.id == id)
        else {
            let message = format!("you have no token {id}");
            return Err(ErrorKind::NotFound.because(message, "'onequeue tokens' lists them"));
        };
        self.ledger.write(move |transaction| transaction.remove_api_token(id)).await?;
        self.end_sessions_of_token(id).await?;
        Ok(token)
    }

    /// Returns the owner of the token, if the host would let that user log in from the address
    /// `from`.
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
        let mut found: Vec<ApiToken> =
            self.ledger.read(move |records| records.api_tokens(Some(&digest))).await?;
        let token =
            found.pop().ok_or_else(|| refusal("the token is not known, or has been revoked"))?;
        let caller = self.principal(token.owner.uid).await?;
        if token.expires_at <= onequeue_clock::wall() {
            return Err(refusal(&format!("the token expired at {}", token.expires_at)));
        }
        if *caller.owner() != token.owner {
            return Err(refusal("the token's user no longer exists"));
        }
        self.check_login(&token.owner, from).await?;
        Ok(Principal { token: Some(token.id), ..caller })
    }
}

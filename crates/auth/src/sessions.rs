//! The portal's sessions, and the one-time links that start a session.
//!
//! A browser that signs in gets a session, and a cookie with the session's secret. Sessions are
//! stored in the ledger, so they outlive the daemon. Links are kept only in memory.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_clock::whole_seconds;
use onequeue_model::{ErrorKind, Owner, RequestError};
use onequeue_spool::random_id;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::front_proxy::ProxiedUser;
use crate::principal::Principal;
use crate::visitor::{PortalAddress, Visitor};
use crate::{Auth, sha256};

/// A user may have this many sessions, and as many links. One more ends the user's oldest.
const MAX_PER_USER: usize = 100;

/// A session, or a link that will start one. The ledger stores this as JSON, so a new field needs a
/// default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Session {
    pub owner: Owner,
    expires_at: Timestamp,
    /// The id of the API token that asked for the link. The session ends when that token does.
    token: Option<u64>,
    /// The portal's port and private name. The next daemon uses them again, so the cookie stays
    /// valid.
    port: u16,
    #[serde(default)]
    private_name: Option<u64>,
    /// The user of this host who made the browser's connection when the browser signed in.
    #[serde(default)]
    peer_uid: Option<u32>,
}

impl Session {
    fn has_expired(&self) -> bool {
        self.expires_at <= onequeue_clock::wall()
    }

    /// Whether the visitor may use this session's cookie.
    ///
    /// Browsers send a cookie to every port of a host, so another user's server on that host can
    /// get hold of the cookie. Such a user cannot connect as the user who signed in, as the
    /// session's owner or as root.
    fn accepts(&self, visitor: &Visitor) -> bool {
        let allowed_peers = [self.peer_uid, Some(self.owner.uid), Some(0)];
        let has_same_name =
            visitor.portal.private_name.is_none_or(|name| self.private_name == Some(name));
        has_same_name && allowed_peers.contains(&visitor.uid)
    }
}

/// The key is the SHA-256 digest of the secret.
type ByDigest = HashMap<String, Session>;

pub(crate) struct Sessions {
    open: Mutex<ByDigest>,
    links: Mutex<ByDigest>,
    /// How often each uid has signed out everywhere. Receivers are also woken when any session
    /// ends.
    sign_outs: watch::Sender<HashMap<u32, u64>>,
}

impl Sessions {
    /// `stored` holds each session with the digest of its secret.
    pub fn new(stored: Vec<(String, Session)>) -> Self {
        Self {
            open: Mutex::new(stored.into_iter().collect()),
            links: Mutex::default(),
            sign_outs: watch::Sender::default(),
        }
    }
}

/// The secret of a link or of a session's cookie.
pub struct Secret {
    pub text: String,
    pub expires_at: Timestamp,
}

impl Secret {
    fn random(expires_at: Timestamp) -> Self {
        let text = format!("{}{}", random_id(), random_id());
        Self { text, expires_at: whole_seconds(expires_at) }
    }
}

/// How a caller's browser was authenticated. This decides when the caller's streams have to end.
#[derive(Clone, Debug)]
pub(crate) struct Browser {
    /// The digest of the session's secret. There is no session if a front proxy names the user.
    pub digest: Option<String>,
    /// Present if a front proxy names the user, and the browser has sent its id.
    pub proxied_user: Option<Arc<ProxiedUser>>,
    pub address: IpAddr,
    /// How often the user had signed out everywhere when the request began.
    pub sign_outs: u64,
    pub expires_at: Timestamp,
}

/// Returns the time `count` units from now. It is rounded up to a second, so that the expiry which
/// a user is told is exact.
fn from_now(count: NonZeroU32, unit_seconds: i64) -> Timestamp {
    let span = SignedDuration::from_secs(unit_seconds * i64::from(count.get()) + 1);
    whole_seconds(onequeue_clock::wall().checked_add(span).unwrap_or(Timestamp::MAX))
}

/// Returns the digests to remove before `uid` gets another entry: all that have expired, and the
/// user's oldest beyond the limit.
fn to_evict(sessions: &ByDigest, uid: u32) -> Vec<String> {
    let mut own: Vec<_> = sessions.iter().filter(|(_, session)| session.owner.uid == uid).collect();
    own.sort_by_key(|(_, session)| Reverse(session.expires_at));
    let over_limit = own.into_iter().skip(MAX_PER_USER - 1);
    let expired = sessions.iter().filter(|(_, session)| session.has_expired());
    expired.chain(over_limit).map(|(digest, _)| digest.clone()).collect()
}

impl Auth {
    /// Returns the secret of a link that signs the caller in once.
    pub fn create_sign_in_link(
        &self,
        caller: &Principal,
        portal: PortalAddress,
    ) -> Result<Secret, RequestError> {
        if caller.browser.is_some() {
            let hint = "run 'onequeue portal' in a terminal";
            return Err(ErrorKind::Forbidden.because("a browser cannot sign in another", hint));
        }
        let expires_at = from_now(self.with_settings(|settings| settings.portal.link_seconds), 1);
        let secret = Secret::random(expires_at);
        let link = Session {
            owner: caller.owner().clone(),
            expires_at,
            token: caller.token,
            port: portal.port,
            private_name: portal.private_name,
            peer_uid: None,
        };
        let mut links = self.sessions.links.lock();
        for digest in to_evict(&links, link.owner.uid) {
            links.remove(&digest);
        }
        links.insert(sha256(&secret.text), link);
        Ok(secret)
    }

    /// Uses up a link and starts a session. Returns the link's user, and the secret for the cookie.
    /// `signed_in` is the user whose session the browser already has.
    pub async fn redeem_sign_in_link(
        &self,
        secret: &str,
        signed_in: Option<&Principal>,
        visitor: &Visitor,
    ) -> Result<(Principal, Secret), RequestError> {
        let link = self.sessions.links.lock().remove(&sha256(secret));
        let link = link.filter(|link| !link.has_expired()).ok_or_else(|| {
            let hint = "run 'onequeue portal' for a new one";
            ErrorKind::Forbidden.because("this link has been used, or has expired", hint)
        })?;
        if let Some(other) = signed_in.filter(|user| user.owner().uid != link.owner.uid) {
            let message = format!("this link is not for {}, who is signed in here", other.name());
            return Err(ErrorKind::Forbidden.because(message, "sign out, and get a new link"));
        }
        let caller = Principal { token: link.token, ..self.principal(link.owner.uid).await? };
        let secret = self.sign_in(&caller, visitor).await?;
        Ok((caller, secret))
    }

    /// Returns when a session that starts now expires.
    pub(crate) fn session_expiry(&self) -> Timestamp {
        from_now(self.with_settings(|settings| settings.portal.sign_in_hours), 3600)
    }

    pub(crate) fn browser_of(
        &self,
        caller: &Principal,
        visitor: &Visitor,
        expires_at: Timestamp,
    ) -> Browser {
        let uid = caller.owner().uid;
        let sign_outs = self.sessions.sign_outs.borrow().get(&uid).copied().unwrap_or(0);
        Browser {
            digest: None,
            proxied_user: None,
            address: visitor.address,
            sign_outs,
            expires_at,
        }
    }

    /// Starts a session, and ends any that the browser had. Returns the secret for the cookie once
    /// the session is on disk.
    pub async fn sign_in(
        &self,
        caller: &Principal,
        visitor: &Visitor,
    ) -> Result<Secret, RequestError> {
        self.check_login_uncached(caller.owner(), visitor.address).await?;
        let mut expires_at = self.session_expiry();
        if let Some(id) = caller.token {
            // If the token has just been revoked, the session has expired from the start.
            let token = self.tokens(caller).await?.into_iter().find(|token| token.id == id);
            expires_at = expires_at.min(token.map(|token| token.expires_at).unwrap_or_default());
        }
        let secret = Secret::random(expires_at);
        self.end_visitor_sessions(visitor, |_| true).await?;
        let evicted = to_evict(&self.sessions.open.lock(), caller.owner().uid);
        self.end_sessions(evicted).await?;
        let digest = sha256(&secret.text);
        let session = Session {
            owner: caller.owner().clone(),
            expires_at,
            token: caller.token,
            port: visitor.portal.port,
            private_name: visitor.portal.private_name,
            peer_uid: visitor.uid,
        };
        let write = self.ledger.write(|transaction| {
            transaction.put_session(&digest, &session)?;
            Ok((digest, session))
        });
        let (digest, session) = write.await?;
        self.sessions.open.lock().insert(digest, session);
        Ok(secret)
    }

    /// Returns the user whose session cookie the visitor has, or `None` without a valid one. If the
    /// host no longer lets that user log in, this ends the session and fails.
    pub async fn authenticate_cookie(
        &self,
        visitor: &Visitor,
    ) -> Result<Option<Principal>, RequestError> {
        // One of two cookies may have been planted, to make the victim work as another user.
        let [secret] = &visitor.cookies[..] else { return Ok(None) };
        let digest = sha256(secret);
        let session = self.sessions.open.lock().get(&digest).cloned();
        let is_valid = |session: &Session| !session.has_expired() && session.accepts(visitor);
        let Some(session) = session.filter(is_valid) else { return Ok(None) };
        let caller = Principal { token: session.token, ..self.principal(session.owner.uid).await? };
        // The uid may have been given to another user since the sign-in.
        if *caller.owner() != session.owner {
            return Ok(None);
        }
        if let Err(error) = self.check_login(&session.owner, visitor.address).await {
            if error.kind == ErrorKind::Forbidden {
                self.end_sessions(vec![digest]).await?;
            }
            return Err(error);
        }
        let browser = self.browser_of(&caller, visitor, session.expires_at);
        Ok(Some(Principal { browser: Some(Browser { digest: Some(digest), ..browser }), ..caller }))
    }

    /// Ends each session whose cookie the visitor has, if `should_end` returns true for it.
    pub(crate) async fn end_visitor_sessions(
        &self,
        visitor: &Visitor,
        should_end: impl Fn(&Session) -> bool,
    ) -> Result<(), RequestError> {
        let mut digests: Vec<_> = visitor.cookies.iter().map(sha256).collect();
        digests.retain(|digest| self.sessions.open.lock().get(digest).is_some_and(&should_end));
        self.end_sessions(digests).await
    }

    /// Ends the sessions at once, even if the ledger cannot be written.
    async fn end_sessions(&self, digests: Vec<String>) -> Result<(), RequestError> {
        if digests.is_empty() {
            return Ok(());
        }
        for digest in &digests {
            self.sessions.open.lock().remove(digest);
        }
        // This wakes the open streams, which then check whether their session is gone.
        self.sessions.sign_outs.send_modify(|_| {});
        let write = self.ledger.write(move |transaction| {
            digests.iter().try_for_each(|digest| transaction.remove_session(digest))
        });
        Ok(write.await?)
    }

    async fn end_sessions_and_links(
        &self,
        should_end: impl Fn(&Session) -> bool,
    ) -> Result<(), RequestError> {
        self.sessions.links.lock().retain(|_, link| !should_end(link));
        let digests = {
            let open = self.sessions.open.lock();
            let ending = open.iter().filter(|(_, session)| should_end(session));
            ending.map(|(digest, _)| digest.clone()).collect()
        };
        self.end_sessions(digests).await
    }

    pub(crate) async fn end_sessions_of_token(&self, id: u64) -> Result<(), RequestError> {
        self.end_sessions_and_links(|session| session.token == Some(id)).await
    }

    /// Ends the session of the caller's browser.
    pub async fn sign_out(&self, caller: &Principal) -> Result<(), RequestError> {
        match caller.browser.as_ref().and_then(|browser| browser.digest.clone()) {
            Some(digest) => self.end_sessions(vec![digest]).await,
            // Behind a front proxy, a user's browsers cannot be told apart.
            None => self.sign_out_everywhere(caller).await,
        }
    }

    /// Ends all of the caller's sessions, unused links and open streams.
    pub async fn sign_out_everywhere(&self, caller: &Principal) -> Result<(), RequestError> {
        self.sign_out_user(caller.owner().uid).await
    }

    pub(crate) async fn sign_out_user(&self, uid: u32) -> Result<(), RequestError> {
        self.sessions.sign_outs.send_modify(|counts| *counts.entry(uid).or_default() += 1);
        self.end_sessions_and_links(|session| session.owner.uid == uid).await
    }

    /// Returns when the caller's streams have to end: the session is over, a front proxy names
    /// another user for the browser, or the host no longer lets the user log in. It never returns
    /// for a caller that is not a browser.
    pub async fn until_signed_out(&self, caller: &Principal) {
        let Some(browser) = &caller.browser else {
            return std::future::pending().await;
        };
        let is_open = |digest: &String| self.sessions.open.lock().contains_key(digest);
        let has_ended = |sign_outs: &HashMap<u32, u64>| {
            sign_outs.get(&caller.owner().uid).is_some_and(|count| *count != browser.sign_outs)
                || !browser.digest.as_ref().is_none_or(is_open)
        };
        let time_left = onequeue_clock::wall().duration_until(browser.expires_at);
        let ended = async { drop(self.sessions.sign_outs.subscribe().wait_for(has_ended).await) };
        let replaced = async {
            match &browser.proxied_user {
                Some(user) => user.until_replaced().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(time_left.try_into().unwrap_or_default(), ended) => {}
            () = replaced => {}
            () = self.until_login_is_refused(caller.owner(), browser.address) => {}
        }
    }

    /// Returns how many browsers the caller is signed in with.
    pub fn session_count(&self, caller: &Principal) -> usize {
        let uid = caller.owner().uid;
        let open = self.sessions.open.lock();
        open.values().filter(|session| session.owner.uid == uid && !session.has_expired()).count()
    }

    /// Returns the address that the portal last had, if anybody is still signed in there.
    pub fn last_portal_address(&self) -> Option<PortalAddress> {
        let open = self.sessions.open.lock();
        let valid = open.values().filter(|session| !session.has_expired());
        let last = valid.max_by_key(|session| session.expires_at)?;
        Some(PortalAddress { port: last.port, private_name: last.private_name })
    }
}

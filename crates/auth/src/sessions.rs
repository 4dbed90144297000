//! The browsers that are signed in to the portal, and the links that sign one in.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_clock::whole_seconds;
use onequeue_model::{ErrorKind, Owner, RequestError, SubmissionId};
use onequeue_spool::random_id;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::principal::Principal;
use crate::proxied_browsers::{ProxiedBrowsers, Stay};
use crate::{Auth, sha256};

/// Of links, and again of sign-ins. One more ends the user's oldest.
const MAX_EACH: usize = 100;

/// The ledger keeps it, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignIn {
    owner: Owner,
    expires_at: Timestamp,
    /// The token that asked for its link. It ends with that.
    token: Option<u64>,
    /// The portal's port and private name, which the next daemon takes again.
    port: u16,
    #[serde(default)]
    private_name: Option<u64>,
    /// The account on this host from which the browser connected when it signed in.
    #[serde(default)]
    peer_uid: Option<u32>,
}

impl SignIn {
    /// Browsers send a cookie to every port of a host, so another user's server there may get hold of
    /// it. That user cannot connect from the same account, nor as the cookie's owner or as root.
    fn holds_for(&self, visitor: &Visitor) -> bool {
        let peers = [self.peer_uid, Some(self.owner.uid), Some(0)];
        let has_name =
            visitor.portal.private_name.is_none_or(|name| self.private_name == Some(name));
        has_name && peers.contains(&visitor.uid)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PortalAddress {
    pub port: u16,
    /// The random part of a personal portal's host name, if it uses one.
    pub private_name: Option<u64>,
}

/// What is known of a request to the portal before its user is.
pub struct Visitor {
    pub portal: PortalAddress,
    pub address: IpAddr,
    /// The account that made the connection, if that came over loopback.
    pub uid: Option<u32>,
    /// The secrets in its sign-in cookies.
    pub cookies: Vec<String>,
}

/// By the digests of their secrets.
type Known = HashMap<String, SignIn>;

pub struct SignIns {
    known: Mutex<Known>,
    links: Mutex<Known>,
    /// How often each user has signed out everywhere. It is also touched by any other end.
    ends: watch::Sender<HashMap<u32, u64>>,
    proxied: ProxiedBrowsers,
}

/// What a browser has to show, and for how long.
pub struct Secret {
    pub text: String,
    pub expires_at: Timestamp,
}

/// How a caller's browser was known.
#[derive(Clone, Debug)]
pub struct Browser {
    /// Absent if a front proxy names the user.
    digest: Option<String>,
    /// Present if a front proxy names the user, and the browser has its mark.
    stay: Option<Arc<Stay>>,
    address: IpAddr,
    ends: u64,
    expires_at: Timestamp,
}

impl SignIns {
    pub fn new(stored: Vec<(String, SignIn)>) -> Self {
        let known = Mutex::new(stored.into_iter().collect());
        Self {
            known,
            links: Mutex::default(),
            ends: watch::Sender::default(),
            proxied: ProxiedBrowsers::default(),
        }
    }
}

/// Rounded up to a second, so that the time which a user is told is the one that counts.
fn after(count: NonZeroU32, unit: i64) -> Timestamp {
    let span = SignedDuration::from_secs(unit * i64::from(count.get()) + 1);
    whole_seconds(onequeue_clock::wall().checked_add(span).unwrap_or(Timestamp::MAX))
}

fn new_secret(expires_at: Timestamp) -> Secret {
    let text = format!("{}{}", random_id(), random_id());
    Secret { text, expires_at: whole_seconds(expires_at) }
}

/// Those that have expired, and those that leave no room for another of that user's.
fn superfluous(known: &Known, uid: u32, now: Timestamp) -> Vec<String> {
    let mut own: Vec<_> = known.iter().filter(|(_, it)| it.owner.uid == uid).collect();
    own.sort_by_key(|(_, it)| std::cmp::Reverse(it.expires_at));
    let expired = known.iter().filter(|(_, it)| it.expires_at <= now);
    expired.chain(own.into_iter().skip(MAX_EACH - 1)).map(|(digest, _)| digest.clone()).collect()
}

impl Auth {
    /// The secret of a link that signs the caller in once.
    pub fn create_sign_in_link(
        &self,
        caller: &Principal,
        portal: PortalAddress,
    ) -> Result<Secret, RequestError> {
        if caller.browser.is_some() {
            let hint = "run 'onequeue portal' in a terminal";
            return Err(ErrorKind::Forbidden.because("a browser cannot sign in another", hint));
        }
        let expires_at = after(self.with_settings(|it| it.portal.link_seconds), 1);
        let (secret, owner) = (new_secret(expires_at), caller.owner().clone());
        let mut links = self.sessions.links.lock();
        for digest in superfluous(&links, owner.uid, onequeue_clock::wall()) {
            links.remove(&digest);
        }
        let PortalAddress { port, private_name } = portal;
        let link =
            SignIn { owner, expires_at, token: caller.token, port, private_name, peer_uid: None };
        links.insert(sha256(&secret.text), link);
        Ok(secret)
    }

    /// Uses up a link, in a browser that is signed in as `present`. Gives its user, and the cookie's secret.
    pub async fn redeem_sign_in_link(
        &self,
        secret: &str,
        present: Option<&Principal>,
        visitor: &Visitor,
    ) -> Result<(Principal, Secret), RequestError> {
        let link = self.sessions.links.lock().remove(&sha256(secret));
        let link = link.filter(|it| onequeue_clock::wall() < it.expires_at).ok_or_else(|| {
            let hint = "run 'onequeue portal' for a new one";
            ErrorKind::Forbidden.because("this link has been used, or has expired", hint)
        })?;
        if let Some(present) = present.filter(|it| it.owner().uid != link.owner.uid) {
            let message = format!("this link is not for {}, who is signed in here", present.name());
            return Err(ErrorKind::Forbidden.because(message, "sign out, and get a new link"));
        }
        let caller = Principal { token: link.token, ..self.principal(link.owner.uid).await? };
        let secret = self.sign_in(&caller, visitor).await?;
        Ok((caller, secret))
    }

    /// The user whom a provider or a front proxy knows by this name.
    pub(crate) async fn vouched_for(&self, name: &str) -> Result<Principal, RequestError> {
        let account = self.with_settings(|it| it.portal.users.account(name).map(str::to_owned));
        let refusal = |why: &str| {
            let hint = "ask the site's admins; 'portal.users' maps names to accounts";
            ErrorKind::Forbidden.because(format!("you are known as '{name:.100}', {why}"), hint)
        };
        let owner = match account {
            Some(account) => self.users.named(&account).await,
            None => None,
        };
        let owner = owner.filter(|it| it.uid != Owner::NO_UID);
        let caller = self.principal(owner.ok_or_else(|| refusal("who has no account here"))?.uid);
        match caller.await? {
            caller if caller.user.why_not_ordinary.is_some() => {
                Err(refusal("which is a system account"))
            }
            caller => Ok(caller),
        }
    }

    /// The user whom a front proxy names. Any other user's sign-in in that browser ends.
    pub async fn authenticate_proxied(
        &self,
        name: &str,
        visitor: &Visitor,
        mark: Option<SubmissionId>,
    ) -> Result<Principal, RequestError> {
        let stay = mark.map(|mark| self.sessions.proxied.enter(mark, name));
        let caller = self.vouched_for(name).await;
        let uid = caller.as_ref().ok().map(|caller| caller.owner().uid);
        self.end_held(visitor, |held| Some(held.owner.uid) != uid).await?;
        let caller = caller?;
        self.check_account(caller.owner(), visitor.address).await?;
        let expires_at = after(self.with_settings(|it| it.portal.sign_in_hours), 3600);
        let browser = Browser { stay, ..self.browser_of(&caller, visitor, expires_at) };
        Ok(Principal { browser: Some(browser), ..caller })
    }

    fn browser_of(&self, caller: &Principal, visitor: &Visitor, expires_at: Timestamp) -> Browser {
        let ends = self.sessions.ends.borrow().get(&caller.owner().uid).copied().unwrap_or(0);
        Browser { digest: None, stay: None, address: visitor.address, ends, expires_at }
    }

    /// Ends the sign-in that the browser held, and gives the new cookie's secret once it is on disk.
    pub async fn sign_in(
        &self,
        caller: &Principal,
        visitor: &Visitor,
    ) -> Result<Secret, RequestError> {
        self.check_account_now(caller.owner(), visitor.address).await?;
        let mut expires_at = after(self.with_settings(|it| it.portal.sign_in_hours), 3600);
        if let Some(id) = caller.token {
            let token = self.tokens(caller).await?.into_iter().find(|token| token.id == id);
            expires_at = expires_at.min(token.map(|it| it.expires_at).unwrap_or_default());
        }
        let (secret, owner) = (new_secret(expires_at), caller.owner().clone());
        self.end_held(visitor, |_| true).await?;
        let old = superfluous(&self.sessions.known.lock(), owner.uid, onequeue_clock::wall());
        self.end_sign_ins(old).await?;
        let PortalAddress { port, private_name } = visitor.portal;
        let new = SignIn {
            owner,
            expires_at,
            token: caller.token,
            port,
            private_name,
            peer_uid: visitor.uid,
        };
        let new = (sha256(&secret.text), new);
        let write = self.ledger.write(|it| it.put_sign_in(&new.0, &new.1).map(|()| new));
        let (digest, new) = write.await?;
        self.sessions.known.lock().insert(digest, new);
        Ok(secret)
    }

    /// The user whose cookie the visitor has. If the host refuses that account, the sign-in ends.
    pub async fn authenticate_cookie(
        &self,
        visitor: &Visitor,
    ) -> Result<Option<Principal>, RequestError> {
        // With two, one may be planted, to have its victim work in another's account.
        let [secret] = &visitor.cookies[..] else { return Ok(None) };
        let digest = sha256(secret);
        let known = self.sessions.known.lock().get(&digest).cloned();
        let is_good = |it: &SignIn| onequeue_clock::wall() < it.expires_at && it.holds_for(visitor);
        let Some(known) = known.filter(is_good) else { return Ok(None) };
        let caller = Principal { token: known.token, ..self.principal(known.owner.uid).await? };
        if *caller.owner() != known.owner {
            return Ok(None);
        }
        if let Err(error) = self.check_account(&known.owner, visitor.address).await {
            if error.kind == ErrorKind::Forbidden {
                self.end_sign_ins(vec![digest]).await?;
            }
            return Err(error);
        }
        let browser = self.browser_of(&caller, visitor, known.expires_at);
        Ok(Some(Principal { browser: Some(Browser { digest: Some(digest), ..browser }), ..caller }))
    }

    /// Ends the chosen ones among the sign-ins whose cookies the visitor has.
    pub(crate) async fn end_held(
        &self,
        visitor: &Visitor,
        is_chosen: impl Fn(&SignIn) -> bool,
    ) -> Result<(), RequestError> {
        let mut digests: Vec<_> = visitor.cookies.iter().map(sha256).collect();
        digests.retain(|digest| self.sessions.known.lock().get(digest).is_some_and(&is_chosen));
        self.end_sign_ins(digests).await
    }

    /// They end at once, even if that cannot be stored.
    async fn end_sign_ins(&self, digests: Vec<String>) -> Result<(), RequestError> {
        if digests.is_empty() {
            return Ok(());
        }
        for digest in &digests {
            self.sessions.known.lock().remove(digest);
        }
        self.sessions.ends.send_modify(|_| {});
        let write = self.ledger.write(move |transaction| {
            digests.iter().try_for_each(|digest| transaction.remove_sign_in(digest))
        });
        Ok(write.await?)
    }

    async fn end_all(&self, ends: impl Fn(&SignIn) -> bool) -> Result<(), RequestError> {
        self.sessions.links.lock().retain(|_, link| !ends(link));
        let ending = |(digest, it): (&String, &SignIn)| ends(it).then(|| digest.clone());
        let digests = self.sessions.known.lock().iter().filter_map(ending).collect();
        self.end_sign_ins(digests).await
    }

    pub(crate) async fn end_sign_ins_of_token(&self, id: u64) -> Result<(), RequestError> {
        self.end_all(|it| it.token == Some(id)).await
    }

    pub async fn sign_out(&self, caller: &Principal) -> Result<(), RequestError> {
        match caller.browser.as_ref().and_then(|it| it.digest.clone()) {
            Some(digest) => self.end_sign_ins(vec![digest]).await,
            // Behind a front proxy, a user's browsers cannot be told apart.
            None => self.sign_out_everywhere(caller).await,
        }
    }

    pub async fn sign_out_everywhere(&self, caller: &Principal) -> Result<(), RequestError> {
        self.sign_out_user(caller.owner().uid).await
    }

    pub(crate) async fn sign_out_user(&self, uid: u32) -> Result<(), RequestError> {
        self.sessions.ends.send_modify(|ends| *ends.entry(uid).or_default() += 1);
        self.end_all(|it| it.owner.uid == uid).await
    }

    /// Returns when the caller's streams have to end: the sign-in is over, or the host no longer
    /// admits the account.
    pub async fn until_signed_out(&self, caller: &Principal) {
        let Some(Browser { digest, stay, address, ends, expires_at }) = &caller.browser else {
            return std::future::pending().await;
        };
        let has_ended = |all: &HashMap<u32, u64>| {
            all.get(&caller.owner().uid).is_some_and(|now| now != ends)
                || digest.as_ref().is_some_and(|it| !self.sessions.known.lock().contains_key(it))
        };
        let left =
            onequeue_clock::wall().duration_until(*expires_at).try_into().unwrap_or_default();
        let ended = async { drop(self.sessions.ends.subscribe().wait_for(has_ended).await) };
        let replaced = async {
            match stay {
                Some(stay) => stay.until_over().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(left, ended) => {}
            () = replaced => {}
            () = self.until_account_is_refused(caller.owner(), *address) => {}
        }
    }

    /// Why the host no longer admits the user of this browser, if that is so.
    pub async fn login_refusal(&self, caller: &Principal) -> Option<RequestError> {
        self.check_account(caller.owner(), caller.browser.as_ref()?.address).await.err()
    }

    /// How many browsers the caller is signed in with.
    pub fn session_count(&self, caller: &Principal) -> usize {
        let (uid, now) = (caller.owner().uid, onequeue_clock::wall());
        let known = self.sessions.known.lock();
        known.values().filter(|it| it.owner.uid == uid && now < it.expires_at).count()
    }

    /// The address that the portal last had, if anybody is still signed in there.
    pub fn last_portal_address(&self) -> Option<PortalAddress> {
        let known = self.sessions.known.lock();
        let last = known.values().max_by_key(|it| it.expires_at)?;
        (onequeue_clock::wall() < last.expires_at)
            .then_some(PortalAddress { port: last.port, private_name: last.private_name })
    }
}

//! Checks whether the host would still let a user log in. In site mode, the portal and API tokens
//! do not go through sshd, so they must make the checks that sshd would make.
//!
//! A check that allows a login is valid for [`ALLOWED_FOR`], and open streams ask every
//! [`RECHECK_EVERY`]. While checks fail to answer, the last one that allowed the login is valid for
//! [`GRACE`]. With [`CHECK_TIMEOUT`], these limits stop a locked user in under a minute.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::{ErrorKind, Owner, RequestError};
use onequeue_root_launcher::account_check::AccountVerdict;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::Auth;
use crate::principal::Principal;

const ALLOWED_FOR: Duration = Duration::from_secs(15);
/// How long a refusal or a failure is cached, so that a client which keeps trying starts few
/// processes.
const REFUSED_FOR: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(35);
const RECHECK_EVERY: Duration = Duration::from_secs(5);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// With more entries than this, the cache drops all that no request is using.
const MAX_ENTRIES: usize = 16_384;

/// The recent checks of one user at one address.
#[derive(Default)]
struct RecentChecks {
    latest: Option<(Instant, AccountVerdict)>,
    /// When a check last allowed the login, unless a refusal has followed.
    allowed_at: Option<Instant>,
}

impl RecentChecks {
    /// Returns the verdict that applies now, or `None` if it is time to check again.
    fn verdict(&self, now: Instant) -> Option<AccountVerdict> {
        let (checked_at, latest) = self.latest.as_ref()?;
        let lifetime = if *latest == Ok(None) { ALLOWED_FOR } else { REFUSED_FOR };
        if now - *checked_at >= lifetime {
            return None;
        }
        let is_in_grace = self.allowed_at.is_some_and(|allowed_at| now - allowed_at < GRACE);
        Some(if is_in_grace { Ok(None) } else { latest.clone() })
    }

    fn record(&mut self, now: Instant, verdict: AccountVerdict) {
        if let Ok(refusal) = &verdict {
            self.allowed_at = refusal.is_none().then_some(now);
        }
        self.latest = Some((now, verdict));
    }
}

/// The lock is held during a check, so that concurrent requests share one check.
type SharedChecks = Arc<tokio::sync::Mutex<RecentChecks>>;

/// The recent checks, by uid and client address.
#[derive(Default)]
pub(crate) struct LoginChecks(Mutex<HashMap<(u32, IpAddr), SharedChecks>>);

impl LoginChecks {
    fn entry(&self, uid: u32, from: IpAddr) -> SharedChecks {
        let mut entries = self.0.lock();
        if entries.len() > MAX_ENTRIES {
            entries.retain(|_, checks| Arc::strong_count(checks) > 1);
        }
        Arc::clone(entries.entry((uid, from)).or_default())
    }
}

impl Auth {
    /// Fails unless the host would let the user log in from that address. A personal daemon makes
    /// no such check: its owner has logged in to start the daemon, and controls it.
    pub(crate) async fn check_login(&self, user: &Owner, from: IpAddr) -> Result<(), RequestError> {
        let Some(launcher) = &self.launcher else { return Ok(()) };
        let checks = self.login_checks.entry(user.uid, from);
        let mut checks = checks.lock().await;
        let verdict = loop {
            if let Some(verdict) = checks.verdict(Instant::now()) {
                break verdict;
            }
            let check = Arc::clone(launcher).check_account(user.uid, from);
            let verdict = timeout(CHECK_TIMEOUT, check).await.unwrap_or_else(|_| {
                Err(format!("the check gave no answer in {} s", CHECK_TIMEOUT.as_secs()))
            });
            checks.record(Instant::now(), verdict);
        };
        let name = &user.name;
        match verdict {
            Ok(None) => Ok(()),
            Ok(Some(why)) => Err(ErrorKind::Forbidden.because(
                format!("the user {name} may not log in to this host: {why}"),
                "ask the site's admins",
            )),
            Err(why) => Err(ErrorKind::Unavailable.because(
                format!("the host cannot check whether {name} may log in: {why}"),
                "try again; if this lasts, tell the site's admins",
            )),
        }
    }

    /// Like [`Self::check_login`], but ignores earlier checks. A new sign-in uses this.
    pub(crate) async fn check_login_uncached(
        &self,
        user: &Owner,
        from: IpAddr,
    ) -> Result<(), RequestError> {
        *self.login_checks.entry(user.uid, from).lock().await = RecentChecks::default();
        self.check_login(user, from).await
    }

    /// Returns why the host no longer lets the user of this browser log in, or `None` if it does.
    pub async fn login_refusal(&self, caller: &Principal) -> Option<RequestError> {
        self.check_login(caller.owner(), caller.browser.as_ref()?.address).await.err()
    }

    /// Returns when the host no longer lets the user log in.
    pub(crate) async fn until_login_is_refused(&self, user: &Owner, from: IpAddr) {
        if !self.users.is_multi_user {
            return std::future::pending().await;
        }
        while self.check_login(user, from).await.is_ok() {
            sleep(RECHECK_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowed_login_survives_failing_checks_briefly_but_never_a_refusal() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let failure = || Err("no answer".to_owned());
        let mut checks = RecentChecks::default();
        checks.record(start, Ok(None));
        assert_eq!([14, 15].map(|time| checks.verdict(after(time))), [Some(Ok(None)), None]);
        checks.record(after(25), failure());
        assert_eq!([26, 27].map(|time| checks.verdict(after(time))), [Some(Ok(None)), None]);
        checks.record(after(40), failure());
        assert_eq!(checks.verdict(after(40)), Some(failure()));

        checks.record(after(50), Ok(None));
        checks.record(after(51), Ok(Some("it is locked".to_owned())));
        checks.record(after(53), failure());
        assert_eq!(checks.verdict(after(53)), Some(failure()));
    }
}

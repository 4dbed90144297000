//! Whether the host would still let a user log in. On a site, the portal and tokens lead past sshd,
//! so they must ask what sshd would.
//!
//! An admission counts for [`ADMITTED_FOR`], and open streams look every [`LOOK_EVERY`]. While checks
//! fail, it counts for [`GRACE`]. With [`DEADLINE`], these keep every delay under a minute.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::{ErrorKind, Owner, RequestError};
use onequeue_root_launcher::account_check::AccountVerdict;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::Auth;

const ADMITTED_FOR: Duration = Duration::from_secs(15);
/// How long a refusal or a failure is repeated, so that a client which insists starts few processes.
const REFUSED_FOR: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(35);
const LOOK_EVERY: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(10);
/// Past this, idle entries are dropped.
const MANY: usize = 16_384;

/// What is known of one user at one address.
#[derive(Default)]
struct Standing {
    latest: Option<(Instant, AccountVerdict)>,
    /// The time of the last admission, unless a refusal has followed it.
    admitted_at: Option<Instant>,
}

impl Standing {
    /// The verdict to go by, or nothing if it is time to check again.
    fn verdict(&self, now: Instant) -> Option<AccountVerdict> {
        let (at, latest) = self.latest.as_ref()?;
        let lifetime = if *latest == Ok(None) { ADMITTED_FOR } else { REFUSED_FOR };
        let is_in_grace = self.admitted_at.is_some_and(|admitted| now - admitted < GRACE);
        (now - *at < lifetime).then(|| if is_in_grace { Ok(None) } else { latest.clone() })
    }

    pub fn record(&mut self, now: Instant, verdict: AccountVerdict) {
        if let Ok(refusal) = &verdict {
            self.admitted_at = refusal.is_none().then_some(now);
        }
        self.latest = Some((now, verdict));
    }
}

/// Locked during a check, so that requests which come together share one.
type Shared = Arc<tokio::sync::Mutex<Standing>>;

#[derive(Default)]
pub struct AccountChecks(Mutex<HashMap<(u32, IpAddr), Shared>>);

impl AccountChecks {
    fn standing(&self, uid: u32, from: IpAddr) -> Shared {
        let mut all = self.0.lock();
        if all.len() > MANY {
            all.retain(|_, standing| Arc::strong_count(standing) > 1);
        }
        Arc::clone(all.entry((uid, from)).or_default())
    }
}

impl Auth {
    /// Fails unless the host would let the user log in from that address. A personal daemon has no
    /// such check: its owner has logged in to start it, and controls it.
    pub(crate) async fn check_account(
        &self,
        user: &Owner,
        from: IpAddr,
    ) -> Result<(), RequestError> {
        let Some(launcher) = &self.launcher else { return Ok(()) };
        let standing = self.login_checks.standing(user.uid, from);
        let mut standing = standing.lock().await;
        let verdict = loop {
            if let Some(verdict) = standing.verdict(Instant::now()) {
                break verdict;
            }
            let checked = timeout(DEADLINE, Arc::clone(launcher).check_account(user.uid, from));
            let late = |_| Err(format!("the check gave no answer in {} s", DEADLINE.as_secs()));
            let verdict = checked.await.unwrap_or_else(late);
            standing.record(Instant::now(), verdict);
        };
        let name = &user.name;
        match verdict {
            Ok(None) => Ok(()),
            Ok(Some(why)) => Err(ErrorKind::Forbidden.because(
                format!("the account {name} may not log in to this host: {why}"),
                "ask the site's admins",
            )),
            Err(why) => Err(ErrorKind::Unavailable.because(
                format!("the host cannot check the account {name}: {why}"),
                "try again; if this lasts, tell the site's admins",
            )),
        }
    }

    /// The same for a new sign-in, which goes by no earlier check.
    pub(crate) async fn check_account_now(
        &self,
        user: &Owner,
        from: IpAddr,
    ) -> Result<(), RequestError> {
        *self.login_checks.standing(user.uid, from).lock().await = Standing::default();
        self.check_account(user, from).await
    }

    /// Returns when the host no longer admits the user.
    pub(crate) async fn until_account_is_refused(&self, user: &Owner, from: IpAddr) {
        if !self.users.is_multi_user {
            return std::future::pending().await;
        }
        while self.check_account(user, from).await.is_ok() {
            sleep(LOOK_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admission_outlasts_failing_checks_only_briefly_and_a_refusal_not_at_all() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let failure = || Err("no answer".to_owned());
        let mut standing = Standing::default();
        standing.record(start, Ok(None));
        assert_eq!([14, 15].map(|it| standing.verdict(after(it))), [Some(Ok(None)), None]);
        standing.record(after(25), failure());
        assert_eq!([26, 27].map(|it| standing.verdict(after(it))), [Some(Ok(None)), None]);
        standing.record(after(40), failure());
        assert_eq!(standing.verdict(after(40)), Some(failure()));

        standing.record(after(50), Ok(None));
        standing.record(after(51), Ok(Some("it is locked".to_owned())));
        standing.record(after(53), failure());
        assert_eq!(standing.verdict(after(53)), Some(failure()));
    }
}

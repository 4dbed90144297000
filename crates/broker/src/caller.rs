//! Who asks, and what that user may see and change.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_model::{Bytes, Job, Owner};

use crate::large_requests::LargeRequestTurn;
use crate::people::Person;
use crate::sign_ins::Browser;
use crate::visibility::CurrentSite;
use crate::{Broker, BrokerError, ErrorKind};

/// Only the kernel, MUNGE, a token or a sign-in says who this is: never a field of a request.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) person: Arc<Person>,
    pub(crate) is_admin: bool,
    /// `private_jobs` is off. A cluster may still hide its jobs.
    pub(crate) sees_all: bool,
    pub(crate) site: CurrentSite,
    /// It came over the network.
    pub is_remote: bool,
    /// The token that it came with.
    pub token: Option<u64>,
    /// It came through the portal.
    pub(crate) browser: Option<Browser>,
    pub(crate) turn: LargeRequestTurn,
}

impl Caller {
    pub fn owner(&self) -> &Owner {
        &self.person.owner
    }

    pub fn home(&self) -> &str {
        &self.person.home
    }

    /// For a job that comes with no environment, as from a browser.
    pub fn login_variables(&self) -> BTreeMap<String, Bytes> {
        let (name, path) = (&*self.owner().name, "/usr/local/bin:/usr/bin:/bin");
        let all = [("HOME", self.home()), ("USER", name), ("LOGNAME", name), ("PATH", path)];
        all.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
    }

    pub fn is_admin(&self) -> bool {
        self.is_admin
    }

    pub(crate) fn name(&self) -> String {
        self.owner().name.clone()
    }

    pub(crate) fn controls(&self, job: &Job) -> bool {
        self.is_admin || self.owner().uid == job.owner.uid
    }

    /// `what` is a verb, as in "cannot cancel job 7".
    pub(crate) fn must_control(&self, job: &Job, what: &str) -> Result<(), BrokerError> {
        if self.controls(job) {
            return Ok(());
        }
        let message = format!("cannot {what} job {}: it is {}'s", job.label(), job.owner.name);
        Err(ErrorKind::Forbidden.because(message, "ask its owner, or one of the site's admins"))
    }

    pub fn must_be_admin(&self, what: &str) -> Result<(), BrokerError> {
        let hint = "ask one of them; 'admins' in onequeue.yml names their groups";
        let refusal =
            || ErrorKind::Forbidden.because(format!("only the site's admins may {what}"), hint);
        self.is_admin.then_some(()).ok_or_else(refusal)
    }
}

impl Broker {
    pub(crate) async fn person(&self, uid: u32) -> Result<Arc<Person>, BrokerError> {
        if uid == self.own.owner.uid && !self.is_site {
            return Ok(Arc::clone(&self.own));
        }
        self.people.with_uid(uid).await.ok_or_else(|| {
            let message = format!("the daemon's host cannot look up the account of uid {uid}");
            ErrorKind::Unavailable
                .because(message, "try again; if this lasts, tell the site's admins")
        })
    }

    pub async fn caller(&self, uid: u32) -> Result<Caller, BrokerError> {
        let (person, is_own) = (self.person(uid).await?, uid == self.own.owner.uid);
        if !is_own && !self.is_site {
            return Err(
                ErrorKind::Forbidden.because("this daemon is another user's", "use your own")
            );
        }
        let settings = &self.site().config.settings;
        let is_admin =
            is_own || uid == 0 || person.groups.iter().any(|it| settings.admins.contains(it));
        Ok(Caller {
            person,
            is_admin,
            sees_all: !settings.private_jobs,
            site: CurrentSite(Arc::clone(&self.site)),
            is_remote: false,
            token: None,
            browser: None,
            turn: LargeRequestTurn::default(),
        })
    }

    /// The same caller, with the rights that the account and the settings give now.
    pub async fn afresh(&self, caller: &Caller) -> Result<Caller, BrokerError> {
        let Caller { person, is_admin, sees_all, .. } = self.caller(caller.owner().uid).await?;
        Ok(Caller { person, is_admin, sees_all, ..caller.clone() })
    }

    /// The job's owner, as if that were the caller.
    pub(crate) async fn for_owner(
        &self,
        job: &Job,
        caller: &Caller,
    ) -> Result<Caller, BrokerError> {
        Ok(if self.is_site {
            Caller { person: self.person(job.owner.uid).await?, ..caller.clone() }
        } else {
            caller.clone()
        })
    }

    /// Why nothing can be done as the job's owner, if that is so.
    pub(crate) async fn cannot_act_for(&self, job: &Job) -> Option<String> {
        let adopted = Some(job).filter(|job| self.is_site && job.is_adopted())?;
        self.people.with_uid(adopted.owner.uid).await?.unfit.clone()
    }
}

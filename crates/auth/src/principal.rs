//! An authenticated user, with that user's rights and the credential that was shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_config::Settings;
use onequeue_model::{Bytes, ErrorKind, Job, Owner, RequestError};

use crate::sessions::Browser;
use crate::users::{LocalUser, Users};

/// The user behind a request. Only the kernel, MUNGE, an API token or a portal session can say who
/// the user is, never a field of the request.
#[derive(Clone, Debug)]
pub struct Principal {
    pub user: Arc<LocalUser>,
    pub is_admin: bool,
    /// True if the setting `private_jobs` is off. A cluster may still hide its jobs.
    pub sees_all: bool,
    /// True if the request came over the network.
    pub is_remote: bool,
    /// The host whose socket the request came to, if that is not the daemon's own.
    pub other_host: Option<&'static str>,
    /// The id of the API token that the request came with.
    pub token: Option<u64>,
    /// Present if the request came through the portal.
    pub(crate) browser: Option<Browser>,
}

impl Principal {
    /// Fails if the daemon is personal and the user is not its owner.
    pub fn new(
        user: Arc<LocalUser>,
        users: &Users,
        settings: &Settings,
    ) -> Result<Self, RequestError> {
        let is_daemon_user = user.owner.uid == users.own.owner.uid;
        if !is_daemon_user && !users.is_multi_user {
            return Err(
                ErrorKind::Forbidden.because("this daemon is another user's", "use your own")
            );
        }
        let is_in_admin_group = user.groups.iter().any(|group| settings.admins.contains(group));
        Ok(Self {
            is_admin: is_daemon_user || user.owner.uid == 0 || is_in_admin_group,
            user,
            sees_all: !settings.private_jobs,
            is_remote: false,
            other_host: None,
            token: None,
            browser: None,
        })
    }

    pub fn owner(&self) -> &Owner {
        &self.user.owner
    }

    pub fn name(&self) -> String {
        self.owner().name.clone()
    }

    pub fn home(&self) -> &str {
        &self.user.home
    }

    /// Returns the environment for a job that is submitted without one, for example from a browser.
    pub fn login_variables(&self) -> BTreeMap<String, Bytes> {
        let name = self.owner().name.as_str();
        let path = "/usr/local/bin:/usr/bin:/bin";
        let variables = [("HOME", self.home()), ("USER", name), ("LOGNAME", name), ("PATH", path)];
        variables.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
    }

    /// Whether the user may change the job.
    pub fn controls(&self, job: &Job) -> bool {
        self.is_admin || self.owner().uid == job.owner.uid
    }

    /// Fails unless the user may change the job. `verb` completes the error, as in "cannot cancel
    /// job 7".
    pub fn must_control(&self, job: &Job, verb: &str) -> Result<(), RequestError> {
        if self.controls(job) {
            return Ok(());
        }
        let message = format!("cannot {verb} job {}: it is {}'s", job.label(), job.owner.name);
        Err(ErrorKind::Forbidden.because(message, "ask its owner, or one of the site's admins"))
    }

    /// Fails unless the user is an admin. `action` completes the error, as in "only the site's
    /// admins may drain a cluster".
    pub fn must_be_admin(&self, action: &str) -> Result<(), RequestError> {
        if self.is_admin {
            return Ok(());
        }
        let hint = "ask one of them; 'admins' in onequeue.yml names their groups";
        Err(ErrorKind::Forbidden.because(format!("only the site's admins may {action}"), hint))
    }

    /// Fails for root and system users, whom the daemon never acts as in site mode.
    pub fn must_be_ordinary_user(&self) -> Result<(), RequestError> {
        match &self.user.why_not_ordinary {
            Some(why) => Err(ErrorKind::Forbidden.because(why, "sign in as an ordinary user")),
            None => Ok(()),
        }
    }
}

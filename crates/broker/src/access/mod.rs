//! Decides what the user behind a request may see and use.

mod large_requests;
mod usable_clusters;
mod visibility;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use onequeue_auth::{Principal, Users};
use onequeue_model::{Job, RequestError};

pub(crate) use self::large_requests::FEW_JOBS;
use self::large_requests::LargeRequestTurn;
pub use self::large_requests::check_named;
use crate::clusters::{Clusters, LatestSnapshot};
use crate::per_user_limit::PerUserLimit;

/// An authenticated user, for the length of one request.
#[derive(Clone)]
pub struct Caller {
    pub principal: Principal,
    site: LatestSnapshot,
    turn: LargeRequestTurn,
}

impl Deref for Caller {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.principal
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.principal.fmt(formatter)
    }
}

pub struct Callers {
    users: Arc<Users>,
    clusters: Arc<Clusters>,
    /// Each user has one large request at a time.
    large_requests: Arc<PerUserLimit>,
}

impl Callers {
    pub(crate) fn new(users: &Arc<Users>, clusters: &Arc<Clusters>) -> Self {
        Self {
            users: Arc::clone(users),
            clusters: Arc::clone(clusters),
            large_requests: Arc::new(PerUserLimit::new(1)),
        }
    }

    /// Begins a request by this user.
    pub fn caller(&self, principal: Principal) -> Caller {
        let turn = LargeRequestTurn::new(Arc::clone(&self.large_requests));
        Caller { principal, site: self.clusters.latest(), turn }
    }

    /// Returns the same request as if the job's owner had made it, as when an admin moves the job.
    pub async fn for_owner(&self, job: &Job, caller: &Caller) -> Result<Caller, RequestError> {
        let mut owner = caller.clone();
        if self.users.is_multi_user {
            owner.principal.user = self.users.require(job.owner.uid).await?;
        }
        Ok(owner)
    }
}

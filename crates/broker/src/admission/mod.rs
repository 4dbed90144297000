//! Turns a submission into a stored job, or refuses it.
//!
//! The steps are: check the size limits, apply the policy, choose the candidate clusters, find the
//! jobs that it depends on, reserve quota, store the job, and wait briefly for a scheduler's verdict.

mod allocation;
mod build_job;
mod candidates;
mod destinations;
mod directives;
mod dry_run;
mod limits;
mod parents;
mod policy;
mod quota;
mod steering;
mod submit;

use std::sync::Arc;

use onequeue_auth::Users;
use tokio::sync::Semaphore;

pub use self::allocation::Allocation;
pub use self::build_job::{Draft, SubmitNotes};
pub use self::destinations::Origin;
pub use self::dry_run::{Estimate, Estimates};
pub use self::limits::check_key;
pub use self::policy::PolicyInput;
use self::quota::Quotas;
pub use self::submit::{Key, Recorded, digest, parse_submission};
use crate::clusters::Clusters;
use crate::dispatch::Dispatch;
use crate::jobs::Jobs;
use crate::keyed_lock::KeyedLock;
use crate::query::Query;

/// How many processes may run `policy.lua` at once.
const POLICY_PROCESSES: usize = 4;

pub struct Admission {
    users: Arc<Users>,
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
    dispatch: Arc<Dispatch>,
    query: Arc<Query>,
    quotas: Quotas,
    policy_slots: Semaphore,
    /// The idempotency keys of the submits that are under way, each with its user's id.
    keys_in_use: KeyedLock<(u32, String)>,
}

impl Admission {
    pub(crate) fn new(
        users: &Arc<Users>,
        jobs: &Arc<Jobs>,
        clusters: &Arc<Clusters>,
        dispatch: &Arc<Dispatch>,
        query: &Arc<Query>,
    ) -> Self {
        Self {
            users: Arc::clone(users),
            jobs: Arc::clone(jobs),
            clusters: Arc::clone(clusters),
            dispatch: Arc::clone(dispatch),
            query: Arc::clone(query),
            quotas: Quotas::default(),
            policy_slots: Semaphore::new(POLICY_PROCESSES),
            keys_in_use: KeyedLock::default(),
        }
    }
}

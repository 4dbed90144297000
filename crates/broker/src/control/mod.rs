//! Carries out what users and admins ask to have changed. A request is stored first, and the
//! reconciler then repeats its command until a listing shows the effect.

mod cancel_hold_release;
mod drain;
mod login;
mod moves;
mod whole_arrays;

use std::sync::Arc;

use onequeue_auth::Users;

use crate::access::Callers;
use crate::admission::Admission;
use crate::clusters::Clusters;
use crate::jobs::Jobs;
use crate::query::Query;

pub struct Control {
    users: Arc<Users>,
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
    callers: Arc<Callers>,
    query: Arc<Query>,
    admission: Arc<Admission>,
}

impl Control {
    pub(crate) fn new(
        users: &Arc<Users>,
        jobs: &Arc<Jobs>,
        clusters: &Arc<Clusters>,
        callers: &Arc<Callers>,
        query: &Arc<Query>,
        admission: &Arc<Admission>,
    ) -> Self {
        Self {
            users: Arc::clone(users),
            jobs: Arc::clone(jobs),
            clusters: Arc::clone(clusters),
            callers: Arc::clone(callers),
            query: Arc::clone(query),
            admission: Arc::clone(admission),
        }
    }
}

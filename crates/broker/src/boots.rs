//! The jobs whose directories are to be read, since their controller has started anew.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::advance::may_have_ended;
use onequeue_model::{Job, JobId};

use crate::site::Site;

/// One reconciler's. It begins empty, so the daemon's own start counts as a boot of each controller.
#[derive(Default)]
pub(crate) struct Boots {
    known: HashMap<String, Timestamp>,
    /// Each with the time of that boot. A job stays until it has been both listed and read.
    pub unchecked: HashMap<JobId, Timestamp>,
}

impl Boots {
    pub fn notice(&mut self, site: &Site, clusters: &[String], jobs: &[Arc<Job>]) {
        let boot = |name| site.clusters.get(name)?.plan.description.as_ref()?.booted_at;
        for (name, at) in clusters.iter().filter_map(|name| Some((name, boot(name)?))) {
            if self.known.insert(name.clone(), at) != Some(at) {
                let there = jobs.iter().filter(|job| job.cluster == *name);
                self.unchecked.extend(there.map(|job| (job.id, at)));
            }
        }
        if !self.unchecked.is_empty() {
            let open: HashSet<_> =
                jobs.iter().filter(|it| may_have_ended(it)).map(|it| it.id).collect();
            self.unchecked.retain(|id, _| open.contains(id));
        }
    }
}

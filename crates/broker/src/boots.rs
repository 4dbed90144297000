//! The jobs whose directories are to be read, since their controller has started anew.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::advance::BootCheck;
use onequeue_model::{Job, JobId, Sighting};

use crate::site::Site;

/// One reconciler's. It begins empty, so the daemon's own start counts as a boot of each controller.
#[derive(Default)]
pub(crate) struct Boots {
    known: HashMap<String, Timestamp>,
    /// Each with the time of that boot.
    unchecked: HashMap<JobId, Timestamp>,
}

impl Boots {
    /// Gives the jobs that are to be checked in this pass, each with the time of the boot.
    pub fn due(
        &mut self,
        site: &Site,
        clusters: &[String],
        jobs: &[Arc<Job>],
        sightings: &[Vec<Sighting<'_>>],
    ) -> HashMap<JobId, Timestamp> {
        let boot = |name| site.clusters.get(name)?.plan.description.as_ref()?.booted_at;
        for (name, at) in clusters.iter().filter_map(|name| Some((name, boot(name)?))) {
            if self.known.insert(name.clone(), at) != Some(at) {
                let there = jobs.iter().filter(|job| job.cluster == *name);
                self.unchecked.extend(there.map(|job| (job.id, at)));
            }
        }
        let (before, mut due) = (std::mem::take(&mut self.unchecked), HashMap::new());
        for (job, sightings) in jobs.iter().zip(sightings) {
            let Some(&at) = before.get(&job.id) else { continue };
            let check = BootCheck::of(job, sightings, at);
            self.unchecked.extend((check != BootCheck::Needless).then_some((job.id, at)));
            due.extend((check == BootCheck::Now).then_some((job.id, at)));
        }
        due
    }

    pub fn checked(&mut self, id: JobId) {
        self.unchecked.remove(&id);
    }
}

//! A user's change to a job that is already submitted, as by `scontrol update`.

use jiff::Timestamp;

use crate::dependency::Dependency;
use crate::pattern::Patterns;
use crate::{Attributes, Event, EventKind, Job, Request, array};

/// A field that is `None` leaves its part of the job as it is.
#[derive(Clone, Default)]
pub struct Update {
    pub name: Option<String>,
    pub comment: Option<String>,
    /// The most tasks of an array that may be at the schedulers at once.
    pub limit: Option<Option<u32>>,
    pub dependency: Option<Option<Dependency>>,
    /// The job's new standard streams.
    pub files: Patterns,
    pub workdir: Option<String>,
    /// The request with its new options, from which later attempts are made.
    pub request: Option<Request>,
    /// What Slurm's commands show of the new options.
    pub attributes: Attributes,
}

impl Update {
    /// Whether the change is to a setting that an attempt's wrapper has, so that no scheduler can make it.
    pub fn changes_wrapper(&self) -> bool {
        self.files != Patterns::default() || self.workdir.is_some()
    }

    /// Changes the job. `resubmits` gives up a waiting attempt that its scheduler could not change.
    pub fn apply(
        &self,
        job: &mut Job,
        resubmits: bool,
        description: &str,
        now: Timestamp,
    ) -> Vec<Event> {
        let mut events = vec![EventKind::Updated { description: description.to_owned() }.at(now)];
        if let Some(name) = &self.name {
            job.name.clone_from(name);
        }
        if self.comment.is_some() {
            job.comment.clone_from(&self.comment);
        }
        if let Some((array, limit)) = job.array_mut().zip(self.limit) {
            array.limit = limit;
        }
        if let Some(dependency) = &self.dependency
            && (job.state.is_waiting() || job.is_array())
        {
            job.routing.targets.clear();
            job.dependency.clone_from(dependency);
            if let Some(array) = job.array_mut().filter(|array| array.unexpanded_state.is_waiting())
            {
                array.unexpanded_reason = None;
                events.extend(array::sum_up(job, now));
            }
        }
        if job.own_state().is_waiting() || job.is_array() {
            if let Some(workdir) = &self.workdir {
                job.workdir.clone_from(workdir);
            }
            self.files.rename_streams(job);
        }
        if let Some(request) = &self.request {
            job.asked.extend(self.attributes.iter());
            if job.active_attempt().is_none() {
                job.placement.partition.clone_from(&request.resources.partition);
                job.placement.time_limit = request.resources.time_limit;
            }
            job.routing.ask_for(request);
        }
        if resubmits {
            for attempt in job.live_attempts_mut() {
                attempt.unwanted.get_or_insert_with(|| "the job was changed".to_owned());
            }
        }
        events
    }
}

//! The scheduler's decisions, case by case and under random workloads.

#![expect(clippy::unwrap_used, reason = "tests")]

mod cases;
mod properties;

use std::path::Path;
use std::sync::Arc;

use onequeue_model::{Resources, TimeLimit};
use onequeue_sched::{Id, Job, Scheduler, Setup};
use onequeue_slurm_syntax::conf::Conf;

fn setup(text: &str) -> Arc<Setup> {
    let conf = Conf::read(Path::new("slurm.conf"), text, &|_| Err(String::new()));
    Arc::new(Setup::of(&conf).unwrap())
}

/// Returns a request for one task on one node.
fn request(partition: &str, cpus: u32, minutes: u32) -> Resources {
    Resources {
        partition: Some(partition.to_owned()),
        cpus_per_task: Some(cpus),
        time_limit: Some(TimeLimit::Minutes(minutes)),
        ..Resources::default()
    }
}

fn job(resources: &Resources, queued_at: i64) -> Job<'_> {
    Job { user: "ann", resources, qos: None, requeue: None, queued_at }
}

fn submit(scheduler: &mut Scheduler, resources: &Resources, now: i64) -> Id {
    scheduler.submit(&job(resources, now), now).unwrap()
}

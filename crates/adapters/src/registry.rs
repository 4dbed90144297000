//! Makes the adapter for a cluster's scheduler.

use std::sync::Arc;
use std::time::Duration;

use onequeue_config::{Paths, Scheduler};
use onequeue_exec::Runners;

use crate::{Adapter, grid_engine, local, pbs, slurm};

/// A cluster, and how and as whom an adapter is to reach it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The cluster's name in Onequeue.
    pub name: &'a str,
    pub scheduler: &'a Scheduler,
    /// The cluster's name in its native federation, if `scheduler` is from a sibling's cluster file.
    pub member: Option<&'a str>,
    /// The user who runs the scheduler's commands, or `None` for the daemon's own user.
    pub uid: Option<u32>,
    /// The host that the commands run on, or `None` for the daemon's own host.
    pub host: Option<&'a str>,
    /// The time limit for each command.
    pub deadline: Duration,
}

/// The broker's source of adapters. A simulation supplies its own in place of the [`Registry`].
pub trait AdapterFactory: Send + Sync {
    /// Makes a new adapter without contacting the scheduler. The broker calls this often, and
    /// keeps only the adapters that poll.
    fn adapter(&self, target: Target<'_>) -> Arc<dyn Adapter>;
}

/// The factory of the real adapters.
pub struct Registry {
    paths: Paths,
    runners: Arc<Runners>,
}

impl Registry {
    pub fn new(paths: Paths, runners: Arc<Runners>) -> Self {
        Self { paths, runners }
    }
}

impl AdapterFactory for Registry {
    fn adapter(&self, target: Target<'_>) -> Arc<dyn Adapter> {
        let Target { name, scheduler, member, uid, host, deadline } = target;
        let runner = self.runners.get(uid, host, deadline);
        let adapter: Arc<dyn Adapter> = match scheduler {
            Scheduler::Slurm(settings) => Arc::new(slurm::Slurm::new(settings.clone(), runner)),
            Scheduler::GridEngine(commands, keys) => {
                Arc::new(grid_engine::GridEngine::new(name, commands, keys, runner))
            }
            Scheduler::Pbs(commands, keys) => Arc::new(pbs::Pbs::new(name, commands, keys, runner)),
            Scheduler::Local(settings) => {
                Arc::new(local::Local::new(name, settings, &self.paths, &runner))
            }
        };
        match (member, adapter.federation()) {
            (Some(member), Some(federation)) => federation.sibling(member),
            _ => adapter,
        }
    }
}

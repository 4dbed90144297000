//! Opens terminals. A request names only a cluster or a job. The host comes from the cluster's
//! file, or from the nodes that the scheduler has given the job.

use std::io;
use std::sync::Arc;

use onequeue_adapters::Adapter;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{ManagedCluster, SiteSnapshot};
use onequeue_broker::reconcile::confirm_native_id;
use onequeue_config::is_host_name;
pub use onequeue_exec::{Process, Running, Size};
use onequeue_exec::{Runner, shell};
use onequeue_model::{ErrorKind, Job, RequestError, State};
use onequeue_slurm_syntax::hostlist;
use tokio::sync::OwnedSemaphorePermit;

use crate::hosts::check_cluster_access;
use crate::{AccessHosts, HostAccess, MAX_TERMINALS_PER_USER, unreachable_host};

/// Where a user asks for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A cluster's login host.
    Cluster(String),
    /// A node of the caller's own running job. The first node is the default.
    Job { id: String, node: Option<String> },
    /// No shell. The terminal only opens the SSH connection that the cluster's jobs and files use.
    Login(String),
}

/// A target that has been resolved to a host, and on which the caller may have a terminal.
pub struct Destination {
    pub cluster: String,
    /// The host or the node that the shell runs on.
    pub shell_host: String,
    /// All of the job's nodes, if the target is a job.
    pub nodes: Vec<String>,
    caller: Caller,
    /// The host that ssh connects to first, or `None` if no SSH connection is needed.
    ssh_host: Option<String>,
    runner: Runner,
    purpose: Purpose,
}

enum Purpose {
    LoginOnly,
    LoginShell,
    JobShell { adapter: Arc<dyn Adapter>, job: Arc<Job>, workdir: String },
}

/// A running job in which its owner can open a shell.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub id: String,
    pub name: String,
    pub cluster: String,
    pub nodes: Vec<String>,
}

/// Counts against the user's limit on terminals until it is dropped.
pub struct TerminalSlot {
    _permit: OwnedSemaphorePermit,
}

impl HostAccess {
    /// Returns the cluster that runs the job, and the job's nodes. Fails unless the caller may open
    /// a shell in the job now.
    fn job_nodes<'a>(
        &self,
        site: &'a SiteSnapshot,
        caller: &Caller,
        job: &Job,
    ) -> Result<(&'a ManagedCluster, Vec<String>), RequestError> {
        let id = job.label();
        let refuse = |why: String, hint| Err(ErrorKind::Refused.because(why, hint));
        if job.owner.uid != caller.owner().uid {
            let message =
                format!("job {id} is {}'s, and only its owner gets a shell in it", job.owner.name);
            return Err(ErrorKind::Forbidden.because(message, "open a shell on a login host"));
        }
        if job.is_array() {
            return refuse(format!("job {id} is an array"), "choose one of its running tasks");
        }
        if job.state != State::Running {
            let why = format!("job {id} is {}, so it has no node", job.state.as_str());
            return refuse(why, "a shell can be opened while the job runs");
        }
        let Some(managed) =
            job.active_attempt().and_then(|attempt| site.clusters.get(&attempt.cluster))
        else {
            return refuse(
                format!("the cluster of job {id} is not known now"),
                "try again in a moment",
            );
        };
        let name = &managed.cluster.name;
        check_cluster_access(site, caller, name)?;
        if !self.offers_job_shell(&managed.spec.file) {
            let message = format!("{name} allows no shells on its nodes");
            let hint = if managed.spec.file.allows_node_shell {
                "use a login host; this cluster's only node is the daemon's host"
            } else {
                "use its login host; the site sets this as 'batch_connect.ssh_allow'"
            };
            return Err(ErrorKind::Forbidden.because(message, hint));
        }
        let listed = job.placement.nodes.as_deref().unwrap_or_default();
        let mut nodes = hostlist::expand(listed).unwrap_or_default();
        nodes.retain(|node| is_host_name(node));
        nodes.dedup();
        if nodes.is_empty() {
            return refuse(
                format!("the nodes of job {id} are not known yet"),
                "try again in a moment",
            );
        }
        Ok((managed, nodes))
    }

    /// Returns the caller's jobs in which a shell can be opened, newest first.
    pub fn allocations(&self, caller: &Caller) -> Vec<Allocation> {
        let site = self.broker.clusters.snapshot();
        let is_wanted =
            |job: &Job| job.owner.uid == caller.owner().uid && job.state == State::Running;
        let mut jobs = self.broker.jobs.ledger.open_jobs(is_wanted);
        jobs.sort_by_key(|job| std::cmp::Reverse(job.id));
        let describe = |job: &Arc<Job>| {
            let (managed, nodes) = self.job_nodes(&site, caller, job).ok()?;
            let cluster = managed.cluster.name.clone();
            Some(Allocation { id: job.label(), name: job.name.clone(), cluster, nodes })
        };
        jobs.iter().filter_map(describe).collect()
    }

    /// Resolves a target, and checks that the caller may have a terminal there. This contacts no
    /// host and no scheduler.
    pub async fn shell_destination(
        &self,
        caller: &Caller,
        target: &Target,
    ) -> Result<Destination, RequestError> {
        caller.must_be_ordinary_user()?;
        let site = self.broker.clusters.snapshot();
        match target {
            Target::Job { id, node } => {
                self.job_destination(&site, caller, id, node.as_ref()).await
            }
            Target::Cluster(name) => {
                let hosts = AccessHosts::of_cluster(&site, caller, name)?;
                if !self.offers_shell(&hosts) {
                    let message = format!("{name} has no login host to open a shell on");
                    let hint =
                        "the site's admins can name one as 'login.host' in the cluster's file";
                    return Err(ErrorKind::Forbidden.because(message, hint));
                }
                Ok(self.destination(caller, name, hosts.shell_host, Purpose::LoginShell))
            }
            Target::Login(name) => {
                let hosts = AccessHosts::of_cluster(&site, caller, name)?;
                if hosts.files_host.is_none() {
                    let message = format!("{name} is not reached by SSH");
                    return Err(ErrorKind::Refused.because(message, "it needs no login"));
                }
                Ok(self.destination(caller, name, hosts.files_host, Purpose::LoginOnly))
            }
        }
    }

    fn destination(
        &self,
        caller: &Caller,
        cluster: &str,
        ssh_host: Option<String>,
        purpose: Purpose,
    ) -> Destination {
        Destination {
            cluster: cluster.to_owned(),
            shell_host: ssh_host.clone().unwrap_or_else(onequeue_exec::host_name),
            nodes: Vec::new(),
            caller: caller.clone(),
            runner: self.broker.clusters.runner(caller.owner(), ssh_host.as_deref()),
            ssh_host,
            purpose,
        }
    }

    async fn job_destination(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        id: &str,
        wanted_node: Option<&String>,
    ) -> Result<Destination, RequestError> {
        let job = self.broker.query.resolve_one(caller, id).await?;
        let (managed, nodes) = self.job_nodes(site, caller, &job)?;
        let chosen = nodes.iter().find(|node| wanted_node.is_none_or(|wanted| wanted == *node));
        let shell_host = chosen.cloned().ok_or_else(|| {
            let hint =
                format!("choose from {}", hostlist::compress(nodes.iter().map(String::as_str)));
            ErrorKind::Forbidden.because(format!("job {} has no such node", job.label()), hint)
        })?;
        let cluster = &managed.cluster;
        let remote_workdir =
            job.active_attempt().and_then(|attempt| attempt.remote_workdir.clone());
        let purpose = Purpose::JobShell {
            adapter: cluster.adapter_as(Some(job.owner.uid)),
            job: Arc::clone(&job),
            workdir: remote_workdir.unwrap_or_else(|| job.workdir.clone()),
        };
        let submit_host =
            self.destination(caller, &cluster.name, cluster.access.host.clone(), purpose);
        Ok(Destination { shell_host, nodes, ..submit_host })
    }

    /// Fails if the caller already has as many terminals as a user may.
    pub fn reserve_terminal(&self, caller: &Caller) -> Result<TerminalSlot, RequestError> {
        let permit = self.terminals.take(caller.owner().uid).ok_or_else(|| {
            let message =
                format!("you have {MAX_TERMINALS_PER_USER} terminals open, which is the limit");
            ErrorKind::Refused.because(message, "close one of them")
        })?;
        Ok(TerminalSlot { _permit: permit })
    }

    /// Starts to use the SSH connection that the user has just opened, for every cluster on that
    /// host. Jobs that were waiting for the login then go on. Only a problem with the destination's
    /// own cluster is an error.
    pub async fn resume_after_login(&self, destination: &Destination) -> Result<(), RequestError> {
        if destination.ssh_host.is_none() {
            return Ok(());
        }
        destination.runner.reconnect().await.map_err(|error| destination.explain(&error))?;
        let site = self.broker.clusters.snapshot();
        let mut outcome = Ok(());
        for (name, managed) in &site.clusters {
            if managed.cluster.access.host != destination.ssh_host {
                continue;
            }
            let status = self.broker.control.login(&destination.caller, name).await;
            if let Some(problem) = status.ok().and_then(|status| status.problem)
                && *name == destination.cluster
            {
                outcome = Err(ErrorKind::Unavailable.of(problem));
            }
        }
        outcome
    }
}

impl Destination {
    fn explain(&self, error: &io::Error) -> RequestError {
        unreachable_host(error, Some(&self.cluster))
    }

    /// Starts ssh in a terminal, so that the user can answer its prompts. Returns `None` if no
    /// login is needed.
    pub async fn login(&self, size: Size) -> Result<Option<Running>, RequestError> {
        if self.ssh_host.is_none() || self.runner.is_connected().await {
            return Ok(None);
        }
        self.runner.login_terminal(size).await.map(Some).map_err(|error| self.explain(&error))
    }

    /// Starts the shell in a terminal. Returns `None` if only a login was asked for.
    pub async fn shell(&self, size: Size) -> Result<Option<Running>, RequestError> {
        let command = match &self.purpose {
            Purpose::LoginOnly => return Ok(None),
            Purpose::LoginShell => shell::here(None),
            Purpose::JobShell { adapter, job, workdir } => {
                let native_id = job.native_id().unwrap_or_default();
                let command = async {
                    confirm_native_id(&**adapter, job, native_id).await?;
                    adapter.node_access().shell(native_id, &self.shell_host, workdir).await
                };
                command
                    .await
                    .map_err(|why| ErrorKind::Unavailable.because(why, "try again in a while"))?
            }
        };
        self.runner.terminal(&command, size).await.map(Some).map_err(|error| self.explain(&error))
    }
}

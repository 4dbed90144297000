//! Terminals. A request names a cluster or a job, and the host follows from the cluster's file or
//! from what the scheduler has given the job.

use std::io;
use std::sync::Arc;

use onequeue_adapters::Adapter;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{ManagedCluster, SiteSnapshot};
use onequeue_broker::reconcile::confirm_native_id;
use onequeue_config::is_host_name;
pub use onequeue_exec::{Process, Running, Size};
use onequeue_exec::{Runner, shell, ssh};
use onequeue_model::{ErrorKind, Job, RequestError, State};
use onequeue_slurm_syntax::hostlist;
use tokio::sync::OwnedSemaphorePermit;

use crate::{HostAccess, door, must_admit};

/// For each user.
pub(crate) const MAX_TERMINALS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A cluster's login host.
    Cluster(String),
    /// A node of the caller's own running job: the first, unless one is named.
    Job { id: String, node: Option<String> },
    /// No shell: only the opening of the connection that a cluster's jobs and files use.
    Login(String),
}

/// A target that the caller may have a terminal on.
pub struct Destination {
    pub cluster: String,
    /// The host or the node that the shell is on.
    pub shell_host: String,
    /// All of the job's, if it is a job.
    pub nodes: Vec<String>,
    caller: Caller,
    /// The host that ssh goes to first.
    host: Option<String>,
    runner: Runner,
    work: Work,
}

enum Work {
    Login,
    Shell,
    InJob { adapter: Arc<dyn Adapter>, job: Arc<Job>, dir: String },
}

/// A running job of the caller's that a shell can be had in.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub id: String,
    pub name: String,
    pub cluster: String,
    pub nodes: Vec<String>,
}

/// One of the caller's terminals, for as long as this is kept.
pub struct TerminalSlot {
    _permit: OwnedSemaphorePermit,
}

/// The cluster that runs the job, and its nodes there.
fn allocation<'a>(
    hosts: &HostAccess,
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
    if job.array.is_some() {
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
    must_admit(site, name, caller)?;
    if !hosts.offers_job_shell(&managed.spec.file) {
        let message = format!("{name} allows no shells on its nodes");
        let hint = match managed.spec.file.allows_node_shell {
            true => "use a login host; this cluster's only node is the daemon's host",
            false => "use its login host; the site sets this as 'batch_connect.ssh_allow'",
        };
        return Err(ErrorKind::Forbidden.because(message, hint));
    }
    let listed = job.placement.nodes.as_deref().unwrap_or_default();
    let mut nodes = hostlist::expand(listed).unwrap_or_default();
    nodes.retain(|node| is_host_name(node));
    nodes.dedup();
    if nodes.is_empty() {
        return refuse(format!("the nodes of job {id} are not known yet"), "try again in a moment");
    }
    Ok((managed, nodes))
}

impl HostAccess {
    /// Newest first.
    pub fn allocations(&self, caller: &Caller) -> Vec<Allocation> {
        let (site, uid) = (self.broker.clusters.snapshot(), caller.owner().uid);
        let mut jobs = self
            .broker
            .jobs
            .ledger
            .open_jobs(|it| it.owner.uid == uid && it.state == State::Running);
        jobs.sort_by_key(|job| std::cmp::Reverse(job.id));
        let describe = |job: &Arc<Job>| {
            let (managed, nodes) = allocation(self, &site, caller, job).ok()?;
            let cluster = managed.cluster.name.clone();
            Some(Allocation { id: job.label(), name: job.name.clone(), cluster, nodes })
        };
        jobs.iter().filter_map(describe).collect()
    }

    /// Asks no host and no scheduler.
    pub async fn shell_destination(
        &self,
        caller: &Caller,
        target: &Target,
    ) -> Result<Destination, RequestError> {
        caller.must_be_ordinary_user()?;
        let site = self.broker.clusters.snapshot();
        let at = |cluster: &str, host: Option<String>, work| Destination {
            cluster: cluster.to_owned(),
            shell_host: host.clone().unwrap_or_else(onequeue_exec::host_name),
            nodes: Vec::new(),
            caller: caller.clone(),
            runner: self.broker.clusters.runner(caller.owner(), host.as_deref()),
            host,
            work,
        };
        let (id, node) = match target {
            Target::Job { id, node } => (id, node),
            Target::Cluster(name) => {
                let door = door(&site, caller, name)?;
                if !self.offers_shell(&door) {
                    let message = format!("{name} has no login host to open a shell on");
                    let hint =
                        "the site's admins can name one as 'login.host' in the cluster's file";
                    return Err(ErrorKind::Forbidden.because(message, hint));
                }
                return Ok(at(name, door.shell_host, Work::Shell));
            }
            Target::Login(name) => {
                let host = door(&site, caller, name)?.files_host.ok_or_else(|| {
                    let message = format!("{name} is not reached by SSH");
                    ErrorKind::Refused.because(message, "it needs no login")
                })?;
                return Ok(at(name, Some(host), Work::Login));
            }
        };
        let job = self.broker.query.resolve_one(caller, id).await?;
        let (managed, nodes) = allocation(self, &site, caller, &job)?;
        let chosen = nodes.iter().find(|it| node.as_ref().is_none_or(|node| node == *it));
        let shell_host = chosen.cloned().ok_or_else(|| {
            let hint = format!("choose from {}", hostlist::compress(nodes.iter().map(|it| &**it)));
            ErrorKind::Forbidden.because(format!("job {} has no such node", job.label()), hint)
        })?;
        let remote_workdir =
            job.active_attempt().and_then(|attempt| attempt.remote_workdir.clone());
        let work = Work::InJob {
            adapter: managed.cluster.adapter_as(Some(job.owner.uid)),
            job: Arc::clone(&job),
            dir: remote_workdir.unwrap_or_else(|| job.workdir.clone()),
        };
        let host = managed.cluster.access.host.clone();
        Ok(Destination { shell_host, nodes, ..at(&managed.cluster.name, host, work) })
    }

    pub fn reserve_terminal(&self, caller: &Caller) -> Result<TerminalSlot, RequestError> {
        let permit = self.terminals.take(caller.owner().uid).ok_or_else(|| {
            let message = format!("you have {MAX_TERMINALS} terminals open, which is the limit");
            ErrorKind::Refused.because(message, "close one of them")
        })?;
        Ok(TerminalSlot { _permit: permit })
    }

    /// Takes up a connection that the user has opened: the jobs that waited for it go on.
    pub async fn resume_after_login(
        self: &Arc<Self>,
        to: &Destination,
    ) -> Result<(), RequestError> {
        if to.host.is_none() {
            return Ok(());
        }
        to.runner.reconnect().await.map_err(|error| to.fault(&error))?;
        let site = self.broker.clusters.snapshot();
        let there = site.clusters.iter().filter(|(_, it)| it.cluster.access.host == to.host);
        let mut outcome = Ok(());
        for (name, _) in there {
            let problem =
                self.broker.control.login(&to.caller, name).await.ok().and_then(|it| it.problem);
            if let Some(problem) = problem.filter(|_| *name == to.cluster) {
                outcome = Err(ErrorKind::Unavailable.of(problem));
            }
        }
        outcome
    }
}

impl Destination {
    fn fault(&self, error: &io::Error) -> RequestError {
        let why = error.to_string();
        let hint = ssh::hint(&why, &self.cluster).unwrap_or_else(|| "try again in a while".into());
        ErrorKind::Unavailable.because(why, hint)
    }

    /// A terminal on which to open the connection, unless that works as it is.
    pub async fn login(&self, size: Size) -> Result<Option<Running>, RequestError> {
        if self.host.is_none() || self.runner.is_connected().await {
            return Ok(None);
        }
        self.runner.login_terminal(size).await.map(Some).map_err(|error| self.fault(&error))
    }

    /// Gives nothing if only a login was asked for.
    pub async fn shell(&self, size: Size) -> Result<Option<Running>, RequestError> {
        let command = match &self.work {
            Work::Login => return Ok(None),
            Work::Shell => shell::here(None),
            Work::InJob { adapter, job, dir } => {
                let native_id = job.native_id().unwrap_or_default();
                let command = async {
                    confirm_native_id(&**adapter, job, native_id).await?;
                    adapter.node_access().shell(native_id, &self.shell_host, dir).await
                };
                command
                    .await
                    .map_err(|why| ErrorKind::Unavailable.because(why, "try again in a while"))?
            }
        };
        self.runner.terminal(&command, size).await.map(Some).map_err(|error| self.fault(&error))
    }
}

//! Follows each launch whose job is open, to learn where its app listens.
//!
//! The job's owner writes `connection.yml`, so the host in it counts only if the scheduler has given
//! that host to the job. What the scheduler said is kept in the ledger: an app stays reachable while
//! its controller is down, and across a restart.

use std::io::ErrorKind::NotFound;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use onequeue_apps::Launch;
use onequeue_apps::connection::{self, Connection, Node, is_loopback};
use onequeue_broker::clusters::ManagedCluster;
use onequeue_broker::tasks;
use onequeue_config::ClusterFile;
use onequeue_model::{Job, JobId, State};
use onequeue_slurm_syntax::hostlist;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::AppSessions;

/// An app serves from one of the first nodes of its job.
const MOST_NODES: usize = 256;
const LOOKUP_WAIT: Duration = Duration::from_secs(5);

/// Where an app listens, checked against its job's allocation.
#[derive(Debug, PartialEq)]
pub(crate) struct Reach {
    pub connection: Connection,
    /// The names to try in turn.
    pub ways: Vec<String>,
    /// The host that they are tried from, by SSH.
    pub tunnel: Option<String>,
}

/// Differs for each start of a job. Nothing while it does not run.
type Run = Option<(u32, String, Option<String>)>;

fn run(job: &Job) -> Run {
    (job.state == State::Running)
        .then(|| (job.restarts, job.cluster.clone(), job.placement.nodes.clone()))
}

#[derive(Clone)]
pub(crate) struct Sight {
    run: Run,
    /// When the look began.
    pub at: Instant,
    /// Or why the app cannot be reached.
    found: Result<Arc<Reach>, String>,
}

impl Sight {
    pub fn of(&self, job: &Job) -> Result<Arc<Reach>, String> {
        match self.is_of(job) {
            true => self.found.clone(),
            false => Err("its job has only just started".to_owned()),
        }
    }

    pub fn is_of(&self, job: &Job) -> bool {
        self.run.is_some() && self.run == run(job)
    }
}

pub(crate) struct Watched {
    pub uid: u32,
    pub sight: watch::Sender<Sight>,
    pub wanted: Notify,
}

impl Watched {
    /// Waits for a look that begins after this call.
    pub async fn look_again(&self, short_timeout: Duration) {
        let (now, mut sight) = (Instant::now(), self.sight.subscribe());
        self.wanted.notify_one();
        let _ = timeout(short_timeout, sight.wait_for(|it| it.at >= now)).await;
    }
}

enum Miss {
    /// What was found before stands.
    Unread(String),
    Wrong(String),
}

async fn addresses(name: &str) -> Vec<IpAddr> {
    let found = timeout(LOOKUP_WAIT, tokio::net::lookup_host((name, 0))).await;
    found.into_iter().flatten().flatten().map(|it| it.ip()).collect()
}

/// For another name of a node: the addresses that it shares with the node's own names.
async fn by_address(host: &str, nodes: &[Node]) -> Option<Vec<String>> {
    let mut own = addresses(host).await;
    let names: Vec<_> =
        nodes.iter().take(16).flat_map(Node::addresses).filter(|_| !own.is_empty()).collect();
    let theirs = join_all(names.iter().map(|it| addresses(it)).collect::<Vec<_>>()).await.concat();
    own.retain(|it| theirs.contains(it));
    Some(own.iter().map(IpAddr::to_string).collect()).filter(|_| !own.is_empty())
}

/// The text in which a site has written the domains of its nodes.
fn domains(file: &ClusterFile) -> String {
    let set_host =
        ["basic", "vnc"].map(|it| file.for_apps["batch_connect"][it]["set_host"].as_str());
    let all = set_host.into_iter().flatten().chain(file.node_domains.iter().map(String::as_str));
    all.collect::<Vec<_>>().join(" ")
}

impl AppSessions {
    pub(crate) fn watch(self: &Arc<Self>, job: &Job) {
        self.watched(job);
    }

    pub(crate) fn watched(self: &Arc<Self>, job: &Job) -> Arc<Watched> {
        let start = || {
            let sight = Sight { run: None, at: Instant::now(), found: Err(String::new()) };
            let watched = Arc::new(Watched {
                uid: job.owner.uid,
                sight: watch::Sender::new(sight),
                wanted: Notify::new(),
            });
            let (this, id, shared) = (Arc::clone(self), job.id, Arc::clone(&watched));
            let follow = move || Arc::clone(&this).follow(id, Arc::clone(&shared));
            tokio::spawn(self.broker.clusters.tasks.supervise("app-watcher", "", follow));
            watched
        };
        Arc::clone(self.watched.lock().entry(job.id).or_insert_with(start))
    }

    async fn follow(self: Arc<Self>, id: JobId, watched: Arc<Watched>) {
        let (mut commits, mut began) = (self.broker.jobs.ledger.commits(), (None, Instant::now()));
        while let Some(job) = self.broker.jobs.ledger.open_job(id) {
            let (run, at) = (run(&job), Instant::now());
            if began.0 != run {
                began = (run.clone(), at);
            }
            let before = watched.sight.borrow().clone();
            let found = match run {
                Some(_) => self.look(&job).await,
                None => Err(Miss::Wrong(String::new())),
            };
            let found = found.map(Arc::new).or_else(|miss| match miss {
                Miss::Unread(why) => before.of(&job).map_err(|_| why),
                Miss::Wrong(why) => Err(why),
            });
            let (is_news, is_awaited) = (found != before.found, run.is_some() && found.is_err());
            watched.sight.send_replace(Sight { run: run.clone(), at, found });
            self.news.send_if_modified(|()| is_news);
            tasks::passed();

            let pause =
                (began.1.elapsed() / 20).clamp(Duration::from_millis(200), Duration::from_secs(30));
            let moves_on = commits.wait_for(|_| {
                self.broker.jobs.ledger.open_job(id).is_none_or(|it| self::run(&it) != run)
            });
            tokio::select! {
                () = async { drop(moves_on.await) } => {}
                () = watched.wanted.notified() => {}
                () = sleep(pause), if is_awaited => {}
            }
        }
        self.watched.lock().remove(&id);
        watched.sight.send_replace(Sight {
            run: None,
            at: Instant::now(),
            found: Err(String::new()),
        });
    }

    /// By the scheduler's word, which is asked once for each allocation.
    async fn nodes_of(
        &self,
        job: &Job,
        managed: &ManagedCluster,
        launch: Launch,
    ) -> Result<Vec<Node>, Miss> {
        let unknown = |why: String| Miss::Unread(format!("its nodes are not known yet{why}"));
        let listed = job.placement.nodes.clone().ok_or_else(|| unknown(String::new()))?;
        let mut names = hostlist::expand(&listed).unwrap_or_default();
        let allocation = Some((job.cluster.clone(), listed));
        if launch.allocation == allocation {
            return Ok(launch.nodes);
        }
        names.truncate(MOST_NODES);
        let adapter = managed.cluster.adapter_as(Some(job.owner.uid));
        let mut all = adapter
            .node_access()
            .addresses(&names)
            .await
            .map_err(|why| unknown(format!(": {why}")))?;
        // Such a node is the scheduler's own host, and goes by that host's name.
        for names in all.iter_mut().filter(|names| names.iter().any(|it| is_loopback(it))) {
            let own = self
                .broker
                .clusters
                .runner(&job.owner, managed.cluster.access.host.as_deref())
                .host_name()
                .await;
            names.push(own.map_err(|why| unknown(format!(": {why}")))?);
        }
        let nodes: Vec<_> = all.into_iter().map(Node).collect();
        let kept = nodes.clone();
        self.broker.jobs.ok_or_log(
            self.amend_launch(job, move |it| (it.allocation, it.nodes) = (allocation, kept)).await,
        );
        Ok(nodes)
    }

    async fn look(&self, job: &Job) -> Result<Reach, Miss> {
        let (site, id, unread) =
            (self.broker.clusters.snapshot(), job.id, |why: &str| Miss::Unread(why.to_owned()));
        let launch =
            self.broker.jobs.ledger.read(move |it| it.launch::<Launch>(id)).await.ok().flatten();
        let launch = launch.ok_or_else(|| unread("the ledger has lost its launch"))?;
        let attempt = job.active_attempt().ok_or_else(|| unread("it has no copy"))?;
        let managed = site
            .clusters
            .get(&attempt.cluster)
            .ok_or_else(|| unread("its cluster is not known now"))?;
        let file =
            Path::new(launch.place(job).map_or("", |it| &it.directory)).join(connection::FILE);
        // Before the app is up, since its controller may be gone by then.
        let nodes = self.nodes_of(job, managed, launch).await;

        let read = self
            .broker
            .clusters
            .files(&job.owner, attempt.host.as_deref())
            .read(file, 0, connection::MAX_BYTES)
            .await;
        let read = read.map_err(|error| match error.kind() {
            NotFound => Miss::Wrong("the app has not said yet where it listens".to_owned()),
            _ => Miss::Unread(format!("its {} cannot be read: {error}", connection::FILE)),
        })?;
        let wrong = |why| Miss::Wrong(format!("its {} {why}", connection::FILE));
        let connection = Connection::parse(&String::from_utf8_lossy(&read.bytes)).map_err(wrong)?;
        let (nodes, host, tunnel) = (nodes?, &connection.host, managed.spec.file.tunnel.clone());
        let domains = domains(&managed.spec.file);
        let ways = match nodes.iter().find_map(|node| node.addresses_for(host, &domains)) {
            None if tunnel.is_none() => by_address(host, &nodes).await,
            ways => ways,
        };
        let listed = job.placement.nodes.as_deref().unwrap_or_default();
        let ways = ways.ok_or_else(|| {
            wrong(format!("names the host {host}, which is not among the job's nodes ({listed})"))
        })?;
        Ok(Reach { connection, ways, tunnel })
    }
}

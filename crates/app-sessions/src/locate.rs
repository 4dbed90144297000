//! Finds out where a running app listens.
//!
//! The job's owner writes `connection.yml`, so the host in that file counts only if the scheduler
//! has given the host to the job. The nodes' addresses are stored in the ledger. An app therefore
//! stays reachable while its controller is down, and after the daemon's restart.

use std::fmt::Display;
use std::io::ErrorKind::NotFound;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use onequeue_apps::Launch;
use onequeue_apps::connection::{self, Connection, Node, is_loopback};
use onequeue_broker::clusters::ManagedCluster;
use onequeue_config::ClusterFile;
use onequeue_model::Job;
use onequeue_slurm_syntax::hostlist;
use tokio::time::timeout;

use crate::AppSessions;

/// An app must listen on one of the first nodes of its job.
const MAX_NODES: usize = 256;
/// Only the first nodes of a job are looked up in DNS.
const MAX_NODES_TO_RESOLVE: usize = 16;
const DNS_TIMEOUT: Duration = Duration::from_secs(5);

/// Where an app listens, checked against its job's allocation.
#[derive(Debug, PartialEq)]
pub(crate) struct Endpoint {
    pub connection: Connection,
    /// The node's host names and addresses, to be tried in turn.
    pub addresses: Vec<String>,
    /// The host from which an SSH tunnel connects to the node, if the cluster needs a tunnel.
    pub tunnel_host: Option<String>,
}

/// Each variant holds the reason that the app's card shows.
pub(crate) enum LocateError {
    /// Something could not be read, so an endpoint that was found earlier in this run stays valid.
    Unknown(String),
    /// `connection.yml` is missing or invalid, or names a host that is not the job's.
    Unusable(String),
}

fn nodes_unknown(why: impl Display) -> LocateError {
    LocateError::Unknown(format!("its nodes are not known yet: {why}"))
}

async fn resolve(name: &str) -> Vec<IpAddr> {
    let found = timeout(DNS_TIMEOUT, tokio::net::lookup_host((name, 0))).await;
    found.into_iter().flatten().flatten().map(|socket| socket.ip()).collect()
}

/// Returns the addresses that `host` shares with the nodes, or `None` if there are none. This
/// recognizes a node by a name that its scheduler does not know.
async fn shared_addresses(host: &str, nodes: &[Node]) -> Option<Vec<String>> {
    let of_host = resolve(host).await;
    if of_host.is_empty() {
        return None;
    }
    let names: Vec<_> = nodes.iter().take(MAX_NODES_TO_RESOLVE).flat_map(Node::addresses).collect();
    let lookups: Vec<_> = names.iter().map(|name| resolve(name)).collect();
    let of_nodes = join_all(lookups).await.concat();
    let shared = of_host.iter().filter(|address| of_nodes.contains(address));
    let shared: Vec<_> = shared.map(IpAddr::to_string).collect();
    (!shared.is_empty()).then_some(shared)
}

/// Returns the text of all the settings in which a site may have written its nodes' domains.
fn domain_settings(file: &ClusterFile) -> String {
    let set_host = ["basic", "vnc"]
        .map(|template| file.for_apps["batch_connect"][template]["set_host"].as_str());
    let all = set_host.into_iter().flatten().chain(file.node_domains.iter().map(String::as_str));
    all.collect::<Vec<_>>().join(" ")
}

impl AppSessions {
    /// Returns the names and addresses of the job's nodes. The scheduler is asked once for each
    /// allocation, and its answer is stored with the launch.
    async fn nodes_of(
        &self,
        job: &Job,
        managed: &ManagedCluster,
        launch: Launch,
    ) -> Result<Vec<Node>, LocateError> {
        let Some(node_list) = job.placement.nodes.clone() else {
            return Err(LocateError::Unknown("its nodes are not known yet".to_owned()));
        };
        let mut node_names = hostlist::expand(&node_list).unwrap_or_default();
        let allocation = Some((job.cluster.clone(), node_list));
        if launch.allocation == allocation {
            return Ok(launch.nodes);
        }
        node_names.truncate(MAX_NODES);
        let adapter = managed.cluster.adapter_as(Some(job.owner.uid));
        let addresses =
            adapter.node_access().addresses(&node_names).await.map_err(nodes_unknown)?;
        let mut nodes: Vec<_> = addresses.into_iter().map(Node).collect();
        // A node with a loopback address is the scheduler's own host, and has that host's name too.
        for Node(names) in &mut nodes {
            if names.iter().any(|name| is_loopback(name)) {
                let host = managed.cluster.access.host.as_deref();
                let runner = self.broker.clusters.runner(&job.owner, host);
                names.push(runner.host_name().await.map_err(nodes_unknown)?);
            }
        }
        let stored = nodes.clone();
        let store = self.update_launch(job, move |launch| {
            launch.allocation = allocation;
            launch.nodes = stored;
        });
        self.broker.jobs.ok_or_log(store.await);
        Ok(nodes)
    }

    /// Reads the running job's `connection.yml`, and checks the host in it against the job's nodes.
    pub(crate) async fn locate(&self, job: &Job) -> Result<Endpoint, LocateError> {
        let unknown = |why: &str| LocateError::Unknown(why.to_owned());
        let site = self.broker.clusters.snapshot();
        let id = job.id;
        let launch =
            self.broker.jobs.ledger.read(move |records| records.launch::<Launch>(id)).await;
        let launch =
            launch.ok().flatten().ok_or_else(|| unknown("the ledger has lost its launch"))?;
        let attempt = job.active_attempt().ok_or_else(|| unknown("no scheduler has its job"))?;
        let managed = site
            .clusters
            .get(&attempt.cluster)
            .ok_or_else(|| unknown("its cluster is not known now"))?;
        let directory = launch.place(job).map_or("", |place| &place.directory);
        let path = Path::new(directory).join(connection::FILE);
        // The nodes are asked for before the app is up, since the controller may be down by then.
        let nodes = self.nodes_of(job, managed, launch).await;

        let files = self.broker.clusters.files(&job.owner, attempt.host.as_deref());
        let content = files.read(path, 0, connection::MAX_BYTES).await;
        let content = content.map_err(|error| match error.kind() {
            NotFound => {
                LocateError::Unusable("the app has not said yet where it listens".to_owned())
            }
            _ => LocateError::Unknown(format!("its {} cannot be read: {error}", connection::FILE)),
        })?;
        let invalid = |why| LocateError::Unusable(format!("its {} {why}", connection::FILE));
        let connection =
            Connection::parse(&String::from_utf8_lossy(&content.bytes)).map_err(invalid)?;
        let nodes = nodes?;
        let host = &connection.host;
        let tunnel_host = managed.spec.file.tunnel.clone();
        let domains = domain_settings(&managed.spec.file);
        let mut addresses = nodes.iter().find_map(|node| node.addresses_for(host, &domains));
        // This host's DNS says nothing about the nodes behind a tunnel.
        if addresses.is_none() && tunnel_host.is_none() {
            addresses = shared_addresses(host, &nodes).await;
        }
        let listed = job.placement.nodes.as_deref().unwrap_or_default();
        let addresses = addresses.ok_or_else(|| {
            invalid(format!("names the host {host}, which is not among the job's nodes ({listed})"))
        })?;
        Ok(Endpoint { connection, addresses, tunnel_host })
    }
}

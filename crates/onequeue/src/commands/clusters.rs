//! `onequeue clusters`

use onequeue_api::Cluster;
use onequeue_config::Paths;
use onequeue_exec::ssh;
use onequeue_model::Problem;

use crate::cli::ClusterAction;
use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

const COLUMNS: [(&str, Fit); 9] = [
    ("CLUSTER", Fit::Cut(12, 40)),
    ("STATE", Fit::Whole),
    ("RUNNING", Fit::Whole),
    ("WAITING", Fit::Whole),
    ("IDLE/CPUS", Fit::Optional),
    ("FEDERATION", Fit::Optional),
    ("LAST SEEN", Fit::Optional),
    ("ADAPTER", Fit::Optional),
    ("TITLE", Fit::Cut(5, 40)),
];

fn state(reachable: Option<bool>) -> &'static str {
    match reachable {
        Some(true) => "up",
        Some(false) => "unreachable",
        None => "no answer yet",
    }
}

fn row(cluster: &Cluster) -> [String; 9] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let adapter: Vec<&str> =
        cluster.adapter.iter().chain(&cluster.version).map(String::as_str).collect();
    [
        cluster.name.clone(),
        match cluster {
            Cluster { usable: false, .. } => "unusable",
            Cluster { drained: true, reachable: Some(false), .. } => "drained, unreachable",
            Cluster { drained: true, .. } => "drained",
            Cluster { set_aside: true, .. } => "quarantined",
            Cluster { reason: Some(reason), .. } if ssh::needs_login(reason) => "needs login",
            _ => state(cluster.reachable),
        }
        .to_owned(),
        cluster.running.to_string(),
        cluster.waiting.to_string(),
        or_dash(
            cluster.capacity.map(|capacity| format!("{}/{}", capacity.idle_cpus, capacity.cpus)),
        ),
        or_dash((!cluster.federations.is_empty()).then(|| cluster.federations.join(","))),
        or_dash(cluster.last_seen.map(terminal::ago)),
        or_dash((!adapter.is_empty()).then(|| adapter.join(" "))),
        cluster.title.clone().unwrap_or_default(),
    ]
}

/// Returns the lines about a cluster that are too long for the table.
fn notes(cluster: &Cluster) -> Vec<String> {
    let name = &cluster.name;
    let reason = cluster.reason.iter().map(|reason| format!("{name}: {reason}"));
    let hint = cluster.hint.iter().map(|hint| format!("  hint: {hint}"));
    let siblings = cluster.siblings.iter().map(|sibling| {
        let reason =
            sibling.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!(
            "{name}: its sibling {} is followed through it ({}{reason})",
            sibling.name,
            state(sibling.reachable)
        )
    });
    reason.chain(hint).chain(super::drain::schedule(cluster)).chain(siblings).collect()
}

pub async fn clusters(paths: Paths, json: bool) -> Result<u8, Error> {
    let client = Client::connect(paths).await?;
    let clusters = client.clusters().await?;
    if json {
        terminal::print_json(&clusters)?;
    } else {
        terminal::print(&table::render(COLUMNS, clusters.iter().map(row), terminal::width()))?;
        let daemons = client
            .status
            .as_ref()
            .and_then(|status| onequeue_api::describe_daemons(&status.daemons));
        let notes: Vec<String> = clusters.iter().flat_map(notes).chain(daemons).collect();
        if !notes.is_empty() {
            terminal::print_line("")?;
        }
        notes.iter().try_for_each(|note| terminal::print_line(note))?;
    }
    // `Client::connect` has already printed the daemon's problems.
    let (printed, settings_warnings) =
        client.status.map(|status| (status.problems, status.warnings)).unwrap_or_default();
    for warning in settings_warnings
        .into_iter()
        .chain(clusters.into_iter().flat_map(|cluster| cluster.warnings))
    {
        let is_same_problem = |problem: &onequeue_api::Problem| {
            problem.place == warning.place && problem.message.starts_with(&warning.message)
        };
        if !printed.iter().any(is_same_problem) {
            terminal::report("warning", &Problem::from(warning));
        }
    }
    Ok(0)
}

pub async fn act(paths: Paths, action: ClusterAction, json: bool) -> Result<u8, Error> {
    match action {
        ClusterAction::Drain(args) => super::drain::drain(paths, args, json).await,
        ClusterAction::Resume { cluster } => super::drain::resume(paths, &cluster, json).await,
        ClusterAction::Login { cluster } => super::login::login(paths, &cluster, json).await,
    }
}

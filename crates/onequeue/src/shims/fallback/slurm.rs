//! Runs Slurm's own commands for a cluster, as its file describes them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use onequeue_adapters::{AdapterFactory, ListQuery, Registry};
use onequeue_api::RealCommand;
use onequeue_config::Scheduler;
use onequeue_exec::Runners;
use onequeue_model::Listing;
use onequeue_model::text::last_words;
use onequeue_shims::Id;
use onequeue_slurm_syntax::replies::cluster;

use super::Refusal;
use super::identify::{self, Located, Purpose, Targets};
use super::site::{Cluster, Site};
use crate::shims::real;

fn failed(cluster: Cluster<'_>, why: impl Display) -> Refusal {
    Refusal::SlurmFailed { cluster: cluster.name.to_owned(), why: why.to_string() }
}

fn deadline(site: &Site) -> Duration {
    Duration::from_secs(site.config.settings.command_timeout_seconds.get().into())
}

/// A site's wrapper script may look for the command on the PATH, and would come back to this program.
/// So such a script gets a PATH without the drop-in commands.
fn keep_wrapper_from_shims(name: &str, command: &mut Command) {
    let mut start = [0; 2];
    let read = File::open(command.get_program()).and_then(|mut file| file.read_exact(&mut start));
    if read.is_ok()
        && start == *b"#!"
        && let Some(path) = std::env::var_os("PATH")
    {
        let others = std::env::split_paths(&path).filter(|dir| !real::is_shim(&dir.join(name)));
        command.envs(std::env::join_paths(others).map(|path| ("PATH", path)));
    }
}

/// Returns the cluster's command, with `--clusters` if `pin` or the cluster's file has a name for it.
pub fn command(
    site: &Site,
    cluster: Cluster<'_>,
    name: &str,
    pin: Option<&str>,
) -> Result<Command, Refusal> {
    let settings = cluster.slurm;
    // Without its configuration, the command would reach whichever cluster this host has by default.
    if let Some(conf) = settings.conf.as_ref().filter(|conf| !conf.exists()) {
        return Err(failed(cluster, format_args!("{} is missing", conf.display())));
    }
    let conf = settings.conf.iter().map(|path| ("SLURM_CONF".into(), path.display().to_string()));
    // In site mode, the cluster's other variables may be secrets, which a job must not inherit.
    let variables = settings.commands.env.clone().into_iter();
    let variables = variables.filter(|(name, _)| !site.is_site || name.starts_with("SLURM_CONF"));
    let program = Some(settings.commands.path_of(name)).filter(|path| path.is_absolute());
    let pin = pin.or(settings.cluster.as_deref());
    let real = RealCommand {
        program: program.map(|path| path.display().to_string()),
        arguments: pin.iter().map(|member| format!("--clusters={member}")).collect(),
        environment: conf.chain(variables).collect(),
        messages: Vec::new(),
    };
    let mut command = real::for_cluster(name, real)
        .map_err(|_| failed(cluster, format_args!("Slurm's own {name} is not on the PATH")))?;
    keep_wrapper_from_shims(name, &mut command);
    Ok(command)
}

/// Replaces this process with the cluster's command.
pub fn exec(
    site: &Site,
    cluster: Cluster<'_>,
    name: &str,
    pin: Option<&str>,
    words: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<onequeue_shims::Output, Refusal> {
    let mut command = command(site, cluster, name, pin)?;
    super::announce(name, cluster.name);
    Ok(real::exec(name, command.args(words.into_iter().map(Into::into))))
}

/// Asks the controller for its settings. Fails if it is not the controller that the daemon knew.
pub async fn controller(site: &Site, cluster: Cluster<'_>) -> Result<cluster::Config, Refusal> {
    let expected = &site.summary_of(cluster.name)?.native_name;
    let mut command = tokio::process::Command::from(command(site, cluster, "scontrol", None)?);
    command.args(["show", "config"]).stdin(Stdio::null()).kill_on_drop(true);
    let output = match tokio::time::timeout(deadline(site), command.output()).await {
        Ok(output) => output.map_err(|error| failed(cluster, error))?,
        Err(_) => return Err(failed(cluster, "it is not answering")),
    };
    match cluster::config(&String::from_utf8_lossy(&output.stdout)) {
        Some(config) if config.name == *expected => Ok(config),
        Some(config) => Err(failed(cluster, format_args!("its commands reach {}", config.name))),
        None => Err(failed(cluster, last_words(&String::from_utf8_lossy(&output.stderr)))),
    }
}

async fn own_jobs(site: &Site, name: &str) -> Result<Listing, Refusal> {
    let cluster = site.cluster(name)?;
    controller(site, cluster).await?;
    let runners = Arc::new(Runners::new(None, site.paths.connections()));
    let adapter = Registry::new(site.paths.clone(), runners).adapter(onequeue_adapters::Target {
        name: cluster.name,
        scheduler: &Scheduler::Slurm(cluster.slurm.clone()),
        member: None,
        uid: None,
        host: None,
        deadline: deadline(site),
    });
    let listing = adapter.list(ListQuery { own_only: true, ..ListQuery::ALL }).await;
    listing.map_err(|error| failed(cluster, error.0))
}

/// Lists the user's jobs on the clusters of the located jobs, and returns the targets of each id.
pub async fn targets(site: &Site, jobs: &[(&Id, Located<'_>)], purpose: Purpose) -> Vec<Targets> {
    let mut listings = BTreeMap::new();
    for name in jobs.iter().flat_map(|(_, located)| located.clusters()) {
        if !listings.contains_key(name) {
            listings.insert(name.clone(), own_jobs(site, name).await);
        }
    }
    jobs.iter()
        .map(|(id, located)| identify::targets(site, id, located, purpose, &listings))
        .collect()
}

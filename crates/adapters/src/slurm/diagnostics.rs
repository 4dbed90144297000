//! Gathers the evidence about a Slurm cluster: its conf, ping, settings, nodes, database and log.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use onequeue_config::SlurmSettings;
use onequeue_doctor::Snapshot;
use onequeue_doctor::evidence::{self, Controller, Host, Ping, Slurm};
use onequeue_exec::RunError;
use onequeue_model::Problem;
use onequeue_slurm_syntax::conf::Conf;
use onequeue_slurm_syntax::replies::health;
use onequeue_spool::JobFiles;

use super::client::Client;
use crate::capabilities::Diagnostics;
use crate::host_probe::probe_host;
use crate::{AdapterError, PROBE_DEADLINE, SchedulerInfo};

const COMMANDS: [&str; 5] = ["sbatch", "squeue", "scancel", "scontrol", "sinfo"];
const MAX_CONF_BYTES: u64 = 4 << 20;
const MAX_CONF_FILES: usize = 100;
const LOG_TAIL_BYTES: u64 = 4 << 20;

#[async_trait]
impl Diagnostics for super::Slurm {
    async fn probe(&self) -> (Host, Option<Slurm>) {
        let (host, evidence) = Collector::new(&self.client).probe().await;
        (host, Some(evidence))
    }

    async fn follow_up(
        &self,
        evidence: &mut Slurm,
        info: Option<&SchedulerInfo>,
    ) -> Result<(), AdapterError> {
        Collector::new(&self.client).follow_up(evidence, info).await
    }

    async fn settings(&self) -> Snapshot {
        Snapshot::of(&Collector::new(&self.client).settings().await)
    }
}

struct Collector {
    client: Client,
    /// A client with a short deadline, for the queries that only test whether a daemon answers.
    quick: Client,
}

impl Collector {
    fn new(client: &Client) -> Self {
        let mut quick = client.clone();
        quick.runner.deadline = client.runner.deadline.min(PROBE_DEADLINE);
        Self { client: client.clone(), quick }
    }

    async fn text(&self, file: &Path) -> Result<String, String> {
        match self.quick.runner.read(Path::new("/").join(file), 0, MAX_CONF_BYTES).await {
            Ok(chunk) if chunk.size > MAX_CONF_BYTES => {
                Err(format!("it is larger than the limit of {} MiB", MAX_CONF_BYTES >> 20))
            }
            Ok(chunk) => Ok(String::from_utf8_lossy(&chunk.bytes).into_owned()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Reads a slurm.conf and the files that it includes. The parser is synchronous and cannot wait
    /// for a host, so it is run again until every file that it asks for has been fetched.
    async fn conf(&self, file: &str) -> Result<Conf, Problem> {
        let text = self.text(file.as_ref()).await.map_err(|why| {
            Problem::new(format!("its conf {file} cannot be read: {why}"), "name a slurm.conf")
        })?;
        let mut included: HashMap<PathBuf, Result<String, String>> = HashMap::new();
        loop {
            let (conf, wanted) = {
                let wanted = RefCell::new(Vec::new());
                let open = |file: &Path| {
                    included.get(file).cloned().unwrap_or_else(|| {
                        wanted.borrow_mut().push(file.to_owned());
                        Err(format!("it is past the limit of {MAX_CONF_FILES} files"))
                    })
                };
                (Conf::read(file.as_ref(), &text, &open), wanted.into_inner())
            };
            if wanted.is_empty() || included.len() + wanted.len() > MAX_CONF_FILES {
                return Ok(conf);
            }
            for file in wanted {
                let text = self.text(&file).await;
                included.insert(file, text);
            }
        }
    }

    async fn ping(&self) -> Ping {
        match self.quick.run("scontrol", vec!["ping".to_owned()], Vec::new()).await {
            Ok(output) => match String::from_utf8_lossy(&output.stdout) {
                said if said.contains(" is UP") => Ping::Up,
                said => Ping::Failed(format!("{}{said}", output.stderr)),
            },
            Err(RunError::Deadline { .. }) => Ping::Hung,
            Err(error) => Ping::Failed(error.to_string()),
        }
    }

    async fn on_host(&self) -> (Host, Slurm) {
        let Client { settings, runner } = &self.client;
        let programs = COMMANDS.map(|name| self.client.settings.commands.path_of(name)).into();
        let host = probe_host(runner, self.client.in_environment(), programs).await;
        let client_conf = match &host.conf {
            Some(file) => Some(self.conf(file).await),
            None => None,
        };
        let slurm = Slurm {
            cluster: settings.cluster.clone(),
            names_controller: runner.is_remote() || *settings != SlurmSettings::default(),
            client_conf,
            ..Slurm::default()
        };
        (host, slurm)
    }

    async fn probe(&self) -> (Host, Slurm) {
        let ((host, slurm), ping) = tokio::join!(self.on_host(), self.ping());
        (host, Slurm { ping, ..slurm })
    }

    async fn show(&self, arguments: &[&str]) -> Result<String, AdapterError> {
        self.client.text("scontrol", arguments).await
    }

    /// Adds the controller's settings and partitions, and its own conf if that is needed and
    /// readable.
    async fn add_controller(&self, slurm: &mut Slurm) -> Result<(), AdapterError> {
        let asked = onequeue_clock::wall();
        let (config, partitions) = tokio::try_join!(
            self.show(&["show", "config"]),
            self.show(&["--local", "-o", "-a", "show", "partition"]),
        )?;
        let (settings, clock) = health::config(&config);
        let file = settings.get("SLURM_CONF").cloned();
        slurm.controller = Some(Controller {
            settings,
            partitions: health::partitions(&partitions),
            nodes: Vec::new(),
            ahead: clock.map_or(0, |told| evidence::ahead(told, asked, onequeue_clock::wall())),
        });
        if let Some(file) = file.filter(|_| slurm.own_conf().is_none()) {
            slurm.controller_conf = self.conf(&file).await.ok();
        }
        Ok(())
    }

    async fn settings(&self) -> Slurm {
        let (_, mut slurm) = self.on_host().await;
        if self.add_controller(&mut slurm).await.is_err() {
            // Without the controller's name, the file may be another cluster's.
            return Slurm::default();
        }
        slurm
    }

    /// Returns the clusters that the accounting database knows, or why it cannot be reached.
    /// Returns `None` if there is no sacctmgr, or if sacctmgr fails for another reason.
    async fn database(&self) -> Option<Result<Vec<String>, String>> {
        let arguments = ["-nP", "list", "clusters", "format=cluster"].map(str::to_owned).into();
        match self.quick.for_cluster(None).run("sacctmgr", arguments, Vec::new()).await {
            Ok(output) if output.code == Some(0) => {
                Some(Ok(String::from_utf8_lossy(&output.stdout)
                    .lines()
                    .map(str::to_owned)
                    .collect()))
            }
            Ok(output) => Some(&output.stderr)
                .filter(|said| said.contains("persistent connection"))
                .map(|said| Err(onequeue_model::text::last_words(said))),
            Err(error @ RunError::Deadline { .. }) => Some(Err(error.to_string())),
            Err(_) => None,
        }
    }

    async fn log(&self, slurm: &Slurm) -> Option<String> {
        let live =
            slurm.controller.as_ref().map(|controller| controller.setting("SlurmctldLogFile"));
        let written = || Some(slurm.own_conf()?.settings.get("SlurmctldLogFile")?.value.as_str());
        let file = PathBuf::from(live.or_else(written).filter(|file| file.starts_with('/'))?);
        let size = self.quick.runner.read(file.clone(), 0, 1).await.ok()?.size;
        let tail =
            self.quick.runner.read(file, size.saturating_sub(LOG_TAIL_BYTES), LOG_TAIL_BYTES);
        Some(String::from_utf8_lossy(&tail.await.ok()?.bytes).into_owned())
    }

    async fn follow_up(
        &self,
        slurm: &mut Slurm,
        described: Option<&SchedulerInfo>,
    ) -> Result<(), AdapterError> {
        // A credential that the controller refuses is not tried on slurmdbd, which it can crash.
        let asks_database = match (described, &slurm.ping) {
            (Some(description), _) => description.has_accounting,
            (None, Ping::Failed(said)) => said.contains("known by database"),
            (None, ping) => *ping == Ping::Hung && slurm.cluster.is_some(),
        };
        let database = async { if asks_database { self.database().await } else { None } };
        let controller = async {
            if described.is_some() {
                let nodes = self.show(&["--local", "-o", "-a", "show", "node"]);
                let (nodes, ()) = tokio::try_join!(nodes, self.add_controller(slurm))?;
                slurm
                    .controller
                    .iter_mut()
                    .for_each(|controller| controller.nodes = health::nodes(&nodes));
            }
            slurm.log = self.log(slurm).await;
            Ok(())
        };
        let (database, outcome) = tokio::join!(database, controller);
        slurm.database = database;
        outcome
    }
}

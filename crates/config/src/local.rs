//! The `slurm.conf` of a local cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use onequeue_model::Problem;
use onequeue_sched::{Setup, setup};
use onequeue_slurm_syntax::conf::Conf;

use crate::{ClusterFile, Paths, Scheduler, read_slurm_conf};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalSettings {
    /// A relative path starts from the configuration's directory.
    pub conf: Option<PathBuf>,
    pub qos_priorities: BTreeMap<String, u32>,
    /// The parsed `conf`, once it has been read with the other files.
    pub setup: Option<Arc<Setup>>,
}

impl LocalSettings {
    /// Reads the `slurm.conf`. Returns `None` if the cluster file names none.
    pub fn read(&self, paths: &Paths) -> Option<Result<Conf, Problem>> {
        let file = paths.config.join(self.conf.as_ref()?);
        // Opening a named pipe would wait for ever.
        Some(match file.metadata() {
            Ok(found) if !found.is_file() => {
                Err(Problem::new("it is not a regular file", "name a slurm.conf")
                    .at(file.display()))
            }
            _ => read_slurm_conf(&file),
        })
    }

    pub fn setup_of(&self, conf: &Conf) -> Result<Arc<Setup>, Problem> {
        let mut setup = Setup::of(conf)?;
        setup.weights.qos_priorities = self.qos_priorities.clone();
        Ok(Arc::new(setup))
    }
}

/// Reads the `slurm.conf` that a cluster file names for the embedded scheduler, if it names one.
pub(crate) fn read_conf(paths: &Paths, text: &str) -> Option<Result<Conf, Problem>> {
    // This cheap test spares most files a second parse.
    if !text.to_ascii_lowercase().contains("local") {
        return None;
    }
    match ClusterFile::parse("", text).ok()?.scheduler.ok()? {
        Scheduler::Local(settings) => settings.read(paths),
        _ => None,
    }
}

impl ClusterFile {
    /// Adds a local cluster's `slurm.conf`. Fails if that file is invalid.
    pub(crate) fn with_conf(mut self, conf: &Result<Conf, Problem>) -> Result<Self, Problem> {
        let conf = conf.as_ref().map_err(Problem::clone)?;
        if let Ok(Scheduler::Local(settings)) = &mut self.scheduler {
            settings.setup = Some(settings.setup_of(conf)?);
        }
        // Unlike the simulator, a live queue knows its users' groups, and so applies `AllowGroups`.
        let ignored =
            setup::unmodelled(conf).into_iter().filter(|setting| !setting.is("AllowGroups"));
        let hint = "remove it, or leave it for Slurm";
        self.warnings.extend(
            ignored
                .map(|setting| setting.fault("the embedded scheduler ignores the setting", hint)),
        );
        Ok(self)
    }
}

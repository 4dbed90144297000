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
    /// A relative path is in the configuration's directory.
    pub conf: Option<PathBuf>,
    pub qos_priorities: BTreeMap<String, u32>,
    /// What `conf` says, once it has been read with the other files.
    pub setup: Option<Arc<Setup>>,
}

impl LocalSettings {
    /// Nothing if the cluster's file names none.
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

/// The `slurm.conf` that a cluster file gives to the embedded scheduler, if it gives one.
pub(crate) fn read_conf(paths: &Paths, text: &str) -> Option<Result<Conf, Problem>> {
    let file = text.to_ascii_lowercase().contains("local").then(|| ClusterFile::parse("", text))?;
    match file.ok()?.scheduler.ok()? {
        Scheduler::Local(settings) => settings.read(paths),
        _ => None,
    }
}

impl ClusterFile {
    /// Fails if that file is broken.
    pub(crate) fn with_conf(mut self, conf: &Result<Conf, Problem>) -> Result<Self, Problem> {
        let conf = conf.as_ref().map_err(Problem::clone)?;
        if let Ok(Scheduler::Local(settings)) = &mut self.scheduler {
            settings.setup = Some(settings.setup_of(conf)?);
        }
        // A live queue knows its users' groups, and so does apply that one.
        let idle = setup::unmodelled(conf).into_iter().filter(|it| !it.is("AllowGroups"));
        let hint = "remove it, or leave it for Slurm";
        self.warnings
            .extend(idle.map(|it| it.fault("the embedded scheduler ignores the setting", hint)));
        Ok(self)
    }
}

//! A configuration to simulate.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use onequeue_model::Problem;
use onequeue_sched::{Setup, setup};
use onequeue_slurm_syntax::conf::{Conf, Setting};

#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub file: String,
    pub(crate) setup: Arc<Setup>,
    /// The settings that would bear on Slurm's decisions and do not on these.
    pub unmodelled: Vec<Setting>,
}

impl Cluster {
    /// `others` are those that it is to run beside, whose names are taken.
    pub fn new(conf: &Conf, qos: &BTreeMap<String, u32>, others: &[Self]) -> Result<Self, Problem> {
        let mut setup = Setup::of(conf)?;
        setup.weights.qos_priorities = qos.clone();
        let stem = Path::new(&conf.file).file_stem().map(|it| it.to_string_lossy().into_owned());
        let is_free = |name: &String| others.iter().all(|other| other.name != *name);
        let name = setup.name.clone().into_iter().chain(stem).find(is_free);
        let no_qos = conf
            .settings
            .get("PriorityWeightQOS")
            .filter(|_| setup.weights.qos > 0 && qos.is_empty());
        Ok(Self {
            name: name.unwrap_or_else(|| format!("cluster {}", others.len() + 1)),
            file: conf.file.clone(),
            unmodelled: setup::unmodelled(conf).into_iter().chain(no_qos).cloned().collect(),
            setup: Arc::new(setup),
        })
    }
}

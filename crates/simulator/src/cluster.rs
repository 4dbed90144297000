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
    /// The settings that would affect Slurm's decisions but that the simulator ignores.
    pub unmodelled: Vec<Setting>,
}

impl Cluster {
    /// Names the cluster by its `ClusterName`, its file or a number: the first that none of
    /// `others` has taken.
    pub fn new(conf: &Conf, qos: &BTreeMap<String, u32>, others: &[Self]) -> Result<Self, Problem> {
        let mut setup = Setup::of(conf)?;
        setup.weights.qos_priorities = qos.clone();
        let stem =
            Path::new(&conf.file).file_stem().map(|stem| stem.to_string_lossy().into_owned());
        let is_free = |name: &String| others.iter().all(|other| other.name != *name);
        let name = setup.name.clone().into_iter().chain(stem).find(is_free);
        let lacks_qos = setup.weights.qos > 0 && qos.is_empty();
        let no_qos = if lacks_qos { conf.settings.get("PriorityWeightQOS") } else { None };
        Ok(Self {
            name: name.unwrap_or_else(|| format!("cluster {}", others.len() + 1)),
            file: conf.file.clone(),
            unmodelled: setup::unmodelled(conf).into_iter().chain(no_qos).cloned().collect(),
            setup: Arc::new(setup),
        })
    }
}

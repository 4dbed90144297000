//! One cluster's own names for things, and the options that it adds to every job.

use std::collections::BTreeMap;

use crate::{JobIds, NativeOption, Request, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameMap {
    /// These map the name that a job uses to the cluster's name. An empty name leaves the option
    /// out.
    pub partitions: BTreeMap<String, String>,
    pub accounts: BTreeMap<String, String>,
    pub qos: BTreeMap<String, String>,
    /// The options for jobs that do not give them, and the resources that those options ask for.
    pub options: Vec<NativeOption>,
    pub defaults: Resources,
    pub job_ids: Option<JobIds>,
}

fn translate(map: &BTreeMap<String, String>, list: &str) -> Option<String> {
    let mut names: Vec<&str> = Vec::new();
    for name in list.split(',').map(|name| map.get(name).map_or(name, String::as_str)) {
        if !name.is_empty() && !names.contains(&name) {
            names.push(name);
        }
    }
    (!names.is_empty()).then(|| names.join(","))
}

impl NameMap {
    /// What the job asks of this cluster.
    pub fn resources(&self, asked: &Resources) -> Resources {
        let asked = asked.clone();
        let added = self.defaults.clone();
        let has_memory = asked.memory_mb.or(asked.memory_per_cpu_mb).is_some();
        let partition = asked.partition.and_then(|list| translate(&self.partitions, &list));
        Resources {
            partition: partition.or(added.partition),
            min_nodes: asked.min_nodes.or(added.min_nodes),
            max_nodes: asked.max_nodes.or(added.max_nodes),
            tasks: asked.tasks.or(added.tasks),
            tasks_per_node: asked.tasks_per_node.or(added.tasks_per_node),
            cpus_per_task: asked.cpus_per_task.or(added.cpus_per_task),
            memory_mb: if has_memory { asked.memory_mb } else { added.memory_mb },
            memory_per_cpu_mb: if has_memory {
                asked.memory_per_cpu_mb
            } else {
                added.memory_per_cpu_mb
            },
            time_limit: asked.time_limit.or(added.time_limit),
            least_time: asked.least_time.or(added.least_time),
            exclusive: asked.exclusive || added.exclusive,
            overcommit: asked.overcommit || added.overcommit,
            gres: if asked.gres.is_empty() { added.gres } else { asked.gres },
            gpus: asked.gpus.or(added.gpus),
            gpus_per_task: asked.gpus_per_task.or(added.gpus_per_task),
            constraint: asked.constraint.or(added.constraint),
            has_qos: asked.has_qos || added.has_qos,
            has_reservation: asked.has_reservation || added.has_reservation,
        }
    }

    pub fn options(&self, asked: &[NativeOption]) -> Vec<NativeOption> {
        let in_its_names = |option: &NativeOption| {
            let map = match option.name.as_str() {
                "partition" => &self.partitions,
                "account" => &self.accounts,
                "qos" => &self.qos,
                _ => return Some(option.clone()),
            };
            let value = translate(map, option.value.as_deref()?)?;
            Some(NativeOption { value: Some(value), ..option.clone() })
        };
        let own: Vec<NativeOption> = asked.iter().filter_map(in_its_names).collect();
        let same = |a: &NativeOption, b: &NativeOption| {
            a.name == b.name || (a.is_memory() && b.is_memory())
        };
        let is_new = |added: &&NativeOption| {
            added.addressee().is_some() || !own.iter().any(|option| same(option, added))
        };
        self.options.iter().filter(is_new).chain(&own).cloned().collect()
    }

    pub fn translate(&self, request: &mut Request) {
        request.job_ids = request.job_ids.or(self.job_ids);
        request.options = self.options(&request.options);
        request.resources = self.resources(&request.resources);
    }
}

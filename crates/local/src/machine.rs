//! This machine as a cluster, where no `slurm.conf` describes one.

use onequeue_exec::host_name;
use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use onequeue_sched::Setup;
use onequeue_sched::setup::Rules;
use procfs::Current;

pub(crate) fn short_name() -> String {
    host_name().split('.').next().unwrap_or_default().to_owned()
}

pub(crate) fn memory_mb() -> u64 {
    procfs::Meminfo::current().map_or(0, |info| info.mem_total) >> 20
}

/// Returns the default settings: one node and one partition, first come first served.
pub(crate) fn setup() -> Setup {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let size = Room {
        cpus: u32::try_from(cpus).unwrap_or(u32::MAX),
        memory_mb: memory_mb(),
        gres: Vec::new(),
    };
    let node = Node { name: short_name(), free: size.clone(), size, up: true, ..Node::default() };
    let name = "local".to_owned();
    let partition =
        Partition { name, is_default: true, tier: 1, nodes: vec![0], ..Partition::default() };
    Setup {
        layout: ClusterLayout {
            nodes: vec![node],
            partitions: vec![partition],
            ..ClusterLayout::default()
        },
        rules: vec![Rules::default()],
        counts_memory: true,
        ..Setup::default()
    }
}

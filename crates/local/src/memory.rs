//! Limits the memory of one run: by a cgroup, or by measuring the run where no cgroup can be made.

use std::io;
use std::process::Child;
use std::time::Duration;

use onequeue_root_launcher::Cgroup;
use procfs::process::Process;

use crate::process_tree;

const MEASURE_EVERY: Duration = Duration::from_millis(500);

pub(crate) enum MemoryLimit {
    None,
    Cgroup(Cgroup),
    Measured { bytes: u64 },
}

impl MemoryLimit {
    /// `prepared` is the cgroup that root made for the run in site mode.
    pub fn new(name: &str, memory_mb: Option<u64>, prepared: Option<Cgroup>) -> Self {
        let Some(memory_mb) = memory_mb else { return Self::None };
        match prepared.or_else(|| Cgroup::make(name, memory_mb).ok()) {
            Some(group) => Self::Cgroup(group),
            None => Self::Measured { bytes: memory_mb.saturating_mul(1 << 20) },
        }
    }

    /// Starts the job's script under the limit.
    pub fn confine(&mut self, spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Child> {
        let Self::Cgroup(group) = self else { return spawn() };
        if group.enter().is_err() {
            *self = Self::Measured { bytes: group.bytes };
            return spawn();
        }
        let child = spawn();
        // A supervisor that cannot leave the cgroup shares the job's limit, and can still do its
        // work.
        let _ = group.leave();
        child
    }

    /// Returns once the job is measured above its limit. With a cgroup this never returns, since
    /// the kernel enforces the limit.
    pub async fn exceeded(&self) {
        let Self::Measured { bytes } = *self else { return std::future::pending().await };
        loop {
            tokio::time::sleep(MEASURE_EVERY).await;
            let processes: Vec<Process> = process_tree::descendants()
                .into_iter()
                .filter_map(|pid| Process::new(pid).ok())
                .collect();
            // The first sum is cheap, but counts the pages that processes share once for each.
            if processes.iter().filter_map(resident_bytes).sum::<u64>() > bytes
                && processes.iter().filter_map(proportional_bytes).sum::<u64>() > bytes
            {
                return;
            }
        }
    }

    /// Whether the kernel has killed one of the job's processes for want of memory.
    pub fn has_killed(&self) -> bool {
        matches!(self, Self::Cgroup(group) if group.has_killed())
    }
}

/// Returns the resident memory without the pages of files, which the kernel can drop.
fn resident_bytes(process: &Process) -> Option<u64> {
    let status = process.status().ok()?;
    Some((status.rssanon? + status.rssshmem?) << 10)
}

/// Like [`resident_bytes`], but divides each shared page among its processes if the kernel reports
/// that.
fn proportional_bytes(process: &Process) -> Option<u64> {
    let proportional = || {
        let rollup = process.smaps_rollup().ok()?.memory_map_rollup;
        let sizes = &rollup.0.first()?.extension.map;
        Some(sizes.get("Pss_Anon")? + sizes.get("Pss_Shmem")?)
    };
    proportional().or_else(|| resident_bytes(process))
}

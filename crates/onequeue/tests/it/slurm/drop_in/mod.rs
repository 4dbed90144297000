//! The drop-in commands on real Slurm.

mod differential;
mod ids;
mod inheritance;
mod json;
mod numbers;
mod portal;
mod real_commands;
mod state_filter;
mod steps;
mod switch;
mod whole_jobs;

use crate::support::lab::Lab;

/// Installs the drop-in commands in `shims`, which is not on the PATH.
fn with_shims(lab: Lab) -> Lab {
    lab.ok("onequeue shims install shims");
    lab
}

/// The line with the drop-in commands first on its PATH.
fn shimmed(line: &str) -> String {
    format!("PATH=$PWD/shims:$PATH; {line}")
}

/// The arguments by which Open OnDemand asks squeue for every column: for `-o`, and for `-O`.
fn ood_formats() -> (String, String) {
    let letters = "aABcCdDeEfFgGhHiIjJkKlLmMnNoOqPQrStTuUvVwWxXyYzZb".chars();
    let letters: Vec<String> = letters.map(|letter| format!("%{letter}")).collect();
    let names = "Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes EndTime Dependency \
        Feature ArrayJobID GroupName GroupID OverSubscribe Sockets JobArrayID Cores Name Threads \
        Comment ArrayTaskID TimeLimit TimeLeft MinMemory TimeUsed ReqNodes NodeList Command \
        Contiguous QOS Partition PriorityLong Reason StartTime StateCompact State UserName UserID \
        Reservation SubmitTime WCKey Licenses ExcNodes CoreSpec Nice SchedNodes SCT WorkDir \
        tres-alloc tres-per-node";
    let names = names.split(' ').map(|name| format!("{name}:\x1f,")).collect();
    (format!("\x1e{}", letters.join("\x1f")), names)
}

//! Finds and signals the processes of a local job.

use std::collections::HashMap;
use std::ffi::OsStr;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{Pid, getpid};
use onequeue_model::SubmissionId;
use onequeue_spool::ATTEMPT_VARIABLE;
use procfs::process::{Process, Stat, all_processes};

use crate::supervisor::SUPERVISE;

/// The hidden flag of a daemon that a CLI started.
pub const ON_DEMAND: &str = "--on-demand";

fn processes() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}

fn by_parent() -> HashMap<i32, Vec<Stat>> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    for stat in processes().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    children
}

/// Whether a process is a daemon or a supervisor. A job that calls `onequeue` may start the daemon,
/// but the daemon and its jobs are no part of that job.
fn is_onequeue(pid: i32) -> bool {
    let words = Process::new(pid).and_then(|process| process.cmdline()).unwrap_or_default();
    matches!(&words[..], [_, a, b, ..] if a == SUPERVISE || (a == "serve" && b == ON_DEMAND))
}

/// The ids of the job's live processes, parents first.
pub(crate) fn descendants() -> Vec<i32> {
    // Usually there is no child, and the machine's processes need not be listed.
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    if waitid(Id::All, only_look) == Err(Errno::ECHILD) {
        return Vec::new();
    }
    let mut children = by_parent();
    let mut parents = vec![getpid().as_raw()];
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        for stat in children.remove(&parent).into_iter().flatten() {
            // A process whose first thread has ended shows as a zombie while the others run on.
            if (stat.state != 'Z' || stat.num_threads > 1) && !is_onequeue(stat.pid) {
                parents.push(stat.pid);
                found.push(stat.pid);
            }
        }
    }
    found
}

/// Sends a signal, or none, to every live descendant. Returns how many could be reached.
pub(crate) fn signal_descendants(signal: Option<Signal>) -> usize {
    descendants().into_iter().filter(|pid| kill(Pid::from_raw(*pid), signal).is_ok()).count()
}

/// Signals all descendants, and repeats while their number grows, since a process can fork
/// meanwhile.
pub(crate) fn signal_all(signal: Signal) {
    let mut reached = 0;
    for _ in 0..10 {
        if std::mem::replace(&mut reached, signal_descendants(Some(signal))) >= reached {
            break;
        }
    }
}

/// Collects the children that have ended, other than the script.
pub(crate) fn reap_orphans(script: u32) {
    for stat in by_parent().remove(&getpid().as_raw()).into_iter().flatten() {
        if stat.state == 'Z' && stat.pid.unsigned_abs() != script {
            let _ = waitpid(Pid::from_raw(stat.pid), Some(WaitPidFlag::WNOHANG));
        }
    }
}

/// Kills what is left of a run whose supervisor is gone. The run's processes are recognized by the
/// submission id in their environment.
pub(crate) fn kill_marked(token: &SubmissionId) {
    let token = token.to_string();
    for process in processes() {
        let mark =
            process.environ().ok().and_then(|mut all| all.remove(OsStr::new(ATTEMPT_VARIABLE)));
        if mark.is_some_and(|mark| mark == token.as_str()) && !is_onequeue(process.pid) {
            let _ = kill(Pid::from_raw(process.pid), Signal::SIGKILL);
        }
    }
}

//! What a user's script does once it is started.

use crate::time::Millis;

/// A place in [`super::World::scripts`]. Each task of an array counts as a script of its own.
pub type ScriptId = usize;

#[derive(Clone, Debug)]
pub struct Script {
    pub label: String,
    pub duration: Millis,
    pub exit_code: i32,
    pub on_term: OnTerm,
    pub twist: Option<Twist>,
    /// Whether the scheduler may start it again after a preemption or a node failure.
    pub is_requeueable: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum OnTerm {
    Dies,
    /// It traps the signal, and exits with 0 after this time.
    ExitsWithZero(Millis),
    Ignores,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twist {
    /// Its time limit is this long, which is shorter than its duration.
    TimeLimit(Millis),
    /// The node kills it for memory in place of its exit.
    RunsOutOfMemory,
    /// It sends TERM to its own process group as it exits, as `trap 'kill 0' EXIT` does.
    SignalsItsGroup,
    /// Its first run ends with `scontrol requeue` of itself.
    RequeuesItself,
}

impl Script {
    /// A script that runs for `duration`, exits with `exit_code` and has no quirks.
    pub fn plain(label: String, duration: Millis, exit_code: i32) -> Self {
        Self {
            label,
            duration,
            exit_code,
            on_term: OnTerm::Dies,
            twist: None,
            is_requeueable: true,
        }
    }
}

//! Lets tests kill the daemon between any two steps. Release builds have none of it.

use nix::sys::signal::{Signal, raise};

/// Dies as by `kill -9` if `ONEQUEUE_CRASH_AT` names this step, and stops as by `kill -STOP` if
/// `ONEQUEUE_FREEZE_AT` does.
pub fn point(step: &str) {
    for (variable, signal) in
        [("ONEQUEUE_CRASH_AT", Signal::SIGKILL), ("ONEQUEUE_FREEZE_AT", Signal::SIGSTOP)]
    {
        if cfg!(debug_assertions) && std::env::var(variable).is_ok_and(|at| at == step) {
            let _ = raise(signal);
        }
    }
}

/// Panics while the file that `ONEQUEUE_PANIC_FILE` names holds the name of this background task.
pub fn panic_point(task: &str) {
    let named = || std::fs::read_to_string(std::env::var_os("ONEQUEUE_PANIC_FILE")?).ok();
    debug_assert!(named().is_none_or(|named| named != task), "a test stops the {task}");
}

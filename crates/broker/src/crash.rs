//! Lets tests kill the daemon between any two steps. Release builds have none of it.

/// Dies as by `kill -9` if `ONEQUEUE_CRASH_AT` names this step.
pub fn point(step: &str) {
    if cfg!(debug_assertions) && std::env::var("ONEQUEUE_CRASH_AT").is_ok_and(|at| at == step) {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}

/// Panics while the file that `ONEQUEUE_PANIC_FILE` names holds the name of this background task.
pub fn panic_point(task: &str) {
    let named = || std::fs::read_to_string(std::env::var_os("ONEQUEUE_PANIC_FILE")?).ok();
    debug_assert!(named().is_none_or(|named| named != task), "a test stops the {task}");
}

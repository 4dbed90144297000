//! Lets tests kill the daemon between any two steps. Release builds have none of it.

/// Dies as by `kill -9` if `ONEQUEUE_CRASH_AT` names this step.
pub(crate) fn point(step: &str) {
    if cfg!(debug_assertions) && std::env::var("ONEQUEUE_CRASH_AT").is_ok_and(|at| at == step) {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}

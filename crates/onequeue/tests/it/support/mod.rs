//! What the tests share: a user's installation, the labs, and waiting.

pub mod app;
pub mod browser;
pub mod cells;
pub mod doctor;
mod home;
pub mod hosts;
pub mod lab;
pub mod pbs;
mod pool;
pub mod postgres;
pub mod tab;
pub mod teach;
pub mod usage;

use std::fmt::Display;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use home::{CommandOutput, Home};

/// Far longer than anything takes on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Counts its runs in the file `runs`, then waits for the file `go` and exits with its argument.
/// It also ends when the test's directory is removed.
pub const JOB: &str = r#"#!/bin/bash
echo run >>runs
until [[ -e go || ! -e runs ]]; do sleep 0.2; done
exit "${1:-0}"
"#;

#[track_caller]
pub fn until(what: impl Display, condition: impl FnMut() -> bool) {
    within(TIMEOUT, what, condition);
}

#[track_caller]
pub fn within(limit: Duration, what: impl Display, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < limit, "timed out waiting until {what}");
        let pause = began.elapsed() / 5;
        std::thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Returns an address whose port is below those that the kernel gives out. Each of nextest's slots has
/// ports of its own, so no other test takes this one meanwhile.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let slot: u16 =
        std::env::var("NEXTEST_TEST_GLOBAL_SLOT").map_or(0, |slot| slot.parse().unwrap());
    let first = 24_000 + 100 * slot;
    let next = || SocketAddr::from(([127, 0, 0, 1], first + NEXT.fetch_add(1, Ordering::Relaxed)));
    std::iter::repeat_with(next)
        .take(100)
        .find(|address| TcpListener::bind(address).is_ok())
        .unwrap()
}

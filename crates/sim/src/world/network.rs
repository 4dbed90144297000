//! The way from the daemon to a controller or a spool, and back.

use std::ops::RangeInclusive;

use super::cluster::Health;
use super::{ClusterId, World};
use crate::time::{Millis, SECOND};
use crate::totals::Counter;

/// Slurm's commands try for this long to reach a controller that is down.
const CONNECT_TIMEOUT: Millis = 9 * SECOND;
/// They wait for this long for the answer of one that is frozen.
const MESSAGE_TIMEOUT: Millis = 10 * SECOND;

/// Why a command got no answer. Only [`Self::NotConnected`] proves that it had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unanswered {
    #[error("ssh: connect to host: Connection refused")]
    NotConnected,
    #[error("ssh: the connection was cut")]
    Cut,
    #[error("error: Unable to contact slurm controller (connect failure)")]
    ControllerDown,
    #[error("error: Socket timed out on send/recv operation")]
    TimedOut,
}

impl World {
    fn latency(&mut self) -> RangeInclusive<Millis> {
        if self.chance(self.flakiness.slow_messages) { 200..=3 * SECOND } else { 1..=25 }
    }

    fn is_ssh_down(&mut self, host: Option<ClusterId>) -> bool {
        let is_down = host.is_some_and(|host| self.now < self.clusters[host].ssh_down_until);
        if is_down {
            self.count(Counter::SshFailures);
        }
        is_down
    }

    /// Does `work` on the daemon's own host, or over SSH on the login host of the cluster `host`.
    pub fn run_on_host<T: Send + 'static>(
        &mut self,
        host: Option<ClusterId>,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
        reply: impl FnOnce(Result<T, Unanswered>) + Send + 'static,
    ) {
        self.go_to(host, reply, move |world, reply| {
            let answer = work(world);
            world.come_back(host, Ok(answer), reply);
        });
    }

    /// Has a controller do `work`, for a command that runs on `host`.
    pub fn ask_controller<T: Send + 'static>(
        &mut self,
        host: Option<ClusterId>,
        cluster: ClusterId,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
        reply: impl FnOnce(Result<T, Unanswered>) + Send + 'static,
    ) {
        self.go_to(host, reply, move |world, reply| {
            let finish = move |world: &mut Self, answer| world.come_back(host, answer, reply);
            world.call_controller(cluster, world.now, work, finish);
        });
    }

    fn go_to<T, R>(
        &mut self,
        host: Option<ClusterId>,
        reply: R,
        arrive: impl FnOnce(&mut Self, R) + Send + 'static,
    ) where
        R: FnOnce(Result<T, Unanswered>) + Send + 'static,
    {
        let latency = self.latency();
        self.after(latency, move |world| match world.is_ssh_down(host) {
            true => reply(Err(Unanswered::NotConnected)),
            false => arrive(world, reply),
        });
    }

    fn come_back<T: Send + 'static>(
        &mut self,
        host: Option<ClusterId>,
        answer: Result<T, Unanswered>,
        reply: impl FnOnce(Result<T, Unanswered>) + Send + 'static,
    ) {
        let latency = self.latency();
        self.after(latency, move |world| {
            reply(if world.is_ssh_down(host) { Err(Unanswered::Cut) } else { answer });
        });
    }

    /// What a scheduler's command does from the time `began`, on a login host or on a node.
    pub(super) fn call_controller<T: 'static>(
        &mut self,
        cluster: ClusterId,
        began: Millis,
        work: impl FnOnce(&mut Self) -> T + Send + 'static,
        finish: impl FnOnce(&mut Self, Result<T, Unanswered>) + Send + 'static,
    ) {
        let state = &self.clusters[cluster];
        match state.health {
            Health::Up => {
                let answer = work(self);
                finish(self, Ok(answer));
            }
            Health::Down if !state.is_slurm() || self.now >= began + CONNECT_TIMEOUT => {
                finish(self, Err(Unanswered::ControllerDown));
            }
            Health::Down => self.at(self.now + SECOND, move |world| {
                world.call_controller(cluster, began, work, finish);
            }),
            // The request waits in the socket, and is served after the thaw in no set order.
            Health::FrozenUntil(thaw) => {
                let served_at = thaw + self.rng.i64(1..=SECOND);
                if served_at < began + MESSAGE_TIMEOUT {
                    return self.at(served_at, move |world| {
                        world.call_controller(cluster, began, work, finish);
                    });
                }
                self.at(began + MESSAGE_TIMEOUT, |world| finish(world, Err(Unanswered::TimedOut)));
                self.at(served_at, move |world| {
                    if world.clusters[cluster].is_up() {
                        world.count(Counter::LateCommands);
                        work(world);
                    }
                });
            }
        }
    }

    /// Whether a listing has a row that cannot be read. If so, returns the place of that row.
    pub fn unreadable_row(&mut self, rows: usize) -> Option<usize> {
        if rows == 0 || !self.chance(self.flakiness.unreadable_rows) {
            return None;
        }
        self.count(Counter::PartialListings);
        Some(self.rng.usize(..rows))
    }
}

//! Connects one life of the daemon to the world, and gives it its clocks.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use onequeue_clock::HostClocks;
use onequeue_model::Owner;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::{Leader, Operation};
use crate::time::{Millis, timestamp};
use crate::world::{ClusterId, ScriptId, Unanswered, World};

/// Finds a script by its job's name and its index in an array.
pub type ScriptNames = BTreeMap<String, BTreeMap<Option<u32>, ScriptId>>;
type Reply<T> = Box<dyn FnOnce(Result<T, Unanswered>) + Send>;

pub struct Link {
    pub world: Arc<Mutex<World>>,
    pub names: Arc<ScriptNames>,
    /// The only user, who is the same on every host.
    pub user: Owner,
    /// How far the daemon's system clock is ahead of the true time.
    pub clock_offset: Arc<AtomicI64>,
    /// Woken when the daemon has added to the world's agenda.
    pub has_sent: Notify,
    pub leader: Mutex<Leader>,
    /// The same moment by the world's time and by the runtime's.
    pub born: (Millis, Instant),
}

impl Link {
    pub fn now(&self) -> Millis {
        self.born.0 + Millis::try_from(self.born.1.elapsed().as_millis()).unwrap_or(0)
    }

    pub fn instant(&self, time: Millis) -> Instant {
        self.born.1 + Duration::from_millis((time - self.born.0).try_into().unwrap_or(0))
    }

    pub fn cluster_named(&self, name: &str) -> Option<ClusterId> {
        self.world.lock().clusters.iter().position(|cluster| cluster.setup.name == name)
    }

    /// Starts something in the world, which is finished even if the daemon dies first. `operation`
    /// is `None` if that changes nothing.
    pub async fn call<T: Send + 'static>(
        &self,
        operation: Option<Operation>,
        start: impl FnOnce(&mut World, Reply<T>) + Send + 'static,
    ) -> Result<T, Unanswered> {
        let (reply, replied) = oneshot::channel();
        let reply: Reply<T> = Box::new(move |answer| drop(reply.send(answer)));
        let start = move |world: &mut World| start(world, reply);
        match operation
            .and_then(|operation| Some((operation, self.leader.lock().begin(operation)?)))
        {
            None => self.world.lock().at(self.now(), start),
            Some((operation, delay)) => {
                let mut world = self.world.lock();
                world.last_landing_at = world.last_landing_at.max(self.now() + delay);
                world.at(self.now() + delay, move |world| {
                    world.count(operation.counter());
                    world.announce(format!("an old leader's {operation:?} lands {delay} ms late"));
                    start(world);
                });
            }
        }
        self.has_sent.notify_one();
        replied.await.unwrap_or(Err(Unanswered::Cut))
    }
}

pub struct VirtualClocks {
    link: Arc<Link>,
    /// Virtual time stands still while the daemon computes, but no two readings of a real clock are
    /// equal. So each reading adds a nanosecond.
    readings: Cell<u64>,
}

impl VirtualClocks {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, readings: Cell::new(0) }
    }
}

impl HostClocks for VirtualClocks {
    fn wall(&self) -> Timestamp {
        self.readings.set(self.readings.get() + 1);
        let born = timestamp(self.link.born.0 + self.link.clock_offset.load(Ordering::Relaxed));
        born.checked_add(self.uptime()).unwrap_or(born)
    }

    fn uptime(&self) -> Duration {
        self.link.born.1.elapsed() + Duration::from_nanos(self.readings.get())
    }
}

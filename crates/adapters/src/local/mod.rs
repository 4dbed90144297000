//! This machine as a cluster: first come, first served, within its CPUs and memory.
//!
//! The queue is a directory and each running job has a supervisor process of its own, so neither
//! depends on the daemon staying up.

mod capacity;
mod entry;
mod queue;
mod supervisor;
mod tree;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_model::advance::Instruction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::Layout;
use onequeue_model::{Listing, NativeOption, Problem};
use parking_lot::Mutex;
pub(crate) use supervisor::supervise_as_user;
pub use supervisor::{SUPERVISE, supervise};
use tokio::sync::Notify;
pub use tree::ON_DEMAND;

use self::capacity::Size;
pub(crate) use self::entry::Entry;
use self::queue::Queue;
use crate::{Adapter, Description, Launch, Refusal, Runner, Silence, process};

pub(crate) struct Local {
    name: String,
    machine: Size,
    queue: Arc<Mutex<Queue>>,
    changed: Arc<Notify>,
    runner: Runner,
}

impl Local {
    pub fn new(name: &str, dir: PathBuf, runner: Runner) -> Self {
        let (machine, changed) = (Size::of_this_machine(), Arc::new(Notify::new()));
        let queue = Queue::new(dir, machine, Arc::clone(&changed), runner.launcher.clone());
        Self { name: name.to_owned(), machine, queue: Arc::new(Mutex::new(queue)), changed, runner }
    }

    async fn with_queue<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T, Silence> {
        let queue = Arc::clone(&self.queue);
        let result = process::blocking(self.runner.deadline, move || work(&mut queue.lock())).await;
        result.map_err(|error| Silence(format!("the local queue cannot be used: {error}")))
    }
}

#[async_trait]
impl Adapter for Local {
    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        capacity::check(&self.name, options)
    }

    async fn describe(&self) -> Result<Description, Silence> {
        Ok(Description {
            name: self.name.clone(),
            controller: format!("local:{}", self.name),
            lists_ended_seconds: queue::LIST_ENDED_SECONDS,
            ..Description::default()
        })
    }

    async fn survey(&self, _full: bool) -> Result<Layout, Silence> {
        Ok(capacity::layout(self.machine, self.with_queue(|queue| Ok(queue.free)).await?))
    }

    async fn list(&self) -> Result<Listing, Silence> {
        let asked_at = Timestamp::now();
        let (rows, complete) = self.with_queue(Queue::turn).await?;
        Ok(Listing::new(asked_at, rows, complete))
    }

    async fn submit(&self, launch: &Launch<'_>) -> Submitted {
        let (entry, hold) = (Entry::new(&self.name, launch, self.machine), launch.job.hold);
        let native_id = entry.native_id();
        match self.with_queue(move |queue| queue.add(&entry, hold)).await {
            Ok(()) => {
                self.changed.notify_one();
                Submitted::Accepted { native_id }
            }
            Err(silence) => Submitted::Unknown { why: silence.0, refusal: false },
        }
    }

    async fn tell(
        &self,
        what: &Instruction,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, Silence> {
        let &Instruction::Order(verb) = what else { return Ok(Vec::new()) };
        let native_ids = native_ids.iter().cloned().collect();
        self.with_queue(move |queue| queue.mark(verb, &native_ids)).await?;
        self.changed.notify_one();
        Ok(Vec::new())
    }

    async fn changed(&self) {
        self.changed.notified().await;
    }
}

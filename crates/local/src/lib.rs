//! This machine as a cluster, under the embedded scheduler.
//!
//! The queue is a directory and each running job has a supervisor process of its own, so neither
//! depends on the daemon staying up.

mod admit;
mod cgroup;
mod entry;
mod machine;
mod memory;
mod queue;
mod rows;
mod script;
mod supervisor;
mod tree;
mod turn;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use onequeue_config::{LocalSettings, Paths};
use onequeue_model::advance::Instruction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::line::Score;
use onequeue_model::{Listing, NativeOption, Problem};
use parking_lot::Mutex;
pub(crate) use supervisor::supervise_as_user;
pub use supervisor::{SUPERVISE, supervise};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
pub use tree::ON_DEMAND;

use self::admit::Abilities;
pub(crate) use self::cgroup::Cgroup;
pub(crate) use self::entry::{Course, Entry};
use self::queue::{Queue, Terms};
use crate::{
    Adapter, AdapterError, Description, Launch, Refusal, Runner, Shown, cancel_waiting, process,
};
use onequeue_sched::setup::Weights;

pub(crate) struct Local {
    name: String,
    has_conf: bool,
    terms: Arc<Terms>,
    queue: Arc<Mutex<Queue>>,
    changed: Arc<Notify>,
    added: Notify,
    /// Until then a new job causes no turn, so that a burst of submits is not one turn for each.
    rests_until: Mutex<Instant>,
    runner: Runner,
    /// In a demo, the file that makes it silent.
    switch: Option<PathBuf>,
}

impl Local {
    pub fn new(name: &str, settings: &LocalSettings, paths: &Paths, runner: Runner) -> Self {
        // A cluster whose file is gone or broken is still followed for the jobs that it has.
        let read = || settings.read(paths).map(|conf| settings.setup_of(&conf?));
        let setup = settings.setup.clone().map(Ok).or_else(read);
        let setup = setup.unwrap_or_else(|| Ok(Arc::new(machine::setup())));
        let terms = Arc::new(Terms {
            fault: setup.as_ref().err().map(|fault| format!("its slurm.conf is broken: {fault}")),
            setup: setup.unwrap_or_default(),
        });
        let (changed, dir) = (Arc::new(Notify::new()), paths.local_queue(name));
        let queue =
            Queue::new(dir, Arc::clone(&terms), Arc::clone(&changed), runner.launcher.clone());
        let (name, has_conf) = (name.to_owned(), settings.conf.is_some());
        let switch = Some(paths.demo_switches()).filter(|it| it.is_dir()).map(|it| it.join(&name));
        let (queue, added) = (Arc::new(Mutex::new(queue)), Notify::new());
        let rests_until = Mutex::new(Instant::now());
        Self { name, has_conf, terms, queue, changed, added, rests_until, runner, switch }
    }

    async fn with_queue<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T, AdapterError> {
        if self.switch.as_ref().is_some_and(|it| it.exists()) {
            return Err(AdapterError("it is switched off".to_owned()));
        }
        let queue = Arc::clone(&self.queue);
        let result = process::blocking(self.runner.deadline, move || work(&mut queue.lock())).await;
        result.map_err(|error| AdapterError(format!("the local queue cannot be used: {error}")))
    }
}

#[async_trait]
impl Adapter for Local {
    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        let conf = self.has_conf.then_some(&*self.terms.setup);
        Abilities { cluster: &self.name, conf }.check(options)
    }

    async fn describe(&self) -> Result<Description, AdapterError> {
        Ok(Description {
            name: self.name.clone(),
            controller: format!("local:{}", self.name),
            lists_ended_seconds: queue::LIST_ENDED_SECONDS,
            ..Description::default()
        })
    }

    async fn survey(&self, _full: bool) -> Result<ClusterLayout, AdapterError> {
        self.with_queue(|queue| Ok(queue.layout.clone())).await
    }

    async fn list(&self) -> Result<Listing, AdapterError> {
        let (asked_at, began) = (onequeue_clock::now(), Instant::now());
        let report = self.with_queue(|queue| queue.turn(false)).await?;
        *self.rests_until.lock() = began + began.elapsed() * 10;
        Ok(Listing::new(asked_at, report.rows, report.complete))
    }

    async fn scores(&self) -> Result<Vec<Score>, AdapterError> {
        Ok(self.with_queue(|queue| queue.turn(true)).await?.scores)
    }

    async fn show(&self) -> Result<Shown, AdapterError> {
        let Weights { age, fair_share, size, partition, qos, .. } = &self.terms.setup.weights;
        let weights = [
            ("Age", age),
            ("FairShare", fair_share),
            ("JobSize", size),
            ("Partition", partition),
            ("QOS", qos),
        ];
        let lines = weights.map(|(name, weight)| format!("PriorityWeight{name:9} = {weight}\n"));
        Ok(Shown {
            config: format!("PriorityType            = priority/multifactor\n{}", lines.concat()),
            ..Shown::default()
        })
    }

    async fn submit(&self, launch: &Launch<'_>) -> Submitted {
        let (mut entry, hold) = (Entry::new(&self.name, launch), launch.job.hold);
        let (native_id, setup) = (entry.native_id(), Arc::clone(&self.terms.setup));
        let add = move |queue: &mut Queue| match admit::admit(&setup, &mut entry) {
            Ok(()) => queue.add(&entry, hold).map(Ok),
            refused => Ok(refused),
        };
        match self.with_queue(add).await {
            Ok(Ok(())) => {
                self.added.notify_one();
                Submitted::Accepted { native_id }
            }
            Ok(Err(why)) => Submitted::Rejected(why),
            Err(silence) => Submitted::Unknown { why: silence.0, refusal: false },
        }
    }

    async fn tell(
        &self,
        what: &Instruction,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        let verb = match what {
            Instruction::Order(verb) => *verb,
            Instruction::CancelWaiting => {
                return cancel_waiting::by_holding(self, native_ids).await;
            }
            Instruction::KeepTo(_) => return Ok(Vec::new()),
        };
        let native_ids = native_ids.iter().cloned().collect();
        self.with_queue(move |queue| queue.mark(verb, &native_ids)).await?;
        self.changed.notify_one();
        Ok(Vec::new())
    }

    async fn shell(&self, _: &str, _: &str, dir: &str) -> Result<crate::Command, AdapterError> {
        Ok(crate::shell::here(Some(dir)))
    }

    async fn addresses(&self, nodes: &[String]) -> Result<Vec<Vec<String>>, AdapterError> {
        let names = |node: &String| vec![node.clone(), "localhost".into(), "127.0.0.1".into()];
        Ok(nodes.iter().map(names).collect())
    }

    async fn changed(&self) {
        let rests_until = *self.rests_until.lock();
        let added = async {
            sleep_until(rests_until).await;
            self.added.notified().await;
        };
        tokio::select! { () = self.changed.notified() => {}, () = added => {} }
    }
}

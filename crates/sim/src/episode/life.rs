//! One life of the daemon, from its start until it is killed or everything has settled.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use onequeue_ledger::{Ledger, Writer};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::ledger_watch::LedgerWatch;
use super::settling::Settling;
use super::users::Answer;
use super::{Backup, Episode, daemon_failed};
use crate::check::Violation;
use crate::daemon::{self, Client, Leader, Link, Operation, VirtualClocks};
use crate::scenario::Action;
use crate::time::{MINUTE, Millis, SECOND};
use crate::totals::Counter;

/// A kill that is under way.
#[derive(Clone, Copy)]
struct Doom {
    steps_left: u32,
    downtime: Millis,
}

pub(super) struct Life {
    pub ledger: Ledger,
    pub writer: Writer,
    /// `None` until the broker has started.
    pub client: Option<Client>,
    /// The users' calls that have no answer yet.
    pub calls: JoinSet<Answer>,
    pub watch: LedgerWatch,
    pub settling: Settling,
    link: Arc<Link>,
    doom: Option<Doom>,
    /// When the ledger does the work that waits for it.
    turn_at: Option<Millis>,
    /// Whether the ledger's disk is full, as SQLite was last told.
    is_disk_full: bool,
}

impl Episode {
    /// Returns for how long the daemon stays dead, or `None` if the episode is over.
    pub(super) fn run_one_daemon(&mut self) -> Result<Option<Millis>, Violation> {
        let runtime = daemon::runtime(self.rng.u64(..)).map_err(daemon_failed)?;
        runtime.block_on(async {
            let link = Arc::new(Link {
                world: Arc::clone(&self.world),
                names: Arc::clone(&self.names),
                user: daemon::user(),
                clock_offset: Arc::clone(&self.host.clock_offset),
                has_sent: Notify::new(),
                leader: Default::default(),
                born: (self.now(), Instant::now()),
            });
            let _clocks = onequeue_clock::use_on_this_thread(VirtualClocks::new(Arc::clone(&link)));
            let mut life = self.start(&link)?;
            let end = self.live(&link, &mut life).await?;
            let mut tasks =
                life.client.iter().flat_map(|client| client.broker.maintenance.task_statuses());
            match tasks.find(|(_, status)| status.panics > 0) {
                Some(((task, _), _)) => Err(daemon_failed(format!("its {task} panicked"))),
                None => Ok(end),
            }
        })
    }

    fn start(&mut self, link: &Arc<Link>) -> Result<Life, Violation> {
        let backup = self.host.backup.take_if(|_| self.host.is_to_be_restored);
        self.host.is_to_be_restored = false;
        if let Some(backup) = backup {
            self.installation.restore(backup.is_plain_copy).map_err(daemon_failed)?;
            self.count(Counter::Restores);
            self.announce("the ledger is replaced with its backup".to_owned());
            self.checker.note_restore(link.now());
            self.submitters
                .iter_mut()
                .for_each(|submitter| submitter.note_restore(backup.taken_at));
        }
        let (ledger, writer) = self.installation.open_ledger().map_err(daemon_failed)?;
        let started = self.installation.start_broker(ledger.clone(), link, self.rng.u64(..));
        let mut calls = JoinSet::new();
        calls.spawn(async move { Answer::Started(started.await.map(Box::new)) });
        let mut life = Life {
            watch: LedgerWatch::new(&ledger),
            ledger,
            writer,
            client: None,
            calls,
            settling: Settling::default(),
            link: Arc::clone(link),
            doom: None,
            turn_at: None,
            is_disk_full: false,
        };
        self.read_accepted_jobs(&mut life)?;
        Ok(life)
    }

    async fn live(&mut self, link: &Link, life: &mut Life) -> Result<Option<Millis>, Violation> {
        loop {
            let next_action_at = self.agenda.first_key_value().map(|((time, _), _)| *time);
            let times = [self.world.lock().next_event_at(), next_action_at, life.turn_at];
            let wake_at = times.into_iter().flatten().min().unwrap_or(link.now());
            let mut answer = None;
            tokio::select! {
                biased;
                Some(joined) = life.calls.join_next() => answer = Some(joined.map_err(daemon_failed)?),
                () = life.writer.work_arrives(), if life.turn_at.is_none() => {
                    life.turn_at = Some(link.now() + self.disk_latency());
                }
                () = link.has_sent.notified() => {}
                () = sleep_until(link.instant(wake_at)) => {}
            }
            let now = link.now();
            while let Some(action) = self.advance(now)? {
                self.act(action, Some(life));
            }
            if let Some(answer) = answer {
                self.take_answer(answer, life)?;
            }
            let has_committed =
                life.turn_at.take_if(|time| *time <= now).is_some() && self.turn(life)?;
            // The daemon's tasks have not run since that turn, so none has heard of its commit.
            if has_committed && link.leader.lock().begin(Operation::Commit).is_some() {
                self.count(Operation::Commit.counter());
            }
            if let Leader::Stalled(stall) = *link.leader.lock() {
                self.count(Counter::Stalls);
                self.announce(format!("the leader stalls in a {:?}", stall.during));
                return Ok(Some(stall.takeover));
            }
            if let Some(doom) = &mut life.doom {
                doom.steps_left = doom.steps_left.saturating_sub(1);
                if doom.steps_left == 0 {
                    if has_committed {
                        self.count(Counter::KillsAfterCommit);
                    }
                    return Ok(Some(doom.downtime));
                }
            } else if self.has_settled(life)? {
                return Ok(None);
            }
        }
    }

    fn disk_latency(&mut self) -> Millis {
        if self.rng.u8(..100) == 0 { self.rng.i64(50..SECOND) } else { self.rng.i64(1..8) }
    }

    /// Lets the ledger do its work. Returns whether that changed a job.
    fn turn(&mut self, life: &mut Life) -> Result<bool, Violation> {
        let is_full = self.now() < self.host.disk_full_until;
        if is_full {
            self.count(Counter::FullLedger);
        }
        if std::mem::replace(&mut life.is_disk_full, is_full) != is_full {
            life.writer.forbid_growth(is_full).map_err(daemon_failed)?;
            life.writer
                .forbid_writes(is_full && self.host.has_no_room_at_all)
                .map_err(daemon_failed)?;
        }
        life.writer.take_turn();
        self.count(Counter::Commits);
        self.read_changes(life)
    }

    /// `life` is `None` while the daemon is dead.
    pub(super) fn act(&mut self, action: Action, life: Option<&mut Life>) {
        let now = self.now();
        match (action, life) {
            (Action::Fault(fault), _) => self.world.lock().inject(fault),
            (Action::SubmitDirectly(cluster, script), _) => {
                self.world.lock().submit_directly(cluster, script)
            }
            (Action::ActDirectly(script, command), _) => {
                self.world.lock().act_directly(script, &command)
            }
            (Action::StepClock(offset), _) => {
                self.count(Counter::ClockSteps);
                self.announce(format!("the daemon's clock is now {offset} ms ahead"));
                if offset - self.host.clock_offset.swap(offset, Ordering::Relaxed) > MINUTE {
                    self.world.lock().clock_jumped_at = Some(now);
                }
            }
            (Action::FillLedgerDisk { length, has_no_room_at_all }, _) => {
                self.announce(format!("the ledger's disk is full for {length} ms"));
                self.world.lock().record_outage(length);
                self.host.disk_full_until = self.host.disk_full_until.max(now + length);
                self.host.has_no_room_at_all = has_no_room_at_all;
            }
            (Action::Kill { after_steps, downtime }, Some(life)) => {
                life.doom.get_or_insert(Doom { steps_left: after_steps, downtime });
            }
            (Action::Stall(stall), Some(life)) => {
                if let leader @ (Leader::Healthy | Leader::AboutToStall(_)) =
                    &mut *life.link.leader.lock()
                {
                    *leader = Leader::AboutToStall(stall);
                }
            }
            (Action::BackUp { as_plain_copy }, Some(life)) => self.back_up(as_plain_copy, life),
            (Action::Restore, life) if self.host.backup.is_some() => {
                self.host.is_to_be_restored = true;
                if let Some(life) = life {
                    life.doom =
                        Some(Doom { steps_left: 0, downtime: self.rng.i64(SECOND..20 * SECOND) });
                }
            }
            (Action::Submit(job), life) => self.submit(job, life),
            (Action::Request(target, request), Some(life)) => self.request(target, request, life),
            (Action::Wait(job), Some(life)) => self.wait(job, life),
            (Action::Drain(cluster, drains), Some(life)) if life.client.is_some() => {
                self.drain(cluster, drains, life)
            }
            (resume @ Action::Drain(_, false), _) => self.plan(now + SECOND, resume),
            _ => {}
        }
    }

    fn back_up(&mut self, is_plain_copy: bool, life: &mut Life) {
        let taken_at = self.now();
        if !is_plain_copy {
            let ledger = life.ledger.clone();
            let file = self.installation.backup_file();
            life.calls.spawn(async move {
                Answer::BackedUp(ledger.back_up(file).await.map(|()| taken_at))
            });
        } else if self.installation.copy_ledger().is_ok() {
            self.note_backup(Backup { taken_at, is_plain_copy });
        }
    }

    pub(super) fn note_backup(&mut self, backup: Backup) {
        self.count(Counter::Backups);
        self.announce(format!(
            "the ledger is backed up; as a plain copy: {}",
            backup.is_plain_copy
        ));
        self.host.backup = Some(backup);
    }
}

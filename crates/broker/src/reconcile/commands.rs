//! Sends cancel, hold, release and requeue commands to the schedulers, in the background and in
//! batches. A command is repeated until a listing shows its effect.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_adapters::capabilities::JobUpdate;
use onequeue_adapters::{Adapter, AdapterError};
use onequeue_model::control::exclusion;
use onequeue_model::control::{self, JobAction};
use onequeue_model::lifecycle::{CommandKind, SchedulerCommand};
use onequeue_model::{Job, JobId, Listing, NativeId, Poll, early_submit, mail};
use parking_lot::Mutex;

use super::Reconcile;
use super::poll_snapshot::PollSnapshot;
use crate::clusters::{Cluster, SiteSnapshot};
use crate::tasks;

pub const LEFT_THE_QUEUE: &str = "it has left the queue";

/// One command for one attempt.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PendingCommand {
    job: JobId,
    what: CommandKind,
    submitted_to: String,
    native_id: String,
    requested_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Default)]
struct Tries {
    made: u32,
    under_way: u32,
    ended_at: Timestamp,
}

impl Tries {
    /// Whether to send the command, given that a listing from `as_of` still shows no effect.
    fn is_due(&self, what: &CommandKind, as_of: Timestamp) -> bool {
        let seconds = match (self.made, what) {
            (0, _) => return true,
            // A requeue that is repeated too soon could stop the new run as well.
            (_, CommandKind::Apply(JobAction::Requeue)) => 64,
            (made, _) => 1 << (made - 1).min(6),
        };
        self.under_way == 0
            && as_of.duration_since(self.ended_at) >= SignedDuration::from_secs(seconds)
    }
}

#[derive(Clone, Default)]
pub struct CommandSender(Arc<Mutex<HashMap<PendingCommand, Tries>>>);

impl CommandSender {
    pub fn send(
        &self,
        shared: &Arc<Reconcile>,
        site: &SiteSnapshot,
        polls: &PollSnapshot<'_>,
        wanted: &[(&Job, &SchedulerCommand)],
    ) {
        let mut tried = self.0.lock();
        tried.retain(|command, _| shared.jobs.ledger.open_job(command.job).is_some());
        let mut batches = BTreeMap::<_, (&Arc<Cluster>, Vec<PendingCommand>)>::new();
        for (
            job,
            SchedulerCommand { kind: what, submitted_to, native_id, origin, live_on, as_of },
        ) in wanted
        {
            let requested_at = job.control.as_ref().map(|request| request.at);
            let command = PendingCommand {
                job: job.id,
                what: what.clone(),
                submitted_to: submitted_to.clone(),
                native_id: native_id.clone(),
                requested_at,
            };
            let tries = tried.entry(command.clone()).or_default();
            // A native id can be reissued, so it is used only if a listing that is newer than the
            // request confirms it.
            if requested_at.is_some_and(|at| *as_of < at) || !tries.is_due(what, *as_of) {
                continue;
            }
            let origin_has_it = match polls.poll(submitted_to, origin, &job.owner) {
                Poll::Answered(listing) => {
                    listed_ids(job, submitted_to, listing).any(|id| id == native_id)
                }
                _ => false,
            };
            let through_origin = match what {
                CommandKind::Apply(JobAction::Cancel) | CommandKind::CancelWaiting => {
                    origin_has_it && tries.made == 0
                }
                CommandKind::Apply(_) | CommandKind::Unpark(_) => origin_has_it,
                CommandKind::KeepTo(_) if origin_has_it => true,
                // Only the origin can change where a job may run.
                CommandKind::KeepTo(_) => continue,
            };
            let members = if through_origin { std::slice::from_ref(origin) } else { live_on };
            for member in members.iter().filter_map(|member| site.member(submitted_to, member)) {
                let actor = Some(job.owner.uid).filter(|_| member.cluster.access.acts_as_owners);
                let key = (member.cluster.name.as_str(), what, actor);
                batches.entry(key).or_insert((&member.cluster, Vec::new())).1.push(command.clone());
                tries.under_way += 1;
            }
            tries.made += u32::from(tries.under_way > 0);
        }
        for ((_, what, actor), (cluster, commands)) in batches {
            let what = what.clone();
            let shared = Arc::clone(shared);
            let cluster = Arc::clone(cluster);
            let tried = Arc::clone(&self.0);
            tokio::spawn(async move {
                // After a panic the command is tried again, like one that went unanswered.
                let _ = tasks::catch_panic(shared.send_commands(&cluster, actor, what, &commands))
                    .await;
                for command in commands {
                    tried.lock().entry(command).and_modify(|tries| {
                        tries.under_way = tries.under_way.saturating_sub(1);
                        tries.ended_at = onequeue_clock::now();
                    });
                }
                shared
                    .clusters
                    .snapshot()
                    .related(&cluster.name)
                    .for_each(|cluster| cluster.expect_change());
            });
        }
    }
}

/// Returns the commands' native ids without duplicates. The tasks of an array that is addressed as
/// a whole share one id.
fn native_ids<'a>(commands: impl IntoIterator<Item = &'a PendingCommand>) -> Vec<String> {
    let mut sent = HashSet::new();
    commands
        .into_iter()
        .map(|command| &command.native_id)
        .filter(|id| sent.insert(*id))
        .cloned()
        .collect()
}

/// Returns the ids under which a listing has those of the job's attempts that were submitted to one
/// cluster.
fn listed_ids<'a>(
    job: &Job,
    submitted_to: &str,
    listing: &'a Listing,
) -> impl Iterator<Item = &'a NativeId> {
    let attempts = job.attempts.iter().filter(move |attempt| attempt.submitted_to == submitted_to);
    attempts.filter_map(|attempt| listing.find(attempt, &job.owner)).map(|row| &row.native_id)
}

/// Whether a listing has an attempt of the job under this id, or as a task of the array with this
/// id.
fn is_listed_as(job: &Job, submitted_to: &str, native_id: &str, listing: &Listing) -> bool {
    listed_ids(job, submitted_to, listing)
        .any(|id| id == native_id || id.array().is_some_and(|array| array == native_id))
}

/// Asks the scheduler now, and fails unless it still has the job's active attempt under this id.
pub async fn confirm_native_id(
    adapter: &dyn Adapter,
    job: &Job,
    native_id: &str,
) -> Result<(), AdapterError> {
    let listing = adapter.list_by_id(&[native_id.to_owned()]).await?;
    let has = |listing: Listing| {
        job.active_attempt().is_some_and(|attempt| listing.find(attempt, &job.owner).is_some())
    };
    listing.is_none_or(has).then_some(()).ok_or_else(|| AdapterError(LEFT_THE_QUEUE.to_owned()))
}

impl Reconcile {
    /// Checks the native ids once more, sends the command, and returns the jobs that it was refused
    /// for, with the reasons.
    ///
    /// The check is needed because a command waits for a controller that has crashed, and that
    /// controller may then give the id to another job.
    async fn send_if_unchanged(
        &self,
        adapter: &dyn Adapter,
        what: &CommandKind,
        commands: &[PendingCommand],
    ) -> Result<Vec<(JobId, String)>, AdapterError> {
        let listing = adapter.list_by_id(&native_ids(commands)).await?;
        let holds = |PendingCommand { job, submitted_to, native_id, .. }: &&PendingCommand| {
            listing.as_ref().is_none_or(|listing| {
                self.jobs
                    .ledger
                    .open_job(*job)
                    .is_some_and(|job| is_listed_as(&job, submitted_to, native_id, listing))
            })
        };
        let commands: Vec<_> = commands.iter().filter(holds).collect();
        if let (CommandKind::Apply(JobAction::Cancel), Some(updates)) =
            (what, adapter.job_updates())
        {
            let goes_on = |command: &&&PendingCommand| {
                self.jobs
                    .ledger
                    .open_job(command.job)
                    .is_some_and(|job| mail::outlives_attempt(&job))
            };
            let silence = JobUpdate::Update(vec!["mailtype=NONE".to_owned()]);
            for command in commands.iter().filter(goes_on) {
                // The cancel matters more than a mail too many.
                let _ = updates.update(&command.native_id, &silence).await;
            }
        }
        let refusals = adapter.control(what, &native_ids(commands.iter().copied())).await?;
        let whys: HashMap<_, _> =
            refusals.into_iter().map(|refusal| (refusal.native_id, refusal.why)).collect();
        let refused =
            |command: &PendingCommand| Some((command.job, whys.get(&command.native_id)?.clone()));
        Ok(commands.into_iter().filter_map(refused).collect())
    }

    async fn send_commands(
        &self,
        cluster: &Cluster,
        actor: Option<u32>,
        what: CommandKind,
        commands: &[PendingCommand],
    ) {
        let sent = self.send_if_unchanged(&*cluster.adapter_as(actor), &what, commands).await;
        let refused = sent.unwrap_or_else(|AdapterError(why)| {
            tracing::warn!(cluster = cluster.name, why, ?what, "a command went unanswered");
            Vec::new()
        });
        // A release that clears an error state is not repeated even if it went unanswered, since it
        // may have arrived.
        let clears_error = |command: &&PendingCommand| {
            what == CommandKind::Apply(JobAction::Release)
                && self
                    .jobs
                    .ledger
                    .open_job(command.job)
                    .is_some_and(|job| control::clears_error(&job))
        };
        let tried: Vec<PendingCommand> = commands.iter().filter(clears_error).cloned().collect();
        if refused.is_empty() && tried.is_empty() {
            return;
        }
        let write = self.jobs.ledger.write(move |transaction| {
            for PendingCommand { job, requested_at, .. } in tried {
                transaction
                    .update(job, |job, now| (control::tried(job, requested_at, now), Vec::new()))?;
            }
            refused.into_iter().try_for_each(|(id, why)| {
                let record = |job: &mut Job, now| match what {
                    CommandKind::Apply(action) => ((), control::refused(job, action, &why, now)),
                    CommandKind::CancelWaiting => {
                        ((), control::refused(job, JobAction::Cancel, &why, now))
                    }
                    CommandKind::KeepTo(_) => ((), exclusion::refused(job, &why, now)),
                    CommandKind::Unpark(_) => ((), early_submit::refused(job, &why, now)),
                };
                transaction.update(id, record).map(drop)
            })
        });
        self.jobs.ok_or_log(write.await);
    }
}

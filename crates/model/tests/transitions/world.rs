//! One job, its clusters and its directory, and a daemon that can die at any step.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use onequeue_model::control::exclusion::{self, Overlap};
use onequeue_model::control::{self, Condition, JobAction};
use onequeue_model::dispatch::{self, Submitted};
use onequeue_model::gate::{Claim, EXIT_NO_FILES, EXIT_REFUSED, Entry, Gate};
use onequeue_model::lifecycle::{
    AccountingAnswer, Action, CommandKind, Evidence, Rules, SchedulerCommand, SpoolContents,
    SpoolView, advance, needs_spool, record_directory_removed, seen_at,
};
use onequeue_model::routing::{self, ClusterSnapshot, Freshness, NameMap, Policy, Route, Routing};
use onequeue_model::{
    Attempt, Ending, Job, JobKind, NativeState, PendingReason, Poll, Receipt, Record, Row, Spool,
    SubmissionId, locate,
};

use crate::cluster::{Cluster, LISTS_ENDED_FOR};

pub const NAMES: [&str; 3] = ["a", "b", "c"];
const RULES: Rules = Rules { evidence_wait: SignedDuration::from_secs(120) };
const POLICY: Policy = Policy {
    move_after: SignedDuration::from_secs(60),
    race_limit: 1,
    clock_lead: SignedDuration::ZERO,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Submit {
    DaemonDiesAfterIntent,
    /// The file system hangs, and may make the link long after.
    OpenHangs,
    DaemonDiesAfterOpening,
    DaemonDiesAfterSending,
    AnswerIsLost,
    LandsLate,
    Rejected,
    Deferred,
    /// The scheduler queues the job, and reports an error.
    RejectedYetLands,
    DeferredYetLands,
    Works,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    AtOnce,
    DaemonDiesFirst,
    AppendsHang,
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    Sleep(i64),
    Route,
    Reconcile(Act),
    HungAppendLands,
    Control(JobAction),
    /// A cancel with a filter for waiting jobs.
    CancelWaiting,
    At(usize, Local),
}

/// What happens on, or with regard to, one cluster.
#[derive(Clone, Copy, Debug)]
pub enum Local {
    Dispatch(Submit),
    Poll {
        answered: bool,
    },
    MoveHere,
    ScopedCancel,
    Drain(bool),
    Fill(bool),
    LateSubmitLands,
    Launch,
    LaunchFailure,
    Exit(i32),
    /// The script traps TERM and exits with this code.
    NativeCancel(i32),
    PreemptAndRequeue,
    Forget,
    /// A crashed controller takes a job that has ended for one that waits.
    Relaunch,
    /// The node refuses that launch as a duplicate, so the job is requeued and held.
    FailedRelaunch,
    /// A crashed controller misses a job that has ended on its node, and requeues it.
    ForgetEndAndRequeue,
    /// A launch fails before the wrapper, so the job is requeued and held.
    FailedLaunch,
    /// A crashed controller takes back that requeue, and its count.
    ForgetFailedLaunch,
    /// The controller loses this many seconds, and a node kills a run that it no longer knows.
    Crash(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    Going { gate_index: usize, cluster: usize, launched_at: Timestamp },
    Exited(i32),
    Stopped,
}

#[derive(Default)]
pub struct World {
    pub job: Job,
    pub clusters: Vec<Cluster>,
    /// The truth: every start of the script, and how it went.
    pub runs: Vec<Run>,
    pub requeues: usize,
    pub cancelled: bool,
    /// Somebody has given a request that may end a run.
    may_stop_a_run: bool,
    /// Onequeue has ended a run without such a request.
    pub stopped_a_run_unasked: bool,
    pub forgotten: bool,
    /// A cluster has rejected an attempt, or failed it before the gate.
    pub let_down: bool,
    now: Timestamp,
    last_seen: HashMap<Option<SubmissionId>, Timestamp>,
    /// Absent while the job has no directory.
    gate: Option<Gate>,
    hung: Vec<(usize, Entry)>,
    receipts: HashMap<usize, Receipt>,
    /// The end that the node wrote to the last run's log.
    logged_end: Option<Record>,
}

fn place_of(name: &str) -> usize {
    NAMES.iter().position(|known| *known == name).unwrap()
}

/// Whether the row is that of the run that is going.
fn is_going(runs: &[Run], at: usize, row: &Row) -> bool {
    matches!(runs.last(), Some(Run::Going { cluster, launched_at, .. })
        if *cluster == at && row.started_at == Some(*launched_at))
}

impl World {
    pub fn new(clusters: usize, route: Route) -> Self {
        let candidates = NAMES.iter().take(clusters).map(|name| name.to_string()).collect();
        let job = Job {
            submitted_to: NAMES[0].into(),
            routing: Box::new(Routing { route, candidates, ..Routing::default() }),
            kind: JobKind::own(Spool::default(), None),
            reason: Some("submitted".into()),
            ..Job::default()
        };
        Self {
            job,
            clusters: (0..clusters).map(|_| Cluster::default()).collect(),
            ..Self::default()
        }
    }

    pub fn make(&mut self, step: Move) {
        self.now += SignedDuration::from_secs(if let Move::Sleep(s) = step { s } else { 1 });
        let now = self.now;
        for cluster in &mut self.clusters {
            cluster.rows.retain(|row| row.ended_at.is_none_or(|end| now <= end + LISTS_ENDED_FOR));
        }
        match step {
            Move::Sleep(_) => {}
            Move::Route => self.route(),
            Move::Reconcile(act) => self.reconcile(act),
            Move::HungAppendLands => {
                self.hung.pop().into_iter().for_each(|(index, entry)| self.append(index, entry));
            }
            Move::Control(action) => {
                let given = control::request(&mut self.job, action, "ann", now).is_ok();
                self.requeues += usize::from(given && action == JobAction::Requeue);
                self.cancelled |= given && action == JobAction::Cancel;
                self.may_stop_a_run |= matches!(action, JobAction::Cancel | JobAction::Requeue);
            }
            Move::CancelWaiting if self.job.state.is_waiting() => {
                let only_if = Some(Condition::Waiting);
                self.cancelled |=
                    control::request_if(&mut self.job, JobAction::Cancel, only_if, "ann", now)
                        .is_ok();
            }
            Move::CancelWaiting => {}
            Move::At(at, local) => self.make_at(at % self.clusters.len(), local),
        }
        self.clusters.iter_mut().for_each(|cluster| cluster.remember(now));
    }

    fn make_at(&mut self, at: usize, local: Local) {
        let now = self.now;
        let here = vec![NAMES[at].to_owned()];
        let cluster = &mut self.clusters[at];
        let listed = cluster.find(|state| *state == NativeState::Running);
        let running = listed.filter(|row| is_going(&self.runs, at, &cluster.rows[*row]));
        let pending = cluster.find(|state| *state == NativeState::Pending);
        match local {
            Local::Dispatch(submit) => self.dispatch(at, submit),
            Local::Poll { answered } => cluster.ask(answered, now),
            Local::MoveHere => {
                let _ = routing::move_to(
                    &mut self.job,
                    &Routing { candidates: here, ..Routing::default() },
                    "ann",
                    now,
                );
            }
            Local::ScopedCancel => match exclusion::overlap(&self.job, &here) {
                Overlap::Nothing => {}
                Overlap::Part => {
                    exclusion::exclude(&mut self.job, &here, "ann", now);
                    self.may_stop_a_run = true;
                    self.cancelled |= running.is_some()
                        || pending.is_some()
                        || !cluster.late.is_empty()
                        || !self.runs.is_empty();
                }
                Overlap::All => self.make(Move::Control(JobAction::Cancel)),
            },
            Local::Drain(drained) => cluster.drained = drained,
            Local::Fill(full) => cluster.full = full,
            Local::LateSubmitLands => {
                drop(cluster.late.pop().map(|id| cluster.accept(id, self.job.hold, now)))
            }
            Local::Launch if let Some(row) = pending => self.launch(at, row),
            Local::LaunchFailure
                if let Some(row) = pending
                    .filter(|row| cluster.rows[*row].exit_code.is_none_or(|code| code == 143)) =>
            {
                (cluster.rows[row].started_at, self.let_down) = (Some(now), true);
                self.end(at, row, Ending::Failed, 1);
            }
            Local::Exit(code) if let Some(row) = running => {
                self.end(at, row, if code == 0 { Ending::Completed } else { Ending::Failed }, code);
            }
            // It takes a controller this long to miss a job whose end it has forgotten.
            Local::Exit(_) if let Some(row) = listed => {
                cluster.put_back(row);
                cluster.rows[row].restarts += 1;
                self.now += SignedDuration::from_secs(20);
                cluster.poll = Poll::NotAsked;
            }
            Local::Crash(seconds) => self.crash(at, seconds, running.is_some()),
            Local::NativeCancel(code) if let Some(row) = cluster.find(NativeState::is_live) => {
                self.cancelled = true;
                self.end(at, row, Ending::Cancelled, code);
            }
            Local::PreemptAndRequeue if let Some(row) = running => {
                self.end(at, row, Ending::Preempted, 143);
                self.clusters[at].put_back(row);
                let row = &mut self.clusters[at].rows[row];
                row.restarts += 1;
                row.submitted_at = now;
                self.requeues += 1;
            }
            Local::FailedLaunch if let Some(row) = pending.filter(|_| self.runs.is_empty()) => {
                let row = &mut cluster.rows[row];
                row.state = NativeState::Held;
                row.pending_reason = PendingReason::LaunchFailure;
                row.restarts += 1;
                self.let_down = true;
            }
            Local::ForgetFailedLaunch
                if let Some(row) = cluster.find(|state| *state == NativeState::Held)
                    && cluster.rows[row].pending_reason == PendingReason::LaunchFailure
                    && self.runs.is_empty() =>
            {
                cluster.put_back(row);
                cluster.rows[row].restarts -= 1;
                cluster.started_at = Some(now);
            }
            Local::Forget => self.forgotten |= cluster.forget(now),
            Local::Relaunch | Local::FailedRelaunch | Local::ForgetEndAndRequeue
                if !self.runs.contains(&Run::Stopped) =>
            {
                let by_itself = [Ending::Completed, Ending::Failed].map(NativeState::Ended);
                let ran = |row: &usize| cluster.rows[*row].exit_code != Some(1);
                if let Some(row) = cluster.find(|state| by_itself.contains(state)).filter(ran) {
                    cluster.put_back(row);
                    if matches!(local, Local::FailedRelaunch) {
                        let row = &mut cluster.rows[row];
                        row.state = NativeState::Held;
                        row.pending_reason = PendingReason::LaunchFailure;
                        row.restarts += 1;
                    } else if matches!(local, Local::ForgetEndAndRequeue) {
                        cluster.rows[row].restarts += 1;
                        // It takes a controller this long to miss a job.
                        self.now += SignedDuration::from_secs(20);
                        cluster.poll = Poll::NotAsked;
                    }
                }
            }
            _ => {}
        }
    }

    fn crash(&mut self, at: usize, seconds: i64, was_running: bool) {
        self.clusters[at].crash(self.now - SignedDuration::from_secs(seconds), self.now);
        self.forgotten = true;
        let rows = &self.clusters[at].rows;
        let is_known =
            |row: &Row| row.state == NativeState::Running && is_going(&self.runs, at, row);
        if was_running && !rows.iter().any(is_known) {
            self.end_run(false, 143);
        }
        // A run that was stopped may be due again, for all that the controller knows.
        self.requeues += usize::from(self.runs.last() == Some(&Run::Stopped));
    }

    fn route(&mut self) {
        let name_map = NameMap::default();
        let now = self.now;
        let mut loads: Vec<_> = self.clusters.iter().map(|cluster| cluster.load(now)).collect();
        let mut snapshots = (NAMES.into_iter().zip(&self.clusters).zip(&mut loads))
            .map(|((name, cluster), load)| {
                let unavailability = cluster.unavailability();
                let freshness = Freshness::Fresh;
                let load = Some(load);
                (
                    name,
                    ClusterSnapshot {
                        name_map: &name_map,
                        gate_storage: (None, None),
                        unavailability,
                        freshness,
                        load,
                        siblings: vec![],
                    },
                )
            })
            .collect();
        if let Some((job, _)) = routing::place(&self.job, &mut snapshots, &POLICY, now) {
            self.job = job;
        }
    }

    fn dispatch(&mut self, at: usize, submit: Submit) {
        let name = NAMES[at].to_owned();
        let now = self.now;
        if !dispatch::is_due(&self.job, &name, now) {
            return;
        }
        let submission_id =
            SubmissionId::from_random(u128::from(now.as_second().unsigned_abs()) << 32);
        let attempt = Attempt {
            submission_id: Some(submission_id.clone()),
            members: vec![name.clone()],
            controllers: self.clusters[at].started_at.into_iter().collect(),
            submitted_to: name,
            ..Attempt::default()
        };
        let gate = self.gate.get_or_insert_default();
        let (index, Some(open)) =
            (gate.0.len(), dispatch::intend(&mut self.job, attempt, gate, now))
        else {
            return;
        };
        match submit {
            Submit::DaemonDiesAfterIntent => return,
            Submit::OpenHangs => self.hung.push((index, open)),
            _ => self.append(index, open),
        }
        let cluster = &mut self.clusters[at];
        let held = self.job.hold;
        let unknown = Submitted::Unknown { why: "timed out".into(), refusal: false };
        let result = match submit {
            Submit::DaemonDiesAfterIntent | Submit::DaemonDiesAfterOpening => return,
            Submit::DaemonDiesAfterSending => {
                return drop(cluster.accept(submission_id, held, now));
            }
            Submit::Works => {
                Submitted::Accepted { native_id: cluster.accept(submission_id.clone(), held, now) }
            }
            Submit::OpenHangs => Submitted::NotSent("hung".into()),
            Submit::Deferred => Submitted::Deferred("too many".into()),
            Submit::DeferredYetLands => {
                cluster.accept(submission_id.clone(), held, now);
                Submitted::Deferred("too many".into())
            }
            Submit::Rejected | Submit::RejectedYetLands => {
                if submit == Submit::RejectedYetLands {
                    cluster.accept(submission_id.clone(), held, now);
                }
                self.let_down = true;
                Submitted::Rejected("no".into())
            }
            Submit::AnswerIsLost => {
                cluster.accept(submission_id.clone(), held, now);
                unknown
            }
            Submit::LandsLate => {
                cluster.late.push(submission_id.clone());
                unknown
            }
        };
        dispatch::answered(&mut self.job, &submission_id, &result, now);
    }

    fn append(&mut self, index: usize, entry: Entry) {
        if let Some(gate) = self.gate.as_mut().filter(|gate| gate.0.len() == index) {
            gate.0.push(entry);
        }
    }

    fn launch(&mut self, at: usize, index: usize) {
        let row = &mut self.clusters[at].rows[index];
        row.started_at = Some(self.now);
        let claim = Claim {
            submission_id: row.submission_id.clone().unwrap(),
            native_id: row.native_id.to_string(),
            restart: row.restarts,
            at: self.now,
            host: "n1".into(),
        };
        let last = self.gate.as_ref().and_then(|gate| gate.0.len().checked_sub(1));
        let receipt = last.and_then(|index| self.receipts.get(&index));
        match self.gate.as_mut().filter(|gate| gate.admits(&claim, receipt)) {
            Some(gate) => {
                row.state = NativeState::Running;
                self.logged_end = None;
                self.runs.push(Run::Going {
                    gate_index: gate.0.len(),
                    cluster: at,
                    launched_at: self.now,
                });
                gate.0.push(Entry::Claim(claim));
            }
            None if last.is_none() => self.end(at, index, Ending::Failed, EXIT_NO_FILES),
            None => self.end(at, index, Ending::Failed, EXIT_REFUSED),
        }
    }

    fn end(&mut self, at: usize, row: usize, ending: Ending, exit_code: i32) {
        if is_going(&self.runs, at, &self.clusters[at].rows[row]) {
            let is_stop = matches!(ending, Ending::Cancelled | Ending::Preempted);
            let may_requeue = ending == Ending::Preempted;
            self.logged_end = is_stop.then(|| Record { may_requeue, ..Record::of(ending) });
            self.end_run(matches!(ending, Ending::Completed | Ending::Failed), exit_code);
        }
        let row = &mut self.clusters[at].rows[row];
        row.state = NativeState::Ended(ending);
        row.ended_at = Some(self.now);
        row.exit_code = Some(exit_code);
    }

    fn end_run(&mut self, by_itself: bool, exit_code: i32) {
        let Some(run) = self.runs.last_mut() else { return };
        let Run::Going { gate_index, .. } = *run else { return };
        let receipt = Receipt {
            cancels_by_term: true,
            exit_code,
            ended_at: self.now,
            signals: if by_itself { Vec::new() } else { vec!["TERM".to_owned()] },
            error: None,
            finality: Some(by_itself),
        };
        self.receipts.insert(gate_index, receipt);
        *run = if by_itself { Run::Exited(exit_code) } else { Run::Stopped };
    }

    fn spool(&self) -> SpoolView {
        let Some(gate) = self.gate.clone() else { return SpoolView::Missing };
        let submission_id =
            self.job.active_attempt().and_then(|attempt| attempt.submission_id.as_ref());
        let claim = submission_id.and_then(|submission_id| gate.last_claim_of(submission_id));
        let receipt = claim.and_then(|(index, _)| self.receipts.get(&index).cloned());
        let stated_end = claim.and(self.logged_end.clone());
        SpoolView::Read(SpoolContents { gate, receipt, stated_end, ..SpoolContents::default() })
    }

    fn reconcile(&mut self, act: Act) {
        if self.job.closed {
            return;
        }
        let job = self.job.clone();
        let polls: Vec<Poll> = self.clusters.iter().map(|cluster| cluster.poll.clone()).collect();
        let observations: Vec<_> = job
            .attempts
            .iter()
            .map(|attempt| locate(attempt, &job.owner, |name| &polls[place_of(name)]))
            .collect();
        let last_seen = job
            .attempts
            .iter()
            .map(|attempt| self.last_seen.get(&attempt.submission_id).copied())
            .collect();
        for (attempt, observation) in job.attempts.iter().zip(&observations) {
            self.last_seen.extend(
                seen_at(attempt, observation).map(|at| (attempt.submission_id.clone(), at)),
            );
        }
        let evidence = Evidence {
            spool: needs_spool(&job, &observations).then(|| self.spool()),
            accounting: AccountingAnswer::NotKept,
            last_seen,
            controllers: self.clusters[place_of(&job.submitted_to)]
                .started_at
                .into_iter()
                .collect(),
            controllers_as_of: Some(self.now),
            lists_ended_for: LISTS_ENDED_FOR,
            ..Evidence::new(observations, &|_, member| member.to_owned())
        };
        let step = advance(&job, &evidence, &RULES, self.now);
        self.job = step.job;
        if act == Act::DaemonDiesFirst {
            self.clusters.iter_mut().for_each(|cluster| cluster.poll = Poll::NotAsked);
            return self.last_seen.clear();
        }
        for action in step.actions {
            match action {
                Action::Append { index, entry } if act == Act::AppendsHang => {
                    self.hung.push((index, entry))
                }
                Action::Append { index, entry } => self.append(index, entry),
                Action::CleanUp => {
                    self.gate = None;
                    self.receipts.clear();
                    self.hung.clear();
                    record_directory_removed(&mut self.job);
                }
                Action::Command(command) => self.send_command(command),
                Action::Again
                | Action::AskAccounting
                | Action::CopyOut
                | Action::Describe
                | Action::LookAgain { .. } => {}
            }
        }
    }

    fn send_command(
        &mut self,
        SchedulerCommand { kind, submitted_to, native_id, .. }: SchedulerCommand,
    ) {
        let at = place_of(&submitted_to);
        let is_it = |row: &Row| row.native_id == native_id && row.submission_id.is_some();
        let cluster = &mut self.clusters[at];
        let (Some(row), CommandKind::Apply(action)) = (cluster.rows.iter().position(is_it), kind)
        else {
            return;
        };
        let ends_a_run =
            action == JobAction::Cancel && is_going(&self.runs, at, &cluster.rows[row]);
        self.stopped_a_run_unasked |= ends_a_run && !self.may_stop_a_run;
        match (action, &cluster.rows[row].state) {
            (JobAction::Cancel, state) if state.is_live() => {
                self.end(at, row, Ending::Cancelled, 0)
            }
            (JobAction::Hold, NativeState::Pending) => cluster.rows[row].state = NativeState::Held,
            (JobAction::Release, NativeState::Held) => cluster.put_back(row),
            _ => {}
        }
    }
}

//! One job, a scheduler with no accounting, the job's directory, and a daemon that can die.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_model::advance::{
    Account, Action, Evidence, Rules, SpoolContents, SpoolView, advance, needs_spool,
};
use onequeue_model::dispatch::{self, Submitted};
use onequeue_model::gate::{Claim, EXIT_REFUSED, Entry, Gate};
use onequeue_model::order::{self, Verb};
use onequeue_model::{Ending, Job, Listing, NativeState, Poll, Receipt, Row, Spool, Token, locate};

const LISTS_ENDED_FOR: SignedDuration = SignedDuration::from_secs(300);
const RULES: Rules = Rules { evidence_wait: SignedDuration::from_secs(120) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Submit {
    DaemonDiesAfterIntent,
    DaemonDiesAfterOpening,
    DaemonDiesAfterSending,
    AnswerIsLost,
    LandsLate,
    Works,
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    Sleep(i64),
    Dispatch(Submit),
    Poll {
        answered: bool,
    },
    Reconcile {
        dies_before_acting: bool,
    },
    Order(Verb),
    LateSubmitLands,
    Launch,
    Exit(i32),
    /// The script traps TERM and exits with this code.
    NativeCancel(i32),
    PreemptAndRequeue,
    /// A crashed controller forgets its waiting jobs, and gives their ids to strangers.
    Forget,
    /// A crashed controller takes a job that has ended for one that waits.
    Relaunch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    Going { gate_index: usize },
    Exited(i32),
    Stopped,
}

#[derive(Default)]
pub struct World {
    pub job: Job,
    pub rows: Vec<Row>,
    /// The truth: every start of the script, and how it went.
    pub runs: Vec<Run>,
    pub requeues: usize,
    pub cancelled: bool,
    pub forgotten: bool,
    now: Timestamp,
    poll: Poll,
    last_seen: Option<Timestamp>,
    late: Vec<Token>,
    /// Absent while the job has no directory.
    gate: Option<Gate>,
    receipts: HashMap<usize, Receipt>,
    ids_given: u32,
}

impl World {
    pub fn new() -> Self {
        let (spool, reason) = (Some(Spool::default()), Some("submitted".into()));
        let job = Job { home: "c".into(), spool, reason, ..Job::default() };
        Self { job, ..Self::default() }
    }

    pub fn make(&mut self, step: Move) {
        self.now += SignedDuration::from_secs(if let Move::Sleep(s) = step { s } else { 1 });
        let now = self.now;
        self.rows.retain(|row| row.ended_at.is_none_or(|end| now <= end + LISTS_ENDED_FOR));
        match step {
            Move::Sleep(_) => {}
            Move::Dispatch(submit) => self.dispatch(submit),
            Move::Poll { answered: false } => self.poll = Poll::Silent("down".into()),
            Move::Poll { answered: true } => {
                self.poll = Poll::Answered(Arc::new(Listing::new(now, self.rows.clone(), true)));
            }
            Move::Reconcile { dies_before_acting } => self.reconcile(dies_before_acting),
            Move::Order(verb) => {
                let given = order::give(&mut self.job, verb, "ann", now).is_ok();
                self.requeues += usize::from(given && verb == Verb::Requeue);
                self.cancelled |= given && verb == Verb::Cancel;
            }
            Move::LateSubmitLands => drop(self.late.pop().map(|token| self.accept(token))),
            Move::Launch => self.launch(),
            Move::Exit(code) => {
                let ending = if code == 0 { Ending::Completed } else { Ending::Failed };
                if let Some(row) = self.find(|state| *state == NativeState::Running) {
                    self.end(row, ending, code);
                }
            }
            Move::NativeCancel(code) => {
                if let Some(row) = self.find(NativeState::is_live) {
                    self.cancelled = true;
                    self.end(row, Ending::Cancelled, code);
                }
            }
            Move::PreemptAndRequeue => {
                if let Some(row) = self.find(|state| *state == NativeState::Running) {
                    self.end(row, Ending::Preempted, 143);
                    self.put_back(row);
                    (self.rows[row].restarts, self.rows[row].submitted_at) =
                        (self.rows[row].restarts + 1, now);
                    self.requeues += 1;
                }
            }
            Move::Forget => {
                for row in self.rows.iter_mut().filter(|row| row.started_at.is_none()) {
                    (row.token, row.submitted_at, self.forgotten) = (None, now, true);
                    (row.state, row.ended_at) = (NativeState::Held, None);
                }
            }
            Move::Relaunch => {
                let by_itself = [Ending::Completed, Ending::Failed].map(NativeState::Ended);
                if let Some(row) = self.find(|state| by_itself.contains(state)) {
                    self.put_back(row);
                }
            }
        }
    }

    /// The latest of the job's native jobs that is in such a state.
    pub fn find(&self, wanted: impl Fn(&NativeState) -> bool) -> Option<usize> {
        self.rows.iter().rposition(|row| row.token.is_some() && wanted(&row.state))
    }

    fn put_back(&mut self, row: usize) {
        let row = &mut self.rows[row];
        (row.state, row.started_at, row.ended_at) = (NativeState::Pending, None, None);
    }

    fn accept(&mut self, token: Token) -> String {
        self.ids_given += 1;
        let native_id = self.ids_given.to_string();
        self.rows.push(Row {
            native_id: native_id.clone(),
            token: Some(token),
            state: if self.job.hold { NativeState::Held } else { NativeState::Pending },
            submitted_at: self.now,
            ..Row::default()
        });
        native_id
    }

    fn dispatch(&mut self, submit: Submit) {
        if !dispatch::is_due(&self.job, self.now) {
            return;
        }
        let token = Token::from_random(u128::from(self.now.as_second().unsigned_abs()) << 32);
        let index = self.gate.get_or_insert_default().0.len();
        dispatch::intend(&mut self.job, &token, vec!["c".into()], index, self.now);
        if submit == Submit::DaemonDiesAfterIntent {
            return;
        }
        self.append(index, Entry::Open(vec![token.clone()]));
        let unknown = Submitted::Unknown { why: "timed out".into(), refusal: false };
        let result = match submit {
            Submit::DaemonDiesAfterIntent | Submit::DaemonDiesAfterOpening => return,
            Submit::DaemonDiesAfterSending => return drop(self.accept(token)),
            Submit::Works => Submitted::Accepted { native_id: self.accept(token.clone()) },
            Submit::AnswerIsLost => {
                self.accept(token.clone());
                unknown
            }
            Submit::LandsLate => {
                self.late.push(token.clone());
                unknown
            }
        };
        dispatch::answered(&mut self.job, &token, &result, self.now);
    }

    fn append(&mut self, index: usize, entry: Entry) {
        if let Some(gate) = self.gate.as_mut().filter(|gate| gate.0.len() == index) {
            gate.0.push(entry);
        }
    }

    fn launch(&mut self) {
        let Some(index) = self.find(|state| *state == NativeState::Pending) else { return };
        let row = &mut self.rows[index];
        row.started_at = Some(self.now);
        let claim = Claim {
            token: row.token.clone().unwrap(),
            native_id: row.native_id.clone(),
            restart: row.restarts,
            at: self.now,
            host: "n1".into(),
        };
        match self.gate.as_mut().filter(|gate| gate.admits(&claim)) {
            Some(gate) => {
                row.state = NativeState::Running;
                self.runs.push(Run::Going { gate_index: gate.0.len() });
                gate.0.push(Entry::Claim(claim));
            }
            None => self.end(index, Ending::Failed, EXIT_REFUSED),
        }
    }

    fn end(&mut self, row: usize, ending: Ending, exit_code: i32) {
        let row = &mut self.rows[row];
        if let (NativeState::Running, Some(run)) = (&row.state, self.runs.last_mut())
            && let Run::Going { gate_index } = *run
        {
            let by_itself = matches!(ending, Ending::Completed | Ending::Failed);
            let signals = if by_itself { Vec::new() } else { vec!["TERM".to_owned()] };
            let receipt = Receipt { exit_code, ended_at: self.now, signals, error: None };
            self.receipts.insert(gate_index, receipt);
            *run = if by_itself { Run::Exited(exit_code) } else { Run::Stopped };
        }
        (row.state, row.ended_at) = (NativeState::Ended(ending), Some(self.now));
        row.exit_code = Some(exit_code);
    }

    fn spool(&self) -> SpoolView {
        let Some(gate) = self.gate.clone() else { return SpoolView::Missing };
        let token = self.job.active_copy().and_then(|copy| copy.token.as_ref());
        let claim = token.and_then(|token| gate.last_claim_of(token));
        let receipt = claim.and_then(|(index, _)| self.receipts.get(&index).cloned());
        SpoolView::Read(SpoolContents { gate, receipt, ..SpoolContents::default() })
    }

    fn reconcile(&mut self, dies_before_acting: bool) {
        if self.job.closed {
            return;
        }
        let (job, poll) = (self.job.clone(), self.poll.clone());
        let sightings: Vec<_> =
            job.copies.iter().map(|copy| locate(copy, &job.owner, |_| &poll)).collect();
        if let Some(onequeue_model::Sighting::Seen(seen)) = sightings.last() {
            self.last_seen = Some(seen.asked_at);
        }
        let evidence = Evidence {
            spool: needs_spool(&job, &sightings).then(|| self.spool()),
            account: Account::NotKept,
            last_seen: self.last_seen,
            lists_ended_for: LISTS_ENDED_FOR,
            ..Evidence::new(sightings, &str::to_owned)
        };
        let step = advance(&job, &evidence, &RULES, self.now);
        self.job = step.job;
        if dies_before_acting {
            (self.poll, self.last_seen) = (Poll::NotAsked, None);
        } else {
            step.actions.into_iter().for_each(|action| self.act(action));
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Shut { index } => self.append(index, Entry::Shut),
            Action::CleanUp => {
                (self.gate, self.receipts) = Default::default();
                self.job.spool.as_mut().unwrap().cleaned = true;
            }
            Action::Tell { verb, native_id, .. } => {
                let is_it = |row: &Row| row.native_id == native_id && row.token.is_some();
                let Some(row) = self.rows.iter().position(is_it) else { return };
                match (verb, &self.rows[row].state) {
                    (Verb::Cancel, state) if state.is_live() => self.end(row, Ending::Cancelled, 0),
                    (Verb::Hold, NativeState::Pending) => self.rows[row].state = NativeState::Held,
                    (Verb::Release, NativeState::Held) => self.put_back(row),
                    _ => {}
                }
            }
            Action::Dispatch | Action::AskAccounting | Action::LookAgain(_) => {}
        }
    }
}

//! A scheduler with no accounting.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use onequeue_model::routing::{Load, Unavailability};
use onequeue_model::{Listing, NativeState, Poll, Row, SubmissionId};

pub const LISTS_ENDED_FOR: SignedDuration = SignedDuration::from_secs(300);

#[derive(Default)]
pub struct Cluster {
    pub rows: Vec<Row>,
    pub poll: Poll,
    /// Submits that are still on their way.
    pub late: Vec<SubmissionId>,
    pub drained: bool,
    pub full: bool,
    /// When its controller last restarted.
    pub started_at: Option<Timestamp>,
    unreachable_since: Option<Timestamp>,
    ids_given: u32,
    /// Its rows and its count of ids, as they have been from each time on.
    history: Vec<(Timestamp, Vec<Row>, u32)>,
}

impl Cluster {
    pub fn ask(&mut self, answered: bool, now: Timestamp) {
        self.unreachable_since = self.unreachable_since.or(Some(now)).filter(|_| !answered);
        self.poll = match answered {
            true => Poll::Answered(Arc::new(Listing::new(now, self.rows.clone(), true))),
            false => Poll::Unreachable("down".into()),
        };
    }

    pub fn unavailability(&self) -> Option<Unavailability> {
        let unreachable = self
            .unreachable_since
            .map(|since| Unavailability::Unreachable { why: "down".into(), since });
        self.drained.then(|| Unavailability::Drained("for a test".into())).or(unreachable)
    }

    pub fn load(&self, now: Timestamp) -> Load {
        let room = |cpus| Room { cpus, ..Room::default() };
        let node =
            Node { size: room(1), free: room((!self.full).into()), up: true, ..Node::default() };
        let partition = Partition { is_default: true, nodes: vec![0], ..Partition::default() };
        let layout = ClusterLayout {
            nodes: vec![node],
            partitions: vec![partition],
            ..ClusterLayout::default()
        };
        Load::new(Arc::new(layout), &[], |_| None, now)
    }

    /// The latest of the job's native jobs that is in such a state.
    pub fn find(&self, wanted: impl Fn(&NativeState) -> bool) -> Option<usize> {
        self.rows.iter().rposition(|row| row.submission_id.is_some() && wanted(&row.state))
    }

    pub fn put_back(&mut self, row: usize) {
        let row = &mut self.rows[row];
        row.state = NativeState::Pending;
        row.started_at = None;
        row.ended_at = None;
        row.pending_reason = Default::default();
    }

    /// Every cluster counts its ids from 1.
    pub fn accept(&mut self, submission_id: SubmissionId, held: bool, now: Timestamp) -> String {
        self.ids_given += 1;
        self.rows.push(Row {
            native_id: self.ids_given.to_string().into(),
            submission_id: Some(submission_id),
            state: if held { NativeState::Held } else { NativeState::Pending },
            submitted_at: now,
            ..Row::default()
        });
        self.ids_given.to_string()
    }

    pub fn remember(&mut self, now: Timestamp) {
        if self.history.last().is_none_or(|(_, rows, _)| *rows != self.rows) {
            self.history.push((now, self.rows.clone(), self.ids_given));
        }
    }

    /// Restarts the controller from what it had at an earlier time.
    pub fn crash(&mut self, saved_at: Timestamp, now: Timestamp) {
        self.history.retain(|(since, ..)| *since <= saved_at);
        let (_, rows, ids_given) = self.history.last().cloned().unwrap_or_default();
        self.rows = rows;
        self.ids_given = ids_given;
        self.started_at = Some(now);
    }

    /// As a crashed controller: forgets the waiting jobs, and gives their ids to strangers.
    pub fn forget(&mut self, now: Timestamp) -> bool {
        self.started_at = Some(now);
        let waiting = self.rows.iter_mut().filter(|row| row.started_at.is_none());
        let forget = |row: &mut Row| {
            row.submission_id = None;
            row.submitted_at = now;
            row.state = NativeState::Held;
            row.ended_at = None;
        };
        waiting.map(forget).count() > 0
    }
}

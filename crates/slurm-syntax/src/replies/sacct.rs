//! Parses sacct's records for some job ids, and picks out those of one attempt.

use jiff::{SignedDuration, Timestamp};
use onequeue_model::{Ending, NativeState, Record, SubmissionId};

use super::{Delimiters, NoHeader, exit_code, is_by_signal, is_launch_failure, state, time};
use crate::array;

/// Only `SubmitLine` is free text. It must not be last, because records end in a plain newline.
const FIELDS: &str = "JobID,UID,State,ExitCode,Submit,Start,End,SubmitLine,ElapsedRaw";
/// A requeued job's new submit time is within this much of the end of its previous run.
const REQUEUE_GAP: SignedDuration = SignedDuration::from_secs(120);

/// Returns the options that make sacct print what [`parse`] reads: every run, and no steps.
pub fn format(delimiters: &Delimiters) -> [String; 5] {
    let delimiter = format!("--delimiter={}", delimiters.field);
    ["-X".into(), "-D".into(), "-P".into(), delimiter, format!("--format={FIELDS}")]
}

/// One row of accounting. A requeued job has one for each of its runs.
#[derive(Clone, Debug)]
pub struct RunRecord {
    pub native_id: String,
    uid: u32,
    token: Option<SubmissionId>,
    /// Some sites store no submit lines.
    has_submit_line: bool,
    submitted_at: Timestamp,
    ended_at: Option<Timestamp>,
    record: Option<Record>,
}

/// Fails if any row cannot be read, since a missing record is evidence too.
pub fn parse(output: &[u8], delimiters: &Delimiters) -> Result<Vec<RunRecord>, NoHeader> {
    let text = String::from_utf8_lossy(output);
    let header = format!("{}\n", FIELDS.replace(',', &delimiters.field));
    let mut rest = text.split_once(&header).ok_or(NoHeader)?.1;
    let mut runs = Vec::new();
    while rest.contains(&delimiters.field) {
        let fields: Vec<&str> = rest.splitn(9, &delimiters.field).collect();
        let &[ids, uid, words, exit, submit, start, end, line, after] = &fields[..] else {
            return Err(NoHeader);
        };
        rest = after.split_once('\n').map_or("", |(_, next)| next);
        let (word, actor) = words.split_once(" by ").map_or((words, None), |(w, a)| (w, Some(a)));
        let record = match state(word) {
            NativeState::Elsewhere => continue,
            NativeState::Ended(ending) => Some(Record {
                exit_code: exit_code(exit),
                is_by_signal: is_by_signal(exit),
                launch_failed: is_launch_failure(exit),
                started_at: time(start),
                ended_at: time(end),
                detail: actor.map(|uid| format!("by uid {uid}")),
                ..Record::of(ending)
            }),
            _ => None,
        };
        let tasks = array::expand(ids.rsplit('\n').next().unwrap_or(ids)).ok_or(NoHeader)?;
        let (uid, submitted_at) = uid.parse().ok().zip(time(submit)).ok_or(NoHeader)?;
        let token = SubmissionId::find_in(line);
        let ended_at = time(end);
        runs.extend(tasks.into_iter().map(|(native_id, _)| RunRecord {
            native_id,
            uid,
            token: token.clone(),
            has_submit_line: !line.is_empty(),
            submitted_at,
            ended_at,
            record: record.clone(),
        }));
    }
    Ok(runs)
}

/// What distinguishes an attempt's runs from those of other jobs that have had the same id.
pub struct Identity<'a> {
    pub uid: u32,
    pub token: Option<&'a SubmissionId>,
    /// The attempt was first submitted within this period.
    pub submitted: std::ops::RangeInclusive<Timestamp>,
}

/// Returns the record of the attempt's last run, if that run has ended. `runs` are all the rows
/// with the attempt's native id.
pub fn last_record(runs: &[&RunRecord], attempt: &Identity<'_>) -> Option<Record> {
    let mut runs: Vec<&RunRecord> =
        runs.iter().copied().filter(|run| run.uid == attempt.uid).collect();
    runs.sort_by_key(|run| run.submitted_at);
    let is_first = |run: &RunRecord| match attempt.token {
        Some(ours) if run.has_submit_line => run.token.as_ref() == Some(ours),
        // Without a submission id to compare, only the submit time can tell.
        _ => attempt.submitted.contains(&run.submitted_at),
    };
    let mut later = runs.into_iter().skip_while(|run| !is_first(run));
    let mut last = later.next()?;
    for run in later {
        let interrupted = last
            .record
            .as_ref()
            .is_none_or(|record| matches!(record.ending, Ending::Preempted | Ending::NodeFail));
        let follows =
            last.ended_at.is_some_and(|end| run.submitted_at.duration_since(end) < REQUEUE_GAP);
        if is_first(run) || (interrupted && follows) {
            last = run;
        }
    }
    last.record.clone()
}

//! Accounting: the runs that it holds for some ids, and which of them are a given copy's.

use jiff::{SignedDuration, Timestamp};
use onequeue_model::{Ending, NativeState, Record, SubmissionId};

use super::{Delimiters, NoHeader, exit_code, is_launch_failure, state, time};
use crate::array;

/// Only the submit line is anybody's text. Records end in a plain newline, so it is not last.
const FIELDS: &str = "JobID,UID,State,ExitCode,Submit,Start,End,SubmitLine,ElapsedRaw";
/// A requeue stamps its submit time at about the end of the run before.
const REQUEUE_GAP: SignedDuration = SignedDuration::from_secs(120);

/// The options that make sacct print what [`parse`] reads: every run, and no steps.
pub fn format(marks: &Delimiters) -> [String; 5] {
    let delimiter = format!("--delimiter={}", marks.field);
    ["-X".into(), "-D".into(), "-P".into(), delimiter, format!("--format={FIELDS}")]
}

#[derive(Clone, Debug)]
pub struct Run {
    pub native_id: String,
    uid: u32,
    token: Option<SubmissionId>,
    submitted_at: Timestamp,
    ended_at: Option<Timestamp>,
    record: Option<Record>,
}

/// Fails if any row cannot be read, since a missing record is evidence too.
pub fn parse(output: &[u8], marks: &Delimiters) -> Result<Vec<Run>, NoHeader> {
    let text = String::from_utf8_lossy(output);
    let header = format!("{}\n", FIELDS.replace(',', &marks.field));
    let mut rest = text.split_once(&header).ok_or(NoHeader)?.1;
    let mut runs = Vec::new();
    while rest.contains(&marks.field) {
        let fields: Vec<&str> = rest.splitn(9, &marks.field).collect();
        let &[ids, uid, words, exit, submit, start, end, line, after] = &fields[..] else {
            return Err(NoHeader);
        };
        rest = after.split_once('\n').map_or("", |(_, next)| next);
        let (word, actor) = words.split_once(" by ").map_or((words, None), |(w, a)| (w, Some(a)));
        let record = match state(word) {
            NativeState::Elsewhere => continue,
            NativeState::Ended(ending) => Some(Record {
                exit_code: exit_code(exit),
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
        let (token, ended_at) = (SubmissionId::find_in(line), time(end));
        runs.extend(tasks.into_iter().map(|(native_id, _)| Run {
            native_id,
            uid,
            token: token.clone(),
            submitted_at,
            ended_at,
            record: record.clone(),
        }));
    }
    Ok(runs)
}

/// What tells a copy's runs from those of other jobs that have had its id.
pub struct Identity<'a> {
    pub uid: u32,
    pub token: Option<&'a SubmissionId>,
    /// Its first run was submitted between these times.
    pub submitted: std::ops::RangeInclusive<Timestamp>,
}

/// The record of the copy's last run, if that has ended. `runs` are those of its native id.
pub fn last_record(runs: &[&Run], copy: &Identity<'_>) -> Option<Record> {
    let mut runs: Vec<&Run> = runs.iter().copied().filter(|run| run.uid == copy.uid).collect();
    runs.sort_by_key(|run| run.submitted_at);
    let is_first = |run: &Run| match (copy.token, &run.token) {
        (Some(ours), Some(theirs)) => ours == theirs,
        // A submit line without the token is a stranger's, unless the site stores no such lines.
        _ => copy.submitted.contains(&run.submitted_at),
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

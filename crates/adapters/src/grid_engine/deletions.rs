//! Tells from qmaster's log whether a `-notify` job was deleted.
//!
//! Such a job is warned before it is killed. If it then exits by itself, its accounting record is
//! that of any job with its exit code. At `loglevel log_info`, the log has a line for the deletion and
//! a line for the end.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use onequeue_model::{Ending, Record};

use crate::AdapterError;
use crate::capabilities::AccountingQuery;
use crate::qsub::Client;

/// Prints the lines that match `$1` from the last 64 MiB of the log, or nothing if that is unreadable.
const SEARCH: &str = r#"cell=${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}
spool=$(sed -n 's/^qmaster_spool_dir[[:space:]]*//p' "$cell/common/bootstrap") &&
tail -c 67108864 "$spool/messages" | grep -aE "$1""#;
/// The greatest offset of a time zone. The log's times are in qmaster's own zone, which the log
/// does not name.
const ZONES: SignedDuration = SignedDuration::from_hours(15);
/// The most job numbers for one search.
const NUMBERS_AT_ONCE: usize = 500;

/// A job's number and its task. A plain job is task 1.
type Task<'a> = (&'a str, &'a str);

/// The end of a run, as the log has it.
struct End {
    at: Timestamp,
    was_deleted: bool,
}

fn task(id: &str, separator: char) -> Task<'_> {
    id.split_once(separator).unwrap_or((id, "1"))
}

fn ends(log: &str) -> HashMap<Task<'_>, Vec<End>> {
    let mut ends = HashMap::<_, Vec<_>>::new();
    let mut deleted = HashSet::new();
    for line in log.lines() {
        let [time, _, _, _, message] = line.splitn(5, '|').collect::<Vec<_>>()[..] else {
            continue;
        };
        match message.split(' ').collect::<Vec<_>>()[..] {
            [_, "has", "registered", "the", .., id, "for", "deletion"]
            | [_, _, "forced", "the", "deletion", "of", .., id] => {
                deleted.insert(task(id, '.'));
            }
            ["job", id, "finished", "on", "host", _] => {
                let was_deleted = deleted.remove(&task(id, '.'));
                let time = time.split('.').next().unwrap_or(time);
                let time = DateTime::strptime("%m/%d/%Y %H:%M:%S", time);
                if let Ok(at) = time.and_then(|time| Offset::UTC.to_timestamp(time)) {
                    ends.entry(task(id, '.')).or_default().push(End { at, was_deleted });
                }
            }
            _ => {}
        }
    }
    ends
}

/// Leaves the record as it is unless the log has the end of that run.
fn correct(record: &mut Record, ends: &[End]) {
    let is_its_end =
        |end: &&End| record.ended_at.is_some_and(|at| at.duration_since(end.at).abs() < ZONES);
    match ends.iter().rfind(is_its_end) {
        Some(End { was_deleted: true, .. }) => {
            record.ending = Ending::Cancelled;
            record.detail = Some("qmaster's log shows its deletion".to_owned());
        }
        Some(_) => record.hides_cancel = false,
        None => {}
    }
}

/// Corrects the records of the attempts that may have exited because they were deleted.
pub(super) async fn check(
    client: &Client,
    attempts: &[AccountingQuery],
    records: &mut [Option<Record>],
) -> Result<(), AdapterError> {
    let warned = attempts.iter().zip(records).filter(|(attempt, _)| attempt.may_exit_on_cancel);
    let doubtful: Vec<(Task<'_>, &mut Record)> = warned
        .filter_map(|(attempt, record)| Some((task(&attempt.native_id, '_'), record.as_mut()?)))
        .filter(|(_, record)| record.hides_cancel && !record.may_requeue)
        .collect();
    let numbers: BTreeSet<&str> = doubtful.iter().map(|((number, _), _)| *number).collect();
    let mut log = String::new();
    for numbers in Vec::from_iter(numbers).chunks(NUMBERS_AT_ONCE) {
        let pattern = format!(" ({})([. ]|$)", numbers.join("|"));
        let output = client.run("/bin/sh", &["-c", SEARCH, "sh", &pattern]).await?;
        log += &String::from_utf8_lossy(&output.stdout);
    }
    let ends = ends(&log);
    for (task, record) in doubtful {
        correct(record, ends.get(&task).map_or(&[], Vec::as_slice));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Captured from Son of Grid Engine 8.1.9, but for the line of an earlier job 4.
    const LOG: &str = "\
06/30/2026 05:06:02|worker|localhost|I|job 4.1 finished on host localhost
12/31/2026 05:06:02|worker|localhost|I|job 2.1 finished on host localhost
12/31/2026 05:06:03|worker|localhost|I|labuser1 has registered the job 1 for deletion
12/31/2026 05:06:03|worker|localhost|I|labuser1 has registered the job-array task 3.1 for deletion
12/31/2026 05:06:04|worker|localhost|I|removing trigger to terminate job 1.1
12/31/2026 05:06:04|worker|localhost|I|job 1.1 finished on host localhost
12/31/2026 05:06:04|worker|localhost|I|job 3.1 finished on host localhost
12/31/2026 05:06:06|worker|localhost|I|job 3.2 finished on host localhost
";

    #[test]
    fn log_tells_a_deletion_from_a_success_only_for_a_run_whose_end_it_has() {
        let ends = ends(LOG);
        let corrected = |native_id| {
            let ended_at = "2026-12-31T05:06:03Z".parse().ok();
            let mut record =
                Record { ended_at, hides_cancel: true, ..Record::of(Ending::Completed) };
            correct(&mut record, ends.get(&task(native_id, '_')).map_or(&[], Vec::as_slice));
            (record.ending, record.hides_cancel)
        };
        assert_eq!(["1", "3_1"].map(corrected), [(Ending::Cancelled, true); 2]);
        assert_eq!(["2", "3_2"].map(corrected), [(Ending::Completed, false); 2]);
        assert_eq!(["4", "5"].map(corrected), [(Ending::Completed, true); 2]);
    }
}

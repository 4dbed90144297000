//! The columns that lists of jobs are searched in. A search reads them a slice at a time along an
//! index, so that it delays no commit, and stops as soon as it has its page.

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_model::job_search::{Entry, Found, Kind, Matches, Search, Sort};
use onequeue_model::{Job, State};
use parking_lot::Mutex;

use crate::sql::{Row, Sql, ToValue, Value, values};
use crate::{Ledger, LedgerError, Records, Result};

/// A state is stored as its place in this list, which therefore only ever grows at its end.
const STATES: [State; 13] = [
    State::Pending,
    State::Held,
    State::Running,
    State::Suspended,
    State::Ending,
    State::Completed,
    State::Failed,
    State::Cancelled,
    State::Timeout,
    State::OutOfMemory,
    State::Preempted,
    State::NodeFail,
    State::Lost,
];
/// The first slice is small, since it often has the whole page.
const SLICES: (usize, usize) = (128, 4096);
/// The most results that are kept, and the longest page among them.
const KEPT: (usize, usize) = (20_000, 100);

/// Brings a job's entry up to date.
pub(crate) fn put(database: &dyn Sql, before: Option<&Job>, job: &Job) -> Result<()> {
    let entry = Entry::of(job);
    if entry == before.and_then(Entry::of) {
        return Ok(());
    }
    let Some(entry) = entry else {
        return database.run("DELETE FROM list_entries WHERE id = ?1", values![job.id]);
    };
    let Entry {
        id,
        uid,
        user,
        words,
        clusters,
        exposed_on,
        state,
        is_stale,
        array,
        started,
        ended,
    } = entry;
    let state = STATES.iter().position(|known| *known == state);
    database.run(
        "INSERT INTO list_entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
         ON CONFLICT (id) DO UPDATE SET uid = ?2, \"user\" = ?3, words = ?4, clusters = ?5, exposed_on = ?6,
             state = ?7, is_stale = ?8, array_id = ?9, started_at = ?10, ended_at = ?11",
        values![id, uid, user, words, clusters, exposed_on, state, is_stale, array, started, ended],
    )
}

fn entry_in(row: &dyn Row) -> Result<Entry> {
    let unknown = || LedgerError::Damaged("a job is listed in an unknown state".to_owned());
    Ok(Entry {
        id: row.get(0)?,
        uid: row.get(1)?,
        user: row.get(2)?,
        words: row.get(3)?,
        clusters: row.get(4)?,
        exposed_on: row.get(5)?,
        state: *STATES.get(row.get::<usize>(6)?).ok_or_else(unknown)?,
        is_stale: row.get(7)?,
        array: row.get(8)?,
        started: row.get(9)?,
        ended: row.get(10)?,
    })
}

/// An entry's end and id.
type Place = (i64, i64);

/// The part of an index that holds all matches of a search.
#[derive(Clone)]
struct Scan {
    /// The index and the condition, whose only parameter is `scope`.
    source: &'static str,
    scope: Value<'static>,
    is_by_end: bool,
    ascending: bool,
    words: String,
    /// The scan goes from after this place up to `last`.
    after: Place,
    last: Place,
}

impl Scan {
    fn of(search: &Search) -> Self {
        let is_unfinished =
            !State::ALL.iter().any(|state| state.is_final() && search.kind.admits(*state));
        let mut is_by_end = false;
        let (source, scope) = match (&search.array, &search.uid, &search.user) {
            (Some(array), ..) => {
                ("INDEXED BY list_entries_by_array WHERE array_id = ?1", array.to_value())
            }
            (_, Some(uid), _) => {
                let source = if search.kind == Kind::Stale {
                    "INDEXED BY list_entries_stale_by_uid WHERE is_stale = 1 AND uid = ?1"
                } else if is_unfinished {
                    "INDEXED BY list_entries_unfinished_by_uid WHERE state < 5 AND uid = ?1"
                } else if search.sort == Sort::Ended {
                    is_by_end = true;
                    "INDEXED BY list_entries_by_uid_and_end WHERE uid = ?1"
                } else {
                    "INDEXED BY list_entries_by_uid WHERE uid = ?1"
                };
                (source, uid.to_value())
            }
            _ if is_unfinished => ("INDEXED BY list_entries_unfinished WHERE state < 5", u32::NULL),
            (_, _, Some(user)) => {
                ("INDEXED BY list_entries_by_user WHERE \"user\" = ?1", user.to_value())
            }
            _ => ("WHERE true", u32::NULL),
        };
        let low = (search.ended_since.map_or(i64::MIN, |since| since.as_second()), 0);
        let high = (i64::MAX, i64::MAX);
        let (after, last) = if search.ascending { (low, high) } else { (high, low) };
        let (scope, words) = (scope.into_owned(), search.words());
        Self { source, scope, is_by_end, ascending: search.ascending, words, after, last }
    }
}

impl Records<'_> {
    /// Returns those of the next `size` entries that have the scan's words, and the place of the
    /// last of them all, unless the scan ends before it.
    fn slice(&self, scan: &Scan, size: usize) -> Result<(Vec<Entry>, Option<Place>)> {
        let (beyond, within, way) =
            if scan.ascending { (">", "<=", "") } else { ("<", ">=", " DESC") };
        let (range, order, end) = match scan.is_by_end {
            true => (
                format!("(ended_at, id) {beyond} (?2, ?3) AND (ended_at, id) {within} (?4, ?5)"),
                format!("ended_at{way}, id{way}"),
                "ended_at",
            ),
            false => (format!("id {beyond} ?3 AND id {within} ?5"), format!("id{way}"), "id"),
        };
        let from = format!("FROM list_entries {} AND {range}", scan.source);
        let up_to = |last: Place, more: Value<'static>| {
            let places =
                [scan.after.0, scan.after.1, last.0, last.1].map(|at| Value::Integer(Some(at)));
            [&[scan.scope.clone()][..], &places, &[more]].concat()
        };
        let last = self.0.rows(
            &format!("SELECT {end}, id {from} ORDER BY {order} LIMIT 1 OFFSET ?6"),
            &up_to(scan.last, (size - 1).to_value().into_owned()),
            |row| Ok((row.get(0)?, row.get(1)?)),
        );
        let last = last?.pop();
        let entries = self.0.rows(
            &format!("SELECT * {from} AND instr(words, ?6) > 0"),
            &up_to(last.unwrap_or(scan.last), scan.words.to_value().into_owned()),
            entry_in,
        );
        Ok((entries?, last))
    }
}

/// A search's last result, with the count of commits from before it began.
type LastResult = Arc<tokio::sync::Mutex<Option<(u64, Found)>>>;

/// A page that is shown again costs no search until one of the jobs that it could show has changed.
#[derive(Default)]
pub(crate) struct LastResults(Mutex<HashMap<Search, LastResult>>);

impl LastResults {
    fn of(&self, search: &Search) -> LastResult {
        if search.take > KEPT.1 || search.text.len() > KEPT.1 {
            return LastResult::default();
        }
        let mut results = self.0.lock();
        if results.len() >= KEPT.0 {
            results.clear();
        }
        Arc::clone(results.entry(search.clone()).or_default())
    }
}

impl Ledger {
    /// Searches all jobs, closed or not.
    pub async fn search(&self, search: &Search) -> Result<Found> {
        let commits =
            *search.uid.map_or_else(|| self.commits(), |uid| self.commits_of(uid)).borrow();
        let last = self.last_results.of(search);
        let mut last = last.lock().await;
        if let Some((_, found)) = last.as_ref().filter(|(then, _)| *then >= commits) {
            return Ok(found.clone());
        }
        let mut scan = Scan::of(search);
        let mut matches = Matches::new(search, search.sort == Sort::Id || scan.is_by_end);
        let mut size = SLICES.0;
        while !matches.is_complete() {
            let rest = scan.clone();
            let (entries, last) = self.read(move |records| records.slice(&rest, size)).await?;
            matches.add(entries);
            let Some(last) = last else { break };
            (scan.after, size) = (last, SLICES.1.min(size * 2));
        }
        Ok(last.insert((commits, matches.finish())).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_is_stored_and_the_unfinished_ones_are_those_that_the_indexes_take() {
        for state in State::ALL {
            let place = STATES.iter().position(|known| *known == state).unwrap();
            assert_eq!(place < 5, !state.is_final());
        }
    }
}

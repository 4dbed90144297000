//! Searches, sorts and pages jobs by the few fields of each that the ledger keeps in columns.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Job, JobId, State, scope};

/// A page begins at most this far into a list, since all that comes before it is held in memory.
pub const MAX_SKIP: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: JobId,
    pub uid: u32,
    pub user: String,
    /// The job's name and then its ids, in lower case and separated by a control character.
    pub words: String,
    /// The clusters where the job is or may go, separated by `/`. A cluster is named after a file,
    /// so its name has no `/`.
    pub clusters: String,
    /// The clusters whose rules say who may see the job, separated in the same way.
    pub exposed_on: String,
    pub state: State,
    pub is_stale: bool,
    pub array: Option<JobId>,
    /// In seconds, and 0 until the job has that time.
    pub started: i64,
    pub ended: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    #[default]
    Id,
    Name,
    User,
    State,
    Cluster,
    Started,
    Ended,
}

/// The kinds of job that people look for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    Any,
    Unfinished,
    Waiting,
    Finished,
    /// The job ended, and was neither completed nor cancelled.
    Unsuccessful,
    Stale,
    In(State),
}

/// A user, and the clusters on which that user sees other users' jobs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Viewer {
    pub uid: u32,
    pub sees_others_on: Vec<String>,
    /// The clusters on which the user sees other users' finished jobs too.
    pub sees_finished_on: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Search {
    /// Only the jobs that this user may see.
    pub viewer: Option<Viewer>,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub clusters: Option<Vec<String>>,
    pub kind: Kind,
    /// Part of a name or of an id, in any case.
    pub text: String,
    /// Only this array's tasks.
    pub array: Option<JobId>,
    /// Leave tasks out, so that each array stands for its tasks.
    pub without_tasks: bool,
    pub ended_since: Option<Timestamp>,
    pub sort: Sort,
    pub ascending: bool,
    pub skip: usize,
    pub take: usize,
    /// The search may stop when it has its page, and has counted this many matches beyond it.
    pub count_ahead: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Found {
    pub ids: Vec<JobId>,
    /// The number of matches on all pages, as far as they were counted.
    pub total: usize,
    /// There are more matches than `total`.
    pub has_more: bool,
}

impl Kind {
    /// Whether a job of this kind can be in the state.
    pub fn admits(self, state: State) -> bool {
        match self {
            Self::Any | Self::Stale => true,
            Self::Unfinished => !state.is_final(),
            Self::Waiting => state.is_waiting(),
            Self::Finished => state.is_final(),
            Self::Unsuccessful => {
                state.is_final() && !matches!(state, State::Completed | State::Cancelled)
            }
            Self::In(wanted) => state == wanted,
        }
    }
}

impl Entry {
    /// Returns `None` for a job that no list shows.
    pub fn of(job: &Job) -> Option<Self> {
        let clusters = match job.cluster.is_empty() {
            true => scope::viable(job).join("/"),
            false => job.cluster.clone(),
        };
        let native = job.native_id().map(|id| format!("{}:{id}", job.cluster)).unwrap_or_default();
        let has_two_ids = job.array_id().is_some() || job.label() != job.id.to_string();
        let own = if has_two_ids { job.id.to_string() } else { String::new() };
        let words = [format!("{:.200}", job.name), job.label(), native, own].join("\u{1f}");
        (!job.unlisted).then(|| Self {
            id: job.id,
            uid: job.owner.uid,
            user: job.owner.name.clone(),
            words: words.to_lowercase(),
            clusters,
            exposed_on: Vec::from_iter(BTreeSet::from_iter(scope::exposed_on(job))).join("/"),
            state: job.state,
            is_stale: job.stale.is_some(),
            array: job.array_id(),
            started: job.started_at.map_or(0, Timestamp::as_second),
            ended: job.ended_at.map_or(0, Timestamp::as_second),
        })
    }

    fn is(&self, kind: Kind) -> bool {
        kind.admits(self.state) && (kind != Kind::Stale || self.is_stale)
    }

    fn passes(&self, search: &Search) -> bool {
        let is_on = |names: &Vec<String>| {
            self.clusters.split('/').any(|own| names.iter().any(|name| name == own))
        };
        let sees = |viewer: &Viewer| {
            let open = if self.state.is_final() {
                &viewer.sees_finished_on
            } else {
                &viewer.sees_others_on
            };
            let is_open = |own: &str| open.iter().any(|name| name == own);
            viewer.uid == self.uid || self.exposed_on.split('/').all(is_open)
        };
        search.uid.is_none_or(|uid| uid == self.uid)
            && self.is(search.kind)
            && search.user.as_ref().is_none_or(|user| *user == *self.user)
            && search.array.is_none_or(|array| self.array == Some(array))
            && !(search.without_tasks && self.array.is_some())
            && search.ended_since.is_none_or(|since| self.ended >= since.as_second())
            && search.clusters.as_ref().is_none_or(is_on)
            && search.viewer.as_ref().is_none_or(sees)
    }

    fn into_rank(self, sort: Sort) -> Rank {
        let key = match sort {
            Sort::Id => SortKey::Number(0),
            Sort::State => SortKey::Number(self.state as i64),
            Sort::Started => SortKey::Number(self.started),
            Sort::Ended => SortKey::Number(self.ended),
            Sort::Name => SortKey::Text(self.words),
            Sort::User => SortKey::Text(self.user),
            Sort::Cluster => SortKey::Text(self.clusters),
        };
        (key, self.id)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Number(i64),
    Text(String),
}

type Rank = (SortKey, JobId);

impl Search {
    /// The text that an entry's `words` must contain.
    pub fn words(&self) -> String {
        self.text.trim().to_lowercase()
    }

    fn page_end(&self) -> usize {
        self.skip.min(MAX_SKIP).saturating_add(self.take)
    }
}

/// Finds a search's page among entries that come a batch at a time.
pub struct Matches<'a> {
    search: &'a Search,
    /// The entries come in the search's own order, so no later one belongs before an earlier one.
    are_in_order: bool,
    count: usize,
    first: Vec<Rank>,
}

impl<'a> Matches<'a> {
    pub fn new(search: &'a Search, are_in_order: bool) -> Self {
        Self { search, are_in_order, count: 0, first: Vec::new() }
    }

    pub fn add(&mut self, entries: Vec<Entry>) {
        let (search, words) = (self.search, self.search.words());
        for entry in entries {
            if entry.passes(search) && entry.words.contains(&words) {
                self.count += 1;
                self.first.push(entry.into_rank(search.sort));
            }
        }
        if self.first.len() / 2 > search.page_end() {
            self.keep_first();
        }
    }

    fn keep_first(&mut self) {
        self.first.sort_by(|a, b| if self.search.ascending { a.cmp(b) } else { b.cmp(a) });
        self.first.truncate(self.search.page_end());
    }

    fn most_counted(&self) -> usize {
        self.search.page_end().saturating_add(self.search.count_ahead)
    }

    /// Whether further entries would change nothing.
    pub fn is_complete(&self) -> bool {
        self.are_in_order && self.count > self.most_counted()
    }

    pub fn finish(mut self) -> Found {
        self.keep_first();
        let has_more = self.is_complete();
        Found {
            ids: self.first.iter().skip(self.search.skip).map(|(_, id)| *id).collect(),
            total: if has_more { self.most_counted() } else { self.count },
            has_more,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Owner;

    fn find(search: &Search) -> Found {
        let job = |id: u64| Job {
            id: JobId(id),
            name: format!("Run-{:03}", id * 7919 % 1000),
            owner: Owner { uid: id as u32 % 2, name: format!("user{}", id % 2) },
            cluster: ["alpha", "alpha2"][id as usize % 2].to_owned(),
            state: State::ALL[id as usize % 13],
            unlisted: id == 1000,
            ..Job::default()
        };
        let entries: Vec<Entry> = (1..=1000).filter_map(|id| Entry::of(&job(id))).collect();
        let mut matches = Matches::new(search, search.sort == Sort::Id && search.ascending);
        entries.chunks(100).for_each(|batch| matches.add(batch.to_vec()));
        matches.finish()
    }

    #[test]
    fn pages_hold_every_listed_job_once_and_in_order() {
        let page = |skip| {
            find(&Search { sort: Sort::Name, ascending: true, skip, take: 37, ..Search::default() })
                .ids
        };
        let names: Vec<u64> =
            (0..1100).step_by(37).flat_map(page).map(|id| id.0 * 7919 % 1000).collect();
        assert_eq!(names, (1..1000).collect::<Vec<_>>());
    }

    #[test]
    fn count_that_stops_early_says_so() {
        let count = |count_ahead| {
            let found =
                find(&Search { ascending: true, take: 9, count_ahead, ..Search::default() });
            (found.ids.len(), found.total, found.has_more)
        };
        assert_eq!([count(989), count(990)], [(9, 998, true), (9, 999, false)]);
    }

    #[test]
    fn filters_take_whole_names_and_the_text_any_part_in_any_case() {
        let total = |search: Search| find(&search).total;
        assert_eq!(
            total(Search { clusters: Some(vec!["alpha".into()]), ..Search::default() }),
            499
        );
        assert_eq!(total(Search { text: " rUN-99 ".into(), ..Search::default() }), 10);
        assert_eq!(
            total(Search { uid: Some(0), user: Some("user1".into()), ..Search::default() }),
            0
        );
        assert_eq!(total(Search { kind: Kind::Unsuccessful, ..Search::default() }), 461);
    }
}

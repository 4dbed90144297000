//! An index in memory of a few fields of every job, so that one scan can search, sort and page
//! 100,000 jobs.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::{Job, JobId, State, scope};

struct Entry {
    id: JobId,
    uid: u32,
    user: Arc<str>,
    /// The job's name and then its ids, in lower case and separated by NUL.
    words: Box<str>,
    /// The clusters where the job is or may go, separated by `/`. A cluster is named after a file,
    /// so its name has no `/`.
    clusters: Arc<str>,
    /// The clusters whose rules say who may see the job, separated in the same way.
    exposed_on: Arc<str>,
    state: State,
    is_stale: bool,
    is_removed: bool,
    array: Option<JobId>,
    /// In seconds.
    started: Option<i64>,
    ended: Option<i64>,
}

#[derive(Default)]
pub struct JobIndex {
    /// Sorted by id. A scan of a vector is several times quicker than a scan of a tree.
    entries: Vec<Entry>,
    /// How many entries were marked as removed since such entries were last dropped.
    removals: usize,
    shared: HashSet<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Debug)]
pub struct Viewer {
    pub uid: u32,
    pub sees_others_on: Vec<String>,
    /// The clusters on which the user sees other users' finished jobs too.
    pub sees_finished_on: Vec<String>,
}

#[derive(Clone, Debug, Default)]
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
}

#[derive(Debug, Default)]
pub struct Found {
    pub ids: Vec<JobId>,
    /// The number of matches on all pages.
    pub total: usize,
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
        !self.is_removed
            && search.uid.is_none_or(|uid| uid == self.uid)
            && self.is(search.kind)
            && search.user.as_ref().is_none_or(|user| *user == *self.user)
            && search.array.is_none_or(|array| self.array == Some(array))
            && !(search.without_tasks && self.array.is_some())
            && search.ended_since.is_none_or(|since| self.ended >= Some(since.as_second()))
            && search.clusters.as_ref().is_none_or(is_on)
            && search.viewer.as_ref().is_none_or(sees)
    }

    /// Returns the entry's sort key. The key of a text holds only its first 16 bytes.
    fn rank(&self, sort: Sort) -> u128 {
        let of_text = |text: &str| {
            let bytes = text.bytes().chain(std::iter::repeat(0)).take(16);
            bytes.fold(0, |rank, byte| rank << 8 | u128::from(byte))
        };
        let of_time = |time: Option<i64>| {
            time.map_or(0, |second| u128::from(second.max(0).unsigned_abs()) + 1)
        };
        let first = match sort {
            Sort::Name => return of_text(&self.words),
            Sort::User => return of_text(&self.user),
            Sort::Cluster => return of_text(&self.clusters),
            Sort::Id => 0,
            Sort::State => self.state as u128,
            Sort::Started => of_time(self.started),
            Sort::Ended => of_time(self.ended),
        };
        first << 64 | u128::from(self.id.0)
    }

    /// Orders two entries that have the same rank.
    fn compare(&self, other: &Self, sort: Sort) -> Ordering {
        let first = match sort {
            Sort::User => self.user.cmp(&other.user),
            Sort::Cluster => self.clusters.cmp(&other.clusters),
            _ => self.words.cmp(&other.words),
        };
        first.then(self.id.cmp(&other.id))
    }
}

impl JobIndex {
    fn share(&mut self, text: &str) -> Arc<str> {
        self.shared.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.shared.insert(Arc::clone(&text));
            text
        })
    }

    pub fn put(&mut self, job: &Job) {
        if job.unlisted {
            return self.remove(job.id);
        }
        let clusters = match job.cluster.is_empty() {
            true => scope::viable(job).join("/"),
            false => job.cluster.clone(),
        };
        let native = job.native_id().map(|id| format!("{}:{id}", job.cluster)).unwrap_or_default();
        let has_two_ids = job.array_id().is_some() || job.label() != job.id.to_string();
        let own = if has_two_ids { job.id.to_string() } else { String::new() };
        let exposed_on = Vec::from_iter(BTreeSet::from_iter(scope::exposed_on(job))).join("/");
        let entry = Entry {
            id: job.id,
            uid: job.owner.uid,
            user: self.share(&job.owner.name),
            words: format!("{:.200}\0{}\0{native}\0{own}", job.name, job.label())
                .to_lowercase()
                .into(),
            clusters: self.share(&clusters),
            exposed_on: self.share(&exposed_on),
            state: job.state,
            is_stale: job.stale.is_some(),
            is_removed: false,
            array: job.array_id(),
            started: job.started_at.map(Timestamp::as_second),
            ended: job.ended_at.map(Timestamp::as_second),
        };
        let place = self.entries.partition_point(|entry| entry.id < job.id);
        match self.entries.get_mut(place).filter(|entry| entry.id == job.id) {
            Some(old) => *old = entry,
            None => self.entries.insert(place, entry),
        }
    }

    pub fn remove(&mut self, id: JobId) {
        let place = self.entries.binary_search_by_key(&id, |entry| entry.id);
        if let Some(entry) = place.ok().and_then(|place| self.entries.get_mut(place)) {
            entry.is_removed = true;
            self.removals += 1;
        }
        if self.removals > self.entries.len() / 4 {
            self.entries.retain(|entry| !entry.is_removed);
            self.removals = 0;
        }
    }

    pub fn search(&self, search: &Search) -> Found {
        let text = search.text.trim().to_lowercase();
        let finder = Finder::new(&text);
        let has_text =
            |entry: &Entry| text.is_empty() || finder.find(entry.words.as_bytes()).is_some();
        let passing = self.entries.iter().filter(|entry| entry.passes(search) && has_text(entry));
        let mut found: Vec<_> = passing.map(|entry| (entry.rank(search.sort), entry)).collect();
        let total = found.len();
        let order = |a: &(u128, &Entry), b: &(u128, &Entry)| {
            let (a, b) = if search.ascending { (a, b) } else { (b, a) };
            a.0.cmp(&b.0).then_with(|| a.1.compare(b.1, search.sort))
        };
        // Only the page itself is sorted.
        let end = search.skip.saturating_add(search.take);
        if end < found.len() {
            found.select_nth_unstable_by(end, order);
            found.truncate(end);
        }
        if search.skip < found.len() {
            found.select_nth_unstable_by(search.skip, order);
        }
        let page = found.get_mut(search.skip..).unwrap_or_default();
        page.sort_unstable_by(order);
        Found { ids: page.iter().map(|ranked| ranked.1.id).collect(), total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Owner;

    fn job_index() -> JobIndex {
        let mut job_index = JobIndex::default();
        for id in 1..=1000 {
            job_index.put(&Job {
                id: JobId(id),
                name: format!("Run-{:03}", id * 7919 % 1000),
                owner: Owner { uid: id as u32 % 2, name: format!("user{}", id % 2) },
                cluster: ["alpha", "alpha2"][id as usize % 2].to_owned(),
                state: State::ALL[id as usize % 13],
                unlisted: id == 1000,
                ..Job::default()
            });
        }
        job_index
    }

    #[test]
    fn pages_hold_every_listed_job_once_and_in_order() {
        let job_index = job_index();
        let page = |skip| {
            let search =
                Search { sort: Sort::Name, ascending: true, skip, take: 37, ..Search::default() };
            job_index.search(&search).ids
        };
        let names: Vec<u64> =
            (0..1100).step_by(37).flat_map(page).map(|id| id.0 * 7919 % 1000).collect();
        assert_eq!(names, (1..1000).collect::<Vec<_>>());
    }

    #[test]
    fn removed_job_is_found_no_more_unless_it_is_put_back() {
        let mut job_index = job_index();
        (1..=600).for_each(|id| job_index.remove(JobId(id)));
        for id in [600, 7] {
            job_index.put(&Job { id: JobId(id), ..Job::default() });
        }
        let found = job_index.search(&Search { ascending: true, take: 3, ..Search::default() });
        assert_eq!((found.total, found.ids), (401, [7, 600, 601].map(JobId).into()));
    }

    #[test]
    fn filters_take_whole_names_and_the_text_any_part_in_any_case() {
        let total = |search: Search| job_index().search(&search).total;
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

//! A few facts of every job, by which 100,000 of them are searched, sorted and paged in one scan.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Job, JobId, State, scope};

struct Entry {
    id: JobId,
    uid: u32,
    user: Arc<str>,
    /// Its name and then its ids, in lower case and parted by NUL.
    words: Box<str>,
    /// Where it is or may go, parted by `/`, which no file's name holds.
    clusters: Arc<str>,
    state: State,
    is_stale: bool,
    array: Option<JobId>,
    /// In seconds.
    started: Option<i64>,
    ended: Option<i64>,
}

#[derive(Default)]
pub struct Catalogue {
    entries: BTreeMap<JobId, Entry>,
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
    /// It ended otherwise than its owner meant.
    Unsuccessful,
    Stale,
    In(State),
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub clusters: Option<Vec<String>>,
    pub kind: Kind,
    /// Part of a name or of an id, in any case.
    pub text: String,
    /// Only this array's tasks.
    pub array: Option<JobId>,
    /// An array stands for its tasks.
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
    /// On all pages.
    pub total: usize,
}

impl Entry {
    fn is(&self, kind: Kind) -> bool {
        match kind {
            Kind::Any => true,
            Kind::Unfinished => !self.state.is_final(),
            Kind::Waiting => self.state.is_waiting(),
            Kind::Finished => self.state.is_final(),
            Kind::Unsuccessful => {
                self.state.is_final() && !matches!(self.state, State::Completed | State::Cancelled)
            }
            Kind::Stale => self.is_stale,
            Kind::In(state) => self.state == state,
        }
    }

    fn passes(&self, search: &Search) -> bool {
        let is_on = |names: &Vec<String>| {
            self.clusters.split('/').any(|own| names.iter().any(|name| name == own))
        };
        search.uid.is_none_or(|uid| uid == self.uid)
            && self.is(search.kind)
            && search.user.as_ref().is_none_or(|user| *user == *self.user)
            && search.array.is_none_or(|array| self.array == Some(array))
            && !(search.without_tasks && self.array.is_some())
            && search.ended_since.is_none_or(|since| self.ended >= Some(since.as_second()))
            && search.clusters.as_ref().is_none_or(is_on)
    }

    fn compare(&self, other: &Self, sort: Sort) -> Ordering {
        let first = match sort {
            Sort::Id => Ordering::Equal,
            Sort::Name => self.words.cmp(&other.words),
            Sort::User => self.user.cmp(&other.user),
            Sort::State => self.state.cmp(&other.state),
            Sort::Cluster => self.clusters.cmp(&other.clusters),
            Sort::Started => self.started.cmp(&other.started),
            Sort::Ended => self.ended.cmp(&other.ended),
        };
        first.then(self.id.cmp(&other.id))
    }
}

impl Catalogue {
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
        let own = job.array_id.map(|_| job.id.to_string()).unwrap_or_default();
        let entry = Entry {
            id: job.id,
            uid: job.owner.uid,
            user: self.share(&job.owner.name),
            words: format!("{:.200}\0{}\0{native}\0{own}", job.name, job.label())
                .to_lowercase()
                .into(),
            clusters: self.share(&clusters),
            state: job.state,
            is_stale: job.stale.is_some(),
            array: job.array_id,
            started: job.started_at.map(Timestamp::as_second),
            ended: job.ended_at.map(Timestamp::as_second),
        };
        self.entries.insert(job.id, entry);
    }

    pub fn remove(&mut self, id: JobId) {
        self.entries.remove(&id);
    }

    pub fn search(&self, search: &Search) -> Found {
        let text = search.text.trim().to_lowercase();
        let passes =
            |it: &&Entry| it.passes(search) && (text.is_empty() || it.words.contains(&text));
        let mut found: Vec<&Entry> = self.entries.values().filter(passes).collect();
        let total = found.len();
        let order = |a: &&Entry, b: &&Entry| match search.ascending {
            true => a.compare(b, search.sort),
            false => b.compare(a, search.sort),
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
        Found { ids: page.iter().map(|it| it.id).collect(), total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Owner;

    fn catalogue() -> Catalogue {
        let mut catalogue = Catalogue::default();
        for id in 1..=1000 {
            catalogue.put(&Job {
                id: JobId(id),
                name: format!("Run-{:03}", id * 7919 % 1000),
                owner: Owner { uid: id as u32 % 2, name: format!("user{}", id % 2) },
                cluster: ["alpha", "alpha2"][id as usize % 2].to_owned(),
                state: State::ALL[id as usize % 13],
                unlisted: id == 1000,
                ..Job::default()
            });
        }
        catalogue
    }

    #[test]
    fn pages_hold_every_listed_job_once_and_in_order() {
        let catalogue = catalogue();
        let page = |skip| {
            let search =
                Search { sort: Sort::Name, ascending: true, skip, take: 37, ..Search::default() };
            catalogue.search(&search).ids
        };
        let names: Vec<u64> =
            (0..1100).step_by(37).flat_map(page).map(|id| id.0 * 7919 % 1000).collect();
        assert_eq!(names, (1..1000).collect::<Vec<_>>());
    }

    #[test]
    fn filters_take_whole_names_and_the_text_any_part_in_any_case() {
        let total = |search: Search| catalogue().search(&search).total;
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

//! The clusters as the router sees them: all that it reads, and none of it asked for on the spot.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Load, NameMap, RuledOut, Start, fit};
use crate::layout::ClusterLayout;
use crate::text::suggestion;
use crate::{Job, Resources};

pub type ClusterSnapshots<'a> = BTreeMap<&'a str, ClusterSnapshot<'a>>;

pub struct ClusterSnapshot<'a> {
    pub name_map: &'a NameMap,
    /// Copies can share a gate only where this is equal: the storage's label, and the spool.
    pub gate: (Option<&'a str>, Option<&'a str>),
    pub unavailability: Option<Unavailability>,
    pub news: Freshness,
    pub load: Option<&'a mut Load>,
    /// If it stands for a native federation, the other members' layouts.
    pub siblings: Vec<Arc<ClusterLayout>>,
}

/// Why a cluster gets no copy for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unavailability {
    Unheard,
    Silent { why: String, since: Timestamp },
    Drained(String),
    SetAside(String),
    Removed,
}

/// How recent a cluster's load is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Fresh,
    Old,
    /// The router waits for a newer one.
    Wanted,
    /// It has waited for long enough.
    Overdue,
}

/// A clause that follows the cluster's name.
impl fmt::Display for Unavailability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unheard => write!(f, "has not answered yet"),
            Self::Silent { why, .. } => write!(f, "is not answering: {why}"),
            Self::Drained(why) => write!(f, "is drained: {why}"),
            Self::SetAside(why) => write!(f, "is set aside: {why}"),
            Self::Removed => write!(f, "is no longer configured"),
        }
    }
}

impl ClusterSnapshot<'_> {
    /// Asks for a newer load if this one is too old to choose by. Returns whether to wait for it.
    pub fn want_news(&mut self) -> bool {
        let waits = matches!(self.news, Freshness::Old | Freshness::Wanted)
            && !matches!(self.unavailability, Some(Unavailability::Silent { .. }));
        if waits {
            self.news = Freshness::Wanted;
        }
        waits
    }

    /// Why the cluster can never run such a job. One that cannot be asked is not judged.
    pub fn objection(&self, cluster: &str, asked: &Resources) -> Option<RuledOut> {
        let silent = matches!(self.unavailability, Some(Unavailability::Silent { .. }));
        let load = self.load.as_ref().filter(|_| !silent && self.news != Freshness::Overdue)?;
        let judge = |asked: &Resources| {
            let sibling_can =
                self.siblings.iter().any(|layout| fit::partitions(asked, layout).is_ok());
            fit::partitions(asked, &load.layout).err().filter(|_| !sibling_can)
        };
        let mut objection = judge(&self.name_map.resources(asked))?;
        let bare = NameMap { defaults: Resources::default(), ..self.name_map.clone() };
        if judge(&bare.resources(asked)).is_none() {
            objection.place = self.name_map.options.first().map(|option| option.place.clone());
        }
        let mapped = self.name_map.partitions.keys().map(String::as_str);
        let unknown = asked.partition.as_deref().filter(|name| {
            !self.name_map.partitions.contains_key(*name)
                && load.layout.partitions.iter().all(|it| it.name != *name)
        });
        if let Some((name, hint)) = unknown.zip(objection.hint.as_mut()) {
            hint.insert_str(0, &suggestion(name, mapped));
        }
        Some(RuledOut { cluster: cluster.to_owned(), ..objection })
    }

    /// The limit that the job is past, if it is let through only for its QOS or reservation.
    pub fn lifted_limit(&self, asked: &Resources) -> Option<String> {
        let (asked, layout) = (self.name_map.resources(asked), &self.load.as_ref()?.layout);
        let plain = Resources { has_qos: false, has_reservation: false, ..asked.clone() };
        fit::partitions(&asked, layout)
            .ok()
            .and(fit::partitions(&plain, layout).err())
            .map(|it| it.in_full())
    }

    pub fn start(&self, asked: &Resources, now: Timestamp) -> Start {
        match self.load.as_ref().filter(|_| self.news != Freshness::Overdue) {
            Some(load) => match load.start(&self.name_map.resources(asked), now) {
                Start::Blocked(_) if !self.siblings.is_empty() => Start::Unknown,
                start => start,
            },
            None => Start::Unknown,
        }
    }

    pub(super) fn starts_at_once(&self, asked: &Resources, now: Timestamp) -> bool {
        self.unavailability.is_none()
            && self.load.as_ref().is_some_and(|load| load.has_idle_cpus_for(asked))
            && matches!(self.start(asked, now), Start::Now { .. })
    }

    pub(super) fn book(&mut self, name: &str, job: &Job, now: Timestamp) {
        if let Some(load) = self.load.as_mut().filter(|_| !job.hold) {
            load.book(&self.name_map.resources(job.routing.resources_on(name)), now);
            load.raced += u32::from(job.routing.is_race());
        }
    }
}

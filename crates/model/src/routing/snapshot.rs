//! The clusters as the router sees them. The router reads nothing else, and never asks a scheduler.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::load::{UNLIMITED_SECONDS, time_limit};
use super::{Drain, Load, NameMap, RuledOut, Start, fit};
use crate::layout::ClusterLayout;
use crate::text::{span, suggestion};
use crate::{Job, Resources, TimeLimit};

pub type ClusterSnapshots<'a> = BTreeMap<&'a str, ClusterSnapshot<'a>>;

pub struct ClusterSnapshot<'a> {
    pub name_map: &'a NameMap,
    /// The storage's label and the spool. Attempts can share a gate only on clusters where both are
    /// equal.
    pub gate_storage: (Option<&'a str>, Option<&'a str>),
    /// Why the cluster takes no job at all.
    pub unavailability: Option<Unavailability>,
    /// The first drain that has not begun.
    pub next_drain: Option<&'a Drain>,
    pub freshness: Freshness,
    pub load: Option<&'a mut Load>,
    /// The other members' layouts, if the cluster stands for a native federation.
    pub siblings: Vec<Arc<ClusterLayout>>,
}

/// Why a cluster gets no attempt for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unavailability {
    NotPolledYet,
    Unreachable {
        why: String,
        since: Timestamp,
    },
    Drained(Drain),
    /// A job with this time limit, in seconds, could still be running when the drain begins.
    DrainAhead {
        drain: Drain,
        limit: Option<i64>,
    },
    Quarantined(String),
    Removed,
}

/// How recent a cluster's load is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Fresh,
    Old,
    /// The router waits for a newer load.
    Wanted,
    /// The router has waited long enough for a newer load.
    Overdue,
}

/// A clause that follows the cluster's name.
impl fmt::Display for Unavailability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotPolledYet => write!(f, "has not answered yet"),
            Self::Unreachable { why, .. } => write!(f, "is not answering: {why}"),
            Self::Drained(drain) => write!(f, "is drained{}: {}", drain.end_clause(), drain.reason),
            Self::DrainAhead { drain, limit: Some(limit) } => write!(
                f,
                "{}, and the job's time limit of {} reaches into that",
                drain.announcement(),
                span(limit.unsigned_abs())
            ),
            Self::DrainAhead { drain, limit: None } => {
                write!(f, "{}, and the job has no time limit", drain.announcement())
            }
            Self::Quarantined(why) => write!(f, "is quarantined: {why}"),
            Self::Removed => write!(f, "is no longer configured"),
        }
    }
}

impl ClusterSnapshot<'_> {
    /// Returns why the cluster takes no such job for now.
    pub fn unavailability_for(&self, asked: &Resources, now: Timestamp) -> Option<Unavailability> {
        self.unavailability.clone().or_else(|| self.drain_ahead(asked, now))
    }

    /// Returns an objection if such a job could still be running when the next drain begins.
    pub fn drain_ahead(&self, asked: &Resources, now: Timestamp) -> Option<Unavailability> {
        let drain = self.next_drain?;
        let asked = self.name_map.resources(asked);
        let has_own_limit = matches!(asked.time_limit, Some(TimeLimit::Minutes(_)));
        let limit = match &self.load {
            Some(load) => time_limit(&asked, &load.layout),
            // The limit is a partition's, and the partitions are about to be known.
            None if !has_own_limit && self.freshness != Freshness::Overdue => {
                return Some(Unavailability::NotPolledYet);
            }
            None => time_limit(&asked, &ClusterLayout::default()),
        };
        // If no limit meant for ever, a drain next year would close a cluster that sets no limits.
        let left = drain.from?.duration_since(now).as_secs();
        (left < limit.unwrap_or(UNLIMITED_SECONDS))
            .then(|| Unavailability::DrainAhead { drain: drain.clone(), limit })
    }

    /// Asks for a newer load if this one is too old to choose by. Returns whether to wait for the
    /// new one.
    pub fn request_refresh(&mut self) -> bool {
        let waits = matches!(self.freshness, Freshness::Old | Freshness::Wanted)
            && !matches!(self.unavailability, Some(Unavailability::Unreachable { .. }));
        if waits {
            self.freshness = Freshness::Wanted;
        }
        waits
    }

    /// Returns why the cluster can never run such a job. An unreachable cluster is not judged.
    pub fn objection(&self, cluster: &str, asked: &Resources) -> Option<RuledOut> {
        let unreachable = matches!(self.unavailability, Some(Unavailability::Unreachable { .. }));
        let load =
            self.load.as_ref().filter(|_| !unreachable && self.freshness != Freshness::Overdue)?;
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
                && load.layout.partitions.iter().all(|partition| partition.name != *name)
        });
        if let Some((name, hint)) = unknown.zip(objection.hint.as_mut()) {
            hint.insert_str(0, &suggestion(name, mapped));
        }
        Some(RuledOut { cluster: cluster.to_owned(), ..objection })
    }

    /// Returns the limit that the job exceeds, if only its QOS or reservation lets the job through.
    pub fn lifted_limit(&self, asked: &Resources) -> Option<String> {
        let asked = self.name_map.resources(asked);
        let layout = &self.load.as_ref()?.layout;
        let plain = Resources { has_qos: false, has_reservation: false, ..asked.clone() };
        fit::partitions(&asked, layout)
            .ok()
            .and(fit::partitions(&plain, layout).err())
            .map(|objection| objection.in_full())
    }

    pub fn start(&self, asked: &Resources, now: Timestamp) -> Start {
        match self.load.as_ref().filter(|_| self.freshness != Freshness::Overdue) {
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
            && self.drain_ahead(asked, now).is_none()
            && matches!(self.start(asked, now), Start::Now { .. })
    }

    pub(super) fn book(&mut self, name: &str, job: &Job, now: Timestamp) {
        if let Some(load) = self.load.as_mut().filter(|_| !job.hold) {
            load.book(&self.name_map.resources(job.routing.resources_on(name)), now);
            load.raced += u32::from(job.routing.is_race());
        }
    }
}

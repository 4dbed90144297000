//! The choice of one cluster among a job's candidates.

use jiff::Timestamp;

use super::{CandidateStatus, ClusterSnapshots, Freshness, Route, Routing, Start, Unavailability};
use crate::text::roughly;

pub(super) enum Choice {
    Cluster {
        name: String,
        start: Start,
        statuses: Vec<CandidateStatus>,
    },
    /// The loads are too old to choose by, and newer ones have been asked for.
    Later,
    /// Each candidate, and why that candidate takes no attempt for now.
    Nowhere(Vec<(String, Unavailability)>),
}

/// Returns why the cluster takes no attempt of the job for now.
pub(super) fn unavailability(
    routing: &Routing,
    snapshots: &ClusterSnapshots<'_>,
    name: &str,
    now: Timestamp,
) -> Option<Unavailability> {
    snapshots.get(name).map_or(Some(Unavailability::Removed), |snapshot| {
        snapshot.unavailability_for(routing.resources_on(name), now)
    })
}

fn candidate_status(name: &str, start: &Start) -> CandidateStatus {
    let description = match start {
        Start::Now { .. } => "had room to start it at once".to_owned(),
        Start::Later { seconds } => {
            format!("had no room, for {} by the time limits", roughly(*seconds))
        }
        Start::Unknown => "gave no estimate".to_owned(),
        Start::Blocked(why) => why.clone(),
    };
    CandidateStatus {
        cluster: name.to_owned(),
        description,
        blocked: matches!(start, Start::Blocked(_)),
    }
}

impl Route {
    /// Returns the cluster that this route picks, given when each cluster would start the job.
    pub fn pick<T>(self, open: &[T], start: impl Fn(&T) -> &Start) -> Option<&T> {
        match self {
            Self::FirstFit => {
                (open.iter().find(|cluster| matches!(start(cluster), Start::Now { .. })))
                    .or(open.iter().rfind(|cluster| !matches!(start(cluster), Start::Blocked(_))))
                    .or(open.last())
            }
            Self::Earliest | Self::Race => open.iter().min_by_key(|cluster| start(*cluster)),
        }
    }
}

/// Chooses among `names`, which are candidates of the job's.
pub(super) fn choose(
    routing: &Routing,
    names: &[&String],
    snapshots: &mut ClusterSnapshots<'_>,
    now: Timestamp,
) -> Choice {
    let may_open = |name: &&&String| {
        matches!(
            unavailability(routing, snapshots, name, now),
            None | Some(Unavailability::NotPolledYet)
        )
    };
    let in_question: Vec<&&String> = names.iter().filter(may_open).collect();
    let mut waits = false;
    for name in in_question.iter().filter(|_| in_question.len() > 1) {
        waits |=
            snapshots.get_mut(name.as_str()).is_some_and(|snapshot| snapshot.request_refresh());
    }
    if waits {
        return Choice::Later;
    }

    let mut open = Vec::new();
    let mut closed = Vec::new();
    let mut statuses = Vec::new();
    for name in names {
        match (unavailability(routing, snapshots, name, now), snapshots.get(name.as_str())) {
            (None, Some(snapshot)) => {
                let start = snapshot.start(routing.resources_on(name), now);
                statuses.push(candidate_status(name, &start));
                // The longer ago a cluster failed the job, the sooner that cluster is tried again.
                let deprioritized =
                    routing.deprioritized.iter().position(|deprioritized| deprioritized == *name);
                open.push((
                    (deprioritized, snapshot.freshness == Freshness::Overdue && names.len() > 1),
                    *name,
                    start,
                ));
            }
            (unavailability, _) => {
                let unavailability = unavailability.unwrap_or(Unavailability::Removed);
                statuses.push(CandidateStatus {
                    cluster: (*name).clone(),
                    description: unavailability.to_string(),
                    blocked: false,
                });
                closed.push(((*name).clone(), unavailability));
            }
        }
    }
    let least_doubt = open.iter().map(|(doubt, ..)| *doubt).min();
    open.retain(|(doubt, ..)| Some(*doubt) == least_doubt);
    match routing.route.pick(&open, |(.., start)| start) {
        Some((_, name, start)) => {
            Choice::Cluster { name: (*name).clone(), start: start.clone(), statuses }
        }
        None => Choice::Nowhere(closed),
    }
}

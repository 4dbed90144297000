//! Where a job may go, and where it does.
//!
//! The router only sets a job's targets and marks its copies unwanted. The dispatchers and the
//! reconcilers carry that out through the gate, so a wrong choice can cost time and nothing else.

mod choose;
mod constraint;
pub mod fit;
mod load;
mod name_map;
mod shape;
mod snapshot;
mod steer;

use std::collections::BTreeMap;
use std::fmt;

pub use constraint::admits;
use jiff::Timestamp;
pub use load::{Load, Start};
pub use name_map::NameMap;
use serde::{Deserialize, Serialize};
pub use shape::Shape;
pub use snapshot::{ClusterSnapshot, ClusterSnapshots, Freshness, Unavailability};
pub use steer::{Policy, is_placed, patience, steer};

use crate::order::{JobAction, OrderError};
use crate::{Event, Job, Problem, Request, Resources, State, array};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    #[serde(alias = "first_fit")]
    FirstFit,
    #[default]
    Earliest,
    Race,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::FirstFit, Self::Earliest, Self::Race];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::FirstFit => "first-fit",
            Self::Earliest => "earliest",
            Self::Race => "race",
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Routing {
    pub route: Route,
    /// What gave it its clusters, such as "-M prod".
    pub source: String,
    pub resources: Resources,
    /// The clusters on which it asks for other ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variants: BTreeMap<String, Resources>,
    /// Where it may still run, in order.
    pub candidates: Vec<String>,
    pub ruled_out: Vec<RuledOut>,
    /// The members of each candidate that stands for a native federation.
    pub members: BTreeMap<String, Vec<String>>,
    /// Those of them that it has been taken off.
    #[serde(rename = "barred")]
    pub excluded: Vec<String>,
    /// The candidates that do not see the files of the place that it was submitted from.
    #[serde(rename = "abroad")]
    pub needs_staging: Vec<String>,
    /// The host of that place, if that is reached by SSH.
    pub origin_host: Option<String>,
    /// The candidates from before a move, which stand again if the new ones reject it.
    pub fallback: Vec<String>,
    /// Those that moves have taken from it.
    pub former: Vec<String>,
    /// Candidates that have just let it down, and are tried last.
    #[serde(rename = "shunned")]
    pub deprioritized: Vec<String>,
    /// Candidates that have failed it once at its start. A second time rules them out.
    #[serde(rename = "stumbled")]
    pub failed_launch_on: Vec<String>,
    /// The clusters that are to get a copy.
    pub targets: Vec<String>,
    /// How each candidate stood when it was last routed.
    #[serde(rename = "standings")]
    pub statuses: Vec<CandidateStatus>,
    /// It was routed in the belief that it would start at once.
    pub expected_at_once: bool,
    pub moves: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CandidateStatus {
    pub cluster: String,
    /// A clause that follows the cluster's name.
    pub was: String,
    /// It could start nothing like this job for now.
    pub blocked: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuledOut {
    pub cluster: String,
    /// What the job asks for that the cluster lacks.
    pub asks: Option<String>,
    pub why: String,
    pub hint: Option<String>,
    /// The option or file that is the cause.
    pub place: Option<String>,
}

impl RuledOut {
    pub fn new(cluster: &str, why: impl fmt::Display) -> Self {
        Self { cluster: cluster.to_owned(), why: why.to_string(), ..Self::default() }
    }

    pub fn because(cluster: &str, Problem { message, place, hint, .. }: Problem) -> Self {
        Self { hint: Some(hint), place, ..Self::new(cluster, message) }
    }

    /// Whether the cluster will not have such a job, as opposed to this one having left it.
    pub(crate) fn is_refusal(&self) -> bool {
        self.hint.is_some()
    }

    /// The reason, with what was asked for.
    pub fn in_full(&self) -> String {
        match &self.asks {
            Some(asks) => format!("{}, and the job asks for {asks}", self.why),
            None => self.why.clone(),
        }
    }
}

/// The error for a job that can run nowhere.
pub fn refusal(ruled_out: &[RuledOut]) -> Problem {
    let asks = ruled_out.iter().rev().find_map(|it| it.asks.as_ref());
    let shared =
        asks.filter(|_| ruled_out.iter().all(|it| it.asks.is_none() || it.asks.as_ref() == asks));
    let message = shared.map(|asks| format!(": it asks for {asks}")).unwrap_or_default();
    let width = ruled_out.iter().map(|it| it.cluster.chars().count()).max().unwrap_or(0);
    let line = |it: &RuledOut| {
        format!(
            "{:width$}  {}",
            it.cluster,
            if shared.is_some() { it.why.clone() } else { it.in_full() }
        )
    };
    // Those that were ruled out last came nearest to running it.
    let nearest = ruled_out.iter().rev().find(|it| it.hint.is_some());
    let hint = nearest.and_then(|it| it.hint.as_deref()).unwrap_or("correct the job's options");
    Problem {
        details: ruled_out.iter().map(line).collect(),
        place: nearest.and_then(|it| it.place.clone()),
        ..Problem::new(format!("no cluster can run this job{message}"), hint)
    }
}

impl Routing {
    pub fn ask_for(&mut self, request: &Request) {
        let each = request.variants.iter().filter(|(_, it)| it.resources != request.resources);
        self.variants = each.map(|(name, it)| (name.clone(), it.resources.clone())).collect();
        self.resources = request.resources.clone();
    }

    pub fn resources_on(&self, cluster: &str) -> &Resources {
        self.variants.get(cluster).unwrap_or(&self.resources)
    }

    /// The cluster of a job that has no copy: its one candidate, or none.
    pub fn only_candidate(&self) -> String {
        if let [only] = &self.candidates[..] { only.clone() } else { String::new() }
    }

    /// Whether its copies are made to compete.
    pub fn is_race(&self) -> bool {
        self.route == Route::Race && self.candidates.len() > 1
    }

    pub(crate) fn has_other_than(&self, cluster: &str) -> bool {
        self.candidates.iter().any(|name| name != cluster)
    }

    pub(crate) fn deprioritize(&mut self, cluster: &str) {
        self.deprioritized.retain(|name| name != cluster);
        self.deprioritized.push(cluster.to_owned());
    }

    /// Goes back to the candidates from before a move, if there was one.
    pub(crate) fn fall_back(&mut self) {
        if !self.fallback.is_empty() {
            self.candidates = std::mem::take(&mut self.fallback);
            self.targets.clear();
        }
    }
}

impl Job {
    pub(crate) fn rule_out(&mut self, ruled_out: RuledOut) {
        let routing = &mut self.routing;
        for names in [&mut routing.candidates, &mut routing.targets, &mut routing.fallback] {
            names.retain(|name| *name != ruled_out.cluster);
        }
        routing.ruled_out.retain(|earlier| earlier.cluster != ruled_out.cluster);
        routing.ruled_out.push(ruled_out);
        if self.active_attempt().is_none() && self.routing.targets.is_empty() {
            self.cluster = self.routing.only_candidate();
        }
    }

    pub(crate) fn give_up_attempt_on(&mut self, cluster: &str, why: &str) {
        for attempt in self
            .attempts
            .iter_mut()
            .filter(|attempt| !attempt.withdrawn && attempt.submitted_to == cluster)
        {
            attempt.unwanted.get_or_insert_with(|| why.to_owned());
        }
    }

    /// Rules a cluster out for a job that has no copy there, and ends the job if it was the last.
    pub(crate) fn lose_candidate(&mut self, ruled_out: RuledOut, now: Timestamp) -> Vec<Event> {
        let (cluster, why) = (ruled_out.cluster.clone(), ruled_out.in_full());
        self.rule_out(ruled_out);
        if self.routing.candidates.is_empty() && !self.routing.fallback.is_empty() {
            self.routing.fall_back();
            self.order_refused = Some(format!("{cluster} {why}"));
        }
        if !self.routing.candidates.is_empty() {
            return vec![Event::note(now, format!("ruled out: {cluster} {why}"))];
        }
        // Every user sees the reason, and an app's earlier ones can quote the values of its form.
        let told =
            self.routing.ruled_out.iter().filter(|it| self.app.is_none() || it.cluster == cluster);
        let each = told.map(|it| format!("{} {}", it.cluster, it.in_full()));
        let reason = each.collect::<Vec<_>>().join("; ");
        // A requeue tries this one again.
        self.routing.candidates.push(cluster.clone());
        (self.rejected, self.order, self.cluster) = (true, None, cluster);
        self.enter(State::Failed, Some(reason), now).into_iter().collect()
    }
}

/// Gives a waiting job other clusters, by its owner's order. `to` has what was made of them.
pub fn move_to(
    job: &mut Job,
    to: &Routing,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, OrderError> {
    let state = job.own_state();
    match job.ordered() {
        _ if job.is_adopted() => return Err(OrderError::Adopted(job.submitted_to.clone())),
        _ if !state.is_waiting() => return Err(OrderError::NotWaiting(state)),
        Some(JobAction::Cancel) => return Err(OrderError::BeingCancelled),
        Some(JobAction::Requeue) => return Err(OrderError::BeingRequeued),
        // It had ended when its new clusters were chosen.
        _ if to.candidates.is_empty() => return Err(OrderError::BeingRequeued),
        Some(JobAction::Hold | JobAction::Release) | None => {}
    }
    let why = format!("{by} moved it to {}", to.candidates.join(", "));
    for attempt in job
        .attempts
        .iter_mut()
        .filter(|it| !it.withdrawn && !to.candidates.contains(&it.submitted_to))
    {
        attempt.unwanted = Some(why.clone());
    }
    let stays = is_placed(job);
    let routing = &mut job.routing;
    let before = std::mem::replace(&mut routing.candidates, to.candidates.clone());
    routing.former.retain(|name| !before.contains(name));
    routing.former.extend(before.iter().cloned());
    routing.fallback = if stays { Vec::new() } else { before };
    routing.ruled_out.retain(|it| !to.candidates.contains(&it.cluster));
    routing.members.extend(to.members.clone());
    routing.excluded.retain(|name| to.members.values().flatten().all(|member| member != name));
    routing.needs_staging.extend(to.needs_staging.iter().cloned());
    routing.source = format!("{by}'s move with {}", to.source);
    (routing.targets, routing.deprioritized, routing.statuses) = Default::default();
    (job.order_refused, job.not_before, job.dispatch_retries) = (None, None, 0);
    if job.active_attempt().is_none() {
        job.cluster = job.routing.only_candidate();
    }
    Ok([Event::note(now, why)].into_iter().chain(array::sum_up(job, now)).collect())
}

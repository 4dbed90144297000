//! Which clusters a job may go to, and which of them it does go to.
//!
//! The router only sets a job's targets and marks attempts as unwanted. The dispatchers and the
//! reconcilers carry that out through the gate, so a wrong choice can cost time and nothing else.

mod choose;
mod constraint;
mod drain;
pub mod fit;
mod load;
mod name_map;
mod place;
mod shape;
mod snapshot;

use std::collections::BTreeMap;
use std::fmt;

pub use constraint::admits;
pub use drain::{Drain, Drains};
use jiff::Timestamp;
pub use load::{Load, Start};
pub use name_map::NameMap;
pub use place::{Policy, is_placed, move_delay, place};
use serde::{Deserialize, Serialize};
pub use shape::Shape;
pub use snapshot::{ClusterSnapshot, ClusterSnapshots, Freshness, Unavailability};

use crate::control::{ControlError, JobAction};
use crate::{Event, EventKind, Job, Problem, Request, Resources, State, array};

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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routing {
    pub route: Route,
    /// What gave the job its clusters, such as "-M prod".
    pub source: String,
    pub resources: Resources,
    /// The job's resources on each cluster where they differ from `resources`.
    pub variants: BTreeMap<String, Resources>,
    /// The clusters where the job may still run, in order of preference.
    pub candidates: Vec<String>,
    pub ruled_out: Vec<RuledOut>,
    /// The members of each candidate that stands for a native federation.
    pub members: BTreeMap<String, Vec<String>>,
    /// The federation members that the job has been taken off.
    pub excluded: Vec<String>,
    /// The candidates that do not see the files of the place that the job was submitted from.
    pub needs_staging: Vec<String>,
    /// The host that the job was submitted from, if that host is reached by SSH.
    pub origin_host: Option<String>,
    /// The candidates from before a move, which apply again if the new candidates reject the job.
    pub fallback: Vec<String>,
    /// The candidates that moves have taken from the job.
    pub former: Vec<String>,
    /// The candidates where a submit or a launch has just failed. They are tried last.
    pub deprioritized: Vec<String>,
    /// The candidates where one launch has failed. A second failure rules a candidate out.
    pub failed_launch_on: Vec<String>,
    /// The clusters that are to get an attempt.
    pub targets: Vec<String>,
    /// The task's first attempt is to be submitted together with those of all its siblings.
    pub with_whole_array: bool,
    /// The status of each candidate when the job was last routed.
    pub statuses: Vec<CandidateStatus>,
    /// The job was routed in the belief that it would start at once.
    pub expected_at_once: bool,
    pub moves: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CandidateStatus {
    pub cluster: String,
    /// A clause that follows the cluster's name.
    pub description: String,
    /// The cluster could start nothing like this job for now.
    pub blocked: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

    /// Whether the cluster refuses such a job, as opposed to the job having left the cluster.
    pub(crate) fn is_refusal(&self) -> bool {
        self.hint.is_some()
    }

    /// Returns the reason, together with what the job asked for.
    pub fn in_full(&self) -> String {
        match &self.asks {
            Some(asks) => format!("{}, and the job asks for {asks}", self.why),
            None => self.why.clone(),
        }
    }
}

/// The error for a job that can run nowhere.
pub fn refusal(ruled_out: &[RuledOut]) -> Problem {
    let asks = ruled_out.iter().rev().find_map(|entry| entry.asks.as_ref());
    let shared = asks.filter(|_| {
        ruled_out.iter().all(|entry| entry.asks.is_none() || entry.asks.as_ref() == asks)
    });
    let message = shared.map(|asks| format!(": it asks for {asks}")).unwrap_or_default();
    let width = ruled_out.iter().map(|entry| entry.cluster.chars().count()).max().unwrap_or(0);
    let line = |entry: &RuledOut| {
        format!(
            "{:width$}  {}",
            entry.cluster,
            if shared.is_some() { entry.why.clone() } else { entry.in_full() }
        )
    };
    // The clusters that were ruled out last came nearest to running the job.
    let nearest = ruled_out.iter().rev().find(|entry| entry.hint.is_some());
    let hint =
        nearest.and_then(|entry| entry.hint.as_deref()).unwrap_or("correct the job's options");
    Problem {
        details: ruled_out.iter().map(line).collect(),
        place: nearest.and_then(|entry| entry.place.clone()),
        ..Problem::new(format!("no cluster can run this job{message}"), hint)
    }
}

impl Routing {
    pub fn ask_for(&mut self, request: &Request) {
        let each =
            request.variants.iter().filter(|(_, variant)| variant.resources != request.resources);
        self.variants =
            each.map(|(name, variant)| (name.clone(), variant.resources.clone())).collect();
        self.resources = request.resources.clone();
    }

    pub fn resources_on(&self, cluster: &str) -> &Resources {
        self.variants.get(cluster).unwrap_or(&self.resources)
    }

    /// Returns the cluster of a job that has no attempt: its only candidate, or else an empty name.
    pub fn only_candidate(&self) -> String {
        if let [only] = &self.candidates[..] { only.clone() } else { String::new() }
    }

    /// Whether the job gets competing attempts.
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
        for attempt in self.live_attempts_mut().filter(|attempt| attempt.submitted_to == cluster) {
            attempt.unwanted.get_or_insert_with(|| why.to_owned());
        }
    }

    /// Rules out a cluster where the job has no attempt, and ends the job if that cluster was the
    /// last.
    pub(crate) fn lose_candidate(&mut self, ruled_out: RuledOut, now: Timestamp) -> Vec<Event> {
        let cluster = ruled_out.cluster.clone();
        let why = ruled_out.in_full();
        self.rule_out(ruled_out);
        if self.routing.candidates.is_empty() && !self.routing.fallback.is_empty() {
            self.routing.fall_back();
            self.control_refused = Some(format!("{cluster} {why}"));
        }
        if !self.routing.candidates.is_empty() {
            return vec![EventKind::RuledOut { cluster, why }.at(now)];
        }
        // Every user sees the reason, and an app's earlier reasons can quote the values of its
        // form.
        let told = self
            .routing
            .ruled_out
            .iter()
            .filter(|entry| self.app.is_none() || entry.cluster == cluster);
        let each = told.map(|entry| format!("{} {}", entry.cluster, entry.in_full()));
        let reason = each.collect::<Vec<_>>().join("; ");
        // A requeue tries this cluster again.
        self.routing.candidates.push(cluster.clone());
        self.rejected = true;
        self.control = None;
        self.cluster = cluster;
        self.enter(State::Failed, Some(reason), now).into_iter().collect()
    }
}

/// Whether the job was queued, and the listings no longer show it waiting anywhere. Its state says
/// that it waits until the reason is known.
fn has_left_its_queues(job: &Job) -> bool {
    let mut wanted = job.live_attempts().filter(|attempt| attempt.unwanted.is_none()).peekable();
    wanted.peek().is_some()
        && wanted.all(|attempt| attempt.is_accepted() && attempt.presence.out_since().is_some())
}

/// Gives a waiting job other clusters, at its owner's request. `to` is the routing that was worked
/// out for the new clusters.
pub fn move_to(
    job: &mut Job,
    to: &Routing,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, ControlError> {
    let state = job.own_state();
    match job.requested_action() {
        _ if job.is_adopted() => return Err(ControlError::Adopted(job.submitted_to.clone())),
        _ if !state.is_waiting() => return Err(ControlError::NotWaiting(state)),
        Some(JobAction::Cancel) => return Err(ControlError::BeingCancelled),
        Some(JobAction::Requeue) => return Err(ControlError::BeingRequeued),
        // The job had ended when its new clusters were chosen.
        _ if to.candidates.is_empty() => return Err(ControlError::BeingRequeued),
        _ if has_left_its_queues(job) => return Err(ControlError::LeftQueue),
        Some(JobAction::Hold | JobAction::Release) | None => {}
    }
    let event = EventKind::Moved { clusters: to.candidates.clone(), by: by.to_owned() };
    for attempt in job.live_attempts_mut() {
        if !to.candidates.contains(&attempt.submitted_to) {
            attempt.unwanted = Some(event.to_string());
        }
    }
    let stays = is_placed(job);
    let routing = &mut job.routing;
    let before = std::mem::replace(&mut routing.candidates, to.candidates.clone());
    routing.former.retain(|name| !before.contains(name));
    routing.former.extend(before.iter().cloned());
    routing.fallback = if stays { Vec::new() } else { before };
    routing.ruled_out.retain(|entry| !to.candidates.contains(&entry.cluster));
    routing.members.extend(to.members.clone());
    routing.excluded.retain(|name| to.members.values().flatten().all(|member| member != name));
    routing.needs_staging.extend(to.needs_staging.iter().cloned());
    routing.source = format!("{by}'s move with {}", to.source);
    routing.targets.clear();
    routing.deprioritized.clear();
    routing.statuses.clear();
    job.control_refused = None;
    job.not_before = None;
    job.dispatch_retries = 0;
    if job.active_attempt().is_none() {
        job.cluster = job.routing.only_candidate();
    }
    Ok([event.at(now)].into_iter().chain(array::sum_up(job, now)).collect())
}

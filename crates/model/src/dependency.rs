//! Dependencies, decided from the ledger's own record of the parents.

use std::fmt;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::routing::is_placed;
use crate::{Event, EventKind, Job, JobId, State, array};

/// The first word of the reason of a job that waits for a dependency which can never be met.
pub const NEVER_SATISFIED: &str = "DependencyNeverSatisfied";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependency<P = Parent> {
    /// One term is enough, rather than all.
    pub any: bool,
    /// The job goes on waiting when the dependency can never be met, and is not cancelled.
    pub outlives_failure: bool,
    /// The terms that are not met yet.
    pub terms: Vec<Term<P>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Term<P = Parent> {
    On(Condition, P),
    /// No earlier job of this name and user is unfinished.
    Singleton,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Started {
        minutes_ago: u32,
    },
    Completed,
    NotCompleted,
    Ended,
    /// The parent's task of the same index has completed.
    TaskCompleted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parent {
    pub id: JobId,
    /// The parent's id as users see it.
    pub label: String,
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::On(condition, Parent { label, .. }) = self else {
            return f.write_str("the earlier jobs of its name to end");
        };
        match condition {
            Condition::Started { minutes_ago: 0 } => write!(f, "job {label} to start"),
            Condition::Started { minutes_ago } => {
                write!(f, "{minutes_ago} min after job {label} starts")
            }
            Condition::Completed => write!(f, "job {label} to complete"),
            Condition::NotCompleted => write!(f, "job {label} to fail"),
            Condition::Ended => write!(f, "job {label} to end"),
            Condition::TaskCompleted => write!(f, "the matching task of job {label} to complete"),
        }
    }
}

impl Dependency {
    /// Whether each task of an array has to decide the dependency for itself.
    pub fn is_per_task(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::On(Condition::TaskCompleted, _)))
    }

    pub fn reason(&self) -> String {
        const NAMED: usize = 5;
        let mut terms: Vec<String> = self.terms.iter().take(NAMED).map(Term::to_string).collect();
        if self.terms.len() > NAMED {
            terms.push(format!("{} more", self.terms.len() - NAMED));
        }
        format!(
            "Dependency: it waits for {}",
            terms.join(if self.any { ", or " } else { ", and " })
        )
    }
}

/// What a dependency is decided from.
pub trait Parents {
    /// Returns `None` if the ledger does not have the job.
    fn job(&mut self, id: JobId) -> Option<Arc<Job>>;
    /// Whether an earlier job with this one's name and owner is unfinished.
    fn has_unfinished_namesake(&mut self, job: &Job) -> bool;
}

#[derive(PartialEq, Eq)]
enum Progress {
    Met,
    Unmet,
    /// The parent with this label is lost. Evidence or a requeue may yet give the parent an
    /// outcome.
    Unknown(String),
}

impl Progress {
    fn of(is_met: bool) -> Self {
        if is_met { Self::Met } else { Self::Unmet }
    }
}

/// Returns whether the term is met yet, or an error that says why it never will be.
fn judge(
    term: &Term,
    job: &Job,
    parents: &mut impl Parents,
    now: Timestamp,
) -> Result<Progress, String> {
    let Term::On(condition, Parent { id, label }) = term else {
        return Ok(Progress::of(!parents.has_unfinished_namesake(job)));
    };
    let forgotten = || format!("job {label} is no longer in the ledger");
    let mut parent = parents.job(*id).ok_or_else(forgotten)?;
    // As in Slurm, where there is no matching task the whole parent counts.
    if *condition == Condition::TaskCompleted
        && let Some(task) = job.array_index().and_then(|index| array::task_id(&parent, index))
    {
        parent = parents.job(task).ok_or_else(forgotten)?;
    }
    // One task that is known to have failed decides for its array, whatever became of the lost
    // tasks.
    let mut tasks = parent.array().into_iter().flat_map(|array| array.states().into_keys());
    let failure = tasks.find(|state| !matches!(state, State::Completed | State::Lost));
    let state = failure.filter(|_| parent.state == State::Lost).unwrap_or(parent.state);
    let label = parent.label();
    match (condition, state) {
        (Condition::Started { minutes_ago }, _) => {
            let tasks = parent.array().into_iter().flat_map(|array| array.states().into_keys());
            let waits = tasks.chain([state]).any(State::is_waiting);
            let delay = SignedDuration::from_mins((*minutes_ago).into());
            let since = parent.started_at.or(parent.ended_at);
            let is_due =
                since.is_some_and(|time| delay.is_zero() || now.duration_since(time) >= delay);
            Ok(Progress::of(!waits && is_due))
        }
        _ if !state.is_final() => Ok(Progress::Unmet),
        (Condition::Ended, _) => Ok(Progress::Met),
        (_, State::Lost) => Ok(Progress::Unknown(label)),
        _ if (*condition == Condition::NotCompleted) != (state == State::Completed) => {
            Ok(Progress::Met)
        }
        _ => Err(format!("job {label} ended as {state}")),
    }
}

/// Returns the job with its dependency brought up to date, or `None` if nothing changes.
pub fn review(job: &Job, parents: &mut impl Parents, now: Timestamp) -> Option<(Job, Vec<Event>)> {
    let dependency = job.dependency.as_ref()?;
    let waits = job.own_state().is_waiting();
    if !waits || (job.is_array() && dependency.is_per_task()) {
        return None;
    }
    let mut terms = Vec::new();
    let mut never = Vec::new();
    let mut lost = None;
    for term in &dependency.terms {
        let verdict = judge(term, job, parents, now);
        if verdict != Ok(Progress::Met) {
            terms.push(term.clone());
        }
        match verdict {
            Ok(Progress::Unknown(label)) => drop(lost.get_or_insert(label)),
            verdict => never.extend(verdict.err()),
        }
    }
    let (is_met, is_hopeless) = match dependency.any {
        true => (terms.len() < dependency.terms.len(), never.len() == dependency.terms.len()),
        false => (terms.is_empty(), !never.is_empty()),
    };
    let waiting_reason = job.array().map_or(&job.reason, |array| &array.unexpanded_reason);
    let left =
        Dependency { any: dependency.any, outlives_failure: dependency.outlives_failure, terms };
    let doubt = lost.map(|label| {
        format!(
            "; job {label} is lost, so its outcome is not known: requeue it, or cancel this job"
        )
    });
    never.truncate(5);
    let why_never = format!("its dependency can never be met: {}", never.join(", and "));
    let waits_for = Some(match is_hopeless {
        true => format!("{NEVER_SATISFIED}: {why_never}"),
        false => left.reason() + &doubt.unwrap_or_default(),
    });
    let is_hopeless = is_hopeless && !dependency.outlives_failure;
    if !is_met && !is_hopeless && left == *dependency && *waiting_reason == waits_for {
        return None;
    }
    // The job cannot end while an attempt could still start.
    if is_hopeless && job.active_attempt().is_some() {
        let mut job = Some(job).filter(|job| is_placed(job))?.clone();
        for attempt in job.live_attempts_mut() {
            attempt.unwanted.get_or_insert_with(|| why_never.clone());
        }
        return Some((job, Vec::new()));
    }

    let mut job = job.clone();
    let mut events = Vec::new();
    let mut state = job.own_state();
    let reason = if is_hopeless {
        // The job keeps its dependency, so that after a requeue it waits for the parents' requeue.
        state = State::Cancelled;
        Some(why_never)
    } else if is_met {
        events.push(EventKind::DependencyMet.at(now));
        job.dependency = None;
        // The cluster of an attempt that is queued already may have no room by now.
        job.routing.expected_at_once = is_placed(&job) && !job.hold;
        if job.is_array() { None } else { Some(EventKind::DependencyMet.to_string()) }
    } else {
        job.dependency = Some(left);
        waits_for
    };
    events.extend(match job.array() {
        Some(_) => array::set_unexpanded_state(&mut job, state, reason, now),
        None => job.enter(state, reason, now),
    });
    Some((job, events))
}

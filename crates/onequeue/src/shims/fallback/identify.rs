//! Decides which of Slurm's jobs an id means, and whether a command may act on them without the daemon.
//!
//! A job that was submitted through Onequeue is found by its directory in the spool: the record there
//! has its attempts, and the start gate says which of them counts. Any other job is taken to be known
//! by Slurm's number only where that number can mean nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;

use onequeue_broker::adoption::spool_record::SpoolRecord;
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::{Attempt, Job, Listing, NativeId, NativeState, Numbering, Row, SubmissionId};
use onequeue_shims::Id;

use super::Refusal;
use super::site::Site;

/// A Slurm cluster chooses only these low bits of an id. The rest are its number in its federation.
const SLURM_LOCAL_ID_BITS: u32 = 26;

/// One of the user's job directories.
#[derive(Clone, Debug, Default)]
pub struct JobDirectory {
    pub path: PathBuf,
    /// The ledger's id of the job or its array.
    pub id: u64,
    /// The number in the link `id`.
    pub linked_number: Option<u64>,
    pub record: Option<SpoolRecord>,
    pub gate: Gate,
    /// The gate's last entry says that the job is cancelled.
    pub is_cancelled: bool,
}

impl JobDirectory {
    pub fn has_number(&self, number: u64) -> bool {
        let recorded = self.record.as_ref().map(|record| record.job.numbering);
        self.id == number
            || self.linked_number == Some(number)
            || recorded == Some(Numbering::Native(number))
    }
}

/// The attempt that counts for a job, or for one task.
#[derive(Debug)]
pub struct OwnAttempt<'a> {
    pub directory: &'a JobDirectory,
    pub job: &'a Job,
    pub attempt: &'a Attempt,
}

#[derive(Debug)]
pub enum Located<'a> {
    /// A job that was submitted through Onequeue, or each selected task of such an array.
    Own(Vec<Result<OwnAttempt<'a>, Refusal>>),
    /// A job that was submitted straight to this cluster.
    Direct(String),
}

impl Located<'_> {
    pub fn clusters(&self) -> Vec<&String> {
        match self {
            Self::Own(attempts) => {
                attempts.iter().flatten().map(|own| &own.attempt.submitted_to).collect()
            }
            Self::Direct(cluster) => vec![cluster],
        }
    }
}

/// What to act on for one id: the job, or each of the selected tasks, unless that one is refused.
pub type Targets = Vec<Result<Target, Refusal>>;

/// What a command is to do to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Cancel,
    /// Show the job or signal it, which matters only to its present attempt.
    Reach,
    /// Change the job in a way that its next attempt would lack.
    Change,
}

/// One job or task to act on.
#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    pub cluster: String,
    /// `None` if Slurm has nothing left to cancel.
    pub native_id: Option<String>,
    /// The directory, the gate's next index and the attempt, if the gate is to be closed first.
    pub gate: Option<(PathBuf, usize, SubmissionId)>,
}

/// Returns the id as it was typed, or for a task the id of that task alone.
fn name_of(id: &Id, job: &Job) -> String {
    job.array_index().map_or(id.text.clone(), |index| format!("{}_{index}", id.number))
}

fn own_attempt<'a>(id: &Id, directory: &'a JobDirectory) -> Result<OwnAttempt<'a>, Refusal> {
    let record = directory.record.as_ref();
    let job = &record.ok_or_else(|| Refusal::Unidentified(id.text.clone()))?.job;
    let name = || name_of(id, job);
    let submission_id = match directory.gate.0.last() {
        _ if directory.is_cancelled => return Err(Refusal::Ended(name())),
        Some(Entry::Claim(claim)) => &claim.submission_id,
        // The daemon can add an attempt to a race without reading the gate first.
        Some(Entry::Open(_)) if job.routing.is_race() => return Err(Refusal::Racing(name())),
        Some(Entry::Open(open)) if let [only] = &open[..] => only,
        _ => return Err(Refusal::InTransit(name())),
    };
    let mut attempts = job.attempts.iter();
    let attempt = attempts.find(|attempt| attempt.submission_id.as_ref() == Some(submission_id));
    Ok(OwnAttempt { directory, job, attempt: attempt.ok_or_else(|| Refusal::InTransit(name()))? })
}

/// A task that has no directory is refused, since it may wait in Onequeue.
fn own_attempts<'a>(
    id: &Id,
    directories: &[&'a JobDirectory],
) -> Result<Vec<Result<OwnAttempt<'a>, Refusal>>, Refusal> {
    let unidentified = || Refusal::Unidentified(id.text.clone());
    let mut records = directories.iter().filter_map(|directory| directory.record.as_ref());
    let array = records.find_map(|record| record.array.as_ref()?.array());
    let is_one_job = directories.windows(2).all(|pair| pair[0].id == pair[1].id);
    match (array, directories) {
        _ if !is_one_job || id.component.is_some() => Err(unidentified()),
        (None, [only]) if id.indices.is_none() => Ok(vec![own_attempt(id, only)]),
        (None, _) => Err(unidentified()),
        (Some(array), _) => {
            let mut by_index = BTreeMap::<_, Vec<_>>::new();
            for directory in directories {
                let index = directory.record.as_ref().and_then(|record| record.job.array_index());
                by_index.entry(index).or_default().push(*directory);
            }
            let task = |index| match by_index.get(&Some(index)).map(Vec::as_slice) {
                Some([only]) => own_attempt(id, only),
                _ => Err(Refusal::Unidentified(format!("{}_{index}", id.number))),
            };
            let is_selected = |index: &u32| {
                id.indices.as_ref().is_none_or(|indices| indices.position(*index).is_some())
            };
            let tasks: Vec<_> = array.indices.iter().filter(is_selected).map(task).collect();
            if tasks.is_empty() { Err(unidentified()) } else { Ok(tasks) }
        }
    }
}

/// Finds the job of an id. `named` is the value of `-M`.
pub fn locate<'a>(
    site: &Site,
    id: &Id,
    named: Option<&str>,
    directories: &'a [JobDirectory],
) -> Result<Located<'a>, Refusal> {
    let summary = site.summary()?;
    let scope = named.filter(|list| *list != "all").map(|list| site.expand(list));
    let is_of_this_ledger = |directory: &&JobDirectory| {
        directory.record.as_ref().is_none_or(|record| record.ledger == summary.ledger)
    };
    let own = directories.iter().filter(|directory| directory.has_number(id.number));
    let own: Vec<_> = own.filter(is_of_this_ledger).collect();
    let is_in_scope = |directory: &&JobDirectory| match (&directory.record, &scope) {
        (Some(SpoolRecord { job, .. }), Some(scope)) => {
            let meant = job.routing.candidates.iter().chain(&job.routing.former);
            job.clusters().chain(meant).any(|name| scope.contains(name))
        }
        _ => true,
    };
    if own.iter().any(is_in_scope) {
        return own_attempts(id, &own).map(Located::Own);
    }
    if summary.own_ids.contains(&id.number) {
        return Err(Refusal::Unidentified(id.text.clone()));
    }
    if let Some([only]) = scope.as_deref() {
        return Ok(Located::Direct(only.clone()));
    }
    let mut clusters = summary.clusters.iter().filter(|(name, _)| {
        scope.as_ref().is_none_or(|scope| scope.contains(name)) && site.cluster(name).is_ok()
    });
    // In a federation, only the member that gave out the id is sure to list the job.
    let member = |id: u64| id >> SLURM_LOCAL_ID_BITS;
    let certain = clusters.find(|(_, cluster)| match &cluster.free_ids {
        Ok(free) => {
            free.contains(&id.number)
                || (cluster.is_only_slurm && member(*free.start()) == member(id.number))
        }
        Err(_) => cluster.is_only_slurm,
    });
    match certain {
        Some((name, _)) => Ok(Located::Direct(name.clone())),
        None => Err(Refusal::AmbiguousNumber(id.text.clone())),
    }
}

fn direct_target(
    site: &Site,
    id: &Id,
    cluster: &str,
    listing: &Listing,
) -> Result<Target, Refusal> {
    let whole = NativeId::from(id.number.to_string());
    let is_meant = |row: &&Row| whole.includes(&row.native_id) && row.owner.is(&site.user.owner);
    let rows: Vec<&Row> = listing.rows().iter().filter(is_meant).collect();
    if rows.is_empty() {
        return Err(Refusal::NotListed { cluster: cluster.to_owned(), id: id.text.clone() });
    }
    // This is an attempt of a job that is known by another number, or whose directory is elsewhere.
    if rows.iter().any(|row| row.submission_id.is_some()) {
        return Err(Refusal::Unidentified(id.text.clone()));
    }
    Ok(Target { cluster: cluster.to_owned(), native_id: Some(id.text.clone()), gate: None })
}

fn own_target(
    id: &Id,
    OwnAttempt { directory, job, attempt }: &OwnAttempt<'_>,
    purpose: Purpose,
    listing: &Listing,
) -> Result<Target, Refusal> {
    let name = || name_of(id, job);
    // The listing has the attempt's submission id, so a native id that was reissued is not mistaken.
    let is_queued = |row: &&Row| row.state.is_live() || row.state == NativeState::Elsewhere;
    let row = listing.find(attempt, &job.owner).filter(is_queued);
    let native_id = row.map(|row| match &id.step {
        Some(step) => format!("{}.{step}", row.native_id),
        None => row.native_id.to_string(),
    });
    let cluster = attempt.submitted_to.clone();
    let submission_id = attempt.submission_id.clone().ok_or_else(|| Refusal::InTransit(name()))?;
    let is_cancel = purpose == Purpose::Cancel && id.step.is_none();
    // The daemon closes the gate before it gives up an attempt that has not started. But it requeues a
    // job whose run has ended without touching the gate.
    let has_started = directory.gate.last_claim_of(&submission_id).is_some();
    if native_id.is_none() && (has_started || !is_cancel) {
        return Err(Refusal::Ended(name()));
    }
    if is_cancel {
        let gate = Some((directory.path.clone(), directory.gate.0.len(), submission_id));
        return Ok(Target { cluster, native_id, gate });
    }
    if purpose == Purpose::Change && job.routing.candidates.iter().any(|other| *other != cluster) {
        return Err(Refusal::MayMove(name()));
    }
    Ok(Target { cluster, native_id, gate: None })
}

/// Checks a located job against the listings of its clusters, and returns what to act on.
pub fn targets(
    site: &Site,
    id: &Id,
    located: &Located<'_>,
    purpose: Purpose,
    listings: &BTreeMap<String, Result<Listing, Refusal>>,
) -> Targets {
    let listing = |cluster: &String| match listings.get(cluster) {
        Some(Ok(listing)) if listing.complete => Ok(listing),
        Some(Err(refusal)) => Err(refusal.clone()),
        _ => Err(Refusal::SlurmFailed {
            cluster: cluster.clone(),
            why: "part of its queue cannot be read".to_owned(),
        }),
    };
    let of_attempt = |own: &Result<OwnAttempt<'_>, Refusal>| {
        let own = own.as_ref().map_err(Refusal::clone)?;
        own_target(id, own, purpose, listing(&own.attempt.submitted_to)?)
    };
    match located {
        Located::Direct(cluster) => {
            vec![listing(cluster).and_then(|listing| direct_target(site, id, cluster, listing))]
        }
        Located::Own(attempts) => attempts.iter().map(of_attempt).collect(),
    }
}

/// Passes if Slurm on this cluster can decide a dependency on the located job. One of Onequeue's own jobs
/// may be submitted again under another native id.
pub fn check_parent(id: &Id, located: &Located<'_>, cluster: &str) -> Result<(), Refusal> {
    match located {
        Located::Direct(its_cluster) if its_cluster == cluster => Ok(()),
        _ => Err(Refusal::ParentElsewhere { cluster: cluster.to_owned(), parent: id.text.clone() }),
    }
}

//! The steps by which a submission becomes a stored job.

use std::path::Path;

use jiff::Timestamp;

use crate::pattern::Patterns;
use crate::routing::{Routing, RuledOut};
use crate::{Event, EventKind, FileName, Job, JobId, SubmissionId, array};

/// Returns the first event in a job's history.
pub fn submitted(job: &Job, now: Timestamp) -> Event {
    let by = job.owner.name.clone();
    let clusters = job.routing.candidates.clone();
    EventKind::Submitted { state: job.state, by, clusters }.at(now)
}

/// Gives a new job its id, and with that the names of its directory and its files.
///
/// Part of `random` goes into the directory's name, which keeps apart the jobs of two ledgers that
/// share a spool.
pub fn assign_id(
    job: &mut Job,
    id: JobId,
    files: &Patterns,
    random: &SubmissionId,
    now: Timestamp,
) {
    job.id = id;
    job.submitted_at = now;
    files.name_files(job);
    if let Some(spool) = job.spool_mut() {
        let name = format!("{id}-{:.8}", random.to_string());
        spool.dir = Path::new(&spool.dir).join(name).display().to_string();
        if spool.holds_output {
            let dir = spool.dir.clone();
            job.stdout = Some(FileName::plain(format!("{dir}.out")));
            job.stderr.get_or_insert(FileName::plain(format!("{dir}.err")));
        }
    }
    if job.is_array() {
        // Only an array's tasks have files.
        job.stdin = None;
        job.stdout = None;
        job.stderr = None;
        job.copy_in.clear();
        job.copy_out.clear();
        array::sum_up(job, now);
    }
}

/// Makes a job the launch of an app. Each candidate has a script of its own, and `routings` has the
/// routing of each script.
pub fn route_app(
    job: &mut Job,
    app: &str,
    candidates: Vec<String>,
    ruled_out: Vec<RuledOut>,
    routings: &[Routing],
) {
    job.routing.candidates = candidates;
    job.routing.members = routings.iter().flat_map(|routing| routing.members.clone()).collect();
    job.routing.needs_staging =
        routings.iter().flat_map(|routing| routing.needs_staging.clone()).collect();
    job.routing.ruled_out = ruled_out;
    job.routing.source = format!("the app {app}");
    job.app = Some(app.to_owned());
    job.cluster = job.routing.only_candidate();
}

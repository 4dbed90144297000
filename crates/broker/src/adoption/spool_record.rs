//! The record of a job in the job's own directory, as of the job's latest submit. A restored ledger
//! gets back from it the jobs that its backup lacks, and the drop-in commands find a job by it while
//! the daemon is down.
//!
//! The file has a line with the ledger's signature, and then JSON. It is a stored format.

use std::io;

use onequeue_ledger::Json;
use onequeue_model::dispatch::{self, Submitted};
use onequeue_model::{Job, Request, SubmissionId};
use onequeue_spool::directory::RECORD;
use serde::{Deserialize, Serialize};

use crate::clusters::Clusters;
use crate::jobs::{Jobs, spool_directory};

/// The request is left out if its copies in the records of one submit would take more room than this.
const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Records are made for this many tasks at a time, which limits the memory that they take.
const TASKS_AT_ONCE: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpoolRecord<J = Job, R = Request> {
    /// See [`onequeue_config::Summary::ledger`].
    pub ledger: String,
    pub job: J,
    /// The array that the job is a task of.
    pub array: Option<J>,
    /// The request without its script and its environment, which have files of their own.
    pub request: Option<R>,
}

impl SpoolRecord {
    /// Reads a record's file. This does not check the signature.
    pub fn parse(text: &str) -> Option<Self> {
        let SpoolRecord::<Json<Job>, Json<Request>> { ledger, job, array, request } =
            serde_json::from_str(text.split_once('\n')?.1).ok()?;
        let array = array.map(|Json(array)| array);
        Some(Self { ledger, job: job.0, array, request: request.map(|Json(request)| request) })
    }
}

/// Returns a copy of the request without its script and its environment, and leaves it as it was.
pub(crate) fn without_files(request: &mut Request) -> Request {
    let script = std::mem::take(&mut request.script);
    let environment = std::mem::take(&mut request.environment);
    let variants = std::mem::take(&mut request.variants);
    let copy = request.clone();
    request.script = script;
    request.environment = environment;
    request.variants = variants;
    copy
}

/// Writes the records of the jobs of one submit, as the jobs are once they have its answer. The jobs
/// run without their records too, so a failure is only logged.
pub(crate) async fn write(
    jobs: &Jobs,
    clusters: &Clusters,
    submitted: &[Job],
    request: &Request,
    (submission_id, result): (&SubmissionId, &Submitted),
) {
    let Some(first) = submitted.first() else { return };
    let write = async {
        let key = jobs.spool_key().await.map_err(io::Error::other)?;
        let array = first.array_id().and_then(|id| jobs.ledger.open_job(id));
        let request_bytes = serde_json::to_vec(&Json(request))?.len() * submitted.len();
        // An app's request is for one cluster alone.
        let has_request = request_bytes <= MAX_REQUEST_BYTES && first.app.is_none();
        let file = |job: &Job| {
            // A race may have gained an attempt during the submit.
            let mut job = Job::clone(&*jobs.ledger.open_job(job.id)?);
            dispatch::answered(&mut job, submission_id, result, onequeue_clock::now());
            let record = SpoolRecord {
                ledger: key.ledger_name(),
                job: Json(&job),
                array: array.as_deref().map(Json),
                request: has_request.then_some(Json(request)),
            };
            let text = key.sign(&serde_json::to_string(&record).ok()?)?;
            Some((spool_directory(&job)?.join(RECORD), text))
        };
        for some in submitted.chunks(TASKS_AT_ONCE) {
            let files = some.iter().filter_map(file).collect();
            clusters.spool_files(first).replace_each(files).await?;
        }
        io::Result::Ok(())
    };
    if let Err(error) = write.await {
        tracing::warn!(job = first.id.0, %error, "its record cannot be written to the spool");
    }
}

//! Reads a job's output.

use std::io;
use std::sync::Arc;

use onequeue_api::{LogQuery, Stream};
use onequeue_model::{ErrorKind, Job, Owner, RequestError};
use onequeue_spool::Chunk;

use super::Query;
use crate::access::Caller;
use crate::jobs::{last_run, output_path};

const CHUNK_BYTES: u64 = 1 << 20;

impl Query {
    /// Returns the job, if the caller may read its output.
    pub async fn readable(&self, caller: &Caller, name: &str) -> Result<Arc<Job>, RequestError> {
        let job = self.resolve_one(caller, name).await?;
        caller.must_control(&job, "read the output of").map(|()| job)
    }

    /// Returns the job's owner and a chunk of its output. The chunk is empty while there is no
    /// output yet.
    pub async fn logs(
        &self,
        caller: &Caller,
        name: &str,
        query: &LogQuery,
    ) -> Result<(Owner, Chunk), RequestError> {
        let job = self.readable(caller, name).await?;
        Ok((job.owner.clone(), self.output(&job, query).await?))
    }

    async fn output(&self, job: &Job, query: &LogQuery) -> Result<Chunk, RequestError> {
        if let Some(index) = job.array().and_then(|array| array.indices.iter().next()) {
            let message =
                format!("job {} is an array, whose tasks each have their own output", job.number());
            return Err(ErrorKind::Invalid
                .because(message, format!("name one, such as {}_{index}", job.number())));
        }
        // Until the job starts, any file of that name was written by some other job.
        if job.started_at.is_none() && job.host().is_none() && job.restarts == 0 {
            return Ok(Chunk::default());
        }
        let path = match (query.stream, &job.stderr) {
            (Stream::Stdout, _) => job.stdout.as_ref().and_then(|file| output_path(job, file)),
            (Stream::Stderr, Some(file)) if job.stderr != job.stdout => output_path(job, file),
            (Stream::Stderr, _) => return Ok(Chunk::default()),
        };
        let hint = format!("'onequeue show {}' tells how the job went", job.label());
        let read = match &path {
            Some(path) if path == "/dev/null" => return Ok(Chunk::default()),
            Some(path) => {
                self.clusters
                    .files(&job.owner, last_run(job).and_then(|attempt| attempt.host.as_deref()))
                    .read(path.into(), query.offset, CHUNK_BYTES)
                    .await
            }
            None => Err(io::Error::new(io::ErrorKind::NotFound, "its name is not known")),
        };
        read.or_else(|error| {
            let missing = error.kind() == io::ErrorKind::NotFound;
            if missing && !job.state.is_final() {
                return Ok(Chunk::default());
            }
            let file = path.as_deref().unwrap_or("file");
            let kind = if missing { ErrorKind::NotFound } else { ErrorKind::Unavailable };
            Err(kind.because(format!("the job's output {file} cannot be read: {error}"), hint))
        })
    }
}

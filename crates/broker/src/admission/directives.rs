//! Decides how a script's directives for other schedulers are read, which depends on the clusters
//! that the job may go to.

use onequeue_api::Submission;
use onequeue_model::{ErrorKind, RequestError};
use onequeue_slurm_syntax::sbatch::{self, Batch, Reader};

use super::Admission;
use super::destinations::Origin;
use crate::access::Caller;
use crate::clusters::SiteSnapshot;

pub fn read(submission: &Submission, reader: Reader) -> Result<Batch, RequestError> {
    let Submission { script, script_name, environment, options, .. } = submission;
    let name = script_name.as_deref().unwrap_or("script");
    sbatch::read_as(reader, name, script, environment, options)
        .map_err(|error| ErrorKind::Invalid.of(error))
}

impl Admission {
    /// Returns the job with its `#PBS`, `#BSUB` or `#$` lines applied. `plain` is the job without.
    pub(super) fn with_foreign_directives(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        submission: &Submission,
        origin: &Origin<'_>,
        plain: Batch,
    ) -> Result<Batch, RequestError> {
        if !plain.has_foreign_directives {
            return Ok(plain);
        }
        let routing = self.destinations(site, caller, &plain.options, origin).unwrap_or_default();
        let clusters = || routing.candidates.iter().filter_map(|name| site.clusters.get(name));
        let all_take = |option| {
            clusters().next().is_some()
                && clusters().all(|managed| managed.cluster.adapter.own_option() == Some(option))
        };
        let reader = match submission.drop_in {
            _ if all_take("sge") => Reader::GridEngine,
            _ if all_take("pbs") => Reader::Pbs,
            true => Reader::Sbatch,
            false => Reader::Portable,
        };
        read(submission, reader)
    }
}

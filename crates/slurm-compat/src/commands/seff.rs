//! `seff`

use onequeue_shims::Output;
use onequeue_shims::sacct::Detail;
use onequeue_shims::seff::Query;

use crate::invocation::Invocation;
use crate::sections::{combined_scope, unless_all};

impl Invocation<'_> {
    pub async fn seff(&self) -> Result<Output, Output> {
        let query = Query::read(&self.call.arguments, &self.call.environment)?;
        let scope = combined_scope(&self.sections(unless_all(query.clusters.as_deref()), false)?);
        let _permit = self.history_permit().await;
        let mut jobs = self.jobs_with_ids(std::slice::from_ref(&query.id), &scope, true).await?;
        jobs.sort_by_key(|selected| (selected.job.array_index(), selected.job.ended_at));
        // Of an array's tasks only the last is shown. It may be one that has no record yet.
        let last = jobs.pop_if(|selected| !selected.job.is_array());
        jobs.retain(|selected| selected.job.is_array());
        jobs.extend(last);
        let mut output = Output::default();
        self.add_runs(&mut jobs, Detail::Usage).await.map_err(|error| self.failure(error))?;
        self.add_others_runs(&mut jobs, &mut output).await;
        let now = onequeue_clock::wall();
        let printed = self.print_rows(&jobs, true, |_| true, |rows| query.print(rows, now)).await?;
        Ok(Output { stderr: output.stderr + &printed.stderr, ..printed })
    }
}

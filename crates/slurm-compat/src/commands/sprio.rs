//! `sprio`

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_broker::adoption::Wanted;
use onequeue_broker::query::{ClusterScope, scores};
use onequeue_model::{PendingReason, Poll, queue_order};
use onequeue_shims::sprio::{JobPriority, Query};
use onequeue_shims::{JobRow, Output, SelectedJob};

use crate::invocation::Invocation;
use crate::rows::{Listings, TooManyRows};

impl Invocation<'_> {
    pub async fn sprio(&self) -> Result<Output, Output> {
        let query = Query::read(&self.call.arguments, &self.call.environment)?;
        let mut output = Output::default();
        let sections = self.sections(query.clusters.as_deref(), query.local)?;
        for (index, section) in sections.iter().enumerate() {
            let jobs = match &query.ids {
                Some(ids) => self.jobs_with_ids(ids, &section.scope, false).await?,
                None => {
                    let mut jobs = self.jobs_in(&section.scope, None).await?;
                    let wanted =
                        Wanted { users: query.filter.users.as_deref(), ..Wanted::default() };
                    self.add_other_users_jobs(&mut jobs, &section.scope, wanted, &mut output).await;
                    jobs
                }
            };
            section.write_title(index == 0, query.has_header, &mut output.stdout);
            self.print_priorities(&query, &section.scope, &jobs, &mut output.stdout).await?;
        }
        Ok(output)
    }

    /// Asks the clusters for their priority factors, and prints those of the jobs that wait there.
    async fn print_priorities(
        &self,
        query: &Query,
        scope: &ClusterScope,
        jobs: &[SelectedJob],
        out: &mut String,
    ) -> Result<(), Output> {
        let clusters = &self.broker.clusters;
        let user = self.caller.owner();
        // Each factor's largest weight on any of the clusters.
        let mut weights = [0; 6];
        let mut queues = Vec::new();
        for (name, managed) in self.site.clusters.iter().filter(|(name, _)| scope.has(name)) {
            let inventory = self.slurm.inventories.inventory(self.caller, managed).await;
            let own_weights = inventory.weights().unwrap_or_default();
            weights = std::array::from_fn(|factor| weights[factor].max(own_weights[factor]));
            let cluster = &managed.cluster;
            let Poll::Answered(listing) = clusters.fresh_listing(cluster, user).await else {
                continue;
            };
            let scores = scores(&self.site, cluster, cluster.poll_uid(user), &listing).await;
            let layout = clusters.loads.layout(name).unwrap_or_default();
            queues.push((name.as_str(), listing, layout, scores.unwrap_or_default()));
        }

        let mut listings = Listings(HashMap::new());
        // The key is the cluster and the native id.
        let mut positions = HashMap::new();
        for (name, listing, layout, scores) in &queues {
            listings.0.insert(name, vec![Arc::clone(listing)]);
            for position in queue_order::order(listing.rows(), layout, scores) {
                if position.row.pending_reason != PendingReason::OwnOptions {
                    positions.insert((*name, position.row.native_id.as_str()), position);
                }
            }
        }
        let rows = listings.rows_within_limit(jobs, false, |row| query.filter.passes(row));
        let rows = rows.map_err(|TooManyRows| Output::too_many_rows(self.command))?;
        let priorities = JobRow::gather(rows).into_iter().filter_map(|row| {
            let cluster = row.job.active_attempt()?.cluster.as_str();
            let position = positions.get(&(cluster, row.row?.native_id.as_str()))?;
            Some(JobPriority {
                row,
                cluster,
                partition: &position.partition.name,
                priority: position.priority,
                factors: position.score.map_or(&[][..], |score| &score.factors),
            })
        });
        query.print(priorities.collect(), weights, out);
        Ok(())
    }
}

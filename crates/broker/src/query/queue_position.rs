//! Explains which waiting jobs are ahead of a job.

use std::collections::HashSet;

use onequeue_model::queue_order::{self, Place};
use onequeue_model::text::counted;
use onequeue_model::{Job, PendingReason, Poll};

use super::Query;
use crate::access::Caller;
use crate::clusters::{Recency, SiteSnapshot};

const NAMED: usize = 3;

impl Query {
    /// The waiting jobs that come before this one and could have its nodes.
    pub(crate) async fn ahead(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        job: &Job,
        recency: Recency,
    ) -> Option<String> {
        let attempt = job
            .active_attempt()
            .filter(|attempt| attempt.pending_reason == PendingReason::Queue)?;
        let cluster = &site.clusters.get(&attempt.cluster)?.cluster;
        let poll = match recency {
            Recency::Fresh => self.clusters.caught_up(cluster, &job.owner).await,
            Recency::LastKnown => cluster.poll_for(&job.owner),
        };
        let listing = match poll {
            Poll::Answered(listing) if !listing.is_own_only => listing,
            _ => return None,
        };
        let (layout, row) =
            (self.clusters.loads.layout(&cluster.name)?, listing.find(attempt, &job.owner)?);
        let known = self.known(site, &cluster.name, &listing);
        let rows = known.rows_for(caller, &cluster.name, &listing);
        let mut places = queue_order::order(&rows, &layout, &[]);
        let own = *places.iter().find(|it| it.row.native_id == row.native_id)?;
        let rivals = layout.partitions.iter().filter(|it| it.shares_nodes_with(own.partition));
        let rivals: HashSet<&String> = rivals.map(|it| &it.name).collect();
        places.truncate(places.iter().take_while(|it| it.row.native_id != row.native_id).count());
        places.retain(|it| it.number.is_some() && rivals.contains(&it.partition.name));

        let standing = |it: &Place<'_>| {
            format!(
                "partition {} (tier {}, priority {})",
                it.partition.name, it.partition.tier, it.priority
            )
        };
        if !caller.knows_of_others_on(&cluster.name) {
            let (standing, name) = (standing(&own), &cluster.name);
            return Some(format!(
                "it waits in {standing}; other users' jobs on {name} are hidden from you"
            ));
        }
        let name = |it: &Place<'_>| match known.label(caller, &cluster.name, it) {
            Some(id) => format!("job {id} of {}", standing(it)),
            None => format!("another user's of {}", standing(it)),
        };
        let mut named: Vec<String> = places.iter().take(NAMED).map(name).collect();
        named.extend((places.len() > NAMED).then(|| format!("and {} more", places.len() - NAMED)));
        Some(match places.len() {
            0 => format!("it waits in {}, and no job is ahead of it", standing(&own)),
            count => format!(
                "it waits in {}, behind {}: {}",
                standing(&own),
                counted(count as u64, "job"),
                named.join(", ")
            ),
        })
    }
}

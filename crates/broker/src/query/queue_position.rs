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
    /// Describes the waiting jobs that come before this one and compete for the same nodes.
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
            Recency::Fresh => self.clusters.fresh_listing(cluster, &job.owner).await,
            Recency::LastKnown => cluster.poll_for(&job.owner),
        };
        let listing = match poll {
            Poll::Answered(listing) if !listing.is_own_only => listing,
            _ => return None,
        };
        let layout = self.clusters.loads.layout(&cluster.name)?;
        let row = listing.find(attempt, &job.owner)?;
        let known = self.known(site, &cluster.name, &listing);
        let rows = known.rows_for(caller, &cluster.name, &listing);
        let mut places = queue_order::order(&rows, &layout, &[]);
        let own = *places.iter().find(|place| place.row.native_id == row.native_id)?;
        let competing =
            layout.partitions.iter().filter(|partition| partition.shares_nodes_with(own.partition));
        let competing: HashSet<&String> = competing.map(|partition| &partition.name).collect();
        places.truncate(
            places.iter().take_while(|place| place.row.native_id != row.native_id).count(),
        );
        places.retain(|place| place.number.is_some() && competing.contains(&place.partition.name));

        let describe_place = |place: &Place<'_>| {
            format!(
                "partition {} (tier {}, priority {})",
                place.partition.name, place.partition.tier, place.priority
            )
        };
        if !caller.knows_of_others_on(&cluster.name) {
            let describe_place = describe_place(&own);
            let name = &cluster.name;
            return Some(format!(
                "it waits in {describe_place}; other users' jobs on {name} are hidden from you"
            ));
        }
        let name = |place: &Place<'_>| match known.label(caller, &cluster.name, place) {
            Some(id) => format!("job {id} of {}", describe_place(place)),
            None => format!("another user's of {}", describe_place(place)),
        };
        let mut named: Vec<String> = places.iter().take(NAMED).map(name).collect();
        named.extend((places.len() > NAMED).then(|| format!("and {} more", places.len() - NAMED)));
        Some(match places.len() {
            0 => format!("it waits in {}, and no job is ahead of it", describe_place(&own)),
            count => format!(
                "it waits in {}, behind {}: {}",
                describe_place(&own),
                counted(count as u64, "job"),
                named.join(", ")
            ),
        })
    }
}

//! Gives an id to each listed job that the ledger does not know.

use std::collections::HashSet;

use jiff::Timestamp;
use onequeue_config::Adopt;
use onequeue_model::adopt::adopt;
use onequeue_model::{Job, JobCopy, JobId, NativeState, Poll, Row, Seen};

use crate::Broker;
use crate::site::{Followed, Site};

impl Broker {
    pub(crate) async fn adopt(&self, site: &Site, Followed { plan, cluster }: &Followed) {
        let Some(description) = plan.description.as_ref().filter(|_| plan.adopts) else { return };
        let _alone = self.adopting.lock().await;
        // The listing comes first: a copy is in the ledger before any listing can have it.
        let Poll::Answered(listing) = cluster.poll() else { return };
        let is_here = |copy: &JobCopy| plan.related.contains(&copy.via);
        let jobs = self.ledger.open_jobs(|job| job.copies.iter().any(is_here));
        let copies = jobs.iter().flat_map(|job| job.copies.iter().map(|copy| (copy, &job.owner)));
        let known: HashSet<&String> = (copies.filter(|(copy, _)| is_here(copy)))
            .filter_map(|(copy, owner)| Some(&listing.find(copy, owner)?.native_id))
            .collect();

        let settings = &site.config.settings;
        let wanted = |row: &&Row| {
            // Slurm can keep a record of a submit of Onequeue's that it refused.
            let was_refused = row.token.is_some()
                && matches!(row.state, NativeState::Ended(_))
                && row.placement.nodes.is_none();
            row.state != NativeState::Elsewhere
                && !was_refused
                && !known.contains(&row.native_id)
                && (settings.adopt == Adopt::All || row.owner.is(&self.user))
        };
        let mut rows: Vec<&Row> = listing.rows().iter().filter(wanted).collect();
        if rows.is_empty() {
            return;
        }
        rows.sort_by_key(|row| (row.submitted_at, row.native_id.len(), &row.native_id));
        let (rules, now, member) = (site.rules(), Timestamp::now(), description.name.as_str());
        let cluster_of = |_: &str, member: &str| site.member_name(&cluster.name, member);
        let found = rows.into_iter().map(|row| {
            let origin = row.origin.as_deref().unwrap_or(member);
            let home = plan.members.get(origin).unwrap_or(&cluster.name);
            let seen = Seen { member, row, asked_at: listing.asked_at, live_on: Vec::new() };
            adopt(JobId::default(), home, origin, seen, &cluster_of, &rules, now)
        });
        let (found, first_id) = (found.collect::<Vec<_>>(), settings.first_job_id.get().into());
        let write = self.ledger.write(move |transaction| {
            found.into_iter().try_for_each(|(job, events)| {
                let id = transaction.new_id(first_id, 0)?;
                transaction.put(Job { id, ..job }, &events)
            })
        });
        self.stored(write.await);
    }
}

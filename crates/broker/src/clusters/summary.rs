//! Keeps the [`Summary`] up to date, by which the drop-in commands work while the daemon is down.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;

use onequeue_adapters::SchedulerInfo;
use onequeue_config::{ClusterSummary, IdConflict, Summary};
use onequeue_ledger::LedgerError;
use onequeue_spool::directory::unless_gone;

use super::{Clusters, SiteSnapshot};

const IDS_AHEAD: u64 = Summary::IDS_AHEAD as u64;

/// A Slurm cluster's name, and its description once it has given one.
type Described<'a> = (&'a String, Option<&'a SchedulerInfo>);

/// Returns the clusters whose ids are independent of those of `own`.
fn rivals<'a>(own: &SchedulerInfo, all: &[Described<'a>]) -> Vec<Described<'a>> {
    let shares_ids = |other: &SchedulerInfo| {
        (other.name == own.name && other.controller == own.controller)
            || (other.federation == own.federation && own.siblings.contains(&other.name))
    };
    all.iter().copied().filter(|(_, other)| !other.is_some_and(shares_ids)).collect()
}

/// Returns the ids from `next` on that are sure to be free. `last_taken` is the highest of them that a
/// job is known by.
fn free_ids(
    next: u64,
    last_taken: Option<u64>,
    rivals: &[Described<'_>],
    own_ids: &RangeInclusive<u64>,
) -> Result<RangeInclusive<u64>, IdConflict> {
    let last = next.saturating_add(IDS_AHEAD);
    let is_near = |(_, other): &&Described<'_>| {
        let its_next = other.and_then(|other| other.next_job_id);
        its_next.is_none_or(|its_next| its_next.abs_diff(next) <= IDS_AHEAD)
    };
    match rivals.iter().find(is_near) {
        Some((name, _)) => Err(IdConflict::Cluster((*name).clone())),
        None if next <= *own_ids.end() && *own_ids.start() <= last => Err(IdConflict::OwnIds),
        None => Ok(last_taken.map_or(next, |taken| taken + 1)..=last),
    }
}

impl Clusters {
    fn users_near_quota(&self, site: &SiteSnapshot) -> BTreeSet<u32> {
        if !self.users.is_multi_user {
            return BTreeSet::new();
        }
        self.jobs.ledger.users_heavier_than(site.config.settings.max_jobs_per_user / 2)
    }

    /// Returns `None` if there is no Slurm cluster, so that no command could use a summary.
    async fn summary(&self) -> Result<Option<Summary>, LedgerError> {
        // The key has to be in every backup, including one from before the first job.
        let ledger = self.jobs.spool_key().await?.ledger_name();
        let site = self.snapshot();
        let slurm = site.clusters.iter().filter(|(_, managed)| managed.cluster.adapter.is_slurm());
        let all: Vec<Described<'_>> =
            slurm.map(|(name, managed)| (name, managed.spec.description.as_ref())).collect();
        if all.is_empty() {
            return Ok(None);
        }
        let first_id: u64 = site.config.settings.first_job_id.get().into();
        let last_id = self.jobs.ledger.read(|records| records.last_id()).await?.max(first_id);
        let own_ids = first_id..=(last_id + IDS_AHEAD).next_multiple_of(IDS_AHEAD);
        let mut clusters = BTreeMap::new();
        for (name, managed) in &site.clusters {
            let spec = &managed.spec;
            let Some(scheduler) = &spec.description else { continue };
            let Some(next) = scheduler.next_job_id else { continue };
            let last_taken = (self.jobs.ledger)
                .read(move |records| records.last_taken_number(next, Summary::IDS_AHEAD));
            let rivals = rivals(scheduler, &all);
            let cluster = ClusterSummary {
                native_name: scheduler.name.clone(),
                is_drained: spec.drains.remaining(onequeue_clock::wall()).next().is_some(),
                pins: spec.pins,
                has_accounting: scheduler.has_accounting,
                is_only_slurm: rivals.is_empty(),
                free_ids: free_ids(next, last_taken.await?, &rivals, &own_ids),
            };
            clusters.insert(name.clone(), cluster);
        }
        let users_near_quota = self.users_near_quota(&site);
        Ok(Some(Summary { ledger, own_ids, users_near_quota, clusters }))
    }

    /// Writes the summary. If that fails, removes the earlier one, which might lack a drain.
    pub(super) async fn write_summary(&self) {
        let Some(file) = self.config_files.summary_file() else { return };
        let _alone = self.summary_lock.lock().await;
        let summary = self.summary().await;
        let write = move || {
            let written = match summary {
                Ok(Some(summary)) => summary.write(&file),
                Ok(None) => return unless_gone(std::fs::remove_file(&file)),
                Err(error) => Err(io::Error::other(error)),
            };
            // Only the first of a series of failures finds a file to remove, and is logged.
            written.or_else(|error| std::fs::remove_file(&file).map_or(Ok(()), |()| Err(error)))
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::warn!(%error, "the summary for the drop-in commands cannot be written");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_free_only_past_the_taken_ones_and_far_from_every_other_source_of_ids() {
        let name = "other".to_owned();
        let free = |next, last_taken, its_next: Option<u64>| {
            let other = its_next
                .map(|id| SchedulerInfo { next_job_id: Some(id), ..SchedulerInfo::default() });
            free_ids(next, last_taken, &[(&name, other.as_ref())], &(100_000_001..=102_000_000))
        };
        assert_eq!(free(0, None, Some(20_000_000)), Ok(0..=1_000_000));
        assert_eq!(free(0, Some(41), Some(20_000_000)), Ok(42..=1_000_000));
        for its_next in [Some(4_100_000), Some(5_900_000), None] {
            assert_eq!(free(5_000_000, None, its_next), Err(IdConflict::Cluster(name.clone())));
        }
        assert_eq!(free(99_500_000, None, Some(0)), Err(IdConflict::OwnIds));
    }
}

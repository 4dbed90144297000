//! Asks a cluster's accounting about the runs that have just ended, in batches.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use onequeue_adapters::SchedulerInfo;
use onequeue_adapters::capabilities::UsageQuery;
use onequeue_broker::clusters::{Cluster, ManagedCluster};
use onequeue_broker::tasks;
use onequeue_ledger::PAGE;
use onequeue_ledger::usage::StoredRun;
use onequeue_model::usage::{Run, Source};
use tokio::time::{Instant, sleep, timeout};

use crate::Usage;
use crate::records::CollectError;

/// A record that has not come by then is left to the import.
pub(crate) const GIVE_UP: SignedDuration = SignedDuration::from_hours(48);
/// The same for a scheduler that keeps no record of some runs.
const GIVE_UP_WITH_GAPS: SignedDuration = SignedDuration::from_hours(1);
/// Slurm's record is read again at these ages. The last step's end can reach it after the job's, and
/// tools such as Jobstats add an `AdminComment` later.
const READ_AGAIN: [SignedDuration; 2] =
    [SignedDuration::from_secs(15), SignedDuration::from_mins(5)];
/// Runs that end this close together share a call.
const GATHER: Duration = Duration::from_millis(300);
const USERS_AT_ONCE: usize = 4;

/// Returns when to ask about a run again, now that it has been asked about.
fn next_try(run: &Run, has_gaps: bool, now: Timestamp) -> Option<Timestamp> {
    let end = run.period.ended_at.min(now);
    let age = now.duration_since(end);
    match run.accounted {
        Some(reading) if reading.source == Source::Sacct => {
            end.checked_add(READ_AGAIN.into_iter().find(|again| age < *again)?).ok()
        }
        Some(_) => None,
        None if age > if has_gaps { GIVE_UP_WITH_GAPS } else { GIVE_UP } => None,
        None => now.checked_add((age / 4).max(SignedDuration::from_secs(1))).ok(),
    }
}

fn query(run: &Run) -> Option<UsageQuery> {
    let margin = SignedDuration::from_mins(10);
    Some(UsageQuery {
        native_id: run.native_id.clone()?,
        started_after: run.period.started_at?.checked_sub(margin).ok()?,
        ended_after: run.period.ended_at.checked_sub(margin).ok()?,
    })
}

impl Usage {
    pub(crate) async fn collect(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut commits = self.ledger.commits();
        loop {
            commits.mark_unchanged();
            let began = Instant::now();
            let count = self.collect_due(&cluster).await.unwrap_or(1);
            tasks::passed();
            let interval = self.broker.clusters.snapshot().poll_interval();
            match count {
                0 => {
                    let name = cluster.name.clone();
                    let next = self.ledger.read(move |records| records.next_due(&name)).await;
                    let left = |at| {
                        onequeue_clock::wall().duration_until(at).try_into().unwrap_or_default()
                    };
                    let _ =
                        timeout(next.ok().flatten().map_or(Duration::MAX, left), commits.changed())
                            .await;
                    sleep(GATHER).await;
                }
                // Accounting is busy with this for at most a fifth of the time.
                PAGE.. => sleep(began.elapsed() * 4).await,
                _ => sleep(interval.max(began.elapsed() * 4)).await,
            }
        }
    }

    /// Returns how many runs were due, or `None` if that has to be tried again.
    async fn collect_due(&self, cluster: &Cluster) -> Option<usize> {
        let name = cluster.name.clone();
        let now = onequeue_clock::wall();
        let due = self.ledger.read(move |records| records.due_runs(&name, now)).await.ok()?;
        if due.is_empty() {
            return Some(0);
        }
        let site = self.broker.clusters.snapshot();
        let managed = site.clusters.get(&cluster.name)?;
        let mut by_asker = BTreeMap::<_, Vec<&Run>>::new();
        let mut unkept = HashSet::new();
        let mut has_gaps = false;
        for StoredRun { id, run, .. } in &due {
            match managed.description(&run.owner).or(managed.spec.description.clone()) {
                Some(SchedulerInfo { has_accounting: false, .. }) => drop(unkept.insert(*id)),
                description => {
                    has_gaps |= description.is_some_and(|scheduler| scheduler.accounting_has_gaps);
                    let asker = (!self.poller_sees_all(managed)).then_some(run.owner.uid);
                    by_asker.entry(asker).or_default().push(run);
                }
            }
        }
        let asks: Vec<_> =
            by_asker.iter().map(|(uid, runs)| self.ask(cluster, *uid, runs)).collect();
        let answers: Vec<_> = stream::iter(asks).buffer_unordered(USERS_AT_ONCE).collect().await;
        // While accounting fails, the lack of a record proves nothing.
        has_gaps &= answers.iter().all(Result::is_ok);

        let ids: Vec<_> = due.iter().map(|stored| stored.id).collect();
        let write = self.ledger.write(move |transaction| {
            transaction.records.runs(&ids)?.into_iter().try_for_each(
                |StoredRun { id, run, .. }| {
                    let next = next_try(&run, has_gaps, now).filter(|_| !unkept.contains(&id));
                    transaction.set_due(id, next)
                },
            )
        });
        self.broker.jobs.ok_or_log(write.await).map(|()| due.len())
    }

    /// Whether accounting shows the user that polls the jobs of all the daemon's users.
    pub(crate) fn poller_sees_all(
        &self,
        ManagedCluster { spec, cluster }: &ManagedCluster,
    ) -> bool {
        let is_public = cluster.has_public_accounting.load(std::sync::atomic::Ordering::Acquire);
        !self.broker.users.is_multi_user
            || spec.file.poll_user.is_some()
            || (is_public && !cluster.access.polls_each)
    }

    /// Asks as the user with this uid, or else as the poller.
    async fn ask(
        &self,
        cluster: &Cluster,
        uid: Option<u32>,
        runs: &[&Run],
    ) -> Result<(), CollectError> {
        let adapter = cluster.adapter_as(uid);
        let queries: Vec<_> = runs.iter().copied().filter_map(query).collect();
        let Some(accounting) = adapter.usage_records().filter(|_| !queries.is_empty()) else {
            return Ok(());
        };
        let mut records = accounting.runs_of(&queries).await?;
        let asked: HashSet<_> = runs.iter().map(|run| &run.native_id).collect();
        records.retain(|record| asked.contains(&record.run.native_id));
        self.localize(cluster, uid, &mut records).await?;
        let asked: HashSet<_> = runs.iter().map(|run| (&run.native_id, &run.owner.name)).collect();
        records.retain(|record| asked.contains(&(&record.run.native_id, &record.run.owner.name)));
        Ok(self.store(cluster, records).await?)
    }
}

#[cfg(test)]
mod tests {
    use onequeue_model::usage::{Reading, Used};

    use super::*;

    #[test]
    fn missing_record_is_asked_for_ever_more_rarely_and_slurms_is_read_twice_more() {
        let next = |source: Option<Source>, has_gaps, second| {
            let reading = |source| Reading::new(source, Used::default());
            let run = Run { accounted: source.map(reading), ..Run::default() };
            next_try(&run, has_gaps, Timestamp::from_second(second).unwrap())
                .map(|at| at.as_second())
        };
        assert_eq!([0, 400, 200_000].map(|age| next(None, false, age)), [Some(1), Some(500), None]);
        assert_eq!(next(None, true, 4000), None);
        let again = [1, 15, 300].map(|age| next(Some(Source::Sacct), false, age));
        assert_eq!(again, [Some(15), Some(300), None]);
        assert_eq!(next(Some(Source::Qacct), true, 1), None);
    }
}

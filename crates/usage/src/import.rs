//! Reads a cluster's accounting by periods: back through its history once, and forward every hour. That
//! finds the jobs from before Onequeue, and those that ran while its daemon was down.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_broker::clusters::{Cluster, ManagedCluster};
use onequeue_broker::query::ClusterScope;
use onequeue_broker::tasks;
use onequeue_ledger::LedgerError;
use onequeue_ledger::usage::Coverage;
use tokio::time::{Instant, sleep};

use crate::Usage;
use crate::records::CollectError;

const HOUR: SignedDuration = SignedDuration::from_hours(1);
const FIRST_WIDTH: SignedDuration = SignedDuration::from_hours(24);
const WIDTHS: Range<SignedDuration> =
    SignedDuration::from_mins(1)..SignedDuration::from_hours(366 * 24);
/// A period with fewer records than this is followed by a longer one.
const FEW_RECORDS: usize = 2000;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The periods since the last daemon stopped have not been read yet.
    #[default]
    CatchingUp,
    /// Only older periods are left, if any.
    Current,
    /// The text is a clause that says why nothing is read.
    Stopped(String),
}

/// Returns the next period to read. `caught_up_at` is when this daemon last read up to the present.
fn next_period(
    imported: Option<(Timestamp, Timestamp)>,
    caught_up_at: Option<Timestamp>,
    horizon: Timestamp,
    width: SignedDuration,
    now: Timestamp,
) -> Option<Range<Timestamp>> {
    let back = |end: Timestamp| Some(end.checked_sub(width).ok()?.max(horizon)..end);
    let Some((from, until)) = imported else { return back(now) };
    if caught_up_at.is_none_or(|at| now.duration_since(at) >= HOUR) {
        // A record can reach accounting some time after its run's end.
        let start = until.min(now).checked_sub(width.min(HOUR)).ok()?;
        return Some(start..until.checked_add(width).ok()?.min(now));
    }
    back(from).filter(|period| !period.is_empty())
}

fn day(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

impl Usage {
    fn horizon(&self) -> Timestamp {
        let days = self.broker.clusters.with_settings(|settings| settings.usage.import_days);
        let back = onequeue_clock::wall().checked_sub(HOUR * 24 * days.min(10_000).cast_signed());
        back.unwrap_or_default()
    }

    /// Returns why the cluster's accounting is not imported, if it is not.
    fn obstacle(&self, managed: &ManagedCluster) -> Option<&'static str> {
        if self.broker.clusters.with_settings(|settings| settings.usage.import_days == 0) {
            Some("'usage.import_days' is 0")
        } else if !self.poller_sees_all(managed) {
            Some("its file names no 'poll_user' who may read all users' records")
        } else {
            None
        }
    }

    pub(crate) async fn import(self: Arc<Self>, cluster: Arc<Cluster>) {
        let name = cluster.name.clone();
        let set = |progress| drop(self.imports.lock().insert(name.clone(), progress));
        let mut width = FIRST_WIDTH;
        let mut caught_up_at = None;
        let mut pause_after_failure = Duration::ZERO;
        set(Progress::CatchingUp);
        let _ = cluster.warm.subscribe().wait_for(|warm| *warm).await;
        loop {
            tasks::passed();
            let site = self.broker.clusters.snapshot();
            let managed = site.clusters.get(&name).filter(|managed| has_records(managed));
            let began = Instant::now();
            let now = onequeue_clock::wall();
            let read = async {
                let Some(managed) = managed else { return Ok(None) };
                let imported = self.begin_coverage(&name, now).await?.imported;
                let period = next_period(imported, caught_up_at, self.horizon(), width, now);
                match period.filter(|_| self.obstacle(managed).is_none()) {
                    Some(period) => self
                        .import_period(&cluster, period.clone())
                        .await
                        .map(|count| Some((period, count))),
                    None => Ok(None),
                }
            };
            let pause = match read.await {
                Ok(Some((period, count))) => {
                    caught_up_at = Some(now).filter(|_| period.end == now).or(caught_up_at);
                    set(caught_up_at.map_or(Progress::CatchingUp, |_| Progress::Current));
                    width = match count {
                        ..FEW_RECORDS => (width * 3).min(WIDTHS.end),
                        _ if count > 5 * FEW_RECORDS => (width / 2).max(WIDTHS.start),
                        _ => width,
                    };
                    pause_after_failure = Duration::ZERO;
                    began.elapsed() * 2
                }
                Ok(None) => {
                    site.poll_interval().max(Duration::from_secs(caught_up_at.map_or(0, |_| 60)))
                }
                // The period may have been too long to be read in time, or longer than the site allows.
                Err(error) => {
                    set(Progress::Stopped(error.to_string()));
                    width = (width / 4).max(WIDTHS.start);
                    pause_after_failure = (pause_after_failure * 2)
                        .clamp(site.poll_interval().min(LONGEST_PAUSE), LONGEST_PAUSE);
                    pause_after_failure
                }
            };
            sleep(pause).await;
        }
    }

    /// Returns the cluster's coverage, after noting since when the cluster is followed.
    async fn begin_coverage(&self, cluster: &str, now: Timestamp) -> Result<Coverage, LedgerError> {
        let name = cluster.to_owned();
        let coverage = self.ledger.read(move |records| records.coverage(&name)).await?;
        if coverage.followed_since.is_none() {
            let name = cluster.to_owned();
            let note = move |coverage: &mut Coverage| coverage.followed_since = Some(now);
            self.ledger.write(move |transaction| transaction.update_coverage(&name, note)).await?;
        }
        Ok(coverage)
    }

    /// Returns how many records the period has.
    async fn import_period(
        &self,
        cluster: &Cluster,
        period: Range<Timestamp>,
    ) -> Result<usize, CollectError> {
        let Some(accounting) = cluster.adapter.usage_records() else { return Ok(0) };
        let (_, login) =
            self.broker.clusters.polling_user(cluster, None).await.ok_or(CollectError::User)?;
        let user = cluster.access.only_user.map(|_| login.name.as_str());
        let mut records = accounting.runs_ending(period.clone(), user).await?;
        records.retain(|record| period.contains(&record.run.period.ended_at));
        let count = records.len();
        self.localize(cluster, None, &mut records).await?;
        self.store(cluster, records).await?;
        let Range { start, end } = period;
        let extend = move |Coverage { imported, .. }: &mut Coverage| {
            let (from, until) = imported.unwrap_or((start, end));
            *imported = Some((from.min(start), until.max(end)));
        };
        let name = cluster.name.clone();
        self.ledger.write(move |transaction| transaction.update_coverage(&name, extend)).await?;
        // Runs from before the retention period count only in the totals.
        if count > 0 && start < self.cutoff() {
            self.expire_runs().await?;
        }
        Ok(count)
    }

    /// Returns what is missing of one cluster's jobs since a time, and whether that is about to change.
    fn gap(
        &self,
        managed: &ManagedCluster,
        coverage: Coverage,
        since: Timestamp,
    ) -> Option<(String, bool)> {
        let name = &managed.cluster.name;
        let progress = self.imports.lock().get(name).cloned().unwrap_or_default();
        let obstacle = self.obstacle(managed);
        let from = coverage.imported.map(|(from, _)| from).or(coverage.followed_since);
        let from = from.unwrap_or(onequeue_clock::wall());
        let is_covered = from <= since || (obstacle.is_none() && from <= self.horizon());
        let older = format!("the jobs that ended on {name} before {}", day(from));
        match (obstacle, progress) {
            (None, Progress::CatchingUp) if is_covered => Some((
                format!("the latest jobs are still being read from {name}'s accounting"),
                true,
            )),
            _ if is_covered => None,
            (Some(why), _) => Some((format!("{older} are not imported, since {why}"), false)),
            (None, Progress::Stopped(why)) => {
                Some((format!("{older} cannot be read yet: {why}"), false))
            }
            (None, _) => Some((format!("{older} are still being read from its accounting"), true)),
        }
    }

    /// Returns a clause for each cluster whose jobs since a time are not all known. An import that is
    /// under way is first given a moment.
    pub async fn gaps(
        &self,
        scope: &ClusterScope,
        since: Timestamp,
    ) -> Result<Vec<String>, LedgerError> {
        let site = self.broker.clusters.snapshot();
        let deadline = Instant::now() + 3 * site.short_timeout();
        loop {
            let coverages = self.ledger.read(|records| records.coverages()).await?;
            let gap = |(name, managed): (&String, &ManagedCluster)| {
                let coverage = coverages.iter().find(|(cluster, _)| cluster == name);
                self.gap(
                    managed,
                    coverage.map(|(_, coverage)| *coverage).unwrap_or_default(),
                    since,
                )
            };
            let clusters = site
                .clusters
                .iter()
                .filter(|(name, managed)| scope.has(name) && has_records(managed));
            let (gaps, are_closing): (Vec<_>, Vec<bool>) = clusters.filter_map(gap).unzip();
            if !are_closing.contains(&true) || Instant::now() > deadline {
                return Ok(gaps);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

fn has_records(ManagedCluster { spec, .. }: &ManagedCluster) -> bool {
    spec.adopts && spec.description.as_ref().is_some_and(|scheduler| scheduler.has_accounting)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn import_catches_up_first_then_goes_back_to_the_horizon_and_leaves_no_gap() {
        let at = |hours: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
        let next = |imported: Option<(i64, i64)>, caught_up: Option<i64>| {
            let imported = imported.map(|(from, until)| (at(from), at(until)));
            next_period(imported, caught_up.map(at), at(10), FIRST_WIDTH, at(100))
        };
        assert_eq!(next(None, None), Some(at(76)..at(100)));
        assert_eq!(next(Some((20, 50)), None), Some(at(49)..at(74)));
        assert_eq!(next(Some((20, 99)), Some(99)), Some(at(98)..at(100)));
        assert_eq!(next(Some((20, 100)), Some(100)), Some(at(10)..at(20)));
        assert_eq!(next(Some((10, 100)), Some(100)), None);
    }
}

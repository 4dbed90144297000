//! A cluster's load and waiting time over the last week. Older samples are coarser.

use jiff::Timestamp;

use crate::layout::ClusterLayout;
use crate::{NativeState, Row};

const KEPT_SECONDS: i64 = 7 * 24 * 3600;
const FINEST_SECONDS: i64 = 10;
/// A sample may span its age divided by this, which keeps a week in under a thousand samples.
const COARSENESS: i64 = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub cpus: f32,
    pub busy_cpus: f32,
    /// The number of pending jobs, and the mean of the seconds since they were submitted.
    pub waiting: f32,
    pub wait: f32,
}

/// Each sample holds from its second until the next sample's. A sample has no reading if the
/// cluster gave none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trend {
    pub samples: Vec<(i64, Option<Reading>)>,
    /// The end of the last sample.
    pub until: i64,
}

impl Reading {
    pub fn of(layout: &ClusterLayout, rows: &[Row], now: Timestamp) -> Self {
        let up = layout.nodes.iter().filter(|node| node.up);
        let cpus: f32 = up.map(|node| node.size.cpus as f32).sum();
        let pending = rows.iter().filter(|row| row.state == NativeState::Pending);
        let waits = pending.map(|row| now.duration_since(row.submitted_at).as_secs().max(0));
        let (waiting, sum) = waits.fold((0.0, 0.0), |(n, sum), wait| (n + 1.0, sum + wait as f32));
        let busy_cpus = cpus - layout.idle_cpus() as f32;
        Self { cpus, busy_cpus, waiting, wait: sum / f32::max(waiting, 1.0) }
    }

    /// Returns the weighted mean of two readings. `share` is the weight of `other`.
    fn blend(self, other: Self, share: f32) -> Self {
        let mix = |a: f32, b: f32| a + (b - a) * share;
        Self {
            cpus: mix(self.cpus, other.cpus),
            busy_cpus: mix(self.busy_cpus, other.busy_cpus),
            waiting: mix(self.waiting, other.waiting),
            wait: mix(self.wait, other.wait),
        }
    }
}

impl Trend {
    /// Records a gap: the cluster has not been polled since the last sample.
    pub fn interrupt(&mut self) {
        self.samples.push((self.until, None));
    }

    /// Adds a reading. Returns whether it differs from the last one.
    pub fn observe(&mut self, reading: Option<Reading>, now: Timestamp) -> bool {
        // A clock can be set back.
        self.until = self.until.max(now.as_second());
        let is_news = self.samples.last().is_none_or(|(_, last)| *last != reading);
        if is_news {
            self.samples.push((self.until, reading));
            self.thin();
        }
        is_news
    }

    fn thin(&mut self) {
        let ends = self.samples.iter().skip(1).map(|(at, _)| Some(*at)).chain([None]);
        let mut kept: Vec<(i64, Option<Reading>)> = Vec::with_capacity(self.samples.len());
        for (&(at, reading), end) in self.samples.iter().zip(ends) {
            match (kept.last_mut(), end) {
                (_, Some(end)) if self.until - end > KEPT_SECONDS => {}
                (Some((start, before)), Some(end))
                    if end - *start <= FINEST_SECONDS.max((self.until - end) / COARSENESS) =>
                {
                    let share = (end - at) as f32 / (end - *start).max(1) as f32;
                    *before = match (*before, reading) {
                        (Some(before), Some(reading)) => Some(before.blend(reading, share)),
                        _ if share > 0.5 => reading,
                        _ => *before,
                    };
                }
                _ => kept.push((at, reading)),
            }
        }
        self.samples = kept;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_days_of_change_keep_a_week_in_few_samples_with_the_same_mean() {
        let mut trend = Trend::default();
        for minute in 0..10 * 24 * 60 {
            let busy_cpus = if minute % 4 == 0 { 100.0 } else { 0.0 };
            let reading = Reading { busy_cpus, wait: minute as f32, ..Reading::default() };
            trend.observe(Some(reading), Timestamp::from_second(60 * minute).unwrap());
        }
        let span = trend.until - trend.samples[0].0;
        assert!(
            trend.samples.len() < 1000 && (KEPT_SECONDS..KEPT_SECONDS + 12_000).contains(&span)
        );
        let area = |pair: &[(i64, Option<Reading>)]| {
            (pair[1].0 - pair[0].0) as f32 * pair[0].1.unwrap().busy_cpus
        };
        let mean = trend.samples.windows(2).map(area).sum::<f32>() / span as f32;
        assert!((mean - 25.0).abs() < 0.1, "{mean}");
    }
}

//! What each user has had of the cluster, fading with time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A local queue stores this, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Every second up to this time has been counted.
    at: i64,
    /// Places in `cpu_seconds`.
    users: BTreeMap<String, usize>,
    cpu_seconds: Vec<f64>,
}

impl Usage {
    pub fn user(&mut self, name: &str) -> usize {
        let place = self.users.get(name).copied().unwrap_or_else(|| {
            self.users.insert(name.to_owned(), self.users.len());
            self.users.len() - 1
        });
        self.cpu_seconds.resize(self.cpu_seconds.len().max(place + 1), 0.0);
        place
    }

    /// Counts the part of a run that is not yet counted.
    pub fn charge(&mut self, user: usize, cpus: u64, from: i64, to: i64) {
        self.cpu_seconds[user] += cpus as f64 * (to - from.max(self.at)).max(0) as f64;
    }

    /// Comes after all runs have been charged up to `now`.
    pub(crate) fn fade(&mut self, now: i64, half_life: i64) {
        if half_life > 0 && self.at > 0 {
            let kept = 0.5_f64.powf((now - self.at).max(0) as f64 / half_life as f64);
            self.cpu_seconds.iter_mut().for_each(|used| *used *= kept);
        }
        self.at = self.at.max(now);
    }

    /// For each user, how many have used as much or more. The highest rank has used least.
    pub(crate) fn ranks(&self) -> Vec<usize> {
        let mut sorted = self.cpu_seconds.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let rank = |own: &f64| sorted.len() - sorted.partition_point(|used| used < own);
        self.cpu_seconds.iter().map(rank).collect()
    }
}

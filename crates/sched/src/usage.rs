//! Each user's past use of the cluster, which decays with time, for fair share.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::ops::Range;

use onequeue_model::usage::Share;
use serde::{Deserialize, Serialize};

/// A local queue stores this, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Every second up to this time has been counted.
    at: i64,
    /// Maps each user's name to an index in `cpu_seconds`.
    users: BTreeMap<String, usize>,
    cpu_seconds: Vec<f64>,
    /// For each user, the time up to which decay has been applied, if that is later than `at`.
    faded_to: Vec<i64>,
}

/// Returns the fraction of usage that is left after `seconds` of decay.
fn decay_factor(seconds: i64, half_life: i64) -> f64 {
    if half_life > 0 { 0.5_f64.powf(seconds.max(0) as f64 / half_life as f64) } else { 1.0 }
}

/// Returns what `seconds` of continuous use count for at their end, when the early ones have
/// already decayed.
fn decayed_seconds(seconds: i64, half_life: i64) -> f64 {
    let mean_life = half_life as f64 / LN_2;
    if half_life > 0 { -mean_life * (-seconds as f64 / mean_life).exp_m1() } else { seconds as f64 }
}

impl Usage {
    /// Returns a user's index, adding the user if necessary.
    pub fn user(&mut self, name: &str) -> usize {
        let index = self.users.get(name).copied().unwrap_or_else(|| {
            self.users.insert(name.to_owned(), self.users.len());
            self.users.len() - 1
        });
        self.cpu_seconds.resize(self.cpu_seconds.len().max(index + 1), 0.0);
        index
    }

    /// Adds the part of a run that has not been counted yet. Each second decays from its own time.
    pub fn charge(&mut self, user: usize, cpus: u64, time: Range<i64>, half_life: i64) {
        let seconds = time.end - time.start.max(self.at);
        if seconds > 0 {
            let late = self.decay_user(user, time.end, half_life) - time.end;
            self.cpu_seconds[user] +=
                cpus as f64 * decayed_seconds(seconds, half_life) * decay_factor(late, half_life);
        }
    }

    /// Applies decay to one user's usage. Returns the time that the usage is then current for,
    /// which never goes back.
    fn decay_user(&mut self, user: usize, to: i64, half_life: i64) -> i64 {
        self.faded_to.resize(self.cpu_seconds.len(), 0);
        let from = self.faded_to[user].max(self.at);
        self.cpu_seconds[user] *= decay_factor(to - from, half_life);
        self.faded_to[user] = from.max(to);
        self.faded_to[user]
    }

    /// Applies decay to every user's usage. All running jobs must first be charged up to `now`.
    pub(crate) fn decay(&mut self, now: i64, half_life: i64) {
        (0..self.cpu_seconds.len()).for_each(|user| _ = self.decay_user(user, now, half_life));
        self.at = self.at.max(now);
    }

    /// Returns each user's standing. All users have equal shares.
    pub fn shares(&self) -> Vec<Share> {
        let ranks = self.ranks();
        let users = self.cpu_seconds.len() as f64;
        let total: f64 = self.cpu_seconds.iter().sum();
        let share = |(user, index): (&String, &usize)| Share {
            user: user.clone(),
            account: None,
            share: Some(1.0 / users),
            usage: self.cpu_seconds.get(*index).filter(|_| total > 0.0).map(|used| used / total),
            factor: ranks.get(*index).map(|rank| *rank as f64 / users),
        };
        self.users.iter().map(share).collect()
    }

    /// Returns each user's rank: how many users have used as much or more. The highest rank has
    /// used least.
    pub(crate) fn ranks(&self) -> Vec<usize> {
        let mut sorted = self.cpu_seconds.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let rank = |seconds: &f64| sorted.len() - sorted.partition_point(|used| used < seconds);
        self.cpu_seconds.iter().map(rank).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_decays_alike_however_often_and_in_whatever_order_it_is_counted() {
        let mut often = Usage::default();
        let mut once = Usage::default();
        let user = often.user("a");
        once.user("a");
        for now in 1..=300 {
            often.charge(user, 2, 0..now.min(200), 100);
            often.decay(now, 100);
        }
        once.charge(user, 2, 150..200, 100);
        once.charge(user, 2, 0..150, 100);
        once.decay(300, 100);
        let expected = 2.0 * 100.0 / LN_2 * (0.5 - 0.125);
        for usage in [often, once] {
            assert!((usage.cpu_seconds[user] - expected).abs() < 1e-6, "{usage:?}");
        }
    }

    #[test]
    fn stored_sums_without_times_of_their_own_decay_from_the_last_count() {
        let mut usage = Usage { at: 1000, cpu_seconds: vec![8.0], ..Usage::default() };
        usage.decay(1200, 100);
        assert_eq!(usage.cpu_seconds, [2.0]);
    }
}

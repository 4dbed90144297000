//! The latest poll of every cluster, read at one moment so that a whole pass sees the same evidence.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::Timestamp;
use onequeue_model::{Owner, Poll};

use crate::clusters::{ManagedCluster, SiteSnapshot};

pub struct PollSnapshot<'a> {
    site: &'a SiteSnapshot,
    /// The key is the cluster's name, with the user's uid where each user polls.
    polls: HashMap<(&'a str, Option<u32>), Poll>,
}

impl<'a> PollSnapshot<'a> {
    pub fn new(site: &'a SiteSnapshot) -> Self {
        let mut polls = HashMap::new();
        for (name, ManagedCluster { cluster, .. }) in &site.clusters {
            polls.insert((name.as_str(), None), cluster.poll());
            polls.extend(
                cluster
                    .status_by_user
                    .read()
                    .iter()
                    .map(|(uid, status)| ((name.as_str(), Some(*uid)), status.poll.clone())),
            );
        }
        Self { site, polls }
    }

    /// Returns the poll of `member`, which is a scheduler's own name in the federation of
    /// `submitted_to`.
    pub fn poll(&self, submitted_to: &str, member: &str, owner: &Owner) -> &Poll {
        static UNREACHED: LazyLock<Poll> =
            LazyLock::new(|| Poll::Unreachable("no cluster file reaches it".to_owned()));
        let Some(ManagedCluster { cluster, .. }) = self.site.member(submitted_to, member) else {
            return &UNREACHED;
        };
        let is_anothers = cluster.access.only_user != Some(owner.uid);
        let leaves_out = |poll: &Poll| matches!(poll, Poll::Answered(listing) if listing.is_own_only && is_anothers);
        let poll = self.polls.get(&(cluster.name.as_str(), cluster.poll_uid(owner)));
        poll.filter(|poll| !leaves_out(poll)).unwrap_or(&Poll::NotAsked)
    }

    pub fn oldest_listing(&self, names: &[String]) -> Timestamp {
        let asked_at = |name: &String| match self.polls.get(&(name.as_str(), None)) {
            Some(Poll::Answered(listing)) => Some(listing.asked_at),
            _ => None,
        };
        names.iter().filter_map(asked_at).min().unwrap_or_default()
    }
}

//! Finds an attempt in the listings of the schedulers that may hold it.

use jiff::Timestamp;

use crate::tasks::LISTED;
use crate::{Attempt, NativeState, Owner, PendingReason, Poll, Row};

/// The three things that polls can say of an attempt.
#[derive(Clone, Debug)]
pub enum Observation<'a> {
    Seen(Seen<'a>),
    /// Every scheduler that could hold the attempt gave a complete listing without it.
    Absent {
        oldest: Timestamp,
        newest: Timestamp,
        /// The attempt is a task of an array that is listed.
        array_listed: bool,
        /// Some job is listed under the attempt's native id, or under its array's.
        id_reused: bool,
    },
    /// Holds the error, or `None` if a scheduler has not been asked yet.
    CouldNotTell(Option<String>),
}

#[derive(Clone, Debug)]
pub struct Seen<'a> {
    /// The member whose listing counts, and its row.
    pub member: &'a str,
    pub row: &'a Row,
    pub asked_at: Timestamp,
    /// Every member where the attempt waits or runs, and when that member was asked.
    pub live_on: Vec<(&'a str, Timestamp)>,
}

/// Ranks the members' rows. Later runs outrank earlier ones. Within a run, the member that started
/// the run knows best, and a row that still waits outranks a cancel that missed that member.
fn rank(row: &Row) -> (u32, u8) {
    let class = match row.state {
        // The cancel of a sibling's leftover keeps the restart that a failed launch there counted.
        NativeState::Ended(_) if row.started_at.is_none() && row.from_sibling => {
            return (row.restarts.saturating_sub(1), 0);
        }
        NativeState::Ended(_) if row.started_at.is_none() => 0,
        // A failed launch counts as a restart, though another member may be running the script.
        NativeState::Held
            if row.pending_reason == PendingReason::LaunchFailure && row.from_sibling =>
        {
            return (row.restarts.saturating_sub(1), 2);
        }
        NativeState::Pending | NativeState::Held => 1,
        NativeState::Ended(_) => 2,
        _ => 3,
    };
    (row.restarts, class)
}

/// `poll` gives the latest poll of a scheduler by its own name.
pub fn locate<'a>(
    attempt: &'a Attempt,
    owner: &Owner,
    poll: impl Fn(&str) -> &'a Poll,
) -> Observation<'a> {
    let mut best: Option<Seen<'a>> = None;
    let mut live_on = Vec::new();
    let mut holder = attempt.ran_on.as_deref();
    let mut answered = Vec::new();
    let mut array_listed = false;
    let mut id_reused = false;
    let mut unsure: Vec<(&str, Option<String>)> = Vec::new();

    let mut members: Vec<&str> = attempt.members.iter().map(String::as_str).collect();
    let mut asked = 0;
    while let Some(&member) = members.get(asked) {
        asked += 1;
        let listing = match poll(member) {
            Poll::Answered(listing) if listing.asked_at >= attempt.sent_at => listing,
            Poll::Answered(_) | Poll::NotAsked => {
                unsure.push((member, None));
                continue;
            }
            Poll::Unreachable(why) => {
                // A lone scheduler's own name, such as a cell's "default", may mean nothing to a
                // user.
                let name = if members.len() == 1 { &attempt.submitted_to } else { member };
                unsure.push((member, Some(format!("{name} is not answering: {why}"))));
                continue;
            }
        };
        let asked_at = listing.asked_at;
        match listing.find(attempt, owner) {
            Some(row) if row.state == NativeState::Elsewhere => {
                if let [taker] = &row.active[..] {
                    holder = Some(taker);
                }
                // A job's owner can hand the job to a member that it was never meant for.
                for named in row.active.iter().chain(&row.viable) {
                    if !members.contains(&named.as_str()) {
                        members.push(named);
                    }
                }
                answered.push((member, asked_at));
            }
            Some(row) => {
                if row.state.is_live() {
                    live_on.push((member, asked_at));
                }
                if best.as_ref().is_none_or(|best| rank(row) > rank(best.row)) {
                    best = Some(Seen { member, row, asked_at, live_on: Vec::new() });
                }
            }
            None if let Some(why) =
                attempt.native_id.as_ref().and_then(|id| listing.doubts.get(id)) =>
            {
                unsure.push((member, why.clone()));
            }
            None if attempt.native_id.as_ref().is_some_and(|id| listing.left_out.has(id)) => {
                let why =
                    format!("only the first {LISTED} waiting tasks of its array are followed");
                unsure.push((member, Some(why)));
            }
            None if let Some(there) = &attempt.queue_host
                && let Some(here) = listing.queue_host.as_ref().filter(|here| *here != there) =>
            {
                let why = format!(
                    "it is in the local queue of {there}, and the daemon now runs on {here}"
                );
                unsure.push((member, Some(why)));
            }
            None if listing.complete => {
                array_listed |= listing.has_array_of(attempt, owner);
                // Members of a federation share their ids, which only the origin gives out.
                id_reused |= listing.has_id_of(attempt)
                    && attempt.members.first().is_some_and(|origin| origin == member);
                answered.push((member, asked_at));
            }
            None => {
                let why = format!("part of {member}'s listing could not be read");
                unsure.push((member, Some(why)));
            }
        }
    }

    let doubt = |about: &dyn Fn(&str) -> bool| {
        let whys = unsure.iter().filter(|(member, _)| about(member)).map(|(_, why)| why.clone());
        whys.max().map(Observation::CouldNotTell)
    };
    if let Some(seen) = best {
        // While the member that took the job is unreachable, only a row of a later run overrules
        // that doubt.
        let overruled = seen.row.restarts > attempt.restarts || rank(seen.row).1 >= 2;
        // A cancel at one member can leave the job waiting at another, which is about to be asked.
        if rank(seen.row).1 == 0 && unsure.iter().any(|(_, why)| why.is_none()) {
            return Observation::CouldNotTell(None);
        }
        return doubt(&|member| Some(member) == holder && !overruled)
            .unwrap_or(Observation::Seen(Seen { live_on, ..seen }));
    }
    // A requeue goes back through the origin, so the origin's listing is needed beside the
    // holder's.
    let origin = attempt.members.first().map(String::as_str);
    let matters = |member: &str| holder.is_none() || [holder, origin].contains(&Some(member));
    let times = || answered.iter().filter(|(member, _)| matters(member)).map(|(_, at)| *at);
    match (doubt(&matters), times().min().zip(times().max())) {
        (Some(doubt), _) => doubt,
        (None, Some((oldest, newest))) => {
            Observation::Absent { oldest, newest, array_listed, id_reused }
        }
        (None, None) => Observation::CouldNotTell(None),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Ending, Listing};

    #[test]
    fn cancel_of_a_waiting_job_at_one_member_counts_only_once_the_others_have_been_asked() {
        let members = vec!["beta".to_owned(), "gamma".to_owned()];
        let attempt = Attempt { native_id: Some("7".into()), members, ..Attempt::default() };
        let poll = |rows| Poll::Answered(Arc::new(Listing::new(Timestamp::UNIX_EPOCH, rows, true)));
        let state = NativeState::Ended(Ending::Cancelled);
        let beta = poll(vec![Row { native_id: "7".into(), state, ..Row::default() }]);
        let is_seen = |gamma: &Poll| {
            let poll = |member: &str| if member == "beta" { &beta } else { gamma };
            matches!(locate(&attempt, &Owner::default(), poll), Observation::Seen(_))
        };
        assert!(!is_seen(&Poll::NotAsked));
        assert!(is_seen(&poll(Vec::new())));
    }

    #[test]
    fn run_at_the_origin_outranks_a_launch_that_failed_at_a_sibling() {
        let pending_reason = PendingReason::LaunchFailure;
        let state = NativeState::Held;
        let failed =
            Row { state, pending_reason, restarts: 1, from_sibling: true, ..Row::default() };
        let at_origin = |state| rank(&Row { state, ..Row::default() });
        assert!(at_origin(NativeState::Running) > rank(&failed));
        assert!(at_origin(NativeState::Pending) < rank(&failed));
    }
}

//! Carries out a request to take a job off some of its clusters.

use super::state_filter::ALREADY_STARTED;
use super::{Action, CommandKind, Reconciliation};
use crate::control::{self, JobAction};
use crate::{Attempt, NativeState, Seen};

impl Reconciliation<'_> {
    /// Takes the excluded members from an attempt that waits in a native federation.
    pub(super) fn narrow(&mut self, attempt: &Attempt, seen: &Seen<'_>) {
        let Some(exclusion) =
            self.job.exclusion.as_ref().filter(|exclusion| exclusion.touches(attempt))
        else {
            return;
        };
        let stays = |member: &&String| {
            !exclusion.clusters.contains(&(self.evidence.cluster_of)(&attempt.submitted_to, member))
        };
        let kept: Vec<String> = seen.row.viable.iter().filter(stays).cloned().collect();
        let can = match seen.row.state {
            NativeState::Pending => true,
            // A held job that loses its origin is left with no member, and cannot be released.
            NativeState::Held => {
                attempt.members.first().is_some_and(|origin| kept.contains(origin))
            }
            _ => false,
        };
        if can && !kept.is_empty() {
            self.send_command(CommandKind::KeepTo(kept), attempt, seen);
        }
    }

    pub(super) fn enforce_exclusion(&mut self) {
        let Some(exclusion) = self.job.exclusion.clone() else { return };
        if self.job.state.is_waiting()
            && self.job.live_attempts().any(|attempt| exclusion.touches(attempt))
        {
            return;
        }
        self.job.exclusion = None;
        if self.job.state.is_waiting() {
            return;
        }
        if exclusion.only_while_waiting.contains(&self.job.cluster) {
            self.note_dropped(JobAction::Cancel, ALREADY_STARTED);
        } else if exclusion.clusters.contains(&self.job.cluster) {
            let given = control::request(&mut self.job, JobAction::Cancel, &exclusion.by, self.now);
            self.events.extend(given.unwrap_or_default());
            self.actions.push(Action::Again);
        }
    }
}

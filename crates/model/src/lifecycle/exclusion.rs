//! Sees through the order to take a job off some clusters.

use super::condition::ALREADY_STARTED;
use super::{Action, Instruction, Pass};
use crate::order::{self, JobAction};
use crate::{Attempt, NativeState, Seen};

impl Pass<'_> {
    /// Takes the barred members from a copy that waits in a native federation.
    pub(super) fn narrow(&mut self, attempt: &Attempt, seen: &Seen<'_>) {
        let Some(bar) = self.job.bar.as_ref().filter(|bar| bar.touches(attempt)) else { return };
        let stays = |member: &&String| {
            !bar.clusters.contains(&(self.evidence.cluster_of)(&attempt.submitted_to, member))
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
            self.instruct(Instruction::KeepTo(kept), attempt, seen);
        }
    }

    pub(super) fn enforce_bar(&mut self) {
        let Some(bar) = self.job.bar.clone() else { return };
        if self.job.state.is_waiting()
            && self.job.live_attempts().any(|attempt| bar.touches(attempt))
        {
            return;
        }
        self.job.bar = None;
        if self.job.state.is_waiting() {
            return;
        }
        if bar.only_while_waiting.contains(&self.job.cluster) {
            self.note_dropped(JobAction::Cancel, ALREADY_STARTED);
        } else if bar.clusters.contains(&self.job.cluster) {
            let given = order::give(&mut self.job, JobAction::Cancel, &bar.by, self.now);
            self.events.extend(given.unwrap_or_default());
            self.actions.push(Action::Again);
        }
    }
}

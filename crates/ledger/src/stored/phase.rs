//! The stored form of an attempt's phase: flags and times, side by side in the attempt's JSON.
//!
//! The flags can spell combinations that the domain's enums cannot hold. Each `load` says what
//! becomes of those.

use jiff::Timestamp;
use onequeue_model::{self as model, Absence, ControllerMemory, GateStatus, Presence};
use serde::{Deserialize, Serialize};

use super::attempt::{Claim, Record};
use super::convert::{Stored, is_default};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct GateFlags {
    closing: bool,
    given_up: bool,
    withdrawn: bool,
}

impl Stored<GateStatus> for GateFlags {
    fn store(status: &GateStatus) -> Self {
        let open = Self::default();
        match status {
            GateStatus::Open => open,
            GateStatus::Closing => Self { closing: true, ..open },
            GateStatus::ClosingEarly => Self { closing: true, given_up: true, ..open },
            GateStatus::ClaimedFirst => Self { given_up: true, ..open },
            GateStatus::Withdrawn => Self { withdrawn: true, ..open },
        }
    }

    /// Older daemons left `closing` and `given_up` set on a withdrawn attempt. No version reads
    /// either flag there, so both are dropped.
    fn load(self) -> GateStatus {
        match self {
            Self { withdrawn: true, .. } => GateStatus::Withdrawn,
            Self { closing: false, given_up: false, .. } => GateStatus::Open,
            Self { closing: true, given_up: false, .. } => GateStatus::Closing,
            Self { closing: true, given_up: true, .. } => GateStatus::ClosingEarly,
            Self { closing: false, given_up: true, .. } => GateStatus::ClaimedFirst,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RunFlags {
    claim: Option<Claim>,
    run_forgotten: bool,
    #[serde(skip_serializing_if = "is_default")]
    cancel_forgotten: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    overstays_since: Option<Timestamp>,
}

impl Stored<Option<model::Run>> for RunFlags {
    fn store(run: &Option<model::Run>) -> Self {
        let Some(model::Run { claim, memory, zombie_since }) = run else { return Self::default() };
        let (run_forgotten, cancel_forgotten) = match memory {
            ControllerMemory::Intact => (false, false),
            ControllerMemory::ForgotRun => (true, false),
            ControllerMemory::ForgotCancel => (true, true),
            ControllerMemory::RestartedAfterForgottenCancel => (false, true),
        };
        let claim = Some(Claim::store(claim));
        Self { claim, run_forgotten, cancel_forgotten, overstays_since: *zombie_since }
    }

    /// No daemon sets the other fields without a claim. If a record has them so, they are dropped,
    /// and the reconciler finds the claim and any loss of state again from the gate and the
    /// listings.
    fn load(self) -> Option<model::Run> {
        let Self { claim, run_forgotten, cancel_forgotten, overstays_since } = self;
        let memory = match (run_forgotten, cancel_forgotten) {
            (false, false) => ControllerMemory::Intact,
            (true, false) => ControllerMemory::ForgotRun,
            (true, true) => ControllerMemory::ForgotCancel,
            (false, true) => ControllerMemory::RestartedAfterForgottenCancel,
        };
        Some(model::Run { claim: claim?.load(), memory, zombie_since: overstays_since })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PresenceFlags {
    record: Option<Record>,
    out_since: Option<Timestamp>,
    absent_since: Option<Timestamp>,
    gone: bool,
}

impl Stored<Presence> for PresenceFlags {
    fn store(presence: &Presence) -> Self {
        let absent = |Absence { since, out_since, record }: &Absence, gone| Self {
            record: Stored::store(record),
            out_since: Some(*out_since),
            absent_since: Some(*since),
            gone,
        };
        match presence {
            Presence::Queued => Self::default(),
            Presence::Ended { record, out_since } => Self {
                record: Some(Record::store(record)),
                out_since: Some(*out_since),
                absent_since: None,
                gone: false,
            },
            Presence::Missing(absence) => absent(absence, false),
            Presence::Gone(absence) => absent(absence, true),
        }
    }

    /// No daemon stores an end or an absence without its times. If a record lacks one time, the
    /// other stands in. If it lacks both, they count as long past. An `out_since` alone is dropped.
    fn load(self) -> Presence {
        let Self { record, out_since, absent_since, gone } = self;
        let record: Option<model::Record> = record.load();
        let out_since = out_since.or(absent_since).unwrap_or(Timestamp::UNIX_EPOCH);
        let since = absent_since.unwrap_or(out_since);
        if gone {
            Presence::Gone(Absence { since, out_since, record })
        } else if absent_since.is_some() {
            Presence::Missing(Absence { since, out_since, record })
        } else {
            record.map_or(Presence::Queued, |record| Presence::Ended { record, out_since })
        }
    }
}

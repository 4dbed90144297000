//! Jobs, their states, and every decision about them, as pure functions of state, observation and
//! time. No I/O and no async.
//!
//! A [`Job`] has a [`JobKind`] and any number of [`Attempt`]s. Other crates read a stored job's
//! fields, and change them only through these modules, which return the [`Event`]s for its history:
//!
//! | Module | What it decides |
//! |---|---|
//! | [`admission`], [`adopt`] | How a submission or a listed job becomes a stored job |
//! | [`dependency`], [`mod@array`] | When a job or a task is free to be routed |
//! | [`routing`] | Which cluster gets the next attempt |
//! | [`dispatch`] | What a submit's intent and its answer mean |
//! | [`lifecycle`] | What listings, accounting and the job's directory mean |
//! | [`control`] | What a user's cancel, hold, release, requeue or update does |
//! | [`restore`] | What becomes of a job that comes from a backup |
//! | [`usage`], [`notice`] | What a job used, and what its owner is told unasked |
//!
//! [`invariants`] checks the rules that every change must keep.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod admission;
pub mod adopt;
pub mod array;
mod bytes;
pub mod control;
pub mod dependency;
pub mod dispatch;
pub mod early_submit;
pub mod election;
mod file_name;
pub mod gate;
pub mod id_range;
pub mod invariants;
mod job;
pub mod job_search;
pub mod layout;
pub mod lifecycle;
pub mod limits;
mod listing;
mod locate;
pub mod mail;
mod native_id;
pub mod notice;
pub mod pattern;
pub mod preemption;
mod problem;
pub mod queue_order;
mod receipt;
mod request;
mod request_error;
pub mod restore;
pub mod routing;
pub mod scope;
pub mod submit_limit;
pub mod tasks;
pub mod text;
pub mod trend;
pub mod usage;

pub use array::indices::{Indices, IndicesError};
pub use bytes::Bytes;
pub use file_name::{FileName, Piece};
pub use job::attempt::{Attempt, ControllerStarts, StageOut, WatchedRequeue};
pub use job::attributes::{Attribute, Attributes};
pub use job::event::{Event, EventKind, HistoryEntry};
pub use job::ids::{JobId, JobRef, JobRefError, SubmissionId};
pub use job::kind::{JobKind, Spool};
pub use job::number::Numbering;
pub use job::phase::{
    Absence, ControllerMemory, GateStatus, Presence, Run, StateLoss, SubmitStatus,
};
pub use job::state::{State, UnknownState};
pub use job::{Job, Owner, Placement};
pub use listing::{Ending, Listing, NativeState, PendingReason, Poll, Record, Row};
pub use locate::{Observation, Seen, locate};

pub use native_id::NativeId;
pub use problem::Problem;
pub use receipt::Receipt;
pub use request::{Export, Gres, JobIds, NativeOption, Request, Resources, TimeLimit};
pub use request_error::{ErrorKind, RequestError};

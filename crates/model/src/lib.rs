//! Jobs, their states, and every decision about them, as pure functions of state, observation and
//! time. No I/O and no async.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod adopt;
pub mod advance;
pub mod array;
mod bytes;
pub mod catalogue;
pub mod dependency;
pub mod dispatch;
pub mod gate;
pub mod id_range;
mod ids;
mod indices;
pub mod invariants;
mod job;
pub mod layout;
pub mod line;
mod listing;
mod locate;
pub mod order;
mod outcome;
mod particulars;
pub mod pattern;
pub mod preemption;
mod problem;
mod receipt;
mod request;
mod request_error;
pub mod restore;
mod rewind;
pub mod route;
pub mod scope;
mod state;
pub mod submit_limit;
pub mod tasks;
pub mod text;
pub mod trend;

pub use bytes::Bytes;
pub use ids::{JobId, JobRef, JobRefError, SubmissionId};
pub use indices::{Indices, IndicesError};
pub use job::{
    Attempt, ControllerStarts, Event, Job, Owner, Placement, Sending, Spool, StageOut,
    WatchedRequeue,
};
pub use listing::{Ending, Listing, NativeState, PendingReason, Poll, Record, Row};
pub use locate::{Observation, Seen, locate};
pub use particulars::{Particular, Particulars};
pub use problem::Problem;
pub use receipt::Receipt;
pub use request::{Export, FileName, Gres, JobIds, NativeOption, Request, Resources, TimeLimit};
pub use request_error::{ErrorKind, RequestError};
pub use state::{State, UnknownState};

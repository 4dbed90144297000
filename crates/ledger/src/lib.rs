//! The durable record of every job, in SQLite.
//!
//! One thread owns the database. Changes that arrive together are committed together, and nobody
//! hears of a change, or reads it, before it is on disk. Jobs that are not closed are also kept in
//! memory, for readers and reconcilers.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod backup;
mod bookmarks;
mod error;
mod generation;
mod notices;
mod numbers;
mod open;
mod outbox;
mod owner;
mod probe;
mod records;
mod schema;
mod store;
mod stored;
mod transaction;
pub mod usage;

pub use error::LedgerError;
pub use open::Backlog;
pub use outbox::Letter;
pub use owner::{Holder, OwnerError, Ownership};
pub use records::{EndCursor, PAGE, Records};
pub use store::{Ledger, Writer};
pub use stored::{Json, record_bytes};
pub use transaction::Transaction;

type Result<T> = std::result::Result<T, LedgerError>;

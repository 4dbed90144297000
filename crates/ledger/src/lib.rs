//! The durable record of every job, in SQLite or in PostgreSQL.
//!
//! One thread owns the database. Changes that arrive together are committed together, and nobody
//! hears of a change, or reads it, before it is on disk. Jobs that are not closed are also kept in
//! memory, for readers and reconcilers.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod backup;
mod bookmarks;
mod error;
mod handle;
mod list_entries;
mod notices;
mod numbers;
mod open;
mod outbox;
mod owner;
mod packing;
pub mod postgres;
mod probe;
mod records;
mod requests;
mod restore;
mod sql;
mod sqlite;
mod store;
mod stored;
mod transaction;
pub mod transfer;
pub mod usage;
mod writer;

pub use error::LedgerError;
pub use handle::Ledger;
pub use open::Backlog;
pub use outbox::Letter;
pub use owner::{Holder, Owned, OwnerError, Ownership, Token, TokenState};
pub use records::{EndCursor, PAGE, Records};
pub use stored::{Json, record_bytes};
pub use transaction::Transaction;
pub use writer::Writer;

type Result<T> = std::result::Result<T, LedgerError>;

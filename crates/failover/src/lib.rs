//! What lets a daemon be reached from other hosts, and be replaced by a daemon on one of them.
//!
//! Daemons that share a ledger in PostgreSQL hold an [`election`], and each [`standby`] forwards its
//! requests to the leader. A personal daemon is reached by the hosts that [share its home](shared_home).
//! Both use a [`link`], whose requests the daemon [receives](receive) as their sender's.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod election;
mod forward;
pub mod link;
pub mod receive;
pub mod shared_home;
pub mod standby;

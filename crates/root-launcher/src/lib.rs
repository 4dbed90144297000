//! All of Onequeue's own code that runs as root in site mode. A personal daemon runs none of it as
//! root. The crate knows nothing of jobs, clusters or the API, so it can be audited alone.
//!
//! # What runs as root, and what it accepts
//!
//! | Process | Root for | Accepts | From |
//! |---|---|---|---|
//! | The parent of the daemon ([`parent::run`]), which is also the launcher | Its whole life | The service user's name and three paths | Root's command line, environment and `onequeue.yml` |
//! | | | A [`Request`] of 4, 12 or 20 bytes, with one socket | The daemon alone, over a socket pair that has no name |
//! | The daemon ([`parent::drop_root`]) | Its first steps | The service user's name | The parent's command line |
//! | An agent ([`user::enter_agent`]) | Its first steps | Two uids and a memory limit | The launcher's command line |
//! | An account check ([`account_check::serve`]) | 15 s at most | Two uids and an IP address | The launcher's command line |
//!
//! The launcher turns a request into numbers or an address on the command line of this same binary,
//! with an empty environment. It never reads from the socket that comes with the request, and
//! neither does any other process while it is root. An agent refuses to become root, the service
//! user or a system user.
//!
//! A daemon that has been taken over can therefore act as any ordinary user, make memory cgroups
//! and learn who may log in. It cannot run code as root.
//!
//! Before this crate is called, the `onequeue` binary parses its command line and starts its async
//! runtime. The parent and the daemon also look up their paths, and the parent reads the settings.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod account_check;
mod cgroup;
mod launcher;
pub mod parent;
mod request;
pub mod socket;
pub mod user;

pub use self::cgroup::Cgroup;
pub use self::request::{AGENT, CHECK_ACCOUNT, Request};

//! The fuzzer's way in to this crate's parsers. Those that read say whether they understood.

use jiff::Timestamp;
use onequeue_model::{NativeOption, Owner, Resources, Token};

pub use crate::grid_engine::fuzz::read as grid_engine;
pub use crate::pbs::fuzz::read as pbs;
use crate::runner::{browse, remote};
use crate::{Lookup, grid_engine, pbs};

/// Puts a job's options in the words of Grid Engine and of PBS.
pub fn translate(asked: &Resources, options: &[NativeOption]) {
    grid_engine::fuzz::translate(asked, options);
    pbs::fuzz::translate(asked, options);
}

/// Reads an answer that came over SSH.
pub fn remote(answer: &[u8], mark: &Token) -> bool {
    remote::unframe(answer, mark).map(remote::worked).is_some()
        | remote::account(answer).is_some()
        | browse::Facts::read(answer).is_some()
}

/// A copy that the captured answers in `tests/fixtures` could be about.
pub(crate) fn copy(native_id: &str) -> Lookup {
    Lookup {
        native_id: native_id.to_owned(),
        account: Owner::named("labuser1"),
        token: None,
        native_submit: None,
        submitted: Timestamp::UNIX_EPOCH..=Timestamp::constant(4_000_000_000, 0),
    }
}

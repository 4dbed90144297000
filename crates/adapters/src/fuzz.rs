//! The fuzzer's way in to this crate's parsers. Those that read say whether they understood.

use std::hint::black_box as keep;

use jiff::Timestamp;
use onequeue_exec::Output;
use onequeue_model::{NativeOption, Owner, Resources};

use crate::capabilities::AccountingQuery;
pub use crate::grid_engine::fuzz::read as grid_engine;
pub use crate::pbs::fuzz::read as pbs;
use crate::qsub::Phrases;
use crate::{grid_engine, pbs};

/// Puts a job's options in the words of Grid Engine and of PBS.
pub fn translate(asked: &Resources, options: &[NativeOption]) {
    grid_engine::fuzz::translate(asked, options);
    pbs::fuzz::translate(asked, options);
}

/// Reads what qsub said, as if it had worked and as if it had failed.
pub(crate) fn qsub(phrases: &Phrases, said: &str) {
    for (code, stdout, stderr) in [(0, said, ""), (1, "", said)] {
        let output = Output { code: Some(code), stdout: stdout.into(), stderr: stderr.into() };
        keep(phrases.submitted(Ok(output)));
    }
}

/// A copy that the captured answers in `tests/fixtures` could be about.
pub(crate) fn copy(native_id: &str) -> AccountingQuery {
    AccountingQuery {
        may_exit_on_cancel: false,
        native_id: native_id.to_owned(),
        owner: Owner::named("labuser1"),
        token: None,
        native_submit: None,
        submitted: Timestamp::UNIX_EPOCH..=Timestamp::constant(4_000_000_000, 0),
    }
}

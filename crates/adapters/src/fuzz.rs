//! The fuzzer's entry to this crate's parsers. A function that parses returns whether it understood
//! the input.

use std::hint::black_box as keep;

use jiff::Timestamp;
use onequeue_exec::Output;
use onequeue_model::{NativeOption, Owner, Resources};

use crate::capabilities::AccountingQuery;
pub use crate::grid_engine::fuzz::read as grid_engine;
pub use crate::pbs::fuzz::read as pbs;
use crate::qsub::Phrases;
use crate::{grid_engine, pbs};

/// Translates a job's options for Grid Engine and for PBS.
pub fn translate(asked: &Resources, options: &[NativeOption]) {
    grid_engine::fuzz::translate(asked, options);
    pbs::fuzz::translate(asked, options);
}

/// Parses qsub's output, once as a success and once as a failure.
pub(crate) fn qsub(phrases: &Phrases, said: &str) {
    for (code, stdout, stderr) in [(0, said, ""), (1, "", said)] {
        let output = Output { code: Some(code), stdout: stdout.into(), stderr: stderr.into() };
        keep(phrases.submitted(Ok(output)));
    }
}

/// A query that the captured answers in `tests/fixtures` could match.
pub(crate) fn accounting_query(native_id: &str) -> AccountingQuery {
    AccountingQuery {
        may_exit_on_cancel: false,
        native_id: native_id.to_owned(),
        owner: Owner::named("labuser1"),
        token: None,
        native_submit: None,
        submitted: Timestamp::UNIX_EPOCH..=Timestamp::constant(4_000_000_000, 0),
    }
}

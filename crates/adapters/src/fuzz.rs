//! The fuzzer's way in to this crate's parsers. Those that read say whether they understood.

use std::hint::black_box as keep;

use jiff::Timestamp;
use onequeue_model::{NativeOption, Owner, Resources, SubmissionId};

pub use crate::grid_engine::fuzz::read as grid_engine;
pub use crate::pbs::fuzz::read as pbs;
use crate::process::Output;
use crate::qsub::Phrases;
use crate::runner::{browse, remote, ssh};
use crate::{Lookup, grid_engine, pbs};

/// Puts a job's options in the words of Grid Engine and of PBS.
pub fn translate(asked: &Resources, options: &[NativeOption]) {
    grid_engine::fuzz::translate(asked, options);
    pbs::fuzz::translate(asked, options);
}

/// Reads an answer that came over SSH.
pub fn remote(answer: &[u8], mark: &SubmissionId) -> bool {
    keep(ssh::hint(&ssh::Trouble::of("host", &String::from_utf8_lossy(answer)).to_string(), "far"));
    remote::unframe(answer, mark).map(remote::worked).is_some()
        | remote::account(answer).is_some()
        | browse::Facts::read(answer).is_some()
}

/// Reads what qsub said, as if it had worked and as if it had failed.
pub(crate) fn qsub(phrases: &Phrases, said: &str) {
    for (code, stdout, stderr) in [(0, said, ""), (1, "", said)] {
        let output = Output { code: Some(code), stdout: stdout.into(), stderr: stderr.into() };
        keep(phrases.submitted(Ok(output)));
    }
}

/// A copy that the captured answers in `tests/fixtures` could be about.
pub(crate) fn copy(native_id: &str) -> Lookup {
    Lookup {
        may_exit_on_cancel: false,
        native_id: native_id.to_owned(),
        account: Owner::named("labuser1"),
        token: None,
        native_submit: None,
        submitted: Timestamp::UNIX_EPOCH..=Timestamp::constant(4_000_000_000, 0),
    }
}

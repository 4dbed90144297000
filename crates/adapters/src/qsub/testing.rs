//! What the two adapters' tests share.

use jiff::Timestamp;
use onequeue_exec::Output;
use onequeue_model::{NativeOption, Owner, Resources};
use onequeue_slurm_syntax::sbatch::{self, Options};

use crate::capabilities::AccountingQuery;

pub(crate) fn fixture(name: &str) -> String {
    let path = format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
}

pub(crate) fn output(code: i32, stdout: &str, stderr: &str) -> Output {
    Output { code: Some(code), stdout: stdout.into(), stderr: stderr.to_owned() }
}

/// What a `#SBATCH` line asks for.
pub(crate) fn request(line: &str) -> (Resources, Vec<NativeOption>) {
    let given = sbatch::read_lines(&[line.to_owned()], "here").unwrap();
    let options = Options::of(&given).unwrap();
    (options.resources, options.native)
}

/// A job that was adopted on the day of the captures.
pub(crate) fn adopted(native_id: &str, submitted: &str) -> AccountingQuery {
    let at: Timestamp = format!("2026-12-25T{submitted}Z").parse().unwrap();
    AccountingQuery {
        native_id: native_id.to_owned(),
        owner: Owner::named("labuser1"),
        token: None,
        native_submit: Some(at),
        may_exit_on_cancel: false,
        submitted: at..=at,
    }
}

//! The drop-in commands, on hand-built jobs and nodes.
//!
//! The expected output follows Slurm: its manual pages give the default formats, and the differential
//! test compares most of these command lines with real Slurm. `docs/users/drop-in.md` lists the
//! deliberate differences. Check a change against those before accepting it with `UPDATE_EXPECT=1`.
#![cfg(test)]

mod fixtures;
mod options;
mod sacct;
mod sacctmgr;
mod scancel;
mod scontrol;
mod sinfo;
mod sprio;
mod squeue;

use expect_test::Expect;
use onequeue_shims::{Environment, Output};

/// A command line, without the command's name.
struct Call {
    words: Vec<String>,
    environment: Environment,
}

impl Call {
    /// Splits a line such as `TZ=UTC squeue -h` as a shell would.
    fn parse(line: &str) -> Self {
        let mut words = shlex::split(line).unwrap().into_iter();
        let mut environment = Environment::from([("TZ".to_owned(), "UTC".to_owned())]);
        while let Some((name, value)) = words.next().unwrap().split_once('=') {
            environment.insert(name.to_owned(), value.to_owned());
        }
        Self { words: words.collect(), environment }
    }
}

/// Runs each `$` line of a transcript, and compares the whole transcript.
///
/// A line of stderr begins with `!`, and `¶` shows where a line ends in a space.
fn check(command: impl Fn(&Call) -> Result<Output, Output>, transcript: Expect) {
    let mut actual = String::new();
    for line in transcript.data().lines().filter_map(|line| line.trim_start().strip_prefix("$ ")) {
        let (Ok(output) | Err(output)) = command(&Call::parse(line));
        actual += &format!("$ {line}\n{}", output.stdout);
        actual.extend(output.stderr.lines().map(|line| format!("! {line}\n")));
        if output.code != 0 {
            actual += &format!("[exit {}]\n", output.code);
        }
    }
    assert!(!actual.is_empty(), "the transcript has no command");
    transcript.assert_eq(&actual.replace(" \n", " ¶\n"));
}

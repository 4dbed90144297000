//! The submit policy, through the child process that runs the script.
//!
//! The policy starts the running program again with [`SUBCOMMAND`] as its argument, so this binary has
//! its own `main`, which answers that call as the `onequeue` binary does.
#![cfg(test)]

mod amendments;
mod fields;
mod limits;
mod results;

use std::process::ExitCode;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use onequeue_model::{NativeOption, Problem};
use onequeue_policy::{SUBCOMMAND, ScriptInput, ScriptOutput};
use onequeue_slurm_syntax::sbatch::{self, Options};

const DEADLINE: Duration = Duration::from_secs(60);

/// Lists a module's tests for [`main`].
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}
use tests;

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some(SUBCOMMAND) {
        return ExitCode::from(u8::from(onequeue_policy::run_child().is_err()));
    }
    let modules = [
        ("amendments", amendments::TESTS),
        ("fields", fields::TESTS),
        ("limits", limits::TESTS),
        ("results", results::TESTS),
    ];
    let mut trials = Vec::new();
    for (module, tests) in modules {
        trials.extend(tests.iter().map(|&(name, test)| {
            Trial::test(format!("{module}::{name}"), move || {
                test();
                Ok(())
            })
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Parses sbatch options.
fn options(line: &str) -> Vec<NativeOption> {
    sbatch::read_lines(&[line.to_owned()], "job.sh").unwrap()
}

/// Returns a job with these options, and a script whose function has this body, from its line 2.
fn input(option_line: &str, body: &str) -> ScriptInput {
    let given = options(option_line);
    ScriptInput {
        source: format!("function slurm_job_submit(job_desc, part_list, submit_uid)\n{body}\nend"),
        job_desc: onequeue_policy::describe(&given, &Options::of(&given).unwrap().resources),
        ..ScriptInput::default()
    }
}

fn run(input: &ScriptInput) -> Result<ScriptOutput, Problem> {
    block_on(onequeue_policy::run(input, DEADLINE))
}

/// Runs a script that must accept the job.
fn accept(input: &ScriptInput) -> ScriptOutput {
    let output = run(input).unwrap();
    assert_eq!(output.refusal, None);
    output
}

/// Returns why a script with this body refuses a job.
fn refusal(body: &str) -> Problem {
    run(&input("", body)).unwrap().refusal.expect("the job was accepted")
}

//! A heterogeneous job, which Slurm's own sbatch submits to the cluster that Onequeue chooses.

use std::ffi::OsString;
use std::io::{self, Seek, Write};

use nix::sys::memfd::{MFdFlags, memfd_create};
use onequeue_api::{Call, RealCommand};
use onequeue_model::Problem;
use onequeue_shims::{Output, is_setting};
use onequeue_slurm_syntax::sbatch;

use super::fallback::{self, Refusal};
use super::{environment, real, sbatch as drop_in};
use crate::client::{ClientError, decode};
use crate::commands::submission::CommandLine;

const SEPARATOR: &str = ":";

/// Returns the options of the components that come before the last on a command line, and the
/// last component with the script.
pub fn split(
    mut line: CommandLine,
) -> Result<(Vec<Vec<String>>, CommandLine), crate::error::Error> {
    let mut earlier = Vec::new();
    while line.operands.first().is_some_and(|word| word == SEPARATOR) {
        let Some(next) = CommandLine::read("submit", &line.operands[1..])? else { break };
        earlier.push(std::mem::replace(&mut line, next).words());
    }
    Ok((earlier, line))
}

/// Returns a file with the script, since stdin cannot be read twice.
pub fn in_memory(script: &[u8]) -> io::Result<std::fs::File> {
    let mut file = std::fs::File::from(memfd_create("script", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(script).and_then(|()| file.rewind()).map(|()| file)
}

/// Replaces this process with the real sbatch. `given` has the command line's options for each
/// component, and `operands` the script's name, if it has one, and its arguments.
pub async fn submit(
    given: Vec<Vec<String>>,
    script: &[u8],
    operands: Vec<OsString>,
) -> Result<Output, Output> {
    let failure = |problem: Problem| drop_in::failure("sbatch", &problem, 1);
    let mut components =
        sbatch::components("script", script).map_err(|error| failure(error.into()))?;
    components.resize(components.len().max(given.len()), Vec::new());
    let is_for_client = |word: &String| matches!(&**word, "--test-only" | "--parsable");
    let (mut own, mut rest) = (Vec::new(), given.into_iter());
    for component in &mut components {
        for word in rest.next().unwrap_or_default() {
            if is_for_client(&word) { &mut own } else { &mut *component }.push(word);
        }
    }
    let mut call =
        Call { arguments: components.join(&SEPARATOR.to_owned()), environment: environment() };
    call.environment.retain(|name, _| is_setting(name) || name.starts_with("SBATCH_"));
    let reply = async { drop_in::try_connect().await?.call("sbatch", &call, true).await };
    let reply = reply.await.map_err(|error| match error {
        ClientError::Unreached(_) => fallback::refuse("sbatch", &error, &Refusal::Heterogeneous),
        error => failure(error.into()),
    })?;
    if let Some(refusal) = super::output_of(&reply) {
        return Err(refusal);
    }
    let mut chosen: RealCommand = decode(&reply).map_err(failure)?;
    chosen.arguments.extend(own);
    let mut command = real::for_cluster("sbatch", chosen)?;
    let stdin = in_memory(script).map_err(|error| failure(Problem::new(error, "name a file")))?;
    Ok(real::exec("sbatch", command.args(operands).stdin(stdin)))
}

//! A shell as a step of a running job, which needs no ssh to its nodes and ends with the job.

use super::client::Client;
use crate::steps::WANTS_REAL;
use crate::{AdapterError, Command, shell};

pub(super) async fn command(
    client: &Client,
    native_id: &str,
    node: &str,
    dir: &str,
) -> Result<Command, AdapterError> {
    let id = format!("--jobid={}", number(client, native_id).await?);
    let (node, script) = (format!("--nodelist={node}"), shell::script(Some(dir)));
    let step = [&id, &node, "--overlap", "--pty", "-N1", "-n1", "--job-name=shell", "--chdir=/"];
    let aim = client.settings.cluster.iter().flat_map(|name| ["-M", name]);
    let arguments: Vec<_> = aim.chain(step).chain(["bash", "--norc", "-pc", &script]).collect();
    // The shell gets srun's variables, so those that shape Slurm's output for the daemon stay out.
    let mut srun = shell::command("srun", &arguments);
    srun.inherited.extend(client.in_environment().inherited);
    srun.environment.extend(client.aim().chain([(WANTS_REAL.to_owned(), "1".to_owned())]));
    Ok(Command {
        program: client.settings.commands.path_of("srun"),
        conf: client.settings.conf.clone(),
        ..srun
    })
}

/// Older versions of srun know a task of an array only by a number of its own.
async fn number(client: &Client, native_id: &str) -> Result<u64, AdapterError> {
    if let Ok(number) = native_id.parse() {
        return Ok(number);
    }
    let listed = client.text("squeue", &["--local", "-h", "-o", "%A", "-j", native_id]).await?;
    let number = listed.lines().rev().find_map(|it| it.parse().ok());
    number.ok_or_else(|| AdapterError(format!("squeue no longer lists {native_id}")))
}

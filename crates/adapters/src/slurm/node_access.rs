//! Reaches a running job's nodes through srun and sinfo.

use async_trait::async_trait;
use onequeue_exec::{Command, shell};
use onequeue_spool::steps::WANTS_REAL;

use super::Slurm;
use super::client::Client;
use crate::AdapterError;
use crate::capabilities::NodeAccess;

#[async_trait]
impl NodeAccess for Slurm {
    async fn shell(&self, native_id: &str, node: &str, dir: &str) -> Result<Command, AdapterError> {
        shell_step(&self.client, native_id, node, dir).await
    }

    async fn addresses(&self, nodes: &[String]) -> Result<Vec<Vec<String>>, AdapterError> {
        let list = onequeue_slurm_syntax::hostlist::compress(nodes.iter().map(String::as_str));
        let listed =
            self.client.text("sinfo", &["--local", "-ahN", "-n", &list, "-o", "%N %n %o"]).await?;
        let names_of = |node: &String| {
            let line = listed.lines().find(|line| line.split(' ').next() == Some(node));
            line.unwrap_or(node).split_whitespace().map(str::to_owned).collect()
        };
        Ok(nodes.iter().map(names_of).collect())
    }
}

/// The shell is a step of the job, so it needs no ssh to the node and ends with the job.
async fn shell_step(
    client: &Client,
    native_id: &str,
    node: &str,
    dir: &str,
) -> Result<Command, AdapterError> {
    let id = format!("--jobid={}", number(client, native_id).await?);
    let node = format!("--nodelist={node}");
    let script = shell::script(Some(dir));
    let step = [&id, &node, "--overlap", "--pty", "-N1", "-n1", "--job-name=shell", "--chdir=/"];
    let cluster_option = client.settings.cluster.iter().flat_map(|name| ["-M", name]);
    let arguments: Vec<_> =
        cluster_option.chain(step).chain(["bash", "--norc", "-pc", &script]).collect();
    // The shell gets srun's variables, so those that shape Slurm's output for the daemon stay out.
    let mut srun = shell::command("srun", &arguments);
    srun.inherited.extend(client.in_environment().inherited);
    srun.environment
        .extend(client.cluster_variables().chain([(WANTS_REAL.to_owned(), "1".to_owned())]));
    Ok(Command {
        program: client.settings.commands.path_of("srun"),
        conf: client.settings.conf.clone(),
        ..srun
    })
}

/// Returns the job's raw id. Older versions of srun know an array's task only by that number.
async fn number(client: &Client, native_id: &str) -> Result<u64, AdapterError> {
    if let Ok(number) = native_id.parse() {
        return Ok(number);
    }
    let listed = client.text("squeue", &["--local", "-h", "-o", "%A", "-j", native_id]).await?;
    let number = listed.lines().rev().find_map(|line| line.parse().ok());
    number.ok_or_else(|| AdapterError(format!("squeue no longer lists {native_id}")))
}

//! The operations of a runner that only interactive apps use.

use std::io;
use std::time::Duration;

use onequeue_model::text::last_words;
use tokio::io::AsyncWriteExt;

use crate::{Command, Output, RunError, Runner, Running, shell};

const UNPACK: &str = r#"umask 077 && mkdir -p -- "$0" && cd -- "$0" && exec tar -xpf -"#;
const LONGEST_COPY: Duration = Duration::from_secs(60);

fn stdout(ran: Result<Output, RunError>) -> io::Result<Vec<u8>> {
    match ran.map_err(io::Error::other)? {
        Output { code: Some(0), stdout, .. } => Ok(stdout),
        Output { stderr, .. } => Err(io::Error::other(last_words(&stderr))),
    }
}

async fn end(mut running: Running) -> io::Result<()> {
    let ended = running.process.ended().await;
    if ended.code == Some(0) { Ok(()) } else { Err(io::Error::other(last_words(&ended.stderr))) }
}

impl Runner {
    /// Runs one of this binary's subcommands on the daemon's host, and returns its stdout.
    pub async fn run_own(
        &self,
        command: &str,
        stdin: Vec<u8>,
        deadline: Duration,
    ) -> io::Result<Vec<u8>> {
        let mut command = Command { stdin, ..shell::command("/proc/self/exe", &[command]) };
        command.inherited.extend(["RUBYLIB", "GEM_HOME", "GEM_PATH"].map(str::to_owned));
        stdout(self.run_here(&command, deadline).await)
    }

    /// Returns the name that the runner's host has for itself.
    pub async fn host_name(&self) -> io::Result<String> {
        let name = stdout(self.run(&shell::command("uname", &["-n"])).await)?;
        Ok(String::from_utf8_lossy(&name).trim().to_owned())
    }

    /// Copies the subdirectory `part` of `from` into the directory `to` on the host of `other`.
    pub async fn copy_tree(
        &self,
        from: &str,
        part: &str,
        other: &Self,
        to: &str,
    ) -> io::Result<()> {
        let mut packing =
            self.start(&shell::command("tar", &["-C", from, "-cf", "-", part])).await?;
        let mut unpacking = other.start(&shell::command("sh", &["-c", UNPACK, to])).await?;
        let copy = async {
            let copied = tokio::io::copy_buf(&mut packing.output, &mut unpacking.input).await;
            let _ = unpacking.input.shutdown().await;
            end(unpacking).await.and(copied)?;
            end(packing).await
        };
        tokio::time::timeout(LONGEST_COPY, copy).await?
    }
}

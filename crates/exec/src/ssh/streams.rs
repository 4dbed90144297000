//! Streams and terminals over SSH. They last long, so each kind may use only a share of the
//! connection's sessions. When that share is taken, a stream or terminal makes its own connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::text::last_words;
use onequeue_spool::random_id;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{
    Backoff, Connection, REFUSING_PROMPTS, SshError, TRANSIT, UNATTENDED, login_command, script,
};
use crate::{Command, Runner, Running, Size, shell};

const MAX_BANNER_BYTES: u64 = 1 << 20;
/// Most streams are short, so a session is soon free.
const SESSION_WAIT: Duration = Duration::from_secs(2);
const UNSHARED: &str = "ControlPath=none";
const ON_TERMINAL: [&str; 4] =
    ["RequestTTY=force", "EscapeChar=none", "ControlMaster=no", "LogLevel=ERROR"];

impl Connection {
    /// Reserves a session of the shared connection. Returns no permits if the share `of` is taken.
    async fn share(&self, of: &Arc<Semaphore>) -> Vec<OwnedSemaphorePermit> {
        let Ok(Ok(share)) = timeout(SESSION_WAIT, Arc::clone(of).acquire_owned()).await else {
            return Vec::new();
        };
        Arc::clone(&self.sessions).acquire_owned().await.into_iter().chain([share]).collect()
    }

    pub async fn start(&self, runner: &Runner, command: &Command) -> io::Result<Running> {
        self.open(runner).await?;
        let mark = random_id();
        let sessions = self.share(&self.streams).await;
        let script = script::stream(command, &mark)?;
        let is_shared = !sessions.is_empty();
        let mut backoff = if is_shared { None } else { Some(self.unshared.lock().await) };
        if backoff.as_ref().is_some_and(|backoff| backoff.pending().is_some()) {
            return Err(self.busy());
        }
        let mut options = UNATTENDED.to_vec();
        if !is_shared {
            options.push(UNSHARED);
        }
        let last = ["--", &self.host, script::STREAM_SHELL];
        let ssh = runner.ssh(REFUSING_PROMPTS, &options, &last).await?;
        let mut running = runner.start_here(&ssh, None).await?;
        running.process.sessions = sessions;

        let mark = mark.to_string();
        let deadline = runner.deadline + TRANSIT;
        let failure = match timeout(deadline, reach(&mut running, &script, &mark)).await {
            Ok(Ok(())) => {
                backoff.iter_mut().for_each(|backoff| **backoff = Backoff::default());
                return Ok(running);
            }
            Ok(Err(stderr)) => match stderr.split_once(&mark) {
                Some((_, cause)) => {
                    let program = command.program.display();
                    let cause = last_words(cause);
                    let why = format!("{program} on {} cannot be run: {cause}", self.host);
                    return Err(io::Error::other(why));
                }
                None => SshError::of(&self.host, &stderr),
            },
            Err(_) => {
                let why = format!("no answer came in {} s", deadline.as_secs());
                SshError::Failed(self.host.clone(), why)
            }
        };
        match &mut backoff {
            Some(backoff) => backoff.record(&failure),
            None => self.mark_broken(),
        }
        Err(if !is_shared && matches!(failure, SshError::Login(_)) {
            self.busy()
        } else {
            failure.into()
        })
    }

    fn busy(&self) -> io::Error {
        let why = format!("your connection to {} is busy with other transfers", self.host);
        io::Error::new(io::ErrorKind::ResourceBusy, why)
    }

    pub async fn terminal(
        &self,
        runner: &Runner,
        command: &Command,
        size: Size,
    ) -> io::Result<Running> {
        let sessions = self.share(&self.terminals).await;
        let mut options = ON_TERMINAL.to_vec();
        if sessions.is_empty() {
            options.push(UNSHARED);
        }
        let last = ["--", &self.host, &script::on_terminal(command)?];
        let mut ssh = runner.ssh("", &options, &last).await?;
        ssh.environment = vec![(shell::TERM.0.to_owned(), shell::TERM.1.to_owned())];
        let mut running = runner.start_here(&ssh, Some(size)).await?;
        running.process.sessions = sessions;
        Ok(running)
    }
}

/// Sends the script, and reads past any banner up to the mark. Fails with ssh's stderr.
async fn reach(running: &mut Running, script: &str, mark: &str) -> Result<(), String> {
    let _ = running.input.write_all(script.as_bytes()).await;
    let mut lines = (&mut running.output).take(MAX_BANNER_BYTES).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        if line == mark.as_bytes() {
            return Ok(());
        }
    }
    Err(running.process.ended().await.stderr)
}

impl Runner {
    /// Whether the shared connection is open now. This asks only the control socket, so it cannot
    /// cause a failed login.
    pub async fn is_connected(&self) -> bool {
        let Some(connection) = &self.connection else { return false };
        let check = ["-O", "check", "--", &connection.host];
        connection.ssh(self, &check, Vec::new()).await.is_ok_and(|output| output.code == Some(0))
    }

    /// Opens a TCP connection from the runner's host to a node. It takes none of the shared
    /// connection's sessions. If nothing listens on the port, the stream ends without a byte.
    pub async fn tunnel(&self, node: &str, port: u16) -> io::Result<Running> {
        let connection = self.connection.as_ref();
        let connection = connection.ok_or_else(|| io::Error::other("this host needs no tunnel"))?;
        connection.open(self).await?;
        let last = ["-W", &format!("[{node}]:{port}"), "--", &connection.host];
        self.start_here(&self.ssh(REFUSING_PROMPTS, &UNATTENDED, &last).await?, None).await
    }

    /// A terminal on which the user opens the shared connection, answering whatever the host asks.
    pub async fn login_terminal(&self, size: Size) -> io::Result<Running> {
        let connection = self.connection.as_ref();
        let connection = connection.ok_or_else(|| io::Error::other("this host needs no login"))?;
        // With job control, the end of the terminal does not hang up on a jump host's ssh.
        let mut login = shell::command("bash", &["--norc", "-pmc", r#""$@"; exit"#, "login"]);
        login.arguments.extend(login_command(&connection.host, &self.sockets().await?));
        self.start_here(&Command { inherited: self.ssh_variables(), ..login }, Some(size)).await
    }
}

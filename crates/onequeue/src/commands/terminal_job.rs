//! `onequeue run --pty`: connects this terminal to one that a job opens on its node.
//!
//! The job needs nothing of its scheduler for that. As with Slurm's `srun`, the node connects to
//! this host, and the traffic is not encrypted.

use std::io::{self, Read, Write};
use std::time::Duration;

use onequeue_api::{Job, Submission};
use onequeue_model::Problem;
use onequeue_spool::random_id;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::wait::{await_all, await_showing};
use crate::client::Client;
use crate::error::Error;

pub const SCRIPT: &str = include_str!("terminal_job.bash");
/// How long a connection may take to say its secret.
const GREETING_WAIT: Duration = Duration::from_secs(30);

/// Waits for a job's terminal.
pub struct Listener {
    socket: TcpListener,
    /// What the job says first, and the answer that it expects.
    secrets: [String; 2],
}

/// Keeps this terminal in raw mode, so that every key reaches the job.
struct RawMode(Option<Termios>);

impl RawMode {
    fn enter() -> Self {
        let before = termios::tcgetattr(io::stdin()).ok();
        if let Some(mut raw) = before.clone() {
            raw.make_raw();
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw);
        }
        Self(before)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, before);
        }
    }
}

fn window_size() -> String {
    let size = termios::tcgetwinsize(io::stdin()).map(|size| (size.ws_row, size.ws_col));
    let (rows, columns) = size.ok().filter(|(rows, _)| *rows > 0).unwrap_or((24, 80));
    format!("{rows} {columns}\n")
}

/// Reads stdin on a thread of its own, since such a read cannot be cancelled. Its end is passed on as
/// Ctrl-D.
fn keys() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(16);
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
            if sender.blocking_send(buffer[..count].to_vec()).is_err() {
                return;
            }
        }
        let _ = sender.blocking_send(vec![4]);
    });
    receiver
}

/// Copies between the two terminals until the job closes its own.
async fn relay(mut sizes: TcpStream, mut terminal: TcpStream) -> io::Result<()> {
    let mut resized = signal(SignalKind::window_change())?;
    let _raw = RawMode::enter();
    terminal.set_nodelay(true)?;
    let (mut from_job, mut to_job) = terminal.split();
    let show = async {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from_job.read(&mut buffer).await {
            io::stdout().write_all(&buffer[..count]).and_then(|()| io::stdout().flush())?;
        }
        Ok(())
    };
    let send_keys = async {
        let mut keys = keys();
        while let Some(bytes) = keys.recv().await
            && to_job.write_all(&bytes).await.is_ok()
        {}
    };
    let send_sizes = async {
        while sizes.write_all(window_size().as_bytes()).await.is_ok() {
            resized.recv().await;
        }
    };
    let send = async {
        tokio::join!(send_keys, send_sizes);
        std::future::pending().await
    };
    tokio::select! { shown = show => shown, never = send => never }
}

impl Listener {
    /// Listens on the address that this host's name has, and tells the job of it.
    pub async fn for_job(submission: &mut Submission) -> Result<Self, Problem> {
        let host = onequeue_exec::host_name();
        let failed = |error| {
            Problem::new(
                format!("{host} cannot wait for the job's terminal: {error}"),
                "check that this host's name resolves",
            )
        };
        let socket = TcpListener::bind((host.as_str(), 0)).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        let secrets = [(); 2].map(|()| random_id().to_string());
        let setting = format!("{} {} {}", address.ip(), address.port(), secrets.join(" "));
        submission.environment.insert("ONEQUEUE_TERMINAL".to_owned(), setting.as_str().into());
        // A second run would find nobody here.
        submission.options.push("--no-requeue".to_owned());
        Ok(Self { socket, secrets })
    }

    /// Returns the next connection that comes from the job. A silent one delays no other.
    async fn accept(&self) -> io::Result<TcpStream> {
        let mut greetings = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.socket.accept() => {
                    let (mut stream, [expected, answer]) = (accepted?.0, self.secrets.clone().map(|secret| secret + "\n"));
                    greetings.spawn(tokio::time::timeout(GREETING_WAIT, async move {
                        let mut said = vec![0; expected.len()];
                        stream.read_exact(&mut said).await.ok().filter(|_| said == expected.as_bytes())?;
                        stream.write_all(answer.as_bytes()).await.ok().map(|()| stream)
                    }));
                }
                Some(greeted) = greetings.join_next() => if let Ok(Ok(Some(stream))) = greeted {
                    return Ok(stream);
                },
            }
        }
    }

    /// Shows the job's terminal once the job has started, and returns the job when it has ended.
    pub async fn attend(self, client: &Client, job: &Job) -> Result<Job, Error> {
        let mut jobs = [job.clone()];
        let connect = async { Ok::<_, io::Error>((self.accept().await?, self.accept().await?)) };
        let connected = tokio::select! {
            connected = connect => Some(connected),
            ended = await_all(client, &mut jobs, None) => ended.map(|()| None)?,
        };
        drop(self);
        if let Some(connected) = connected {
            let (sizes, terminal) = connected.map_err(Error::from_output)?;
            relay(sizes, terminal).await.map_err(Error::from_output)?;
            await_showing(client, &mut jobs, None, None).await?;
        }
        let [job] = jobs;
        Ok(job)
    }
}

//! Runs one command on this host until it ends or its deadline passes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

/// Large enough for a listing of half a million jobs.
const MAX_OUTPUT_BYTES: u64 = 512 << 20;
/// Only root can change its primary group, so this program does it for other users.
pub(crate) const SWITCH_GROUP: &str = "/usr/bin/sg";
/// How long to keep reading output after a command has exited. A site's wrapper script may leave a
/// background child that holds a pipe open.
pub(crate) const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// A path, or a name to look up where the command runs.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The names of the variables that the command inherits where it runs. It inherits no others.
    pub inherited: Vec<String>,
    /// Variables that override the inherited ones. The last value of a name counts.
    pub environment: Vec<(String, String)>,
    /// A configuration file that must exist, or the command is not started.
    pub conf: Option<PathBuf>,
    #[serde(with = "text")]
    pub stdin: Vec<u8>,
    /// The primary group to run with, which must be one of the user's groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Command {
    pub(crate) fn variables(&self) -> BTreeMap<OsString, OsString> {
        let inherited =
            self.inherited.iter().filter_map(|n| Some((n.into(), std::env::var_os(n)?)));
        let own = self.environment.iter().map(|(name, value)| (name.into(), value.into()));
        inherited.chain(own).collect()
    }

    /// Returns the program's full path. With a full path, spawning need not fork the daemon's
    /// memory.
    pub(crate) async fn locate(&self, deadline: Duration) -> io::Result<PathBuf> {
        let conf = self.conf.clone();
        let program = self.program.clone();
        let search = self.variables().remove(OsStr::new("PATH"));
        let locate = move || {
            if let Some((conf, Err(error))) = conf.as_ref().map(|conf| (conf, conf.metadata())) {
                let why = format!("its conf {} cannot be read: {error}", conf.display());
                return Err(io::Error::other(why));
            }
            Ok(which::which_in(&program, search, "/").unwrap_or(program))
        };
        blocking(deadline, locate).await
    }
}

/// Runs file work on a blocking thread with a deadline, so that a hung file system gives an error.
pub async fn blocking<T: Send + 'static>(
    deadline: Duration,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    match tokio::time::timeout(deadline, tokio::task::spawn_blocking(work)).await {
        Ok(joined) => joined?,
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, "the file system is not answering")),
    }
}

/// Serializes bytes as a string. By default, they would be a JSON list of numbers.
mod text {
    use onequeue_model::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        Bytes(bytes.to_vec()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        Ok(Bytes::deserialize(deserializer)?.0)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    #[serde(with = "text")]
    pub stdout: Vec<u8>,
    pub stderr: String,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum RunError {
    #[error("{program} cannot be run: {error}")]
    Start { program: String, error: String },
    #[error("{program} gave no answer in {seconds} s")]
    Deadline { program: String, seconds: u64 },
    #[error("{program}'s answer was lost: {error}")]
    Lost { program: String, error: String },
    /// The host could not be reached. The command may have run all the same.
    #[error("{0}")]
    Unreached(String),
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) -> io::Result<()> {
    let Some(pipe) = pipe else { return Ok(()) };
    match pipe.take(MAX_OUTPUT_BYTES).read_to_end(into).await? as u64 {
        MAX_OUTPUT_BYTES => Err(io::Error::other("it is too large")),
        _ => Ok(()),
    }
}

/// Returns the line with which a shell becomes the program.
fn shell_line(program: &Path, arguments: &[String]) -> Result<String, String> {
    program.metadata().map_err(|error| error.to_string())?;
    let program = program.to_string_lossy();
    let words = ["exec", &program].into_iter().chain(arguments.iter().map(String::as_str));
    shlex::try_join(words).map_err(|error| error.to_string())
}

pub(crate) async fn run(command: &Command, deadline: Duration) -> Result<Output, RunError> {
    let program = || command.program.display().to_string();
    let path = command.locate(deadline).await;
    let path =
        path.map_err(|error| RunError::Start { program: program(), error: error.to_string() })?;
    let (path, arguments) = match &command.group {
        None => (path, command.arguments.clone()),
        Some(group) => {
            let line = shell_line(&path, &command.arguments);
            let line = line.map_err(|error| RunError::Start { program: program(), error })?;
            (SWITCH_GROUP.into(), vec![group.clone(), "-c".to_owned(), line])
        }
    };
    let mut child = tokio::process::Command::new(path)
        .args(arguments)
        .env_clear()
        .envs(command.variables())
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| RunError::Start { program: program(), error: error.to_string() })?;
    let mut group = Group(child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw));

    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let input = child.stdin.take();
    let out = child.stdout.take();
    let err = child.stderr.take();
    let feed = async {
        if let Some(mut input) = input {
            // A command may exit without reading its stdin.
            let _ = input.write_all(&command.stdin).await;
        }
        Ok(())
    };
    let finished = tokio::time::timeout(deadline, async {
        tokio::select! {
            biased;
            read = async { tokio::try_join!(feed, drain(out, &mut stdout), drain(err, &mut stderr)) } => {
                read?;
            }
            () = async { drop(child.wait().await); tokio::time::sleep(LINGER).await } => {}
        }
        child.wait().await
    })
    .await;
    match finished {
        Ok(Ok(status)) => {
            group.0 = None;
            let stderr = String::from_utf8_lossy(&stderr).into_owned();
            Ok(Output { code: status.code(), stdout, stderr })
        }
        Ok(Err(error)) => Err(RunError::Lost { program: program(), error: error.to_string() }),
        Err(_) => Err(RunError::Deadline { program: program(), seconds: deadline.as_secs() }),
    }
}

/// A process group that is killed on drop, so that an abandoned command leaves no process behind.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}

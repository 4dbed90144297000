//! One user's shared connection to one host, through the system's `ssh`. It never prompts.

mod error;
pub(crate) mod script;
mod streams;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use onequeue_model::SubmissionId;
use onequeue_spool::{FileOp, JobFiles, Login, random_id};
use tokio::sync::{Mutex, Semaphore};

use self::error::Backoff;
pub(crate) use self::error::SshError;
pub use self::error::{hint, needs_login};
use crate::{Command, Output, RunError, Runner};

/// The directory of a user's control sockets in site mode.
pub(crate) const USER_SOCKETS: &str = "~/.onequeue/ssh";
/// The most sessions on one connection. By default, sshd allows ten.
const SESSIONS: usize = 9;
/// Streams may hold this many of the sessions, and so may terminals. The rest are kept for polls.
const LONG_SESSIONS: usize = 3;
/// The time allowed for the network, on top of the deadline that the remote host enforces.
const TRANSIT: Duration = Duration::from_secs(2);
/// A socket's path must be short, so ssh runs in the sockets' directory.
const IN_DIRECTORY: &str = r#"(umask 077 && mkdir -p "$0") && cd "$0" || exit"#;
/// Installs `askpass.bash` in the sockets' directory. Before 8.4, ssh uses an askpass program only
/// if `DISPLAY` is set.
///
/// On a `noexec` file system ssh cannot run that script, and would send an empty password. There it
/// runs bash through a link. Bash takes the prompt for a script's name, but reads `BASH_ENV` first.
const REFUSING_PROMPTS: &str = r#"
[ "$(cat .askpass 2>/dev/null)" = "$ONEQUEUE_ASKPASS" ] ||
    (umask 077 && printf '%s\n' "$ONEQUEUE_ASKPASS" >".askpass.$$" &&
    chmod 700 ".askpass.$$" && mv -f ".askpass.$$" .askpass) || exit
export SSH_ASKPASS="$PWD/.askpass" SSH_ASKPASS_REQUIRE=force DISPLAY="${DISPLAY:-none}"
if [ ! -x .askpass ]; then
    [ -L .bash ] || { echo '[[ $BASH != */.bash ]] || exec bash "${BASH%/*}/.askpass" "$0"' >.bash-env &&
        ln -sf "$(command -v bash)" .bash; } || exit
    export SSH_ASKPASS="$PWD/.bash" BASH_ENV="$PWD/.bash-env"
fi
export ONEQUEUE_SSH_PID=$$"#;
/// Errors are recognized by ssh's messages, so `LogLevel` overrides a configuration that hides
/// them.
const UNATTENDED: [&str; 3] = ["BatchMode=yes", "ControlPersist=60", "LogLevel=ERROR"];
const SHARED: [&str; 7] = [
    "ControlMaster=auto",
    "ControlPath=%C",
    "ServerAliveInterval=10",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
];

/// The command line of an `ssh` that shares the connection whose socket is in `dir`.
fn command_line(dir: &str, first: &str, options: &[&str], last: &[&str]) -> Vec<String> {
    let script = format!("{IN_DIRECTORY}{first}\nexec ssh \"$@\"");
    // ssh uses the first value that it gets for an option.
    let options = options.iter().chain(&SHARED).flat_map(|option| ["-o", option]);
    let words = ["/bin/sh", "-c", &script, dir].into_iter().chain(options);
    words.chain(last.iter().copied()).map(str::to_owned).collect()
}

/// The command line by which a user opens the connection, answering whatever the host asks.
pub fn login_command(host: &str, dir: &str) -> Vec<String> {
    command_line(dir, "", &["BatchMode=no", "ControlPersist=12h"], &["--", host, "true"])
}

#[derive(Default)]
struct State {
    /// Who the user was on the host when the connection was last opened.
    login: Option<Login>,
    backoff: Backoff,
}

pub(crate) struct Connection {
    pub host: String,
    sockets: String,
    /// Locked while the connection is being opened, so that only one is made.
    state: Mutex<State>,
    /// Whether the connection works. This is kept outside `state`, whose lock can be held during a
    /// wait for a session.
    is_open: AtomicBool,
    /// The backoff of the separate connections that streams make when the shared one is full. It is
    /// locked while such a connection logs in.
    unshared: Mutex<Backoff>,
    sessions: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    terminals: Arc<Semaphore>,
}

impl Connection {
    pub fn new(host: &str, sockets: &str) -> Self {
        let host = host.to_owned();
        let sockets = sockets.to_owned();
        let [sessions, streams, terminals] =
            [SESSIONS, LONG_SESSIONS, LONG_SESSIONS].map(|count| Arc::new(Semaphore::new(count)));
        Self {
            host,
            sockets,
            state: Mutex::default(),
            is_open: AtomicBool::default(),
            unshared: Mutex::default(),
            sessions,
            streams,
            terminals,
        }
    }

    async fn ssh(
        &self,
        runner: &Runner,
        last: &[&str],
        stdin: Vec<u8>,
    ) -> Result<Output, SshError> {
        let failed = |why: String| SshError::Failed(self.host.clone(), why);
        let command = runner.ssh(REFUSING_PROMPTS, &UNATTENDED, last).await;
        let command = Command { stdin, ..command.map_err(|error| failed(error.to_string()))? };
        runner.run_here(&command, runner.deadline + TRANSIT).await.map_err(|error| match error {
            RunError::Deadline { seconds, .. } => failed(format!("no answer came in {seconds} s")),
            other => failed(other.to_string()),
        })
    }

    /// Runs a script on the host. The caller must hold a session. If no answer comes, `classify`
    /// turns ssh's stderr into the error.
    async fn exchange(
        &self,
        runner: &Runner,
        body: &str,
        mark: &SubmissionId,
        classify: fn(&str, &str) -> SshError,
    ) -> Result<Output, SshError> {
        let script = script::framed(body, mark);
        let output = self.ssh(runner, &["--", &self.host, script::SHELL], script).await?;
        script::unframe(&output.stdout, mark).ok_or_else(|| classify(&self.host, &output.stderr))
    }

    pub async fn open(&self, runner: &Runner) -> io::Result<Login> {
        let mut state = self.state.lock().await;
        if let Some(login) = state.login.as_ref().filter(|_| self.is_open()) {
            return Ok(login.clone());
        }
        if let Some(failure) = state.backoff.pending() {
            let may_be_open =
                !matches!(failure, SshError::Unreachable(..)) && runner.is_connected().await;
            if !may_be_open {
                return Err(failure.clone().into());
            }
        }
        let _session = self.sessions.acquire().await;
        let mark = random_id();
        let answer = self.exchange(runner, script::WHO_AM_I, &mark, SshError::of_login).await;
        let no_home = || SshError::Failed(self.host.clone(), "the user has no home".to_owned());
        match answer.and_then(|output| script::parse_login(&output.stdout).ok_or_else(no_home)) {
            Ok(login) => {
                *state = State { login: Some(login.clone()), ..State::default() };
                self.is_open.store(true, Ordering::Relaxed);
                Ok(login)
            }
            Err(failure) => {
                state.backoff.record(&failure);
                Err(failure.into())
            }
        }
    }

    fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    /// Sends all further work through [`Self::open`], which logs in once and backs off.
    fn mark_broken(&self) {
        self.is_open.store(false, Ordering::Relaxed);
    }

    async fn ask(&self, runner: &Runner, body: &str, mark: &SubmissionId) -> io::Result<Output> {
        // If the connection breaks during the wait for a session, each waiter's ssh would log in.
        let _session = loop {
            self.open(runner).await?;
            let session = self.sessions.acquire().await;
            if self.is_open() {
                break session;
            }
        };
        let answer = self.exchange(runner, body, mark, SshError::of).await;
        Ok(answer.inspect_err(|_| self.mark_broken())?)
    }

    pub async fn run(&self, runner: &Runner, command: &Command) -> Result<Output, RunError> {
        let program = format!("{} on {}", command.program.display(), self.host);
        let mark = random_id();
        let not_started = |error: String| RunError::Start { program: program.clone(), error };
        let body = script::command(command, runner.deadline)
            .map_err(|error| not_started(error.to_string()))?;
        let output = self.ask(runner, &body, &mark).await;
        let output = output.map_err(|error| RunError::Unreached(error.to_string()))?;
        match output.stderr.split_once(&mark.to_string()) {
            Some((_, cause)) => Err(not_started(cause.to_owned())),
            None if output.code == Some(script::KILLED) => {
                Err(RunError::Deadline { program, seconds: runner.deadline.as_secs() })
            }
            // A shell reports a death by signal as 128 plus its number. Only signals up to TERM are
            // taken that way, since PBS has higher exit codes of its own.
            None => Ok(Output {
                code: output.code.filter(|code| !(129..=143).contains(code)),
                ..output
            }),
        }
    }

    pub async fn work(&self, runner: &Runner, work: &FileOp) -> io::Result<Vec<u8>> {
        script::file_op_result(self.ask(runner, &work.to_bash()?, &random_id()).await?)
    }
}

impl Runner {
    /// Returns the command that runs the script `first` and then `ssh`, on the daemon's host.
    async fn ssh(&self, first: &str, options: &[&str], last: &[&str]) -> io::Result<Command> {
        let mut arguments = command_line(&self.sockets().await?, first, options, last);
        let program = arguments.remove(0).into();
        let environment =
            vec![("ONEQUEUE_ASKPASS".into(), include_str!("askpass.bash").trim_end().into())];
        let inherited = self.ssh_variables();
        Ok(Command { program, arguments, inherited, environment, ..Command::default() })
    }

    /// The variables that ssh inherits. Its configuration may use any, but a site's daemon does not
    /// give its own to users.
    fn ssh_variables(&self) -> Vec<String> {
        match self.agent {
            Some(_) => vec!["PATH".to_owned()],
            None => std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect(),
        }
    }

    /// Returns the directory of the connection's control socket.
    pub async fn sockets(&self) -> io::Result<String> {
        match self.connection.as_ref().map_or("", |connection| &connection.sockets) {
            dir if dir.starts_with('~') => Ok(self.login_here().await?.expand(dir)),
            dir => Ok(dir.to_owned()),
        }
    }

    /// Tries the connection now, ignoring any backoff.
    pub async fn reconnect(&self) -> io::Result<Login> {
        if let Some(connection) = &self.connection {
            *connection.state.lock().await = State::default();
        }
        self.login().await
    }
}

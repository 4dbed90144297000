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

/// Where a user's connections have their sockets in site mode.
pub(crate) const USER_SOCKETS: &str = "~/.onequeue/ssh";
/// sshd allows ten on one connection, unless told otherwise.
const SESSIONS: usize = 9;
/// Streams may hold so many of those, and terminals as many again. The rest are the polls'.
const LONG_SESSIONS: usize = 3;
/// Beyond a command's deadline, which the far side keeps.
const TRANSIT: Duration = Duration::from_secs(2);
/// A socket's address is short, so ssh runs in the sockets' directory.
const IN_DIRECTORY: &str = r#"(umask 077 && mkdir -p "$0") && cd "$0" || exit"#;
/// Puts `askpass.bash` there. An ssh before 8.4 uses it only if there is a display.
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
/// Troubles are read from ssh's messages, which its configuration could turn off.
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
    // An option's first value counts.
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
    /// As of the last login.
    account: Option<Login>,
    backoff: Backoff,
}

pub(crate) struct Connection {
    pub host: String,
    sockets: String,
    /// Locked while the connection is opened, so that one is made and not several.
    state: Mutex<State>,
    /// Whether the connection works. It is apart from `state`, whose lock can wait for a session.
    is_open: AtomicBool,
    /// For the connections that streams make when the shared one is full. Locked during their logins.
    unshared: Mutex<Backoff>,
    sessions: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    terminals: Arc<Semaphore>,
}

impl Connection {
    pub fn new(host: &str, sockets: &str) -> Self {
        let (host, sockets) = (host.to_owned(), sockets.to_owned());
        let [sessions, streams, terminals] =
            [SESSIONS, LONG_SESSIONS, LONG_SESSIONS].map(|count| Arc::new(Semaphore::new(count)));
        let (state, is_open, unshared) = Default::default();
        Self { host, sockets, state, is_open, unshared, sessions, streams, terminals }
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

    /// The caller holds a session. `trouble` reads what ssh said if no answer came.
    async fn exchange(
        &self,
        runner: &Runner,
        (body, mark): (&str, &SubmissionId),
        trouble: fn(&str, &str) -> SshError,
    ) -> Result<Output, SshError> {
        let script = script::framed(body, mark);
        let output = self.ssh(runner, &["--", &self.host, script::SHELL], script).await?;
        script::unframe(&output.stdout, mark).ok_or_else(|| trouble(&self.host, &output.stderr))
    }

    pub async fn open(&self, runner: &Runner) -> io::Result<Login> {
        let mut state = self.state.lock().await;
        if let Some(account) = state.account.as_ref().filter(|_| self.is_open()) {
            return Ok(account.clone());
        }
        if let Some(trouble) = state.backoff.pending() {
            let may_be_open =
                !matches!(trouble, SshError::Unreachable(..)) && runner.is_connected().await;
            if !may_be_open {
                return Err(trouble.clone().into());
            }
        }
        let _session = self.sessions.acquire().await;
        let mark = random_id();
        let answer = self.exchange(runner, (script::WHO_AM_I, &mark), SshError::of_login).await;
        let homeless = || SshError::Failed(self.host.clone(), "the account has no home".to_owned());
        match answer.and_then(|output| script::account(&output.stdout).ok_or_else(homeless)) {
            Ok(account) => {
                *state = State { account: Some(account.clone()), ..State::default() };
                self.is_open.store(true, Ordering::Relaxed);
                Ok(account)
            }
            Err(trouble) => {
                state.backoff.record(&trouble);
                Err(trouble.into())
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
        let answer = self.exchange(runner, (body, mark), SshError::of).await;
        Ok(answer.inspect_err(|_| self.mark_broken())?)
    }

    pub async fn run(&self, runner: &Runner, command: &Command) -> Result<Output, RunError> {
        let (program, mark) =
            (format!("{} on {}", command.program.display(), self.host), random_id());
        let not_started = |error: String| RunError::Start { program: program.clone(), error };
        let body =
            script::command(command, runner.deadline).map_err(|it| not_started(it.to_string()))?;
        let output = self.ask(runner, &body, &mark).await;
        let output = output.map_err(|error| RunError::Unreached(error.to_string()))?;
        match output.stderr.split_once(&mark.to_string()) {
            Some((_, cause)) => Err(not_started(cause.to_owned())),
            None if output.code == Some(script::KILLED) => {
                Err(RunError::Deadline { program, seconds: runner.deadline.as_secs() })
            }
            // A shell reports so the signals up to TERM. PBS has exit codes above those.
            None => Ok(Output {
                code: output.code.filter(|code| !(129..=143).contains(code)),
                ..output
            }),
        }
    }

    pub async fn work(&self, runner: &Runner, work: &FileOp) -> io::Result<Vec<u8>> {
        script::worked(self.ask(runner, &work.to_bash()?, &random_id()).await?)
    }
}

impl Runner {
    /// What runs `ssh` on this host, after the script `first`.
    async fn ssh(&self, first: &str, options: &[&str], last: &[&str]) -> io::Result<Command> {
        let mut arguments = command_line(&self.sockets().await?, first, options, last);
        let program = arguments.remove(0).into();
        let environment =
            vec![("ONEQUEUE_ASKPASS".into(), include_str!("askpass.bash").trim_end().into())];
        let inherited = self.ssh_variables();
        Ok(Command { program, arguments, inherited, environment, ..Command::default() })
    }

    /// ssh's configuration may use any variable, and a site's daemon keeps its own to itself.
    fn ssh_variables(&self) -> Vec<String> {
        match self.agent {
            Some(_) => vec!["PATH".to_owned()],
            None => std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect(),
        }
    }

    /// The directory of its connection's socket.
    pub async fn sockets(&self) -> io::Result<String> {
        match self.connection.as_ref().map_or("", |connection| &connection.sockets) {
            dir if dir.starts_with('~') => Ok(self.login_here().await?.expand(dir)),
            dir => Ok(dir.to_owned()),
        }
    }

    /// Tries the connection now, however lately it has failed.
    pub async fn reconnect(&self) -> io::Result<Login> {
        if let Some(connection) = &self.connection {
            *connection.state.lock().await = State::default();
        }
        self.login().await
    }
}

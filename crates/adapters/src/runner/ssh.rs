//! One user's shared connection to one host, through the system's `ssh`. It never prompts.

mod streams;
mod trouble;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::Token;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;
pub use trouble::{hint, needs_login};

pub(crate) use self::trouble::Trouble;
use super::files::Work;
use super::{Account, Runner, remote};
use crate::process::{Command, Output, RunError};
use crate::random_token;

/// Where a user's connections have their sockets in site mode.
pub(super) const USER_SOCKETS: &str = "~/.onequeue/ssh";
/// sshd allows ten on one connection, unless told otherwise.
const SESSIONS: usize = 9;
/// Streams may hold so many of those, and terminals as many again. The rest are the polls'.
const LONG_SESSIONS: usize = 3;
/// Beyond a command's deadline, which the far side keeps.
const TRANSIT: Duration = Duration::from_secs(2);
/// A socket's address is short, so ssh runs in the sockets' directory.
const IN_DIRECTORY: &str = r#"(umask 077 && mkdir -p "$0") && cd "$0" || exit"#;
/// Puts `askpass.bash` there. An ssh before 8.4 uses it only if there is a display.
const REFUSING_PROMPTS: &str = r#"
[ "$(cat .askpass 2>/dev/null)" = "$ONEQUEUE_ASKPASS" ] ||
    (umask 077 && printf '%s\n' "$ONEQUEUE_ASKPASS" >".askpass.$$" &&
    chmod 700 ".askpass.$$" && mv -f ".askpass.$$" .askpass) || exit
export SSH_ASKPASS="$PWD/.askpass" SSH_ASKPASS_REQUIRE=force DISPLAY="${DISPLAY:-none}"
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
    /// Known while the connection works.
    account: Option<Account>,
    failures: u32,
    /// The last failure, and when to try again.
    trouble: Option<(Trouble, Instant)>,
}

pub(super) struct Connection {
    host: String,
    sockets: String,
    /// Locked while the connection is opened, so that one is made and not several.
    state: Mutex<State>,
    sessions: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    terminals: Arc<Semaphore>,
}

impl Connection {
    pub fn new(host: &str, sockets: &str) -> Self {
        let (host, sockets) = (host.to_owned(), sockets.to_owned());
        let [sessions, streams, terminals] =
            [SESSIONS, LONG_SESSIONS, LONG_SESSIONS].map(|count| Arc::new(Semaphore::new(count)));
        Self { host, sockets, state: Mutex::default(), sessions, streams, terminals }
    }

    async fn ssh(&self, runner: &Runner, last: &[&str], stdin: Vec<u8>) -> Result<Output, Trouble> {
        let failed = |why: String| Trouble::Failed(self.host.clone(), why);
        let command = runner.ssh(REFUSING_PROMPTS, &UNATTENDED, last).await;
        let command = Command { stdin, ..command.map_err(|error| failed(error.to_string()))? };
        runner.run_here(&command, runner.deadline + TRANSIT).await.map_err(|error| match error {
            RunError::Deadline { seconds, .. } => failed(format!("no answer came in {seconds} s")),
            other => failed(other.to_string()),
        })
    }

    async fn exchange(&self, runner: &Runner, body: &str, mark: &Token) -> Result<Output, Trouble> {
        let _session = self.sessions.acquire().await;
        let script = remote::framed(body, mark);
        let output = self.ssh(runner, &["--", &self.host, remote::SHELL], script).await?;
        remote::unframe(&output.stdout, mark).ok_or_else(|| Trouble::of(&self.host, &output.stderr))
    }

    pub async fn open(&self, runner: &Runner) -> io::Result<Account> {
        let mut state = self.state.lock().await;
        if let Some(account) = &state.account {
            return Ok(account.clone());
        }
        if let Some((trouble, _)) = state.trouble.as_ref().filter(|(_, at)| Instant::now() < *at) {
            let may_be_open =
                !matches!(trouble, Trouble::Failed(..)) && runner.is_connected().await;
            if !may_be_open {
                return Err(trouble.clone().into());
            }
        }
        let answer = self.exchange(runner, remote::WHO_AM_I, &random_token()).await;
        let homeless = || Trouble::Failed(self.host.clone(), "the account has no home".to_owned());
        match answer.and_then(|output| remote::account(&output.stdout).ok_or_else(homeless)) {
            Ok(account) => {
                *state = State { account: Some(account.clone()), ..State::default() };
                Ok(account)
            }
            Err(trouble) => {
                state.trouble =
                    Some((trouble.clone(), Instant::now() + trouble.pause(state.failures)));
                state.failures = state.failures.saturating_add(1);
                Err(trouble.into())
            }
        }
    }

    async fn ask(&self, runner: &Runner, body: &str, mark: &Token) -> io::Result<Output> {
        self.open(runner).await?;
        let answer = self.exchange(runner, body, mark).await;
        if answer.is_err() {
            self.state.lock().await.account = None;
        }
        Ok(answer?)
    }

    pub async fn run(&self, runner: &Runner, command: &Command) -> Result<Output, RunError> {
        let (program, mark) =
            (format!("{} on {}", command.program.display(), self.host), random_token());
        let not_started = |error: String| RunError::Start { program: program.clone(), error };
        let body =
            remote::command(command, runner.deadline).map_err(|it| not_started(it.to_string()))?;
        let output = self.ask(runner, &body, &mark).await;
        let output = output.map_err(|error| RunError::Unreached(error.to_string()))?;
        match output.stderr.split_once(&mark.to_string()) {
            Some((_, cause)) => Err(not_started(cause.to_owned())),
            None if output.code == Some(remote::KILLED) => {
                Err(RunError::Deadline { program, seconds: runner.deadline.as_secs() })
            }
            // A shell reports so the signals up to TERM. PBS has exit codes above those.
            None => Ok(Output {
                code: output.code.filter(|code| !(129..=143).contains(code)),
                ..output
            }),
        }
    }

    pub async fn work(&self, runner: &Runner, work: &Work) -> io::Result<Vec<u8>> {
        remote::worked(self.ask(runner, &remote::work(work)?, &random_token()).await?)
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
            dir if dir.starts_with('~') => Ok(self.account_here().await?.expand(dir)),
            dir => Ok(dir.to_owned()),
        }
    }

    /// Tries the connection now, however lately it has failed.
    pub async fn reconnect(&self) -> io::Result<Account> {
        if let Some(connection) = &self.connection {
            *connection.state.lock().await = State::default();
        }
        self.account().await
    }
}

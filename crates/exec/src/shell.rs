//! The commands that give a user a shell. Each is for [`Runner::terminal`](crate::Runner::terminal).

use onequeue_spool::steps::WANTS_REAL;
use onequeue_spool::wrapper::words;

use crate::Command;
use crate::ssh::script::on_command_line;

/// The variables of a login, and those by which `onequeue` finds this daemon.
const INHERITED: [&str; 14] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TZ",
    "KRB5CCNAME",
    "SSH_AUTH_SOCK",
    "ONEQUEUE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_RUNTIME_DIR",
];
/// The variable that gives a shell its umask. Over SSH it is not set, and the login's umask stands.
pub(crate) const INITIAL_UMASK: &str = "ONEQUEUE_UMASK";
pub(crate) const TERM: (&str, &str) = ("TERM", "xterm-256color");

pub fn command(program: &str, arguments: &[&str]) -> Command {
    Command {
        program: program.into(),
        arguments: arguments.iter().map(|argument| (*argument).to_owned()).collect(),
        inherited: INHERITED.map(str::to_owned).into(),
        environment: vec![(TERM.0.to_owned(), TERM.1.to_owned())],
        ..Command::default()
    }
}

/// Returns a bash script that starts the user's login shell. Bash knows that shell even if no
/// variable names it.
pub fn script(dir: Option<&str>) -> String {
    let enter = dir.map(|dir| format!("cd -- {} 2>/dev/null || ", words([dir.as_bytes()])));
    format!(
        "[[ -z ${INITIAL_UMASK} ]] || umask ${INITIAL_UMASK}; unset {WANTS_REAL} {INITIAL_UMASK}; \
         {}cd; export SHELL LANG=${{LANG:-C.UTF-8}}; exec \"$SHELL\" -l",
        enter.unwrap_or_default()
    )
}

/// Starts the user's login shell in `dir`, or in the home directory if `dir` cannot be entered.
pub fn here(dir: Option<&str>) -> Command {
    command("bash", &["--norc", "-pc", &script(dir)])
}

/// Starts the user's login shell on a node, through ssh.
pub fn on_node(node: &str, dir: &str) -> Command {
    command("ssh", &["-t", "-e", "none", "--", node, &on_command_line(&script(Some(dir)))])
}

//! Tells from ssh's messages why a host cannot be reached, and what the user can do about that.

use std::io;
use std::time::Duration;

use onequeue_model::text::last_words;
use tokio::time::Instant;

/// Why a host cannot be reached.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SshError {
    #[error("{0} needs a login, since it asks for a password or a code")]
    Login(String),
    #[error("{0} refuses the login: {1}")]
    Refused(String, String),
    #[error("the host key of {0} is not known yet")]
    UnknownKey(String),
    #[error("the host key of {0} is not the one that is known for it")]
    WrongKey(String),
    /// ssh does not say why a jump host closed the connection. The cause may be a refused login.
    #[error("{0}, or a jump host on the way to it, closed the connection before a login")]
    Closed(String),
    /// No connection was made, so the host saw no attempt to log in.
    #[error("the connection to {0} failed: {1}")]
    Unreachable(String, String),
    #[error("the connection to {0} failed: {1}")]
    Failed(String, String),
}

impl SshError {
    /// Classifies the stderr of an ssh that brought no answer. A jump host's messages come before
    /// the last line.
    pub fn of(host: &str, stderr: &str) -> Self {
        let host = host.to_owned();
        let last = stderr.trim_end().lines().last().unwrap_or_default();
        let denial = |line| Some((line, str::split_once(line, "Permission denied (")?.1));
        match stderr.lines().rev().find_map(denial) {
            Some((_, ways)) if ways.contains("password") || ways.contains("keyboard") => {
                Self::Login(host)
            }
            Some((line, _)) => Self::Refused(host, last_words(line)),
            None if let Some(line) = stderr.lines().find(|line| line.contains(TOO_MANY_KEYS)) => {
                Self::Refused(host, last_words(line))
            }
            None if stderr.contains("HOST IDENTIFICATION HAS CHANGED") => Self::WrongKey(host),
            None if stderr.contains("Host key verification failed") => Self::UnknownKey(host),
            None if stderr.contains("exchange_identification: Connection closed") => {
                Self::Closed(host)
            }
            None if NOT_CONNECTED.iter().any(|start| last.starts_with(start)) => {
                Self::Unreachable(host, last_words(last))
            }
            None if last.is_empty() => Self::Failed(host, "the answer broke off".to_owned()),
            None => Self::Failed(host, last_words(last)),
        }
    }

    /// Like [`Self::of`], for a new connection. Since 9.5, OpenSSH prints nothing when the host
    /// closes one.
    pub fn of_login(host: &str, stderr: &str) -> Self {
        match stderr.trim() {
            "" => Self::Closed(host.to_owned()),
            _ => Self::of(host, stderr),
        }
    }

    /// Returns the pause before the next try, given the number of earlier failures. A host may ban
    /// an address that keeps failing to log in, so every failure counts as a failed login unless
    /// ssh says that it made no connection.
    fn pause(&self, failures: u32) -> Duration {
        match self {
            Self::Unreachable(..) => Duration::from_millis((500 << failures.min(4)).min(5000)),
            _ => Duration::from_secs(4_u64.pow(failures.min(4)).min(150)),
        }
    }
}

/// The failed logins since the last one that succeeded.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
    /// The last failure, and when to try again.
    last: Option<(SshError, Instant)>,
}

impl Backoff {
    pub fn record(&mut self, failure: &SshError) {
        self.last = Some((failure.clone(), Instant::now() + failure.pause(self.failures)));
        self.failures = self.failures.saturating_add(1);
    }

    /// The last failure, while it is too soon to try again.
    pub fn pending(&self) -> Option<&SshError> {
        self.last.as_ref().filter(|(_, at)| Instant::now() < *at).map(|(failure, _)| failure)
    }
}

const TOO_MANY_KEYS: &str = "Too many authentication failures";
const NOT_CONNECTED: [&str; 2] = ["ssh: connect to host ", "ssh: Could not resolve hostname "];
const NEEDS_LOGIN: &str = " needs a login, since";

pub fn needs_login(why: &str) -> bool {
    why.contains(NEEDS_LOGIN)
}

/// Returns advice for the user, if `why` describes a failed connection to `cluster`.
pub fn hint(why: &str, cluster: &str) -> Option<String> {
    let login = format!("'onequeue clusters login {cluster}'");
    let hints = [
        (NEEDS_LOGIN, format!("run {login}")),
        (
            TOO_MANY_KEYS,
            "name one key with IdentityFile and IdentitiesOnly in ssh's configuration".to_owned(),
        ),
        (" refuses the login: ", "check the user and the key in ssh's configuration".to_owned()),
        (" closed the connection before", format!("see what {login} says")),
        (" is not known yet", format!("add it to known_hosts, or accept it in {login}")),
        (
            " is not the one that is known",
            "ask the host's admins, then mend known_hosts".to_owned(),
        ),
    ];
    hints.into_iter().find(|(sign, _)| why.contains(sign)).map(|(_, hint)| hint)
}

impl From<SshError> for io::Error {
    fn from(failure: SshError) -> Self {
        Self::new(io::ErrorKind::NotConnected, failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_at_a_jump_host_is_read_from_any_line_and_is_tried_again_rarely() {
        let closed = "kex_exchange_identification: Connection closed by remote host\r\n\
            Connection closed by UNKNOWN port 65535\r\n";
        for (first, words) in [
            ("ann@jump: Permission denied (publickey,password).\r\n", "needs a login"),
            ("ann@jump: Permission denied (publickey).\r\n", "refuses the login: ann@jump"),
            ("Host key verification failed.\r\n", "is not known yet"),
            ("", "or a jump host"),
        ] {
            let failure = SshError::of("far", &format!("{first}{closed}"));
            assert!(failure.to_string().contains(words), "{failure}");
            assert_eq!(failure.pause(20), Duration::from_secs(150));
        }
    }

    #[test]
    fn only_a_host_that_was_never_reached_is_tried_again_soon() {
        let pause = |message| SshError::of_login("far", message).pause(20).as_secs();
        for message in ["", "Connection reset by 10.0.0.1 port 22", "Your account has expired"] {
            assert_eq!(pause(message), 150, "{message}");
        }
        assert_eq!(pause("ssh: connect to host far port 22: Connection refused\r\n"), 5);
    }
}

//! Asks whether this host would let a user log in. A site's launcher starts this as root, since only
//! root can read the shadow database. It reads nothing from the daemon, and writes one line to it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use nix::unistd::User;
use nonstick::conv::{Exchange, conversation_func};
use nonstick::items::ItemsMut;
use nonstick::{AuthnFlags, ErrorCode, PamShared, Transaction, TransactionBuilder};

use crate::parent::take_stdin;
use crate::user::ordinary_user;

/// Why the host does not let a user log in, or `None` if it does. An error says why the check
/// itself failed.
pub type AccountVerdict = Result<Option<String>, String>;

/// The first of these services that has a file decides. If none has, PAM falls back on `other`.
const PAM_SERVICES: [&str; 3] = ["onequeue", "sshd", "login"];
const PAM_DIRECTORIES: [&str; 2] = ["/etc/pam.d", "/usr/lib/pam.d"];
/// The check kills itself after this time, so that a PAM module that hangs cannot pile up
/// processes. The daemon has stopped waiting by then.
const LONGEST_SECONDS: u32 = 15;
const DAY_SECONDS: i64 = 24 * 3600;

/// The fields of a shadow(5) entry that matter here.
#[derive(Debug, Default, PartialEq, Eq)]
struct Shadow {
    is_locked: bool,
    has_expired: bool,
}

impl Shadow {
    /// `today` counts days since 1970.
    fn parse(entry: &str, today: i64) -> Self {
        let field = |index| entry.trim_end().split(':').nth(index).unwrap_or_default();
        // Locking puts a ! before the hash. A ! with no hash is an account that never had a password,
        // as is usual where users log in by keys or single sign-on.
        let is_locked = field(1).starts_with('!') && field(1).contains(|letter| letter != '!');
        let has_expired = field(7).parse().is_ok_and(|day| (0..=today).contains(&day));
        Self { is_locked, has_expired }
    }

    /// Reads a user's entry. Many users from a directory server have none, and PAM answers for
    /// them.
    fn of(name: &str) -> io::Result<Self> {
        let entry = Command::new("getent").args(["--", "shadow", name]).output()?.stdout;
        let today = onequeue_clock::wall().as_second() / DAY_SECONDS;
        Ok(Self::parse(&String::from_utf8_lossy(&entry), today))
    }
}

/// `listed` is the text of `/etc/shells`, if there is one. Some hosts list `nologin` there.
fn is_login_shell(shell: &str, listed: Option<&str>) -> bool {
    // Where /bin is a link to /usr/bin, the list may have either name.
    let is_it =
        |line: &str| line.trim().trim_start_matches("/usr") == shell.trim_start_matches("/usr");
    let refuses_logins = matches!(shell.rsplit('/').next(), Some("nologin" | "false" | "true"));
    !refuses_logins && listed.is_none_or(|listed| listed.lines().any(is_it))
}

fn shell_objection(user: &User) -> Option<String> {
    let shell = user.shell.to_string_lossy();
    let shell = if shell.is_empty() { "/bin/sh" } else { &shell };
    let listed = std::fs::read_to_string("/etc/shells").ok();
    if !is_login_shell(shell, listed.as_deref()) {
        Some(format!("its shell, {shell}, is not a login shell of /etc/shells"))
    } else if !Path::new(shell).is_file() {
        Some(format!("its shell, {shell}, does not exist"))
    } else {
        None
    }
}

fn ask_pam(name: &str, from: IpAddr) -> AccountVerdict {
    let has_file =
        |service: &&str| PAM_DIRECTORIES.iter().any(|dir| Path::new(dir).join(service).exists());
    let service = PAM_SERVICES.into_iter().find(has_file).unwrap_or(PAM_SERVICES[0]);
    // Nobody is there to answer a prompt.
    let conversation = conversation_func(|exchanges: &[Exchange<'_>]| {
        for exchange in exchanges {
            match exchange {
                Exchange::Info(message) => message.set_answer(Ok(())),
                Exchange::Error(message) => message.set_answer(Ok(())),
                prompt => prompt.set_error(ErrorCode::ConversationError),
            }
        }
    });
    let ask = || {
        let mut transaction =
            TransactionBuilder::new_with_service(service).username(name).build(conversation)?;
        transaction.items_mut().set_remote_host(Some(OsStr::new(&from.to_string())))?;
        transaction.account_management(AuthnFlags::empty())
    };
    match ask() {
        Ok(()) => Ok(None),
        Err(ErrorCode::AccountExpired) => Ok(Some("it has expired".to_owned())),
        Err(ErrorCode::NewAuthTokRequired | ErrorCode::AuthTokExpired) => {
            Ok(Some("its password has expired".to_owned()))
        }
        Err(error @ (ErrorCode::AuthInfoUnavailable | ErrorCode::TryAgain)) => {
            Err(format!("PAM's service '{service}' says: {error}"))
        }
        Err(error) => {
            Ok(Some(format!("the account rules of PAM's service '{service}' refuse it ({error})")))
        }
    }
}

fn verdict(uid: u32, service: u32, from: IpAddr) -> AccountVerdict {
    let user = User::from_uid(uid.into()).map_err(|error| format!("its lookup failed: {error}"))?;
    let Some(user) = user else { return Ok(Some("it does not exist".to_owned())) };
    let shadow =
        Shadow::of(&user.name).map_err(|error| format!("getent cannot be run: {error}"))?;
    if shadow.has_expired {
        return Ok(Some("it has expired".to_owned()));
    }
    // A system user, such as one that fetches metrics, has no password or shell by design. Onequeue
    // gives such a user no files, jobs or shell either.
    if ordinary_user(uid, service.into()).is_ok() {
        let locked = shadow.is_locked.then(|| "it is locked".to_owned());
        if let Some(why) = locked.or_else(|| shell_objection(&user)) {
            return Ok(Some(why));
        }
    }
    ask_pam(&user.name, from)
}

/// Checks one user, and writes the verdict to the daemon's socket, which is this process's stdin.
pub fn serve(uid: u32, service: u32, from: IpAddr) -> io::Result<()> {
    nix::unistd::alarm::set(LONGEST_SECONDS);
    // A program that a PAM module runs as root must not read from the daemon.
    let mut daemon = File::from(take_stdin()?);
    writeln!(daemon, "{}", serde_json::to_string(&verdict(uid, service, from))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn account_that_never_had_a_password_is_not_locked() {
        let is_locked = |hash| Shadow::parse(&format!("ann:{hash}:1:0:99999:7:::\n"), 9).is_locked;
        assert_eq!(["!$y$hash", "!!$6$hash", "!*"].map(is_locked), [true; 3]);
        assert_eq!(["$y$hash", "!", "!!", "*", ""].map(is_locked), [false; 5]);
        assert_eq!(Shadow::parse("", 9), Shadow::default());
    }

    #[test]
    fn account_expires_at_the_start_of_its_day() {
        let has_expired = |day| Shadow::parse(&format!("ann:*:1:0:99999:7::{day}:"), 9).has_expired;
        assert_eq!(["0", "9", "10", "-1", ""].map(has_expired), [true, true, false, false, false]);
    }

    #[test]
    fn shell_must_be_listed_and_nologin_never_counts() {
        let listed = Some("# shells\n/bin/bash\n/sbin/nologin\n");
        let shells = ["/bin/bash", "/usr/bin/bash", "/sbin/nologin", "/usr/bin/git-shell"];
        assert_eq!(shells.map(|shell| is_login_shell(shell, listed)), [true, true, false, false]);
        assert_eq!(shells.map(|shell| is_login_shell(shell, None)), [true, true, false, true]);
    }
}

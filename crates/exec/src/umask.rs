//! A user's own umask, for the files and jobs that the portal makes.
//!
//! The daemon and its agents keep their files private, so their umask says nothing about the user's.
//! A login gets its umask in two steps: the host sets an initial one, and the shell's startup files
//! may change it. Both steps are repeated here. On the host of a site's daemon, the user's startup
//! files are read and not run, since the portal gives nobody a shell there.

use std::collections::HashMap;
use std::fs::read_to_string;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use nix::unistd::User;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Runner, process, shell};

const USUAL: u32 = 0o022;
/// Used when the user's umask cannot be learned. A file that is too private harms nobody.
const PRIVATE: u32 = 0o077;
/// Long enough for an upload of many files to start only one login shell.
const KEPT_FOR: Duration = Duration::from_secs(10);
const MARK: &str = "onequeue-umask";
/// The files in `/etc/pam.d` in which distributions set up a login's session.
const PAM_FILES: [&str; 5] =
    ["sshd", "common-session", "postlogin", "password-auth", "system-auth"];

static AT_START: OnceLock<u32> = OnceLock::new();

/// Makes this process's new files private, and remembers the umask that it was started with.
pub fn make_private() {
    AT_START.get_or_init(|| umask(Mode::from_bits_truncate(PRIVATE)).bits());
}

/// Undoes [`make_private`], for a process that is about to start itself again.
pub fn restore() {
    AT_START.get().map(|mask| umask(Mode::from_bits_truncate(*mask)));
}

type Answer = Arc<tokio::sync::Mutex<Option<(Instant, u32)>>>;
/// A uid and a host. `None` stands for the daemon's own user or host.
type UserAndHost = (Option<u32>, Option<String>);

/// The latest answer for each user and host.
#[derive(Default)]
pub(crate) struct Umasks(Mutex<HashMap<UserAndHost, Answer>>);

fn octal(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim(), 8).ok().filter(|mask| *mask <= 0o777)
}

/// Returns the first umask that is set, in the order of pam_umask(8): the user's GECOS field, the
/// module's argument, and `login.defs`.
fn configured(gecos: &str, pam: &str, login_defs: &str) -> Option<u32> {
    let setting = |word: &str| octal(word.to_ascii_lowercase().strip_prefix("umask=")?);
    let of_user = gecos.split(',').find_map(setting);
    let rules = pam.lines().filter_map(|line| line.split('#').next());
    let rules = rules.filter(|rule| rule.contains("pam_umask.so"));
    let of_module = rules.flat_map(str::split_whitespace).find_map(setting);
    let of_host = login_defs.lines().find_map(|line| {
        octal(line.trim_start().strip_prefix("UMASK")?.split_whitespace().next()?)
    });
    of_user.or(of_module).or(of_host)
}

fn answer_in(output: &str) -> Option<u32> {
    octal(output.rsplit_once(&format!("\n{MARK}\n"))?.1.lines().next()?)
}

impl Runner {
    /// The umask of a login on this host, before the shell's startup files.
    pub(crate) async fn initial_umask(&self) -> u32 {
        let Some(uid) = self.agent.as_ref().map(|agent| agent.uid) else {
            return AT_START.get().copied().unwrap_or(USUAL);
        };
        let look_up = move || {
            let gecos = User::from_uid(uid.into())?.map(|user| user.gecos).unwrap_or_default();
            let pam = PAM_FILES.map(|name| read_to_string(format!("/etc/pam.d/{name}")));
            let pam = pam.map(Result::unwrap_or_default).join("\n");
            let login_defs = read_to_string("/etc/login.defs").unwrap_or_default();
            Ok(configured(&gecos.to_string_lossy(), &pam, &login_defs).unwrap_or(USUAL))
        };
        process::blocking(self.deadline, look_up).await.unwrap_or(PRIVATE)
    }

    async fn learn_umask(&self) -> Option<u32> {
        let initial = if self.is_remote() { None } else { Some(self.initial_umask().await) };
        let initial_text = initial.map(|mask| format!("{mask:03o}")).unwrap_or_default();
        let seconds = self.deadline.as_secs().max(1).to_string();
        let way = if self.agent.is_some() && !self.is_remote() { "read" } else { "run" };
        let script = include_str!("umask.bash");
        let arguments = ["--norc", "-pc", script, "onequeue", way, MARK, &seconds, &initial_text];
        let output = self.run(&shell::command("bash", &arguments)).await.ok()?;
        let of_login = answer_in(&String::from_utf8_lossy(&output.stdout))?;
        // If a user starts a personal daemon under a strict umask, that choice holds whatever their
        // profile says.
        let chosen = initial.filter(|_| self.agent.is_none()).map_or(0, |mask| mask & !USUAL);
        Some(of_login | chosen)
    }

    /// The umask that this runner's user has in a login shell on its host.
    pub async fn login_umask(&self) -> u32 {
        let uid = self.agent.as_ref().map(|agent| agent.uid);
        let host = self.connection.as_ref().map(|connection| connection.host.clone());
        let answer = Arc::clone(self.umasks.0.lock().entry((uid, host)).or_default());
        let mut answer = answer.lock().await;
        if let Some((_, mask)) = answer.filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return mask;
        }
        let began = Instant::now();
        let learned = self.learn_umask().await;
        let mask = learned.unwrap_or(PRIVATE);
        // A quick failure, such as a closed connection, may be over by the next call, so it is not
        // cached. A hang is cached, so that the next call does not wait again.
        if learned.is_some() || began.elapsed() >= self.deadline {
            *answer = Some((Instant::now(), mask));
        }
        mask
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gecos_field_wins_over_the_pam_module_and_that_over_login_defs() {
        let login_defs = "# UMASK 000\nUMASK\t\t027\n";
        let pam = "#session optional pam_umask.so umask=0\nsession optional pam_umask.so umask=007";
        assert_eq!(configured("Ann,,,,umask=0077", pam, login_defs), Some(0o077));
        assert_eq!(configured("Ann", pam, login_defs), Some(0o007));
        assert_eq!(configured("Ann", "session optional pam_umask.so", login_defs), Some(0o027));
        assert_eq!(configured("umask=9", "", "UMASK 1777"), None);
    }

    #[test]
    fn answer_is_found_among_what_startup_files_print() {
        assert_eq!(answer_in("Welcome\n000\nonequeue-umask\n27\nBye\n"), Some(0o027));
        assert_eq!(answer_in("This account is currently not available.\n"), None);
    }
}

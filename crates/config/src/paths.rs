//! The directories of one installation.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use onequeue_model::Problem;

use crate::Settings;
use crate::files::read_settings;

const SYSTEM_CONFIG: &str = "/etc/onequeue";
const SYSTEM_RUN: &str = "/run/onequeue";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    pub config: PathBuf,
    pub state: PathBuf,
    /// The directory of the socket. In personal mode it is the state directory, since
    /// `XDG_RUNTIME_DIR` is removed at logout and is not set under cron.
    pub run: PathBuf,
}

impl Paths {
    /// Uses `ONEQUEUE_HOME` for everything if it is set. Otherwise uses the system's directories,
    /// if they exist or the caller `creates_system_dirs`. Otherwise uses the XDG directories.
    pub fn from_environment(creates_system_dirs: bool) -> Result<Self, Problem> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let xdg = |name, default| {
            let base = variable(name).filter(|path| path.is_absolute());
            Some(base.or(std::env::home_dir().map(|home| home.join(default)))?.join("onequeue"))
        };
        let found = match variable("ONEQUEUE_HOME") {
            Some(home) => std::path::absolute(home).ok().map(|home| (home.clone(), home)),
            None if creates_system_dirs
                || Path::new(SYSTEM_RUN).exists()
                || Path::new(SYSTEM_CONFIG).exists() =>
            {
                let config = SYSTEM_CONFIG.into();
                let state = "/var/lib/onequeue".into();
                return Ok(Self { config, state, run: SYSTEM_RUN.into() });
            }
            None => xdg("XDG_CONFIG_HOME", ".config").zip(xdg("XDG_STATE_HOME", ".local/state")),
        };
        let found = found.filter(|(_, state)| state.to_str().is_some());
        found.map(|(config, state)| Self { config, run: state.clone(), state }).ok_or_else(|| {
            let hint = "set ONEQUEUE_HOME to a directory of yours whose name is UTF-8";
            Problem::new("there is no home directory to keep Onequeue's files in", hint)
        })
    }

    /// Returns the Unix user that the daemon runs as, if the installation is in site mode.
    pub fn service_user(&self) -> Result<Option<String>, Problem> {
        let usual = (self.run == Path::new(SYSTEM_RUN)).then(|| "onequeue".to_owned());
        Ok(read_settings(self)?.0.service_user.or(usual))
    }

    pub fn read_settings(&self) -> Result<Settings, Problem> {
        Ok(read_settings(self)?.0)
    }

    /// Whether the installation is in site mode, in which no command starts the daemon.
    pub fn is_site(&self) -> bool {
        let has_roots_socket = || {
            self.socket()
                .metadata()
                .is_ok_and(|socket| socket.uid() == 0 && socket.mode() & 0o002 != 0)
        };
        self.service_user()
            .map_or_else(|_| self.run != self.state || has_roots_socket(), |user| user.is_some())
    }

    pub fn settings(&self) -> PathBuf {
        self.config.join("onequeue.yml")
    }

    pub fn clusters(&self) -> PathBuf {
        self.config.join("clusters.d")
    }

    pub fn policy(&self) -> PathBuf {
        self.config.join("policy.lua")
    }

    pub fn socket(&self) -> PathBuf {
        self.run.join("onequeue.sock")
    }

    /// The directory in which the daemon leaves what all users may read while it is down.
    pub fn public(&self) -> PathBuf {
        self.run.join("public")
    }

    pub fn summary(&self) -> PathBuf {
        self.public().join("summary.json")
    }

    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger.db")
    }

    pub fn lock(&self) -> PathBuf {
        self.state.join("daemon.lock")
    }

    /// Where a personal daemon tells its owner's commands on other hosts how to reach it.
    pub fn contact(&self) -> PathBuf {
        self.state.join("contact.json")
    }

    /// The last commit that the daemon has seen of a ledger in PostgreSQL.
    pub fn last_commit(&self) -> PathBuf {
        self.state.join("last-commit")
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("daemon.log")
    }

    pub fn audit_log(&self) -> PathBuf {
        self.state.join("audit.log")
    }

    /// The directory of the control sockets of the daemon's own SSH connections.
    pub fn connections(&self) -> PathBuf {
        self.state.join("ssh")
    }

    pub fn spool(&self) -> PathBuf {
        self.state.join("spool")
    }

    /// Only a demo has this directory. A file in it switches off the `local` cluster of the same
    /// name.
    pub fn demo_switches(&self) -> PathBuf {
        self.state.join("switched-off")
    }

    /// The queue of a cluster that has the `local` adapter.
    pub fn local_queue(&self, cluster: &str) -> PathBuf {
        self.state.join("local").join(cluster)
    }
}

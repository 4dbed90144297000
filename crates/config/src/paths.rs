//! The directories of one personal installation.

use std::path::PathBuf;

use onequeue_model::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    pub config: PathBuf,
    pub state: PathBuf,
}

impl Paths {
    /// `ONEQUEUE_HOME` for everything, or else the XDG directories.
    pub fn from_environment() -> Result<Self, Problem> {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let xdg = |name, default| {
            let base = variable(name).filter(|path| path.is_absolute());
            Some(base.or(std::env::home_dir().map(|home| home.join(default)))?.join("onequeue"))
        };
        let found = match variable("ONEQUEUE_HOME") {
            Some(home) => std::path::absolute(home).ok().map(|home| (home.clone(), home)),
            None => xdg("XDG_CONFIG_HOME", ".config").zip(xdg("XDG_STATE_HOME", ".local/state")),
        };
        let found = found.filter(|(_, state)| state.to_str().is_some());
        found.map(|(config, state)| Self { config, state }).ok_or_else(|| {
            let hint = "set ONEQUEUE_HOME to a directory of yours whose name is UTF-8";
            Problem::new("there is no home directory to keep Onequeue's files in", hint)
        })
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

    /// Beside the ledger, since `XDG_RUNTIME_DIR` goes at logout and is not set under cron.
    pub fn socket(&self) -> PathBuf {
        self.state.join("onequeue.sock")
    }

    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger.db")
    }

    pub fn lock(&self) -> PathBuf {
        self.state.join("daemon.lock")
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("daemon.log")
    }

    pub fn spool(&self) -> PathBuf {
        self.state.join("spool")
    }

    /// The queue of a cluster that has the `local` adapter.
    pub fn local_queue(&self, cluster: &str) -> PathBuf {
        self.state.join("local").join(cluster)
    }
}

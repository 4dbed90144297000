//! Runs a cluster's commands, and file operations, as one user: in this process, through an agent
//! that runs as the user, or over SSH. Each call has a deadline, but a stream that it starts has
//! none.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Uid, User};
use onequeue_clock::Lease;
use onequeue_model::Owner;
use onequeue_spool::{FileOp, Login};
use parking_lot::Mutex;

use crate::Launcher;
use crate::agent::Agent;
use crate::process::{self, Command, Output, RunError};
use crate::ssh::{self, Connection};
use crate::umask::Umasks;

#[derive(Clone)]
pub struct Runner {
    pub deadline: Duration,
    /// The root launcher. A personal daemon has none.
    launcher: Option<Arc<Launcher>>,
    /// `None` if the runner acts as the daemon's own user.
    pub(crate) agent: Option<Arc<Agent>>,
    pub(crate) connection: Option<Arc<Connection>>,
    pub(crate) umasks: Arc<Umasks>,
    /// Nothing is started while this is not held.
    pub lease: Lease,
}

/// A uid, or `None` for the daemon's own user, and a host.
type ConnectionKey = (Option<u32>, String);

/// Makes runners that share one agent for each user, and one connection for each user and host.
pub struct Runners {
    launcher: Option<Arc<Launcher>>,
    /// The directory of the control sockets of the daemon's own SSH connections.
    sockets: PathBuf,
    agents: Mutex<HashMap<u32, Arc<Agent>>>,
    connections: Mutex<HashMap<ConnectionKey, Arc<Connection>>>,
    umasks: Arc<Umasks>,
    pub lease: Lease,
}

impl Runners {
    /// Without a launcher, every runner acts as the daemon's own user.
    pub fn new(launcher: Option<Launcher>, sockets: PathBuf) -> Self {
        let launcher = launcher.map(Arc::new);
        Self {
            launcher,
            sockets,
            agents: Mutex::default(),
            connections: Mutex::default(),
            umasks: Arc::default(),
            lease: Lease::default(),
        }
    }

    pub fn with_lease(self, lease: Lease) -> Self {
        Self { lease, ..self }
    }

    /// Returns a runner for a user and a host. `None` stands for the daemon's own user or host.
    pub fn get(&self, uid: Option<u32>, host: Option<&str>, deadline: Duration) -> Runner {
        let uid = uid.filter(|_| self.launcher.is_some());
        let agent = uid.zip(self.launcher.clone()).map(|(uid, launcher)| {
            let new = || Arc::new(Agent::new(uid, launcher));
            Arc::clone(self.agents.lock().entry(uid).or_insert_with(new))
        });
        let connection = host.map(|host| {
            let own = self.sockets.display().to_string();
            let new = || Arc::new(Connection::new(host, uid.map_or(&own, |_| ssh::USER_SOCKETS)));
            Arc::clone(self.connections.lock().entry((uid, host.to_owned())).or_insert_with(new))
        });
        Runner {
            deadline,
            launcher: self.launcher.clone(),
            agent,
            connection,
            umasks: Arc::clone(&self.umasks),
            lease: self.lease.clone(),
        }
    }

    /// The root launcher. A personal daemon has none.
    pub fn launcher(&self) -> Option<&Arc<Launcher>> {
        self.launcher.as_ref()
    }
}

impl Runner {
    /// The root launcher, in site mode.
    pub fn launcher(&self) -> Option<&Arc<Launcher>> {
        self.launcher.as_ref()
    }

    pub fn is_remote(&self) -> bool {
        self.connection.is_some()
    }

    pub async fn run(&self, command: &Command) -> Result<Output, RunError> {
        match &self.connection {
            Some(connection) => connection.run(self, command).await,
            None => self.run_here(command, self.deadline).await,
        }
    }

    pub(crate) async fn run_here(
        &self,
        command: &Command,
        deadline: Duration,
    ) -> Result<Output, RunError> {
        self.lease.held().await;
        match &self.agent {
            Some(agent) => agent.run(command, deadline).await,
            None => process::run(command, deadline).await,
        }
    }

    /// Fails with [`io::ErrorKind::NotConnected`] while the host cannot be reached.
    pub(crate) async fn work(&self, work: FileOp) -> io::Result<Vec<u8>> {
        self.lease.held().await;
        match (&self.connection, &self.agent) {
            (Some(connection), _) => connection.work(self, &work).await,
            (None, Some(agent)) => agent.work(work, self.deadline).await,
            (None, None) => process::blocking(self.deadline, move || work.perform()).await,
        }
    }

    pub(crate) async fn login_here(&self) -> io::Result<Login> {
        let other = self.agent.as_ref().map(|agent| Uid::from_raw(agent.uid));
        let look_up = move || {
            let uid = other.unwrap_or_else(Uid::effective);
            let (name, home) = User::from_uid(uid)?.map(|user| (user.name, user.dir)).unzip();
            let home = if other.is_some() { home } else { std::env::home_dir() };
            let owner = Owner { uid: uid.as_raw(), name: name.unwrap_or(uid.to_string()) };
            Ok(Login {
                owner,
                home: home.unwrap_or("/".into()).display().to_string(),
                search_path: None,
            })
        };
        process::blocking(self.deadline, look_up).await
    }
}

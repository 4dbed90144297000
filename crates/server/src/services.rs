//! The daemon's parts that requests are answered from.

use std::sync::Arc;

use onequeue_app_sessions::AppSessions;
use onequeue_auth::{Auth, Principal};
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::env::{Environment, Tenure};
use onequeue_clock::Lease;
use onequeue_config::{Paths, Settings};
use onequeue_diagnostics::Doctor;
use onequeue_exec::Launcher;
use onequeue_host_access::HostAccess;
use onequeue_model::{Problem, RequestError};
use onequeue_notifications::Notifications;
use onequeue_slurm_compat::{Inventories, SlurmCompat};
use onequeue_usage::Usage;

pub struct Services {
    pub broker: Arc<Broker>,
    pub auth: Auth,
    pub slurm: SlurmCompat,
    pub hosts: Arc<HostAccess>,
    pub apps: Arc<AppSessions>,
    pub doctor: Arc<Doctor>,
    pub usage: Arc<Usage>,
    pub notifications: Arc<Notifications>,
    pub lease: Lease,
}

impl Services {
    /// With a launcher, the daemon serves all the users of a site.
    pub async fn start(
        paths: Paths,
        launcher: Option<Launcher>,
        tenure: Tenure,
    ) -> Result<Self, Problem> {
        let lease = tenure.lease.clone();
        let environment = Environment::of_this_host(paths, launcher, tenure)?;
        let launcher = environment.runners.launcher().cloned();
        let broker = Arc::new(Broker::start(environment).await?);
        let ledger = broker.jobs.ledger.clone();
        let auth =
            Auth::open(ledger, Arc::clone(&broker.users), launcher, broker.clusters.config())
                .await?;
        let inventories = Arc::new(Inventories::new(&broker));
        let usage = Usage::start(&broker);
        let notifications = Notifications::start(&broker);
        let slurm = SlurmCompat::new(&broker, &inventories, &usage);
        let hosts = Arc::new(HostAccess::new(&broker));
        let apps = AppSessions::start(&broker, &hosts, &inventories);
        let doctor = Arc::new(Doctor::new(&broker));
        doctor.start();
        Ok(Self { broker, auth, slurm, hosts, apps, doctor, usage, notifications, lease })
    }

    pub fn with_settings<T>(&self, read: impl FnOnce(&Settings) -> T) -> T {
        self.broker.clusters.with_settings(read)
    }

    pub fn paths(&self) -> &Paths {
        &self.broker.clusters.paths
    }

    /// Whether the daemon serves all the users of a site.
    pub fn is_multi_user(&self) -> bool {
        self.broker.users.is_multi_user
    }

    /// Begins a request by an authenticated user.
    pub fn caller(&self, principal: Principal) -> Caller {
        self.broker.callers.caller(principal)
    }

    /// Returns the same caller, with the rights that its groups and the settings give it now.
    pub async fn refresh(&self, caller: &Caller) -> Result<Caller, RequestError> {
        let mut refreshed = caller.clone();
        refreshed.principal = self.auth.refresh(caller).await?;
        Ok(refreshed)
    }
}

//! Decides whether the portal's proxy may connect a user to an app, and makes the connection.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use onequeue_broker::access::Caller;
use onequeue_exec::{Runner, Running};
use onequeue_model::{ErrorKind, Job, RequestError, State};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::AppSessions;
use crate::locate::Endpoint;
use crate::watcher::Watcher;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Permission to connect to one port of one running app.
#[derive(Clone)]
pub struct ProxyGrant {
    job: Arc<Job>,
    endpoint: Arc<Endpoint>,
    port: u16,
    watcher: Arc<Watcher>,
    /// Present if the app is reached through an SSH tunnel.
    tunnel: Option<Runner>,
}

/// An open connection to an app.
pub enum AppStream {
    Direct(TcpStream),
    Tunnel(Box<Running>),
}

impl AppSessions {
    /// Fails unless one of the caller's own running apps listens at that host and port. Not even an
    /// admin may connect to another user's app.
    pub async fn grant(
        self: &Arc<Self>,
        caller: &Caller,
        host: &str,
        port: u16,
    ) -> Result<ProxyGrant, RequestError> {
        let user = caller.owner();
        let ledger = &self.broker.jobs.ledger;
        let running_with_watchers = |jobs: Vec<Arc<Job>>| -> Vec<_> {
            let running = jobs.into_iter().filter(|job| job.state == State::Running);
            running.map(|job| (self.watch(&job), job)).collect()
        };
        let grant_for = |(watcher, job): &(Arc<Watcher>, Arc<Job>)| {
            let endpoint = watcher.status.borrow().endpoint_of(job).ok()?;
            let connection = &endpoint.connection;
            if !connection.host.eq_ignore_ascii_case(host) || !connection.ports.contains(&port) {
                return None;
            }
            let tunnel_host = endpoint.tunnel_host.as_deref();
            let tunnel = tunnel_host.map(|host| self.broker.clusters.runner(user, Some(host)));
            let watcher = Arc::clone(watcher);
            Some(ProxyGrant { job: Arc::clone(job), endpoint, port, watcher, tunnel })
        };
        let watched = self.watched_jobs(user.uid).into_iter().filter_map(|id| ledger.open_job(id));
        if let Some(grant) = running_with_watchers(watched.collect()).iter().find_map(grant_for) {
            return Ok(grant);
        }
        // The app may not have been located yet, as after the daemon's restart. And a job that was
        // requeued after its end has no watcher yet.
        let jobs = ledger.open_jobs(|job| job.app.is_some() && job.owner.uid == user.uid);
        let running = running_with_watchers(jobs);
        join_all(running.iter().map(|(watcher, _)| watcher.refresh()).collect::<Vec<_>>()).await;
        running.iter().find_map(grant_for).ok_or_else(|| {
            let message = format!("you have no running app at {host:.100}:{port}");
            ErrorKind::Forbidden
                .because(message, "connect from the app's card, which says whether it has ended")
        })
    }
}

impl ProxyGrant {
    /// Returns the error for an app that does not answer. It also has the app located again, since
    /// the app may have moved to another port.
    pub fn not_answering(&self, why: impl Display) -> RequestError {
        self.watcher.request_refresh();
        let host = &self.endpoint.connection.host;
        let message = format!("the app does not answer at {host}:{}: {why}", self.port);
        let hint = format!(
            "it may still be starting, or have crashed; see the output of job {}",
            self.job.id
        );
        ErrorKind::Unavailable.because(message, hint)
    }

    /// Tries each address of the app's node in turn. If all fail, the error is that of the first.
    pub async fn connect(&self) -> Result<AppStream, RequestError> {
        let mut first_error = None;
        for address in &self.endpoint.addresses {
            match self.connect_to(address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => drop(first_error.get_or_insert(error.to_string())),
            }
        }
        Err(self.not_answering(first_error.unwrap_or_default()))
    }

    async fn connect_to(&self, address: &str) -> io::Result<AppStream> {
        if let Some(runner) = &self.tunnel {
            return Ok(AppStream::Tunnel(Box::new(runner.tunnel(address, self.port).await?)));
        }
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((address, self.port))).await??;
        stream.set_nodelay(true)?;
        Ok(AppStream::Direct(stream))
    }

    /// Returns when the run of the job for which this grant was made is over.
    pub async fn closed(&self) {
        let _ =
            self.watcher.status.subscribe().wait_for(|status| !status.is_about(&self.job)).await;
    }
}

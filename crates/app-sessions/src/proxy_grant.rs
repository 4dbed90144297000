//! The way to a running app, for its owner alone.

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
use crate::watch::{Reach, Watched};

/// For a look at an app that is not known to be ready, as after a restart.
const LOOK_WAIT: Duration = Duration::from_secs(10);
const CONNECT_WAIT: Duration = Duration::from_secs(5);

/// Leave to one port of one app.
#[derive(Clone)]
pub struct ProxyGrant {
    job: Arc<Job>,
    reach: Arc<Reach>,
    port: u16,
    watched: Arc<Watched>,
    tunnel: Option<Runner>,
}

pub enum AppStream {
    Direct(TcpStream),
    Tunnel(Box<Running>),
}

impl AppSessions {
    /// Not even an admin gets one to another's app.
    pub async fn grant(
        self: &Arc<Self>,
        caller: &Caller,
        host: &str,
        port: u16,
    ) -> Result<ProxyGrant, RequestError> {
        let user = caller.owner();
        let running = |jobs: Vec<Arc<Job>>| -> Vec<_> {
            let jobs = jobs.into_iter().filter(|job| job.state == State::Running);
            jobs.map(|job| (self.watched(&job), job)).collect()
        };
        let find = |all: &[(Arc<Watched>, Arc<Job>)]| {
            all.iter().find_map(|(watched, job)| {
                let reach = watched.sight.borrow().of(job).ok()?;
                let is_it = reach.connection.host.eq_ignore_ascii_case(host)
                    && reach.connection.ports.contains(&port);
                let tunnel = reach
                    .tunnel
                    .as_deref()
                    .map(|host| self.broker.clusters.runner(user, Some(host)));
                is_it.then(|| ProxyGrant {
                    job: Arc::clone(job),
                    reach,
                    port,
                    watched: Arc::clone(watched),
                    tunnel,
                })
            })
        };
        let own: Vec<_> =
            self.watched.lock().iter().filter(|it| it.1.uid == user.uid).map(|it| *it.0).collect();
        if let Some(passage) = find(&running(
            own.into_iter().filter_map(|id| self.broker.jobs.ledger.open_job(id)).collect(),
        )) {
            return Ok(passage);
        }
        // One that was requeued after its end is not watched yet.
        let all = running(
            self.broker.jobs.ledger.open_jobs(|job| job.app.is_some() && job.owner.uid == user.uid),
        );
        join_all(all.iter().map(|(watched, _)| watched.look_again(LOOK_WAIT)).collect::<Vec<_>>())
            .await;
        find(&all).ok_or_else(|| {
            let message = format!("you have no running app at {host:.100}:{port}");
            ErrorKind::Forbidden
                .because(message, "connect from the app's card, which says whether it has ended")
        })
    }
}

impl ProxyGrant {
    pub fn not_answering(&self, why: impl std::fmt::Display) -> RequestError {
        // It may have moved to another port.
        self.watched.wanted.notify_one();
        let message = format!(
            "the app does not answer at {}:{}: {why}",
            self.reach.connection.host, self.port
        );
        let hint = format!(
            "it may still be starting, or have crashed; the output of job {} tells",
            self.job.id
        );
        ErrorKind::Unavailable.because(message, hint)
    }

    pub async fn connect(&self) -> Result<AppStream, RequestError> {
        let mut first = None;
        for way in &self.reach.ways {
            let connect = async {
                Ok::<_, io::Error>(match &self.tunnel {
                    Some(runner) => {
                        AppStream::Tunnel(Box::new(runner.tunnel(way, self.port).await?))
                    }
                    None => {
                        let stream = timeout(CONNECT_WAIT, TcpStream::connect((&**way, self.port)))
                            .await??;
                        stream.set_nodelay(true).map(|()| AppStream::Direct(stream))?
                    }
                })
            };
            match connect.await {
                Ok(wire) => return Ok(wire),
                Err(error) => drop(first.get_or_insert(error.to_string())),
            }
        }
        Err(self.not_answering(first.unwrap_or_default()))
    }

    /// Returns when the app's run is over.
    pub async fn closed(&self) {
        let _ = self.watched.sight.subscribe().wait_for(|it| !it.is_of(&self.job)).await;
    }
}

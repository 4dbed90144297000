//! A daemon's life once it has its state directory: it stands by until it leads, if the ledger is
//! shared, and then serves until it is told to stop.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use onequeue_broker::env::Tenure;
use onequeue_clock::{Lease, since_boot};
use onequeue_config::{Paths, Settings, SharedLedger, last_valid};
use onequeue_exec::Launcher;
use onequeue_failover::election::Candidate;
use onequeue_failover::receive::Receiver;
use onequeue_failover::standby::Standby;
use onequeue_failover::{link, shared_home};
use onequeue_ledger::postgres::Address;
use onequeue_ledger::{Ledger, transfer};
use onequeue_model::Problem;
use onequeue_model::election::LEASE;
use onequeue_portal::Portal;
use onequeue_portal::standby::StandbyPort;
use onequeue_root_launcher::parent::Inherited;
use onequeue_root_launcher::socket;
use onequeue_server::tls::TlsListener;
use onequeue_server::{Server, Services, tls};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

const SAVE_CONFIGURATION: Duration = Duration::from_secs(5);
const LAST_REQUESTS: Duration = Duration::from_secs(5);
/// A standby's requests are carried out by the leader, and their clients ask again for the answers.
const LAST_FORWARDS: Duration = Duration::from_secs(1);

pub(super) enum End {
    Stopped,
    /// The daemon has stopped, but its ledger could not be closed in time.
    CutShort,
    /// The daemon has led a ledger in PostgreSQL, and no longer does.
    Deposed,
    /// Another host has taken a personal daemon's state directory.
    TakenOver,
}

pub fn database_of(paths: &Paths, ledger: &SharedLedger) -> Result<Address, Problem> {
    let address = Address::new(&ledger.url, ledger.password_file.as_deref(), &paths.config)?;
    address.check().map(|()| address)
}

/// The port that a personal daemon opens when another host asks for it.
type HomePort = oneshot::Receiver<(TcpListener, TlsAcceptor)>;
type Trust = Box<dyn Fn() -> Option<TlsAcceptor> + Send>;

/// Where a daemon takes requests.
struct Listeners {
    socket: UnixListener,
    home_port: HomePort,
    standbys: Option<(TcpListener, Trust)>,
    /// The ports of the API and the portal, if the daemon has opened them as a standby.
    ports: (Option<TlsListener>, Option<StandbyPort>),
}

pub(super) struct Daemon {
    pub paths: Paths,
    pub stopping: watch::Sender<bool>,
}

impl Daemon {
    pub async fn run(&self, site: Option<Inherited>) -> Result<End, Problem> {
        let is_site = site.is_some();
        let settings = last_valid::load(&self.paths, is_site)?.1.settings;
        let (opened, home_port) = oneshot::channel();
        let lease = if is_site { Lease::default() } else { Lease::until(since_boot() + LEASE) };
        if !is_site {
            tokio::spawn(shared_home::keep(self.paths.clone(), lease.clone(), opened));
        }
        let serve = async {
            match &settings.ledger {
                Some(ledger) => self.share(&settings, ledger, site, home_port).await,
                None => self.serve_alone(&settings, site, home_port, lease.clone()).await,
            }
        };
        tokio::select! {
            ended = serve => ended,
            () = lease.ended() => Ok(End::TakenOver),
        }
    }

    fn listen(
        &self,
        inherited: Option<std::os::unix::net::UnixListener>,
    ) -> Result<UnixListener, Problem> {
        let listener = inherited.map_or_else(|| socket::listen(&self.paths.socket()), Ok);
        let listener = listener.and_then(|listener| {
            listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener))
        });
        listener.map_err(|error| {
            let hint = "set ONEQUEUE_HOME to a directory that can hold a socket";
            Problem::new(format!("the socket cannot be made: {error}"), hint)
                .at(self.paths.socket().display())
        })
    }

    /// Returns when the daemon is told to stop, or can no longer be reached and must make way.
    async fn must_stop(&self) {
        let (mut stopping, socket) = (self.stopping.subscribe(), self.paths.socket());
        tokio::select! {
            _ = stopping.wait_for(|stopping| *stopping) => {}
            () = super::replaced(&socket) => tracing::warn!("the socket is gone"),
        }
        self.stopping.send_replace(true);
    }

    async fn keep_valid_configuration(&self, is_site: bool) -> Infallible {
        loop {
            let paths = self.paths.clone();
            // After a failure an older version is kept, or the daemon needs valid files to go on.
            let _ = tokio::task::spawn_blocking(move || last_valid::save(&paths, is_site)).await;
            sleep(SAVE_CONFIGURATION).await;
        }
    }

    async fn serve_alone(
        &self,
        settings: &Settings,
        site: Option<Inherited>,
        home_port: HomePort,
        lease: Lease,
    ) -> Result<End, Problem> {
        let file = self.paths.ledger();
        let has_used_postgres =
            self.paths.last_commit().metadata().is_ok_and(|file| file.len() > 0);
        if !file.exists() && (has_used_postgres || transfer::has_left(&file)) {
            let hint = format!(
                "set 'ledger.url'; with that, 'onequeue ledger move sqlite' brings the jobs back; for an empty ledger, remove {} and any ledger.db.moved",
                self.paths.last_commit().display()
            );
            return Err(Problem::new(
                "this host's ledger is in PostgreSQL, but 'ledger.url' is not set",
                hint,
            ));
        }
        let ledger = Ledger::open(&file, settings.first_job_id.get().into()).await;
        let ledger = ledger.map_err(|error| Problem::from(error).at(file.display()))?;
        let tenure = Tenure {
            ledger: ledger.clone(),
            lease,
            shared_ledger: watch::Sender::default().subscribe(),
        };
        let (launcher, socket) =
            site.map(|site| (Launcher::from(site.launcher), site.listener)).unzip();
        let serve = async {
            let services = Services::start(self.paths.clone(), launcher, tenure).await?;
            self.serve(
                services,
                Listeners {
                    socket: self.listen(socket)?,
                    home_port,
                    standbys: None,
                    ports: (None, None),
                },
            )
            .await
        };
        let served = serve.await;
        let closed = timeout(LAST_REQUESTS, ledger.close()).await;
        served.map(|()| if closed.is_ok() { End::Stopped } else { End::CutShort })
    }

    async fn share(
        &self,
        settings: &Settings,
        ledger: &SharedLedger,
        site: Option<Inherited>,
        home_port: HomePort,
    ) -> Result<End, Problem> {
        let database = database_of(&self.paths, ledger)?;
        if transfer::is_moving(&self.paths.ledger()) {
            let hint = "run 'onequeue ledger move postgres' again";
            return Err(Problem::new("a move of the ledger to PostgreSQL was interrupted", hint));
        }
        if self.paths.ledger().exists() {
            let message =
                "'ledger.url' is set, but the jobs in this file have not been moved there";
            let hint = "run 'onequeue ledger move postgres', or remove 'ledger.url'; rename the file if its jobs are not needed";
            return Err(Problem::new(message, hint).at(self.paths.ledger().display()));
        }
        let (port, addresses) = link::listen(ledger.listen).await.map_err(|error| {
            tls::cannot_listen("ledger", ledger.listen.unwrap_or(([0; 4], 0).into()), &error)
        })?;
        let is_site = site.is_some();
        let (launcher, socket) =
            site.map(|site| (Launcher::from(site.launcher), site.listener)).unzip();
        let candidate = Candidate::start(&self.paths, database, addresses).map_err(|error| {
            Problem::new(
                format!("the daemon cannot join the others: {error}"),
                "check that /proc is mounted",
            )
        })?;
        let stand_by_and_lead = async {
            let standby =
                Standby::open(&candidate, (&self.paths, settings, is_site), self.stopping.clone())
                    .await?;
            let (socket, forwarded) = (self.listen(socket)?, standby.connections());
            tracing::info!(pid = std::process::id(), socket = ?self.paths.socket(), "standing by");
            let take_over = async {
                let tenure = candidate.lead(settings.first_job_id.get().into()).await?;
                let lease = tenure.lease.clone();
                let started = Services::start(self.paths.clone(), launcher, tenure).await;
                lease.held().await;
                started
            };
            let services = tokio::select! {
                services = take_over => Some(services?),
                never = standby.serve(&socket) => match never {},
                () = self.must_stop() => None,
            };
            if let Some(services) = services {
                let standbys = Some((port, Box::new(candidate.acceptor()) as Trust));
                self.serve(
                    services,
                    Listeners { socket, home_port, standbys, ports: standby.into_ports() },
                )
                .await?;
            }
            let _ = timeout(LAST_FORWARDS, forwarded.closed()).await;
            Ok(())
        };
        let served = tokio::select! {
            served = stand_by_and_lead => served,
            never = self.keep_valid_configuration(is_site) => match never {},
            () = candidate.deposed() => match *self.stopping.borrow() {
                true => Ok(()),
                false => return Ok(End::Deposed),
            },
        };
        candidate.leave().await;
        last_valid::forget(&self.paths);
        served.map(|()| End::Stopped)
    }

    async fn serve(&self, services: Services, listeners: Listeners) -> Result<(), Problem> {
        let Listeners { socket, home_port, standbys, ports: (api, portal) } = listeners;
        let broker = Arc::clone(&services.broker);
        let server = Server::open(services, self.stopping.clone(), api).await?;
        let (state, portal) = (server.shared(), Portal::start(server.shared(), portal).await?);
        let receiver = Receiver::new(Arc::clone(&state), &portal);
        tracing::info!(pid = std::process::id(), socket = ?self.paths.socket(), "serving");
        let mut served = tokio::spawn(async move {
            let from_standbys = async {
                let (port, trust) = standbys?;
                Arc::clone(&receiver).serve(port, trust).await;
                Some(())
            };
            let from_home = async {
                let (port, acceptor) = tokio::select! {
                    Ok(opened) = home_port => opened,
                    () = state.stopped() => return,
                };
                Arc::clone(&receiver).serve(port, move || Some(acceptor.clone())).await;
            };
            tokio::join!(server.serve(socket, portal.clone()), from_standbys, from_home);
            portal.closed().await;
        });
        let failed = async {
            match (&mut served).await {
                Ok(()) => pending().await,
                Err(error) => error,
            }
        };
        tokio::select! {
            () = self.must_stop() => {}
            // A daemon that nobody can reach must make way for the next.
            error = failed => {
                broker.stop().await;
                let hint = "this is a bug in Onequeue; start the daemon again";
                return Err(Problem::new(format!("the API's listener has failed: {error}"), hint));
            }
        }
        if !served.is_finished() {
            let _ = timeout(LAST_REQUESTS, served).await;
        }
        broker.stop().await;
        Ok(())
    }
}

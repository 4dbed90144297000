//! A daemon's heartbeats, by which it learns who leads, takes over, and keeps its lease.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use onequeue_api::{Daemon, Role};
use onequeue_broker::env::{SharedLedger, Tenure};
use onequeue_clock::{Lease, since_boot};
use onequeue_config::Paths;
use onequeue_ledger::postgres::{Address, Election, Roll, Term};
use onequeue_ledger::{Ledger, LedgerError};
use onequeue_model::election::{HEARTBEAT, LEASE, TAKEOVER, Watch};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use crate::link::{Credentials, Dialer};

/// A connection can wait for a restore, which no heartbeat has to hurry for.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// If a daemon cannot say that it leaves, the others take over a little later.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a daemon tells the others through the ledger. It may only gain optional fields.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Card {
    host: String,
    pid: u32,
    version: String,
    addresses: Vec<SocketAddr>,
    certificate: String,
}

pub(crate) struct Leader {
    pub host: String,
    pub dialer: Dialer,
    epoch: i64,
    card: Card,
}

/// What the last heartbeat has shown. After a failure, the last known leader may well be serving.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub leader: Option<Arc<Leader>>,
    /// Why this daemon cannot lead.
    pub trouble: Option<LedgerError>,
    acceptor: Option<TlsAcceptor>,
}

/// A daemon's id is the same for the next daemon that takes the same lock, and for no other.
fn daemon_id(paths: &Paths) -> io::Result<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let place = format!("{boot} {} {}", onequeue_exec::host_name(), paths.state.display());
    Ok(Sha256::digest(place).iter().take(12).map(|byte| format!("{byte:02x}")).collect())
}

struct Elector {
    election: Election,
    id: String,
    credentials: Credentials,
    watch: Watch,
    trusted: Vec<String>,
    had_gap: bool,
    view: watch::Sender<View>,
    shared_ledger: watch::Sender<SharedLedger>,
    term: watch::Sender<Option<Term>>,
    /// The ledger has been opened, which deals with any gap that was known by then.
    is_open: Arc<AtomicBool>,
}

impl Elector {
    fn publish(&mut self, roll: &Roll) {
        let leads = |id: &str| roll.leader.as_ref().filter(|leader| leader.daemon == id);
        let mut view =
            View { leader: None, trouble: roll.obstacle.clone(), ..self.view.borrow().clone() };
        let (mut daemons, mut trusted) = (Vec::new(), Vec::new());
        for daemon in &roll.daemons {
            let Ok(card) = serde_json::from_str::<Card>(&daemon.card) else { continue };
            let role = match leads(&daemon.id) {
                Some(_) => Role::Leader,
                None if daemon.silent_for > TAKEOVER => Role::Silent,
                None => Role::Standby,
            };
            daemons.push(Daemon {
                host: card.host.clone(),
                pid: card.pid,
                version: card.version.clone(),
                role,
            });
            trusted.push(card.certificate.clone());
            if let Some(epoch) = leads(&daemon.id).map(|leader| leader.epoch) {
                let known = self
                    .view
                    .borrow()
                    .leader
                    .clone()
                    .filter(|known| (known.epoch, &known.card) == (epoch, &card));
                view.leader = known.or_else(|| {
                    let dialer =
                        Dialer::new(&self.credentials, &card.certificate, card.addresses.clone())
                            .ok()?;
                    tracing::info!(
                        host = card.host,
                        pid = card.pid,
                        epoch,
                        "the leader has changed"
                    );
                    Some(Arc::new(Leader { host: card.host.clone(), dialer, epoch, card }))
                });
            }
        }
        if trusted != self.trusted {
            view.acceptor = self.credentials.acceptor(trusted.iter().map(String::as_str)).ok();
            self.trusted = trusted;
        }
        daemons.sort_by(|a, b| a.host.cmp(&b.host));
        self.shared_ledger.send_replace(SharedLedger { daemons, replication: roll.replication });
        self.show(view);
    }

    /// Wakes the forwarded connections only if something has changed.
    fn show(&self, new: View) {
        self.view.send_if_modified(|view| {
            match &new.trouble {
                trouble if *trouble == view.trouble => {}
                Some(trouble) => tracing::error!("{trouble}"),
                None => tracing::info!("the ledger's database can be used again"),
            }
            let is_same = view.leader.as_ref().map(Arc::as_ptr)
                == new.leader.as_ref().map(Arc::as_ptr)
                && view.trouble == new.trouble;
            *view = new;
            !is_same
        });
    }

    async fn beat(&mut self) -> Result<(), LedgerError> {
        let (began, was_open) = (since_boot(), self.is_open.load(Ordering::Acquire));
        let mut roll = self.election.heartbeat().await?;
        if roll.has_gap && !self.had_gap {
            tracing::error!(
                "the ledger's database has lost commits, so it is treated as a restored backup"
            );
        }
        self.had_gap = roll.has_gap;
        let term = self.term.borrow().clone();
        if let Some(term) = term {
            if roll.leader.as_ref().is_none_or(|leader| leader.epoch != term.epoch)
                || (roll.has_gap && was_open)
            {
                term.lease.end();
            }
            term.lease.renew(began + LEASE);
        } else if roll.obstacle.is_some() {
            self.election.resign().await?;
        } else if self.watch.may_take_over(roll.leader.as_ref(), &self.id, since_boot())
            && let Some(term) =
                self.election.take_over(roll.leader.as_ref(), Lease::until(began + LEASE)).await?
        {
            roll = self.election.heartbeat().await?;
            self.publish(&roll);
            self.term.send_replace(Some(term));
        }
        self.publish(&roll);
        Ok(())
    }

    async fn keep_beating(&mut self) {
        let silent = |_| Err(LedgerError::Disconnected("it has stopped answering".to_owned()));
        loop {
            let next = Instant::now() + HEARTBEAT;
            let mut beaten =
                timeout(CONNECT_TIMEOUT, self.election.connect()).await.unwrap_or_else(silent);
            if beaten.is_ok() {
                beaten = timeout(LEASE, self.beat()).await.unwrap_or_else(silent);
            }
            if let Err(error) = beaten {
                self.election.disconnect();
                let view = View { trouble: Some(error), ..self.view.borrow().clone() };
                self.show(view);
                self.term.borrow().iter().for_each(|term| term.lease.end());
            }
            sleep_until(next).await;
        }
    }
}

/// A daemon that takes part in the election. It leads at most once, and must start again after that.
pub struct Candidate {
    pub(crate) view: watch::Receiver<View>,
    shared_ledger: watch::Receiver<SharedLedger>,
    term: watch::Receiver<Option<Term>>,
    is_open: Arc<AtomicBool>,
    leave: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Candidate {
    /// The caller must own the state directory. `addresses` are where it will receive links.
    pub fn start(paths: &Paths, database: Address, addresses: Vec<SocketAddr>) -> io::Result<Self> {
        let (id, credentials) = (daemon_id(paths)?, Credentials::new()?);
        let card = Card {
            host: onequeue_exec::host_name(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            addresses,
            certificate: credentials.certificate.clone(),
        };
        let mut elector = Elector {
            election: Election::new(
                database,
                id.clone(),
                serde_json::to_string(&card)?,
                &paths.last_commit(),
            ),
            id,
            credentials,
            watch: Watch::default(),
            trusted: Vec::new(),
            had_gap: false,
            view: watch::Sender::default(),
            shared_ledger: watch::Sender::default(),
            term: watch::Sender::default(),
            is_open: Arc::default(),
        };
        let (leave, mut told_to_leave) = oneshot::channel();
        Ok(Self {
            view: elector.view.subscribe(),
            shared_ledger: elector.shared_ledger.subscribe(),
            term: elector.term.subscribe(),
            is_open: Arc::clone(&elector.is_open),
            leave,
            task: tokio::spawn(async move {
                tokio::select! {
                    () = elector.keep_beating() => {}
                    _ = &mut told_to_leave => {}
                }
                elector.term.borrow().iter().for_each(|term| term.lease.end());
                let _ = timeout(LEAVE_TIMEOUT, elector.election.leave()).await;
            }),
        })
    }

    async fn term(&self) -> Term {
        let mut term = self.term.clone();
        match term.wait_for(Option::is_some).await.ok().and_then(|term| term.clone()) {
            Some(term) => term,
            None => std::future::pending().await,
        }
    }

    /// Waits until this daemon leads, and opens the ledger.
    pub async fn lead(&self, first_id: u64) -> Result<Tenure, LedgerError> {
        let term = self.term().await;
        let lease = term.lease.clone();
        let opened = Ledger::lead(term, first_id).await;
        // An error that has ended the term is no reason to give up.
        lease.held().await;
        self.is_open.store(true, Ordering::Release);
        Ok(Tenure { ledger: opened?, lease, shared_ledger: self.shared_ledger.clone() })
    }

    /// Returns once this daemon has led, and no longer does.
    pub async fn deposed(&self) {
        self.term().await.lease.ended().await;
    }

    /// Returns a function that says which daemons may make links at the moment.
    pub fn acceptor(&self) -> impl Fn() -> Option<TlsAcceptor> + use<> {
        let view = self.view.clone();
        move || view.borrow().acceptor.clone()
    }

    /// Ends this daemon's term, if it has one, and takes it off the list.
    pub async fn leave(self) {
        drop(self.leave);
        let _ = self.task.await;
    }
}

//! A personal daemon on hosts that share its state directory.
//!
//! The daemon reads the directory's [`Token`] once a second, and opens no port until another host asks
//! for it there. It then writes its addresses and a key to a file that only its owner can read, and
//! answers. A host that gets no answer frees the token, by which time the daemon's lease has lapsed.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use onequeue_clock::{Lease, since_boot};
use onequeue_config::Paths;
use onequeue_ledger::{Token, TokenState};
use onequeue_model::Problem;
use onequeue_model::election::{HEARTBEAT, LEASE, TAKEOVER};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use crate::link::{self, Credentials, DialError, Dialer, Greeting, Link, User};

const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Contact {
    host: String,
    addresses: Vec<SocketAddr>,
    credentials: Credentials,
}

/// The directory may be on a file system that hangs.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

async fn open_port(paths: &Paths, host: &str) -> io::Result<(TcpListener, TlsAcceptor)> {
    let (listener, addresses) = link::listen(None).await?;
    let credentials = Credentials::new()?;
    let acceptor = credentials.acceptor([&*credentials.certificate])?;
    let (contact, paths) =
        (Contact { host: host.to_owned(), addresses, credentials }, paths.clone());
    let write = move || {
        // Only its owner can read a temporary file.
        let draft = tempfile::NamedTempFile::new_in(&paths.state)?;
        io::Write::write_all(&mut &draft, &serde_json::to_vec(&contact)?)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(paths.contact())?)
    };
    blocking(write).await.map(|_| (listener, acceptor))
}

/// Answers other hosts and renews the lease, until one of them has taken the directory over. The port
/// is sent to `opened` when the first of them asks.
pub async fn keep(paths: Paths, lease: Lease, opened: oneshot::Sender<(TcpListener, TlsAcceptor)>) {
    let (token, host) = (Token::in_directory(&paths.state), onequeue_exec::host_name());
    let mut opened = Some(opened);
    loop {
        let began = since_boot();
        let reader = token.clone();
        let is_owner = match blocking(move || reader.read()).await {
            Ok(state) if state.host() != Some(&host) => return lease.end(),
            Ok(asked @ TokenState::Asked { .. }) => {
                if opened.is_some() {
                    match open_port(&paths, &host).await {
                        Ok(port) => drop(opened.take().map(|opened| opened.send(port))),
                        Err(error) => {
                            tracing::error!(%error, "no port can be opened for other hosts")
                        }
                    }
                }
                let (token, held) = (token.clone(), TokenState::held_by(&host));
                blocking(move || token.change(&asked, &held)).await.unwrap_or(false)
            }
            state => state.is_ok(),
        };
        if is_owner {
            lease.renew(began + LEASE);
        }
        sleep(HEARTBEAT).await;
    }
}

fn unusable(paths: &Paths, error: io::Error) -> Problem {
    let hint = "set ONEQUEUE_HOME to a directory of yours";
    Problem::new(format!("this directory cannot be used: {error}"), hint).at(paths.state.display())
}

/// Returns the other host that owns the state directory, if one does. The daemon reports a token that
/// cannot be read.
pub fn other_owner(paths: &Paths) -> Option<String> {
    let state = Token::in_directory(&paths.state).read().ok()?;
    state.host().filter(|host| *host != onequeue_exec::host_name()).map(str::to_owned)
}

/// Asks another host that owns the state directory whether its daemon is alive, and frees the
/// directory if it is not. Returns the host if it has answered.
pub async fn ask_owner(paths: &Paths) -> Result<Option<String>, Problem> {
    let token = Token::in_directory(&paths.state);
    let ask = async {
        // The time is counted in looks, so that it stands still while the file system hangs.
        let mut waiting = None::<(TokenState, Duration)>;
        loop {
            let state = token.read()?;
            let Some(host) = state.host().filter(|host| *host != onequeue_exec::host_name()) else {
                return Ok(None);
            };
            match (&state, &mut waiting) {
                (_, Some((asked, waited))) if *asked == state && *waited >= TAKEOVER => {
                    token.change(&state, &TokenState::Free)?;
                }
                (_, Some((asked, waited))) if *asked == state => {
                    sleep(LOOK_EVERY).await;
                    *waited += LOOK_EVERY;
                }
                (_, Some(_)) => return Ok(Some(host.to_owned())),
                (TokenState::Held { .. }, None) => {
                    let asked = TokenState::asking(host);
                    waiting = token.change(&state, &asked)?.then_some((asked, Duration::ZERO));
                }
                (_, None) => waiting = Some((state.clone(), Duration::ZERO)),
            }
        }
    };
    ask.await.map_err(|error| unusable(paths, error))
}

/// Links to the daemon on `host`, if it has opened its port.
pub async fn dial(paths: &Paths, host: &str) -> Result<Link, DialError> {
    let dialer = || {
        // Listing the directory makes NFS forget that the file was missing, or was another.
        std::fs::read_dir(&paths.state)?.next();
        let contact: Contact = serde_json::from_slice(&std::fs::read(paths.contact())?)?;
        if contact.host != host {
            return Err(io::Error::other("it is another host's"));
        }
        Dialer::new(&contact.credentials, &contact.credentials.certificate, contact.addresses)
    };
    let unread = |error| {
        DialError::Unreached(format!("{} cannot be used: {error}", paths.contact().display()))
    };
    let greeting = Greeting {
        host: onequeue_exec::host_name(),
        user: Some(User::Own),
        address: None,
        portal: None,
    };
    dialer().map_err(unread)?.dial(&greeting).await
}

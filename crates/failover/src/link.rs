//! A connection to a daemon from a host that it trusts to say who its users are.
//!
//! It is TLS, in which each side shows a self-signed certificate that the other knows from the ledger
//! or the state directory. The sender then says in one line of JSON whose requests will follow, and
//! the daemon answers in one line. The rest is HTTP. Versions differ during an upgrade, so these lines
//! may only gain optional fields.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::select_ok;
use onequeue_model::Problem;
use onequeue_portal::standby::PortAddress;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName,
};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, client};

/// Every certificate has this name, since it is the certificate itself that is known.
const NAME: &str = "onequeue";
const MAX_LINE_BYTES: u64 = 4096;
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

pub type Link = BufReader<client::TlsStream<TcpStream>>;

/// A private key and its certificate, each as DER in base64. Each run of a daemon makes its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub certificate: String,
    key: String,
}

fn decode(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).unwrap_or_default()
}

fn trusting<'a>(certificates: impl IntoIterator<Item = &'a str>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.into_iter().map(|text| decode(text).into()));
    store
}

impl Credentials {
    pub fn new() -> io::Result<Self> {
        let made =
            rcgen::generate_simple_self_signed([NAME.to_owned()]).map_err(io::Error::other)?;
        Ok(Self {
            certificate: BASE64_STANDARD.encode(made.cert.der()),
            key: BASE64_STANDARD.encode(made.signing_key.serialize_der()),
        })
    }

    fn chain_and_key(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![decode(&self.certificate).into()], PrivatePkcs8KeyDer::from(decode(&self.key)).into())
    }

    /// Admits only the holders of these certificates' keys.
    pub fn acceptor<'a>(
        &self,
        trusted: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<TlsAcceptor> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(
            trusting(trusted).into(),
            Arc::clone(&provider),
        );
        let verifier = verifier.clear_root_hint_subjects().build().map_err(io::Error::other)?;
        let (chain, key) = self.chain_and_key();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
            });
        Ok(Arc::new(config.map_err(io::Error::other)?).into())
    }
}

/// A user of the sender's host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum User {
    /// The user that the sender itself runs as. A system user's uid can differ from host to host.
    Own,
    Other {
        uid: u32,
        name: Option<String>,
    },
}

/// Whose requests a link carries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub host: String,
    /// Present for a Unix socket, and for a TCP connection from the sender's own host.
    pub user: Option<User>,
    /// The client's address, if it came over TCP.
    pub address: Option<SocketAddr>,
    /// Present if the client came to the portal.
    pub portal: Option<PortAddress>,
}

pub(crate) async fn write_line(
    stream: &mut (impl AsyncWrite + Unpin),
    value: &impl Serialize,
) -> io::Result<()> {
    stream.write_all((serde_json::to_string(value)? + "\n").as_bytes()).await?;
    stream.flush().await
}

pub(crate) async fn read_line<T: DeserializeOwned>(
    stream: &mut BufReader<impl AsyncRead + Unpin>,
) -> io::Result<T> {
    let mut line = String::new();
    stream.take(MAX_LINE_BYTES).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

/// Listens at `address`, or on a free port of all addresses. Also returns the addresses to dial.
pub async fn listen(address: Option<SocketAddr>) -> io::Result<(TcpListener, Vec<SocketAddr>)> {
    let listener = match address {
        Some(address) => TcpListener::bind(address).await?,
        None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).await {
            Ok(listener) => listener,
            // Not every host has IPv6.
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        },
    };
    let bound = listener.local_addr()?;
    if !bound.ip().is_unspecified() {
        return Ok((listener, vec![bound]));
    }
    let own = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v6 = address.as_sockaddr_in6().map(|address| address.ip());
        let v6 =
            v6.filter(|ip| bound.is_ipv6() && !ip.is_unicast_link_local() && !ip.is_loopback());
        address.as_sockaddr_in().map(|address| IpAddr::from(address.ip())).or(v6.map(IpAddr::from))
    });
    Ok((listener, own.map(|ip| SocketAddr::new(ip, bound.port())).collect()))
}

/// Why a link could not be made. Nothing has then been sent.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("{0}")]
    Unreached(String),
    #[error("{0}")]
    Refused(Problem),
}

/// Makes links to one daemon.
pub struct Dialer {
    connector: TlsConnector,
    addresses: Vec<SocketAddr>,
    /// The address that worked last.
    known: Mutex<Option<SocketAddr>>,
}

impl Dialer {
    pub fn new(
        own: &Credentials,
        certificate: &str,
        addresses: Vec<SocketAddr>,
    ) -> io::Result<Self> {
        let (chain, key) = own.chain_and_key();
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_root_certificates(trusting([certificate]))
                    .with_client_auth_cert(chain, key)
            });
        let connector = Arc::new(config.map_err(io::Error::other)?).into();
        Ok(Self { connector, addresses, known: Mutex::default() })
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<(SocketAddr, Link)> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let name = ServerName::try_from(NAME).map_err(io::Error::other)?;
        Ok((address, BufReader::new(self.connector.connect(name, stream).await?)))
    }

    /// Tries all of the daemon's addresses at once, since nobody knows which of them has a route.
    pub async fn dial(&self, greeting: &Greeting) -> Result<Link, DialError> {
        let addresses =
            self.known.lock().map_or_else(|| self.addresses.clone(), |known| vec![known]);
        let greet = async {
            if addresses.is_empty() {
                return Err(io::Error::other("it has no address"));
            }
            let tries = addresses.iter().map(|address| Box::pin(self.connect(*address)));
            let (address, mut link) = select_ok(tries).await?.0;
            write_line(&mut link, greeting).await?;
            let refusal: Option<Problem> = read_line(&mut link).await?;
            Ok((address, refusal.map_or(Ok(link), Err)))
        };
        let greeted = timeout(DIAL_TIMEOUT, greet)
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        *self.known.lock() = greeted.as_ref().ok().map(|(address, _)| *address);
        let port = self.addresses.first().map_or(0, SocketAddr::port);
        let unreached =
            |error| DialError::Unreached(format!("its port {port} cannot be reached: {error}"));
        greeted.map_err(unreached)?.1.map_err(DialError::Refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether a link is made between a daemon and a sender that trust these certificates.
    async fn links(
        daemon: (&Credentials, &Credentials),
        sender: (&Credentials, &Credentials),
    ) -> bool {
        let (listener, addresses) = listen("127.0.0.1:0".parse().ok()).await.unwrap();
        let acceptor = daemon.0.acceptor([&*daemon.0.certificate, &*daemon.1.certificate]).unwrap();
        tokio::spawn(async move {
            let mut link = BufReader::new(acceptor.accept(listener.accept().await?.0).await?);
            read_line::<Greeting>(&mut link).await?;
            write_line(&mut link, &None::<Problem>).await
        });
        let greeting = Greeting { host: "b".into(), user: None, address: None, portal: None };
        Dialer::new(sender.0, &sender.1.certificate, addresses)
            .unwrap()
            .dial(&greeting)
            .await
            .is_ok()
    }

    #[tokio::test]
    async fn each_side_needs_the_key_of_a_certificate_that_the_other_knows() {
        let [daemon, sender, stranger] = [(); 3].map(|()| Credentials::new().unwrap());
        assert!(links((&daemon, &sender), (&sender, &daemon)).await);
        assert!(!links((&daemon, &sender), (&stranger, &daemon)).await);
        assert!(!links((&stranger, &sender), (&sender, &daemon)).await);
    }
}

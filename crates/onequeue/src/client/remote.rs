//! Connects to a site's daemon from another host: over TLS, with an API token or a MUNGE
//! credential.

use std::io::ErrorKind;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper::Uri;
use hyper::header::HeaderValue;
use onequeue_model::Problem;
use onequeue_model::text::last_words;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::autostart::{self, Stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const URL_VARIABLE: &str = "$ONEQUEUE_URL";
/// The head start that each address gets over the next.
const HEAD_START: Duration = Duration::from_millis(300);
/// While a request waits, its daemon must complete a handshake within this time, again and again.
const PROBE_TIME: Duration = Duration::from_secs(4);
const RELAY_BYTES: usize = 64 << 10;

#[derive(Clone)]
struct Address {
    name: ServerName<'static>,
    port: u16,
    connector: TlsConnector,
}

/// The daemons that `ONEQUEUE_URL` names, any of which will do.
pub struct RemoteDaemon {
    addresses: Vec<Address>,
    /// The place of the address that is tried first.
    first: AtomicUsize,
}

/// Why an address cannot be used. No waiting mends a certificate.
enum Failure {
    Unreached(String),
    Untrusted(String),
}

impl Address {
    async fn connect(&self) -> Result<TlsStream<TcpStream>, Failure> {
        let host = self.name.to_str();
        let connect = async {
            let stream = TcpStream::connect((&*host, self.port)).await?;
            stream.set_nodelay(true)?;
            self.connector.connect(self.name.clone(), stream).await
        };
        let connected = timeout(CONNECT_TIMEOUT, connect).await;
        connected.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())).map_err(|error| {
            match error.kind() {
                ErrorKind::InvalidData => {
                    Failure::Untrusted(format!("there is no trusted connection to {host}: {error}"))
                }
                _ => Failure::Unreached(format!(
                    "the site's daemon at {host}:{} cannot be reached: {error}",
                    self.port
                )),
            }
        })
    }

    /// Returns once the daemon is frozen or cut off, which closes none of its connections.
    async fn falls_silent(&self) {
        loop {
            sleep(PROBE_TIME).await;
            if timeout(PROBE_TIME, self.connect()).await.is_err() {
                return;
            }
        }
    }

    /// Returns a connection that closes when its daemon falls silent.
    fn watch(self, mut stream: TlsStream<TcpStream>) -> DuplexStream {
        let (near, mut far) = duplex(RELAY_BYTES);
        tokio::spawn(async move {
            tokio::select! {
                _ = copy_bidirectional(&mut stream, &mut far) => {}
                () = self.falls_silent() => {}
            }
        });
        near
    }
}

/// Returns an environment variable's trimmed value, or `None` if the variable is unset or blank.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn trusted_authorities() -> Result<RootCertStore, Problem> {
    let certificates = match variable("ONEQUEUE_CA") {
        Some(file) => {
            CertificateDer::pem_file_iter(&file).and_then(Iterator::collect).map_err(|error| {
                Problem::new(format!("{file} cannot be read: {error}"), "name a PEM file")
                    .at("$ONEQUEUE_CA")
            })?
        }
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Ok(store)
}

impl RemoteDaemon {
    /// Returns `None` unless `ONEQUEUE_URL` is set.
    pub fn from_environment() -> Result<Option<Self>, Problem> {
        let Some(urls) = variable("ONEQUEUE_URL") else { return Ok(None) };
        let host_and_port = |uri: Uri| {
            let name =
                ServerName::try_from(uri.host()?.trim_matches(['[', ']']).to_owned()).ok()?;
            (uri.scheme_str() == Some("https") && uri.path() == "/")
                .then(|| (name, uri.port_u16().unwrap_or(443)))
        };
        let invalid = |url: &str| {
            let hint = "write it as https://HOST:PORT, with commas between several";
            Problem::new(format!("'{url:.80}' is not a daemon's address"), hint).at(URL_VARIABLE)
        };
        let parse =
            |url: &str| url.parse().ok().and_then(host_and_port).ok_or_else(|| invalid(url));
        let listed =
            urls.split(|c: char| c == ',' || c.is_whitespace()).filter(|url| !url.is_empty());
        let places = listed.map(parse).collect::<Result<Vec<_>, _>>()?;
        if places.is_empty() {
            return Err(invalid(&urls));
        }
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let builder =
            builder.map_err(|error| Problem::new(error, "use another build of Onequeue"))?;
        let tls = builder.with_root_certificates(trusted_authorities()?).with_no_client_auth();
        let connector = TlsConnector::from(Arc::new(tls));
        let address = |(name, port)| Address { name, port, connector: connector.clone() };
        Ok(Some(Self { addresses: places.into_iter().map(address).collect(), first: 0.into() }))
    }

    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    /// Makes the next connection try the other daemons first.
    pub fn pass_over(&self) {
        self.first.fetch_add(1, Ordering::Relaxed);
    }

    async fn connect_to_any(&self) -> Result<Box<dyn Stream>, Vec<Failure>> {
        let order =
            self.addresses.iter().enumerate().cycle().skip(self.first.load(Ordering::Relaxed));
        let start = |(turn, (place, address)): (u32, (usize, &Address))| {
            let address = address.clone();
            async move {
                if turn > 0 {
                    sleep(HEAD_START * turn).await;
                }
                address.connect().await.map(|stream| (place, address, stream))
            }
        };
        let mut tries: JoinSet<_> = (0..).zip(order.take(self.count())).map(start).collect();
        let mut failures = Vec::new();
        while let Some(Ok(tried)) = tries.join_next().await {
            match tried {
                Ok((_, _, stream)) if self.count() == 1 => return Ok(Box::new(stream)),
                Ok((place, address, stream)) => {
                    self.first.store(place, Ordering::Relaxed);
                    return Ok(Box::new(address.watch(stream)));
                }
                Err(failure) => failures.push(failure),
            }
        }
        Err(failures)
    }

    /// Connects to one of the daemons. Retries for a multiple of `grace`, in case it is being
    /// restarted.
    pub async fn connect(&self, grace: Duration) -> Result<Box<dyn Stream>, Problem> {
        let deadline = Instant::now() + autostart::SITE_GRACE_PERIODS * grace;
        loop {
            let failures = match self.connect_to_any().await {
                Ok(stream) => return Ok(stream),
                Err(failures) => failures,
            };
            let mut problem = autostart::site_is_down().at(URL_VARIABLE);
            if failures.iter().any(|failure| matches!(failure, Failure::Untrusted(_))) {
                problem.hint = "set ONEQUEUE_CA to the PEM file of the certificate authority that signed the daemon's certificate; the daemon's certificate must name this host, and must not itself be a CA certificate".to_owned();
            } else if Instant::now() < deadline {
                sleep(Duration::from_millis(200)).await;
                continue;
            }
            let whys =
                failures.into_iter().map(|(Failure::Unreached(why) | Failure::Untrusted(why))| why);
            return Err(Problem { message: whys.collect::<Vec<_>>().join("; "), ..problem });
        }
    }
}

/// Returns the `Authorization` header for one request. A MUNGE credential is valid only once, so
/// the header cannot be reused.
pub async fn authorization(payload: &str) -> Result<HeaderValue, Problem> {
    let (header, place) = match variable("ONEQUEUE_TOKEN") {
        Some(token) => (format!("Bearer {token}"), "$ONEQUEUE_TOKEN"),
        None => (format!("Munge {}", munge(payload).await?), "munge"),
    };
    let malformed = |_| {
        Problem::new(
            "this is not a credential",
            "set ONEQUEUE_TOKEN to the token as it was printed",
        )
        .at(place)
    };
    header.try_into().map_err(malformed)
}

async fn munge(payload: &str) -> Result<String, Problem> {
    let mut command = Command::new("munge");
    command.args(["--ttl=60", "--string", payload]).stdin(Stdio::null()).kill_on_drop(true);
    command.args(variable("ONEQUEUE_MUNGE_SOCKET").map(|socket| format!("--socket={socket}")));
    let reason = match timeout(CONNECT_TIMEOUT, command.output())
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
    {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        Ok(failed) => last_words(&String::from_utf8_lossy(&failed.stderr)),
        Err(error) => format!("munge cannot be run: {error}"),
    };
    let hint = "set ONEQUEUE_TOKEN to one from 'onequeue tokens create' on the daemon's host";
    Err(Problem::new(format!("there is no token, and no MUNGE credential: {reason}"), hint))
}

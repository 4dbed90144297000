//! Connects to a site's daemon from another host: over TLS, with an API token or a MUNGE
//! credential.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use hyper::header::HeaderValue;
use onequeue_model::Problem;
use onequeue_model::text::last_words;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::autostart;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const URL_VARIABLE: &str = "$ONEQUEUE_URL";

/// The daemon that `ONEQUEUE_URL` names.
pub struct RemoteDaemon {
    name: ServerName<'static>,
    port: u16,
    connector: TlsConnector,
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
        let Some(url) = variable("ONEQUEUE_URL") else { return Ok(None) };
        let host_and_port = |uri: Uri| {
            let name =
                ServerName::try_from(uri.host()?.trim_matches(['[', ']']).to_owned()).ok()?;
            (uri.scheme_str() == Some("https") && uri.path() == "/")
                .then(|| (name, uri.port_u16().unwrap_or(443)))
        };
        let invalid = || {
            Problem::new(
                format!("'{url:.80}' is not a daemon's address"),
                "write it as https://HOST:PORT",
            )
            .at(URL_VARIABLE)
        };
        let (name, port) = url.parse().ok().and_then(host_and_port).ok_or_else(invalid)?;
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let builder =
            builder.map_err(|error| Problem::new(error, "use another build of Onequeue"))?;
        let tls = builder.with_root_certificates(trusted_authorities()?).with_no_client_auth();
        Ok(Some(Self { name, port, connector: Arc::new(tls).into() }))
    }

    /// Connects to the daemon. Retries for a multiple of `grace`, in case the daemon is being
    /// restarted.
    pub async fn connect(&self, grace: Duration) -> Result<TlsStream<TcpStream>, Problem> {
        let host = self.name.to_str();
        let deadline = Instant::now() + autostart::SITE_GRACE_PERIODS * grace;
        let stream = loop {
            let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect((&*host, self.port))).await;
            match connected.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(stream) => break stream,
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(200)).await,
                Err(error) => {
                    let message = format!(
                        "the site's daemon at {host}:{} cannot be reached: {error}",
                        self.port
                    );
                    return Err(Problem { message, ..autostart::site_is_down() }.at(URL_VARIABLE));
                }
            }
        };
        let _ = stream.set_nodelay(true);
        let handshake =
            timeout(CONNECT_TIMEOUT, self.connector.connect(self.name.clone(), stream)).await;
        handshake.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            let hint = "set ONEQUEUE_CA to the PEM file of the certificate authority that signed the daemon's certificate; the daemon's certificate must name this host, and must not itself be a CA certificate";
            Problem::new(format!("there is no trusted connection to {host}: {error}"), hint).at(URL_VARIABLE)
        })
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

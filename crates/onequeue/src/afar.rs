//! Reaches a site's daemon from another host: over TLS, with a token or a MUNGE credential.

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

use crate::launcher;

const CONNECT_WAIT: Duration = Duration::from_secs(10);
const URL: &str = "$ONEQUEUE_URL";

pub struct Afar {
    name: ServerName<'static>,
    port: u16,
    connector: TlsConnector,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn authorities() -> Result<RootCertStore, Problem> {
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

impl Afar {
    /// Gives nothing unless `ONEQUEUE_URL` is set.
    pub fn from_environment() -> Result<Option<Self>, Problem> {
        let Some(url) = variable("ONEQUEUE_URL") else { return Ok(None) };
        let place = |uri: Uri| {
            let name =
                ServerName::try_from(uri.host()?.trim_matches(['[', ']']).to_owned()).ok()?;
            (uri.scheme_str() == Some("https") && uri.path() == "/")
                .then(|| (name, uri.port_u16().unwrap_or(443)))
        };
        let wrong = || {
            Problem::new(
                format!("'{url:.80}' is not a daemon's address"),
                "write it as https://HOST:PORT",
            )
            .at(URL)
        };
        let (name, port) = url.parse().ok().and_then(place).ok_or_else(wrong)?;
        let versions = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let versions =
            versions.map_err(|error| Problem::new(error, "use another build of Onequeue"))?;
        let tls = versions.with_root_certificates(authorities()?).with_no_client_auth();
        Ok(Some(Self { name, port, connector: Arc::new(tls).into() }))
    }

    /// Keeps trying for some multiple of the `grace`, for a daemon that is being restarted.
    pub async fn connect(&self, grace: Duration) -> Result<TlsStream<TcpStream>, Problem> {
        let (host, deadline) =
            (self.name.to_str(), Instant::now() + launcher::SITE_PATIENCE * grace);
        let stream = loop {
            let reached = timeout(CONNECT_WAIT, TcpStream::connect((&*host, self.port))).await;
            match reached.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => break stream,
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(200)).await,
                Err(error) => {
                    let message = format!(
                        "the site's daemon at {host}:{} cannot be reached: {error}",
                        self.port
                    );
                    return Err(Problem { message, ..launcher::site_is_down() }.at(URL));
                }
            }
        };
        let _ = stream.set_nodelay(true);
        let secured =
            timeout(CONNECT_WAIT, self.connector.connect(self.name.clone(), stream)).await;
        secured.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            let hint = "set ONEQUEUE_CA to the file of the authority that signed its certificate, which must name this host and not be an authority's own";
            Problem::new(format!("there is no trusted connection to {host}: {error}"), hint).at(URL)
        })
    }
}

/// The `Authorization` header for one request. A MUNGE credential is good for no second.
pub async fn authorization(payload: &str) -> Result<HeaderValue, Problem> {
    let (header, place) = match variable("ONEQUEUE_TOKEN") {
        Some(token) => (format!("Bearer {token}"), "$ONEQUEUE_TOKEN"),
        None => (format!("Munge {}", munge(payload).await?), "munge"),
    };
    let garbled = |_| {
        Problem::new(
            "this is not a credential",
            "set ONEQUEUE_TOKEN to the token as it was printed",
        )
        .at(place)
    };
    header.try_into().map_err(garbled)
}

async fn munge(payload: &str) -> Result<String, Problem> {
    let mut command = Command::new("munge");
    command.args(["--ttl=60", "--string", payload]).stdin(Stdio::null()).kill_on_drop(true);
    command.args(variable("ONEQUEUE_MUNGE_SOCKET").map(|socket| format!("--socket={socket}")));
    let why =
        match timeout(CONNECT_WAIT, command.output()).await.unwrap_or_else(|late| Err(late.into()))
        {
            Ok(made) if made.status.success() => {
                return Ok(String::from_utf8_lossy(&made.stdout).trim().to_owned());
            }
            Ok(failed) => last_words(&String::from_utf8_lossy(&failed.stderr)),
            Err(error) => format!("munge cannot be run: {error}"),
        };
    let hint = "set ONEQUEUE_TOKEN to one from 'onequeue tokens create' on the daemon's host";
    Err(Problem::new(format!("there is no token, and no MUNGE credential: {why}"), hint))
}

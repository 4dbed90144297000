//! TLS listeners and their certificates.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use onequeue_config::Api;
use onequeue_model::Problem;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub struct TlsListener {
    pub listener: TcpListener,
    pub acceptor: TlsAcceptor,
}

/// Loads a certificate and its key. `section` is the section of the settings that names them, for
/// use in error messages.
pub fn acceptor(section: &str, certificate: &Path, key: &Path) -> Result<TlsAcceptor, Problem> {
    let unusable = |file: &Path, error: &dyn std::fmt::Display| {
        let hint = format!(
            "'{section}' needs a certificate and its key, as PEM files that the daemon can read"
        );
        Problem::new(format!("this file cannot be used for TLS: {error}"), hint).at(file.display())
    };
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unusable(certificate, &error))?;
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
    let versions = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let tls = versions
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key));
    Ok(Arc::new(tls.map_err(|error| unusable(certificate, &error))?).into())
}

pub fn cannot_listen(section: &str, address: SocketAddr, error: &std::io::Error) -> Problem {
    let hint =
        format!("give '{section}.listen' a free port from 1024 up, on an address of this host");
    Problem::new(format!("the daemon cannot listen on {address}: {error}"), hint)
}

impl TlsListener {
    /// Binds the API's port. Relative paths in `api` are resolved against the `config` directory.
    pub async fn open(api: &Api, config: &Path) -> Result<Self, Problem> {
        let acceptor = acceptor("api", &config.join(&api.certificate), &config.join(&api.key))?;
        let bound = TcpListener::bind(api.listen).await;
        let listener = bound.map_err(|error| cannot_listen("api", api.listen, &error))?;
        Ok(Self { listener, acceptor })
    }
}

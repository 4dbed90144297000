//! Where a ledger's database is, and how a connection to it is secured.

use std::error::Error;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{getegid, geteuid};
use onequeue_model::Problem;
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::describe;
use crate::{LedgerError, Result};

const DEFAULT_PORT: u16 = 5432;
/// The time that each server gets to accept a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Either side gives a connection up when the other has not acknowledged anything for this long.
const SILENCE: Duration = Duration::from_secs(20);

/// A commit counts only once it is on disk, whatever the server's default is. Every query has an
/// index, which a plan that was made while its table was empty would not use.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') IN ('off', 'local');
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off;
    SET jit = off;
    SET statement_timeout = 0;
    SET tcp_keepalives_idle = 10;
    SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 5";

#[derive(Clone, Debug)]
pub struct Address {
    /// One for each host of the URL.
    servers: Vec<Config>,
    authorities: Option<PathBuf>,
    password_file: Option<PathBuf>,
}

fn invalid(message: impl std::fmt::Display, hint: &str) -> Problem {
    Problem::new(format!("'ledger.url' {message}"), hint).at("onequeue.yml")
}

const FORM: &str = "write it as postgres://USER@HOST:PORT/DATABASE";

fn name_of(server: &Config) -> String {
    let port = server.get_ports().first().unwrap_or(&DEFAULT_PORT);
    match server.get_hosts().first() {
        Some(Host::Tcp(host)) => format!("{host}:{port}"),
        Some(Host::Unix(directory)) => format!("{}:{port}", directory.display()),
        None => String::new(),
    }
}

/// Whether the error is about the user, the database or the certificate, which waiting does not mend.
fn is_refusal(error: &tokio_postgres::Error) -> bool {
    let of_stream = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    match (error.code(), of_stream) {
        (Some(state), _) => ["28", "3D", "42"].iter().any(|class| state.code().starts_with(class)),
        // This is how TLS reports a certificate that it does not accept.
        (_, Some(cause)) => cause.kind() == io::ErrorKind::InvalidData,
        // The server has no TLS, or asks for a password that there is none for.
        (None, None) => !error.is_closed(),
    }
}

impl Address {
    /// Takes a URL of libpq's. Relative paths start at the directory `config`.
    ///
    /// Whoever can pose as the server can run jobs as any user. So a TCP connection always checks the
    /// server's certificate and name, unless the URL has `sslmode=disable`.
    pub fn new(
        url: &str,
        password_file: Option<&Path>,
        config: &Path,
    ) -> std::result::Result<Self, Problem> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(invalid("is not a PostgreSQL URL", FORM));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut tls, mut authorities, mut others) = (SslMode::Require, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=').unwrap_or_default() {
                ("sslmode", "disable") => tls = SslMode::Disable,
                ("sslmode", "require" | "verify-ca" | "verify-full")
                | ("sslrootcert", "system") => {}
                ("sslmode", mode) => {
                    let hint = "leave it out for verified TLS, or use sslmode=disable";
                    return Err(invalid(format_args!("cannot have sslmode={mode:.20}"), hint));
                }
                ("sslrootcert", file) => {
                    authorities = Some(config.join(&*percent_decode_str(file).decode_utf8_lossy()));
                }
                (
                    "host"
                    | "port"
                    | "user"
                    | "dbname"
                    | "password"
                    | "options"
                    | "target_session_attrs",
                    _,
                ) => {
                    others.push(parameter);
                }
                _ => {
                    let name = parameter.split('=').next().unwrap_or_default();
                    let hint = "the parameters are host, port, user, dbname, options, sslmode and sslrootcert";
                    return Err(invalid(
                        format_args!("cannot have the parameter '{name:.40}'"),
                        hint,
                    ));
                }
            }
        }
        let all = format!("{base}?{}", others.join("&")).parse::<Config>();
        let all = all
            .map_err(|error| invalid(format_args!("cannot be read: {}", describe(&error)), FORM))?;
        if all.get_password().is_some() {
            let hint =
                "every user can read onequeue.yml, so put the password in 'ledger.password_file'";
            return Err(invalid("must not contain a password", hint));
        }
        let server = |(index, host): (usize, &Host)| {
            let mut server = Config::new();
            match host {
                Host::Tcp(name) => server.host(name).ssl_mode(tls),
                Host::Unix(directory) => server.host_path(directory).ssl_mode(SslMode::Disable),
            };
            let ports = all.get_ports();
            server.port(*ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT));
            all.get_user().map(|user| server.user(user));
            all.get_dbname().map(|name| server.dbname(name));
            all.get_options().map(|options| server.options(options));
            server.target_session_attrs(TargetSessionAttrs::ReadWrite);
            server
                .tcp_user_timeout(SILENCE)
                .keepalives_idle(SILENCE / 2)
                .keepalives_interval(SILENCE / 10);
            server
        };
        let servers: Vec<Config> = all.get_hosts().iter().enumerate().map(server).collect();
        if servers.is_empty() {
            return Err(invalid("names no host", "for a Unix socket, add ?host=/run/postgresql"));
        }
        Ok(Self {
            servers,
            authorities,
            password_file: password_file.map(|file| config.join(file)),
        })
    }

    /// The file is read for each connection, so a new password needs no restart.
    fn password(&self) -> std::result::Result<Option<String>, String> {
        let Some(file) = &self.password_file else { return Ok(None) };
        let unusable = |why: &dyn std::fmt::Display| format!("{}: {why}", file.display());
        let text = std::fs::read_to_string(file).map_err(|error| unusable(&error))?;
        // The daemon's own group has no other members. Root takes backups with the daemon's file.
        let is_own_group = |gid| gid == getegid().as_raw() || geteuid().is_root();
        if file.metadata().is_ok_and(|file| {
            file.mode() & if is_own_group(file.gid()) { 0o007 } else { 0o077 } != 0
        }) {
            return Err(unusable(
                &"other users have access to it, so give it to the daemon's user with mode 600",
            ));
        }
        match text.trim_start_matches('\u{feff}').trim().lines().collect::<Vec<_>>()[..] {
            [password] => Ok(Some(password.to_owned())),
            _ => Err(unusable(&"it must have one line, which is the password")),
        }
    }

    fn tls(&self) -> std::result::Result<MakeRustlsConnect, String> {
        let mut roots = RootCertStore::empty();
        if let Some(file) = &self.authorities {
            let read = CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
            roots.add_parsable_certificates(
                read.map_err(|error| format!("{}: {error}", file.display()))?,
            );
            if roots.is_empty() {
                return Err(format!("{}: it has no certificate", file.display()));
            }
        } else if self.servers.iter().any(|server| server.get_ssl_mode() != SslMode::Disable) {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        Ok(MakeRustlsConnect::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }

    /// Checks the files that a connection needs, which no waiting would repair.
    pub fn check(&self) -> std::result::Result<(), Problem> {
        let hint =
            "the daemon's user must be able to read the files that the section 'ledger' names";
        self.password().and(self.tls()).map(drop).map_err(|why| Problem::new(why, hint))
    }

    /// Connects to the first server that takes writes. The server shows the session as `name`.
    pub(crate) async fn connect(&self, name: &str) -> Result<Client> {
        let password = self.password().map_err(LedgerError::Disconnected)?;
        let tls = self.tls().map_err(LedgerError::Disconnected)?;
        let (mut failures, mut is_refused) = (Vec::new(), true);
        for server in &self.servers {
            let mut server = server.clone();
            password.as_ref().map(|password| server.password(password));
            let connect = async {
                let (client, connection) =
                    server.application_name(name).connect(tls.clone()).await?;
                tokio::spawn(connection);
                client.batch_execute(SESSION).await.map(|()| client)
            };
            let why = match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
                Ok(Ok(client)) => return Ok(client),
                Ok(Err(error)) => Some(error),
                Err(_) => None,
            };
            is_refused &= why.as_ref().is_some_and(is_refusal);
            let silent = || format!("no answer in {} s", CONNECT_TIMEOUT.as_secs());
            let why = why.as_ref().map_or_else(silent, describe);
            failures.push(format!("{}: {why}", name_of(&server)));
        }
        let why = failures.join("; ");
        Err(if is_refused { LedgerError::Refused(why) } else { LedgerError::Disconnected(why) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> std::result::Result<Address, String> {
        Address::new(url, None, Path::new("/etc/onequeue")).map_err(|problem| problem.message)
    }

    #[test]
    fn each_host_gets_its_port_and_verified_tls_unless_that_is_switched_off() {
        let servers = |url| {
            let describe =
                |server: &Config| (name_of(server), server.get_ssl_mode() == SslMode::Require);
            parse(url).unwrap().servers.iter().map(describe).collect::<Vec<_>>()
        };
        assert_eq!(
            servers("postgres://u@a,b:6000/d"),
            [("a:5432".into(), true), ("b:6000".into(), true)]
        );
        assert_eq!(
            servers("postgresql://localhost/d?sslmode=require"),
            [("localhost:5432".into(), true)]
        );
        assert_eq!(servers("postgres://a/d?sslmode=disable"), [("a:5432".into(), false)]);
        assert_eq!(servers("postgres:///d?host=/run/pg&port=7"), [("/run/pg:7".into(), false)]);
        let authorities = parse("postgres://a/d?sslrootcert=my%20ca.pem").unwrap().authorities;
        assert_eq!(authorities.unwrap(), Path::new("/etc/onequeue/my ca.pem"));
    }

    #[test]
    fn url_that_is_unsafe_or_unclear_is_refused_without_its_password() {
        for (url, cause) in [
            ("postgres://u:secret@a/d", "must not contain a password"),
            ("postgres://a/d?password=secret", "must not contain a password"),
            ("postgres://a/d?sslpassword=secret", "the parameter 'sslpassword'"),
            ("postgres://a/d?sslmode=prefer", "sslmode=prefer"),
            ("postgres:///d", "names no host"),
            ("postgres://u:secret@a:port/d", "cannot be read"),
            ("mysql://u:secret@a/d", "is not a PostgreSQL URL"),
        ] {
            let message = parse(url).unwrap_err();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}

//! The API's client: how a request reaches the daemon, and when the request is retried.

pub mod remote;
mod routes;

use std::fmt::Display;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use onequeue_api::{Failure, IDEMPOTENCY_KEY, NOT_FORWARDED, Status, munge_payload};
use onequeue_config::Paths;
use onequeue_model::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};

use self::remote::RemoteDaemon;
use crate::{autostart, terminal};

/// No request takes this long, so only a frozen daemon reaches the timeout.
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a request waits for a daemon that is restarting, before the client starts a new daemon.
const RESTART_GRACE: Duration = Duration::from_secs(2);
const TRIES: usize = 4;

pub struct Client {
    paths: Paths,
    /// The daemon on another host, if requests go there instead of to the local socket.
    remote: Option<RemoteDaemon>,
    pub status: Option<Status>,
}

/// Why a request got no reply. The daemon may still have carried out the request.
#[derive(Debug, thiserror::Error)]
pub enum NoReply {
    #[error("the daemon went away: {0}")]
    Broken(#[from] hyper::Error),
    #[error("the daemon was replaced by one on another host")]
    Moved,
    #[error("the daemon has not answered in {} s", REPLY_TIMEOUT.as_secs())]
    Frozen,
}

/// Sends one request on a new connection, and reads the whole reply.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Response<Bytes>, NoReply> {
    // A backup's duration grows with the ledger, so it gets no timeout.
    let timeout =
        if request.uri().path().ends_with("/backups") { Duration::MAX } else { REPLY_TIMEOUT };
    let round_trip = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    };
    tokio::time::timeout(timeout, round_trip).await.map_err(|_| NoReply::Frozen)?
}

/// Builds a POST if there is a `body`, and otherwise a GET.
pub fn request(
    route: &str,
    body: Option<&impl Serialize>,
    idempotency_key: Option<&str>,
) -> Result<Request<Full<Bytes>>, Problem> {
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let mut request = Request::builder().method(method).uri(format!("/api/v1/{route}"));
    request = request.header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
    if let Some(idempotency_key) = idempotency_key {
        request = request.header(IDEMPOTENCY_KEY, idempotency_key);
    }
    let body = body.and_then(|body| serde_json::to_vec(body).ok()).unwrap_or_default();
    request.body(body.into()).map_err(|error| {
        Problem::new(format!("the request cannot be made: {error}"), "check the arguments")
    })
}

pub fn decode<T: DeserializeOwned>(reply: &Response<Bytes>) -> Result<T, Problem> {
    serde_json::from_slice(reply.body()).map_err(|error| {
        let message = format!("the daemon's answer ({}) cannot be read: {error}", reply.status());
        Problem::new(message, "run 'onequeue stop', so that this version's daemon starts")
    })
}

/// Why a request failed, which tells whether it can have had an effect.
#[derive(Clone, Debug)]
pub enum ClientError {
    /// No daemon was reached at any try, so nothing was sent.
    Unreached(Problem),
    /// The request was sent and got no reply. A daemon may have carried it out.
    Unanswered(Problem),
    /// Anything else, such as a daemon's refusal or a credential that cannot be had.
    Failed(Problem),
}

impl ClientError {
    pub fn problem(&self) -> &Problem {
        let (Self::Unreached(problem) | Self::Unanswered(problem) | Self::Failed(problem)) = self;
        problem
    }
}

impl From<Problem> for ClientError {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

impl From<ClientError> for Problem {
    fn from(error: ClientError) -> Self {
        error.problem().clone()
    }
}

/// Describes a request that was sent to the daemon and got no reply.
fn outcome_unknown(cause: impl Display) -> Problem {
    Problem::new(
        format!("the request got no answer: {cause}"),
        "the request may have been carried out, so check 'onequeue jobs' before you repeat it",
    )
}

/// Returns a request's error, given that of a last try which reached no leader.
fn last_failure(
    error: ClientError,
    tried: usize,
    was_reached: bool,
    is_change: bool,
) -> ClientError {
    match error {
        // An earlier try may have been carried out.
        error if tried > 1 && is_change => {
            ClientError::Unanswered(outcome_unknown(error.problem()))
        }
        error if tried > 1 => ClientError::Unanswered(error.into()),
        error if was_reached => ClientError::Failed(error.into()),
        error => error,
    }
}

impl Client {
    /// Creates a client without contacting the daemon.
    pub fn unchecked(paths: Paths) -> Result<Self, Problem> {
        Ok(Self { paths, remote: RemoteDaemon::from_environment()?, status: None })
    }

    /// Creates a client and warns about any problem of the daemon, such as an invalid edit of its
    /// configuration.
    pub async fn connect(paths: Paths) -> Result<Self, ClientError> {
        let mut client = Self::unchecked(paths)?;
        let status: Status = decode(
            &client.send(request("status", None::<&()>, None)?, Duration::ZERO, TRIES).await?,
        )?;
        for problem in &status.problems {
            terminal::report("warning", &problem.clone().into());
        }
        if status.version != env!("CARGO_PKG_VERSION") && !status.site {
            let message = format!("the daemon is running version {}", status.version);
            let hint = "run 'onequeue stop'; the next command then starts this version's daemon";
            terminal::report("warning", &Problem::new(message, hint));
        }
        client.status = Some(status);
        Ok(client)
    }

    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// Tries the request once. The outer error means that the request was not sent, and the inner
    /// error that it got no reply.
    async fn exchange(
        &self,
        mut request: Request<Full<Bytes>>,
        grace: Duration,
    ) -> Result<Result<Response<Bytes>, NoReply>, ClientError> {
        let Some(daemon) = &self.remote else {
            let stream = autostart::connect(&self.paths, grace).await;
            return Ok(tokio::select! {
                biased;
                reply = exchange(stream.map_err(ClientError::Unreached)?, request) => reply,
                () = autostart::daemon_moves(&self.paths) => Err(NoReply::Moved),
            });
        };
        let stream = daemon.connect(grace).await.map_err(ClientError::Unreached)?;
        let payload = munge_payload(request.method().as_str(), request.uri().path());
        request.headers_mut().insert(AUTHORIZATION, remote::authorization(&payload).await?);
        Ok(exchange(stream, request).await)
    }

    /// Sends the request up to `tries` times if the connection breaks, and retries while the daemon
    /// answers 429. Any other failure status is [`ClientError::Failed`].
    async fn send(
        &self,
        request: Request<Full<Bytes>>,
        grace: Duration,
        tries: usize,
    ) -> Result<Response<Bytes>, ClientError> {
        let mut tried = 1;
        let mut was_reached = false;
        let deadline = Instant::now() + REPLY_TIMEOUT;
        let mut passed = 0;
        let mut pause = Duration::from_millis(50);
        let is_change = request.method() != Method::GET;
        let reply = loop {
            let exchanged = match self.exchange(request.clone(), grace).await {
                Ok(exchanged) => exchanged,
                Err(error) => return Err(last_failure(error, tried, was_reached, is_change)),
            };
            was_reached |=
                !matches!(&exchanged, Ok(reply) if reply.headers().contains_key(NOT_FORWARDED));
            match exchanged {
                Ok(reply)
                    if reply.status() == StatusCode::TOO_MANY_REQUESTS
                        && Instant::now() < deadline =>
                {
                    sleep(pause).await;
                    pause = RESTART_GRACE.min(pause * 2);
                }
                Ok(reply)
                    if reply.headers().contains_key(NOT_FORWARDED)
                        && let Some(remote) =
                            self.remote.as_ref().filter(|remote| passed + 1 < remote.count()) =>
                {
                    remote.pass_over();
                    passed += 1;
                }
                Ok(reply) if reply.headers().contains_key(NOT_FORWARDED) => {
                    let problem = decode::<Failure>(&reply)?.error.into();
                    return Err(last_failure(
                        ClientError::Unreached(problem),
                        tried,
                        was_reached,
                        is_change,
                    ));
                }
                Ok(reply) => break reply,
                Err(NoReply::Broken(_) | NoReply::Moved) if tried < tries => tried += 1,
                Err(error) => {
                    let mut problem = if is_change {
                        outcome_unknown(error)
                    } else {
                        Problem::new(error, "try again")
                    };
                    if !self.is_remote() && !self.paths.is_site() {
                        problem.hint +=
                            &format!("; the daemon's log is {}", self.paths.log().display());
                    }
                    return Err(ClientError::Unanswered(problem));
                }
            }
        };
        if reply.status().is_success() {
            Ok(reply)
        } else {
            Err(ClientError::Failed(decode::<Failure>(&reply)?.error.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixListener;

    use super::*;

    /// Sends a request to a site whose daemon gives this reply to one request, and then is gone.
    async fn error_after(reply: Option<&'static str>) -> ClientError {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().to_owned();
        let paths = Paths { config: home.clone(), state: home.clone(), run: home };
        std::fs::write(paths.settings(), "service_user: service").unwrap();
        if let Some(reply) = reply {
            let listener = UnixListener::bind(paths.socket()).unwrap();
            tokio::spawn(async move {
                let (mut stream, _) = listener.accept().await.unwrap();
                drop(listener);
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                stream.write_all(reply.as_bytes()).await.unwrap();
            });
        }
        let client = Client { paths, remote: None, status: None };
        let request = request("jobs", Some(&()), None).unwrap();
        client.send(request, Duration::ZERO, TRIES).await.unwrap_err()
    }

    #[tokio::test]
    async fn request_counts_as_unsent_only_if_no_try_reached_a_daemon() {
        assert!(matches!(error_after(None).await, ClientError::Unreached(_)));
        assert!(matches!(error_after(Some("")).await, ClientError::Unanswered(_)));
        for reply in [
            "HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\n\r\n",
            "HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n",
        ] {
            assert!(matches!(error_after(Some(reply)).await, ClientError::Failed(_)), "{reply}");
        }
    }
}

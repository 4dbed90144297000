//! The commands' side of the API: how a request reaches the daemon, and when it is sent again.

mod routes;

use std::fmt::Display;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use onequeue_api::{Failure, IDEMPOTENCY_KEY, Status, munge_payload};
use onequeue_config::Paths;
use onequeue_model::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};

use crate::afar::{self, Afar};
use crate::{launcher, terminal};

/// Longer than any request takes, so only a daemon that is frozen meets it.
const ANSWER_WAIT: Duration = Duration::from_secs(90);
const RESTART_GRACE: Duration = Duration::from_secs(2);
const TRIES: usize = 4;

pub struct Client {
    paths: Paths,
    /// Takes the place of the socket.
    afar: Option<Afar>,
    pub status: Option<Status>,
}

/// Why a request got no reply. It may have been carried out all the same.
#[derive(Debug, thiserror::Error)]
pub enum NoReply {
    #[error("the daemon went away: {0}")]
    Broken(#[from] hyper::Error),
    #[error("the daemon has not answered in {} s", ANSWER_WAIT.as_secs())]
    Frozen,
}

pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Response<Bytes>, NoReply> {
    // A backup takes as long as the ledger is large.
    let patience =
        if request.uri().path().ends_with("/backups") { Duration::MAX } else { ANSWER_WAIT };
    let talk = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    };
    tokio::time::timeout(patience, talk).await.map_err(|_| NoReply::Frozen)?
}

pub fn request(
    route: &str,
    body: Option<&impl Serialize>,
    key: Option<&str>,
) -> Result<Request<Full<Bytes>>, Problem> {
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let mut request = Request::builder().method(method).uri(format!("/api/v1/{route}"));
    request = request.header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
    if let Some(key) = key {
        request = request.header(IDEMPOTENCY_KEY, key);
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

pub const IN_DOUBT: &str = "the request got no answer";

/// For a request that was sent to the daemon and got no reply.
fn in_doubt(cause: impl Display) -> Problem {
    Problem::new(
        format!("{IN_DOUBT}: {cause}"),
        "the request may have been carried out, so check 'onequeue jobs' before you repeat it",
    )
}

impl Client {
    /// Has not yet been in touch with the daemon.
    pub fn unchecked(paths: Paths) -> Result<Self, Problem> {
        Ok(Self { paths, afar: Afar::from_environment()?, status: None })
    }

    /// Reports what is wrong with the daemon, such as a broken edit of its configuration.
    pub async fn connect(paths: Paths) -> Result<Self, Problem> {
        let mut client = Self::unchecked(paths)?;
        let status: Status = decode(
            &client.send(request("status", None::<&()>, None)?, Duration::ZERO, TRIES).await?,
        )?;
        for problem in &status.problems {
            terminal::report("warning", &problem.clone().into());
        }
        if status.version != env!("CARGO_PKG_VERSION") && !status.site {
            let message = format!("the daemon is of version {}", status.version);
            let hint = "run 'onequeue stop'; the next command starts this version's";
            terminal::report("warning", &Problem::new(message, hint));
        }
        client.status = Some(status);
        Ok(client)
    }

    pub fn is_remote(&self) -> bool {
        self.afar.is_some()
    }

    async fn exchange(
        &self,
        mut request: Request<Full<Bytes>>,
        grace: Duration,
    ) -> Result<Result<Response<Bytes>, NoReply>, Problem> {
        let Some(daemon) = &self.afar else {
            return Ok(exchange(launcher::connect(&self.paths, grace).await?, request).await);
        };
        let stream = daemon.connect(grace).await?;
        let payload = munge_payload(request.method().as_str(), request.uri().path());
        request.headers_mut().insert(AUTHORIZATION, afar::authorization(&payload).await?);
        Ok(exchange(stream, request).await)
    }

    async fn send(
        &self,
        request: Request<Full<Bytes>>,
        grace: Duration,
        tries: usize,
    ) -> Result<Response<Bytes>, Problem> {
        let (mut tried, deadline, mut pause) =
            (1, Instant::now() + ANSWER_WAIT, Duration::from_millis(50));
        let is_change = request.method() != Method::GET;
        let reply = loop {
            let exchanged = self.exchange(request.clone(), grace).await;
            let may_have_acted = tried > 1 && is_change;
            match exchanged.map_err(|it| if may_have_acted { in_doubt(it) } else { it })? {
                Ok(reply)
                    if reply.status() == StatusCode::TOO_MANY_REQUESTS
                        && Instant::now() < deadline =>
                {
                    sleep(pause).await;
                    pause = RESTART_GRACE.min(pause * 2);
                }
                Ok(reply) => break reply,
                Err(NoReply::Broken(_)) if tried < tries => tried += 1,
                Err(error) => {
                    let mut problem =
                        if is_change { in_doubt(error) } else { Problem::new(error, "try again") };
                    if !self.is_remote() && !self.paths.is_site() {
                        problem.hint +=
                            &format!("; the daemon's log is {}", self.paths.log().display());
                    }
                    return Err(problem);
                }
            }
        };
        if reply.status().is_success() {
            Ok(reply)
        } else {
            Err(decode::<Failure>(&reply)?.error.into())
        }
    }
}

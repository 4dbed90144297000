//! The commands' side of the API.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use onequeue_api::{
    App, Backup, Call, Checkup, Cluster, Diagnosis, Drain, FILE_SIZE, Failure, Forecast,
    IDEMPOTENCY_KEY, Job, JobDetail, JobFilter, Launch, LogQuery, Login, Move, NewLaunch, NewToken,
    Order, OrderResult, Priorities, PriorityQuery, SignInLink, Status, Submission, Submitted,
    Token, WaitQuery, Why, munge_payload,
};
use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_model::order::Verb;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};

use crate::afar::{self, Afar};
use crate::{launcher, terminal};

/// Longer than any request takes, so only a daemon that is frozen meets it.
const ANSWER_WAIT: Duration = Duration::from_secs(90);
const RESTART_GRACE: Duration = Duration::from_secs(2);
/// Rides out a quick restart of a site's daemon, within the time that clients give a command.
const CALL_GRACE: Duration = Duration::from_millis(200);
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

fn query(route: &str, values: &impl Serialize) -> String {
    format!("{route}?{}", serde_urlencoded::to_string(values).unwrap_or_default())
}

fn job_route(id: &str, rest: &str) -> Result<String, Problem> {
    if id.is_empty() {
        return Err(Problem::new("the job id is empty", "give the id that submit printed"));
    }
    Ok(format!("jobs/{}{rest}", utf8_percent_encode(id, NON_ALPHANUMERIC)))
}

fn cluster_route(name: &str, verb: &str) -> String {
    format!("clusters/{}/{verb}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

pub const IN_DOUBT: &str = "the daemon stopped before it answered";

/// For a daemon that went away after it was sent a request.
fn in_doubt(problem: &Problem) -> Problem {
    Problem::new(
        format!("{IN_DOUBT}, and now {problem}"),
        "it may have been carried out: see 'onequeue jobs' before you repeat it",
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

    pub fn is_afar(&self) -> bool {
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
        let reply = loop {
            let exchanged = self.exchange(request.clone(), grace).await;
            let may_have_acted = tried > 1 && request.method() != hyper::Method::GET;
            match exchanged.map_err(|it| if may_have_acted { in_doubt(&it) } else { it })? {
                Ok(reply)
                    if reply.status() == StatusCode::TOO_MANY_REQUESTS
                        && Instant::now() < deadline =>
                {
                    sleep(pause).await;
                    pause = RESTART_GRACE.min(pause * 2);
                }
                Ok(reply) => break reply,
                Err(NoReply::Broken(_)) if tried < tries => tried += 1,
                Err(error) if self.is_afar() || self.paths.is_site() => {
                    return Err(Problem::new(error, "'onequeue jobs' shows what was done"));
                }
                Err(error) => {
                    let log = self.paths.log();
                    let hint =
                        format!("'onequeue jobs' shows what was done; see {}", log.display());
                    return Err(Problem::new(error, hint));
                }
            }
        };
        if reply.status().is_success() {
            Ok(reply)
        } else {
            Err(decode::<Failure>(&reply)?.error.into())
        }
    }

    async fn get(&self, route: &str) -> Result<Response<Bytes>, Problem> {
        self.send(request(route, None::<&()>, None)?, RESTART_GRACE, TRIES).await
    }

    /// The key makes it safe to send again when the daemon dies before it answers.
    pub async fn submit(&self, submission: &Submission, key: &str) -> Result<Submitted, Problem> {
        decode(
            &self.send(request("jobs", Some(submission), Some(key))?, RESTART_GRACE, TRIES).await?,
        )
    }

    pub async fn order(&self, verb: Verb, order: &Order) -> Result<Vec<OrderResult>, Problem> {
        // A second requeue would run the job once more.
        let tries = if verb == Verb::Requeue { 1 } else { TRIES };
        let request = request(&format!("orders/{verb}"), Some(order), None)?;
        decode(&self.send(request, RESTART_GRACE, tries).await?)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        decode(&self.send(request(route, Some(body), None)?, RESTART_GRACE, TRIES).await?)
    }

    pub async fn move_jobs(&self, order: &Move) -> Result<Vec<OrderResult>, Problem> {
        self.post("orders/move", order).await
    }

    /// With no order, resumes the cluster.
    pub async fn drain(&self, cluster: &str, order: Option<Drain>) -> Result<Cluster, Problem> {
        self.post(&cluster_route(cluster, if order.is_some() { "drain" } else { "resume" }), &order)
            .await
    }

    pub async fn login(&self, cluster: &str) -> Result<Login, Problem> {
        self.post(&cluster_route(cluster, "login"), &()).await
    }

    pub async fn doctor(&self, checkup: &Checkup) -> Result<Diagnosis, Problem> {
        decode(&self.get(&query("doctor", checkup)).await?)
    }

    pub async fn portal(&self) -> Result<SignInLink, Problem> {
        self.post("portal", &()).await
    }

    pub async fn back_up(&self) -> Result<Backup, Problem> {
        self.post("backups", &()).await
    }

    pub async fn apps(&self) -> Result<Vec<App>, Problem> {
        decode(&self.get("apps").await?)
    }

    pub async fn launch(&self, new: &NewLaunch, key: &str) -> Result<Launch, Problem> {
        decode(&self.send(request("launches", Some(new), Some(key))?, RESTART_GRACE, TRIES).await?)
    }

    pub async fn await_launch(&self, id: u64, time: Duration) -> Result<Launch, Problem> {
        let time = WaitQuery { timeout_ms: time.as_millis().try_into().unwrap_or(u64::MAX) };
        decode(&self.get(&query(&format!("launches/{id}"), &time)).await?)
    }

    pub async fn tokens(&self) -> Result<Vec<Token>, Problem> {
        decode(&self.get("tokens").await?)
    }

    pub async fn create_token(&self, new: &NewToken) -> Result<Token, Problem> {
        self.post("tokens", new).await
    }

    pub async fn revoke_token(&self, id: u64) -> Result<Token, Problem> {
        let mut request = request(&format!("tokens/{id}"), None::<&()>, None)?;
        *request.method_mut() = Method::DELETE;
        decode(&self.send(request, RESTART_GRACE, 1).await?)
    }

    pub async fn stop(&self) -> Result<Status, Problem> {
        decode(&self.send(request("stop", Some(&()), None)?, Duration::ZERO, 1).await?)
    }

    pub async fn why(&self, id: &str) -> Result<Why, Problem> {
        decode(&self.get(&job_route(id, "/why")?).await?)
    }

    pub async fn jobs(&self, filter: &JobFilter) -> Result<Vec<Job>, Problem> {
        decode(&self.get(&query("jobs", filter)).await?)
    }

    pub async fn priorities(&self, which: &PriorityQuery) -> Result<Priorities, Problem> {
        decode(&self.get(&query("priority", which)).await?)
    }

    pub async fn call(
        &self,
        command: &str,
        call: &Call,
        is_repeatable: bool,
    ) -> Result<Response<Bytes>, Problem> {
        let request = request(&format!("slurm/{command}"), Some(call), None)?;
        self.send(request, CALL_GRACE, if is_repeatable { TRIES } else { 1 }).await
    }

    pub async fn forecast(&self, submission: &Submission) -> Result<Forecast, Problem> {
        self.post("forecast", submission).await
    }

    pub async fn clusters(&self) -> Result<Vec<Cluster>, Problem> {
        decode(&self.get("clusters").await?)
    }

    pub async fn show(&self, id: &str) -> Result<JobDetail, Problem> {
        decode(&self.get(&job_route(id, "")?).await?)
    }

    pub async fn wait(&self, id: u64, time: Duration) -> Result<Job, Problem> {
        let time = WaitQuery { timeout_ms: time.as_millis().try_into().unwrap_or(u64::MAX) };
        decode(&self.get(&query(&format!("jobs/{id}/wait"), &time)).await?)
    }

    /// Some of a job's output, and the size of all of it.
    pub async fn logs(&self, id: u64, part: &LogQuery) -> Result<(Bytes, u64), Problem> {
        let reply = self.get(&query(&format!("jobs/{id}/logs"), part)).await?;
        let size = reply.headers().get(FILE_SIZE).and_then(|size| size.to_str().ok()?.parse().ok());
        Ok((reply.into_body(), size.unwrap_or_default()))
    }
}

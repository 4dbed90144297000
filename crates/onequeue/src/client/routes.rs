//! One method for each of the API's routes.

use std::time::Duration;

use hyper::body::Bytes;
use hyper::{Method, Response};
use onequeue_api::{
    App, Backup, Call, CancelDrain, Cluster, ControlRequest, ControlResult, Diagnosis, DoctorQuery,
    Drain, FILE_SIZE, Identity, Job, JobDetail, JobFilter, Launch, LogQuery, Login, Move,
    NewLaunch, NewToken, Priorities, PriorityQuery, Report, ReportQuery, SignInLink, Standing,
    StartEstimate, Status, Submission, Submitted, Token, WaitQuery, Why,
};
use onequeue_model::Problem;
use onequeue_model::control::JobAction;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Client, ClientError, RESTART_GRACE, TRIES, decode, request};

/// Lets a drop-in command survive a quick restart of a site's daemon. It is short, because workflow
/// tools give Slurm's commands little time.
const CALL_GRACE: Duration = Duration::from_millis(200);

fn with_query(route: &str, values: &impl Serialize) -> String {
    format!("{route}?{}", serde_urlencoded::to_string(values).unwrap_or_default())
}

fn job_route(id: &str, rest: &str) -> Result<String, Problem> {
    if id.is_empty() {
        return Err(Problem::new("the job id is empty", "give the id that submit printed"));
    }
    Ok(format!("jobs/{}{rest}", utf8_percent_encode(id, NON_ALPHANUMERIC)))
}

fn cluster_route(name: &str, action: &str) -> String {
    format!("clusters/{}/{action}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

impl Client {
    async fn get(&self, route: &str) -> Result<Response<Bytes>, Problem> {
        Ok(self.send(request(route, None::<&()>, None)?, RESTART_GRACE, TRIES).await?)
    }

    /// The idempotency key makes a retry safe if the daemon dies before it answers.
    pub async fn submit(
        &self,
        submission: &Submission,
        idempotency_key: &str,
    ) -> Result<Submitted, ClientError> {
        let host = self.is_remote().then(onequeue_exec::host_name);
        let submission = &Submission { host, ..submission.clone() };
        let request = request("jobs", Some(submission), Some(idempotency_key))?;
        Ok(decode(&self.send(request, RESTART_GRACE, TRIES).await?)?)
    }

    pub async fn control(
        &self,
        action: JobAction,
        selection: &ControlRequest,
    ) -> Result<Vec<ControlResult>, Problem> {
        // A retried requeue would run the job one more time.
        let tries = if action == JobAction::Requeue { 1 } else { TRIES };
        let request = request(&format!("orders/{action}"), Some(selection), None)?;
        decode(&self.send(request, RESTART_GRACE, tries).await?)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        decode(&self.send(request(route, Some(body), None)?, RESTART_GRACE, TRIES).await?)
    }

    pub async fn move_jobs(&self, request: &Move) -> Result<Vec<ControlResult>, Problem> {
        self.post("orders/move", request).await
    }

    /// Drains the cluster, or resumes it if `drain` is `None`.
    pub async fn drain(&self, cluster: &str, drain: Option<Drain>) -> Result<Cluster, Problem> {
        let action = if drain.is_some() { "drain" } else { "resume" };
        self.post(&cluster_route(cluster, action), &drain).await
    }

    pub async fn cancel_drain(
        &self,
        cluster: &str,
        which: &CancelDrain,
    ) -> Result<Cluster, Problem> {
        self.post(&cluster_route(cluster, "cancel-drain"), which).await
    }

    pub async fn login(&self, cluster: &str) -> Result<Login, Problem> {
        self.post(&cluster_route(cluster, "login"), &()).await
    }

    pub async fn doctor(&self, filter: &DoctorQuery) -> Result<Diagnosis, Problem> {
        decode(&self.get(&with_query("doctor", filter)).await?)
    }

    pub async fn report(&self, query: &ReportQuery) -> Result<Report, Problem> {
        decode(&self.get(&with_query("report", query)).await?)
    }

    pub async fn standing(&self) -> Result<Standing, Problem> {
        decode(&self.get("standing").await?)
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

    pub async fn launch(&self, new: &NewLaunch, idempotency_key: &str) -> Result<Launch, Problem> {
        let request = request("launches", Some(new), Some(idempotency_key))?;
        decode(&self.send(request, RESTART_GRACE, TRIES).await?)
    }

    pub async fn await_launch(&self, id: u64, timeout: Duration) -> Result<Launch, Problem> {
        let wait = WaitQuery { timeout_ms: timeout.as_millis().try_into().unwrap_or(u64::MAX) };
        decode(&self.get(&with_query(&format!("launches/{id}"), &wait)).await?)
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

    pub async fn identities(&self) -> Result<Vec<Identity>, Problem> {
        decode(&self.get("identities").await?)
    }

    pub async fn reset_identity(&self, user: &str) -> Result<Identity, Problem> {
        let route = format!("identities/{}", utf8_percent_encode(user, NON_ALPHANUMERIC));
        let mut request = request(&route, None::<&()>, None)?;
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
        decode(&self.get(&with_query("jobs", filter)).await?)
    }

    pub async fn priorities(&self, filter: &PriorityQuery) -> Result<Priorities, Problem> {
        decode(&self.get(&with_query("priority", filter)).await?)
    }

    pub async fn call(
        &self,
        command: &str,
        call: &Call,
        is_repeatable: bool,
    ) -> Result<Response<Bytes>, ClientError> {
        let request = request(&format!("slurm/{command}"), Some(call), None)?;
        self.send(request, CALL_GRACE, if is_repeatable { TRIES } else { 1 }).await
    }

    pub async fn forecast(&self, submission: &Submission) -> Result<StartEstimate, Problem> {
        self.post("forecast", submission).await
    }

    pub async fn clusters(&self) -> Result<Vec<Cluster>, Problem> {
        decode(&self.get("clusters").await?)
    }

    pub async fn show(&self, id: &str) -> Result<JobDetail, Problem> {
        decode(&self.get(&job_route(id, "")?).await?)
    }

    pub async fn wait(&self, id: u64, timeout: Duration) -> Result<Job, Problem> {
        let wait = WaitQuery { timeout_ms: timeout.as_millis().try_into().unwrap_or(u64::MAX) };
        decode(&self.get(&with_query(&format!("jobs/{id}/wait"), &wait)).await?)
    }

    /// Returns a chunk of a job's output, and the size of the whole output.
    pub async fn logs(&self, id: u64, range: &LogQuery) -> Result<(Bytes, u64), Problem> {
        let reply = self.get(&with_query(&format!("jobs/{id}/logs"), range)).await?;
        let size = reply.headers().get(FILE_SIZE).and_then(|size| size.to_str().ok()?.parse().ok());
        Ok((reply.into_body(), size.unwrap_or_default()))
    }
}

//! Tests a user's connection to a cluster that is reached by SSH.

use std::sync::Arc;

use onequeue_api as api;
use onequeue_exec::ssh;
use onequeue_model::{ErrorKind, Problem, RequestError};

use super::Control;
use crate::access::Caller;

impl Control {
    /// Tries the caller's connection now. If it works, the jobs that waited for it are retried at
    /// once.
    pub async fn login(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<api::Login, RequestError> {
        self.clusters.reload().await;
        let site = self.clusters.snapshot();
        let managed = caller
            .usable_cluster(&site, name)
            .map_err(|problem| ErrorKind::NotFound.of(problem))?;
        let host = managed.spec.file.submit_host.clone().ok_or_else(|| {
            ErrorKind::Refused.because(format!("{name} is not reached by SSH"), "it needs no login")
        })?;
        let runner = self.clusters.runner(caller.owner(), Some(&host));
        let sockets = runner
            .sockets()
            .await
            .map_err(|error| ErrorKind::Unavailable.because(error, "try again"))?;
        let account = runner.reconnect().await.map_err(|error| {
            let why = error.to_string();
            let hint =
                ssh::hint(&why, name).unwrap_or_else(|| format!("see whether 'ssh {host}' works"));
            Problem::new(why, hint).into()
        });
        if account.is_err() && caller.other_host.is_some() {
            let here = onequeue_exec::host_name();
            let message =
                format!("the connection to {host} starts on {here}, where the daemon runs");
            return Err(ErrorKind::Refused.because(message, format!("run this command on {here}")));
        }
        if account.is_ok() {
            site.related(name).for_each(|cluster| cluster.expect_change());
            self.jobs.retry_now(caller.owner(), name).await;
        }
        let (account, mut problem) =
            (account.as_ref().ok().map(|login| login.owner.name.clone()), account.err());
        if problem.is_none()
            && let Some(poller) = self.clusters.shared_poll_user(name)
            && let Err(error) = managed.cluster.files.login().await
        {
            let message = format!(
                "you are connected, but {poller}, which polls {name} for all users, is not: {error}"
            );
            let hint = format!("ask the site's admins to log {poller} in; jobs wait until then");
            problem = Some(Problem::new(message, hint).into());
        }
        Ok(api::Login { host, account, problem, sockets })
    }
}

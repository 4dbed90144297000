//! A user's connection to a cluster that is reached by SSH.

use std::sync::Arc;

use onequeue_adapters::ssh;
use onequeue_api as api;
use onequeue_model::{Job, Owner, Problem};

use crate::{Broker, BrokerError, Caller, ErrorKind};

impl Broker {
    /// Tries the caller's connection now. If it works, the jobs that waited for it go on.
    pub async fn login(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<api::Login, BrokerError> {
        self.reload().await;
        let site = self.site();
        let followed =
            self.usable(&site, caller, name).map_err(|problem| ErrorKind::NotFound.of(problem))?;
        let host = followed.plan.file.submit_host.clone().ok_or_else(|| {
            ErrorKind::Refused.because(format!("{name} is not reached by SSH"), "it needs no login")
        })?;
        let runner = self.runner(caller.owner(), Some(&host));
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
        if account.is_ok() {
            site.related(name).for_each(|cluster| cluster.expect_change());
            self.retry_now(caller.owner(), name).await;
        }
        let (account, mut problem) =
            (account.as_ref().ok().map(|it| it.owner.name.clone()), account.err());
        if problem.is_none()
            && let Some(poller) = self.shared_poller(name)
            && let Err(error) = followed.cluster.runner.account().await
        {
            let message = format!(
                "you are connected, but {poller}, which polls {name} for all users, is not: {error}"
            );
            let hint = format!("ask the site's admins to log {poller} in; jobs wait until then");
            problem = Some(Problem::new(message, hint).into());
        }
        Ok(api::Login { host, account, problem, sockets })
    }

    /// Ends the pause of a user's jobs that a cluster has put off.
    pub(crate) async fn retry_now(&self, owner: &Owner, cluster: &str) {
        let is_put_off = |job: &Job| {
            job.owner.uid == owner.uid && job.routing.deprioritized.iter().any(|it| it == cluster)
        };
        let ids = self.ledger.open_jobs(is_put_off).iter().map(|job| job.id).collect();
        let retry = |job: &mut Job, _| {
            job.not_before = None;
            Vec::new()
        };
        self.update_each(ids, retry).await;
    }
}

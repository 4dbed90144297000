//! Runs a task on an app's files in a worker process that belongs to the user.

use std::fmt::Display;
use std::time::Duration;

use onequeue_apps::{AppContext, Task, WORK};
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::SiteSnapshot;
use onequeue_config::UnixUser;
use onequeue_model::{ErrorKind, Owner, Problem, RequestError};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::AppSessions;

/// A task may take this long in addition to the time for rendering its ERB.
const BASE_TIMEOUT: Duration = Duration::from_secs(15);

fn worker_failed(why: impl Display) -> RequestError {
    let message = format!("the work on the app's files was interrupted: {why}");
    ErrorKind::Unavailable.because(message, "try again; 'onequeue apps check' may tell more")
}

impl AppSessions {
    /// Returns what an app's code may know about the caller and the site.
    pub(crate) fn context(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
    ) -> Result<AppContext, RequestError> {
        caller.must_be_ordinary_user()?;
        let user = &caller.user;
        // The primary group comes first, and the others follow by name.
        let mut groups = user.groups.clone();
        groups.sort_by_key(|group| (Some(group) != user.group.as_ref(), group.clone()));
        groups.dedup();
        Ok(AppContext::new(
            &site.config,
            &self.broker.clusters.paths,
            &user.owner.name,
            &user.home,
            &UnixUser { groups: &groups, ..user.account() },
            self.broker.users.is_multi_user,
        ))
    }

    /// Runs the task as `user`. `T` must be the type that the worker answers this kind of task
    /// with.
    pub(crate) async fn run_task<T: DeserializeOwned>(
        &self,
        user: &Owner,
        context: &AppContext,
        task: Task,
    ) -> Result<T, RequestError> {
        let render_seconds = u64::from(context.settings.render_seconds.get());
        let time_limit = BASE_TIMEOUT + Duration::from_secs(3 * render_seconds);
        let input = serde_json::to_vec(&(context, task)).map_err(worker_failed)?;
        let permit = timeout(time_limit, self.workers.wait_for(user.uid)).await;
        let _permit =
            permit.map_err(|_| worker_failed("your other apps are still being rendered"))?;
        let runner = self.broker.clusters.runner(user, None);
        let output = runner.run_own(WORK, input, time_limit).await.map_err(worker_failed)?;
        let result: Result<T, Problem> = serde_json::from_slice(&output).map_err(worker_failed)?;
        result.map_err(|problem| ErrorKind::Refused.of(problem))
    }
}

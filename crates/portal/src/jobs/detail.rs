//! One job's page.

use askama::Template;
use axum::Extension;
use axum::response::IntoResponse;
use onequeue_api::{Event, JobDetail, Stream, Why};
use onequeue_broker::query::JobLocation;
use onequeue_model::State;
use onequeue_server::audit::AuditDetail;
use onequeue_server::extract::TryPath;
use serde_json::json;

use crate::context::RequestContext;
use crate::jobs::output::{self, Tail};
use crate::page::{BaseContext, PageResult, render};
use crate::text::in_url;

const MAX_EVENTS: usize = 100;
const MAX_SCRIPT_BYTES: usize = 128 << 10;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    base: BaseContext,
    detail: JobDetail,
    why: Why,
    /// `None` for another user's job, unless the viewer is an admin.
    location: Option<JobLocation>,
    /// The script's text, and whether it is truncated.
    script: Option<(String, bool)>,
    outputs: Vec<Tail>,
}

impl JobPage {
    /// Returns the latest state changes, or else the latest other events, and how many earlier ones
    /// are left out.
    fn events(&self, state_changes: bool) -> (Vec<&Event>, usize) {
        let all = self.detail.history.iter().filter(|event| event.state.is_some() == state_changes);
        let earlier = all.clone().count().saturating_sub(MAX_EVENTS);
        (all.skip(earlier).collect(), earlier)
    }

    /// Returns the actions that the viewer can take in the job's current state, each with its
    /// button's label.
    fn actions(&self) -> Vec<(&'static str, &'static str)> {
        let job = &self.detail.job;
        let all = [
            (job.state == State::Pending, ("hold", "Hold")),
            (job.state == State::Held, ("release", "Release")),
            (!job.state.is_waiting() && !job.adopted, ("requeue", "Requeue")),
            (!job.state.is_final(), ("cancel", "Cancel job")),
        ];
        if self.location.is_none() {
            return Vec::new();
        }
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, action)| action).collect()
    }

    fn is_own(&self) -> bool {
        self.location.as_ref().is_some_and(|location| location.is_own)
    }

    fn directory_url(&self) -> Option<String> {
        let place = self.location.as_ref().filter(|location| location.is_own)?;
        let cluster = place.cluster.as_ref().map(|name| format!("&cluster={}", in_url(name)));
        Some(format!("/files?path={}{}", in_url(&place.directory), cluster.unwrap_or_default()))
    }
}

pub(crate) async fn job(context: RequestContext, name: TryPath<String>) -> PageResult {
    let services = &context.service;
    let caller = &context.caller;
    let detail = services.broker.query.show(caller, &name?, context.recency()).await?;
    let id = detail.job.id.to_string();
    let why = services.broker.query.why(caller, &id, context.recency()).await?;
    let location = services.broker.query.location_of(caller, &id).await;
    let mut script = None;
    let mut outputs = Vec::new();
    if location.is_some() && !context.is_refresh {
        script = services.broker.query.request_of(caller, &id).await?.1.map(|request| {
            let shown = request.script.get(..MAX_SCRIPT_BYTES).unwrap_or(&request.script);
            (String::from_utf8_lossy(shown).into_owned(), shown.len() < request.script.len())
        });
        // An array has no output of its own.
        if detail.job.tasks.is_none() {
            outputs.push(output::tail(&context, &id, Stream::Stdout).await);
            if detail.stderr != detail.stdout {
                outputs.push(output::tail(&context, &id, Stream::Stderr).await);
            }
        }
    }
    let is_other_users = location.as_ref().is_some_and(|location| !location.is_own);
    let audit_detail =
        is_other_users.then(|| Extension(AuditDetail(json!({ "owner": detail.job.user }))));
    let page = JobPage { base: context.base(), detail, why, location, script, outputs };
    Ok((audit_detail, render(&page)).into_response())
}

//! One job's page.

use askama::Template;
use axum::Extension;
use axum::response::IntoResponse;
use onequeue_api::{Event, JobDetail, Stream, Why};
use onequeue_broker::query::JobLocation;
use onequeue_model::State;
use onequeue_server::audit::Detail;
use onequeue_server::extract::InPath;
use serde_json::json;

use super::frame::{Frame, Page, Visit, render};
use super::output::{self, Tail};
use super::text::in_url;

const MOST_EVENTS: usize = 100;
const MOST_SCRIPT_BYTES: usize = 128 << 10;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    frame: Frame,
    detail: JobDetail,
    why: Why,
    /// Absent for another's job, unless the viewer is an admin.
    whereabouts: Option<JobLocation>,
    /// With whether it is cut short.
    script: Option<(String, bool)>,
    outputs: Vec<Tail>,
}

impl JobPage {
    /// The latest changes of state, or the latest other events, and how many came before them.
    fn events(&self, of_state: bool) -> (Vec<&Event>, usize) {
        let all = self.detail.history.iter().filter(|it| it.state.is_some() == of_state);
        let earlier = all.clone().count().saturating_sub(MOST_EVENTS);
        (all.skip(earlier).collect(), earlier)
    }

    /// The orders that make sense in its state, each with its label.
    fn orders(&self) -> Vec<(&'static str, &'static str)> {
        let job = &self.detail.job;
        let all = [
            (job.state == State::Pending, ("hold", "Hold")),
            (job.state == State::Held, ("release", "Release")),
            (!job.state.is_waiting() && !job.adopted, ("requeue", "Requeue")),
            (!job.state.is_final(), ("cancel", "Cancel job")),
        ];
        let applies = |(applies, order)| (applies && self.whereabouts.is_some()).then_some(order);
        all.into_iter().filter_map(applies).collect()
    }

    fn is_own(&self) -> bool {
        self.whereabouts.as_ref().is_some_and(|it| it.is_own)
    }

    fn directory_url(&self) -> Option<String> {
        let place = self.whereabouts.as_ref().filter(|it| it.is_own)?;
        let cluster = place.cluster.as_ref().map(|name| format!("&cluster={}", in_url(name)));
        Some(format!("/files?path={}{}", in_url(&place.directory), cluster.unwrap_or_default()))
    }
}

pub(super) async fn job(visit: Visit, name: InPath<String>) -> Page {
    let (services, caller) = (&visit.service, &visit.caller);
    let detail = services.broker.query.show(caller, &name?).await?;
    let id = detail.job.id.to_string();
    let (why, whereabouts) = (
        services.broker.query.why(caller, &id, visit.recency()).await?,
        services.broker.query.location_of(caller, &id).await,
    );
    let (mut script, mut outputs) = (None, Vec::new());
    if whereabouts.is_some() && !visit.is_refresh {
        script = services.broker.query.request_of(caller, &id).await?.1.map(|request| {
            let shown = request.script.get(..MOST_SCRIPT_BYTES).unwrap_or(&request.script);
            (String::from_utf8_lossy(shown).into_owned(), shown.len() < request.script.len())
        });
        let streams = [(true, Stream::Stdout), (detail.stderr != detail.stdout, Stream::Stderr)];
        for (_, stream) in streams.into_iter().filter(|(has, _)| *has && detail.job.tasks.is_none())
        {
            outputs.push(output::tail(&visit, &id, stream).await);
        }
    }
    let is_anothers = whereabouts.as_ref().is_some_and(|it| !it.is_own);
    let noted = is_anothers.then(|| Extension(Detail(json!({ "owner": detail.job.user }))));
    let page = JobPage { frame: visit.frame(), detail, why, whereabouts, script, outputs };
    Ok((noted, render(&page)).into_response())
}

//! The page for a new job, and its answer to where and when that would run.

mod draft;

use std::collections::BTreeSet;

use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use onequeue_api::{Submission, Submitted};
use onequeue_broker::admission::Estimates;
use onequeue_model::routing::Start;
use onequeue_model::text::roughly;
use onequeue_model::{Job, Problem, Request};
use onequeue_server::audit::Detail;
use onequeue_server::extract::{InForm, InQuery};
use onequeue_server::reply::Refusal;
use onequeue_spool::random_id;
use serde::Deserialize;

use self::draft::Draft;
use super::frame::{Frame, Page, Visit, render};
use super::submitted;

#[derive(Template)]
#[template(path = "submit.html")]
struct SubmitPage {
    frame: Frame,
    draft: Draft,
    places: Vec<String>,
    partitions: BTreeSet<String>,
    problem: Option<Problem>,
    /// Absent until it is asked for.
    prospects: Option<Result<Estimates, Problem>>,
}

/// The kind of badge that a start gets, and its words.
pub(super) fn start(start: &Start) -> (&'static str, String) {
    match start {
        Start::Now { .. } => ("completed", "Can start now".to_owned()),
        Start::Later { seconds } => ("pending", format!("In about {}", roughly(*seconds))),
        Start::Unknown => ("lost", "No estimate".to_owned()),
        Start::Blocked(_) => ("held", "Not for now".to_owned()),
    }
}

async fn page(visit: &Visit, mut draft: Draft) -> SubmitPage {
    let (services, caller) = (&visit.service, &visit.caller);
    let mut clusters = services.broker.query.list_clusters(caller).await;
    clusters.retain(|it| it.usable);
    let federations: BTreeSet<_> = clusters.iter().flat_map(|it| &it.federations).collect();
    let mut places: Vec<_> =
        federations.into_iter().chain(clusters.iter().map(|it| &it.name)).cloned().collect();
    if !draft.cluster.is_empty() && !places.contains(&draft.cluster) {
        places.push(draft.cluster.clone());
    }
    let layouts =
        clusters.iter().map(|it| services.broker.query.nodes_and_trend(caller, &it.name).0);
    let partitions = layouts.flat_map(|it| it.partitions.clone()).map(|it| it.name).collect();
    draft.key = random_id().to_string();
    SubmitPage { frame: visit.frame(), draft, places, partitions, problem: None, prospects: None }
}

/// Not even an admin gets another's variables into a job.
async fn earlier(visit: &Visit, id: &str) -> Result<(Job, Request), Refusal> {
    let refusal = |status, why: &str| {
        let message = format!("job {id:.40} cannot be run again here: {why}");
        Err(Refusal(status, Problem::new(message, "write a new job instead")))
    };
    match visit.service.broker.query.request_of(&visit.caller, id).await? {
        (job, _) if job.owner != *visit.caller.owner() => {
            refusal(StatusCode::FORBIDDEN, "it is not yours")
        }
        (job, _) if job.app.is_some() => {
            refusal(StatusCode::CONFLICT, "its card launches the app again")
        }
        (job, Some(request)) => Ok((Job::clone(&job), request)),
        (_, None) => refusal(StatusCode::NOT_FOUND, "it was submitted straight to its scheduler"),
    }
}

async fn submission(visit: &Visit, draft: &Draft) -> Result<Submission, Refusal> {
    let (services, caller) = (&visit.service, &visit.caller);
    let request = match draft.again.as_str() {
        "" => None,
        id => Some(earlier(visit, id).await?.1),
    };
    let submission = draft.submission((caller.home(), caller.login_variables()), request);
    let mut submission = submission.map_err(|problem| Refusal(StatusCode::BAD_REQUEST, problem))?;
    // Where there is no home, any cluster will do that has the user's files.
    if !caller.has_home_cluster() && !draft::names_clusters(&submission) {
        let clusters = services.broker.query.list_clusters(caller).await.into_iter();
        let near = clusters.filter(|it| it.usable && it.submit_host.is_none()).map(|it| it.name);
        let near = Some(near.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
        submission.options.splice(..0, near.map(|list| format!("--clusters={list}")));
    }
    Ok(submission)
}

#[derive(Deserialize)]
pub(super) struct Asked {
    again: Option<String>,
    directory: Option<String>,
}

pub(super) async fn form(visit: Visit, asked: InQuery<Asked>) -> Page {
    let draft = match asked?.0 {
        Asked { again: Some(id), .. } => {
            let (job, request) = earlier(&visit, &id).await?;
            Draft::like(&job, &request)
                .map_err(|it| Refusal(StatusCode::UNPROCESSABLE_ENTITY, it))?
        }
        Asked { directory, .. } => Draft::new(directory.as_deref().unwrap_or(visit.caller.home())),
    };
    Ok(render(&page(&visit, draft).await))
}

/// The whole page, so that it works without a script.
pub(super) async fn prospects(visit: Visit, draft: InForm<Draft>) -> Page {
    let draft = draft?.0;
    let ask = async {
        let submission = submission(&visit, &draft).await?;
        Ok::<_, Refusal>(
            visit.service.broker.admission.estimates(&visit.caller, &submission).await?,
        )
    };
    let prospects = Some(ask.await.map_err(|Refusal(_, problem)| problem));
    Ok(render(&SubmitPage { prospects, ..page(&visit, draft).await }))
}

fn accepted(visit: &Visit, Submitted { job, warnings, messages, .. }: Submitted) -> Response {
    let detail = Extension(Detail(serde_json::json!({ "job": job.display_id })));
    let page = submitted::page(visit, job.id, format!("/jobs/{}", job.id), warnings, messages);
    (detail, page).into_response()
}

pub(super) async fn submit(visit: Visit, draft: InForm<Draft>) -> Page {
    let draft = draft?.0;
    let send = async {
        let mut submission = submission(&visit, &draft).await?;
        if submission.umask.is_none() {
            submission.umask = Some(visit.service.hosts.umask_of(&visit.caller).await);
        }
        let key = Some(&draft.key).filter(|key| !key.is_empty());
        // A form that is changed after the Back button is another job.
        let key = key.map(|key| {
            format!("portal-{key:.64}-{}", onequeue_broker::admission::digest(&submission))
        });
        Ok::<_, Refusal>(
            visit.service.broker.admission.submit(&visit.caller, submission, key).await?,
        )
    };
    Ok(match send.await {
        Ok(submitted) => accepted(&visit, submitted),
        Err(Refusal(status, problem)) => {
            let page = SubmitPage { problem: Some(problem), ..page(&visit, draft).await };
            (status, render(&page)).into_response()
        }
    })
}

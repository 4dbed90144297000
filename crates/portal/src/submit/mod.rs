//! The page for submitting a job, and its estimate of where and when the job would run.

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
use onequeue_server::audit::AuditDetail;
use onequeue_server::extract::{TryForm, TryQuery};
use onequeue_server::reply::ApiError;
use onequeue_spool::random_id;
use serde::Deserialize;

use self::draft::Draft;
use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};
use crate::submitted;

#[derive(Template)]
#[template(path = "submit.html")]
struct SubmitPage {
    base: BaseContext,
    draft: Draft,
    places: Vec<String>,
    partitions: BTreeSet<String>,
    problem: Option<Problem>,
    /// What the job that is being run again used, if another size would suit it.
    advice: Vec<String>,
    /// True if the form has that size already.
    is_resized: bool,
    /// `None` until the user asks for an estimate.
    estimates: Option<Result<Estimates, Problem>>,
}

/// Returns the CSS class and the label of a start estimate's badge.
pub(super) fn start(start: &Start) -> (&'static str, String) {
    match start {
        Start::Now { .. } => ("completed", "Can start now".to_owned()),
        Start::Later { seconds } => ("pending", format!("In about {}", roughly(*seconds))),
        Start::Unknown => ("lost", "No estimate".to_owned()),
        Start::Blocked(_) => ("held", "Blocked for now".to_owned()),
    }
}

async fn page(context: &RequestContext, mut draft: Draft) -> SubmitPage {
    let services = &context.service;
    let caller = &context.caller;
    let mut clusters = services.broker.query.list_clusters(caller).await;
    clusters.retain(|cluster| cluster.usable);
    let federations: BTreeSet<_> =
        clusters.iter().flat_map(|cluster| &cluster.federations).collect();
    let mut places: Vec<_> = federations
        .into_iter()
        .chain(clusters.iter().map(|cluster| &cluster.name))
        .cloned()
        .collect();
    if !draft.cluster.is_empty() && !places.contains(&draft.cluster) {
        places.push(draft.cluster.clone());
    }
    let layouts = clusters
        .iter()
        .map(|cluster| services.broker.query.nodes_and_trend(caller, &cluster.name).0);
    let partitions = layouts
        .flat_map(|layout| layout.partitions.clone())
        .map(|partition| partition.name)
        .collect();
    draft.key = random_id().to_string();
    SubmitPage {
        base: context.base(),
        draft,
        places,
        partitions,
        problem: None,
        advice: Vec::new(),
        is_resized: false,
        estimates: None,
    }
}

/// Returns a job to run again, with its request. Only its owner may do that, so that not even an
/// admin gets another user's variables.
async fn job_to_repeat(context: &RequestContext, id: &str) -> Result<(Job, Request), ApiError> {
    let refusal = |status, reason: &str| {
        let message = format!("job {id:.40} cannot be run again here: {reason}");
        Err(ApiError(status, Problem::new(message, "write a new job instead")))
    };
    match context.service.broker.query.request_of(&context.caller, id).await? {
        (job, _) if job.owner != *context.caller.owner() => {
            refusal(StatusCode::FORBIDDEN, "it is not yours")
        }
        (job, _) if job.app.is_some() => {
            refusal(StatusCode::CONFLICT, "its card launches the app again")
        }
        (job, Some(request)) => Ok((Job::clone(&job), request)),
        (_, None) => refusal(StatusCode::NOT_FOUND, "it was submitted straight to its scheduler"),
    }
}

async fn submission(context: &RequestContext, draft: &Draft) -> Result<Submission, ApiError> {
    let services = &context.service;
    let caller = &context.caller;
    let request = match draft.again.as_str() {
        "" => None,
        id => Some(job_to_repeat(context, id).await?.1),
    };
    let submission = draft.submission(caller.home(), caller.login_variables(), request);
    let mut submission =
        submission.map_err(|problem| ApiError(StatusCode::BAD_REQUEST, problem))?;
    // If the user has no home cluster, allow every cluster that shares this host's files.
    if !caller.has_home_cluster() && !draft::names_clusters(&submission) {
        let clusters = services.broker.query.list_clusters(caller).await.into_iter();
        let local_clusters = clusters
            .filter(|cluster| cluster.usable && cluster.submit_host.is_none())
            .map(|cluster| cluster.name);
        let local_clusters =
            Some(local_clusters.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
        submission.options.splice(..0, local_clusters.map(|list| format!("--clusters={list}")));
    }
    Ok(submission)
}

#[derive(Deserialize)]
pub(super) struct FormQuery {
    again: Option<String>,
    /// Present if the job that is being run again is to have the advised size.
    resized: Option<String>,
    directory: Option<String>,
}

pub(super) async fn form(context: RequestContext, query: TryQuery<FormQuery>) -> PageResult {
    let FormQuery { again, resized, directory } = query?.0;
    let Some(id) = again else {
        let draft = Draft::new(directory.as_deref().unwrap_or(context.caller.home()));
        return Ok(render(&page(&context, draft).await));
    };
    let (job, request) = job_to_repeat(&context, &id).await?;
    let same = Draft::from_job(&job, &request)
        .map_err(|problem| ApiError(StatusCode::UNPROCESSABLE_ENTITY, problem))?;
    let shown = context.service.broker.query.show(&context.caller, &id, context.recency()).await?;
    let advised = same.clone().resized(&shown.used.advice);
    let advice = if advised == same { Vec::new() } else { shown.used.advice.sentences };
    let is_resized = resized.is_some();
    let page = page(&context, if is_resized { advised } else { same }).await;
    Ok(render(&SubmitPage { advice, is_resized, ..page }))
}

/// Renders the whole page with an estimate, so that the check also works without JavaScript.
pub(super) async fn estimates(context: RequestContext, draft: TryForm<Draft>) -> PageResult {
    let draft = draft?.0;
    let estimate = async {
        let submission = submission(&context, &draft).await?;
        Ok::<_, ApiError>(
            context.service.broker.admission.estimates(&context.caller, &submission).await?,
        )
    };
    let estimates = Some(estimate.await.map_err(|ApiError(_, problem)| problem));
    Ok(render(&SubmitPage { estimates, ..page(&context, draft).await }))
}

fn accepted(
    context: &RequestContext,
    Submitted { job, warnings, messages, .. }: Submitted,
) -> Response {
    let detail = Extension(AuditDetail(serde_json::json!({ "job": job.display_id })));
    let page = submitted::page(context, job.id, format!("/jobs/{}", job.id), warnings, messages);
    (detail, page).into_response()
}

pub(super) async fn submit(context: RequestContext, draft: TryForm<Draft>) -> PageResult {
    let draft = draft?.0;
    let send = async {
        let mut submission = submission(&context, &draft).await?;
        if submission.umask.is_none() {
            submission.umask = Some(context.service.hosts.umask_of(&context.caller).await);
        }
        let key = Some(&draft.key).filter(|key| !key.is_empty());
        // The key includes a digest, because a form that is edited after the Back button is a
        // different job.
        let key = key.map(|key| {
            format!("portal-{key:.64}-{}", onequeue_broker::admission::digest(&submission))
        });
        Ok::<_, ApiError>(
            context.service.broker.admission.submit(&context.caller, submission, key).await?,
        )
    };
    Ok(match send.await {
        Ok(submitted) => accepted(&context, submitted),
        Err(ApiError(status, problem)) => {
            let page = SubmitPage { problem: Some(problem), ..page(&context, draft).await };
            (status, render(&page)).into_response()
        }
    })
}

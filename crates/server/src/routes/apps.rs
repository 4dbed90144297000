//! The API's routes for interactive apps.

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use onequeue_api::{App, Failure, Launch, NewLaunch, WaitQuery};
use serde_json::json;

use crate::Service;
use crate::audit::{Audited, audited};
use crate::extract::{Authenticated, Links, TryJson, TryPath, TryQuery, idempotency_key};
use crate::reply::Reply;

/// The OpenAPI tag of these routes. Generated clients name a class after it, so it must not change.
const TAG: &str = "crate::apps";

const MAX_WAIT: Duration = Duration::from_secs(30);

/// Turns the launch's paths into absolute URLs on the portal.
fn with_absolute_urls(base: &str, launch: Launch) -> Launch {
    let absolute = |path: &String| format!("{base}{path}");
    Launch { url: launch.url.as_ref().map(absolute), card: absolute(&launch.card), ..launch }
}

/// List the caller's apps
#[utoipa::path(get, path = "/api/v1/apps", tag = TAG, responses(
    (status = 200, description = "The apps, by name", body = [App]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn apps(
    State(service): State<Service>,
    Extension(caller): Authenticated,
) -> Reply<Vec<App>> {
    Ok(Json(service.apps.list(&caller).await?.into_iter().map(|(app, _)| app).collect()))
}

/// Launch an app, and start the portal if needed
#[utoipa::path(post, path = "/api/v1/launches", tag = TAG, request_body = NewLaunch,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeated request with the same key returns the first launch")),
    responses(
        (status = 201, description = "The launch, whose job is stored in the ledger", body = Launch),
        (status = 400, description = "A value breaks the form's rules", body = Failure),
        (status = 422, description = "The app, the policy or every cluster rejects the job", body = Failure),
        (status = "default", description = "Another failure; nothing was queued", body = Failure),
    )
)]
pub(super) async fn launch(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    Extension(portal): Links,
    headers: HeaderMap,
    new: TryJson<NewLaunch>,
) -> Audited<(StatusCode, Json<Launch>)> {
    let key = idempotency_key(&headers);
    let new = new?.0;
    let base = portal.base_url().await?;
    let launch = with_absolute_urls(&base, service.apps.launch(&caller, &new, key).await?);
    audited(json!({ "job": launch.id, "app": launch.app }), (StatusCode::CREATED, Json(launch)))
}

/// List the caller's launches that the portal shows as cards
#[utoipa::path(get, path = "/api/v1/launches", tag = TAG, responses(
    (status = 200, description = "The unfinished launches, followed by the most recent finished ones", body = [Launch]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn launches(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    Extension(portal): Links,
) -> Reply<Vec<Launch>> {
    let cards = service.apps.cards(&caller).await?;
    let base = if cards.is_empty() { String::new() } else { portal.base_url().await? };
    Ok(Json(cards.into_iter().map(|card| with_absolute_urls(&base, card.launch)).collect()))
}

/// Show one of the caller's launches, waiting up to 30 s for it to be ready or to end
#[utoipa::path(get, path = "/api/v1/launches/{id}", tag = TAG,
    params(("id" = u64, Path, description = "The id of the launch's job"), WaitQuery),
    responses(
        (status = 200, description = "The launch", body = Launch),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn show_launch(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    Extension(portal): Links,
    id: TryPath<u64>,
    query: TryQuery<WaitQuery>,
) -> Reply<Launch> {
    let id = id?.0;
    let time = Duration::from_millis(query?.timeout_ms).min(MAX_WAIT);
    let card = tokio::select! {
        card = service.apps.await_card(&caller, id, time) => card?,
        () = service.stopped() => service.apps.card(&caller, id).await?,
    };
    Ok(Json(with_absolute_urls(&portal.base_url().await?, card.launch)))
}

//! The API's routes for interactive apps.

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use onequeue_api::{App, Failure, Launch, NewLaunch, WaitQuery};
use serde_json::json;

use crate::Service;
use crate::audit::{Noted, noted};
use crate::extract::{InBody, InPath, InQuery, Links, Who, idempotency_key};
use crate::reply::Reply;

const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// With whole addresses for its paths.
fn on_portal(base: &str, launch: Launch) -> Launch {
    let whole = |path: &String| format!("{base}{path}");
    Launch { url: launch.url.as_ref().map(whole), card: whole(&launch.card), ..launch }
}

/// List the caller's apps
#[utoipa::path(get, path = "/api/v1/apps", responses(
    (status = 200, description = "The apps, by name", body = [App]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(crate) async fn apps(
    State(service): State<Service>,
    Extension(caller): Who,
) -> Reply<Vec<App>> {
    Ok(Json(service.apps.list(&caller).await?.into_iter().map(|(app, _)| app).collect()))
}

/// Launch an app, and open the portal if need be
#[utoipa::path(post, path = "/api/v1/launches", request_body = NewLaunch,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat gives the first launch")),
    responses(
        (status = 201, description = "Its job is on disk", body = Launch),
        (status = 400, description = "A value breaks the form's rules", body = Failure),
        (status = 422, description = "The app, the policy or every cluster refuses it", body = Failure),
        (status = "default", description = "Another failure; nothing was queued", body = Failure),
    )
)]
pub(crate) async fn launch(
    State(service): State<Service>,
    Extension(caller): Who,
    Extension(portal): Links,
    headers: HeaderMap,
    new: InBody<NewLaunch>,
) -> Noted<(StatusCode, Json<Launch>)> {
    let key = idempotency_key(&headers);
    let (new, base) = (new?.0, portal.base_url().await?);
    let launch = on_portal(&base, service.apps.launch(&caller, &new, key).await?);
    noted(json!({ "job": launch.id, "app": launch.app }), (StatusCode::CREATED, Json(launch)))
}

/// List the caller's launches that have a card
#[utoipa::path(get, path = "/api/v1/launches", responses(
    (status = 200, description = "Those that have not ended, and then the latest that have", body = [Launch]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(crate) async fn launches(
    State(service): State<Service>,
    Extension(caller): Who,
    Extension(portal): Links,
) -> Reply<Vec<Launch>> {
    let cards = service.apps.cards(&caller).await?;
    let base = if cards.is_empty() { String::new() } else { portal.base_url().await? };
    Ok(Json(cards.into_iter().map(|card| on_portal(&base, card.launch)).collect()))
}

/// Show one of the caller's launches, once it is ready or over, or after at most 30 s
#[utoipa::path(get, path = "/api/v1/launches/{id}",
    params(("id" = u64, Path, description = "Its job's"), WaitQuery),
    responses(
        (status = 200, description = "The launch", body = Launch),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(crate) async fn show_launch(
    State(service): State<Service>,
    Extension(caller): Who,
    Extension(portal): Links,
    id: InPath<u64>,
    query: InQuery<WaitQuery>,
) -> Reply<Launch> {
    let (id, time) = (id?.0, Duration::from_millis(query?.timeout_ms).min(LONGEST_WAIT));
    let card = tokio::select! {
        card = service.apps.await_card(&caller, id, time) => card?,
        () = service.stopped() => service.apps.card(&caller, id).await?,
    };
    Ok(Json(on_portal(&portal.base_url().await?, card.launch)))
}

//! The routes for reports, a user's standing and notifications.

use axum::extract::State;
use axum::{Extension, Json};
use onequeue_api::{Failure, NotificationQuery, Notifications, Report, ReportQuery, Standing};

use crate::Service;
use crate::extract::{Authenticated, TryQuery};
use crate::reply::Reply;

/// Report on the jobs of a period
#[utoipa::path(get, path = "/api/v1/report", params(ReportQuery), responses(
    (status = 200, description = "The figures that the caller may see", body = Report),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn report(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    query: TryQuery<ReportQuery>,
) -> Reply<Report> {
    Ok(Json(service.usage.report(&caller, &query?.0).await?))
}

/// Show the caller's fair share, disk quotas and balances
#[utoipa::path(get, path = "/api/v1/standing", responses(
    (status = 200, description = "What the clusters and the site's files say", body = Standing),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn standing(
    State(service): State<Service>,
    Extension(caller): Authenticated,
) -> Reply<Standing> {
    Ok(Json(service.usage.standing(&caller).await))
}

/// List the caller's notifications of the last day
#[utoipa::path(get, path = "/api/v1/notifications", params(NotificationQuery), responses(
    (status = 200, description = "The notifications after the given one", body = Notifications),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn notifications(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    query: TryQuery<NotificationQuery>,
) -> Reply<Notifications> {
    Ok(Json(service.notifications.list(&caller, &query?.0).await?))
}

//! Keeps a page up to date: the server renders the page again for its viewer, and sends it if it
//! has changed.
//!
//! A page is not rendered until the browser has taken the previous one, so a slow viewer delays
//! nobody else.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use futures_util::{Stream, StreamExt, stream};
use onequeue_server::extract::TryQuery;
use onequeue_server::reply::ApiError;
use onequeue_server::throttle::Resource;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use crate::context::RequestContext;
use crate::jobs::list::ListQuery;
use crate::page::PageResult;

/// The shortest time between two refreshes of a page.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// The longest time between two refreshes. This catches changes other than those of jobs, such as a
/// cluster's health and elapsed times.
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// A refresh that takes longer, such as a search of all jobs, goes on beside the others. Its viewer then
/// rests for ten times as long.
const LONGEST_TURN: Duration = Duration::from_millis(250);
/// A large page is refreshed less often, to stay within this rate.
const BYTES_PER_SECOND: f32 = 200_000.0;

#[derive(Clone)]
pub(super) struct LivePages(pub Router);

/// Marks a request as a live refresh.
#[derive(Clone)]
pub(super) struct Refresh;

/// Makes refreshes run one at a time. Each then pauses for as long as it took, so all viewers
/// together use about half of a thread.
#[derive(Default)]
pub(super) struct RefreshLock(Mutex<()>);

#[derive(Deserialize)]
pub(super) struct LiveQuery {
    page: String,
}

struct Viewer {
    context: RequestContext,
    pages: Router,
    uri: Uri,
    changes: watch::Receiver<u64>,
    /// Signals changes of launched apps, if the page shows their cards.
    card_changes: Option<watch::Receiver<()>>,
    /// The hash and the size of what was last sent.
    sent: Option<(u64, usize)>,
    rest: Duration,
}

impl Viewer {
    /// Renders the page. Returns `None` if the viewer may no longer see it.
    async fn render(&mut self) -> Option<String> {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = self.uri.clone();
        // Look the user up again, because permissions can be revoked while a page is open.
        let caller = self.context.service.refresh(&self.context.caller).await.ok()?;
        request.extensions_mut().insert(caller);
        request.extensions_mut().insert(Refresh);
        let turn = self.context.service.refreshes.0.lock().await;
        let started = Instant::now();
        self.changes.mark_unchanged();
        let mut rendering = pin!(self.pages.clone().oneshot(request));
        let Ok(response) = match timeout(LONGEST_TURN, &mut rendering).await {
            Ok(response) => {
                sleep(started.elapsed()).await;
                drop(turn);
                response
            }
            Err(_) => {
                drop(turn);
                let response = rendering.await;
                self.rest = started.elapsed() * 10;
                response
            }
        };
        let page = Some(response).filter(|response| response.status().is_success())?.into_body();
        String::from_utf8(to_bytes(page, usize::MAX).await.ok()?.into()).ok()
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some((_, size)) = self.sent {
                sleep(std::mem::take(&mut self.rest)).await;
                sleep(MIN_INTERVAL.max(Duration::from_secs_f32(size as f32 / BYTES_PER_SECOND)))
                    .await;
                let card_changes = async { self.card_changes.as_mut()?.changed().await.ok() };
                tokio::select! {
                    _ = timeout(MAX_INTERVAL, self.changes.changed()) => {}
                    Some(()) = card_changes => {}
                }
            }
            let page = self.render().await?;
            let mut hasher = DefaultHasher::new();
            page.hash(&mut hasher);
            if self.sent.replace((hasher.finish(), page.len())) != self.sent {
                return Some(Event::default().data(serde_json::Value::from(page).to_string()));
            }
        }
    }
}

/// Responds with server-sent events, which end when the viewer is signed out.
pub(super) fn events(
    context: &RequestContext,
    events: impl Stream<Item = Event> + Send + 'static,
) -> Result<Response, ApiError> {
    let permit = context.service.throttle.try_take(Resource::Streams(context.caller.owner().uid));
    let permit = permit.ok_or_else(|| {
        let problem = onequeue_model::Problem::new("you have too many pages open", "close some");
        ApiError(StatusCode::TOO_MANY_REQUESTS, problem)
    })?;
    let events = events.take_until(context.end()).map(move |event| {
        let _held = &permit;
        Ok::<_, Infallible>(event)
    });
    // Without this header, nginx would buffer the events.
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((unbuffered, Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

/// Returns the user whose jobs are the only ones on a page, if there is such a user. The figures of
/// clusters change all the time, so they are left to the refreshes that come with time.
async fn owner_of_jobs_on(context: &RequestContext, uri: &Uri) -> Option<u32> {
    let own = context.caller.owner().uid;
    if let Some(name) = uri.path().strip_prefix("/jobs/") {
        let name = percent_decode_str(name).decode_utf8_lossy();
        let job = context.service.broker.query.resolve_one(&context.caller, &name).await;
        return Some(job.map_or(own, |job| job.owner.uid));
    }
    let list = serde_urlencoded::from_str::<ListQuery>(uri.query().unwrap_or_default());
    (uri.path() != "/jobs" || list.is_ok_and(|list| list.is_own())).then_some(own)
}

pub(super) async fn follow(
    context: RequestContext,
    Extension(LivePages(pages)): Extension<LivePages>,
    query: TryQuery<LiveQuery>,
) -> PageResult {
    let uri: Uri =
        query?.page.parse().map_err(|error| ApiError::malformed(StatusCode::BAD_REQUEST, error))?;
    let changes = context.service.broker.query.changes(owner_of_jobs_on(&context, &uri).await);
    let has_cards = ["/apps", "/cards/"].iter().any(|prefix| uri.path().starts_with(prefix));
    let card_changes = has_cards.then(|| context.service.apps.card_changes());
    let viewer = Viewer {
        context: context.clone(),
        pages,
        uri,
        changes,
        card_changes,
        sent: None,
        rest: Duration::ZERO,
    };
    events(
        &context,
        stream::unfold(viewer, async |mut viewer| Some((viewer.next().await?, viewer))),
    )
}

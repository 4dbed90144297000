//! Keeps a page up to date: it is rendered again for its viewer, and sent if it has changed.
//!
//! Nothing is rendered until the last page has been taken, so a slow viewer holds nothing up.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use futures_util::{Stream, StreamExt, stream};
use onequeue_server::extract::InQuery;
use onequeue_server::reply::Refusal;
use onequeue_server::throttle::Share;
use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use super::frame::{Page, Visit};

const SOONEST: Duration = Duration::from_millis(500);
/// For what is no change of a job: a cluster's health, and the time that has passed.
const LATEST: Duration = Duration::from_secs(5);
const BYTES_A_SECOND: f32 = 200_000.0;

#[derive(Clone)]
pub(super) struct Pages(pub Router);

/// Marks a request as one of these.
#[derive(Clone)]
pub(super) struct Refresh;

/// Refreshes take turns, and each rests for as long as it took, up to [`SOONEST`]. However many view,
/// they use about half of a thread.
#[derive(Default)]
pub(super) struct Refreshes(Mutex<()>);

#[derive(Deserialize)]
pub(super) struct Followed {
    page: String,
}

struct Viewer {
    visit: Visit,
    pages: Router,
    uri: Uri,
    changes: watch::Receiver<u64>,
    /// For a page with cards.
    app_news: Option<watch::Receiver<()>>,
    /// The hash and the size of what was last sent.
    sent: Option<(u64, usize)>,
}

impl Viewer {
    /// Nothing if it is no longer this viewer's to see.
    async fn render(&mut self) -> Option<String> {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = self.uri.clone();
        // Rights can be taken away while a page is open.
        let caller = self.visit.service.refresh(&self.visit.caller).await.ok()?;
        request.extensions_mut().insert(caller);
        request.extensions_mut().insert(Refresh);
        let (_turn, began) = (self.visit.service.refreshes.0.lock().await, Instant::now());
        self.changes.mark_unchanged();
        let Ok(response) = self.pages.clone().oneshot(request).await;
        sleep(began.elapsed().min(SOONEST)).await;
        let page = Some(response).filter(|it| it.status().is_success())?.into_body();
        String::from_utf8(to_bytes(page, usize::MAX).await.ok()?.into()).ok()
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some((_, size)) = self.sent {
                sleep(SOONEST.max(Duration::from_secs_f32(size as f32 / BYTES_A_SECOND))).await;
                let app_news = async { self.app_news.as_mut()?.changed().await.ok() };
                tokio::select! {
                    _ = timeout(LATEST, self.changes.changed()) => {}
                    Some(()) = app_news => {}
                }
            }
            let (page, mut hasher) = (self.render().await?, DefaultHasher::new());
            page.hash(&mut hasher);
            if self.sent.replace((hasher.finish(), page.len())) != self.sent {
                return Some(Event::default().data(serde_json::Value::from(page).to_string()));
            }
        }
    }
}

/// Server-sent events, for as long as their viewer is signed in.
pub(super) fn events(
    visit: &Visit,
    events: impl Stream<Item = Event> + Send + 'static,
) -> Result<Response, Refusal> {
    let share = visit.service.throttle.try_take(Share::Streams(visit.caller.owner().uid));
    let share = share.ok_or_else(|| {
        let problem = onequeue_model::Problem::new("you have too many pages open", "close some");
        Refusal(StatusCode::TOO_MANY_REQUESTS, problem)
    })?;
    let events = events.take_until(visit.end()).map(move |event| {
        let _held = &share;
        Ok::<_, Infallible>(event)
    });
    // Without that header, nginx would gather them.
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((unbuffered, Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

pub(super) async fn follow(
    visit: Visit,
    Extension(Pages(pages)): Extension<Pages>,
    followed: InQuery<Followed>,
) -> Page {
    let uri: Uri =
        followed?.page.parse().map_err(|it| Refusal::malformed(StatusCode::BAD_REQUEST, it))?;
    let changes = visit.service.broker.query.changes();
    let has_cards = ["/apps", "/cards/"].iter().any(|it| uri.path().starts_with(it));
    let app_news = has_cards.then(|| visit.service.apps.card_changes());
    let viewer = Viewer { visit: visit.clone(), pages, uri, changes, app_news, sent: None };
    events(&visit, stream::unfold(viewer, async |mut it| Some((it.next().await?, it))))
}

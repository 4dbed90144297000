//! Passes one connection's requests on to the leader.
//!
//! A request waits while no leader can be reached. If the leader goes away after it was sent, a
//! read is sent again. For any other request, the client's connection is closed with no answer,
//! as it would be by the leader itself.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::Request;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use onequeue_api::NOT_FORWARDED;
use onequeue_ledger::LedgerError;
use onequeue_model::Problem;
use onequeue_server::reply::ApiError;
use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::election::{Leader, View};
use crate::link::{DialError, Greeting};

/// Requests wait this long for a leader, which covers a takeover and a restart of PostgreSQL. Later
/// in the same outage they fail after one try.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A failure this long after the last one belongs to another outage, for all that is known.
const OUTAGE_GAP: Duration = Duration::from_secs(60);

/// The way to the leader, which all of a standby's connections share.
pub(crate) struct Route {
    view: watch::Receiver<View>,
    /// When the leader could first and last not be reached.
    outage: Mutex<Option<(Instant, Instant)>>,
}

/// Returns once another daemon leads, or none does.
async fn replaced(mut view: watch::Receiver<View>, leader: Arc<Leader>) {
    let _ = view
        .wait_for(|view| view.leader.as_ref().is_none_or(|now| !Arc::ptr_eq(now, &leader)))
        .await;
}

impl Route {
    pub fn new(view: watch::Receiver<View>) -> Self {
        Self { view, outage: Mutex::default() }
    }

    /// Notes a failure, and returns how long the outage has lasted.
    fn note_failure(&self) -> Duration {
        let (mut outage, now) = (self.outage.lock(), Instant::now());
        let first =
            outage.filter(|(_, last)| now - *last < OUTAGE_GAP).map_or(now, |(first, _)| first);
        *outage = Some((first, now));
        now - first
    }

    async fn connect_to(
        &self,
        leader: Arc<Leader>,
        greeting: &Greeting,
    ) -> Result<Upstream, DialError> {
        let link = leader.dialer.dial(greeting).await?;
        let (sender, connection) = handshake(TokioIo::new(link))
            .await
            .map_err(|error| DialError::Unreached(error.to_string()))?;
        // A leader that is frozen or cut off closes nothing by itself.
        let replaced = replaced(self.view.clone(), Arc::clone(&leader));
        tokio::spawn(async move {
            tokio::select! {
                _ = connection.with_upgrades() => {}
                () = replaced => {}
            }
        });
        Ok(Upstream { sender, leader })
    }

    async fn connect(&self, greeting: &Greeting) -> Result<Upstream, Problem> {
        let mut view = self.view.clone();
        loop {
            let View { leader, trouble, .. } = view.borrow_and_update().clone();
            let mut problem = Problem::new("no daemon leads at the moment", "try again");
            if let Some(leader) = leader {
                let connected = tokio::select! {
                    connected = self.connect_to(Arc::clone(&leader), greeting) => connected,
                    () = replaced(view.clone(), Arc::clone(&leader)) => continue,
                };
                match connected {
                    Ok(upstream) => {
                        self.outage.lock().take();
                        return Ok(upstream);
                    }
                    Err(DialError::Refused(problem)) => return Err(problem),
                    Err(DialError::Unreached(why)) => {
                        let message = format!("the daemon on {} leads, but {why}", leader.host);
                        let hint = "the site's admins should read its log, and let the daemons' hosts reach 'ledger.listen'";
                        problem = Problem::new(message, hint);
                    }
                }
            }
            let may_pass = matches!(
                trouble,
                None | Some(
                    LedgerError::Disconnected(_) | LedgerError::Stalled | LedgerError::TooNew
                )
            );
            if self.note_failure() > PATIENCE || !may_pass {
                return Err(trouble.map_or(problem, Problem::from));
            }
            let _ = timeout(RETRY_PAUSE, view.changed()).await;
        }
    }
}

struct Upstream {
    sender: SendRequest<Body>,
    leader: Arc<Leader>,
}

pub(crate) struct Forwarder {
    route: Arc<Route>,
    greeting: Greeting,
    upstream: Mutex<Option<Upstream>>,
}

impl Forwarder {
    pub fn new(route: Arc<Route>, greeting: Greeting) -> Self {
        Self { route, greeting, upstream: Mutex::default() }
    }

    pub async fn forward(&self, mut request: Request<Incoming>) -> Result<Response, hyper::Error> {
        let client = hyper::upgrade::on(&mut request);
        // A MUNGE credential is valid only once.
        let is_munge =
            |value: &HeaderValue| value.as_bytes().to_ascii_lowercase().starts_with(b"munge");
        let is_repeatable = request.method().is_safe()
            && request.body().is_end_stream()
            && !request.headers().get(AUTHORIZATION).is_some_and(is_munge);
        let (head, body) = request.into_parts();
        let mut again = is_repeatable.then(|| Request::from_parts(head.clone(), Body::empty()));
        let mut request = Request::from_parts(head, Body::new(body));
        let mut kept = self.upstream.lock().take();
        let (mut response, upstream) = loop {
            let mut upstream = match kept.take() {
                Some(upstream) => upstream,
                None => match self.route.connect(&self.greeting).await {
                    Ok(upstream) => upstream,
                    Err(problem) => {
                        let error = ApiError(StatusCode::SERVICE_UNAVAILABLE, problem);
                        return Ok(([(NOT_FORWARDED, "true")], error).into_response());
                    }
                },
            };
            if upstream.sender.ready().await.is_ok() {
                match upstream.sender.try_send_request(request).await {
                    Ok(response) => break (response, upstream),
                    Err(mut error) => {
                        request = error
                            .take_message()
                            .or_else(|| again.take())
                            .ok_or_else(|| error.into_error())?
                    }
                }
            }
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let leader = hyper::upgrade::on(&mut response);
            let relay = async {
                let (client, leader) = tokio::try_join!(client, leader).ok()?;
                copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(leader)).await.ok()
            };
            let replaced = replaced(self.route.view.clone(), upstream.leader);
            tokio::spawn(async move {
                tokio::select! {
                    _ = relay => {}
                    () = replaced => {}
                }
            });
        } else {
            *self.upstream.lock() = Some(upstream);
        }
        Ok(response.map(Body::new))
    }
}

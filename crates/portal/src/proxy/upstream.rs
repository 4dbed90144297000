//! One connection to an app.

use std::time::Duration;

use axum::http::{Request, Response, StatusCode};
use http_body_util::{Either, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use onequeue_app_sessions::{AppStream, ProxyGrant};
use onequeue_server::reply::Refusal;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::time::Instant;

use crate::frame::Visit;

/// After so long a rest, the app may be closing the connection just as it is used again.
const RESTED: Duration = Duration::from_millis(500);
const RELAY_BYTES: usize = 64 << 10;

type Payload = Either<Incoming, Empty<Bytes>>;

pub(super) struct Upstream {
    visit: Visit,
    passage: ProxyGrant,
    sender: Option<SendRequest<Payload>>,
    used_at: Instant,
}

impl Upstream {
    pub fn new(visit: Visit, passage: ProxyGrant) -> Self {
        Self { visit, passage, sender: None, used_at: Instant::now() }
    }

    /// Runs it until it ends, the user signs out, the app ends or the daemon stops.
    fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        let (end, passage) = (self.visit.end(), self.passage.clone());
        // A task of its own, so that these are not polled for every read.
        let mut work = tokio::spawn(async move { drop(work.await) });
        tokio::spawn(async move {
            tokio::select! {
                _ = &mut work => {}
                () = end => {}
                () = passage.closed() => {}
            }
            work.abort();
        });
    }

    async fn speak(
        &mut self,
        wire: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<(), Refusal> {
        let mut builder = Builder::new();
        let begun = builder.title_case_headers(true).handshake(TokioIo::new(wire)).await;
        let (sender, connection) = begun.map_err(|error| self.passage.not_answering(error))?;
        self.spawn(connection.with_upgrades());
        (self.sender, self.used_at) = (Some(sender), Instant::now());
        Ok(())
    }

    pub async fn is_open(&mut self) -> bool {
        let Some(sender) = &mut self.sender else { return false };
        sender.is_ready()
            || tokio::time::timeout(RESTED, sender.ready()).await.is_ok_and(|it| it.is_ok())
    }

    pub async fn open(&mut self) -> Result<(), Refusal> {
        if self.sender.is_some() {
            return Ok(());
        }
        Box::pin(async {
            match self.passage.connect().await? {
                AppStream::Direct(stream) => self.speak(stream).await,
                AppStream::Tunnel(tunnel) => self.speak(tunnel).await,
            }
        })
        .await
    }

    async fn ask(&mut self, request: Request<Payload>) -> Result<Response<Incoming>, Refusal> {
        self.open().await?;
        let sender = self
            .sender
            .as_mut()
            .ok_or_else(|| self.passage.not_answering("it is not connected"))?;
        let answer = sender.send_request(request).await;
        self.used_at = Instant::now();
        Ok(answer.map_err(|_| {
            self.passage.not_answering("the connection closed before an answer came")
        })?)
    }

    /// If the app takes an upgrade, the bytes of the two connections are relayed from then on.
    pub async fn send(
        &mut self,
        request: Request<Incoming>,
        browser: Option<OnUpgrade>,
    ) -> Result<Response<Incoming>, Refusal> {
        let is_repeatable = request.method().is_safe() && request.body().is_end_stream();
        let (head, body) = request.into_parts();
        let spare =
            is_repeatable.then(|| Request::from_parts(head.clone(), Either::Right(Empty::new())));
        if !is_repeatable && self.used_at.elapsed() > RESTED {
            self.sender = None;
        }
        let mut response =
            match (self.ask(Request::from_parts(head, Either::Left(body))).await, spare) {
                (Err(_), Some(spare)) => {
                    self.sender = None;
                    Box::pin(self.ask(spare)).await?
                }
                (answer, _) => answer?,
            };
        if let Some(browser) =
            browser.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
        {
            let app = hyper::upgrade::on(&mut response);
            self.spawn(async move {
                let (browser, app) = tokio::try_join!(browser, app).ok()?;
                let (mut browser, mut app) = (TokioIo::new(browser), TokioIo::new(app));
                copy_bidirectional_with_sizes(&mut browser, &mut app, RELAY_BYTES, RELAY_BYTES)
                    .await
                    .ok()
            });
        }
        Ok(response)
    }
}

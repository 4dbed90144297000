//! One connection to an app.

use std::time::Duration;

use axum::http::{Request, Response, StatusCode};
use http_body_util::{Either, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use onequeue_app_sessions::{AppStream, ProxyGrant};
use onequeue_server::reply::ApiError;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::time::Instant;

use crate::context::RequestContext;

/// After this much idle time, the app may be closing the connection just as it is reused.
const IDLE_LIMIT: Duration = Duration::from_millis(500);
const RELAY_BYTES: usize = 64 << 10;

type Payload = Either<Incoming, Empty<Bytes>>;

pub(super) struct Upstream {
    context: RequestContext,
    grant: ProxyGrant,
    sender: Option<SendRequest<Payload>>,
    used_at: Instant,
}

impl Upstream {
    pub fn new(context: RequestContext, grant: ProxyGrant) -> Self {
        Self { context, grant, sender: None, used_at: Instant::now() }
    }

    /// Runs `work` until it ends, the user signs out, the app ends or the daemon stops.
    fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        let end = self.context.end();
        let grant = self.grant.clone();
        // `work` gets its own task, so that the other futures are not polled on every read.
        let mut work = tokio::spawn(async move { drop(work.await) });
        tokio::spawn(async move {
            tokio::select! {
                _ = &mut work => {}
                () = end => {}
                () = grant.closed() => {}
            }
            work.abort();
        });
    }

    async fn start_http(
        &mut self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<(), ApiError> {
        let mut builder = Builder::new();
        let handshake = builder.title_case_headers(true).handshake(TokioIo::new(stream)).await;
        let (sender, connection) = handshake.map_err(|error| self.grant.not_answering(error))?;
        self.spawn(connection.with_upgrades());
        self.sender = Some(sender);
        self.used_at = Instant::now();
        Ok(())
    }

    pub async fn is_open(&mut self) -> bool {
        let Some(sender) = &mut self.sender else { return false };
        sender.is_ready()
            || tokio::time::timeout(IDLE_LIMIT, sender.ready())
                .await
                .is_ok_and(|ready| ready.is_ok())
    }

    pub async fn open(&mut self) -> Result<(), ApiError> {
        if self.sender.is_some() {
            return Ok(());
        }
        Box::pin(async {
            match self.grant.connect().await? {
                AppStream::Direct(stream) => self.start_http(stream).await,
                AppStream::Tunnel(tunnel) => self.start_http(tunnel).await,
            }
        })
        .await
    }

    async fn send_once(
        &mut self,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, ApiError> {
        self.open().await?;
        let sender =
            self.sender.as_mut().ok_or_else(|| self.grant.not_answering("it is not connected"))?;
        let response = sender.send_request(request).await;
        self.used_at = Instant::now();
        Ok(response
            .map_err(|_| self.grant.not_answering("the connection closed before an answer came"))?)
    }

    /// Sends a request, and retries it once on a new connection if that is safe. If the app accepts
    /// an upgrade, the two connections' bytes are relayed from then on.
    pub async fn send(
        &mut self,
        request: Request<Incoming>,
        browser: Option<OnUpgrade>,
    ) -> Result<Response<Incoming>, ApiError> {
        let is_repeatable = request.method().is_safe() && request.body().is_end_stream();
        let (head, body) = request.into_parts();
        let retry =
            is_repeatable.then(|| Request::from_parts(head.clone(), Either::Right(Empty::new())));
        if !is_repeatable && self.used_at.elapsed() > IDLE_LIMIT {
            self.sender = None;
        }
        let mut response =
            match (self.send_once(Request::from_parts(head, Either::Left(body))).await, retry) {
                (Err(_), Some(retry)) => {
                    self.sender = None;
                    Box::pin(self.send_once(retry)).await?
                }
                (response, _) => response?,
            };
        if let Some(browser) = browser
            && response.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            let app = hyper::upgrade::on(&mut response);
            self.spawn(async move {
                let (browser, app) = tokio::try_join!(browser, app).ok()?;
                let mut browser = TokioIo::new(browser);
                let mut app = TokioIo::new(app);
                copy_bidirectional_with_sizes(&mut browser, &mut app, RELAY_BYTES, RELAY_BYTES)
                    .await
                    .ok()
            });
        }
        Ok(response)
    }
}

//! A terminal's WebSocket. Binary messages carry the terminal's bytes in both directions. Text
//! messages are JSON: the browser sends [`Control`], and the portal sends one [`End`] at the end.

use std::time::Duration;

use axum::Extension;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use onequeue_host_access::shell::{Destination, Running, Size};
use onequeue_model::{Problem, RequestError};
use onequeue_server::audit::AuditDetail;
use onequeue_server::extract::TryQuery;
use onequeue_server::reply::ApiError;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::{Instant, interval, timeout};

use super::ShellQuery;
use crate::context::RequestContext;
use crate::page::PageResult;
use crate::text::sentence;

/// The size limit of one message, and of the input that is buffered for a command that is not
/// reading.
const MAX_INPUT_BYTES: usize = 1 << 20;
/// Pings keep proxies from closing an idle socket, and show whether the browser is still there.
const PING_INTERVAL: Duration = Duration::from_secs(25);
const IDLE_TIMEOUT: Duration = Duration::from_secs(180);
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Control {
    rows: Option<u16>,
    columns: Option<u16>,
    /// True while the browser is behind with drawing, so the output must wait.
    paused: Option<bool>,
}

#[derive(Serialize)]
struct End {
    succeeded: bool,
    message: String,
}

impl End {
    fn new(succeeded: bool, message: impl Into<String>) -> Self {
        Self { succeeded, message: message.into() }
    }
}

impl From<RequestError> for End {
    fn from(RequestError { problem, .. }: RequestError) -> Self {
        Self::new(false, format!("{} {}", sentence(problem.message), sentence(problem.hint)))
    }
}

struct Session {
    socket: WebSocket,
    size: Size,
    is_paused: bool,
}

impl Session {
    fn apply(&mut self, Control { rows, columns, paused }: Control) {
        self.size.rows = rows.unwrap_or(self.size.rows).max(1);
        self.size.columns = columns.unwrap_or(self.size.columns).max(1);
        self.is_paused = paused.unwrap_or(self.is_paused);
    }

    async fn send(&mut self, message: Message) -> Result<(), End> {
        timeout(IDLE_TIMEOUT, self.socket.send(message))
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(connection_lost)
    }

    /// Relays bytes between the socket and the command until the command ends. Returns its exit
    /// code.
    async fn relay(&mut self, running: Running) -> Result<Option<i32>, End> {
        let Running { mut input, mut output, mut process } = running;
        let mut pending_input = Vec::new();
        let mut pings = interval(PING_INTERVAL);
        let mut last_heard = Instant::now();
        loop {
            tokio::select! {
                message = self.socket.recv(), if pending_input.len() < MAX_INPUT_BYTES => {
                    last_heard = Instant::now();
                    match message.and_then(Result::ok).ok_or_else(connection_lost)? {
                        Message::Binary(bytes) => pending_input.extend(bytes),
                        Message::Text(text) => {
                            self.apply(serde_json::from_str(&text).unwrap_or_default());
                            // A resize fails only if the command has ended, which the end of its
                            // output will show.
                            let _ = timeout(SHORT_TIMEOUT, process.resize(self.size)).await;
                        }
                        Message::Close(_) => return Err(connection_lost()),
                        Message::Ping(_) | Message::Pong(_) => {}
                    }
                }
                written = input.write(&pending_input), if !pending_input.is_empty() => {
                    pending_input.drain(..written.unwrap_or(pending_input.len()));
                }
                bytes = output.fill_buf(), if !self.is_paused => {
                    let bytes = bytes.unwrap_or_default().to_vec();
                    if bytes.is_empty() {
                        break;
                    }
                    output.consume(bytes.len());
                    self.send(Message::binary(bytes)).await?;
                }
                _ = pings.tick() => match last_heard.elapsed() < IDLE_TIMEOUT {
                    true => self.send(Message::Ping(Default::default())).await?,
                    false => return Err(connection_lost()),
                },
            }
        }
        Ok(timeout(IDLE_TIMEOUT, process.ended()).await.unwrap_or_default().code)
    }

    async fn run(
        &mut self,
        context: &RequestContext,
        destination: &Destination,
    ) -> Result<End, End> {
        let _permit = context.service.hosts.reserve_terminal(&context.caller)?;
        if let Some(login) = destination.login(self.size).await?
            && self.relay(login).await? != Some(0)
        {
            return Err(End::new(false, "The login failed. The terminal shows ssh's messages."));
        }
        let connected = context.service.hosts.resume_after_login(destination).await;
        let Some(shell) = destination.shell(self.size).await? else {
            connected?;
            let message = format!(
                "You are connected to {}. You can use its jobs and files again.",
                destination.cluster
            );
            return Ok(End::new(true, message));
        };
        Ok(match self.relay(shell).await? {
            Some(0) => End::new(true, "The shell has ended."),
            Some(code) => End::new(false, format!("The shell has ended with exit code {code}.")),
            None => End::new(false, "The shell was ended by a signal."),
        })
    }
}

fn connection_lost() -> End {
    End::new(false, "The connection was lost.")
}

async fn serve(
    context: RequestContext,
    destination: Destination,
    initial: Control,
    socket: WebSocket,
) {
    let mut session = Session { socket, size: Size { rows: 24, columns: 80 }, is_paused: false };
    session.apply(initial);
    let (Ok(end) | Err(end)) = tokio::select! {
        end = session.run(&context, &destination) => end,
        () = context.end() => Err(match context.service.auth.login_refusal(&context.caller).await {
            Some(refusal) => refusal.into(),
            None => End::new(false, "You have signed out, or the portal has stopped."),
        }),
    };
    let close = async {
        session.send(Message::text(json!(end).to_string())).await?;
        session.send(Message::Close(None)).await?;
        // Closing with unread input would reset the connection, and lose the last message.
        while let Some(Ok(_)) = session.socket.recv().await {}
        Ok::<_, End>(())
    };
    let _ = timeout(SHORT_TIMEOUT, close).await;
}

pub(super) async fn connect(
    context: RequestContext,
    query: TryQuery<ShellQuery>,
    initial: TryQuery<Control>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> PageResult {
    let bad_request =
        |reason: String| ApiError(StatusCode::BAD_REQUEST, Problem::new(reason, "open /shell"));
    let target =
        query?.0.target().ok_or_else(|| bad_request("no cluster or job is named".into()))?;
    let destination = context.service.hosts.shell_destination(&context.caller, &target).await?;
    let initial = initial?.0;
    let upgrade = upgrade.map_err(|rejection| bad_request(rejection.body_text()))?;
    let audit_detail = Extension(AuditDetail(
        json!({ "cluster": destination.cluster, "host": destination.shell_host }),
    ));
    let upgrade = upgrade.max_message_size(MAX_INPUT_BYTES).max_frame_size(MAX_INPUT_BYTES);
    Ok((audit_detail, upgrade.on_upgrade(|socket| serve(context, destination, initial, socket)))
        .into_response())
}

//! A terminal's WebSocket. Binary messages are its bytes, both ways. As text the browser sends a
//! [`Control`], and the portal at last an [`End`].

use std::time::Duration;

use axum::Extension;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use onequeue_host_access::shell::{Destination, Running, Size};
use onequeue_model::{Problem, RequestError};
use onequeue_server::audit::Detail;
use onequeue_server::extract::InQuery;
use onequeue_server::reply::Refusal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::{Instant, interval, timeout};

use super::Asked;
use crate::frame::{Page, Visit};
use crate::text::sentence;

/// Of one message, and of what is typed ahead of a command that does not read.
const MAX_TYPED_BYTES: usize = 1 << 20;
/// Keeps proxies from closing an idle socket, and shows whether the browser is still there.
const PING: Duration = Duration::from_secs(25);
const SILENCE: Duration = Duration::from_secs(180);
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Control {
    rows: Option<u16>,
    columns: Option<u16>,
    /// The browser is behind with drawing, so the output has to wait.
    paused: Option<bool>,
}

#[derive(Serialize)]
struct End {
    is_well: bool,
    words: String,
}

impl End {
    fn new(is_well: bool, words: impl Into<String>) -> Self {
        Self { is_well, words: words.into() }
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
    fn take(&mut self, Control { rows, columns, paused }: Control) {
        self.size.rows = rows.unwrap_or(self.size.rows).max(1);
        self.size.columns = columns.unwrap_or(self.size.columns).max(1);
        self.is_paused = paused.unwrap_or(self.is_paused);
    }

    async fn send(&mut self, message: Message) -> Result<(), End> {
        timeout(SILENCE, self.socket.send(message)).await.ok().and_then(Result::ok).ok_or_else(lost)
    }

    /// Gives the command's exit code.
    async fn relay(&mut self, running: Running) -> Result<Option<i32>, End> {
        let Running { mut input, mut output, mut process } = running;
        let (mut typed, mut pings, mut heard_at) = (Vec::new(), interval(PING), Instant::now());
        loop {
            tokio::select! {
                message = self.socket.recv(), if typed.len() < MAX_TYPED_BYTES => {
                    heard_at = Instant::now();
                    match message.and_then(Result::ok).ok_or_else(lost)? {
                        Message::Binary(bytes) => typed.extend(bytes),
                        Message::Text(text) => {
                            self.take(serde_json::from_str(&text).unwrap_or_default());
                            // If the command has ended, its output shows that.
                            let _ = timeout(FAREWELL, process.resize(self.size)).await;
                        }
                        Message::Close(_) => return Err(lost()),
                        Message::Ping(_) | Message::Pong(_) => {}
                    }
                }
                written = input.write(&typed), if !typed.is_empty() => {
                    typed.drain(..written.unwrap_or(typed.len()));
                }
                shown = output.fill_buf(), if !self.is_paused => {
                    let shown = shown.unwrap_or_default().to_vec();
                    if shown.is_empty() {
                        break;
                    }
                    output.consume(shown.len());
                    self.send(Message::binary(shown)).await?;
                }
                _ = pings.tick() => match heard_at.elapsed() < SILENCE {
                    true => self.send(Message::Ping(Default::default())).await?,
                    false => return Err(lost()),
                },
            }
        }
        Ok(timeout(SILENCE, process.ended()).await.unwrap_or_default().code)
    }

    async fn run(&mut self, visit: &Visit, to: &Destination) -> Result<End, End> {
        let _seat = visit.service.hosts.reserve_terminal(&visit.caller)?;
        if let Some(login) = to.login(self.size).await?
            && self.relay(login).await? != Some(0)
        {
            return Err(End::new(false, "The login failed. What ssh said is in the terminal."));
        }
        let taken_up = visit.service.hosts.resume_after_login(to).await;
        let Some(shell) = to.shell(self.size).await? else {
            taken_up?;
            let words = format!("You are connected to {}. Its jobs and files go on.", to.cluster);
            return Ok(End::new(true, words));
        };
        Ok(match self.relay(shell).await? {
            Some(0) => End::new(true, "The shell has ended."),
            Some(code) => End::new(false, format!("The shell has ended with exit code {code}.")),
            None => End::new(false, "The shell was ended by a signal."),
        })
    }
}

fn lost() -> End {
    End::new(false, "The connection was lost.")
}

async fn serve(visit: Visit, to: Destination, first: Control, socket: WebSocket) {
    let mut session = Session { socket, size: Size { rows: 24, columns: 80 }, is_paused: false };
    session.take(first);
    let (Ok(end) | Err(end)) = tokio::select! {
        end = session.run(&visit, &to) => end,
        () = visit.end() => Err(match visit.service.auth.login_refusal(&visit.caller).await {
            Some(refusal) => refusal.into(),
            None => End::new(false, "You have signed out, or the portal has stopped."),
        }),
    };
    let farewell = async {
        session.send(Message::text(json!(end).to_string())).await?;
        session.send(Message::Close(None)).await?;
        // Closing with unread input would reset the connection, and lose those words.
        while let Some(Ok(_)) = session.socket.recv().await {}
        Ok::<_, End>(())
    };
    let _ = timeout(FAREWELL, farewell).await;
}

pub(super) async fn connect(
    visit: Visit,
    asked: InQuery<Asked>,
    first: InQuery<Control>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Page {
    let misused = |why: String| Refusal(StatusCode::BAD_REQUEST, Problem::new(why, "open /shell"));
    let target = asked?.0.target().ok_or_else(|| misused("no cluster or job is named".into()))?;
    let (to, first) =
        (visit.service.hosts.shell_destination(&visit.caller, &target).await?, first?.0);
    let upgrade = upgrade.map_err(|rejection| misused(rejection.body_text()))?;
    let noted = Extension(Detail(json!({ "cluster": to.cluster, "host": to.shell_host })));
    let upgrade = upgrade.max_message_size(MAX_TYPED_BYTES).max_frame_size(MAX_TYPED_BYTES);
    Ok((noted, upgrade.on_upgrade(|socket| serve(visit, to, first, socket))).into_response())
}

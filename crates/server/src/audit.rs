//! A site's audit log. It has one line of JSON for each change, and for each request that was
//! refused as unauthorized or forbidden. It never contains a script, a variable or a credential.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use axum::Extension;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use jiff::Timestamp;
use onequeue_api::ControlResult;
use onequeue_auth::Principal;
use onequeue_model::RequestError;
use serde_json::{Value, json};

use crate::listen::Peer;
use crate::reply::ApiError;

/// The most job ids that one entry lists for a failed control request.
const AUDITED_IDS: usize = 100;

/// The audit log's file. A personal daemon has none.
pub struct AuditLog(Option<PathBuf>);

/// What the log records about a request before the request is handled.
pub struct AuditEvent {
    peer: Peer,
    request: String,
    is_change: bool,
}

/// Extra fields for a request's entry, which a handler attaches to its response. A read-only
/// request is logged too if it has these.
#[derive(Clone)]
pub struct AuditDetail(pub Value);

/// A reply, with the detail for its entry in the audit log.
pub(crate) type Audited<T> = Result<(Extension<AuditDetail>, T), ApiError>;

pub(crate) fn audited<T>(detail: Value, reply: T) -> Audited<T> {
    Ok((Extension(AuditDetail(detail)), reply))
}

/// Returns the audit detail of a control request: each job's result, or the first of the `asked`
/// ids if the whole request failed.
pub fn control_detail(
    asked: &[String],
    results: &Result<Vec<ControlResult>, RequestError>,
) -> Value {
    let describe = |result: &ControlResult| json!({ "job": result.job.display_id, "owner": result.job.user, "verdict": result.verdict });
    let ids = asked.iter().take(AUDITED_IDS).map(|id| format!("{id:.100}"));
    match results {
        Ok(results) => results.iter().map(describe).collect(),
        Err(_) => json!({ "asked": ids.collect::<Vec<_>>() }),
    }
}

impl AuditEvent {
    pub fn new(peer: Peer, method: &Method, path: &str) -> Self {
        Self {
            peer,
            request: format!("{:.10} {path:.200}", method.as_str()),
            is_change: !method.is_safe() && !path.starts_with(crate::routes::drop_in::PREFIX),
        }
    }
}

impl AuditLog {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self(file)
    }

    /// Appends an entry if the request needs one, and returns `response` unchanged.
    pub async fn write(
        &self,
        event: AuditEvent,
        caller: Option<&Principal>,
        response: Response,
    ) -> Response {
        let status = response.status();
        let detail = response.extensions().get::<AuditDetail>();
        let is_refused = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status);
        let Some(file) = self.0.clone() else { return response };
        if !(event.is_change || is_refused || detail.is_some()) {
            return response;
        }
        let line = json!({
            "time": Timestamp::now(),
            "user": caller.map(|caller| &caller.owner().name),
            "uid": caller.map(|caller| caller.owner().uid),
            "from": match event.peer {
                Peer::Socket(_) => "socket".to_owned(),
                Peer::OtherHost(_, host) => format!("socket on {host}"),
                Peer::Remote(address) | Peer::Loopback(address, _) => address.ip().to_string(),
            },
            "token": caller.and_then(|caller| caller.token),
            "request": event.request,
            "status": status.as_u16(),
            "detail": detail.map(|detail| &detail.0),
        });
        // The file is opened for each line, so that it can be rotated without signalling the
        // daemon.
        let append = move || {
            let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(file)?;
            file.write_all(format!("{line}\n").as_bytes())
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(append).await {
            tracing::error!(%error, "the audit log cannot be written");
        }
        response
    }
}

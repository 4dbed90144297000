//! A site's log of who did what: a line of JSON for each change, and for each request that was
//! not its caller's to make. No script, variable or credential is ever in it.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use axum::Extension;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use jiff::Timestamp;
use onequeue_api::OrderResult;
use onequeue_auth::Principal;
use onequeue_model::RequestError;
use serde_json::{Value, json};

use crate::listen::Peer;
use crate::reply::Refusal;

const AUDITED_IDS: usize = 100;

pub struct Audit(Option<PathBuf>);

pub struct Deed {
    peer: Peer,
    request: String,
    changes: bool,
}

/// What a route adds to the line, by way of its response. It makes a reading request worth a line.
#[derive(Clone)]
pub struct Detail(pub Value);

/// A reply, with what the log is to say of it.
pub(crate) type Noted<T> = Result<(Extension<Detail>, T), Refusal>;

pub(crate) fn noted<T>(detail: Value, reply: T) -> Noted<T> {
    Ok((Extension(Detail(detail)), reply))
}

/// An order that fails as a whole is noted with the first of the ids that it `asked` for.
pub fn order_detail(asked: &[String], results: &Result<Vec<OrderResult>, RequestError>) -> Value {
    let each = |it: &OrderResult| json!({ "job": it.job.display_id, "owner": it.job.user, "verdict": it.verdict });
    let ids = asked.iter().take(AUDITED_IDS).map(|id| format!("{id:.100}"));
    match results {
        Ok(results) => results.iter().map(each).collect(),
        Err(_) => json!({ "asked": ids.collect::<Vec<_>>() }),
    }
}

impl Deed {
    pub fn new(peer: Peer, method: &Method, path: &str) -> Self {
        Self {
            peer,
            request: format!("{:.10} {path:.200}", method.as_str()),
            changes: !method.is_safe() && !path.starts_with(crate::drop_in::PREFIX),
        }
    }
}

impl Audit {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self(file)
    }

    pub async fn write(
        &self,
        deed: Deed,
        caller: Option<&Principal>,
        response: Response,
    ) -> Response {
        let (status, detail) = (response.status(), response.extensions().get::<Detail>());
        let refused = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status);
        let Some(file) = self.0.clone().filter(|_| deed.changes || refused || detail.is_some())
        else {
            return response;
        };
        let line = json!({
            "time": Timestamp::now(),
            "user": caller.map(|it| &it.owner().name),
            "uid": caller.map(|it| it.owner().uid),
            "from": match deed.peer {
                Peer::Here(_) => "socket".to_owned(),
                Peer::Afar(address) | Peer::Loopback(address, _) => address.ip().to_string(),
            },
            "token": caller.and_then(|it| it.token),
            "request": deed.request,
            "status": status.as_u16(),
            "detail": detail.map(|it| &it.0),
        });
        // Opened for each line, so that it can be rotated without a signal.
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

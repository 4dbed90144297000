//! Signing in and out.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::Timestamp;
use onequeue_auth::Secret;
use onequeue_broker::access::Caller;
use onequeue_config::Portal as Settings;
use onequeue_model::{ErrorKind, Problem};
use onequeue_server::audit::{Deed, Detail};
use onequeue_server::door;
use onequeue_server::extract::{InForm, InQuery};
use onequeue_server::listen::Peer;
use onequeue_server::reply::Refusal;
use serde::Deserialize;

use super::frame::{Frame, Page, Visit, render};
use super::gate;
use super::origin::{Origin, Source};
use crate::Service;

pub(super) const COOKIE: &str = "onequeue";

#[derive(Template)]
#[template(path = "sign-in.html")]
struct Welcome<'a> {
    frame: Frame,
    has_provider: bool,
    has_proxy: bool,
    /// The page that was asked for.
    next: String,
    problem: Option<&'a Problem>,
}

pub(super) fn not_signed_in() -> Refusal {
    let hint = "open the link that 'onequeue portal' prints";
    Refusal(StatusCode::UNAUTHORIZED, Problem::new("you are not signed in", hint))
}

/// What a visitor gets in place of any page.
pub(super) fn welcome(
    frame: Frame,
    settings: &Settings,
    asked: &Uri,
    problem: Option<&Problem>,
) -> Response {
    let next = asked.path_and_query().filter(|_| !asked.path().starts_with("/sign-"));
    let next = next.map_or("/", |it| it.as_str()).to_owned();
    let (has_provider, has_proxy) = (settings.oidc.is_some(), settings.proxy.is_some());
    let page = Welcome { frame, has_provider, has_proxy, next, problem };
    (StatusCode::UNAUTHORIZED, render(&page)).into_response()
}

/// Sets the cookie of a new sign-in, writes that down, and leads on to `next`.
pub(super) async fn let_in(
    service: &Service,
    origin: Origin,
    deed: Deed,
    (caller, secret): (onequeue_auth::Principal, Secret),
    next: &str,
) -> Response {
    let mut cookie = service.with_settings(|it| origin.cookie(&it.portal, COOKIE, &secret.text));
    let left = Timestamp::now().duration_until(secret.expires_at);
    cookie.set_max_age(cookie::time::Duration::seconds(left.as_secs()));
    let detail = Extension(Detail(serde_json::json!({ "signed_in_until": secret.expires_at })));
    let response = (detail, [(SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response();
    service.audit.write(deed, Some(&caller), response).await
}

#[derive(Deserialize)]
pub(super) struct Link {
    key: Option<String>,
}

pub(super) async fn sign_in(
    State(service): State<Service>,
    Extension(origin): Extension<Origin>,
    Extension(peer): Extension<Peer>,
    caller: Option<Extension<Caller>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    link: InQuery<Link>,
) -> Page {
    // A HEAD is some program's look at the link, which must not use it up.
    let key = link?.0.key.filter(|_| method == Method::GET);
    let (deed, mut problem) = (Deed::new(peer, &method, uri.path()), None);
    let settings = service.with_settings(|it| it.portal.clone());
    // Another site's page could send a link of its own, to have the user work in its account.
    if key.is_some() && origin.source(&settings, &headers) == Source::Foreign {
        let hint = "if the link is yours, paste it into the address bar";
        problem = Some(Problem::new("another site has led you to this link", hint));
    } else if key.is_some() && !origin.is_at_sign_in_host(&settings, &headers) {
        let message = "this link works only under the host name that it was printed with";
        let hint = "keep that name and change only the port; for a browser that cannot find \
                    the name, set 'portal.url'";
        problem = Some(Problem::new(message, hint));
    } else if let Some(key) = key {
        let visitor = gate::visitor((origin, peer), &settings, &headers);
        match service
            .auth
            .redeem_sign_in_link(&key, caller.as_ref().map(|caller| &caller.principal), &visitor)
            .await
        {
            Ok(followed) => return Ok(let_in(&service, origin, deed, followed, "/").await),
            Err(error) if error.kind == ErrorKind::Forbidden => problem = Some(error.problem),
            Err(error) => return Err(error.into()),
        }
    }
    let page = || welcome(Frame::new(&service, None, ""), &settings, &uri, problem.as_ref());
    Ok(match (caller, &problem) {
        (Some(_), None) => Redirect::to("/").into_response(),
        (None, None) => page(),
        (_, Some(_)) => door::turn_away(&service, deed, page()).await,
    })
}

#[derive(Template)]
#[template(path = "account.html")]
struct Account<'a> {
    frame: Frame,
    home: &'a str,
    browsers: usize,
}

pub(super) async fn account(visit: Visit) -> Response {
    render(&Account {
        frame: visit.frame(),
        home: visit.caller.home(),
        browsers: visit.service.auth.session_count(&visit.caller),
    })
}

#[derive(Deserialize)]
pub(super) struct SignOut {
    everywhere: Option<String>,
}

/// A front proxy would sign the user in again at the next page.
#[derive(Template)]
#[template(path = "signed-out.html")]
struct SignedOut {
    frame: Frame,
    proxy_sign_out: Option<String>,
}

pub(super) async fn sign_out(
    visit: Visit,
    Extension(origin): Extension<Origin>,
    form: InForm<SignOut>,
) -> Page {
    match form?.everywhere {
        Some(_) => visit.service.auth.sign_out_everywhere(&visit.caller).await?,
        None => visit.service.auth.sign_out(&visit.caller).await?,
    }
    let mut cookie = visit.service.with_settings(|it| origin.cookie(&it.portal, COOKIE, ""));
    cookie.make_removal();
    let page = match visit.service.with_settings(|it| it.portal.proxy.clone()) {
        Some(proxy) => render(&SignedOut {
            frame: Frame::new(&visit.service, None, ""),
            proxy_sign_out: proxy.sign_out_url.map(String::from),
        }),
        None => Redirect::to("/sign-in").into_response(),
    };
    Ok(([(SET_COOKIE, cookie.to_string())], page).into_response())
}

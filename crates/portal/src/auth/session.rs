//! Signing in with a link, signing out, and the user's own page.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::http::header::SET_COOKIE;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::Timestamp;
use onequeue_auth::Secret;
use onequeue_broker::access::Caller;
use onequeue_config::Portal as Settings;
use onequeue_model::{ErrorKind, Problem};
use onequeue_server::audit::{AuditDetail, AuditEvent};
use onequeue_server::extract::{TryForm, TryQuery};
use onequeue_server::listen::Peer;
use onequeue_server::middleware::log_rejection;
use onequeue_server::reply::ApiError;
use serde::Deserialize;

use crate::context::RequestContext;
use crate::origin::{Origin, Source};
use crate::page::{BaseContext, PageResult, render};
use crate::{Service, auth};

pub(crate) const COOKIE: &str = "onequeue";

#[derive(Template)]
#[template(path = "sign-in.html")]
struct SignInPage<'a> {
    base: BaseContext,
    has_provider: bool,
    has_proxy: bool,
    /// The page to go to after signing in.
    next: String,
    problem: Option<&'a Problem>,
}

pub(crate) fn not_signed_in() -> ApiError {
    let hint = "open the link that 'onequeue portal' prints";
    ApiError(StatusCode::UNAUTHORIZED, Problem::new("you are not signed in", hint))
}

/// Renders the sign-in page, which replaces any page for a user who is not signed in.
pub(crate) fn sign_in_page(
    base: BaseContext,
    settings: &Settings,
    requested: &Uri,
    problem: Option<&Problem>,
) -> Response {
    let next = match requested.path_and_query() {
        Some(page) if !requested.path().starts_with("/sign-") => page.as_str().to_owned(),
        _ => "/".to_owned(),
    };
    let has_provider = settings.oidc.is_some();
    let has_proxy = settings.proxy.is_some();
    let page = SignInPage { base, has_provider, has_proxy, next, problem };
    (StatusCode::UNAUTHORIZED, render(&page)).into_response()
}

/// Sets a new session's cookie, records the sign-in in the audit log, and redirects to `next`.
pub(crate) async fn start_session(
    service: &Service,
    origin: Origin,
    event: AuditEvent,
    caller: onequeue_auth::Principal,
    secret: Secret,
    next: &str,
) -> Response {
    let mut cookie =
        service.with_settings(|settings| origin.cookie(&settings.portal, COOKIE, &secret.text));
    let time_left = Timestamp::now().duration_until(secret.expires_at);
    cookie.set_max_age(cookie::time::Duration::seconds(time_left.as_secs()));
    let detail =
        Extension(AuditDetail(serde_json::json!({ "signed_in_until": secret.expires_at })));
    let response = (detail, [(SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response();
    service.audit.write(event, Some(&caller), response).await
}

#[derive(Deserialize)]
pub(crate) struct LinkQuery {
    key: Option<String>,
}

pub(crate) async fn sign_in(
    State(service): State<Service>,
    Extension(origin): Extension<Origin>,
    Extension(peer): Extension<Peer>,
    caller: Option<Extension<Caller>>,
    Parts { method, uri, headers, .. }: Parts,
    link: TryQuery<LinkQuery>,
) -> PageResult {
    // A HEAD request comes from a program that is previewing the link, and must not use the link
    // up.
    let key = link?.0.key.filter(|_| method == Method::GET);
    let event = AuditEvent::new(peer, &method, uri.path());
    let mut problem = None;
    let settings = service.with_settings(|settings| settings.portal.clone());
    // Another site could send the user to an attacker's link, so that the user works as the
    // attacker without noticing.
    if key.is_some() && origin.source(&settings, &headers) == Source::Foreign {
        let hint = "if the link is yours, paste it into the address bar";
        problem = Some(Problem::new("another site has led you to this link", hint));
    } else if key.is_some() && !origin.is_at_sign_in_host(&settings, &headers) {
        let message = "this link works only under the host name that it was printed with";
        let hint = "keep that name and change only the port; for a browser that cannot find \
                    the name, set 'portal.url'";
        problem = Some(Problem::new(message, hint));
    } else if let Some(key) = key {
        let visitor = auth::visitor(origin, peer, &settings, &headers);
        match service
            .auth
            .redeem_sign_in_link(&key, caller.as_ref().map(|caller| &caller.principal), &visitor)
            .await
        {
            Ok((caller, secret)) => {
                return Ok(start_session(&service, origin, event, caller, secret, "/").await);
            }
            Err(error) if error.kind == ErrorKind::Forbidden => problem = Some(error.problem),
            Err(error) => return Err(error.into()),
        }
    }
    let page =
        || sign_in_page(BaseContext::new(&service, None, ""), &settings, &uri, problem.as_ref());
    Ok(match (caller, &problem) {
        (Some(_), None) => Redirect::to("/").into_response(),
        (None, None) => page(),
        (_, Some(_)) => log_rejection(&service, event, page()).await,
    })
}

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    base: BaseContext,
    home: &'a str,
    browsers: usize,
}

pub(crate) async fn account(context: RequestContext) -> Response {
    render(&AccountPage {
        base: context.base(),
        home: context.caller.home(),
        browsers: context.service.auth.session_count(&context.caller),
    })
}

#[derive(Deserialize)]
pub(crate) struct SignOutForm {
    everywhere: Option<String>,
}

/// The page after a sign-out behind a front proxy. A redirect would not do, because the proxy would
/// sign the user in again.
#[derive(Template)]
#[template(path = "signed-out.html")]
struct SignedOutPage {
    base: BaseContext,
    proxy_sign_out: Option<String>,
}

pub(crate) async fn sign_out(
    context: RequestContext,
    Extension(origin): Extension<Origin>,
    form: TryForm<SignOutForm>,
) -> PageResult {
    match form?.everywhere {
        Some(_) => context.service.auth.sign_out_everywhere(&context.caller).await?,
        None => context.service.auth.sign_out(&context.caller).await?,
    }
    let mut cookie =
        context.service.with_settings(|settings| origin.cookie(&settings.portal, COOKIE, ""));
    cookie.make_removal();
    let page = match context.service.with_settings(|settings| settings.portal.proxy.clone()) {
        Some(proxy) => render(&SignedOutPage {
            base: BaseContext::new(&context.service, None, ""),
            proxy_sign_out: proxy.sign_out_url.map(String::from),
        }),
        None => Redirect::to("/sign-in").into_response(),
    };
    Ok(([(SET_COOKIE, cookie.to_string())], page).into_response())
}

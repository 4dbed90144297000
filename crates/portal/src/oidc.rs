//! Signing in at an OpenID Connect provider, by the code flow with PKCE.
//!
//! What an attempt needs later is kept in the browser's own cookie, so strangers cost no memory.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::State;
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use onequeue_auth::Claims;
use onequeue_config::{Oidc, Portal as Settings};
use onequeue_model::Problem;
use onequeue_server::audit::Deed;
use onequeue_server::door;
use onequeue_server::extract::InQuery;
use onequeue_server::listen::Peer;
use onequeue_server::reply::Refusal;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl,
    Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;

use super::frame::Page;
use super::origin::Origin;
use super::{account, gate};
use crate::Service;

pub(super) const CALLBACK: &str = "/sign-in/oidc/callback";
const COOKIE: &str = "onequeue-attempt";
const ATTEMPT_MINUTES: i64 = 15;
const DEADLINE: Duration = Duration::from_secs(10);
/// Short, since a provider changes its keys without notice.
const KEEP_METADATA: Duration = Duration::from_secs(60);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The provider as it last described itself.
#[derive(Default)]
pub(super) struct Provider(Mutex<Option<(Instant, Arc<CoreProviderMetadata>)>>);

#[derive(Serialize, Deserialize)]
struct Attempt {
    state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    next: String,
}

/// A site may name its users in a claim of its own.
#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

type Token = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

struct Web;

impl AsyncHttpClient<'_> for Web {
    type Error = reqwest::Error;
    type Future = futures_util::future::BoxFuture<'static, reqwest::Result<HttpResponse>>;

    fn call(&self, request: HttpRequest) -> Self::Future {
        Box::pin(async {
            let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
            let reply = client.timeout(DEADLINE).build()?.execute(request.try_into()?).await?;
            let mut response = HttpResponse::default();
            (*response.status_mut(), *response.headers_mut()) =
                (reply.status(), reply.headers().clone());
            *response.body_mut() = reply.bytes().await?.into();
            Ok(response)
        })
    }
}

fn fault(error: impl Error) -> Refusal {
    let causes = std::iter::successors(error.source(), |&it| it.source());
    let why = causes.fold(error.to_string(), |all, cause| format!("{all}: {cause}"));
    let message = format!("signing in at the site's provider has failed: {why:.400}");
    let hint = "try again; the site's admins can check 'portal.oidc'";
    Refusal(StatusCode::BAD_GATEWAY, Problem::new(message, hint))
}

fn denied(message: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::FORBIDDEN, Problem::new(message, "sign in again from the home page"))
}

fn configured(settings: &Settings) -> Result<&Oidc, Refusal> {
    settings.oidc.as_ref().ok_or_else(|| {
        let problem = Problem::new("this site has no sign-in provider", "run 'onequeue portal'");
        Refusal(StatusCode::NOT_FOUND, problem)
    })
}

async fn client(service: &Service, origin: Origin, settings: &Settings) -> Result<Client, Refusal> {
    let oidc = configured(settings)?;
    let issuer = IssuerUrl::new(oidc.issuer.clone()).map_err(fault)?;
    let host = issuer.url().host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    if issuer.url().scheme() != "https" && !is_loopback {
        return Err(fault(std::io::Error::other("its issuer is not an https address")));
    }
    // While a provider is silent, the line of those who wait for its description stays short.
    let known = tokio::time::timeout(DEADLINE, service.provider.0.lock()).await;
    let mut known = known.map_err(fault)?;
    known.take_if(|(at, it)| at.elapsed() > KEEP_METADATA || *it.issuer() != issuer);
    let (_, metadata) = match &mut *known {
        Some(known) => known,
        unknown => {
            let found = CoreProviderMetadata::discover_async(issuer, &Web).await.map_err(fault)?;
            unknown.insert((Instant::now(), Arc::new(found)))
        }
    };
    let mut secret = None;
    if let Some(file) = &oidc.client_secret_file {
        let text = tokio::fs::read_to_string(service.paths().config.join(file)).await;
        let unread = |it| fault(std::io::Error::other(format!("its 'client_secret_file': {it}")));
        secret = Some(ClientSecret::new(text.map_err(unread)?.trim().to_owned()));
    }
    let back = RedirectUrl::new(format!("{}{CALLBACK}", origin.base(settings))).map_err(fault)?;
    let id = ClientId::new(oidc.client_id.clone());
    Ok(CoreClient::from_provider_metadata((**metadata).clone(), id, secret).set_redirect_uri(back))
}

/// Browsers read `//` and `/\` as the start of another host's name.
fn own_page(next: Option<String>) -> String {
    let is_own = |it: &String| {
        let is_plain = it.len() < 2000 && it.bytes().all(|c| c.is_ascii_graphic() && c != b'\\');
        is_plain && it.starts_with('/') && !it.starts_with("//")
    };
    next.filter(is_own).unwrap_or_else(|| "/".to_owned())
}

#[derive(Deserialize)]
pub(super) struct Wish {
    next: Option<String>,
}

pub(super) async fn begin(
    State(service): State<Service>,
    Extension(origin): Extension<Origin>,
    wish: InQuery<Wish>,
) -> Page {
    let settings = service.with_settings(|it| it.portal.clone());
    let client = client(&service, origin, &settings).await?;
    let scopes = configured(&settings)?.scopes.clone();
    let scopes = scopes.unwrap_or_else(|| ["profile", "email"].map(String::from).into());
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let flow = CoreAuthenticationFlow::AuthorizationCode;
    let (url, state, nonce) = client
        .authorize_url(flow, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(scopes.into_iter().filter(|it| it != "openid").map(Scope::new))
        .set_pkce_challenge(challenge)
        .url();
    let attempt =
        Attempt { state: state.into_secret(), nonce, verifier, next: own_page(wish?.0.next) };
    let attempt = serde_urlencoded::to_string(attempt).map_err(fault)?;
    let mut cookie = origin.cookie(&settings, COOKIE, &attempt);
    cookie.set_max_age(cookie::time::Duration::minutes(ATTEMPT_MINUTES));
    Ok(([(SET_COOKIE, cookie.to_string())], Redirect::to(url.as_str())).into_response())
}

/// Anybody can claim an address that the provider has not checked.
fn name_in(claims: &Value, claim: &str) -> Result<String, Refusal> {
    if claim == "email" && claims["email_verified"] != true {
        return Err(denied("the provider has not verified your email address"));
    }
    let name = claims[claim].as_str().map(str::to_owned);
    name.ok_or_else(|| denied(format!("the provider gives no '{claim}' for you")))
}

async fn redeem(
    client: &Client,
    code: String,
    attempt: Attempt,
    claim: &str,
) -> Result<Claims, Refusal> {
    let exchange = client.exchange_code(AuthorizationCode::new(code)).map_err(fault)?;
    let exchange = exchange.set_pkce_verifier(attempt.verifier);
    let tokens = exchange.request_async(&Web).await.map_err(fault)?;
    let token = tokens.id_token().ok_or_else(|| denied("the provider sent no ID token"))?;
    let token: Token = token.to_string().parse().map_err(fault)?;
    let claims = token.claims(&client.id_token_verifier(), &attempt.nonce).map_err(fault)?;
    let (issuer, subject) = (claims.issuer().to_string(), claims.subject().to_string());
    if let Ok(name) = name_in(&json!(claims), claim) {
        return Ok(Claims { issuer, subject, name });
    }
    // Many providers keep all but the subject for this second request.
    let ask = client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()));
    let more: UserInfoClaims<OtherClaims, CoreGenderClaim> =
        ask.map_err(fault)?.request_async(&Web).await.map_err(fault)?;
    Ok(Claims { issuer, subject, name: name_in(&json!(more), claim)? })
}

#[derive(Deserialize)]
pub(super) struct Answer {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

pub(super) async fn finish(
    State(service): State<Service>,
    (Extension(origin), Extension(peer)): (Extension<Origin>, Extension<Peer>),
    (method, uri, headers): (Method, Uri, HeaderMap),
    answer: InQuery<Answer>,
) -> Page {
    let (answer, settings) = (answer?.0, service.with_settings(|it| it.portal.clone()));
    let signed_in = async {
        let claim = configured(&settings)?.claim.as_deref().unwrap_or("preferred_username");
        let attempt: Option<Attempt> = match &origin.cookies(&settings, COOKIE, &headers)[..] {
            [attempt] => serde_urlencoded::from_str(attempt).ok(),
            _ => None,
        };
        let attempt = attempt.filter(|it| answer.state.as_ref() == Some(&it.state));
        let attempt = attempt
            .ok_or_else(|| denied("this sign-in did not begin in this browser, or has expired"))?;
        let refused = answer.error.unwrap_or_default();
        let code =
            answer.code.ok_or_else(|| denied(format!("the provider says: {refused:.100}")))?;
        let next = own_page(Some(attempt.next.clone()));
        let claims =
            redeem(&client(&service, origin, &settings).await?, code, attempt, claim).await?;
        let visitor = gate::visitor((origin, peer), &settings, &headers);
        let caller = service.auth.authenticate_oidc(claims, &visitor).await?;
        let secret = service.auth.sign_in(&caller, &visitor).await?;
        Ok::<_, Refusal>(((caller, secret), next))
    };
    let deed = Deed::new(peer, &method, uri.path());
    Ok(match signed_in.await {
        Ok((who, next)) => account::let_in(&service, origin, deed, who, &next).await,
        Err(refusal) => door::turn_away(&service, deed, refusal.into_response()).await,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sign_in_leads_on_only_to_a_page_of_the_portal() {
        for next in ["//evil.example", r"/\evil.example", "https://evil.example", "/\t/evil", ""] {
            assert_eq!(own_page(Some(next.to_owned())), "/", "{next}");
        }
        assert_eq!(own_page(Some("/jobs?q=a".to_owned())), "/jobs?q=a");
    }

    #[test]
    fn email_names_a_user_only_once_it_is_verified() {
        let name = |claims| name_in(&claims, "email").ok();
        assert_eq!(name(json!({"email": "a@b"})), None);
        assert_eq!(name(json!({"email": "a@b", "email_verified": true})).unwrap(), "a@b");
    }
}

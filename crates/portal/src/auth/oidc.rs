//! Signing in at an OpenID Connect provider, using the authorization code flow with PKCE.
//!
//! The state of a pending sign-in is kept in a cookie, so unauthenticated clients cost the daemon
//! no memory.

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
use onequeue_server::audit::AuditEvent;
use onequeue_server::extract::TryQuery;
use onequeue_server::listen::Peer;
use onequeue_server::middleware::log_rejection;
use onequeue_server::reply::ApiError;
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

use crate::Service;
use crate::auth::{self, session};
use crate::origin::Origin;
use crate::page::PageResult;

pub(crate) const CALLBACK: &str = "/sign-in/oidc/callback";
const COOKIE: &str = "onequeue-attempt";
const PENDING_MINUTES: i64 = 15;
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long the provider's metadata is cached. This is short, because a provider changes its keys
/// without notice.
const METADATA_LIFETIME: Duration = Duration::from_secs(60);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The provider's cached metadata, and when it was fetched.
#[derive(Default)]
pub(crate) struct Provider(Mutex<Option<(Instant, Arc<CoreProviderMetadata>)>>);

#[derive(Serialize, Deserialize)]
struct PendingSignIn {
    state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    next: String,
}

/// The non-standard claims, because a site may put its user names in a claim of its own.
#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

type Token = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

struct HttpClient;

impl AsyncHttpClient<'_> for HttpClient {
    type Error = reqwest::Error;
    type Future = futures_util::future::BoxFuture<'static, reqwest::Result<HttpResponse>>;

    fn call(&self, request: HttpRequest) -> Self::Future {
        Box::pin(async {
            let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
            let reply = client.timeout(TIMEOUT).build()?.execute(request.try_into()?).await?;
            let mut response = HttpResponse::default();
            *response.status_mut() = reply.status();
            *response.headers_mut() = reply.headers().clone();
            *response.body_mut() = reply.bytes().await?.into();
            Ok(response)
        })
    }
}

fn provider_error(error: impl Error) -> ApiError {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let reason = causes.fold(error.to_string(), |all, cause| format!("{all}: {cause}"));
    let message = format!("signing in at the site's provider has failed: {reason:.400}");
    let hint = "try again; the site's admins can check 'portal.oidc'";
    ApiError(StatusCode::BAD_GATEWAY, Problem::new(message, hint))
}

fn denied(message: impl std::fmt::Display) -> ApiError {
    ApiError(StatusCode::FORBIDDEN, Problem::new(message, "sign in again from the home page"))
}

fn configured(settings: &Settings) -> Result<&Oidc, ApiError> {
    settings.oidc.as_ref().ok_or_else(|| {
        let problem = Problem::new("this site has no sign-in provider", "run 'onequeue portal'");
        ApiError(StatusCode::NOT_FOUND, problem)
    })
}

async fn client(
    service: &Service,
    origin: Origin,
    settings: &Settings,
) -> Result<Client, ApiError> {
    let oidc = configured(settings)?;
    let issuer = IssuerUrl::new(oidc.issuer.clone()).map_err(provider_error)?;
    let host = issuer.url().host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if issuer.url().scheme() != "https" && !is_loopback {
        return Err(provider_error(std::io::Error::other("its issuer is not an https address")));
    }
    // The timeout keeps requests from piling up on this lock while the provider is not answering.
    let cached = tokio::time::timeout(TIMEOUT, service.provider.0.lock()).await;
    let mut cached = cached.map_err(provider_error)?;
    cached.take_if(|(fetched_at, metadata)| {
        fetched_at.elapsed() > METADATA_LIFETIME || *metadata.issuer() != issuer
    });
    let (_, metadata) = match &mut *cached {
        Some(cached) => cached,
        empty => {
            let found = CoreProviderMetadata::discover_async(issuer, &HttpClient)
                .await
                .map_err(provider_error)?;
            empty.insert((Instant::now(), Arc::new(found)))
        }
    };
    let mut secret = None;
    if let Some(file) = &oidc.client_secret_file {
        let text = tokio::fs::read_to_string(service.paths().config.join(file)).await;
        let unreadable = |error| {
            provider_error(std::io::Error::other(format!("its 'client_secret_file': {error}")))
        };
        secret = Some(ClientSecret::new(text.map_err(unreadable)?.trim().to_owned()));
    }
    let redirect_url =
        RedirectUrl::new(format!("{}{CALLBACK}", origin.base(settings))).map_err(provider_error)?;
    let id = ClientId::new(oidc.client_id.clone());
    Ok(CoreClient::from_provider_metadata((**metadata).clone(), id, secret)
        .set_redirect_uri(redirect_url))
}

/// Returns `next` if it is a path on the portal, and otherwise `/`. Browsers read `//` and `/\` as
/// the start of another host's name.
fn local_path(next: Option<String>) -> String {
    let is_own = |path: &String| {
        let is_plain =
            path.len() < 2000 && path.bytes().all(|c| c.is_ascii_graphic() && c != b'\\');
        is_plain && path.starts_with('/') && !path.starts_with("//")
    };
    next.filter(is_own).unwrap_or_else(|| "/".to_owned())
}

#[derive(Deserialize)]
pub(crate) struct BeginQuery {
    next: Option<String>,
}

pub(crate) async fn begin(
    State(service): State<Service>,
    Extension(origin): Extension<Origin>,
    query: TryQuery<BeginQuery>,
) -> PageResult {
    let settings = service.with_settings(|settings| settings.portal.clone());
    let client = client(&service, origin, &settings).await?;
    let scopes = configured(&settings)?.scopes.clone();
    let scopes = scopes.unwrap_or_else(|| ["profile", "email"].map(String::from).into());
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let flow = CoreAuthenticationFlow::AuthorizationCode;
    let (url, state, nonce) = client
        .authorize_url(flow, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(scopes.into_iter().filter(|scope| scope != "openid").map(Scope::new))
        .set_pkce_challenge(challenge)
        .url();
    let pending = PendingSignIn {
        state: state.into_secret(),
        nonce,
        verifier,
        next: local_path(query?.0.next),
    };
    let pending = serde_urlencoded::to_string(pending).map_err(provider_error)?;
    let mut cookie = origin.cookie(&settings, COOKIE, &pending);
    cookie.set_max_age(cookie::time::Duration::minutes(PENDING_MINUTES));
    Ok(([(SET_COOKIE, cookie.to_string())], Redirect::to(url.as_str())).into_response())
}

/// Returns the user name in `claim`. An email address counts only if the provider has verified it,
/// because anybody can enter any address.
fn name_in(claims: &Value, claim: &str) -> Result<String, ApiError> {
    if claim == "email" && claims["email_verified"] != true {
        return Err(denied("the provider has not verified your email address"));
    }
    let name = claims[claim].as_str().map(str::to_owned);
    name.ok_or_else(|| denied(format!("the provider gives no '{claim}' for you")))
}

/// Exchanges the authorization code for the user's identity.
async fn redeem(
    client: &Client,
    code: String,
    pending: PendingSignIn,
    claim: &str,
) -> Result<Claims, ApiError> {
    let exchange = client.exchange_code(AuthorizationCode::new(code)).map_err(provider_error)?;
    let exchange = exchange.set_pkce_verifier(pending.verifier);
    let tokens = exchange.request_async(&HttpClient).await.map_err(provider_error)?;
    let token = tokens.id_token().ok_or_else(|| denied("the provider sent no ID token"))?;
    let token: Token = token.to_string().parse().map_err(provider_error)?;
    let claims =
        token.claims(&client.id_token_verifier(), &pending.nonce).map_err(provider_error)?;
    let issuer = claims.issuer().to_string();
    let subject = claims.subject().to_string();
    if let Ok(name) = name_in(&json!(claims), claim) {
        return Ok(Claims { issuer, subject, name });
    }
    // Many providers put only the subject in the ID token, and return the other claims from the
    // UserInfo endpoint.
    let request = client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()));
    let user_info: UserInfoClaims<OtherClaims, CoreGenderClaim> = request
        .map_err(provider_error)?
        .request_async(&HttpClient)
        .await
        .map_err(provider_error)?;
    Ok(Claims { issuer, subject, name: name_in(&json!(user_info), claim)? })
}

#[derive(Deserialize)]
pub(crate) struct CallbackQuery {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

pub(crate) async fn finish(
    State(service): State<Service>,
    Extension(origin): Extension<Origin>,
    Extension(peer): Extension<Peer>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    query: TryQuery<CallbackQuery>,
) -> PageResult {
    let query = query?.0;
    let settings = service.with_settings(|settings| settings.portal.clone());
    let signed_in = async {
        let claim = configured(&settings)?.claim.as_deref().unwrap_or("preferred_username");
        let pending: Option<PendingSignIn> = match &origin.cookies(&settings, COOKIE, &headers)[..]
        {
            [pending] => serde_urlencoded::from_str(pending).ok(),
            _ => None,
        };
        let pending = pending.filter(|pending| query.state.as_ref() == Some(&pending.state));
        let pending = pending
            .ok_or_else(|| denied("this sign-in did not begin in this browser, or has expired"))?;
        let provider_message = query.error.unwrap_or_default();
        let code = query
            .code
            .ok_or_else(|| denied(format!("the provider says: {provider_message:.100}")))?;
        let next = local_path(Some(pending.next.clone()));
        let claims =
            redeem(&client(&service, origin, &settings).await?, code, pending, claim).await?;
        let visitor = auth::visitor(origin, peer, &settings, &headers);
        let caller = service.auth.authenticate_oidc(claims, &visitor).await?;
        let secret = service.auth.sign_in(&caller, &visitor).await?;
        Ok::<_, ApiError>((caller, secret, next))
    };
    let event = AuditEvent::new(peer, &method, uri.path());
    Ok(match signed_in.await {
        Ok((caller, secret, next)) => {
            session::start_session(&service, origin, event, caller, secret, &next).await
        }
        Err(refusal) => log_rejection(&service, event, refusal.into_response()).await,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sign_in_leads_on_only_to_a_page_of_the_portal() {
        for next in ["//evil.example", r"/\evil.example", "https://evil.example", "/\t/evil", ""] {
            assert_eq!(local_path(Some(next.to_owned())), "/", "{next}");
        }
        assert_eq!(local_path(Some("/jobs?q=a".to_owned())), "/jobs?q=a");
    }

    #[test]
    fn email_names_a_user_only_once_it_is_verified() {
        let name = |claims| name_in(&claims, "email").ok();
        assert_eq!(name(json!({"email": "a@b"})), None);
        assert_eq!(name(json!({"email": "a@b", "email_verified": true})).unwrap(), "a@b");
    }
}

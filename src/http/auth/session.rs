//! The console's sign-in. Its cookie holds a signed token, so it is good on every instance, and for no longer
//! than its key.

use std::time::Duration;

use axum::Json;
use axum::http::header::{CACHE_CONTROL, COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use cookie::{Cookie, SameSite};

use super::keyring::Key;
use crate::domain::fields;
use crate::http::support::problem::{Code, Problem};
use crate::http::support::request::Body;
use crate::http::{App, State};
use crate::shop::keys::SIGN_IN_LIFETIME;

const NAME: &str = "seckill_session";

/// SameSite alone would trust the shop's other hosts. No form can send this header, and no other
/// origin's script can send it together with the cookie.
fn refuse_forgery(headers: &HeaderMap) -> Result<(), Problem> {
    let refusal =
        || Code::Forbidden.because("a change from the console needs the header `Seckill-Console`");
    headers.get("seckill-console").map(drop).ok_or_else(refusal)
}

fn token(headers: &HeaderMap) -> Option<String> {
    // Another site's cookie on this host may hold any bytes.
    let lines: Vec<_> = headers
        .get_all(COOKIE)
        .iter()
        .map(|line| String::from_utf8_lossy(line.as_bytes()))
        .collect();
    let found = Cookie::split_parse(lines.join(";")).flatten().find(|cookie| cookie.name() == NAME);
    found.map(|cookie| cookie.value().to_owned())
}

/// The key with which this browser signed in, if it has.
pub async fn key(app: &App, method: &Method, headers: &HeaderMap) -> Result<Option<Key>, Problem> {
    let Some(token) = token(headers) else { return Ok(None) };
    if !method.is_safe() {
        refuse_forgery(headers)?;
    }
    app.keys.of_sign_in(&token).await?.map(Some).ok_or_else(signed_out)
}

fn signed_out() -> Problem {
    Code::Unauthorized.because("sign in to the console")
}

pub async fn show(app: State, headers: HeaderMap) -> Result<impl IntoResponse, Problem> {
    let key = key(&app, &Method::GET, &headers).await?.ok_or_else(signed_out)?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(key)))
}

pub async fn sign_in(
    app: State,
    headers: HeaderMap,
    Body(mut body): Body,
) -> Result<impl IntoResponse, Problem> {
    refuse_forgery(&headers)?;
    let secret =
        body.required("key", |value| fields::string(value).map(|key| key.trim().to_owned()));
    let key =
        app.keys.find(&body.finish_with(secret)?).await?.ok_or_else(|| app.limits.refuse_key())?;
    let token =
        app.keys.sign_in(&key).map_err(|_| Code::Unavailable.because("could not sign you in"))?;
    tracing::info!(key = &*key.name, "signed in to the console");
    Ok(([(SET_COOKIE, cookie(&headers, token, SIGN_IN_LIFETIME))], Json(key)))
}

pub async fn sign_out(app: State, headers: HeaderMap) -> Result<impl IntoResponse, Problem> {
    refuse_forgery(&headers)?;
    if let Some(token) = token(&headers)
        && app.keys.of_sign_in(&token).await?.is_some()
    {
        app.keys.stored.sign_out(&token).await?;
    }
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cookie(&headers, String::new(), Duration::ZERO))]))
}

fn cookie(request: &HeaderMap, token: String, lifetime: Duration) -> String {
    // A balancer that ends TLS in front of nginx leaves only the browser's own word for it.
    let says_https = |name| {
        request
            .get(name)
            .is_some_and(|value: &axum::http::HeaderValue| value.as_bytes().starts_with(b"https"))
    };
    Cookie::build((NAME, token))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(says_https("x-forwarded-proto") || says_https("origin"))
        .max_age(lifetime.try_into().unwrap_or_default())
        .to_string()
}

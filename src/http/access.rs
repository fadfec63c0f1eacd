//! Who is asking: a buyer with a token, or an operator with a key.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::keys::{Key, Scope};
use super::problem::{Code, Problem};
use super::{App, session};
use crate::domain::UserId;
use crate::token::{BadToken, Identity};

fn bearer(parts: &Parts) -> Result<&str, Problem> {
    let header = parts.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    match header.and_then(|header| header.trim().split_once(' ')) {
        Some((scheme, credential)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(credential.trim())
        }
        _ => Err(Code::Unauthorized.because("send the header `Authorization: Bearer …`")),
    }
}

pub struct Buyer(pub UserId);

impl FromRequestParts<Arc<App>> for Buyer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        Ok(Self(Identity::from_request_parts(parts, app).await?.user))
    }
}

impl FromRequestParts<Arc<App>> for Identity {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        let buyer = app.tokens.identify(bearer(parts)?).await.map_err(|bad| match bad {
            BadToken::Expired => Code::TokenExpired.because(bad.to_string()),
            BadToken::Invalid(why) => Code::Unauthorized.because(why),
            BadToken::Unchecked(fault) => fault.into(),
        })?;
        app.limits.admit(&buyer.user).map(|()| buyer)
    }
}

/// Declares an extractor that admits admin keys, and keys of these scopes.
macro_rules! operator {
    ($name:ident: $($scope:ident),*) => {
        pub struct $name;

        impl FromRequestParts<Arc<App>> for $name {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
                admit(parts, app, &[Scope::Admin, $(Scope::$scope),*]).await.map(|()| Self)
            }
        }
    };
}
operator!(Admin:);
operator!(Reader: Read);
operator!(Cashier: Payments);
operator!(CashierOrReader: Payments, Read);
operator!(Till: Redeem);
operator!(Agent: Buy);

async fn admit(parts: &Parts, app: &App, scopes: &[Scope]) -> Result<(), Problem> {
    let key = operators_key(parts, app).await?;
    tracing::Span::current().record("key", &key.name);
    if !scopes.contains(&key.scope) {
        return Err(Code::Forbidden
            .because(format!("a key with the scope `{}` may not do this", key.scope)));
    }
    Ok(())
}

async fn operators_key<'a>(parts: &Parts, app: &'a App) -> Result<&'a Key, Problem> {
    let credential = match bearer(parts) {
        Ok(credential) => credential,
        Err(absent) => {
            return session::key(app, &parts.method, &parts.headers).await?.ok_or(absent);
        }
    };
    if let Some(key) = app.keys.find(credential) {
        return Ok(key);
    }
    Err(match app.tokens.verify(credential).await {
        Ok(_) => Code::Forbidden.because("this route takes an operator's key, not a buyer's token"),
        Err(_) => Code::Unauthorized.because("the key is not known"),
    })
}

//! Who is asking: a buyer with a token, or an operator with a key.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use secrecy::ExposeSecret;

use super::App;
use super::problem::{Code, Problem};
use crate::domain::UserId;
use crate::settings::Access;
use crate::token::BadToken;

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
        app.tokens.verify(bearer(parts)?).await.map(Self).map_err(|bad| match bad {
            BadToken::Expired => Code::TokenExpired.because(bad.to_string()),
            BadToken::Invalid(why) => Code::Unauthorized.because(why),
        })
    }
}

pub struct ApiKeys(Digest);

impl ApiKeys {
    pub fn new(access: &Access) -> anyhow::Result<Self> {
        Ok(Self(digest(&SHA256, access.admin_key.expose_secret().as_bytes())))
    }
}

pub struct Operator;

impl FromRequestParts<Arc<App>> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        let credential = bearer(parts)?;
        let given = digest(&SHA256, credential.as_bytes());
        if verify_slices_are_equal(given.as_ref(), app.keys.0.as_ref()).is_ok() {
            return Ok(Self);
        }
        Err(match app.tokens.verify(credential).await {
            Ok(_) => {
                Code::Forbidden.because("this route takes an operator's key, not a buyer's token")
            }
            Err(_) => Code::Unauthorized.because("the key is not known"),
        })
    }
}

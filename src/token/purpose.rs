//! Whether a token that is well signed is meant for buying here.

use std::sync::Once;

use jsonwebtoken::errors::{Error, ErrorKind};
use serde_json::Value;

use super::BadToken;
use crate::domain::Claims;

/// The claim that says whom a token is made out to, and what it may say.
pub struct Audiences {
    pub claim: String,
    pub ours: Vec<String>,
}

impl Default for Audiences {
    fn default() -> Self {
        Self { claim: "aud".into(), ours: Vec::new() }
    }
}

impl Audiences {
    /// `is_required` holds only if there are any of ours.
    pub(super) fn check(&self, claims: &Claims, is_required: bool) -> Result<(), BadToken> {
        // RFC 7519, 4.1.3: whoever is not among a token's audience must refuse it.
        if self.ours.is_empty() && claims.contains_key("aud") {
            static LOGGED: Once = Once::new();
            LOGGED.call_once(|| {
                tracing::warn!(
                    "tokens with an `aud` are refused until SECKILL_JWT_AUDIENCE names it"
                )
            });
            return Err(BadToken::Invalid(
                "the token has an audience, and this service is set to none".into(),
            ));
        }
        let is_ours = |named: &Value| self.ours.iter().any(|own| named == own);
        let is_for_us = match claims.get(&self.claim).filter(|_| !self.ours.is_empty()) {
            None if is_required && !self.ours.is_empty() => {
                return Err(Error::from(ErrorKind::MissingRequiredClaim(self.claim.clone())).into());
            }
            None => true,
            Some(Value::Array(all)) => all.iter().any(is_ours),
            Some(one) => is_ours(one),
        };
        if is_for_us { Ok(()) } else { Err(Error::from(ErrorKind::InvalidAudience).into()) }
    }
}

pub(super) fn is_a_buyers(claims: &Claims) -> Result<(), BadToken> {
    // One person can have any number of these, each for another user.
    let is_anonymous = claims.get("is_anonymous").is_some_and(|is| *is == true || is == "true")
        || claims.get("firebase").is_some_and(|more| more["sign_in_provider"] == "anonymous");
    if is_anonymous {
        return Err(BadToken::Invalid("the token is an anonymous visitor's; sign in first".into()));
    }
    // It lasts for weeks, and outlives a sign-out. Keycloak's longest is called `Offline`.
    let mut kinds = ["typ", "type", "token_type", "token_use"]
        .into_iter()
        .filter_map(|name| claims.get(name)?.as_str());
    if kinds.any(|kind| kind.to_lowercase().contains("refresh") || kind == "Offline") {
        return Err(BadToken::Invalid("the token is for refreshing; send the access token".into()));
    }
    Ok(())
}

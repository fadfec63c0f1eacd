//! Buyers' tokens: JWTs from the shop's own login.

mod jwks;

use std::time::Duration;

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};
use url::Url;

use self::jwks::Jwks;
use crate::domain::UserId;
use crate::infra::Fault;

const CLOCK_SKEW_SECONDS: u64 = 5;

#[derive(Debug, thiserror::Error)]
pub enum BadToken {
    #[error("the token has expired")]
    Expired,
    #[error("{0}")]
    Invalid(String),
    /// The keys to check it with could not be had.
    #[error(transparent)]
    Unchecked(#[from] Fault),
}

pub struct Verifier {
    secret: Option<(DecodingKey, Validation)>,
    provider: Option<Provider>,
    user_claim: String,
}

struct Provider {
    keys: Jwks,
    rules: [Validation; 2],
}

impl Verifier {
    pub fn new(secret: Option<&SecretString>, user_claim: &str) -> anyhow::Result<Self> {
        let key = secret.map(|secret| DecodingKey::from_secret(secret.expose_secret().as_bytes()));
        let mut rules = rules(Algorithm::HS256);
        rules.validate_aud = false;
        let secret = key.transpose()?.map(|key| (key, rules));
        Ok(Self { secret, provider: None, user_claim: user_claim.to_owned() })
    }

    /// A provider signs tokens for many parties, so only those made out to this one count.
    pub fn trust_provider(
        &mut self,
        jwks: Url,
        issuer: &str,
        audience: &str,
    ) -> anyhow::Result<()> {
        let rules = [Algorithm::RS256, Algorithm::ES256].map(|algorithm| {
            let mut rules = rules(algorithm);
            rules.set_required_spec_claims(&["exp", "iss", "aud"]);
            rules.set_issuer(&[issuer]);
            rules.set_audience(&[audience]);
            rules
        });
        self.provider = Some(Provider { keys: Jwks::new(jwks)?, rules });
        Ok(())
    }

    pub async fn verify(&self, token: &str) -> Result<UserId, BadToken> {
        if let Some(provider) = &self.provider {
            let header = jsonwebtoken::decode_header(token)?;
            if let Some(rules) =
                provider.rules.iter().find(|rules| rules.algorithms == [header.alg])
            {
                let keys = Box::pin(provider.keys.keys_for(&header)).await?;
                let is_by_this_key = |decoded: &Result<_, Error>| {
                    !decoded
                        .as_ref()
                        .is_err_and(|error| *error.kind() == ErrorKind::InvalidSignature)
                };
                let decoded = keys
                    .iter()
                    .map(|key| jsonwebtoken::decode(token, key, rules))
                    .find(is_by_this_key);
                return self.user(decoded.ok_or(Error::from(ErrorKind::InvalidSignature))??.claims);
            }
        }
        let (key, rules) = self.secret.as_ref().ok_or(Error::from(ErrorKind::InvalidAlgorithm))?;
        self.user(jsonwebtoken::decode(token, key, rules)?.claims)
    }

    fn user(&self, mut claims: Map<String, Value>) -> Result<UserId, BadToken> {
        let invalid =
            |why: &str| BadToken::Invalid(format!("the token's `{}` {why}", self.user_claim));
        let name = match claims.remove(&self.user_claim) {
            Some(Value::String(name)) => name,
            Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
            Some(_) => return Err(invalid("must be a string or an integer")),
            None => return Err(invalid("is missing")),
        };
        name.try_into().map(UserId).map_err(|error| invalid(&error.detail))
    }
}

fn rules(algorithm: Algorithm) -> Validation {
    let mut rules = Validation::new(algorithm);
    (rules.leeway, rules.validate_nbf) = (CLOCK_SKEW_SECONDS, true);
    rules
}

impl From<Error> for BadToken {
    fn from(error: Error) -> Self {
        Self::Invalid(match error.kind() {
            ErrorKind::ExpiredSignature => return Self::Expired,
            ErrorKind::MissingRequiredClaim(claim) => format!("the token's `{claim}` is missing"),
            ErrorKind::InvalidClaimFormat(claim) => format!("the token's `{claim}` is malformed"),
            ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
            ErrorKind::InvalidSignature => "the token's signature is wrong".into(),
            ErrorKind::InvalidAlgorithm => "the token's algorithm is not accepted".into(),
            ErrorKind::InvalidIssuer => "the token is from another issuer".into(),
            ErrorKind::InvalidAudience => "the token is for another audience".into(),
            _ => "the token is not a JWT".into(),
        })
    }
}

/// Stands in for the shop's login, in trials and load tests.
pub struct Signer {
    key: EncodingKey,
    user_claim: String,
}

impl Signer {
    pub fn new(secret: &str, user_claim: &str) -> anyhow::Result<Self> {
        Ok(Self {
            key: EncodingKey::from_secret(secret.as_bytes())?,
            user_claim: user_claim.to_owned(),
        })
    }

    pub fn sign(&self, user: &str, lifetime: Duration) -> anyhow::Result<String> {
        let expiry = jsonwebtoken::get_current_timestamp().saturating_add(lifetime.as_secs());
        let claims = json!({ &self.user_claim: user, "exp": expiry });
        Ok(jsonwebtoken::encode(&Header::default(), &claims, &self.key)?)
    }
}

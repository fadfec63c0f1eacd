//! Buyers' tokens: JWTs from the shop's own login.

mod jwks;
mod purpose;

use std::time::Duration;

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use self::jwks::Jwks;
pub use self::purpose::Audiences;
use crate::domain::{Claims, UserId};
use crate::infra::Fault;

const CLOCK_SKEW_SECONDS: u64 = 5;
const ALGORITHMS: [Algorithm; 5] =
    [Algorithm::RS256, Algorithm::PS256, Algorithm::ES256, Algorithm::ES384, Algorithm::EdDSA];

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

/// Who a token is for, and all that it says of them.
pub struct Identity {
    pub user: UserId,
    pub claims: Claims,
}

pub struct Verifier {
    secret: Option<(DecodingKey, Validation)>,
    provider: Option<IdentityProvider>,
    user_claim: String,
    pub audience: Audiences,
}

struct IdentityProvider {
    keys: Jwks,
    rules: [Validation; ALGORITHMS.len()],
}

impl Verifier {
    pub fn new(secret: Option<&SecretString>, user_claim: &str) -> anyhow::Result<Self> {
        let key = secret.map(|secret| DecodingKey::from_secret(secret.expose_secret().as_bytes()));
        let secret = key.transpose()?.map(|key| (key, rules(Algorithm::HS256, None)));
        Ok(Self {
            secret,
            provider: None,
            user_claim: user_claim.to_owned(),
            audience: Audiences::default(),
        })
    }

    /// Of the tokens that are signed with the secret.
    pub fn expect_issuer(&mut self, issuer: &str) {
        self.secret.iter_mut().for_each(|(_, own)| *own = rules(Algorithm::HS256, Some(issuer)));
    }

    pub fn trust_provider(&mut self, jwks: Url, issuer: &str) -> anyhow::Result<()> {
        let rules = ALGORITHMS.map(|algorithm| rules(algorithm, Some(issuer)));
        self.provider = Some(IdentityProvider { keys: Jwks::new(jwks)?, rules });
        Ok(())
    }

    pub async fn verify(&self, token: &str) -> Result<UserId, BadToken> {
        Ok(self.identify(token).await?.user)
    }

    pub async fn identify(&self, token: &str) -> Result<Identity, BadToken> {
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
                let claims = decoded.ok_or(Error::from(ErrorKind::InvalidSignature))??.claims;
                return self.audience.check(&claims, true).and_then(|()| self.user(claims));
            }
        }
        let (key, rules) = self.secret.as_ref().ok_or(Error::from(ErrorKind::InvalidAlgorithm))?;
        let claims = jsonwebtoken::decode(token, key, rules)?.claims;
        // Beside a provider, the shop's own tokens need not look like that one's.
        self.audience.check(&claims, self.provider.is_none()).and_then(|()| self.user(claims))
    }

    fn user(&self, claims: Claims) -> Result<Identity, BadToken> {
        purpose::is_a_buyers(&claims)?;
        let invalid =
            |why: &str| BadToken::Invalid(format!("the token's `{}` {why}", self.user_claim));
        let user = match claims.get(&self.user_claim) {
            Some(Value::String(name)) => name.parse::<UserId>(),
            Some(Value::Number(number)) if !number.is_f64() => number.to_string().parse(),
            Some(_) => return Err(invalid("must be a string or an integer")),
            None => return Err(invalid("is missing")),
        };
        Ok(Identity { user: user.map_err(|error| invalid(&error.detail))?, claims })
    }
}

fn rules(algorithm: Algorithm, issuer: Option<&str>) -> Validation {
    let mut rules = Validation::new(algorithm);
    (rules.leeway, rules.validate_nbf, rules.validate_aud) = (CLOCK_SKEW_SECONDS, true, false);
    if let Some(issuer) = issuer {
        rules.set_required_spec_claims(&["exp", "iss"]);
        rules.set_issuer(&[issuer]);
    }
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

/// Stands in for the platform's login, in trials and load tests.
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
        self.sign_with(user, lifetime, Claims::new())
    }

    pub fn sign_with(
        &self,
        user: &str,
        lifetime: Duration,
        mut claims: Claims,
    ) -> anyhow::Result<String> {
        let expiry = jsonwebtoken::get_current_timestamp().saturating_add(lifetime.as_secs());
        claims.extend([(self.user_claim.clone(), json!(user)), ("exp".into(), json!(expiry))]);
        Ok(jsonwebtoken::encode(&Header::default(), &claims, &self.key)?)
    }
}

use anyhow::{Context, ensure};
use axum::http::HeaderValue;
use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{MAKE_A_SECRET, SECRET_BYTES, items, secret};
use crate::token::{Audiences, Verifier};

#[derive(Args)]
#[command(next_help_heading = "Buyers and operators")]
pub struct Access {
    /// The operators' key, with every permission. Like every secret here, it has 32 bytes or more
    #[arg(long, env = "SECKILL_ADMIN_KEY", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    pub admin_key: SecretString,

    /// More keys, as name:scope:secret, separated by commas. Scopes: admin, payments, redeem, read, buy, support, codes, catalogue, figures; join several with +
    #[arg(long, env = "SECKILL_API_KEYS", hide_env_values = true, value_name = "KEYS")]
    pub api_keys: Option<SecretString>,

    /// The secret with which the shop signs buyers' HS256 tokens
    #[arg(long, env = "SECKILL_JWT_SECRET", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    #[arg(required_unless_present = "jwks_url")]
    jwt_secret: Option<SecretString>,

    /// Where an identity provider publishes the keys for buyers' RS256, PS256, ES256, ES384 and EdDSA tokens
    #[arg(long, env = "SECKILL_JWKS_URL", requires_all = ["jwt_issuer", "jwt_audience"], value_name = "URL")]
    jwks_url: Option<Url>,

    /// The `iss` that tokens must have. With a provider, only its tokens
    #[arg(long, env = "SECKILL_JWT_ISSUER", value_name = "ISSUER")]
    jwt_issuer: Option<String>,

    /// Whom tokens must be made out to: one of these, separated by commas
    #[arg(long, env = "SECKILL_JWT_AUDIENCE", value_name = "AUDIENCE")]
    jwt_audience: Option<SecretString>,

    /// The claim that says so: `client_id` for Cognito's access tokens, `azp` for Clerk's
    #[arg(long, env = "SECKILL_JWT_AUDIENCE_CLAIM", default_value = "aud", value_name = "CLAIM")]
    jwt_audience_claim: String,

    /// The claim that names the buyer
    #[arg(long, env = "SECKILL_JWT_USER_CLAIM", default_value = "sub", value_name = "CLAIM")]
    jwt_user_claim: String,

    /// Sites whose pages may call the API, such as https://shop.example, separated by commas
    #[arg(long, env = "SECKILL_CORS_ORIGINS", value_name = "ORIGINS")]
    cors_origins: Option<SecretString>,
}

impl Access {
    pub fn verifier(&self) -> anyhow::Result<Verifier> {
        ensure!(
            self.jwt_secret
                .as_ref()
                .is_none_or(|secret| secret.expose_secret().len() >= SECRET_BYTES),
            "SECKILL_JWT_SECRET must have {SECRET_BYTES} bytes or more: {MAKE_A_SECRET}"
        );
        let mut verifier = Verifier::new(self.jwt_secret.as_ref(), &self.jwt_user_claim)?;
        let ours = Vec::from_iter(items(&self.jwt_audience).map(Into::into));
        // A provider signs tokens for many parties, so only those made out to this one count.
        ensure!(
            self.jwks_url.is_none() || !ours.is_empty(),
            "SECKILL_JWKS_URL needs SECKILL_JWT_AUDIENCE"
        );
        verifier.audience = Audiences { claim: self.jwt_audience_claim.trim().into(), ours };
        match (&self.jwks_url, self.jwt_issuer.as_deref().map(str::trim)) {
            (Some(url), Some(issuer)) => verifier.trust_provider(url.clone(), issuer)?,
            (None, Some(issuer)) if !issuer.is_empty() => verifier.expect_issuer(issuer),
            _ => {}
        }
        Ok(verifier)
    }

    /// As browsers send them: lower case, and without a path or a default port.
    pub fn origins(&self) -> anyhow::Result<Vec<HeaderValue>> {
        let origin = |text: &str| {
            let origin =
                Url::parse(text).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
            let origin = origin.with_context(|| {
                format!("SECKILL_CORS_ORIGINS: `{text}` is not like https://shop.example")
            })?;
            Ok(origin.ascii_serialization().parse()?)
        };
        items(&self.cors_origins).map(origin).collect()
    }
}

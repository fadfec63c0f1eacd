use anyhow::Context;
use axum::http::HeaderValue;
use clap::Args;
use secrecy::SecretString;
use url::Url;

use super::{items, secret};
use crate::token::{AudienceClaim, Verifier};

#[derive(Args)]
#[command(next_help_heading = "Buyers and operators")]
pub struct Access {
    /// The operators' key, with every permission
    #[arg(long, env = "SECKILL_ADMIN_KEY", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    pub admin_key: SecretString,

    /// More keys, as name:scope:secret, separated by commas. Scopes: admin, payments, redeem, read, buy, support
    #[arg(long, env = "SECKILL_API_KEYS", hide_env_values = true, value_name = "KEYS")]
    pub api_keys: Option<SecretString>,

    /// The secret with which the shop signs buyers' HS256 tokens
    #[arg(long, env = "SECKILL_JWT_SECRET", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    #[arg(required_unless_present = "jwks_url")]
    jwt_secret: Option<SecretString>,

    /// Where an identity provider publishes the keys for buyers' RS256, PS256, ES256, ES384 and EdDSA tokens
    #[arg(long, env = "SECKILL_JWKS_URL", requires_all = ["jwt_issuer", "jwt_audience"], value_name = "URL")]
    jwks_url: Option<Url>,

    /// The `iss` that the provider's tokens must have
    #[arg(long, env = "SECKILL_JWT_ISSUER", requires = "jwks_url", value_name = "ISSUER")]
    jwt_issuer: Option<String>,

    /// Whom the provider's tokens must be made out to
    #[arg(long, env = "SECKILL_JWT_AUDIENCE", requires = "jwks_url", value_name = "AUDIENCE")]
    jwt_audience: Option<String>,

    /// The claim that says so: `client_id` for Cognito's access tokens, `azp` for Clerk's
    #[arg(long, env = "SECKILL_JWT_AUDIENCE_CLAIM", default_value = "aud", value_name = "CLAIM")]
    jwt_audience_claim: String,

    /// Refuse tokens with `is_anonymous: true`, of which Supabase gives anyone any number
    #[arg(long, env = "SECKILL_JWT_REFUSE_ANONYMOUS", value_parser = clap::builder::BoolishValueParser::new())]
    jwt_refuse_anonymous: bool,

    /// The claim that names the buyer
    #[arg(long, env = "SECKILL_JWT_USER_CLAIM", default_value = "sub", value_name = "CLAIM")]
    jwt_user_claim: String,

    /// Sites whose pages may call the API, such as https://shop.example, separated by commas
    #[arg(long, env = "SECKILL_CORS_ORIGINS", value_name = "ORIGINS")]
    cors_origins: Option<SecretString>,
}

impl Access {
    pub fn verifier(&self) -> anyhow::Result<Verifier> {
        let mut verifier = Verifier::new(self.jwt_secret.as_ref(), &self.jwt_user_claim)?;
        if let (Some(url), Some(issuer), Some(audience)) =
            (&self.jwks_url, &self.jwt_issuer, &self.jwt_audience)
        {
            let (claim, value) = (self.jwt_audience_claim.trim().into(), audience.trim().into());
            verifier.trust_provider(url.clone(), issuer.trim(), AudienceClaim { claim, value })?;
        }
        if self.jwt_refuse_anonymous {
            verifier.refuse_anonymous();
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

use std::str::FromStr;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

/// Where webhooks go, written `name:whsec_BASE64:https://…`.
#[derive(Clone)]
pub struct Endpoint {
    pub name: String,
    pub(super) url: Url,
    key: hmac::Key,
}

impl Endpoint {
    /// The `webhook-signature` header of Standard Webhooks.
    pub(super) fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        let tag = hmac::sign(&self.key, format!("{id}.{timestamp}.{body}").as_bytes());
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must look like name:whsec_BASE64:https://host/path";
        let (name, rest) = text.split_once(':').filter(|(name, _)| !name.is_empty()).ok_or(FORM)?;
        let (secret, url) = rest.split_once(':').ok_or(FORM)?;
        let secret = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").ok_or(FORM)?);
        let secret = secret.ok().filter(|secret| secret.len() >= 24);
        let secret =
            secret.ok_or("needs a secret of 24 bytes or more: whsec_$(openssl rand -base64 32)")?;
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(FORM)?;
        Ok(Self { name: name.to_owned(), url, key: hmac::Key::new(hmac::HMAC_SHA256, &secret) })
    }
}

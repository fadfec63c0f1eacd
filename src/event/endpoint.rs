use std::str::FromStr;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use crate::domain::{Family, Label};

/// Where webhooks go, written `name:whsec_BASE64:https://…`, with a second secret during a rotation.
#[derive(Clone)]
pub struct Endpoint {
    pub name: String,
    pub(super) url: Url,
    pub(super) keys: Vec<hmac::Key>,
    pub families: Vec<Family>,
    pub sees_codes: bool,
    pub(super) shop: Option<Label>,
    /// Only one that was made through the API has it.
    pub(super) nonce: Option<String>,
}

impl Endpoint {
    /// The `webhook-signature` header of Standard Webhooks.
    pub(super) fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        let signed = format!("{id}.{timestamp}.{body}");
        let sign =
            |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, signed.as_bytes())));
        self.keys.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must look like name:whsec_BASE64:https://host/path";
        let (name, mut rest) =
            text.split_once(':').filter(|(name, _)| !name.is_empty()).ok_or(FORM)?;
        let mut keys = Vec::new();
        while let Some((secret, after)) =
            rest.strip_prefix("whsec_").and_then(|rest| rest.split_once(':'))
        {
            let secret = BASE64_STANDARD.decode(secret).ok().filter(|secret| secret.len() >= 24);
            let secret = secret
                .ok_or("needs a secret of 24 bytes or more: whsec_$(openssl rand -base64 32)")?;
            keys.push(hmac::Key::new(hmac::HMAC_SHA256, &secret));
            rest = after;
        }
        let is_whole = |url: &Url| matches!(url.scheme(), "http" | "https") && !keys.is_empty();
        Ok(Self {
            name: name.to_owned(),
            url: Url::parse(rest).ok().filter(is_whole).ok_or(FORM)?,
            keys,
            families: Family::USUAL.into(),
            sees_codes: false,
            shop: None,
            nonce: None,
        })
    }
}

//! Operators' keys. Two keys may share a name and scope, which is how one is rotated.

use std::time::Duration;

use anyhow::{Context, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use secrecy::ExposeSecret;

use crate::service::settings::{Access, items};
use crate::token::{Signer, Verifier};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Scope {
    Admin,
    Payments,
    Redeem,
    Read,
    Buy,
}

pub struct Key {
    pub name: String,
    pub scope: Scope,
    digest: Digest,
    sessions: (Signer, Verifier),
}

impl Key {
    pub fn new_session(&self, lifetime: Duration) -> anyhow::Result<String> {
        self.sessions.0.sign("console", lifetime)
    }
}

pub struct ApiKeys(Vec<Key>);

impl ApiKeys {
    pub fn new(access: &Access) -> anyhow::Result<Self> {
        const FORM: &str = "each of SECKILL_API_KEYS must be name:scope:secret, with the scope admin, payments, redeem, read or buy";
        let mut keys = Self(Vec::new());
        keys.add("admin", Scope::Admin, access.admin_key.expose_secret())?;
        for item in items(&access.api_keys) {
            let (name, rest) = item.split_once(':').context(FORM)?;
            let (scope, secret) = rest.split_once(':').context(FORM)?;
            ensure!(!name.is_empty() && !secret.is_empty(), FORM);
            keys.add(name, scope.parse().ok().context(FORM)?, secret)?;
        }
        Ok(keys)
    }

    fn add(&mut self, name: &str, scope: Scope, secret: &str) -> anyhow::Result<()> {
        ensure!(self.find(secret).is_none(), "the key `{name}` has the same secret as another");
        ensure!(
            secret.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            "the key `{name}` must be printable ASCII, since it is sent in a header"
        );
        // With the prefix, a session is no buyer's token even if the two secrets are the same.
        let session_secret = format!("console:{secret}");
        self.0.push(Key {
            sessions: (
                Signer::new(&session_secret, "sub")?,
                Verifier::new(Some(&session_secret.into()), "sub")?,
            ),
            name: name.to_owned(),
            scope,
            digest: digest(&SHA256, secret.as_bytes()),
        });
        Ok(())
    }

    pub async fn of_session(&self, token: &str) -> Option<&Key> {
        for key in self.0.iter().filter(|key| key.scope == Scope::Admin) {
            if key.sessions.1.verify(token).await.is_ok() {
                return Some(key);
            }
        }
        None
    }

    /// Compares digests, so that the time taken tells nothing about a key, not even its length.
    pub fn find(&self, secret: &str) -> Option<&Key> {
        let given = digest(&SHA256, secret.as_bytes());
        self.0
            .iter()
            .find(|key| verify_slices_are_equal(given.as_ref(), key.digest.as_ref()).is_ok())
    }
}

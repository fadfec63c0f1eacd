//! An identity provider's public keys, fetched again as it rotates them.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header};
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::infra::batcher::{Batcher, Handler};
use crate::infra::{Fault, Pace, Server};

/// How long a key that the provider has withdrawn may still be trusted, while it is reachable.
const REFRESH: Duration = Duration::from_secs(60);

struct ProviderKey {
    id: Option<String>,
    algorithms: &'static [Algorithm],
    key: Arc<DecodingKey>,
}

pub struct Jwks {
    keys: watch::Receiver<Vec<ProviderKey>>,
    fetcher: Arc<Batcher<Fetcher>>,
    _refresh: AbortOnDropHandle<()>,
}

impl Jwks {
    pub fn new(url: Url) -> reqwest::Result<Self> {
        let (found, keys) = watch::channel(Vec::new());
        let http = reqwest::Client::builder()
            .user_agent("seckill")
            .timeout(Duration::from_millis(2500))
            .build()?;
        let fetcher = Arc::new(Batcher::spawn(
            Fetcher { url, http, found },
            Pace::new(Duration::from_secs(1)),
        ));
        let scheduled = fetcher.clone();
        let refresh = crate::infra::supervisor::spawn("provider keys", async move {
            loop {
                if let Err(fault) = scheduled.ask(()).await {
                    tracing::warn!(%fault, "keeping the keys that are known");
                }
                tokio::time::sleep(REFRESH).await;
            }
        });
        Ok(Self { keys, fetcher, _refresh: AbortOnDropHandle::new(refresh) })
    }

    /// The keys that may have signed a token. One that names an unknown key may be the first after
    /// a rotation, so it waits for a fetch that starts after it came.
    pub async fn keys_for(&self, header: &Header) -> Result<Vec<Arc<DecodingKey>>, Fault> {
        let known = || {
            let fits = |key: &&ProviderKey| {
                key.algorithms.contains(&header.alg)
                    && (header.kid.is_none() || key.id == header.kid)
            };
            self.keys.borrow().iter().filter(fits).map(|key| key.key.clone()).collect::<Vec<_>>()
        };
        match known() {
            keys if keys.is_empty() => self.fetcher.ask(()).await.map(|()| known()),
            keys => Ok(keys),
        }
    }
}

struct Fetcher {
    url: Url,
    http: reqwest::Client,
    found: watch::Sender<Vec<ProviderKey>>,
}

impl Handler for Fetcher {
    type Question = ();
    type Answer = ();

    // Tokens with made-up key ids must not become a flood at the provider: a batch takes all that
    // are queued, and is then never full enough to skip the pace.
    const MAX_BATCH: usize = Self::MAX_QUEUED + 1;
    const MAX_QUEUED: usize = 4096;

    async fn answer(&mut self, waiting: &[()]) -> Result<Vec<()>, Fault> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
        }

        let fetch = async {
            self.http.get(self.url.clone()).send().await?.error_for_status()?.json().await
        };
        let document: Document = fetch.await.map_err(|error| {
            Server::IdentityProvider
                .unusable(format!("{:#}", anyhow::Error::from(error.without_url())))
        })?;
        // Providers list keys for other algorithms and purposes too.
        self.found.send_replace(document.keys.into_iter().filter_map(signing_key).collect());
        Ok(waiting.to_vec())
    }
}

fn signing_key(json: serde_json::Value) -> Option<ProviderKey> {
    let jwk: Jwk = serde_json::from_value(json).ok()?;
    let algorithms: &[_] = match &jwk.algorithm {
        _ if jwk.common.public_key_use == Some(PublicKeyUse::Encryption) => return None,
        AlgorithmParameters::RSA(_) => &[Algorithm::RS256, Algorithm::PS256],
        AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => {
            &[Algorithm::ES256]
        }
        AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => {
            &[Algorithm::ES384]
        }
        AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
            &[Algorithm::EdDSA]
        }
        _ => return None,
    };
    Some(ProviderKey {
        algorithms,
        key: DecodingKey::from_jwk(&jwk).ok()?.into(),
        id: jwk.common.key_id,
    })
}

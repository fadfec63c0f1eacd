//! An operator who keeps making keys and revoking them, and notes what was confirmed.

use std::time::Duration;

use chrono::Utc;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Rig;
use super::history::KeyTold;
use crate::domain::ApiKey;
use crate::infra::unique_name;
use crate::tools::stack::http_client;

pub struct KeyDrill {
    closing: CancellationToken,
    told: AbortOnDropHandle<Vec<KeyTold>>,
}

impl KeyDrill {
    pub fn open(rig: &Rig) -> anyhow::Result<Self> {
        let (http, url) = (http_client()?, format!("{}/api/v1/admin/keys", rig.stack.url));
        let (secret, closing) = (rig.stack.credentials.admin_key.clone(), CancellationToken::new());
        let is_open = closing.clone();
        let told = tokio::spawn(async move {
            let mut told = Vec::<KeyTold>::new();
            while is_open.run_until_cancelled(sleep(Duration::from_millis(200))).await.is_some() {
                let request = match told.last().filter(|key| !key.is_revoked) {
                    Some(key) => http.delete(format!("{url}/{}", key.id)),
                    None => {
                        http.post(&url).json(&json!({"name": unique_name(), "scopes": ["read"]}))
                    }
                };
                let answer = async {
                    let request = request.bearer_auth(&secret).timeout(Duration::from_secs(6));
                    request.send().await?.error_for_status()?.json::<ApiKey>().await
                };
                if let Ok(key) = answer.await {
                    told.push(KeyTold {
                        id: key.id,
                        is_revoked: key.revoked_at.is_some(),
                        answered: Utc::now(),
                    });
                }
            }
            told
        });
        Ok(Self { closing, told: AbortOnDropHandle::new(told) })
    }

    pub async fn close(self) -> anyhow::Result<Vec<KeyTold>> {
        self.closing.cancel();
        Ok(self.told.await?)
    }
}

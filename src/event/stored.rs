//! Endpoints that are made through the API. An endpoint's secret follows from its nonce and the database's
//! own, so neither its row nor the journal has it.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use url::Url;

use super::Endpoint;
use super::deliveries::LATEST_EVENT;
use super::webhooks::{IS_IN_USE, WEBHOOK};
use crate::domain::{Family, Label, Webhook};
use crate::gate::{CommitKind, Stores, Update};
use crate::infra::postgres::{Db, Tx};
use crate::infra::{Fault, sql, unique_name};
use crate::sync;

const SECRET: &str = "decode(line_secret('webhook ' || (made_as ->> 'nonce'), 0), 'hex')";

#[derive(Serialize, Deserialize)]
pub struct Definition {
    nonce: String,
    url: Url,
    families: Vec<Family>,
    shop_id: Option<Label>,
    codes: bool,
}

impl Definition {
    pub fn new(url: Url, families: Vec<Family>, shop_id: Option<Label>, codes: bool) -> Self {
        Self { nonce: unique_name(), url, families, shop_id, codes }
    }
}

/// What a name stands for from now on, as the journal has it.
#[derive(Serialize, Deserialize)]
pub struct Redefinition(Label, Option<Definition>);

impl Redefinition {
    /// Whatever else had the name goes, with its deliveries.
    pub async fn store(&self, tx: &mut Tx) -> Result<(), Fault> {
        let Self(name, definition) = self;
        let clear = sqlx::query(sql!(
            "DELETE FROM webhook_cursors WHERE endpoint = $1 AND (made_as = $2) IS NOT TRUE"
        ));
        // A statement of its own sees the deliveries of whoever had the cursor until now.
        if clear
            .bind(name)
            .bind(definition.as_ref().map(Json))
            .execute(&mut *tx)
            .await?
            .rows_affected()
            > 0
        {
            sqlx::query(sql!("DELETE FROM deliveries WHERE endpoint = $1"))
                .bind(name)
                .execute(&mut *tx)
                .await?;
        }
        let insert = sqlx::query(sql!(
            "INSERT INTO webhook_cursors (endpoint, made_as, last_event) SELECT $1, $2, {LATEST_EVENT} WHERE $2::jsonb IS NOT NULL
             ON CONFLICT DO NOTHING"
        ));
        Ok(insert.bind(name).bind(definition.as_ref().map(Json)).execute(tx).await.map(drop)?)
    }
}

/// Whether the endpoint of this name was made through the API, if there is one. Nobody else changes it meanwhile.
async fn lock(tx: &mut Tx, name: &Label) -> Result<Option<bool>, Fault> {
    let lock = sqlx::query(sql!(
        "SELECT pg_advisory_xact_lock('webhook_cursors'::regclass::int, hashtext($1))"
    ));
    lock.bind(name).execute(&mut *tx).await?;
    let query = sqlx::query_scalar(sql!(
        "SELECT made_as IS NOT NULL FROM webhook_cursors WHERE endpoint = $1 AND {IS_IN_USE}"
    ));
    Ok(query.bind(name).fetch_optional(tx).await?)
}

/// Returns the endpoint and its secret, unless the name is taken.
pub async fn create(
    Stores { db, gates }: &Stores,
    name: &Label,
    new: Definition,
) -> Result<Option<(Webhook, String)>, Fault> {
    #[derive(sqlx::FromRow)]
    struct Made {
        #[sqlx(flatten)]
        webhook: Webhook,
        secret: Vec<u8>,
    }

    let (mut tx, change) = (db.begin().await?, Redefinition(name.clone(), Some(new)));
    if lock(&mut tx, name).await?.is_some() {
        return Ok(None);
    }
    change.store(&mut tx).await?;
    let query = sqlx::query_as(sql!(
        "SELECT {WEBHOOK}, {SECRET} AS secret FROM webhook_cursors WHERE endpoint = $1"
    ));
    let Made { webhook, secret } = query.bind(name).fetch_one(&mut tx).await?;
    sync::commit(tx, vec![Update::commit(CommitKind::Webhook, &change)], gates).await?;
    Ok(Some((webhook, format!("whsec_{}", BASE64_STANDARD.encode(secret)))))
}

pub enum Removal {
    Gone,
    FromSettings,
    Unknown,
}

pub async fn delete(Stores { db, gates }: &Stores, name: &Label) -> Result<Removal, Fault> {
    // A week's deliveries may be many.
    let (mut tx, change) = (db.begin_unhurried().await?, Redefinition(name.clone(), None));
    match lock(&mut tx, name).await? {
        None => return Ok(Removal::Unknown),
        Some(false) => return Ok(Removal::FromSettings),
        Some(true) => change.store(&mut tx).await?,
    }
    sync::commit(tx, vec![Update::commit(CommitKind::Webhook, &change)], gates)
        .await
        .map(|_| Removal::Gone)
}

pub(super) async fn all(db: &Db) -> Result<Vec<Endpoint>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT endpoint, made_as, {SECRET} FROM webhook_cursors WHERE made_as IS NOT NULL"
    ));
    let rows: Vec<(String, Json<Definition>, Vec<u8>)> = query.fetch_all(db).await?;
    let endpoint = |(name, Json(Definition { nonce, url, families, shop_id, codes }), secret): (
        _,
        _,
        Vec<u8>,
    )| {
        let keys = vec![hmac::Key::new(hmac::HMAC_SHA256, &secret)];
        Endpoint { name, url, keys, families, sees_codes: codes, shop: shop_id, nonce: Some(nonce) }
    };
    Ok(rows.into_iter().map(endpoint).collect())
}

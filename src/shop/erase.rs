//! Replaces a user's id wherever it is stored. Orders and sums stay.
//!
//! It is durable once Postgres has it. Redis follows by updates, which a repeat waits for too.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;

use crate::domain::{CampaignId, Shard, Tick, UserId, VoucherId};
use crate::gate::{Erasure, Flush, News, Stores, Update};
use crate::infra::postgres::{Tx, column};
use crate::infra::worker::Worker;
use crate::infra::{Fault, sql, unique_name};
use crate::sync::{self, Updater};

const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Serialize, ToSchema)]
pub struct Erased {
    /// What stands in for the id.
    alias: String,
    orders: u64,
    entries: u64,
}

#[derive(sqlx::FromRow)]
struct Renamed {
    id: VoucherId,
    campaign_id: Option<CampaignId>,
    orders: Vec<Tick>,
    entries: Vec<Tick>,
}

/// The inner error says why not.
pub async fn erase(stores: &Stores, user: &UserId) -> Result<Result<Erased, String>, Fault> {
    timeout(PATIENCE, until_all_is_stored(stores)).await.map_err(|_| Fault::NotStored)??;
    let erased = replace(stores, user).await?;
    timeout(PATIENCE, until_redis_has_it(stores, user)).await.map_err(|_| Fault::Rebuilding)??;
    Ok(erased)
}

async fn until_all_is_stored(stores: &Stores) -> Result<(), Fault> {
    for shard in Shard::all() {
        let state = stores.gates.inspect(shard, &[]).await?;
        while state.backlog > 0
            && stores.gates.flush(shard, state.accepted_through).await? == Flush::NotYet
        {
            sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

/// Earlier updates name the user too, so this cannot go ahead of them.
async fn until_redis_has_it(stores: &Stores, user: &UserId) -> Result<(), Fault> {
    let is_pending = sql!(
        "SELECT EXISTS (SELECT FROM gate_updates WHERE kind = 'erase' AND body ->> 'user' = $1)"
    );
    let mut updater = Updater::new(stores.clone());
    while sqlx::query_scalar(is_pending).bind(user).fetch_one(&stores.db).await? {
        updater.run_once().await?;
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Forgetting a buyer of a sale that is running would let them buy again, past its limits.
async fn obstacle(db: &mut Tx, user: &str) -> Result<Option<String>, Fault> {
    const IS_RUNNING: &str = "(ends_at IS NULL OR ends_at > now())";
    let query = sqlx::query_scalar(sql!(
        "WITH own AS (SELECT id, voucher_id, edition, status, paid_at, refund_at FROM orders WHERE user_id = $1 FOR NO KEY UPDATE)
         SELECT format('order %s is %s, and so not yet spent', id, status) FROM own JOIN editions USING (voucher_id, edition)
         WHERE status = 'unpaid' OR status = 'paid'
             AND (refund_at IS NULL AND expiry(valid_from, valid_until, valid_for_days, paid_at) <= now()) IS NOT TRUE
         UNION ALL
         SELECT format('order %s counts against the limits of voucher %s, whose sale has not ended', own.id, running.id)
         FROM own JOIN vouchers AS sold ON sold.id = voucher_id, LATERAL (
             SELECT id FROM vouchers WHERE (id = sold.id OR campaign_id = sold.campaign_id) AND {IS_RUNNING} LIMIT 1
         ) AS running
         WHERE is_live(status)
         UNION ALL
         SELECT format('they are waiting in the line of voucher %s', id) FROM entries JOIN vouchers ON id = voucher_id
         WHERE user_id = $1 AND status = 'waiting' AND {IS_RUNNING}
         UNION ALL
         SELECT format('the parked message %s may name them', id) FROM parked_messages
         WHERE position(convert_to(to_json($1)::text, 'UTF8') IN body) > 0
             OR position(convert_to(replace(to_json($1)::text, '/', chr(92) || '/'), 'UTF8') IN body) > 0
         LIMIT 1"
    ));
    Ok(query.bind(user).fetch_optional(db).await?)
}

async fn replace(stores: &Stores, user: &UserId) -> Result<Result<Erased, String>, Fault> {
    // Webhooks' bodies are searched one by one.
    let mut tx = stores.db.begin_unhurried().await?;
    if let Some(reason) = obstacle(&mut tx, user.as_str()).await? {
        return Ok(Err(reason));
    }
    let alias = format!("erased-{}", unique_name());
    let [before, after] = [user.as_str(), &alias].map(|id| format!("\"user_id\":{}", json!(id)));
    let webhooks = sqlx::query(sql!(
        "UPDATE deliveries SET body = replace(body, $1, $2) WHERE strpos(body, $1) > 0"
    ));
    webhooks.bind(before).bind(after).execute(&mut tx).await?;

    let update = sqlx::query_as(sql!(
        "WITH own_orders AS (UPDATE orders SET user_id = $2 WHERE user_id = $1 RETURNING id >> 10 AS tick, voucher_id),
             own_entries AS (
                 UPDATE entries SET user_id = $2, status = CASE status WHEN 'waiting' THEN 'left' ELSE status END
                 WHERE user_id = $1 RETURNING changed, voucher_id
             )
         SELECT id, campaign_id, ARRAY(SELECT tick FROM own_orders WHERE voucher_id = id) AS orders,
             ARRAY(SELECT changed FROM own_entries WHERE voucher_id = id) AS entries
         FROM vouchers WHERE id IN (SELECT voucher_id FROM own_orders UNION SELECT voucher_id FROM own_entries)"
    ));
    let renamed: Vec<Renamed> = update.bind(user).bind(&alias).fetch_all(&mut tx).await?;
    // They may have bought again since the first look.
    if let Some(reason) = obstacle(&mut tx, &alias).await? {
        return Ok(Err(reason));
    }
    let updates = column(&renamed, |Renamed { id, campaign_id, orders, entries }| {
        let last_entry = entries.iter().copied().max().unwrap_or_default();
        let erasure =
            Erasure { user: user.clone(), alias: alias.clone(), ticks: orders.clone(), last_entry };
        Update::of(*id, *campaign_id, News::Erase(erasure))
    });
    sync::write(&mut tx, updates).await?;
    tx.commit().await?;
    let orders = renamed.iter().map(|own| own.orders.len() as u64).sum();
    Ok(Ok(Erased {
        alias,
        orders,
        entries: renamed.iter().map(|own| own.entries.len() as u64).sum(),
    }))
}

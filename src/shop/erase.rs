//! Replaces a user's id wherever it is stored. Orders and sums stay.
//!
//! Redis is changed inside Postgres's transaction, while that still knows where to look. After a crash in
//! between, a repeat finishes it, and the holder check rebuilds a gate that has another alias.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use sqlx::PgConnection;
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;

use crate::domain::{CampaignId, OrderId, Shard, UserId, VoucherId};
use crate::gate::{Flush, GateId, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, Server, sql, unique_name};
use crate::voucher::heal::renaming;

#[derive(Serialize, ToSchema)]
pub struct Erased {
    /// What stands in for the id.
    alias: String,
    orders: u64,
    entries: u64,
}

/// The inner error says why not.
pub async fn erase(stores: &Stores, user: &UserId) -> Result<Result<Erased, String>, Fault> {
    timeout(Duration::from_secs(4), until_nothing_is_on_its_way(stores, user))
        .await
        .map_err(|_| Fault::NotStored)??;
    // Webhooks' bodies are searched one by one.
    Server::Postgres.within(Duration::from_secs(125), Box::pin(replace(stores, user))).await
}

async fn until_nothing_is_on_its_way(stores: &Stores, user: &UserId) -> Result<(), Fault> {
    for shard in Shard::all() {
        let state = stores.gates.inspect(shard, &[]).await?;
        while state.backlog > 0
            && stores.gates.flush(shard, state.accepted_through).await? == Flush::NotYet
        {
            sleep(Duration::from_millis(50)).await;
        }
    }
    let is_releasing = sql!("SELECT EXISTS (SELECT FROM releases WHERE user_id = $1)");
    while timely(sqlx::query_scalar(is_releasing).bind(user).fetch_one(&stores.db)).await? {
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Forgetting a buyer of a sale that is running would let them buy again, past its limits.
async fn obstacle(db: &mut PgConnection, user: &str) -> Result<Option<String>, Fault> {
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
    let mut transaction = stores.db.begin().await?;
    sqlx::raw_sql("SET LOCAL statement_timeout = '2min'; SET LOCAL enable_seqscan = on")
        .execute(&mut *transaction)
        .await?;
    if let Some(reason) = obstacle(&mut transaction, user.as_str()).await? {
        return Ok(Err(reason));
    }
    let alias = format!("erased-{}", unique_name());
    let [before, after] = [user.as_str(), &alias].map(|id| format!("\"user_id\":{}", json!(id)));
    let webhooks = sqlx::query(sql!(
        "UPDATE deliveries SET body = replace(body, $1, $2) WHERE strpos(body, $1) > 0"
    ));
    webhooks.bind(before).bind(after).execute(&mut *transaction).await?;

    let update = sqlx::query_as(sql!(
        "WITH own_orders AS (UPDATE orders SET user_id = $2 WHERE user_id = $1 RETURNING id, voucher_id),
             own_releases AS (UPDATE releases SET user_id = $2 WHERE user_id = $1),
             own_entries AS (
                 UPDATE entries SET user_id = $2, status = CASE status WHEN 'waiting' THEN 'left' ELSE status END
                 WHERE user_id = $1 RETURNING voucher_id
             )
         SELECT order_id, id, campaign_id
         FROM (TABLE own_orders UNION ALL SELECT NULL, * FROM own_entries) AS own (order_id, id)
         JOIN vouchers USING (id)"
    ));
    let rows: Vec<(Option<OrderId>, VoucherId, Option<CampaignId>)> =
        update.bind(user).bind(&alias).fetch_all(&mut *transaction).await?;
    // They may have bought again since the first look.
    if let Some(reason) = obstacle(&mut transaction, &alias).await? {
        return Ok(Err(reason));
    }
    let orders: Vec<_> = rows.iter().filter_map(|(order, ..)| *order).collect();
    let mut gates = BTreeMap::<Shard, BTreeSet<GateId>>::new();
    for &(_, voucher, campaign) in &rows {
        gates
            .entry(voucher.shard())
            .or_default()
            .extend(campaign.map(GateId::from).into_iter().chain([voucher.into()]));
    }
    renaming::begin(&mut transaction).await?;
    for (shard, ids) in gates {
        stores.gates.forget(shard, &Vec::from_iter(ids), user, &alias, &orders).await?;
    }
    transaction.commit().await?;
    let orders = orders.len() as u64;
    Ok(Ok(Erased { alias, orders, entries: rows.len() as u64 - orders }))
}

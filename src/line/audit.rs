//! The audit's check that nobody in a line has been overtaken.

use super::draw::{rank_sealed_list, receipts};
use crate::domain::VoucherId;
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};

/// What is wrong with a voucher's line, if it has one.
pub async fn problems(db: &Db, id: VoucherId) -> Result<Vec<&'static str>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT (SELECT ranking FROM draws WHERE voucher_id = $1), EXISTS (
             SELECT FROM vouchers WHERE id = $1 AND line IS NOT NULL AND EXISTS (
                 SELECT id FROM orders WHERE voucher_id = $1 AND status <> 'rejected' AND seq > 0
                 EXCEPT SELECT order_id FROM entries WHERE voucher_id = $1 AND order_id IS NOT NULL
             )
         )"
    ));
    let (stored, has_stray_order): (Option<Vec<u8>>, bool) = db.unhurried(query.bind(id)).await?;
    let mut problems =
        Vec::from_iter(has_stray_order.then_some("an order did not come through the line"));
    let Some(stored) = stored else { return Ok(problems) };
    if receipts(&stored) != rank_sealed_list(db, id).await?.ranked {
        problems.push("the line's ranking does not follow from its entries");
    }

    // One statement sees one moment, so this holds while the line is being served.
    let query = sqlx::query_as(sql!(
        "WITH ranked AS (
             SELECT status, order_id, coalesce(place, length($2::bytea) / 16 + late) AS rank
             FROM entries LEFT JOIN (
                 SELECT place, substr($2::bytea, (16 * place - 15)::integer, 16) AS receipt
                 FROM generate_series(1::bigint, length($2::bytea) / 16) AS place
             ) AS drawn USING (receipt)
             WHERE voucher_id = $1 AND status IN ('waiting', 'served')
         )
         SELECT (SELECT min(rank) FILTER (WHERE status = 'waiting') < max(rank) FILTER (WHERE status = 'served') FROM ranked)
             IS TRUE OR EXISTS (
                 SELECT FROM (SELECT order_id < lag(order_id) OVER (ORDER BY rank) AS is_early FROM ranked WHERE status = 'served')
                     AS served
                 WHERE is_early
             )"
    ));
    let (is_overtaken,): (bool,) = db.unhurried(query.bind(id).bind(stored)).await?;
    problems.extend(is_overtaken.then_some("somebody in the line has been overtaken"));
    Ok(problems)
}

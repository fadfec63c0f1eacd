//! Fills a closed gate from Postgres, and opens it in a new generation.
//!
//! It runs in the shard's consumer, under the shard's lock, when the marker that `close.lua` sent
//! arrives: every order that the old gate accepted is stored by then. Nothing changes for buyers
//! until the last call, so an interrupted rebuild is harmless, and the marker comes again.

use sqlx::PgPool;

use crate::domain::{Amount, OrderId, UserId, VoucherId};
use crate::gate::{Holding, Loading, Opening, RebuildId, Stores};
use crate::infra::postgres::{begin_fenced, timely};
use crate::infra::{Fault, METRICS, sql};
use crate::voucher::{ROW, Row};

/// Keeps each script to a few milliseconds, and below the limit of Lua's `unpack`.
const CHUNK: usize = 2000;

pub(super) struct LiveOrder {
    pub id: OrderId,
    pub user: UserId,
    pub holding: Holding,
}

/// A voucher's live orders after a given one, a chunk at a time. None means that there are no more.
pub(super) async fn live_orders(
    db: &PgPool,
    voucher: VoucherId,
    after: OrderId,
    limit: usize,
) -> Result<Vec<LiveOrder>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT id, user_id, price FROM orders
         WHERE voucher_id = $1 AND id > $2 AND is_live(status) ORDER BY id LIMIT $3"
    ));
    let rows: Vec<(OrderId, UserId, Amount)> =
        timely(query.bind(voucher).bind(after).bind(limit as i64).fetch_all(db)).await?;
    let order = |(id, user, price): (OrderId, _, _)| LiveOrder {
        id,
        user,
        holding: Holding { tick: id.tick(), price },
    };
    Ok(rows.into_iter().map(order).collect())
}

pub async fn run(
    stores: &Stores,
    id: VoucherId,
    rebuild: &RebuildId,
    token: u64,
) -> Result<(), Fault> {
    // This may be a marker that has had its rebuild.
    if !stores.gates.awaits(id, rebuild).await? {
        return Ok(());
    }
    let Some((row, highest)) = timely(next_generation(&stores.db, id, token)).await? else {
        return Ok(());
    };

    // An order that dies meanwhile is released after the gate opens, which puts that right.
    let (mut after, mut buyers) = (OrderId::default(), 0);
    loop {
        let chunk = live_orders(&stores.db, id, after, CHUNK).await?;
        let holders: Vec<_> = chunk.iter().map(|order| (&order.user, order.holding)).collect();
        if stores.gates.load(id, rebuild, row.generation, &holders).await? == Loading::Superseded {
            return Ok(());
        }
        let Some(last) = chunk.last() else { break };
        (after, buyers) = (last.id, buyers + chunk.len());
    }

    if stores.gates.open(&row.filling(buyers, highest.tick())).await? == Opening::Opened {
        METRICS.rebuilds.inc();
        tracing::info!(voucher = %id, generation = row.generation, buyers, "gate rebuilt");
    }
    Ok(())
}

async fn next_generation(
    db: &PgPool,
    id: VoucherId,
    token: u64,
) -> Result<Option<(Row, OrderId)>, Fault> {
    let mut transaction = begin_fenced(db, id.shard(), token).await?;
    let advance = sql!(
        "UPDATE vouchers
         SET generation = generation + 1, stored_seq = 0, needs_rebuild = false, archived = false
         WHERE id = $1 RETURNING {ROW}"
    );
    let row: Option<Row> =
        sqlx::query_as(advance).bind(id).fetch_optional(&mut *transaction).await?;
    let highest = sqlx::query_scalar(sql!("SELECT coalesce(max(id), 0) FROM orders"));
    let highest = highest.fetch_one(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(row.map(|row| (row, highest)))
}

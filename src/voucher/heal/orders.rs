//! Goes through the live orders that a gate should have, a chunk at a time.

use sqlx::PgPool;

use crate::domain::{Amount, OrderId, UserId, VoucherId};
use crate::gate::{GateId, Holding};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

pub struct LiveOrder {
    pub id: OrderId,
    pub user: UserId,
    pub holding: Holding,
}

pub struct LiveOrders {
    /// Those that are still to be read, the last one first.
    vouchers: Vec<VoucherId>,
    after: OrderId,
}

async fn vouchers_of(db: &PgPool, gate: GateId) -> Result<Vec<VoucherId>, Fault> {
    match gate {
        GateId::Voucher(id) => Ok(vec![id]),
        GateId::Campaign(id) => {
            let query = sqlx::query_scalar(sql!(
                "SELECT id FROM vouchers WHERE campaign_id = $1 AND taken > 0"
            ));
            timely(query.bind(id).fetch_all(db)).await
        }
    }
}

impl LiveOrders {
    pub async fn of(db: &PgPool, gate: GateId) -> Result<Self, Fault> {
        Ok(Self { vouchers: vouchers_of(db, gate).await?, after: OrderId::default() })
    }

    pub fn is_over(&self) -> bool {
        self.vouchers.is_empty()
    }

    pub async fn next(&mut self, db: &PgPool, limit: usize) -> Result<Vec<LiveOrder>, Fault> {
        // Until statistics have caught up with a sale, Postgres would read and sort all of its orders for each
        // chunk. The cast hides the index of live orders from it, and the subquery makes it prefer an early first row.
        let query = sqlx::query_as(sql!(
            "SELECT id, user_id, price, quantity - returned FROM orders
             WHERE voucher_id = $1 AND id > $2 AND is_live(status)::integer = 1 ORDER BY id LIMIT (SELECT $3::bigint)"
        ));
        let query = query.bind(self.vouchers.last()).bind(self.after).bind(limit as i64);
        let rows: Vec<(OrderId, UserId, Amount, i64)> = timely(query.fetch_all(db)).await?;
        self.after = rows.get(limit - 1).map(|(id, ..)| *id).unwrap_or_default();
        if rows.len() < limit {
            self.vouchers.pop();
        }
        let order = |(id, user, price, units): (OrderId, _, _, _)| LiveOrder {
            id,
            user,
            holding: Holding { tick: id.tick(), price, units },
        };
        Ok(rows.into_iter().map(order).collect())
    }
}

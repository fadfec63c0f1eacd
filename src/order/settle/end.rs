//! Step 5: cancels or refunds an order, which is durable once the transaction commits.

use sqlx::PgPool;

use super::{Move, ORDER, lock};
use crate::domain::{Order, OrderId, OrderStatus};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

pub async fn end(db: &PgPool, id: OrderId, ending: OrderStatus) -> Result<Move, Fault> {
    timely(async {
        let mut transaction = db.begin().await?;
        let Some(order) = lock(&mut transaction, id).await? else { return Ok(Move::NoSuchOrder) };
        if order.status == ending {
            return Ok(Move::Made(order.into()));
        }
        if !order.status.may_become(ending) {
            return Ok(Move::Impossible(order.status));
        }
        let update = sqlx::query_as(sql!("UPDATE orders SET status = $2, version = version + 1, updated_at = now() WHERE id = $1 RETURNING {ORDER}"));
        let order: Order = update.bind(id).bind(ending).fetch_one(&mut *transaction).await?;
        transaction.commit().await.map(|()| Move::Made(order.into()))
    })
    .await
}

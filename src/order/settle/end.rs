//! Step 5: cancels or refunds an order, which is durable once the transaction commits.

use sqlx::PgPool;

use super::{Move, lock, read_again};
use crate::domain::{OrderId, OrderStatus};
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
        let update = sqlx::query(sql!(
            "UPDATE orders SET status = $2, version = version + 1, updated_at = now() WHERE id = $1"
        ));
        update.bind(id).bind(ending).execute(&mut *transaction).await?;
        let order = read_again(&mut transaction, id).await?;
        transaction.commit().await.map(|()| Move::Made(order.into()))
    })
    .await
}

//! Step 5: redeems an order, which is durable once the transaction commits.

use sqlx::PgPool;

use super::{Move, lock, read_again};
use crate::domain::{Label, OrderId, OrderStatus, RedemptionCode};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

/// `redemption` names this visit to the till, so that a retry differs from a second use.
pub async fn redeem(db: &PgPool, code: &RedemptionCode, redemption: &Label) -> Result<Move, Fault> {
    timely(async {
        let mut transaction = db.begin().await?;
        let find = sql!(
            "SELECT id, redemption_id FROM orders WHERE redemption_code = $1 FOR NO KEY UPDATE"
        );
        let found: Option<(OrderId, Option<Label>)> =
            sqlx::query_as(find).bind(code).fetch_optional(&mut *transaction).await?;
        let Some((id, earlier)) = found else { return Ok(Move::NoSuchOrder) };
        let Some(order) = lock(&mut transaction, id).await? else { return Ok(Move::NoSuchOrder) };
        if earlier.as_ref() == Some(redemption) {
            return Ok(Move::Made(order.into()));
        }
        if !order.status.may_become(OrderStatus::Redeemed) {
            return Ok(Move::Impossible(order.status));
        }
        let update = sqlx::query(sql!(
            "UPDATE orders SET status = 'redeemed', version = version + 1, updated_at = now(),
                 redeemed_at = now(), redemption_id = $2
             WHERE id = $1"
        ));
        update.bind(id).bind(redemption).execute(&mut *transaction).await?;
        let order = read_again(&mut transaction, id).await?;
        transaction.commit().await.map(|()| Move::Made(order.into()))
    })
    .await
}

//! What a Redis that has gone back in time has again, and the background check would not find, since it
//! starts from the vouchers that are on sale and compares only counts.

use crate::domain::VoucherId;
use crate::gate::{News, Position, Stores, Update};
use crate::infra::{Fault, sql};

pub async fn after_loss_in_redis(stores @ Stores { db, gates }: &Stores) -> Result<(), Fault> {
    #[derive(sqlx::FromRow)]
    struct Gone {
        id: VoucherId,
        #[sqlx(flatten)]
        position: Position,
    }

    let ids = Vec::from_iter(gates.all().await?.into_iter().filter_map(|id| id.voucher()));
    let mut tx = db.begin().await?;
    // Whatever a deleted voucher's gate has sold cannot be stored.
    let gone = sqlx::query_as(sql!(
        "SELECT voucher_id AS id, 1e13::bigint AS generation, 0::bigint AS seq
         FROM voucher_history WHERE what = 'deleted' AND voucher_id = ANY($1)
         UNION ALL SELECT id, generation, stored_seq FROM vouchers JOIN tallies USING (id) WHERE archived AND id = ANY($1)"
    ));
    let gone: Vec<Gone> = gone.bind(&ids).fetch_all(&mut tx).await?;
    let with_erased_users = sqlx::query(sql!(
        "UPDATE vouchers SET needs_rebuild = true WHERE id = ANY(ARRAY(
             SELECT id FROM vouchers WHERE NOT archived AND id = ANY($1) AND id IN (
                 SELECT voucher_id FROM orders WHERE user_id > 'erased-' AND user_id < 'erased.'
                 UNION SELECT voucher_id FROM entries WHERE user_id > 'erased-' AND user_id < 'erased.'
             ) ORDER BY id FOR NO KEY UPDATE
         ))"
    ));
    with_erased_users.bind(&ids).execute(&mut tx).await?;
    let drops = gone.iter().map(|gone| Update::of(gone.id, None, News::Drop(gone.position)));
    let drops = super::write(&mut tx, drops.collect()).await?;
    tx.commit().await?;
    drops.finish(stores).await?;
    gates.note_loss_as_mended().await
}

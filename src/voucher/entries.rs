//! A line's entries, as Postgres has them.

use sqlx::PgConnection;

use crate::domain::{OrderId, Receipt, UserId, VoucherId};
use crate::gate::Entrant;
use crate::infra::postgres::column;
use crate::infra::{Fault, sql};

/// The columns of a [`StoredEntry`].
pub const ENTRY: &str = r#"voucher_id, user_id, receipt, status, changed, nonce, late, quantity, expected_price,
    order_id >> 10 AS "order""#;

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct StoredEntry {
    pub voucher_id: VoucherId,
    pub user_id: UserId,
    pub receipt: Receipt,
    #[sqlx(flatten)]
    pub entrant: Entrant,
}

/// Stores those that are new, or later than what is stored.
pub async fn save(db: &mut PgConnection, entries: &[StoredEntry]) -> Result<(), Fault> {
    let order = |entry: &StoredEntry| {
        entry.entrant.order.map(|tick| OrderId::new(tick, entry.voucher_id.shard()))
    };
    let upsert = sqlx::query(sql!(
        "INSERT INTO entries (voucher_id, user_id, receipt, status, changed, nonce, late, quantity, expected_price, order_id)
         SELECT * FROM unnest($1::bigint[], $2::text[], $3::bytea[], $4::text[], $5::bigint[], $6::bigint[],
             $7::bigint[], $8::bigint[], $9::bigint[], $10::bigint[])
         ON CONFLICT (voucher_id, receipt) DO UPDATE SET (user_id, status, changed, late, quantity, expected_price, order_id) =
             (excluded.user_id, excluded.status, excluded.changed, excluded.late, excluded.quantity,
              excluded.expected_price, excluded.order_id)
         WHERE entries.changed < excluded.changed"
    ));
    upsert
        .bind(column(entries, |entry| entry.voucher_id))
        .bind(column(entries, |entry| entry.user_id.as_str()))
        .bind(column(entries, |entry| entry.receipt))
        .bind(column(entries, |entry| <&str>::from(entry.entrant.status)))
        .bind(column(entries, |entry| entry.entrant.changed))
        .bind(column(entries, |entry| entry.entrant.nonce))
        .bind(column(entries, |entry| entry.entrant.late))
        .bind(column(entries, |entry| entry.entrant.quantity))
        .bind(column(entries, |entry| entry.entrant.expected_price))
        .bind(column(entries, order))
        .execute(db)
        .await?;
    Ok(())
}

//! An erasure renames a buyer in Redis before Postgres commits. Whoever compares the two, or copies
//! buyers from Postgres, must not fall in between.

use sqlx::{PgConnection, PgPool};

use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

const LOCK: &str = "hashtext('seckill renaming')";

/// It lasts until the transaction ends.
pub async fn begin(transaction: &mut PgConnection) -> Result<(), Fault> {
    sqlx::query(sql!("SELECT pg_advisory_xact_lock_shared({LOCK})")).execute(transaction).await?;
    Ok(())
}

pub(super) async fn wait_for_all(db: &PgPool) -> Result<(), Fault> {
    timely(sqlx::query(sql!("SELECT pg_advisory_xact_lock({LOCK})")).execute(db)).await.map(drop)
}

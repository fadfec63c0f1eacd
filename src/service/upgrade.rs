//! Finishing an upgrade, after which no instance of an older release can start or sell.

use anyhow::{Context, ensure};
use sqlx::{Connection, PgConnection};

use crate::gate::Gates;
use crate::infra::postgres::{schema, timely};
use crate::infra::sql;

/// How format 1 names its connections to Postgres. Later releases add their format.
const OLDER_APPLICATION: &str = "seckill";

/// Safe to repeat. Refused while an older instance can be seen.
pub async fn finish(db: &mut PgConnection, gates: &Gates) -> anyhow::Result<()> {
    // Redis sees an instance that has no work for Postgres, such as an idle `api` one.
    let listening = gates.count_older_instances().await?;
    let mut transaction = timely(db.begin()).await?;
    // An instance that is starting waits for this lock, and then reads the new number.
    timely(sqlx::raw_sql("LOCK TABLE schema_format").execute(&mut *transaction)).await?;
    let connected = sqlx::query_scalar(sql!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = $1"
    ));
    let connected: i64 =
        timely(connected.bind(OLDER_APPLICATION).fetch_one(&mut *transaction)).await?;
    ensure!(
        listening == 0 && connected == 0,
        "an older release is still running ({listening} of its instances listen to Redis, and it has \
         {connected} connections to Postgres); replace them all, and try again"
    );
    schema::mark_finished(&mut *transaction).await?;
    timely(transaction.commit()).await?;
    // One that was cut off, and so not seen, finds that it may no longer sell.
    gates.shut_out_older_releases_everywhere().await?;
    // It may take minutes, so it must not hold the lock.
    catch_up(db)
        .await
        .context("the upgrade is finished, but older payments are not up to date; run this again")
}

/// Format 1 gave a payment no shop, and left that of a refunded order `applied`.
async fn catch_up(db: &mut PgConnection) -> sqlx::Result<()> {
    let update = sqlx::query(sql!(
        "UPDATE payments SET shop_id = editions.shop_id, was_applied = own.was_applied OR is_refunded,
             status = CASE WHEN is_refunded THEN 'refunded' ELSE payments.status END,
             reason = CASE WHEN is_refunded THEN 'refund' ELSE own.reason END
         FROM orders JOIN editions USING (voucher_id, edition), payments AS own,
             LATERAL (
                 SELECT orders.status = 'refunded' AND own.status = 'applied'
                     AND orders.id NOT IN (SELECT order_id FROM repairs WHERE kind = 'ended_order') AS is_refunded
             ) AS fate
         WHERE own.id = payments.id AND orders.id = own.order_id
             AND (is_refunded OR own.shop_id IS DISTINCT FROM editions.shop_id)"
    ));
    let mut transaction = db.begin_with("BEGIN; SET LOCAL statement_timeout = 0").await?;
    update.execute(&mut *transaction).await?;
    transaction.commit().await
}

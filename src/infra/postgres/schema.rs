//! Migrations, and the number in `schema_format` that says which releases may use a database.
//!
//! A migration leaves that number alone, so the release before goes on working beside this one.
//! Finishing the upgrade raises it.

use anyhow::{Context, ensure};
use sqlx::migrate::Migrate;
use sqlx::{Connection, PgConnection, PgExecutor};

use super::timely;
use crate::infra::{Fault, sql};

pub const FORMAT: i32 = 2;

pub async fn migrate(db: &mut PgConnection) -> anyhow::Result<()> {
    // A migration that waits for a table holds up every sale that is queued behind it.
    timely(sqlx::raw_sql("SET lock_timeout = '5s'").execute(&mut *db)).await?;
    run_migrations(db).await.context("could not migrate the database")?;
    check(db).await
}

/// An empty database gets its schema and its mark in one transaction, so that neither a crash nor
/// an older release can come in between.
async fn run_migrations(db: &mut PgConnection) -> anyhow::Result<()> {
    db.lock().await?;
    let is_empty = sqlx::query_scalar(sql!("SELECT to_regclass('schema_format') IS NULL"));
    let is_empty: bool = is_empty.fetch_one(&mut *db).await?;
    let mut migrator = sqlx::migrate!();
    // In a rolling upgrade, an older instance may start after a newer one has migrated.
    migrator.set_ignore_missing(true);
    if is_empty {
        let mut transaction = db.begin().await?;
        migrator.run(&mut *transaction).await?;
        mark_finished(&mut *transaction).await?;
        transaction.commit().await?;
    } else {
        migrator.run(&mut *db).await?;
    }
    Ok(db.unlock().await?)
}

/// Refuses a database that this release cannot work with.
pub async fn check(db: &mut PgConnection) -> anyhow::Result<()> {
    const BEHIND: &str = "the database's schema is missing or out of date: run `seckill migrate`";
    let versions =
        sql!("SELECT version, (SELECT max(version) FROM _sqlx_migrations) FROM schema_format");
    let (format, applied): (i32, i64) =
        timely(sqlx::query_as(versions).fetch_one(db)).await.context(BEHIND)?;
    ensure!(
        format <= FORMAT,
        "the database has format {format}, from a newer release of seckill; this one reads {FORMAT}"
    );
    ensure!(sqlx::migrate!().iter().all(|migration| migration.version <= applied), BEHIND);
    Ok(())
}

/// Whether older releases are shut out, so that what they would get wrong may be used.
pub async fn is_finished(db: impl PgExecutor<'_>) -> Result<bool, Fault> {
    let query = sqlx::query_scalar(sql!("SELECT version >= {FORMAT} FROM schema_format"));
    timely(query.fetch_one(db)).await
}

pub async fn mark_finished(db: impl PgExecutor<'_>) -> Result<(), Fault> {
    let raise = sqlx::query(sql!("UPDATE schema_format SET version = greatest(version, {FORMAT})"));
    timely(raise.execute(db)).await.map(drop)
}

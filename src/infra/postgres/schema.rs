//! Migrations, and the number in `schema_format` that says which releases may use a database.
//!
//! Releases of one format work side by side. A migration to the next format is made only while no
//! instance of an older one runs, and none can start afterwards.

use anyhow::{Context, ensure};
use sqlx::PgConnection;
use sqlx::migrate::Migrate;

use super::DEADLINE;
use crate::infra::{Server, sql};

pub const FORMAT: i32 = 3;
pub const STOP_THE_OLD: &str = "an instance of an older release is still running, so nothing was \
    upgraded; stop all of them, and then start this release";

pub async fn migrate(db: &mut PgConnection) -> anyhow::Result<()> {
    // A migration that waits for a table holds up every sale that is queued behind it.
    let limit = sqlx::raw_sql("SET lock_timeout = '5s'").execute(&mut *db);
    Server::Postgres.within(DEADLINE, limit).await?;
    // An older instance that is starting waits for this lock, and then reads the new number.
    db.lock().await.context("could not migrate the database")?;
    let exists = sqlx::query_scalar(sql!("SELECT to_regclass('schema_format') IS NOT NULL"));
    if exists.fetch_one(&mut *db).await? && versions(db).await?.0 < FORMAT {
        // Each release names its format in its connections, but for the first.
        let older = sqlx::query_scalar(sql!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                 AND (application_name = 'seckill' OR substring(application_name, '^seckill, format (\\d+)$')::int < {FORMAT})"
        ));
        let older: i64 = older.fetch_one(&mut *db).await?;
        ensure!(older == 0, "{STOP_THE_OLD} (it has {older} connections to Postgres)");
    }
    let mut migrator = sqlx::migrate!();
    // Within a format, an older instance may start after a newer one has migrated.
    migrator
        .set_ignore_missing(true)
        .run(&mut *db)
        .await
        .context("could not migrate the database")?;
    sqlx::raw_sql(sql!("SELECT close_tables()"))
        .execute(&mut *db)
        .await
        .context("could not close the tables to other roles")?;
    Ok(db.unlock().await?)
}

/// Refuses a database that this release cannot work with.
pub async fn check(db: &mut PgConnection) -> anyhow::Result<()> {
    let (_, applied) = versions(db).await?;
    ensure!(sqlx::migrate!().iter().all(|migration| migration.version <= applied), BEHIND);
    Ok(())
}

const BEHIND: &str = "the database's schema is missing or out of date: run `seckill migrate`";

/// The database's format, unless that is too new, and its latest migration.
async fn versions(db: &mut PgConnection) -> anyhow::Result<(i32, i64)> {
    let query =
        sql!("SELECT version, (SELECT max(version) FROM _sqlx_migrations) FROM schema_format");
    let query = sqlx::query_as(query).fetch_one(db);
    let (format, applied) = Server::Postgres.within(DEADLINE, query).await.context(BEHIND)?;
    ensure!(
        format <= FORMAT,
        "the database has format {format}, from a newer release of seckill; this one reads {FORMAT}"
    );
    Ok((format, applied))
}

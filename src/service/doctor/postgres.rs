use super::{Examination, Gravity};
use crate::gate::{Gates, Stores};
use crate::infra::postgres::{self, PostgresUrl};
use crate::infra::sql;
use crate::rollback;

const OLDEST_POSTGRES: i32 = 14;

pub async fn examine(report: &mut Examination, url: &PostgresUrl, gates: &Gates) -> Option<()> {
    for name in &url.ignored {
        let finding = format!("the parameter `{name}` of its URL is ignored");
        report.note(Gravity::Warning, finding, "Take it out of SECKILL_DATABASE_URL.");
    }
    let found = report.reached(postgres::find_in_session_mode(url).await)?;
    drop(found.db);
    let stores = Stores { db: postgres::pool(found.options, 1), gates: gates.clone() };
    examine_settings(report, &stores).await;
    examine_data(report, &stores).await;
    stores.db.0.close().await;
    Some(())
}

async fn examine_settings(report: &mut Examination, stores: &Stores) -> Option<()> {
    // Neon's own servers keep the log, so it runs without fsync. A logical replica is no standby.
    let query = sqlx::query_as(sql!(
        "SELECT current_setting('server_version_num')::int / 10000,
             (current_setting('fsync') = 'on' OR current_setting('neon.timeline_id', true) IS NOT NULL)
                 AND current_setting('synchronous_commit') <> 'off',
             current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
             (current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local')
                 AND EXISTS (
                     SELECT FROM pg_stat_replication
                     WHERE application_name NOT IN ('pg_basebackup', 'pg_receivewal') AND NOT EXISTS (
                         SELECT FROM pg_replication_slots WHERE active_pid = pid AND slot_type = 'logical'
                     )
                 )"
    ));
    let (major, is_durable, takes_any_text, has_lagging_standbys): (i32, bool, bool, bool) =
        report.reached(query.fetch_one(&stores.db).await.map_err(Into::into))?;
    report.risk_if(
        major < OLDEST_POSTGRES,
        "its version is too old for the schema",
        "Upgrade to Postgres 14 or later.",
    );
    report.risk_if(
        !is_durable,
        "it commits before syncing to disk, so a crash loses stored orders",
        "Set `fsync = on` and `synchronous_commit = on`.",
    );
    report.risk_if(
        !takes_any_text,
        "its encoding cannot store every user's id",
        "Create the database with ENCODING 'UTF8'.",
    );
    report.risk_if(
        has_lagging_standbys,
        "it has only asynchronous standbys, so a failover loses the last payments and redemptions",
        "Name a standby in `synchronous_standby_names`, with `synchronous_commit = on`.",
    );
    Some(())
}

/// A database without a schema yet, or one that no instance has used, has none of these.
async fn examine_data(report: &mut Examination, stores: &Stores) {
    report.risk_if(
        rollback::is_behind(stores).await.unwrap_or(false),
        "it has gone back in time, and is behind Redis",
        "Start an instance, which restores what Redis knows. Do not empty Redis.",
    );
    report.risk_if(
        rollback::repairs::count(&stores.db).await.is_ok_and(|count| count > 0),
        "it has gone back in time, and repaired orders wait for an operator",
        "Report the last payments again, and then run `seckill repair resolve --all`.",
    );
}

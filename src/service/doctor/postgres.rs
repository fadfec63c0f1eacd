use super::{Examination, Gravity};
use crate::gate::{Gates, Stores};
use crate::infra::postgres::{self, PostgresUrl};
use crate::infra::{Fault, sql};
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
    // Neon's own servers keep the log, so it runs without fsync.
    let query = sqlx::query_as(sql!(
        "SELECT current_setting('server_version_num')::int / 10000,
             (current_setting('fsync') = 'on' OR current_setting('neon.timeline_id', true) IS NOT NULL)
                 AND current_setting('synchronous_commit') <> 'off',
             current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')"
    ));
    let (major, is_durable, takes_any_text): (i32, bool, bool) =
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
    Some(())
}

/// A database without a schema yet, or one that no instance has used, has none of these.
async fn examine_data(report: &mut Examination, stores: &Stores) {
    let (is_behind, gap) =
        (rollback::is_behind(stores).await, rollback::gap::find(&stores.db).await);
    report.risk_if(
        matches!(is_behind, Err(Fault::Foreign(_))),
        "it belongs to another deployment than Redis",
        "Check the URLs and SECKILL_NAMESPACE.",
    );
    report.risk_if(
        matches!(gap, Ok(Some(_))),
        "it has lost more than the journal has, and is out of use",
        "See `seckill repair gap`.",
    );
    report.risk_if(
        matches!((is_behind, gap), (Ok(true), Ok(None))),
        "it has gone back in time, and is behind Redis",
        "Start an instance, which replays the journal. Do not empty Redis.",
    );
    let has_namesakes = sqlx::query_scalar(sql!(
        "SELECT EXISTS (
             SELECT FROM api_keys AS one JOIN api_keys AS other ON one.name = other.name AND one.id < other.id
             WHERE one.revoked_at IS NULL AND other.revoked_at IS NULL AND (one.shop_id <> other.shop_id) IS NOT TRUE
         )"
    ));
    report.risk_if(
        has_namesakes.fetch_one(&stores.db).await.unwrap_or(false),
        "two keys have one name, and take each other's redemptions for repeats",
        "Revoke one of them; see `seckill key list`.",
    );
    report.risk_if(
        rollback::repairs::count(&stores.db).await.is_ok_and(|count| count > 0),
        "it has gone back in time, and repaired orders wait for an operator",
        "Report the last payments again, and then run `seckill repair resolve --all`.",
    );
}

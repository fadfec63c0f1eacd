use super::Report;
use crate::gate::Stores;
use crate::infra::postgres::{schema, timely};
use crate::infra::sql;

const OLDEST_POSTGRES: i32 = 14;

pub async fn examine(report: &mut Report, stores: &Stores) -> Option<()> {
    let query = sqlx::query_as(sql!(
        "SELECT current_setting('server_version_num')::int / 10000,
             current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off',
             current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')"
    ));
    let (major, is_durable, takes_any_text): (i32, bool, bool) =
        report.reached(timely(query.fetch_one(&stores.db)).await)?;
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
    // A database without a schema yet has no upgrade to finish.
    report.risk_if(
        schema::is_finished(&stores.db).await.is_ok_and(|is_finished| !is_finished),
        "its upgrade is not finished, so whatever the release before would get wrong is off",
        "Once every instance runs this release, run `seckill migrate --finish`.",
    );
    Some(())
}

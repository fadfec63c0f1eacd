//! A deployment has one id, in all three stores. It follows from the database's secret, so a backup has it too.

use anyhow::ensure;
use sqlx::PgConnection;

use crate::gate::Gates;
use crate::infra::broker::Broker;
use crate::infra::postgres::{DEADLINE, Db, schema};
use crate::infra::{Fault, Server, sql};

/// Refuses a Redis that is another database's. It changes nothing, and needs no schema.
pub async fn check(db: &mut PgConnection, gates: &Gates) -> Result<(), Fault> {
    // Redis is read first, since it has nothing before its database does.
    let claimed = gates.deployment().await?;
    let has_sales =
        claimed.is_none() && gates.all().await?.iter().any(|gate| gate.voucher().is_some());
    let schema = sqlx::query_as(sql!(
        "SELECT to_regclass('vouchers') IS NOT NULL, to_regproc('line_secret') IS NOT NULL"
    ));
    let (has_tables, has_secret): (bool, bool) = schema.fetch_one(&mut *db).await?;
    let is_own = match claimed {
        Some(id) => {
            let is_it =
                sqlx::query_scalar(sql!("SELECT left(line_secret('deployment', 0), 16) = $1"));
            has_secret && is_it.bind(id).fetch_one(db).await?
        }
        // A Redis of format 1 or 2 has no id.
        None if has_sales => {
            has_tables
                && sqlx::query_scalar(sql!("SELECT EXISTS (SELECT FROM vouchers)"))
                    .fetch_one(db)
                    .await?
        }
        None => true,
    };
    if is_own { Ok(()) } else { Err(Fault::Foreign(Server::Redis)) }
}

/// The same, and a Redis with no id gets this one. The queues are claimed with that, when they are opened.
pub async fn claim(db: &Db, gates: &Gates) -> Result<(), Fault> {
    Server::Postgres
        .within(DEADLINE, async { check(&mut *db.0.acquire().await?, gates).await })
        .await?;
    let id: String =
        sqlx::query_scalar(sql!("SELECT deployment FROM journal")).fetch_one(db).await?;
    gates.offer_deployment(&id).await
}

/// The next instance then replays the whole journal, and salvages the rest.
pub async fn adopt(db: &mut PgConnection, gates: &Gates, broker: &Broker) -> anyhow::Result<()> {
    let running = gates.count_instances().await? + gates.count_older_instances().await?;
    ensure!(
        running == 0,
        "{running} instances still use this Redis, so nothing was changed; stop them first"
    );
    let is_foreign = match check(db, gates).await {
        Err(Fault::Foreign(_)) => true,
        own => own.map(|()| false)?,
    };
    schema::migrate(db).await?;
    broker.drop_claim(&gates.keys.claim()).await?;
    if is_foreign {
        let begin_anew = sqlx::query_scalar(sql!(
            "WITH accepted AS (UPDATE rollback_check SET compared_life = '', is_gap_accepted = true)
             UPDATE journal SET mark = 0 RETURNING deployment"
        ));
        let id: String = begin_anew.fetch_one(db).await?;
        gates.set_deployment(&id).await?;
    }
    Ok(())
}

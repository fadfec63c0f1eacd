//! The comparison of a new life of Postgres with Redis. If nothing was lost, it reads no buyer and
//! changes no order.

use futures_util::future::try_join_all;

use super::evidence::Evidence;
use super::shift::Shift;
use super::{ids, lines, orders, vouchers};
use crate::domain::Shard;
use crate::gate::{GateId, Stores};
use crate::infra::{Fault, sql};

pub async fn run(stores: &Stores) -> Result<(), Fault> {
    let shift = Shift::take(&stores.db).await?;
    let outcome = compare(&shift, stores).await;
    shift.give_up().await;
    outcome
}

async fn compare(shift: &Shift<'_>, stores @ Stores { gates, .. }: &Stores) -> Result<(), Fault> {
    let evidence = shift.kept_during(Evidence::gather(stores, &shift.life)).await?;
    if evidence.shows_rollback(shift, gates).await? {
        tracing::error!("Postgres has gone back in time; restoring what Redis knows");
        repair(shift, stores, &evidence).await?;
        try_join_all(Shard::all().map(|shard| gates.forget_latest_orders(shard))).await?;
    }

    let mut tx = shift.begin().await?;
    ids::skip_those_that_may_be_used(&mut tx, &evidence).await?;
    let finish =
        sql!("UPDATE rollback_check SET compared_life = postgres_life(), was_rolled_back = false");
    sqlx::query(finish).execute(&mut tx).await?;
    tx.commit().await?;
    tracing::info!("Postgres has been compared with Redis, and is in use");
    Ok(())
}

/// Ending comes before restoring, since the restored orders may hold the same units.
async fn repair(shift: &Shift<'_>, stores: &Stores, evidence: &Evidence) -> Result<(), Fault> {
    let (found, gates) = (&evidence.gates, &stores.gates);
    let mut tx = shift.begin().await?;
    let remember = sqlx::query(sql!("UPDATE rollback_check SET was_rolled_back = true"));
    remember.execute(&mut tx).await?;
    tx.commit().await?;

    // A campaign comes before its vouchers, which are in the same shard.
    for gate in found {
        match gate.id {
            GateId::Campaign(id) => vouchers::restore_campaign(shift, id, gate).await?,
            GateId::Voucher(id) => {
                vouchers::restore(shift, id, gate).await?.finish(stores).await.map(drop)?
            }
        }
    }
    let sales: Vec<_> = found.iter().filter_map(|gate| Some((gate.id.voucher()?, gate))).collect();
    orders::end_those_that_came_back(shift, gates).await?;
    for &(id, gate) in &sales {
        orders::end_unheld(shift, gates, id, gate).await?;
    }
    for &(id, gate) in &sales {
        vouchers::take_over_terms(shift, id, gate).await?;
        orders::restore_held(shift, gates, id, gate).await?;
        lines::restore(shift, gates, id, gate, evidence.stored_through[id.shard().index()]).await?;
    }
    orders::lift_deadlines(shift).await
}

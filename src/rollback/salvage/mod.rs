//! Bridges a gap that an operator has accepted, with what the gates still know: who holds which units, and
//! on what terms. They know nothing of money, so whatever may have been paid is listed for the operator.

mod lines;
mod orders;
mod vouchers;

use futures_util::future::try_join_all;
use serde_json::json;

use self::orders::Holdings;
use super::replay::Missing;
use super::shift::Shift;
use crate::domain::step::Request;
use crate::domain::{Shard, VoucherId};
use crate::gate::{GateEvidence, GateId, Stores};
use crate::infra::{Fault, sql};
use crate::order::pipeline::Recorder;
use crate::order::pipeline::parked::park;

/// What the gap has taken comes back first, as far as the journal does not have it, since the journal builds on it.
pub(super) async fn run(
    shift: &Shift<'_>,
    stores @ Stores { gates, .. }: &Stores,
    missing: &Missing,
) -> Result<(), Fault> {
    let mut tx = shift.begin().await?;
    sqlx::query(sql!("UPDATE rollback_check SET was_rolled_back = true")).execute(&mut tx).await?;
    tx.commit().await?;
    let (found, named) = (shift.kept_during(evidence(stores)).await?, missing.names());
    let sales: Vec<_> = found.iter().filter_map(|gate| Some((gate.id.voucher()?, gate))).collect();

    missing.replay_first(shift).await?;
    for gate in &found {
        match gate.id {
            GateId::Campaign(id) => vouchers::restore_campaign(shift, id, gate).await?,
            GateId::Voucher(id) if named.created.contains(&id) => {}
            GateId::Voucher(id) => {
                vouchers::restore(shift, id, gate).await?.hurry(gates).await?;
                let Some(held) = shift.kept_during(Holdings::read(gates, gate)).await? else {
                    continue;
                };
                held.end_others(shift, id, |order| !named.changed.contains(&order)).await?;
                held.restore(shift, id, &named).await?;
                let shard = gates.inspect(id.shard(), &[]).await?;
                lines::restore(shift, gates, id, gate, shard.stored_through).await?;
            }
        }
    }

    for (at, step) in missing.replay(shift).await? {
        if needs_a_person(step.request()) {
            let body =
                json!({"order_id": step.order(), "at": at, "request": step.request()}).to_string();
            let mut tx = shift.begin().await?;
            let reason = "the journal has this step of an order, but not what came before it";
            park(&mut tx, step.order().shard(), body.as_bytes(), reason).await?;
            tx.commit().await?;
        }
    }
    for &(id, gate) in &sales {
        if let Some(held) = shift.kept_during(Holdings::read(gates, gate)).await? {
            held.end_others(shift, id, |_| true).await?;
        }
        vouchers::take_over_terms(shift, id, gate).await?;
    }
    orders::lift_deadlines(shift).await?;
    try_join_all(Shard::all().map(|shard| gates.forget_latest_order(shard))).await.map(drop)
}

/// Of every gate, with campaigns first.
async fn evidence(Stores { db, gates }: &Stores) -> Result<Vec<GateEvidence>, Fault> {
    let mut ids = gates.all().await?;
    // A gate outlives its voucher until the update that drops it.
    let deleted =
        sqlx::query_scalar(sql!("SELECT voucher_id FROM voucher_history WHERE what = 'deleted'"));
    let deleted: Vec<VoucherId> = deleted.fetch_all(db).await?;
    deleted.into_iter().for_each(|id| _ = ids.remove(&id.into()));
    gates.evidence(&ids).await
}

/// Whether a step that cannot be replayed is parked. What only gives units back is known from the gates,
/// a checkout moves no money by itself, and every deadline is lifted anyway.
fn needs_a_person(request: &Request) -> bool {
    use Request::*;
    let gives_back = matches!(request, Cancel | Expire | KeepOnly(_));
    let is_checkout = matches!(request, OpenCheckout(_) | PageGiven(..) | CheckoutClosed(..));
    !(gives_back || is_checkout || matches!(request, Extend { .. }))
}

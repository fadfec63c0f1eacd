//! Compares who holds a gate's units, in Redis and in Postgres, in the middle of a sale.
//!
//! A buyer who differs is looked up again on the side that was read first. Orders only ever go from
//! live to dead, so one that is still there was there throughout, and the other side is wrong. Orders
//! are left out while an update of theirs is on its way.

use std::collections::HashSet;

use super::orders::{self, LiveOrder, LiveOrders};
use super::updates::pending_for;
use crate::domain::{OrderId, Tick};
use crate::gate::{GateId, Holders, Holding, OfGates, ScanCursor, Stores};
use crate::infra::Fault;
use crate::infra::postgres::column;

const CHUNK: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WrongHolder {
    #[error("Redis does not know a live order's buyer")]
    Forgotten,
    #[error("Redis has a buyer who holds no such order")]
    MadeUp,
}

/// Fails with [`Fault::Rebuilding`] unless the gate is open in one generation throughout.
pub async fn compare(stores: &Stores, gate: GateId) -> Result<Option<WrongHolder>, Fault> {
    let (Stores { db, gates }, mut generation) = (stores, None);
    let mut of_this_pass = |holders: Option<Holders>| {
        holders
            .filter(|found| *generation.get_or_insert(found.generation) == found.generation)
            .ok_or(Fault::Rebuilding)
    };
    let on_their_way = async || {
        let updates = pending_for(db, gate).await?;
        Ok::<HashSet<Tick>, Fault>(updates.iter().flat_map(|update| update.ticks()).collect())
    };

    let mut rest = LiveOrders::of(db, gate).await?;
    while !rest.is_over() {
        let (mut orders, excused) = (rest.next(db, CHUNK).await?, on_their_way().await?);
        let users = column(&orders, |order| order.user.as_str());
        let holders = of_this_pass(gates.holders_among(OfGates::Open, gate, &users).await?)?;
        orders.retain(|order| {
            !excused.contains(&order.id.tick())
                && holders.of(order.user.as_str(), order.id.tick()) != Some(order.holding())
        });
        let still_live = orders::live_among(db, gate, &column(&orders, |order| order.id)).await?;
        if orders.iter().any(|order| still_live.get(&order.id) == Some(order)) {
            return Ok(Some(WrongHolder::Forgotten));
        }
    }

    let (id, mut cursor) = (|tick| OrderId::new(tick, gate.shard()), Some(ScanCursor::default()));
    while let Some(from) = cursor {
        let holders = of_this_pass(gates.scan_holders(OfGates::Open, gate, &from, CHUNK).await?)?;
        let ids: Vec<_> =
            holders.iter().filter_map(|(_, holding)| Some(id(holding?.tick))).collect();
        let (live, excused) = (orders::live_among(db, gate, &ids).await?, on_their_way().await?);
        let is_right = |user: &str, holding: Holding| {
            let is_it =
                |order: &LiveOrder| (order.user.as_str(), order.holding()) == (user, holding);
            excused.contains(&holding.tick)
                || live.get(&id(holding.tick)).map_or(holders.may_be_queued(holding.tick), is_it)
        };
        let unmatched: Vec<_> = holders
            .iter()
            .filter(|(user, holding)| !holding.is_some_and(|holding| is_right(user, holding)))
            .collect();
        let users = column(&unmatched, |(user, _)| *user);
        let again = of_this_pass(gates.holders_among(OfGates::Open, gate, &users).await?)?;
        if again.iter().any(|holding| unmatched.contains(&holding)) {
            return Ok(Some(WrongHolder::MadeUp));
        }
        cursor = holders.next();
    }
    Ok(None)
}

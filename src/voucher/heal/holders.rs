//! Compares who holds a gate's units, in Redis and in Postgres, in the middle of a sale.
//!
//! A buyer who differs is looked up again on the side that was read first. Orders only ever go from
//! live to dead, so one that is still there was there throughout, and the other side is wrong.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::orders::LiveOrders;
use super::{close, renaming};
use crate::domain::{Amount, CampaignId, OrderId, UserId, VoucherId};
use crate::gate::{GateId, Holders, Holding, OfGates, ScanCursor, Stores};
use crate::infra::postgres::{column, timely};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WrongHolder {
    #[error("Redis does not know a live order's buyer")]
    Forgotten,
    #[error("Redis has a buyer who holds no such order")]
    MadeUp,
}

pub enum Step {
    More,
    Agreed,
    /// The gate is not open, or has been rebuilt since the pass began.
    Interrupted,
    Found {
        wrong: WrongHolder,
        generation: i64,
    },
}

/// One pass over a gate's holders: first those in Postgres, then those in Redis.
pub struct Pass {
    gate: GateId,
    chunk: usize,
    generation: Option<i64>,
    place: Place,
}

enum Place {
    Start,
    InPostgres(LiveOrders),
    InRedis(ScanCursor),
}

impl Pass {
    pub fn new(gate: GateId, chunk: usize) -> Self {
        Self { gate, chunk, generation: None, place: Place::Start }
    }

    /// Compares the next chunk.
    pub async fn step(&mut self, stores: &Stores) -> Result<Step, Fault> {
        let step = match std::mem::replace(&mut self.place, Place::Start) {
            Place::Start => {
                let orders = LiveOrders::of(&stores.db, self.gate).await?;
                self.look_in_redis(stores, orders).await?
            }
            Place::InPostgres(orders) => self.look_in_redis(stores, orders).await?,
            Place::InRedis(cursor) => self.look_in_postgres(stores, &cursor).await?,
        };
        Ok(step.unwrap_or(Step::Interrupted))
    }

    /// Returns a reading of this pass's generation, once Postgres has every renaming that it shows.
    async fn accept(
        &mut self,
        stores: &Stores,
        holders: Option<Holders>,
    ) -> Result<Option<Holders>, Fault> {
        renaming::wait_for_all(&stores.db).await?;
        Ok(holders
            .filter(|found| *self.generation.get_or_insert(found.generation) == found.generation))
    }

    async fn look_in_redis(
        &mut self,
        stores: &Stores,
        mut rest: LiveOrders,
    ) -> Result<Option<Step>, Fault> {
        let orders = rest.next(&stores.db, self.chunk).await?;
        let users: Vec<_> = orders.iter().map(|order| order.user.as_str()).collect();
        let holders = stores.gates.holders_among(OfGates::Open, self.gate, &users).await?;
        let Some(holders) = self.accept(stores, holders).await? else { return Ok(None) };

        let unmatched: Vec<_> = (orders.iter())
            .filter(|order| holders.of(order.user.as_str(), order.id.tick()) != Some(order.holding))
            .collect();
        let still_live = sqlx::query_scalar(sql!(
            "SELECT EXISTS (
                 SELECT FROM orders WHERE id = ANY($1) AND user_id = ($2::text[])[array_position($1, id)]
                     AND is_live(status)::integer = 1 AND returned = 0
             )"
        ));
        let still_live = still_live
            .bind(column(&unmatched, |order| order.id))
            .bind(column(&unmatched, |order| order.user.as_str()));
        if !unmatched.is_empty() && timely(still_live.fetch_one(&stores.db)).await? {
            let generation = holders.generation;
            return Ok(Some(Step::Found { wrong: WrongHolder::Forgotten, generation }));
        }
        self.place = if rest.is_over() {
            Place::InRedis(ScanCursor::default())
        } else {
            Place::InPostgres(rest)
        };
        Ok(Some(Step::More))
    }

    async fn look_in_postgres(
        &mut self,
        stores: &Stores,
        cursor: &ScanCursor,
    ) -> Result<Option<Step>, Fault> {
        let holders =
            stores.gates.scan_holders(OfGates::Open, self.gate, cursor, self.chunk).await?;
        let Some(holders) = self.accept(stores, holders).await? else { return Ok(None) };

        let unmatched = self.without_order(stores, &holders).await?;
        if !unmatched.is_empty() {
            let users: Vec<_> = unmatched.iter().map(|(user, _)| *user).collect();
            let again = stores.gates.holders_among(OfGates::Open, self.gate, &users).await?;
            let Some(again) = self.accept(stores, again).await? else { return Ok(None) };
            if again.iter().any(|holding| unmatched.contains(&holding)) {
                let generation = again.generation;
                return Ok(Some(Step::Found { wrong: WrongHolder::MadeUp, generation }));
            }
        }
        Ok(Some(holders.next().map_or(Step::Agreed, |next| {
            self.place = Place::InRedis(next);
            Step::More
        })))
    }

    /// Those whose order is neither queued, nor live, nor on its way back to Redis.
    async fn without_order<'a>(
        &self,
        stores: &Stores,
        holders: &'a Holders,
    ) -> Result<Vec<(&'a str, Option<Holding>)>, Fault> {
        let id = |holding: Holding| OrderId::new(holding.tick, self.gate.shard());
        let ids: Vec<_> = holders.iter().filter_map(|(_, entry)| entry.map(id)).collect();
        // As a condition, the voucher would tempt the planner to read all of its orders.
        let query = sqlx::query_as(sql!(
            "SELECT id, user_id, price, quantity, quantity - returned * is_live(status)::integer,
                 (voucher_id = $2 OR voucher_id IN (SELECT id FROM vouchers WHERE campaign_id = $3)) IS TRUE
                 AND (is_live(status) OR EXISTS (SELECT FROM releases WHERE order_id = id))
             FROM orders WHERE id = ANY($1)"
        ));
        let (voucher, campaign) = match self.gate {
            GateId::Voucher(id) => (Some(id), None),
            GateId::Campaign(id) => (None, Some(id)),
        };
        let rows: Vec<(OrderId, UserId, Amount, i64, i64, bool)> =
            timely(query.bind(ids).bind(voucher).bind(campaign).fetch_all(&stores.db)).await?;
        let rows: HashMap<_, _> = rows.iter().map(|row| (row.0, row)).collect();
        let is_right = |user: &str, holding: Holding| match rows.get(&id(holding)) {
            Some((_, buyer, price, units, kept, has_unit)) => {
                *has_unit
                    && buyer.as_str() == user
                    && *price == holding.price
                    && [*units, *kept].contains(&holding.units)
            }
            None => holders.may_be_queued(holding.tick),
        };
        let wrong = holders
            .iter()
            .filter(|(user, entry)| !entry.is_some_and(|entry| is_right(user, entry)));
        Ok(wrong.collect())
    }
}

/// Goes round all vouchers' holders, slowly enough not to slow a sale. Counts are compared far more
/// often, so this is for a gate that has the right number of the wrong buyers.
pub struct HolderCheck {
    stores: Stores,
    passes: VecDeque<Pass>,
    after: VoucherId,
}

impl HolderCheck {
    const CHUNK: usize = 200;
    const STEPS_A_ROUND: usize = 4;
    /// They take turns, so that a large voucher does not hold up the others.
    const PASSES_AT_ONCE: usize = 8;

    pub fn new(stores: Stores) -> Self {
        Self { stores, passes: VecDeque::new(), after: VoucherId::default() }
    }

    async fn begin_passes(&mut self) -> Result<(), Fault> {
        let room = Self::PASSES_AT_ONCE - self.passes.len();
        let query = sqlx::query_as(sql!(
            "SELECT id, campaign_id FROM vouchers WHERE NOT archived AND taken > 0 AND id > $1 ORDER BY id LIMIT $2"
        ));
        let ids: Vec<(VoucherId, Option<CampaignId>)> =
            timely(query.bind(self.after).bind(room as i64).fetch_all(&self.stores.db)).await?;
        self.after =
            ids.last().map(|(id, _)| *id).filter(|_| ids.len() == room).unwrap_or_default();
        for id in ids
            .into_iter()
            .flat_map(|(id, campaign)| [Some(id.into()), campaign.map(GateId::from)])
            .flatten()
        {
            if self.passes.iter().all(|pass| pass.gate != id) {
                self.passes.push_back(Pass::new(id, Self::CHUNK));
            }
        }
        Ok(())
    }
}

impl Worker for HolderCheck {
    const STEP: &str = "holders";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        if self.passes.len() < Self::PASSES_AT_ONCE {
            self.begin_passes().await?;
        }
        for _ in 0..Self::STEPS_A_ROUND {
            let Some(mut pass) = self.passes.pop_front() else { break };
            match pass.step(&self.stores).await? {
                Step::More => self.passes.push_back(pass),
                Step::Agreed | Step::Interrupted => {}
                Step::Found { wrong, generation } => {
                    close(&self.stores, pass.gate, generation, &wrong.to_string()).await?;
                }
            }
        }
        Ok(Progress::Idle)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

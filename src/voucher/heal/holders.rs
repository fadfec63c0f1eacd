//! Compares who holds a voucher's units, in Redis and in Postgres, in the middle of a sale.
//!
//! A buyer who differs is looked up again on the side that was read first. Orders only ever go from
//! live to dead, so one that is still there was there throughout, and the other side is wrong.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::close;
use super::rebuild::live_orders;
use crate::domain::{Amount, OrderId, UserId, VoucherId};
use crate::gate::{Holders, Holding, OfGates, ScanCursor, Stores};
use crate::infra::postgres::timely;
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

/// One pass over a voucher's holders: first those in Postgres, then those in Redis.
pub struct Pass {
    voucher: VoucherId,
    chunk: usize,
    generation: Option<i64>,
    place: Place,
}

enum Place {
    InPostgres { after: OrderId },
    InRedis(ScanCursor),
}

impl Pass {
    pub fn new(voucher: VoucherId, chunk: usize) -> Self {
        let place = Place::InPostgres { after: OrderId::default() };
        Self { voucher, chunk, generation: None, place }
    }

    /// Compares the next chunk.
    pub async fn step(&mut self, stores: &Stores) -> Result<Step, Fault> {
        let step = match &self.place {
            Place::InPostgres { after } => self.look_in_redis(stores, *after).await?,
            Place::InRedis(cursor) => self.look_in_postgres(stores, &cursor.clone()).await?,
        };
        Ok(step.unwrap_or(Step::Interrupted))
    }

    fn of_same_gate(&mut self, holders: Option<Holders>) -> Option<Holders> {
        holders.filter(|found| *self.generation.get_or_insert(found.generation) == found.generation)
    }

    async fn look_in_redis(
        &mut self,
        stores: &Stores,
        after: OrderId,
    ) -> Result<Option<Step>, Fault> {
        let orders = live_orders(&stores.db, self.voucher, after, self.chunk).await?;
        let users: Vec<_> = orders.iter().map(|order| order.user.as_str()).collect();
        let holders = stores.gates.holders_among(OfGates::Open, self.voucher, &users).await?;
        let Some(holders) = self.of_same_gate(holders) else { return Ok(None) };

        let unmatched: Vec<_> = (orders.iter())
            .filter(|order| holders.of(order.user.as_str()) != Some(order.holding))
            .map(|order| order.id)
            .collect();
        let still_live = sqlx::query_scalar(sql!(
            "SELECT EXISTS (SELECT FROM orders WHERE id = ANY($1) AND is_live(status))"
        ));
        if !unmatched.is_empty() && timely(still_live.bind(unmatched).fetch_one(&stores.db)).await?
        {
            let generation = holders.generation;
            return Ok(Some(Step::Found { wrong: WrongHolder::Forgotten, generation }));
        }
        self.place = match orders.get(self.chunk - 1) {
            Some(last) => Place::InPostgres { after: last.id },
            None => Place::InRedis(ScanCursor::default()),
        };
        Ok(Some(Step::More))
    }

    async fn look_in_postgres(
        &mut self,
        stores: &Stores,
        cursor: &ScanCursor,
    ) -> Result<Option<Step>, Fault> {
        let holders =
            stores.gates.scan_holders(OfGates::Open, self.voucher, cursor, self.chunk).await?;
        let Some(holders) = self.of_same_gate(holders) else { return Ok(None) };

        let unmatched = self.without_order(stores, &holders).await?;
        if !unmatched.is_empty() {
            let again = stores.gates.holders_among(OfGates::Open, self.voucher, &unmatched).await?;
            let Some(again) = self.of_same_gate(again) else { return Ok(None) };
            let is_unreadable_or_same =
                |(user, entry): (_, Option<_>)| entry.is_none() || entry == holders.of(user);
            if again.iter().any(is_unreadable_or_same) {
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
    ) -> Result<Vec<&'a str>, Fault> {
        let id = |holding: Holding| OrderId::new(holding.tick, self.voucher.shard());
        let ids: Vec<_> = holders.iter().filter_map(|(_, entry)| entry.map(id)).collect();
        // As a condition, the voucher would tempt the planner to read all of its orders.
        let query = sqlx::query_as(sql!(
            "SELECT id, user_id, price, voucher_id = $2
                 AND (is_live(status) OR EXISTS (SELECT FROM releases WHERE order_id = id))
             FROM orders WHERE id = ANY($1)"
        ));
        let rows: Vec<(OrderId, UserId, Amount, bool)> =
            timely(query.bind(ids).bind(self.voucher).fetch_all(&stores.db)).await?;
        let rows: HashMap<_, _> = rows.iter().map(|row| (row.0, row)).collect();
        let is_right = |user: &str, holding: Holding| match rows.get(&id(holding)) {
            Some((_, buyer, price, has_unit)) => {
                *has_unit && buyer.as_str() == user && *price == holding.price
            }
            None => holders.may_be_queued(holding.tick),
        };
        let wrong = holders
            .iter()
            .filter(|(user, entry)| !entry.is_some_and(|entry| is_right(user, entry)));
        Ok(wrong.map(|(user, _)| user).collect())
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
        let query = sqlx::query_scalar(sql!(
            "SELECT id FROM vouchers WHERE NOT archived AND taken > 0 AND id > $1 ORDER BY id LIMIT $2"
        ));
        let ids: Vec<VoucherId> =
            timely(query.bind(self.after).bind(room as i64).fetch_all(&self.stores.db)).await?;
        self.after = ids.last().copied().filter(|_| ids.len() == room).unwrap_or_default();
        for id in ids {
            if self.passes.iter().all(|pass| pass.voucher != id) {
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
                    close(&self.stores, pass.voucher, generation, &wrong.to_string()).await?;
                }
            }
        }
        Ok(Progress::Idle)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

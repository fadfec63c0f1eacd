//! Checks a history against the stores. It shares no code with the product's audit, so that one
//! mistake cannot blind both.

mod jobs;
pub mod lines;
mod money;
mod providers;
mod rules;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::history::{
    Action, CAMPAIGN_LIMIT, Destruction, History, Response, StoredOrder, Task, Try, World,
    person_of,
};
use crate::domain::{OrderId, Time, VoucherId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Breach {
    /// An accepted order, or anything that the shop was told had been done, is not in Postgres.
    Lost,
    /// An entry, or an order that was only ever shown as queued, went when Redis's data was destroyed.
    LostWithRedis,
    Duplicated,
    /// More units were live than were on offer, or than the campaign allows one user.
    Oversold,
    Stranded,
    /// A buyer was refused what was due: their own live order, or a unit that was in stock.
    Denied,
    /// An order exists that no request can have made.
    Phantom,
    /// An order that had ended was live again.
    Revived,
    /// A gate was rebuilt although Redis had lost nothing, so healing may have hidden a fault.
    Rebuilt,
    /// A line's draw is not the one that was promised, or that somebody was told of.
    Redrawn,
    Overtaken,
    /// A provider holds more or less than was paid there and not refunded, or the books do not balance.
    Unbalanced,
}

impl Breach {
    pub fn is_excused(self) -> bool {
        self == Self::LostWithRedis
    }
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub kind: Breach,
    pub at: Time,
    pub what: String,
}

struct Scene<'a> {
    history: &'a History,
    world: &'a World,
    rows: HashMap<OrderId, &'a StoredOrder>,
    /// The first answer that named each order, and when it was first shown as stored.
    told: HashMap<OrderId, (&'a Try, Option<Time>)>,
    /// The last answer to a request that may have ended each order.
    ended_by: HashMap<OrderId, Time>,
    violations: Vec<Violation>,
}

/// Times in the stores are to the millisecond.
const ROUNDING: chrono::TimeDelta = chrono::TimeDelta::milliseconds(1);
/// How long a unit may take to return while nothing is broken.
const WAY_BACK: chrono::TimeDelta = chrono::TimeDelta::seconds(2);

fn is_live(status: &str) -> bool {
    ["unpaid", "paid", "redeemed"].contains(&status)
}

impl Try {
    /// The order that this answer said had ended.
    fn shows_dead(&self) -> Option<OrderId> {
        match (self.action, &self.outcome) {
            (Action::Cancel(order) | Action::Refund(order), Response::Won { .. }) => Some(order),
            (Action::Cancel(order) | Action::Refund(order), Response::Refused(code)) => {
                ["order_expired", "order_cancelled", "order_refunded"]
                    .contains(&code.as_str())
                    .then_some(order)
            }
            _ => None,
        }
    }
}

impl StoredOrder {
    fn is_live(&self) -> bool {
        is_live(&self.status)
    }

    /// An order is live at least until the transaction that ends it begins.
    fn live_until(&self) -> Time {
        if self.is_live() { Time::MAX_UTC } else { self.updated_at - ROUNDING }
    }
}

pub fn check(history: &History, world: &World) -> Vec<Violation> {
    let rows = world.orders.iter().map(|order| (order.id, order)).collect();
    let (told, ended_by) = Default::default();
    let mut case = Scene { history, world, rows, told, ended_by, violations: Vec::new() };
    case.read_answers();
    case.every_win_is_stored();
    case.every_confirmed_move_is_stored();
    case.every_visit_counted_once();
    case.the_settlement_adds_up();
    case.the_books_balanced();
    case.the_operator_was_not_refused();
    case.every_job_did_its_orders();
    case.jobs_refunded_each_unit_once();
    case.every_block_held();
    case.nothing_was_won_between_rounds();
    case.providers_hold_what_is_booked();
    case.every_refund_was_made();
    case.nothing_was_refunded_twice();
    case.only_unpaid_orders_have_open_pages();
    case.no_order_ended_under_its_payer();
    case.every_key_is_as_confirmed();
    case.no_outage_used_up_a_payment_period();
    case.never_too_many_at_once();
    case.every_retry_got_its_order();
    case.every_refusal_had_a_cause();
    case.no_unit_was_hidden();
    case.no_order_from_nowhere();
    case.the_dead_stay_dead();
    case.no_unit_is_stranded();
    case.no_rebuild_without_cause();
    case.violations
}

impl<'a> Scene<'a> {
    fn find(&mut self, kind: Breach, at: Time, what: String) {
        self.violations.push(Violation { kind, at, what });
    }

    fn read_answers(&mut self) {
        let mut attempts: Vec<_> = self.history.attempts.iter().collect();
        attempts.sort_by_key(|attempt| attempt.answered);
        for attempt in attempts {
            if let Action::Cancel(order) | Action::Refund(order) | Action::Return(order, _) =
                attempt.action
                && self
                    .rows
                    .get(&order)
                    .is_some_and(|row| attempt.sent - ROUNDING <= row.updated_at)
            {
                self.ended_by.insert(order, attempt.answered);
            }
            let Response::Won { order, stored } = attempt.outcome else { continue };
            let (first, seen_stored) = self.told.entry(order).or_insert((attempt, None));
            *seen_stored = seen_stored.or(stored.then_some(attempt.answered));
            if (first.voucher, &first.user) != (attempt.voucher, &attempt.user) {
                self.find(
                    Breach::Duplicated,
                    attempt.answered,
                    format!("order {order} was given to two buyers"),
                );
            }
        }
    }

    fn every_win_is_stored(&mut self) {
        for (order, (first, seen_stored)) in self.told.clone() {
            let row = self
                .rows
                .get(&order)
                .filter(|row| (row.voucher_id, &row.user_id) == (first.voucher, &first.user));
            if row.is_none_or(|row| row.status == "rejected") {
                let is_excused = seen_stored.is_none() && self.was_only_in_redis(first);
                let kind = if is_excused { Breach::LostWithRedis } else { Breach::Lost };
                self.find(kind, first.answered, format!("order {order} of {}", first.user));
            }
        }
    }

    /// A voucher's orders are stored in order. So one that is older than another that was seen
    /// stored before the destruction has no excuse.
    fn was_only_in_redis(&self, win: &Try) -> bool {
        self.history.destructions.iter().any(|destruction| {
            let overtaken = self.told.values().any(|(other, seen_stored)| {
                other.voucher == win.voucher
                    && other.sent > win.answered
                    && seen_stored.is_some_and(|seen| seen < destruction.began)
                    && self.is_only_buy_so_far(other)
            });
            win.sent <= destruction.healed && !overtaken
        })
    }

    /// Otherwise its order may stem from an earlier request that got no answer.
    fn is_only_buy_so_far(&self, buy: &Try) -> bool {
        let is_rival = |other: &&Try| other.user == buy.user && other.sent <= buy.answered;
        self.history.attempts.iter().filter(is_rival).count() == 1
    }

    /// Checks every moment of the sale, not just its end.
    fn never_too_many_at_once(&mut self) {
        let end =
            self.history.attempts.iter().map(|attempt| attempt.answered).max().unwrap_or_default();
        let mut steps = Vec::new();
        for row in &self.world.orders {
            let seen_stored = self.told.get(&row.id).and_then(|(_, seen)| *seen);
            let stored_at = row.stored_at.filter(|at| !self.history.redis_was_wrong(*at, *at));
            let from = stored_at.or(seen_stored).or(row.is_live().then_some(end));
            if let Some(from) = from.filter(|from| *from < row.live_until()) {
                steps.extend([(from, 1, row), (row.live_until(), -1, row)]);
            }
        }
        steps.sort_by_key(|(at, step, _)| (*at, *step));

        let (mut per_voucher, mut per_person) =
            (HashMap::<_, i64>::new(), HashMap::<_, i64>::new());
        let mut in_campaign = HashMap::<_, i64>::new();
        for (at, step, row) in steps {
            if self.history.campaign.contains(&row.voucher_id) {
                let units = in_campaign.entry(&row.user_id).or_default();
                *units += step * row.quantity;
                if step > 0 && *units > CAMPAIGN_LIMIT {
                    self.find(
                        Breach::Oversold,
                        at,
                        format!("{} held {units} units of the campaign", row.user_id),
                    );
                }
            }
            let live = per_voucher.entry(row.voucher_id).or_default();
            let person = person_of(&row.user_id);
            let held = per_person.entry((row.voucher_id, person)).or_default();
            (*live, *held) = (*live + step * row.quantity, *held + step);
            if step > 0 && *live > self.history.on_offer(row.voucher_id, at + ROUNDING) {
                self.find(
                    Breach::Oversold,
                    at,
                    format!("voucher {} had {live} live units", row.voucher_id),
                );
            }
            if step > 0 && *held > 1 {
                self.find(Breach::Duplicated, at, format!("{person} held {held} live orders"));
            }
        }
    }

    fn every_retry_got_its_order(&mut self) {
        let mut held = HashMap::<(VoucherId, &str), Vec<_>>::new();
        for (order, (first, _)) in &self.told {
            let row = self.rows.get(order).filter(|row| row.status != "rejected");
            held.entry((first.voucher, &first.user))
                .or_default()
                .extend(row.map(|row| (*order, first.answered, row.live_until())));
        }
        for buy in self.history.attempts.iter().filter(|attempt| attempt.action == Action::Buy) {
            let mut orders = held.get(&(buy.voucher, buy.user.as_str())).into_iter().flatten();
            let Some((due, ..)) =
                orders.find(|(_, from, until)| *from < buy.sent && buy.answered < *until)
            else {
                continue;
            };
            let is_denied = match &buy.outcome {
                Response::Won { order, .. } => order != due,
                Response::Refused(code) => code != "blocked",
                Response::Unknown => false,
            };
            if is_denied && !self.history.redis_was_wrong(buy.sent, buy.answered) {
                self.find(
                    Breach::Denied,
                    buy.answered,
                    format!("{} held order {due}, and got {:?}", buy.user, buy.outcome),
                );
            }
        }
    }

    /// The drill's sales never pause, and most have more units than buyers.
    fn every_refusal_had_a_cause(&mut self) {
        let can_sell_out = |&&(voucher, stock): &&(VoucherId, usize)| {
            let rows = self.world.orders.iter().filter(|row| row.voucher_id == voucher);
            rows.map(|row| row.quantity).sum::<i64>() >= stock as i64
                || self.history.rounds.contains_key(&voucher)
        };
        let mut wanted = HashMap::<_, HashMap<_, _>>::new();
        for attempt in self
            .history
            .attempts
            .iter()
            .filter(|attempt| self.history.campaign.contains(&attempt.voucher))
        {
            wanted.entry(&attempt.user).or_default().insert(attempt.voucher, attempt.quantity);
        }
        let wants_too_many =
            |user| wanted.get(user).is_some_and(|all| all.values().sum::<i64>() > CAMPAIGN_LIMIT);
        let scarce: HashSet<_> =
            self.history.vouchers.iter().filter(can_sell_out).map(|(id, _)| *id).collect();
        for attempt in &self.history.attempts {
            let Response::Refused(code) = &attempt.outcome else { continue };
            let has_cause = match attempt.action {
                Action::Buy => match code.as_str() {
                    "sold_out" => scarce.contains(&attempt.voucher),
                    "not_enough_stock" => scarce.contains(&attempt.voucher) && attempt.quantity > 1,
                    "campaign_limit" => wants_too_many(&attempt.user),
                    "not_eligible" => !attempt.is_eligible,
                    "not_started" => self.may_be_between_rounds(attempt),
                    "already_claimed" => self.may_be_claimed(attempt),
                    "blocked" => self.may_be_blocked(attempt),
                    "ended" => self.may_be_called_off(attempt),
                    _ => false,
                },
                Action::Redeem(..)
                | Action::Undo(..)
                | Action::Reissue(_)
                | Action::RefundOne(_) => {
                    // Refunding the rest of an order that is partly spent leaves it redeemed.
                    ["order_refunded", "order_redeemed", "already_redeemed"]
                        .contains(&code.as_str())
                        && self.may_be_refunded_by_job(attempt)
                }
                Action::Return(..) => false,
                Action::Checkout(..) if !code.starts_with("order_") => code == "checkout_closing",
                Action::Pay(order)
                | Action::Cancel(order)
                | Action::Refund(order)
                | Action::Checkout(order, _) => {
                    code != "order_not_found" || !self.rows.contains_key(&order)
                }
            };
            if !has_cause && !self.history.redis_was_wrong(attempt.sent, attempt.answered) {
                let what = format!("{:?} of {} got {code}", attempt.action, attempt.user);
                self.find(Breach::Denied, attempt.answered, what);
            }
        }
    }

    /// When Redis must know that the order has ended.
    fn back_by(&self, row: &StoredOrder) -> Time {
        let put_off = |due: Time, fault: &Destruction| {
            if fault.began <= due { due.max(fault.healed + WAY_BACK) } else { due }
        };
        if row.is_live() {
            return Time::MAX_UTC;
        }
        // The row has the time at which its transaction began, which may then have waited for locks.
        let ended = self.ended_by.get(&row.id).map_or(row.updated_at, |&by| by.max(row.updated_at));
        self.history.faults.iter().fold(ended + WAY_BACK, put_off)
    }

    /// `sold_out` needs every unit to be held just then, or to be on its way back.
    fn no_unit_was_hidden(&mut self) {
        let (history, world) = (self.history, self.world);
        for &(voucher, _) in &history.vouchers {
            let rows = world.orders.iter().filter(|row| row.voucher_id == voucher);
            let held: Vec<_> = rows
                .map(|row| (row.created_at - ROUNDING, self.back_by(row), row.quantity))
                .collect();
            let is_sold_out = |attempt: &&Try| {
                attempt.voucher == voucher
                    && matches!(&attempt.outcome, Response::Refused(code) if code == "sold_out")
            };
            for refusal in history.attempts.iter().filter(is_sold_out) {
                let then = held
                    .iter()
                    .filter(|(from, until, _)| *from <= refusal.answered && refusal.sent <= *until);
                // Orders that a server has lost held units too.
                let is_near_loss = history.had_loss(refusal.sent, refusal.answered + WAY_BACK);
                let stock = history.on_offer(voucher, refusal.sent - rules::OPENING);
                if !is_near_loss && then.map(|(.., units)| units).sum::<i64>() < stock {
                    self.find(
                        Breach::Denied,
                        refusal.answered,
                        format!("{} got sold_out while a unit was free", refusal.user),
                    );
                }
            }
        }
    }

    fn no_rebuild_without_cause(&mut self) {
        let has_cause = self.history.had_failover || !self.history.destructions.is_empty();
        for (voucher, _) in
            self.world.gates.iter().filter(|(_, gate)| gate.was_rebuilt && !has_cause)
        {
            self.find(Breach::Rebuilt, Time::MAX_UTC, format!("voucher {voucher}"));
        }
    }

    /// An order that nobody was told of stems from a request that got no answer, or that nginx
    /// repeated. Having once won another order explains nothing.
    fn no_order_from_nowhere(&mut self) {
        let mut buys = HashMap::<_, Vec<_>>::new();
        for buy in self.history.attempts.iter().filter(|attempt| attempt.action == Action::Buy) {
            buys.entry((buy.voucher, &buy.user)).or_default().push(buy);
        }
        for row in self.world.orders.iter().filter(|row| row.status != "rejected") {
            let may_have_made_it = |buy: &&Try| {
                let is_in_time = match buy.outcome {
                    Response::Unknown => true,
                    Response::Won { .. } => row.created_at <= buy.answered + ROUNDING,
                    Response::Refused(_) => false,
                };
                is_in_time && buy.sent <= row.created_at + ROUNDING
            };
            let mut own = buys.get(&(row.voucher_id, &row.user_id)).into_iter().flatten();
            let is_as_asked =
                own.clone().all(|buy| buy.is_eligible && buy.quantity == row.quantity);
            if !is_as_asked || !self.told.contains_key(&row.id) && !own.any(may_have_made_it) {
                let what = format!("order {} of {}, who had not asked for it", row.id, row.user_id);
                self.find(Breach::Phantom, row.updated_at, what);
            }
        }
    }

    /// Goes by what buyers were told, and by the event log, which also has what nobody saw.
    fn the_dead_stay_dead(&mut self) {
        let mut known_dead = HashMap::new();
        for attempt in &self.history.attempts {
            if let Some(order) = attempt.shows_dead() {
                let since = known_dead.entry(order).or_insert(attempt.answered);
                *since = attempt.answered.min(*since);
            }
        }
        let mut revived = BTreeMap::new();
        for buy in self.history.attempts.iter().filter(|attempt| attempt.action == Action::Buy) {
            if let Response::Won { order, stored } = buy.outcome
                && let Some(since) = known_dead.get(&order).filter(|since| **since < buy.sent)
                && (stored || !self.history.no_store_could_tell(*since, buy))
            {
                revived.insert(order, buy.answered);
            }
        }
        for row in &self.world.orders {
            let has_ended = |status: &String| !is_live(status);
            let first_end = row.statuses.iter().position(has_ended);
            let has_moved_on = first_end.is_some_and(|end| end + 1 < row.statuses.len());
            if has_moved_on
                || (row.is_live() && (first_end.is_some() || known_dead.contains_key(&row.id)))
            {
                revived.insert(row.id, row.updated_at);
            }
        }
        for (order, at) in revived {
            self.find(Breach::Revived, at, format!("order {order}"));
        }
    }

    fn no_unit_is_stranded(&mut self) {
        if !self.world.is_at_rest {
            self.find(
                Breach::Stranded,
                Time::MAX_UTC,
                "an order has yet to expire, or a unit to return".into(),
            );
        }
        for &(voucher, stock) in &self.history.vouchers {
            // Redis lets go of a sale that has ended.
            let is_called_off =
                self.history.deeds.iter().any(|deed| deed.task == Task::CallOff(voucher));
            if is_called_off && !self.world.gates.contains_key(&voucher) {
                continue;
            }
            let live =
                self.world.orders.iter().filter(|row| row.voucher_id == voucher && row.is_live());
            let units: i64 = live.clone().map(|row| row.quantity - row.returned).sum();
            let holders: BTreeSet<_> = live.map(|row| row.user_id.clone()).collect();
            let gate = self.world.gates.get(&voucher).cloned().unwrap_or_default();
            if gate.remaining != stock as i64 - units || gate.buyers != holders {
                let (remaining, orders, buyers) =
                    (gate.remaining, holders.len(), gate.buyers.len());
                let what = format!(
                    "voucher {voucher}: stock {stock}, remaining {remaining}, {orders} in Postgres, {buyers} in Redis"
                );
                self.find(Breach::Stranded, Time::MAX_UTC, what);
            }
        }
    }
}

#[cfg(test)]
mod tests;

//! The one writer of orders.
//!
//! [`take_steps`] locks stored orders, has `domain::step` decide each request, and writes what that changes.
//! [`insert`] stores new ones. An order, its history, its events and what Redis must learn are durable together,
//! once the caller commits. Repeating a request is safe, since the decision finds its step taken.

mod batch;
mod insert;
mod timer;
mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use self::batch::Stepper;
pub use self::insert::{NewOrder, insert};
pub use self::timer::Timer;
pub use self::write::note_buyer;
use super::payments::STORED_PAYMENT;
use super::{ORDER, ORDERS, history};
use crate::domain::step::{self, Case, Outcome, Request};
use crate::domain::{Label, Order, OrderId, RedemptionCode, StoredPayment, Time};
use crate::infra::postgres::Tx;
use crate::infra::{Fault, sql};
use crate::sync::Pending;

#[derive(Clone)]
pub struct Command {
    pub target: Target,
    pub request: Request,
    /// The name of the key. `None` is the buyer, a timer or a repair.
    pub actor: Option<Arc<str>>,
    /// Any other shop's order is not found.
    pub shop: Option<Label>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    Order(OrderId),
    Code(RedemptionCode),
}

impl Command {
    pub fn new(order: OrderId, request: Request) -> Self {
        Self { target: Target::Order(order), request, actor: None, shop: None }
    }

    pub fn by(self, actor: &Arc<str>) -> Self {
        Self { actor: Some(actor.clone()), ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfLocked {
    Skip,
    Wait,
}

pub struct Taken {
    /// `None` for a command whose order is unknown or skipped, or that clashes with an earlier one.
    pub outcomes: Vec<Option<Outcome>>,
    pub updates: Pending,
}

#[derive(sqlx::FromRow)]
struct Locked {
    #[sqlx(flatten)]
    order: Order,
    now: Time,
}

pub async fn take_steps(
    tx: &mut Tx,
    commands: &[Command],
    if_locked: IfLocked,
) -> Result<Taken, Fault> {
    let orders = lock(tx, commands, if_locked).await?;
    let by_id: HashMap<_, _> = orders.iter().map(|locked| (locked.order.id, locked)).collect();
    let find = |command: &Command| {
        let found = match &command.target {
            Target::Order(id) => by_id.get(id).copied(),
            Target::Code(code) => {
                orders.iter().find(|locked| locked.order.redemption_code.as_ref() == Some(code))
            }
        };
        found
            .filter(|locked| command.shop.is_none() || command.shop == locked.order.edition.shop_id)
    };
    let found: Vec<_> = commands.iter().map(find).collect();

    let (mut at_tills, mut refunded, mut named) = (Vec::new(), Vec::new(), Vec::new());
    for (command, locked) in commands.iter().zip(&found) {
        let order = locked.map(|locked| locked.order.id);
        match &command.request {
            Request::Redeem { .. } | Request::Undo { .. } => at_tills.extend(order),
            Request::Refund { .. } | Request::Lapse | Request::RefundMade(_) => {
                refunded.extend(order)
            }
            Request::Pay(report, _) => named.push(report.payment_id.as_str()),
            _ => {}
        }
    }
    let histories = history::of_orders(&mut *tx, &at_tills).await?;
    let payments = payments(tx, &named, &refunded).await?;

    let (mut changed, mut reported, mut changes) = (HashMap::new(), HashSet::new(), Vec::new());
    let mut outcomes: Vec<_> = commands.iter().map(|_| None).collect();
    for (place, (Command { request, actor, .. }, locked)) in commands.iter().zip(found).enumerate()
    {
        let Some(Locked { order, now }) = locked else { continue };
        let is_second_report =
            matches!(request, Request::Pay(report, _) if !reported.insert(&report.payment_id));
        if is_second_report || changed.contains_key(&order.id) {
            continue;
        }
        let history = histories.get(&order.id).map_or(&[][..], Vec::as_slice);
        let case = Case { order, history, payments: &payments, actor: actor.as_deref(), now: *now };
        match step::decide(&case, request) {
            Err(outcome) => outcomes[place] = Some(outcome),
            Ok(change) => {
                outcomes[place] = change.order.is_none().then(|| match &change.new_payment {
                    Some(due) => Outcome::RefundDue(due.payment.clone().into()),
                    None => Outcome::Made(order.clone().into()),
                });
                changed.insert(order.id, place);
                changes.push((order, change));
            }
        }
    }

    let (orders, updates) = write::write(tx, &changes).await?;
    for order in orders {
        if let Some(&place) = changed.get(&order.id) {
            outcomes[place] = Some(Outcome::Made(order.into()));
        }
    }
    Ok(Taken { outcomes, updates })
}

async fn lock(
    tx: &mut Tx,
    commands: &[Command],
    if_locked: IfLocked,
) -> Result<Vec<Locked>, Fault> {
    let (mut ids, mut codes) = (Vec::new(), Vec::new());
    for command in commands {
        match &command.target {
            Target::Order(id) => ids.push(*id),
            Target::Code(code) => codes.push(code.as_str()),
        }
    }
    const WANTED: &str =
        "id = ANY($1::bigint[] || ARRAY(SELECT id FROM orders WHERE redemption_code = ANY($2)))";
    let query = match if_locked {
        IfLocked::Skip => sql!(
            "SELECT {ORDER}, now()::timestamptz(3) FROM {ORDERS} WHERE {WANTED} FOR NO KEY UPDATE OF orders SKIP LOCKED"
        ),
        IfLocked::Wait => sql!(
            "SELECT {ORDER}, now()::timestamptz(3) FROM {ORDERS} WHERE {WANTED} FOR NO KEY UPDATE OF orders"
        ),
    };
    Ok(sqlx::query_as(query).bind(ids).bind(codes).fetch_all(tx).await?)
}

/// Those with these ids, and those of these orders that have not gone back. Each status has an index.
async fn payments(tx: &mut Tx, ids: &[&str], of: &[OrderId]) -> Result<Vec<StoredPayment>, Fault> {
    if ids.is_empty() && of.is_empty() {
        return Ok(Vec::new());
    }
    let query = sqlx::query_as(sql!(
        "SELECT {STORED_PAYMENT} FROM payments WHERE id = ANY($1) OR cardinality($2::bigint[]) > 0
             AND (order_id = ANY($2) AND status = 'applied' OR order_id = ANY($2) AND status = 'refund_due')"
    ));
    Ok(query.bind(ids).bind(of).fetch_all(tx).await?)
}

//! What becomes of a stored order.
//!
//! Each move is made in a transaction that locks the order, so a race has one outcome. Triggers write
//! its event, and the release of its units, in that same transaction. A repeat finds the move made.
//! `pay`, `end` and `till` decide a move, and `batch` makes many in one transaction.

mod batch;
mod end;
mod expire;
mod pay;
mod release;
mod till;
mod write;

use std::sync::Arc;
use std::time::Duration;

pub use self::batch::Settler;
pub use self::end::Money;
pub use self::expire::{Expirer, UnusedRefunder};
pub use self::pay::{Late, Report};
pub use self::release::Releaser;
pub(super) use self::release::{release_all, release_now};
use crate::domain::{
    Amount, Label, Order, OrderId, OrderStatus, OrderStep, Payment, PaymentStatus, RedemptionCode,
    StepId, Time, What,
};

#[derive(Clone)]
pub struct Command {
    pub target: Target,
    pub action: Action,
    /// The name of the key. `None` is the buyer, or a timer.
    pub actor: Option<Arc<str>>,
    /// Any other shop's order is not found.
    pub shop: Option<Label>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    Order(OrderId),
    Code(RedemptionCode),
}

#[derive(Clone)]
pub enum Action {
    Pay(Report, Late),
    Cancel,
    Refund(Money),
    /// Refunds what is unspent, if the code no longer works.
    Lapse,
    Check,
    /// With no quantity, all that is left.
    Redeem {
        id: Label,
        quantity: Option<i64>,
    },
    /// `of_any_till` lets it be another key's, if only one has that id.
    Undo {
        id: Label,
        within: Duration,
        of_any_till: bool,
    },
}

impl Action {
    fn returns_units(&self) -> bool {
        matches!(self, Self::Cancel | Self::Refund(_))
    }
}

pub enum Outcome {
    /// By this request or an earlier one.
    Made(Box<Order>),
    Impossible(OrderStatus),
    NoSuchOrder,

    /// The payment has paid for this order, which was won instead of the expired one.
    PaidInstead(OrderId),
    RefundDue(Box<Payment>),
    /// The payment's id belongs to another order.
    IdReused,
    /// The payment is new and its order cannot take it, and nothing has been recorded.
    Undecided,

    NotYetValid(Box<Order>),
    NoLongerValid(Box<Order>),
    TooFewLeft(i64),
    Undone,
    NoSuchRedemption,
    TooLateToUndo,
}

/// All that a move is decided by.
struct Case<'a> {
    order: &'a Order,
    /// Only for the till.
    history: &'a [OrderStep],
    actor: Option<&'a str>,
    now: Time,
}

/// What a move writes. One that writes nothing is decided as an [`Outcome`] instead.
#[derive(Default)]
struct Writes {
    order: Option<Order>,
    steps: Vec<OrderStep>,
    new_payment: Option<NewPayment>,
    /// For the order's own payment.
    given_back: Option<(PaymentStatus, &'static str)>,
}

struct NewPayment {
    payment: Payment,
    was_applied: bool,
    reported_for: Option<OrderId>,
}

impl Case<'_> {
    fn unchanged(&self) -> Outcome {
        Outcome::Made(self.order.clone().into())
    }

    /// Moves the order to what it is `after`, for this many of its units.
    fn step(&self, after: Order, what: What, units: i64, reference: Option<&str>) -> Writes {
        let after = Order { version: self.order.version + 1, ..after };
        let steps = vec![self.note(&after, what, units, after.worth(units), reference)];
        Writes { order: Some(after), steps, ..Writes::default() }
    }

    fn note(
        &self,
        after: &Order,
        what: What,
        units: i64,
        amount: Amount,
        reference: Option<&str>,
    ) -> OrderStep {
        OrderStep {
            id: StepId::default(),
            order_id: after.id,
            at: self.now,
            what,
            actor: self.actor.map(Into::into),
            reference: reference.map(Into::into),
            units,
            amount,
            currency: after.currency.clone(),
            shop_id: after.shop_id.clone(),
            status: after.status,
            version: after.version,
            spent: after.redeemed_quantity,
            undoes: None,
        }
    }

    fn payment(
        &self,
        id: Label,
        amount: Amount,
        status: PaymentStatus,
        reason: Option<String>,
    ) -> Payment {
        let (order_id, currency) = (self.order.id, self.order.currency.clone());
        Payment {
            id,
            order_id,
            amount,
            currency,
            status,
            reason,
            refund_of: None,
            created_at: self.now,
            updated_at: self.now,
        }
    }
}

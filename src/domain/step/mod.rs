//! Decides what happens to a stored order. This is the whole state machine, and it does no I/O.
//!
//! ```text
//! unpaid ─→ paid ⇄ redeemed
//!   │         └──→ refunded
//!   └─→ cancelled, expired
//! ```
//!
//! Each decision looks for a repeat first, which changes nothing and gets the order as it is.

mod checkout;
mod code;
mod end;
mod pay;
mod provider;
mod refund;
mod till;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::checkout::WantedPage;
pub use self::pay::{Late, Report};
pub use self::refund::SomeUnits;
use super::{
    Amount, Checkout, Label, Order, OrderId, OrderStatus, OrderStep, PayPage, Payment,
    PaymentStatus, ProviderName, Shop, StepId, StoredPayment, Time, What,
};

/// The journal has these as JSON, so their names are part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Pay(Report, Late),
    Cancel,
    /// If its deadline has passed.
    Expire,
    /// What is unspent. The money has gone back, or `is_due`.
    Refund {
        is_due: bool,
    },
    RefundSome(SomeUnits),
    /// With the key that a repeat is known by.
    Reissue(Option<Label>),
    ExtendCode(Time),
    /// Refunds what is unspent, if the code no longer works.
    Lapse,
    /// This refund, which was due, has been made.
    RefundMade(Label),
    /// It was marked so by mistake, or has failed and is to be tried again.
    RefundStillDue(Label),
    /// The provider has made this refund, or has given that `error`.
    RefundTried {
        id: Label,
        attempt: i64,
        error: Option<String>,
    },
    /// A refund of the payment `of` has come back. `refund` is the provider's id for it.
    RefundBounced {
        of: Label,
        sent: Option<(Label, i64)>,
        refund: String,
        error: String,
    },
    /// The provider says what has gone back of a payment in all, or that it is disputed.
    TakenBack {
        id: Label,
        returned: Amount,
        is_disputed: bool,
    },
    OpenCheckout(WantedPage),
    /// This and the next name a checkout by its provider and when it was opened.
    PageGiven((ProviderName, Time), PayPage),
    /// With the provider's reason, if it never had a page.
    CheckoutClosed((ProviderName, Time), Option<String>),
    /// Whether the code can be used now.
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
    /// No payment could be recorded since then. An unpaid order gets the time that it had left, or `at_least`.
    Extend {
        stopped: Time,
        at_least_seconds: i64,
    },
    /// A repair: in a history that is lost, the order gave back all but so many units.
    KeepOnly(i64),
    /// A repair: takes an unpaid order's deadline away, or gives it one of so many seconds from now.
    PayWithin(Option<i64>),
}

impl Request {
    pub fn may_free_units(&self) -> bool {
        matches!(
            self,
            Self::Cancel
                | Self::Expire
                | Self::Refund { .. }
                | Self::RefundSome(_)
                | Self::Lapse
                | Self::KeepOnly(_)
                | Self::TakenBack { .. }
        )
    }

    pub fn is_at_till(&self) -> bool {
        matches!(self, Self::Check | Self::Redeem { .. } | Self::Undo { .. })
    }

    pub fn needs_history(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Refund { .. }
                | RefundSome(_)
                | Reissue(Some(_))
                | KeepOnly(_)
                | Redeem { .. }
                | Undo { .. }
                | RefundBounced { .. }
                | TakenBack { .. }
        )
    }

    /// All of its order's.
    pub fn needs_payments(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Refund { .. }
                | RefundSome(_)
                | Lapse
                | RefundMade(_)
                | RefundStillDue(_)
                | RefundTried { .. }
                | RefundBounced { .. }
                | TakenBack { .. }
        )
    }

    pub fn needs_checkouts(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Cancel | Expire | Extend { .. } | OpenCheckout(_) | PageGiven(..) | CheckoutClosed(..)
        )
    }
}

/// All that a request is decided by.
pub struct Case<'a> {
    pub order: &'a Order,
    /// These three may be empty unless the request needs them. A report needs the payment that it
    /// names, and the history if that is known.
    pub history: &'a [OrderStep],
    pub payments: &'a [StoredPayment],
    pub checkouts: &'a [Checkout],
    /// At a till, the shop that serves: the order's own, or a branch of that.
    pub shop: Option<&'a Shop>,
    pub actor: Option<&'a str>,
    /// For the history.
    pub reason: Option<&'a str>,
    pub now: Time,
}

/// What a request changes.
#[derive(Debug, Default)]
pub struct Change {
    pub order: Option<Order>,
    pub steps: Vec<OrderStep>,
    pub new_payment: Option<StoredPayment>,
    pub changed_payments: Vec<StoredPayment>,
    /// New or changed.
    pub checkouts: Vec<Checkout>,
}

impl Change {
    fn with_key(mut self, key: &Label) -> Self {
        self.steps.iter_mut().for_each(|step| step.request_key = Some(key.clone()));
        self
    }
}

#[derive(Debug)]
pub enum Outcome {
    /// By this request or an earlier one.
    Made(Box<Order>),
    Impossible(OrderStatus),
    NoSuchOrder,

    /// The payment has paid for this order, which was won instead of the expired one.
    PaidInstead(OrderId),
    RefundDue(Box<Payment>),
    /// The money that would be due has been given back.
    PaymentRefunded,
    /// Another key reported this payment first, and got its code.
    PaidByAnother(Box<Order>),
    /// The payment's id belongs to another order, amount or currency.
    IdReused,
    /// The payment is not known, or is new and its order cannot take it. Nothing has been recorded.
    Undecided,
    /// The order is about to end, so it gets no page.
    CheckoutClosing,

    NotYetValid(Box<Order>),
    NoLongerValid(Box<Order>),
    WrongBranch,
    /// With when it can next be used, if ever.
    OutsideHours(Option<Time>),
    TooFewLeft(i64),
    /// The redemption's id, or the refund's key, was used for so many units.
    OtherQuantity(i64),
    Undone,
    NoSuchRedemption,
    TooLateToUndo,
}

impl Outcome {
    /// What the metrics call it, if the request was a payment.
    pub fn of_a_report(&self) -> &'static str {
        match self {
            Self::Made(_) | Self::PaidByAnother(_) => "applied",
            Self::RefundDue(_) => "refund_due",
            Self::Undecided => "unavailable",
            _ => "refused",
        }
    }

    /// For this very order, by this request or an earlier one.
    pub fn is_recorded(&self) -> bool {
        matches!(
            self,
            Self::Made(_) | Self::PaidByAnother(_) | Self::RefundDue(_) | Self::PaymentRefunded
        )
    }
}

/// A request that changes nothing has its outcome at once.
pub type Ruling = Result<Change, Outcome>;

pub fn decide(case: &Case<'_>, request: &Request) -> Ruling {
    match request {
        Request::Pay(report, late) => pay::pay(case, report, *late),
        Request::Cancel => end::cancel(case),
        Request::Expire => end::expire(case),
        Request::Refund { is_due } => refund::unspent(case, *is_due, "refund"),
        Request::RefundSome(units) => refund::some_units(case, units),
        Request::Reissue(key) => code::reissue(case, key.as_ref()),
        Request::ExtendCode(until) => code::extend(case, *until),
        Request::Lapse => refund::lapse(case),
        Request::RefundMade(id) => refund::made(case, |due| due.payment.id == *id),
        Request::RefundStillDue(id) => refund::still_due(case, id),
        Request::RefundTried { id, attempt, error } => {
            provider::refund_tried(case, id, *attempt, error.as_deref())
        }
        Request::RefundBounced { of, sent, refund, error } => {
            provider::refund_bounced(case, (of, sent.as_ref()), refund, error)
        }
        Request::TakenBack { id, returned, is_disputed } => {
            provider::taken_back(case, id, *returned, *is_disputed)
        }
        Request::OpenCheckout(wanted) => checkout::open(case, wanted),
        Request::PageGiven(which, page) => checkout::give_page(case, *which, page),
        Request::CheckoutClosed(which, refusal) => {
            checkout::closed(case, *which, refusal.as_deref())
        }
        Request::Check => till::check(case).and_then(|()| Err(case.unchanged())),
        Request::Redeem { id, quantity } => till::redeem(case, id, *quantity),
        Request::Undo { id, within, of_any_till } => till::undo(case, id, *within, *of_any_till),
        Request::Extend { stopped, at_least_seconds } => {
            pay::extend(case, *stopped, *at_least_seconds)
        }
        Request::KeepOnly(units) => end::keep_only(case, *units),
        Request::PayWithin(seconds) => pay::pay_within(case, *seconds),
    }
}

impl Case<'_> {
    fn unchanged(&self) -> Outcome {
        Outcome::Made(self.order.clone().into())
    }

    fn own_payments(&self) -> impl Iterator<Item = &StoredPayment> {
        self.payments.iter().filter(|known| known.payment.order_id == self.order.id)
    }

    fn steps_with_key(&self, key: &Label) -> impl Iterator<Item = &OrderStep> {
        self.history.iter().filter(move |step| step.request_key.as_ref() == Some(key))
    }

    fn next_version(&self, after: Order) -> Order {
        Order { version: self.order.version + 1, updated_at: self.now, ..after }
    }

    /// Makes the order what it is `after`, by a step for this many of its units.
    fn step(&self, after: Order, what: What, units: i64, reference: Option<&str>) -> Change {
        let after = self.next_version(after);
        let steps = vec![self.note(&after, what, units, after.worth(units), reference)];
        Change { order: Some(after), steps, ..Change::default() }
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
            shop_id: after.edition.shop_id.clone(),
            status: after.status,
            version: after.version,
            spent: after.redeemed_quantity,
            undoes: None,
            commission: Default::default(),
            subsidy: Default::default(),
            reason: self.reason.map(Into::into),
            request_key: None,
        }
    }

    /// For what happens to a payment, and leaves its order as it is.
    fn money_note(&self, what: What, payment: &Payment, reference: &str) -> OrderStep {
        let step = self.note(self.order, what, 0, payment.amount, Some(reference));
        OrderStep { currency: payment.currency.clone(), ..step }
    }

    fn new_payment(
        &self,
        id: Label,
        amount: Amount,
        status: PaymentStatus,
        reason: Option<String>,
    ) -> StoredPayment {
        let payment = Payment {
            id,
            order_id: self.order.id,
            shop_id: self.order.edition.shop_id.clone(),
            amount,
            currency: self.order.currency.clone(),
            status,
            reason,
            refund_of: None,
            provider: self.order.provider,
            refund_error: None,
            created_at: self.now,
            updated_at: self.now,
        };
        StoredPayment {
            payment,
            was_applied: false,
            reported_for: None,
            is_by_shop: false,
            refund_attempt: 0,
            returned: Amount::default(),
        }
    }
}

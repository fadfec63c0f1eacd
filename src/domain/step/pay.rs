//! Applies a payment to its order, or records that it must be refunded.
//!
//! A payment's id decides its fate once, so a repeat has the same answer whatever has happened to the
//! order since.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{Case, Change, Outcome, Ruling};
use crate::domain::{
    Amount, Label, Order, OrderId, OrderStatus, PaymentStatus, StoredPayment, Time, What,
};

/// What the platform says that it has taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub order: OrderId,
    pub payment_id: Label,
    pub amount: Amount,
}

/// What becomes of a new payment that comes too late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Late {
    Refund,
    /// If its order has expired, or the one that it is offered to instead cannot take it, it stays undecided.
    Ask,
}

pub(super) fn pay(case: &Case<'_>, report: &Report, late: Late) -> Ruling {
    let (order, id, amount) = (case.order, &report.payment_id, report.amount);
    let known = case.payments.iter().find(|known| known.payment.id == *id);
    if let Some(StoredPayment { payment, was_applied, reported_for }) = known {
        return Err(if ![Some(payment.order_id), *reported_for].contains(&Some(report.order)) {
            Outcome::IdReused
        } else if !was_applied && payment.status != PaymentStatus::Applied {
            Outcome::RefundDue(payment.clone().into())
        } else if payment.order_id == order.id {
            case.unchanged()
        } else {
            Outcome::PaidInstead(payment.order_id)
        });
    }

    let reported_for = Some(report.order).filter(|id| *id != order.id);
    let record = |status, reason, was_applied| {
        Some(StoredPayment {
            was_applied,
            reported_for,
            ..case.new_payment(id.clone(), amount, status, reason)
        })
    };
    if let Some(obstacle) = obstacle(case, amount) {
        let may_rebuy = order.status == OrderStatus::Expired && amount == order.total;
        if late == Late::Ask && (may_rebuy || reported_for.is_some()) {
            return Err(Outcome::Undecided);
        }
        let steps = vec![case.note(order, What::RefundDue, 0, amount, Some(id.as_str()))];
        let new_payment = record(PaymentStatus::RefundDue, Some(obstacle), false);
        return Ok(Change { steps, new_payment, ..Change::default() });
    }

    let status = if has_lost_its_payment(order) { order.status } else { OrderStatus::Paid };
    let paid = Order {
        status,
        payment_id: Some(id.to_string()),
        paid_at: Some(case.now),
        ..order.clone()
    };
    let mut change = case.step(paid, What::Paid, order.quantity, Some(id.as_str()));
    let since =
        [(What::Redeemed, order.redeemed_quantity), (What::Refunded, order.refunded_quantity)];
    for (what, units) in since.into_iter().filter(|(_, units)| *units > 0) {
        change.steps.extend(
            change.order.as_ref().map(|paid| case.note(paid, what, units, paid.worth(units), None)),
        );
    }
    change.new_payment = match status {
        OrderStatus::Refunded => record(PaymentStatus::Refunded, Some("refund".into()), true),
        _ => record(PaymentStatus::Applied, None, false),
    };
    Ok(change)
}

/// A repair knew of its refund, but not of the payment before that.
fn has_lost_its_payment(order: &Order) -> bool {
    order.refunded_quantity > 0 && order.paid_at.is_none()
}

/// An order past its deadline that the timer has not reached still holds its unit, and the buyer has
/// paid, so that is no obstacle.
fn obstacle(Case { order, now, .. }: &Case<'_>, amount: Amount) -> Option<String> {
    if order.status != OrderStatus::Unpaid && !has_lost_its_payment(order) {
        return Some(format!("order_{}", order.status));
    }
    if order.status == OrderStatus::Unpaid
        && order.edition.valid_until.is_some_and(|end| end <= *now)
    {
        return Some("code_expired".to_owned());
    }
    (amount != order.total).then(|| "wrong_amount".to_owned())
}

/// An order that was stored or extended since the clock stopped has used none of what it was given then.
pub(super) fn extend(case: &Case<'_>, stopped: Time, at_least_seconds: i64) -> Ruling {
    let order = case.order;
    let deadline =
        order.pay_by.filter(|deadline| order.status == OrderStatus::Unpaid && *deadline > stopped);
    let left = deadline.ok_or(Outcome::Impossible(order.status))?
        - stopped.max(order.updated_at).min(case.now);
    let pay_by = Some(case.now + left.max(TimeDelta::seconds(at_least_seconds)));
    Ok(Change {
        order: Some(case.next_version(Order { pay_by, ..order.clone() })),
        ..Change::default()
    })
}

pub(super) fn pay_within(case: &Case<'_>, seconds: Option<i64>) -> Ruling {
    if case.order.status != OrderStatus::Unpaid || case.order.pay_by.is_some() == seconds.is_some()
    {
        return Err(Outcome::Impossible(case.order.status));
    }
    let pay_by = seconds.map(|seconds| case.now + TimeDelta::seconds(seconds));
    Ok(Change {
        order: Some(case.next_version(Order { pay_by, ..case.order.clone() })),
        ..Change::default()
    })
}

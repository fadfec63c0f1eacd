//! Applies a payment to its order, or records that it must be refunded.
//!
//! A payment's id decides its fate once, so a repeat has the same answer whatever has happened to the
//! order since.

use chrono::TimeDelta;

use super::{Case, Change, Outcome, Ruling};
use crate::domain::{
    Amount, Label, Order, OrderId, OrderStatus, PaymentStatus, StoredPayment, What,
};

/// What the platform says that it has taken.
#[derive(Clone, Debug)]
pub struct Report {
    pub order: OrderId,
    pub payment_id: Label,
    pub amount: Amount,
}

/// What becomes of a new payment that comes too late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    // An order whose payment and refund were both lost in a rollback stays refunded.
    let is_refunded = order.status == OrderStatus::Refunded;
    let status = if is_refunded { OrderStatus::Refunded } else { OrderStatus::Paid };
    let paid = Order {
        status,
        payment_id: Some(id.to_string()),
        paid_at: Some(case.now),
        ..order.clone()
    };
    let mut change = case.step(paid, What::Paid, order.quantity, Some(id.as_str()));
    change.new_payment = record(PaymentStatus::Applied, None, false);
    if let Some(paid) = change.order.as_ref().filter(|_| is_refunded) {
        change.steps.push(case.note(paid, What::Refunded, paid.quantity, amount, None));
        change.new_payment = record(PaymentStatus::Refunded, Some("refund".into()), true);
    }
    Ok(change)
}

/// An order past its deadline that the timer has not reached still holds its unit, and the buyer has
/// paid, so that is no obstacle.
fn obstacle(Case { order, now, .. }: &Case<'_>, amount: Amount) -> Option<String> {
    let has_lost_its_payment = order.status == OrderStatus::Refunded && order.paid_at.is_none();
    if order.status != OrderStatus::Unpaid && !has_lost_its_payment {
        return Some(format!("order_{}", order.status));
    }
    if order.status == OrderStatus::Unpaid
        && order.edition.valid_until.is_some_and(|end| end <= *now)
    {
        return Some("code_expired".to_owned());
    }
    (amount != order.total).then(|| "wrong_amount".to_owned())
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

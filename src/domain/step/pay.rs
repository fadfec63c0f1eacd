//! Applies a payment to its order, or records that it must be refunded.
//!
//! A payment's id decides its fate once, so a repeat changes nothing whatever has happened to the order since.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::checkout::unreturned_wait;
use super::{Case, Change, Outcome, Ruling};
use crate::domain::{
    Amount, Currency, Label, Order, OrderId, OrderStatus, OrderStep, PaymentStatus, ProviderName,
    StoredPayment, Time, What,
};

/// What the platform or a provider says that it has taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub order: OrderId,
    pub payment_id: Label,
    pub amount: Amount,
    /// By default, the order's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub currency: Option<Currency>,
    /// A key of one shop reports it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_by_shop: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<ProviderName>,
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
    let currency = report.currency.clone().or(order.currency.clone());
    let is_meant = |known: &&StoredPayment| {
        known.payment.id == *id
            && (known.payment.shop_id == order.edition.shop_id
                || !(known.is_by_shop || report.is_by_shop))
    };
    if let Some(known) = case.payments.iter().find(is_meant) {
        return Err(repeat(case, report, known));
    }

    let reported_for = Some(report.order).filter(|id| *id != order.id);
    let record = |status, reason, was_applied| {
        let mut new = case.new_payment(id.clone(), amount, status, reason);
        (new.payment.currency, new.payment.provider) = (currency.clone(), report.provider);
        Some(StoredPayment { was_applied, reported_for, is_by_shop: report.is_by_shop, ..new })
    };
    let misfit = match (currency == order.currency, amount == order.total) {
        (false, _) => Some("wrong_currency"),
        (_, is_total) => (!is_total).then_some("wrong_amount"),
    };
    if let Some(obstacle) = obstacle(case).or(misfit.map(Into::into)) {
        let may_rebuy = order.status == OrderStatus::Expired && misfit.is_none();
        if late == Late::Ask && (may_rebuy || reported_for.is_some()) {
            return Err(Outcome::Undecided);
        }
        let step = case.note(order, What::RefundDue, 0, amount, Some(id.as_str()));
        let steps = vec![OrderStep { currency: currency.clone(), ..step }];
        let new_payment = record(PaymentStatus::RefundDue, Some(obstacle), false);
        return Ok(Change { steps, new_payment, ..Change::default() });
    }

    let status = if has_lost_its_payment(order) { order.status } else { OrderStatus::Paid };
    let paid = Order {
        status,
        payment_id: Some(id.to_string()),
        provider: report.provider,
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
        // The provider is asked whether the money did go back.
        OrderStatus::Refunded if report.provider.is_some() => {
            record(PaymentStatus::RefundDue, Some("refund".into()), true)
        }
        OrderStatus::Refunded => record(PaymentStatus::Refunded, Some("refund".into()), true),
        _ => record(PaymentStatus::Applied, None, false),
    };
    Ok(change)
}

fn repeat(case: &Case<'_>, report: &Report, known: &StoredPayment) -> Outcome {
    let StoredPayment { payment, was_applied, reported_for, .. } = known;
    let is_the_same = [Some(payment.order_id), *reported_for].contains(&Some(report.order))
        && payment.amount == report.amount
        && (report.currency.is_none() || report.currency == payment.currency);
    let is_by_this_key =
        |step: &OrderStep| step.what == What::Paid && step.actor.as_deref() == case.actor;
    match payment.status {
        _ if !is_the_same => Outcome::IdReused,
        PaymentStatus::RefundDue if !was_applied => Outcome::RefundDue(payment.clone().into()),
        PaymentStatus::Refunded if !was_applied => Outcome::PaymentRefunded,
        _ if payment.order_id != case.order.id => Outcome::PaidInstead(payment.order_id),
        _ if case.history.iter().any(is_by_this_key) => case.unchanged(),
        _ => Outcome::PaidByAnother(case.order.clone().into()),
    }
}

/// A repair knew of its refund, but not of the payment before that.
fn has_lost_its_payment(order: &Order) -> bool {
    order.refunded_quantity > 0 && order.paid_at.is_none()
}

/// An order past its deadline that the timer has not reached still holds its unit, and the buyer has
/// paid, so that is no obstacle.
fn obstacle(Case { order, now, .. }: &Case<'_>) -> Option<String> {
    if order.status != OrderStatus::Unpaid && !has_lost_its_payment(order) {
        return Some(format!("order_{}", order.status));
    }
    if order.status == OrderStatus::Unpaid
        && order.edition.valid_until.is_some_and(|end| end <= *now)
    {
        return Some("code_expired".to_owned());
    }
    None
}

/// An order that was stored or extended since the clock stopped has used none of what it was given then.
pub(super) fn extend(case: &Case<'_>, stopped: Time, at_least_seconds: i64) -> Ruling {
    let order = case.order;
    let deadline =
        order.pay_by.filter(|deadline| order.status == OrderStatus::Unpaid && *deadline > stopped);
    let left = deadline.ok_or(Outcome::Impossible(order.status))?
        - stopped.max(order.updated_at).min(case.now);
    let waits = case.checkouts.iter().map(|checkout| unreturned_wait(case, checkout, stopped));
    let left = left + waits.max().unwrap_or_default();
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

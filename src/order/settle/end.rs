//! Cancels an order, or refunds what is unspent of it. Either can happen once, so nobody is refunded twice.

use super::{Case, NewPayment, Outcome, Writes};
use crate::domain::{Order, OrderStatus, Payment, PaymentStatus, What};
use crate::infra::unique_name;

/// What has become of the money of a refund.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Money {
    Returned,
    Due,
    /// The payment stays `applied`, or an instance of format 1 would call a repeat of it a refund due.
    Unrecorded,
}

pub(super) fn cancel(case: &Case<'_>) -> Result<Writes, Outcome> {
    match case.order.status {
        OrderStatus::Unpaid => {
            let cancelled = Order { status: OrderStatus::Cancelled, ..case.order.clone() };
            Ok(case.step(cancelled, What::Cancelled, 0, None))
        }
        OrderStatus::Cancelled => Err(case.unchanged()),
        status => Err(Outcome::Impossible(status)),
    }
}

pub(super) fn lapse(case: &Case<'_>) -> Result<Writes, Outcome> {
    if case.order.expires_at.is_none_or(|end| case.now < end) {
        return Err(case.unchanged());
    }
    refund(case, Money::Due, "unused")
}

pub(super) fn refund(
    case: &Case<'_>,
    money: Money,
    reason: &'static str,
) -> Result<Writes, Outcome> {
    let (order, units) = (case.order, case.order.unspent());
    if order.refunded_quantity > 0 {
        return Err(case.unchanged());
    }
    if order.status != OrderStatus::Paid {
        return Err(Outcome::Impossible(order.status));
    }
    let is_whole = units == order.quantity;
    let status = if is_whole { OrderStatus::Refunded } else { OrderStatus::Redeemed };
    let refunded = Order { status, refunded_quantity: units, ..order.clone() };

    let given_back = match money {
        Money::Returned => Some(PaymentStatus::Refunded),
        Money::Due => Some(PaymentStatus::RefundDue),
        Money::Unrecorded => None,
    };
    let given_back = given_back.filter(|_| order.payment_id.is_some());
    // Clients give back a due payment's whole `amount`, so a part of one needs a record of its own.
    let part = given_back.filter(|_| !is_whole).and_then(|status| {
        let payment = case.payment(
            format!("refund_{}", unique_name()).parse().ok()?,
            order.worth(units),
            status,
            Some(reason.into()),
        );
        Some(NewPayment {
            payment: Payment { refund_of: order.payment_id.clone(), ..payment },
            was_applied: false,
            reported_for: None,
        })
    });
    let reference =
        part.as_ref().map(|part| part.payment.id.as_str()).or(order.payment_id.as_deref());
    let writes = case.step(refunded, What::Refunded, units, reference);
    Ok(Writes {
        new_payment: part,
        given_back: given_back.filter(|_| is_whole).map(|status| (status, reason)),
        ..writes
    })
}

//! Applies a payment to its order, or records that it must be refunded.
//!
//! A payment's id decides its fate once, so a repeat has the same answer whatever has happened to the
//! order since.

use super::{Case, NewPayment, Outcome, Writes};
use crate::domain::{Amount, Label, Order, OrderId, OrderStatus, Payment, PaymentStatus, What};

/// What the shop says that it has taken.
#[derive(Clone)]
pub struct Report {
    pub order: OrderId,
    pub payment_id: Label,
    pub amount: Amount,
}

/// What becomes of a new payment that comes too late.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Late {
    Refund,
    /// If its order has expired, or the one that it is offered to instead cannot take it, it stays undecided.
    Ask,
}

#[derive(sqlx::FromRow)]
pub(super) struct KnownPayment {
    #[sqlx(flatten)]
    pub payment: Payment,
    was_applied: bool,
    reported_for: Option<OrderId>,
}

pub(super) fn pay(
    case: &Case<'_>,
    report: &Report,
    late: Late,
    known: Option<&KnownPayment>,
) -> Result<Writes, Outcome> {
    let order = case.order;
    if let Some(KnownPayment { payment, was_applied, reported_for }) = known {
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

    let (id, amount, reported_for) =
        (&report.payment_id, report.amount, Some(report.order).filter(|id| *id != order.id));
    let record = |status, reason, was_applied| {
        Some(NewPayment {
            payment: case.payment(id.clone(), amount, status, reason),
            was_applied,
            reported_for,
        })
    };
    if let Some(obstacle) = order.obstacle_to_payment(amount, case.now) {
        let may_rebuy = order.status == OrderStatus::Expired && amount == order.total;
        if late == Late::Ask && (may_rebuy || reported_for.is_some()) {
            return Err(Outcome::Undecided);
        }
        let steps = vec![case.note(order, What::RefundDue, 0, amount, Some(id.as_str()))];
        return Ok(Writes {
            steps,
            new_payment: record(PaymentStatus::RefundDue, Some(obstacle), false),
            ..Writes::default()
        });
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
    let mut writes = case.step(paid, What::Paid, order.quantity, Some(id.as_str()));
    writes.new_payment = record(PaymentStatus::Applied, None, false);
    if is_refunded {
        writes.steps.extend(
            writes
                .order
                .iter()
                .map(|paid| case.note(paid, What::Refunded, paid.quantity, amount, None)),
        );
        writes.new_payment = record(PaymentStatus::Refunded, Some("refund".into()), true);
    }
    Ok(writes)
}

//! A payment that comes after its order has expired buys the same again, if that can still be had.
//!
//! The new order is an ordinary one, and only the row of the payment decides between goods and
//! refund. After a crash in between, the repeat finds that order as the user's live one, and pays it.

use super::settle::pay::{self, Late, Paying, Report};
use super::{Checkout, Purchase};
use crate::domain::{Order, OrderStatus, Wish};
use crate::infra::Fault;

impl Checkout {
    pub async fn pay(&self, report: &Report, may_rebuy: bool) -> Result<Paying, Fault> {
        let db = &self.stores.db;
        let Some(order) = self.await_stored(report.order).await? else {
            return Ok(Paying::NoSuchOrder);
        };
        if !may_rebuy || order.total != report.amount {
            return pay::pay(db, report, Late::Refund).await;
        }
        // The order may expire at any moment, so only the transaction can tell that it has.
        match pay::pay(db, report, Late::Ask).await? {
            Paying::Expired => self.rebuy(report, order).await,
            decided => Ok(decided),
        }
    }

    async fn rebuy(&self, report: &Report, expired: Order) -> Result<Paying, Fault> {
        let wish = Wish { quantity: expired.quantity, expected_price: Some(expired.price) };
        let (order, is_new) =
            match self.buy(expired.voucher_id, &expired.user_id, wish, None).await? {
                Purchase::Won(order) => (order, true),
                Purchase::AlreadyHeld(order) => (order, false),
                Purchase::Refused(_) | Purchase::NoSuchVoucher => {
                    return pay::pay(&self.stores.db, report, Late::Refund).await;
                }
            };
        let stored = self.await_stored(order.id).await?;
        if stored.is_none_or(|order| order.status == OrderStatus::Rejected) {
            return Err(Fault::Rebuilding);
        }
        let outcome = pay::pay(&self.stores.db, report, Late::PayInstead(order.id)).await?;
        // Another report of this payment has made it a refund due, so nobody wants the new order.
        if is_new && !matches!(outcome, Paying::Applied(_)) {
            self.end(order.id, OrderStatus::Cancelled).await?;
        }
        Ok(outcome)
    }
}

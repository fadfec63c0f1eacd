use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fields::{Fields, amount, integer};
use super::{
    Amount, CampaignId, Currency, Edition, Label, OrderId, RedemptionCode, Time, UserId, VoucherId,
    with_columns,
};

with_columns! {
    #[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
    pub struct Order {
        pub id: OrderId,
        pub voucher_id: VoucherId,
        #[schema(value_type = String)]
        pub user_id: UserId,
        pub status: OrderStatus,
        /// Rises with each change. A queued order has version 0.
        pub version: i32,
        /// Of one unit, when the order was won.
        pub price: Amount,
        pub quantity: i64,
        /// What the buyer pays.
        pub total: Amount,
        pub currency: Option<Currency>,
        #[schema(value_type = String, format = DateTime)]
        pub created_at: Time,
        #[schema(value_type = String, format = DateTime)]
        pub updated_at: Time,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub pay_by: Option<Time>,
        pub payment_id: Option<String>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub paid_at: Option<Time>,
        pub redemption_code: Option<RedemptionCode>,
        #[schema(value_type = Option<String>, format = DateTime)]
        /// This and `redeemed_by`, a key's name, are of the latest redemption that stands.
        pub redeemed_at: Option<Time>,
        pub redeemed_by: Option<String>,
        pub redeemed_quantity: i64,
        /// It is `redeemed` too once some units are spent and all the others refunded.
        pub refunded_quantity: i64,
        /// When its code stops working. It is known once the order is paid.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub expires_at: Option<Time>,
        /// This and the terms after it are the voucher's, as they were when the order was won.
        #[schema(value_type = String)]
        pub title: Label,
        #[schema(value_type = Option<String>)]
        pub shop_id: Option<Label>,
        /// Of one unit.
        pub face_value: Option<Amount>,
        pub campaign_id: Option<CampaignId>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub valid_from: Option<Time>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub valid_until: Option<Time>,
        pub valid_for_days: Option<i64>,
        pub refund_unused: bool,
    }
}

impl Order {
    /// Units that can still be spent, or refunded.
    pub fn unspent(&self) -> i64 {
        self.quantity - self.redeemed_quantity - self.refunded_quantity
    }

    /// Units that count against the stock and the limits.
    pub fn held(&self) -> i64 {
        if self.status.is_live() { self.quantity - self.refunded_quantity } else { 0 }
    }

    pub fn worth(&self, units: i64) -> Amount {
        self.price.times(units).unwrap_or(self.total)
    }
}

/// What a buyer asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Wish {
    /// Up to the voucher's `max_quantity`. The buyer gets all of them or none.
    #[schema(required = false, default = 1, minimum = 1, maximum = 1_000_000_000)]
    pub quantity: i64,
    /// The price of one unit that the buyer saw. Any other is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub expected_price: Option<Amount>,
}

impl Default for Wish {
    fn default() -> Self {
        Self { quantity: 1, expected_price: None }
    }
}

impl Wish {
    pub fn read(fields: &mut Fields) -> Self {
        Self {
            quantity: fields.optional("quantity", integer(1..=1_000_000_000)).unwrap_or(1),
            expected_price: fields.optional("expected_price", amount),
        }
    }
}

/// An order as Redis knows it.
#[derive(Clone, Debug)]
pub struct QueuedOrder {
    pub id: OrderId,
    pub voucher_id: VoucherId,
    pub user_id: UserId,
    pub price: Amount,
    pub quantity: i64,
    pub currency: Option<Currency>,
}

impl QueuedOrder {
    pub fn with(self, edition: Edition) -> Order {
        let Self { id, voucher_id, user_id, price, quantity, currency } = self;
        let Edition {
            title,
            shop_id,
            face_value,
            campaign_id,
            valid_from,
            valid_until,
            valid_for_days,
            refund_unused,
        } = edition;
        let created_at = id.tick().time();
        Order {
            id,
            voucher_id,
            user_id,
            status: OrderStatus::Queued,
            version: 0,
            price,
            quantity,
            // Terms whose total could overflow are refused.
            total: price.times(quantity).unwrap_or(price),
            currency,
            created_at,
            updated_at: created_at,
            pay_by: None,
            payment_id: None,
            paid_at: None,
            redemption_code: None,
            redeemed_at: None,
            redeemed_by: None,
            redeemed_quantity: 0,
            refunded_quantity: 0,
            expires_at: None,
            title,
            shop_id,
            face_value,
            campaign_id,
            valid_from,
            valid_until,
            valid_for_days,
            refund_unused,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    sqlx::Type,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OrderStatus {
    Queued,
    Unpaid,
    Paid,
    Redeemed,
    Cancelled,
    Expired,
    Refunded,
    Rejected,
}

impl OrderStatus {
    /// A live order holds its units of stock, and is its buyer's one order for the voucher.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Queued | Self::Unpaid | Self::Paid | Self::Redeemed)
    }

    /// The state machine. A trigger on the orders table holds Postgres to the same moves.
    pub fn may_become(self, next: Self) -> bool {
        use OrderStatus::*;
        matches!(
            (self, next),
            (Queued, Unpaid | Paid | Rejected)
                | (Unpaid, Paid | Cancelled | Expired)
                | (Paid, Redeemed | Refunded)
                | (Redeemed, Paid)
        )
    }
}

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fields::{Fields, amount, integer};
use super::{
    Amount, CampaignId, Currency, Edition, Invalid, Label, OrderId, Reason, Time, UserId,
    VoucherId, with_columns,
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
        pub redeemed_at: Option<Time>,
        /// This and the terms after it are the voucher's, as they were when the order was won.
        #[schema(value_type = String)]
        pub title: Label,
        #[schema(value_type = Option<String>)]
        pub shop_id: Option<Label>,
        /// Of one unit.
        pub face_value: Option<Amount>,
        pub campaign_id: Option<CampaignId>,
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
        let Edition { title, shop_id, face_value, campaign_id } = edition;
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
            title,
            shop_id,
            face_value,
            campaign_id,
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
        )
    }
}

/// What a buyer shows at the till: 16 characters that nobody can guess, and that are hard to mistake
/// for each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, sqlx::Type, ToSchema)]
#[sqlx(transparent)]
pub struct RedemptionCode(String);

impl RedemptionCode {
    /// Crockford's base 32.
    const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    const LENGTH: usize = 16;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RedemptionCode {
    type Err = Invalid;

    /// Reads a code as a cashier types it: any case, in groups, with look-alikes for 0 and 1.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let code: String = (text.chars().filter(|c| !c.is_whitespace() && *c != '-'))
            .map(|c| match c.to_ascii_uppercase() {
                'O' => '0',
                'I' | 'L' => '1',
                other => other,
            })
            .collect();
        if code.len() != Self::LENGTH || !code.bytes().all(|byte| Self::ALPHABET.contains(&byte)) {
            return Err(Reason::InvalidFormat.because("must be 16 letters and digits"));
        }
        Ok(Self(code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_read_as_a_cashier_types_it() {
        let typed: RedemptionCode = " oil4-abcd efgh-2345\n".parse().unwrap();
        assert_eq!(typed.as_str(), "0114ABCDEFGH2345");
        assert!("0114ABCDEFGH234".parse::<RedemptionCode>().is_err());
    }
}

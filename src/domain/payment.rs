use serde::Serialize;
use utoipa::ToSchema;

use super::{Amount, Currency, Label, Order, OrderId, OrderStatus, Time, with_columns};

with_columns! {
    /// Money that the shop says it has taken for an order. The product never moves money itself.
    #[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
    pub struct Payment {
        /// The shop's own `payment_id`.
        #[schema(value_type = String)]
        pub id: Label,
        pub order_id: OrderId,
        /// For a refund due, what is owed.
        pub amount: Amount,
        pub currency: Option<Currency>,
        pub status: PaymentStatus,
        /// Why it goes back: `refund`, `unused`, `wrong_amount`, `code_expired`, or `order_` and the status of
        /// an order that could not be paid.
        pub reason: Option<String>,
        /// The payment that this is a part of, if it is the refund of what was left unspent.
        pub refund_of: Option<String>,
        #[schema(value_type = String, format = DateTime)]
        pub created_at: Time,
        #[schema(value_type = String, format = DateTime)]
        pub updated_at: Time,
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    ToSchema,
    sqlx::Type,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PaymentStatus {
    Applied,
    RefundDue,
    /// The refund that was due has been made.
    Refunded,
}

impl Order {
    /// An order past its deadline that the timer has not reached still holds its unit, and the
    /// buyer has paid, so that is no obstacle.
    pub fn obstacle_to_payment(&self, amount: Amount, now: Time) -> Option<String> {
        let has_lost_its_payment = self.status == OrderStatus::Refunded && self.paid_at.is_none();
        if self.status != OrderStatus::Unpaid && !has_lost_its_payment {
            return Some(format!("order_{}", self.status));
        }
        if self.status == OrderStatus::Unpaid && self.valid_until.is_some_and(|end| end <= now) {
            return Some("code_expired".to_owned());
        }
        (amount != self.total).then(|| "wrong_amount".to_owned())
    }
}

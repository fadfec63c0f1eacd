use serde::Serialize;
use utoipa::ToSchema;

use super::{Amount, Currency, Label, OrderId, Time, with_columns};

with_columns! {
    /// Money that the shop says it has taken for an order. The product never moves money itself.
    #[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
    pub struct Payment {
        /// The shop's own `payment_id`.
        #[schema(value_type = String)]
        pub id: Label,
        pub order_id: OrderId,
        /// Two shops' own keys may use the same `id`.
        #[schema(value_type = Option<String>)]
        pub shop_id: Option<Label>,
        /// For a refund due, what is owed.
        pub amount: Amount,
        pub currency: Option<Currency>,
        pub status: PaymentStatus,
        /// Why it goes back: `refund`, `unused`, `wrong_amount`, `wrong_currency`, `code_expired`, or `order_` and the status of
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

/// A payment, with what only its repeats need.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct StoredPayment {
    #[sqlx(flatten)]
    pub payment: Payment,
    /// It had paid for its order before it was given back.
    pub was_applied: bool,
    /// The expired order that it was reported for, if it paid for a new one instead.
    pub reported_for: Option<OrderId>,
    /// A key of its shop's own reported it, so its id says nothing of other shops' payments.
    pub is_by_shop: bool,
}

super::words! {
    pub enum PaymentStatus {
        Applied,
        RefundDue,
        /// The refund that was due has been made.
        Refunded,
    }
}

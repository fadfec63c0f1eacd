use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Amount, Currency, Description, FieldError, Label, Reason, Time, VoucherId};

/// A voucher as anyone may see it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Voucher {
    pub id: VoucherId,
    #[serde(flatten)]
    pub terms: Terms,
    /// Units still to be had. May lag by a second.
    pub remaining: i64,
    pub state: VoucherState,
}

impl Voucher {
    pub fn new(id: VoucherId, terms: Terms, taken: i64, now: Time) -> Self {
        let remaining = (terms.stock - taken).max(0);
        let state = if terms.ends_at.is_some_and(|end| now >= end) {
            VoucherState::Ended
        } else if terms.paused {
            VoucherState::Paused
        } else if now < terms.starts_at {
            VoucherState::Scheduled
        } else if remaining == 0 {
            VoucherState::SoldOut
        } else {
            VoucherState::OnSale
        };
        Self { id, terms, remaining, state }
    }
}

/// The first that applies. It governs buying only, and `sold_out` can reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VoucherState {
    Ended,
    Paused,
    Scheduled,
    SoldOut,
    OnSale,
}

/// Why a buyer who holds no order gets none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    Ended,
    Paused,
    NotStarted { starts_in_ms: u64 },
    SoldOut,
}

/// All that an operator decides about a voucher.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::FromRow, ToSchema)]
pub struct Terms {
    #[schema(value_type = String)]
    pub title: Label,
    #[schema(value_type = Option<String>)]
    pub description: Option<Description>,
    #[schema(value_type = Option<String>)]
    pub shop_id: Option<Label>,
    pub price: Amount,
    pub face_value: Option<Amount>,
    pub currency: Option<Currency>,
    /// The total on offer, taken or not.
    pub stock: i64,
    #[schema(value_type = String, format = DateTime)]
    pub starts_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ends_at: Option<Time>,
    /// `null` means that there is no deadline.
    pub pay_within_seconds: Option<i64>,
    pub paused: bool,
}

/// Terms to set. An absent field keeps its value or default, and `null` clears it.
/// A new voucher needs `title`, `stock` and `price`, and `currency` unless it is free.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TermsChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, required = false, min_length = 1, max_length = 255)]
    pub title: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, max_length = 10_000)]
    pub description: Option<Option<Description>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, max_length = 255)]
    pub shop_id: Option<Option<Label>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub price: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub face_value: Option<Option<Amount>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<Option<Currency>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, minimum = 0, maximum = 1_000_000_000)]
    pub stock: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, required = false, format = DateTime)]
    pub starts_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ends_at: Option<Option<Time>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 31_536_000)]
    pub pay_within_seconds: Option<Option<i64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub paused: Option<bool>,
}

impl Terms {
    pub const STOCK: std::ops::RangeInclusive<i64> = 0..=1_000_000_000;
    pub const PAY_WITHIN_SECONDS: std::ops::RangeInclusive<i64> = 1..=365 * 86_400;
    const DEFAULT_PAY_WITHIN_SECONDS: i64 = 900;

    pub fn new(given: TermsChange, now: Time) -> Result<Self, Vec<FieldError>> {
        let (Some(title), Some(stock), Some(price)) = (&given.title, given.stock, given.price)
        else {
            let absent = [
                ("title", given.title.is_none()),
                ("stock", given.stock.is_none()),
                ("price", given.price.is_none()),
            ];
            return Err((absent.into_iter().filter(|(_, absent)| *absent))
                .map(|(field, _)| Reason::Required.because("is required").at(field))
                .collect());
        };
        let defaults = Self {
            title: title.clone(),
            description: None,
            shop_id: None,
            price,
            face_value: None,
            currency: None,
            stock,
            starts_at: now,
            ends_at: None,
            pay_within_seconds: Some(Self::DEFAULT_PAY_WITHIN_SECONDS),
            paused: false,
        };
        defaults.changed(given)
    }

    pub fn changed(&self, change: TermsChange) -> Result<Self, Vec<FieldError>> {
        let old = self.clone();
        let new = Self {
            title: change.title.unwrap_or(old.title),
            description: change.description.unwrap_or(old.description),
            shop_id: change.shop_id.unwrap_or(old.shop_id),
            price: change.price.unwrap_or(old.price),
            face_value: change.face_value.unwrap_or(old.face_value),
            currency: change.currency.unwrap_or(old.currency),
            stock: change.stock.unwrap_or(old.stock),
            starts_at: change.starts_at.unwrap_or(old.starts_at),
            ends_at: change.ends_at.unwrap_or(old.ends_at),
            pay_within_seconds: change.pay_within_seconds.unwrap_or(old.pay_within_seconds),
            paused: change.paused.unwrap_or(old.paused),
        };
        let mut errors = Vec::new();
        if self.currency.is_some() && new.currency != self.currency {
            let detail = "cannot change, since orders may have been won in it";
            errors.push(Reason::Immutable.because(detail).at("currency"));
        } else if new.currency.is_none() && !new.price.is_free() {
            errors.push(Reason::Required.because("is required unless price is 0").at("currency"));
        }
        if new.ends_at.is_some_and(|end| end <= new.starts_at) {
            let detail =
                format!("must be after starts_at, which is {}", new.starts_at.to_rfc3339());
            errors.push(Reason::OutOfRange.because(detail).at("ends_at"));
        }
        if errors.is_empty() { Ok(new) } else { Err(errors) }
    }
}

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Terms, Time, VoucherId};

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

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{OrderId, OrderStatus, RepairId, Time, VoucherId};

/// Something that was put right from Redis after Postgres went back further than the journal.
#[derive(Clone, Debug, Serialize, Deserialize, sqlx::FromRow, ToSchema)]
pub struct Repair {
    pub id: RepairId,
    pub kind: RepairKind,
    pub voucher_id: VoucherId,
    pub order_id: Option<OrderId>,
    /// The order's status now.
    pub order_status: Option<OrderStatus>,
    #[schema(value_type = String, format = DateTime)]
    pub made_at: Time,
}

/// A time of which neither Postgres nor the journal has everything.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, sqlx::FromRow, ToSchema)]
pub struct Gap {
    /// Postgres has what happened until about then.
    #[schema(value_type = String, format = DateTime)]
    pub after: Time,
    /// The journal has what happened since.
    #[schema(value_type = String, format = DateTime)]
    pub before: Time,
    /// Orders are being salvaged, and Postgres is in use again once that is over.
    pub accepted: bool,
}

super::words! {
    pub enum RepairKind {
        /// Postgres had forgotten that the order ended, or was refunded in part. Its code is void, and no refund is due.
        EndedOrder,
        /// Postgres had forgotten the order. It may have been paid, so it has no deadline.
        RestoredOrder,
        /// Postgres may have forgotten the order's payment, so its deadline was taken away.
        UnpaidOrder,
        /// Postgres had forgotten the voucher. It is paused, and has only the terms that govern buying.
        RestoredVoucher,
    }
}

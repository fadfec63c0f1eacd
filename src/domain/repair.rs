use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{OrderId, OrderStatus, RepairId, Time, VoucherId};

/// Something that was put right from Redis after Postgres went back in time.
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

super::words! {
    pub enum RepairKind {
        /// Postgres had forgotten that the order ended. Its code is void, and no refund is due.
        EndedOrder,
        /// Postgres had forgotten the order. It may have been paid, so it has no deadline.
        RestoredOrder,
        /// Postgres may have forgotten the order's payment, so its deadline was taken away.
        UnpaidOrder,
        /// Postgres had forgotten the voucher. It is paused, and has only the terms that govern buying.
        RestoredVoucher,
    }
}

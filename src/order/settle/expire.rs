//! Step 5: expires unpaid orders.
//!
//! Deadlines are rows rather than timers, so a restart forgets none. An order that a payment or
//! another instance has locked is skipped, and judged afresh in the next round.

use std::time::Duration;

use sqlx::PgPool;

use crate::infra::postgres::timely;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

/// A round holds its vouchers' rows, which recording also needs, only as it ends.
const BATCH: i64 = 2000;

pub struct Expirer(pub PgPool);

impl Worker for Expirer {
    const STEP: &str = "expiry";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let expire = sqlx::query(sql!(
            "UPDATE orders SET status = 'expired', version = version + 1, updated_at = now()
             WHERE id = ANY(ARRAY(
                 SELECT id FROM orders WHERE status = 'unpaid' AND pay_by <= now()
                 ORDER BY pay_by LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
             ))"
        ));
        let expired = timely(expire.bind(BATCH).execute(&self.0)).await?.rows_affected();
        Ok(if expired == BATCH.unsigned_abs() { Progress::Busy } else { Progress::Idle })
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(400)).await;
    }
}

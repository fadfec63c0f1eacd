//! Step 5: expires unpaid orders, and refunds what is unspent of those whose codes have run out.
//!
//! Deadlines are rows rather than timers, so a restart forgets none. An order that a payment or
//! another instance has locked is skipped, and judged afresh in the next round.

use std::time::Duration;

use sqlx::PgPool;

use super::batch::{Company, settle};
use super::{Action, Command, Target};
use crate::gate::Stores;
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

pub struct UnusedRefunder(pub Stores);

impl Worker for UnusedRefunder {
    const STEP: &str = "unused";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let due = sqlx::query_scalar(sql!(
            "SELECT id FROM orders WHERE status = 'paid' AND refund_at <= now() ORDER BY refund_at LIMIT 256"
        ));
        let lapse = |id| Command {
            target: Target::Order(id),
            action: Action::Lapse,
            actor: None,
            shop: None,
        };
        let commands: Vec<_> =
            timely(due.fetch_all(&self.0.db)).await?.into_iter().map(lapse).collect();
        if commands.is_empty() {
            return Ok(Progress::Idle);
        }
        let made =
            settle(&self.0, &commands, Company::Batch).await?.0.into_iter().flatten().count();
        Ok(if made == 256 { Progress::Busy } else { Progress::Idle })
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

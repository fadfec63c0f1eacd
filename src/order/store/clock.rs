//! The payment clock, which stops while no payment can be recorded.
//!
//! Every instance that takes payments notes the time in Postgres, twice a second. One that finds an old
//! time there gives each unpaid order what it had left, and only then lets the clock run on. Until
//! then nothing expires. Repeating that is safe, since it only gives back the time that has gone by since.

use std::time::Duration;

use super::{Command, IfLocked, batch};
use crate::domain::step::Request;
use crate::domain::{OrderId, Time};
use crate::gate::Stores;
use crate::infra::postgres::Tx;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

/// A shorter one is a busy moment, and no outage.
const SILENCE: &str = "interval '2 seconds'";
const RUNS: &str = const_format::formatcp!("ran_until > now() - {SILENCE}");
const BATCH: usize = 2000;

#[derive(Clone)]
pub struct PaymentClock {
    stores: Stores,
    at_least_seconds: i64,
    /// While orders are being extended: when that began, and the deadline that it has got to.
    pass: Option<(Time, Time)>,
}

impl PaymentClock {
    pub fn new(stores: Stores, at_least_seconds: i64) -> Self {
        Self { stores, at_least_seconds, pass: None }
    }

    /// For a Postgres that has been away, however briefly.
    pub async fn stop(tx: &mut Tx) -> Result<(), Fault> {
        let update = sqlx::query(sql!(
            "UPDATE payment_clock SET ran_until = now() - {SILENCE} WHERE {RUNS}"
        ));
        Ok(update.execute(tx).await.map(drop)?)
    }

    async fn extend_some(&mut self, pass: Option<(Time, Time)>) -> Result<Progress, Fault> {
        let mut tx = self.stores.db.begin().await?;
        let lock = sqlx::query_as(sql!(
            "SELECT ran_until, now()::timestamptz(3) FROM payment_clock WHERE NOT {RUNS} FOR UPDATE"
        ));
        let Some((stopped, now)): Option<(Time, Time)> = lock.fetch_optional(&mut tx).await? else {
            return Ok(Progress::Idle);
        };
        let (began, from) = pass.unwrap_or((now, stopped));
        let unpaid = sqlx::query_as(sql!(
            "SELECT id, pay_by FROM orders WHERE status = 'unpaid' AND pay_by > $1 AND pay_by >= $2
                 AND updated_at + interval '0' < $3
             ORDER BY pay_by LIMIT {BATCH}"
        ));
        let unpaid: Vec<(OrderId, Time)> =
            unpaid.bind(stopped).bind(from).bind(began).fetch_all(&mut tx).await?;
        let next = unpaid.get(BATCH - 1).map(|(_, deadline)| (began, *deadline));
        if next.is_none() {
            sqlx::query(sql!("UPDATE payment_clock SET ran_until = clock_timestamp()"))
                .execute(&mut tx)
                .await?;
        }
        let extend = Request::Extend { stopped, at_least_seconds: self.at_least_seconds };
        let commands =
            Vec::from_iter(unpaid.iter().map(|(id, _)| Command::new(*id, extend.clone())));
        batch::commit(&self.stores, tx, &commands, IfLocked::Wait).await?.1.await?;
        if !commands.is_empty() {
            tracing::warn!(%stopped, orders = commands.len(), "no payment could be recorded, so deadlines move");
        }
        self.pass = next;
        Ok(if next.is_some() { Progress::Busy } else { Progress::Idle })
    }
}

impl Worker for PaymentClock {
    const STEP: &str = "clock";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        // After any fault, all orders need extending again.
        let pass = self.pass.take();
        let tick = sqlx::raw_sql(sql!("UPDATE payment_clock SET ran_until = now() WHERE {RUNS}"));
        if tick.execute(&self.stores.db).await?.rows_affected() == 0 {
            return self.extend_some(pass).await;
        }
        Ok(Progress::Idle)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

//! One instance at a time checks Postgres. Every step can be repeated, so another can take over.

use std::time::Duration;

use crate::gate::Gates;
use crate::infra::postgres::{Db, Tx};
use crate::infra::{Fault, sql, unique_name};
use crate::order::pipeline::Recorder;

/// An import or an erasure may have taken as long the first time.
const PATIENCE: Duration = Duration::from_secs(125);

pub struct Shift<'a> {
    pub db: &'a Db,
    name: String,
    /// What was learnt in one life of Postgres says nothing of the next.
    life: String,
}

impl<'a> Shift<'a> {
    /// Fails with [`Fault::Locked`] if another instance has the shift, or the check is over.
    pub async fn take(db: &'a Db) -> Result<Self, Fault> {
        let life = sqlx::query_scalar(sql!("SELECT postgres_life()")).fetch_one(db).await?;
        let shift = Self { db, name: unique_name(), life };
        shift.begin().await?.commit().await.map(|()| shift)
    }

    /// For work that may take longer than a shift, and begins no transaction.
    pub async fn kept_during<T>(
        &self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let renew = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.begin().await?.commit().await?;
            }
        };
        // Both go on, since each may have the one connection that the other waits for.
        tokio::select! {
            outcome = work => outcome,
            lost = renew => lost,
        }
    }

    /// Spares the next try, this instance's own included, the wait for the shift to run out.
    pub async fn give_up(self) {
        let update =
            sql!("UPDATE rollback_check SET checker_until = '-infinity' WHERE checker = $1");
        let _ = sqlx::query(update).bind(self.name).execute(self.db).await;
    }
}

impl Recorder for Shift<'_> {
    /// Begins a transaction that makes the shift last longer, and fails if it has been lost.
    async fn begin(&self) -> Result<Tx, Fault> {
        let claim = sqlx::query(sql!(
            "UPDATE rollback_check SET checker = $1, checker_until = now() + interval '3 seconds'
             WHERE postgres_life() = $2 AND compared_life IS DISTINCT FROM $2 AND (
                 checker = $1 OR checker_until NOT BETWEEN now() AND now() + interval '10 seconds'
             )"
        ));
        let mut tx =
            self.db.begin_with("BEGIN; SET LOCAL statement_timeout = '2min'", PATIENCE).await?;
        let claim = claim.bind(&self.name).bind(&self.life).execute(&mut tx).await?;
        if claim.rows_affected() == 1 { Ok(tx) } else { Err(Fault::Locked) }
    }

    fn gates(&self) -> Option<&Gates> {
        None
    }
}

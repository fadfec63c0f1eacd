//! One instance at a time checks Postgres. Every step can be repeated, so another can take over.

use std::time::Duration;

use sqlx::{PgPool, PgTransaction};

use crate::infra::postgres::timely;
use crate::infra::{Fault, sql, unique_name};

pub struct Turn<'a> {
    db: &'a PgPool,
    name: String,
    /// What was learnt in one life of Postgres says nothing of the next.
    pub life: String,
}

impl<'a> Turn<'a> {
    /// Fails with [`Fault::Locked`] if another instance has the turn, or the check is over.
    pub async fn take(db: &'a PgPool) -> Result<Self, Fault> {
        let life = timely(sqlx::query_scalar(sql!("SELECT postgres_life()")).fetch_one(db)).await?;
        let turn = Self { db, name: unique_name(), life };
        timely(turn.begin().await?.commit()).await.map(|()| turn)
    }

    /// Begins a transaction that makes the turn last longer, and fails if it has been lost.
    pub async fn begin(&self) -> Result<PgTransaction<'static>, Fault> {
        let claim = sqlx::query(sql!(
            "UPDATE rollback_check SET checker = $1, checker_until = now() + interval '3 seconds'
             WHERE postgres_life() = $2 AND checked_life IS DISTINCT FROM $2 AND (
                 checker = $1 OR checker_until NOT BETWEEN now() AND now() + interval '10 seconds'
             )"
        ));
        timely(async {
            let mut transaction = self.db.begin().await?;
            let claim = claim.bind(&self.name).bind(&self.life).execute(&mut *transaction);
            if claim.await?.rows_affected() == 1 { Ok(transaction) } else { Err(Fault::Locked) }
        })
        .await
    }

    /// Spares the next try, this instance's own included, the wait for the turn to run out.
    /// For work that may take longer than a turn, and begins no transaction.
    pub async fn kept_during<T>(
        &self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(outcome) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
                return outcome;
            }
            timely(self.begin().await?.commit()).await?;
        }
    }

    pub async fn give_up(self) {
        let update =
            sql!("UPDATE rollback_check SET checker_until = '-infinity' WHERE checker = $1");
        let _ = timely(sqlx::query(update).bind(self.name).execute(self.db)).await;
    }
}

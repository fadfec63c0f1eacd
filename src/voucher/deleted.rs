//! The ids of deleted vouchers, which each instance keeps. A Redis that has gone back in time has their
//! gates again, and would sell by them until that is noticed.

use std::collections::HashSet;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use sqlx::Row;

use crate::domain::VoucherId;
use crate::infra::postgres::Db;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

#[derive(Clone)]
pub struct Deleted {
    db: Db,
    ids: Arc<RwLock<HashSet<VoucherId>>>,
}

impl Deleted {
    pub fn new(db: Db) -> Self {
        Self { db, ids: Arc::default() }
    }

    pub fn contains(&self, id: VoucherId) -> bool {
        self.ids.read().unwrap_or_else(PoisonError::into_inner).contains(&id)
    }
}

impl Worker for Deleted {
    const STEP: &str = "deletions";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        const DELETED: &str = "voucher_history WHERE what = 'deleted'";
        let count = sqlx::raw_sql(sql!("SELECT count(*) FROM {DELETED}")).fetch_one(&self.db);
        let count: i64 = count.await?.try_get(0)?;
        if count != self.ids.read().unwrap_or_else(PoisonError::into_inner).len() as i64 {
            let ids =
                sqlx::query_scalar(sql!("SELECT voucher_id FROM {DELETED}")).fetch_all(&self.db);
            let ids: HashSet<VoucherId> = ids.await?.into_iter().collect();
            *self.ids.write().unwrap_or_else(PoisonError::into_inner) = ids;
        }
        Ok(Progress::Idle)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

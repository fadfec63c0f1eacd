//! Finds vouchers in Postgres, and keeps requests for made-up ones away from it.
//!
//! Ids come from a sequence, which jumps only while Postgres is not in use. That splits them in three:
//!
//! - old ones, which either exist or never will: a Bloom filter knows, and its mistakes are
//!   remembered for a while;
//! - recent ones and the next million, which Postgres is asked about in shared queries;
//! - those far ahead, which cannot have been issued in the second since it was last asked.
//!
//! Random ids, which hidden vouchers have, are asked about as recent ones are.
//!
//! None of this depends on Redis, so no loss of data there can hide a voucher.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastbloom::BloomFilter;
use moka::future::Cache;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::domain::VoucherId;
use crate::infra::batcher::{Batcher, Handler};
use crate::infra::postgres::Db;
use crate::infra::{Fault, Pace, sql};
use crate::sync::rows::{VOUCHER_ROW, VoucherRow};

/// More ids than can be issued while a horizon holds. A campaign's voucher takes up to 16.
const MARGIN: i64 = 1_000_000;
const HORIZON_HOLDS: Duration = Duration::from_secs(1);
const FILTER_LASTS: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct KnownIds {
    old_ids: Arc<OldIds>,
    horizon: VoucherId,
    taken_at: Instant,
}

struct OldIds {
    filter: BloomFilter,
    through: VoucherId,
    read_at: Instant,
}

pub struct Directory {
    finder: Batcher<VoucherFinder>,
    known_ids: watch::Receiver<Option<KnownIds>>,
    false_positives: Cache<VoucherId, ()>,
}

impl Directory {
    pub fn new(db: Db) -> Self {
        let (publish, known_ids) = watch::channel(None);
        let false_positives =
            Cache::builder().max_capacity(10_000).time_to_live(FILTER_LASTS).build();
        let finder = Batcher::spawn(
            VoucherFinder { db, known_ids: publish },
            Pace::new(Duration::from_millis(100)),
        );
        Self { finder, known_ids, false_positives }
    }

    pub(super) async fn find(&self, id: VoucherId) -> Result<Option<VoucherRow>, Fault> {
        let (is_old, may_exist) = match &*self.known_ids.borrow() {
            _ if id.is_random() => (false, true),
            Some(KnownIds { old_ids, .. }) if id <= old_ids.through => {
                (true, old_ids.filter.contains(&id) && !self.false_positives.contains_key(&id))
            }
            Some(known_ids) => {
                (false, id <= known_ids.horizon || known_ids.taken_at.elapsed() > HORIZON_HOLDS)
            }
            None => (false, true),
        };
        if !may_exist {
            return Ok(None);
        }
        let row = self.finder.ask(id).await?;
        if row.is_none() && is_old {
            self.false_positives.insert(id, ()).await;
        }
        Ok(row)
    }
}

struct VoucherFinder {
    db: Db,
    known_ids: watch::Sender<Option<KnownIds>>,
}

impl VoucherFinder {
    async fn refresh_known_ids(&self) -> Result<(), Fault> {
        let last = self.known_ids.borrow().clone();
        if last.as_ref().is_some_and(|last| last.taken_at.elapsed() < HORIZON_HOLDS) {
            return Ok(());
        }
        let old_ids = match last.filter(|last| last.old_ids.read_at.elapsed() < FILTER_LASTS) {
            Some(last) => last.old_ids,
            None => Arc::new(self.read_old_ids().await?),
        };
        let taken_at = Instant::now();
        let highest =
            sqlx::query_scalar(sql!("SELECT last_value FROM vouchers_id_seq")).fetch_one(&self.db);
        let horizon = VoucherId(MARGIN.saturating_add(highest.await?));
        self.known_ids.send_replace(Some(KnownIds { old_ids, horizon, taken_at }));
        Ok(())
    }

    /// No insert lasts a minute, so every id below one of that age is settled.
    async fn read_old_ids(&self) -> Result<OldIds, Fault> {
        let query = sqlx::query_scalar(
            sql!("SELECT id FROM vouchers
             WHERE id <= (SELECT max(id) FROM vouchers WHERE id < $1 AND created_at < now() - interval '1 minute')"),
        );
        let ids: Vec<VoucherId> = query.bind(VoucherId::FIRST_RANDOM).fetch_all(&self.db).await?;
        let mut filter = BloomFilter::with_false_pos(0.001).expected_items(ids.len().max(1));
        filter.insert_all(&ids);
        Ok(OldIds {
            filter,
            through: ids.into_iter().max().unwrap_or_default(),
            read_at: Instant::now(),
        })
    }
}

impl Handler for VoucherFinder {
    type Question = VoucherId;
    type Answer = Option<VoucherRow>;

    const MAX_BATCH: usize = Self::MAX_QUEUED + 1;
    const MAX_QUEUED: usize = 8192;

    async fn answer(&mut self, ids: &[VoucherId]) -> Result<Vec<Option<VoucherRow>>, Fault> {
        let query = sqlx::query_as(sql!("SELECT {VOUCHER_ROW} FROM vouchers WHERE id = ANY($1)"));
        let rows: Vec<VoucherRow> = query.bind(ids).fetch_all(&self.db).await?;
        let rows: HashMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
        if ids.iter().any(|id| !rows.contains_key(id)) {
            self.refresh_known_ids().await?;
        }
        Ok(ids.iter().map(|id| rows.get(id).cloned()).collect())
    }
}

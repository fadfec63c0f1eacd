//! Vouchers as anyone may read them: terms from Postgres, and what remains from Redis. Readers who
//! ask at the same moment share one read, and its result for a fraction of a second.

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use moka::future::Cache;

use super::directory::Directory;
use super::gate::{self, State};
use super::{Row, card, with_columns};
use crate::domain::{Label, Page, Paging, Shard, Voucher, VoucherId};
use crate::infra::postgres::timely;
use crate::infra::{Fault, Server, Stores};

const CACHE_BYTES: u64 = 4 << 20;

/// Why a voucher may have no gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unknown,
    Archived,
    Active,
}

type Listing = (Option<Label>, Paging<VoucherId>);

#[derive(Clone)]
pub struct Catalog {
    stores: Stores,
    directory: Arc<Directory>,
    vouchers: Cache<VoucherId, Arc<Voucher>>,
    pages: Cache<Listing, Arc<Page<Voucher>>>,
}

impl Catalog {
    pub fn new(stores: Stores) -> Self {
        Self {
            directory: Arc::new(Directory::new(stores.db.clone())),
            vouchers: brief_cache(|voucher: &Arc<Voucher>| bytes(voucher)),
            pages: brief_cache(|page: &Arc<Page<Voucher>>| {
                512 + page.data.iter().map(bytes).sum::<u32>()
            }),
            stores,
        }
    }

    pub async fn get(&self, id: VoucherId) -> Result<Option<Arc<Voucher>>, Fault> {
        // The cache keeps no errors, so absence is made one: the voucher may be about to be created.
        let read = async { self.read(id).await.map_err(Some)?.map(Arc::new).ok_or(None) };
        match self.vouchers.try_get_with(id, Box::pin(read)).await.map_err(Arc::unwrap_or_clone) {
            Ok(voucher) => Ok(Some(voucher)),
            Err(Some(fault)) => Err(fault),
            // A read that this one shared may have begun before the voucher was created.
            Err(None) => Ok(Box::pin(self.read_without_redis(id)).await?.map(Arc::new)),
        }
    }

    /// Past this instance's cache.
    pub async fn read(&self, id: VoucherId) -> Result<Option<Voucher>, Fault> {
        match card::read(&self.stores, &self.directory, id).await {
            Ok(Some(voucher)) => Ok(Some(voucher)),
            Err(fault) if fault.server() != Some(Server::Redis) => Err(fault),
            _ => self.read_without_redis(id).await,
        }
    }

    async fn read_without_redis(&self, id: VoucherId) -> Result<Option<Voucher>, Fault> {
        let show = |row: Row| Voucher::new(id, row.terms, row.taken, chrono::Utc::now());
        Ok(self.directory.find(id).await?.map(show))
    }

    pub async fn list(
        &self,
        shop: Option<Label>,
        paging: Paging<VoucherId>,
    ) -> Result<Arc<Page<Voucher>>, Fault> {
        let read = async {
            let query = sqlx::query_as(with_columns!(
                "SELECT",
                "FROM vouchers WHERE ($1::text IS NULL OR shop_id = $1) AND ($2::bigint IS NULL OR id < $2)
                 ORDER BY id DESC LIMIT $3"
            ));
            let query = query.bind(&shop).bind(paging.starting_after).bind(paging.rows_to_fetch());
            let rows: Vec<Row> = timely(query.fetch_all(&self.stores.db)).await?;
            let shards = join_all(Shard::all().map(|shard| self.show_shard(shard, &rows))).await;
            let mut vouchers: Vec<_> = shards.into_iter().flatten().collect();
            vouchers.sort_by_key(|voucher| std::cmp::Reverse(voucher.id));
            Ok(Arc::new(paging.page(vouchers)))
        };
        self.pages
            .try_get_with((shop.clone(), paging.clone()), Box::pin(read))
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    /// Lets an operator see their own change at once, at least on this instance.
    pub async fn forget(&self, id: VoucherId) {
        self.vouchers.invalidate(&id).await;
        self.pages.invalidate_all();
    }

    pub async fn standing(&self, id: VoucherId) -> Result<Standing, Fault> {
        Ok(match self.directory.find(id).await? {
            None => Standing::Unknown,
            Some(row) if row.archived => Standing::Archived,
            Some(_) => Standing::Active,
        })
    }

    /// Where Redis cannot say what is taken, Postgres's count stands in.
    async fn show_shard(&self, shard: Shard, rows: &[Row]) -> Vec<Voucher> {
        let rows: Vec<_> = rows.iter().filter(|row| row.id.shard() == shard).collect();
        if rows.is_empty() {
            return Vec::new();
        }
        let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
        let (now, gates) = match gate::inspect(&self.stores, shard, &ids).await {
            Ok(inspection) => (inspection.now, inspection.gates),
            Err(_) => (chrono::Utc::now(), Vec::new()),
        };
        let show = |(index, row): (usize, &Row)| {
            let gate = gates.get(index).filter(|gate| gate.state == State::Open);
            Voucher::new(row.id, row.terms.clone(), gate.map_or(row.taken, |gate| gate.taken), now)
        };
        rows.into_iter().enumerate().map(show).collect()
    }
}

fn brief_cache<K, V>(bytes: fn(&V) -> u32) -> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder()
        .max_capacity(CACHE_BYTES)
        .weigher(move |_, value| bytes(value))
        .expire_after(Jitter)
        .build()
}

fn bytes(voucher: &Voucher) -> u32 {
    1024 + voucher.terms.description.as_ref().map_or(0, |text| text.as_str().len() as u32)
}

/// Short enough for an edit to show everywhere within a second, and never the same twice.
struct Jitter;

impl<K, V> moka::Expiry<K, V> for Jitter {
    fn expire_after_create(&self, _: &K, _: &V, _: Instant) -> Option<Duration> {
        Some(Duration::from_millis(rand::random_range(250..500)))
    }

    /// An expired entry that is read again counts as updated.
    fn expire_after_update(
        &self,
        key: &K,
        value: &V,
        at: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, value, at)
    }
}

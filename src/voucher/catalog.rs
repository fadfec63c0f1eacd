//! Vouchers as anyone may read them: terms from Postgres, and what remains from Redis.

use std::sync::Arc;

use futures_util::future::join_all;

use super::deleted::Deleted;
use super::directory::Directory;
use super::{Listing, cache};
use crate::domain::{Page, Shard, Voucher, VoucherId};
use crate::gate::{GateState, Stores};
use crate::infra::postgres::Share;
use crate::infra::recent::Recent;
use crate::infra::{Fault, Server};
use crate::sync::{self, rows::VoucherRow};

/// Why a voucher may have no gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unknown,
    Archived,
    Active,
}

#[derive(Clone)]
pub struct Catalog {
    stores: Arc<Stores>,
    directory: Arc<Directory>,
    vouchers: Recent<VoucherId, Arc<Voucher>>,
    pages: Recent<Listing, Arc<Page<Voucher>>>,
    rebuilds_asked_for: Recent<VoucherId, ()>,
    public_reads: Share,
    pub deleted: Deleted,
}

impl Catalog {
    pub fn new(stores: Stores) -> Self {
        Self {
            directory: Arc::new(Directory::new(stores.db.clone())),
            vouchers: Recent::new(|voucher: &Arc<Voucher>| bytes(voucher)),
            pages: Recent::new(|page: &Arc<Page<Voucher>>| {
                512 + page.data.iter().map(bytes).sum::<u32>()
            }),
            rebuilds_asked_for: Recent::new(|()| 256),
            public_reads: Share::of(&stores.db),
            deleted: Deleted::new(stores.db.clone()),
            stores: Arc::new(stores),
        }
    }

    /// As a buyer may see it.
    pub async fn get(&self, id: VoucherId) -> Result<Option<Arc<Voucher>>, Fault> {
        Ok(self.get_even_a_draft(id).await?.filter(|voucher| !voucher.terms.draft))
    }

    async fn get_even_a_draft(&self, id: VoucherId) -> Result<Option<Arc<Voucher>>, Fault> {
        // The cache keeps no errors, so absence is made one: the voucher may be about to be created.
        let read = || {
            let catalog = self.clone();
            async move { catalog.read(id).await.map_err(Some)?.map(Arc::new).ok_or(None) }
        };
        match self.vouchers.get(id, read).await {
            Ok(voucher) => Ok(Some(voucher)),
            Err(Some(fault)) => Err(fault),
            // A read that this one shared may have begun before the voucher was created.
            Err(None) => Ok(Box::pin(self.read_without_redis(id)).await?.map(Arc::new)),
        }
    }

    /// Past this instance's cache.
    pub async fn read(&self, id: VoucherId) -> Result<Option<Voucher>, Fault> {
        if self.deleted.contains(id) {
            return Ok(None);
        }
        match cache::read(&self.stores, &self.directory, id).await {
            Ok(Some(voucher)) => Ok(Some(voucher)),
            Err(fault) if fault.server() != Some(Server::Redis) => Err(fault),
            _ => self.read_without_redis(id).await,
        }
    }

    async fn read_without_redis(&self, id: VoucherId) -> Result<Option<Voucher>, Fault> {
        let show = |row: VoucherRow| {
            let taken = row.taken;
            row.show(taken, chrono::Utc::now())
        };
        Ok(self.directory.find(id).await?.map(show))
    }

    pub async fn list(&self, listing: Listing) -> Result<Arc<Page<Voucher>>, Fault> {
        let read = || {
            let (catalog, listing) = (self.clone(), listing.clone());
            async move { catalog.public_reads.run(catalog.read_page(&listing)).await.map(Arc::new) }
        };
        self.pages.get(listing.clone(), read).await
    }

    /// Past this instance's cache.
    pub async fn read_page(&self, listing: &Listing) -> Result<Page<Voucher>, Fault> {
        let rows = listing.rows(&self.stores.db).await?;
        let shards = join_all(Shard::all().map(|shard| self.show_shard(shard, &rows))).await;
        let mut vouchers: Vec<_> = shards.into_iter().flatten().collect();
        vouchers.sort_by_key(|voucher| rows.iter().position(|row| row.id == voucher.id));
        Ok(listing.paging.page(vouchers))
    }

    /// Lets an operator see their own change at once, at least on this instance.
    pub fn forget(&self) {
        self.vouchers.clear();
        self.pages.clear();
    }

    /// For a voucher that was found without a gate. If it is still on sale, its buyers should not
    /// wait for the background check to come round to it.
    pub async fn standing(&self, id: VoucherId) -> Result<Standing, Fault> {
        let Some(row) = self.directory.find(id).await? else { return Ok(Standing::Unknown) };
        if row.terms.draft {
            return Ok(Standing::Unknown);
        }
        if row.archived {
            return Ok(Standing::Archived);
        }
        if row.terms.sale_end().is_none_or(|end| end > chrono::Utc::now()) {
            let stores = self.stores.clone();
            let ask = || async move {
                sync::close_if_missing(&stores, id.into()).await?;
                let Some(campaign) = row.terms.campaign_id else { return Ok(()) };
                sync::close_if_missing(&stores, campaign.into()).await
            };
            self.rebuilds_asked_for.get(id, ask).await?;
        }
        Ok(Standing::Active)
    }

    /// Where Redis cannot say what is taken, Postgres's count stands in.
    async fn show_shard(&self, shard: Shard, rows: &[VoucherRow]) -> Vec<Voucher> {
        let rows: Vec<_> = rows.iter().filter(|row| row.id.shard() == shard).collect();
        if rows.is_empty() {
            return Vec::new();
        }
        let ids: Vec<_> = rows.iter().map(|row| row.id.into()).collect();
        let (now, gates) = match self.stores.gates.inspect(shard, &ids).await {
            Ok(inspection) => (inspection.now, inspection.gates),
            Err(_) => (chrono::Utc::now(), Vec::new()),
        };
        let show = |(index, row): (usize, &VoucherRow)| {
            let gate = gates.get(index).filter(|gate| gate.state == GateState::Open);
            row.clone().show(gate.map_or(row.taken, |gate| gate.taken), now)
        };
        rows.into_iter().enumerate().map(show).collect()
    }
}

fn bytes(voucher: &Voucher) -> u32 {
    512 + 2 * serde_json::json!(voucher).to_string().len() as u32
}

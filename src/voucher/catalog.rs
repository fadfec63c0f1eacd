//! Vouchers as anyone may read them: terms from Postgres, and what remains from Redis.

use futures_util::future::join_all;

use super::gate::{self, State};
use super::{Row, with_columns};
use crate::domain::{Label, Page, Paging, Shard, Voucher, VoucherId};
use crate::infra::postgres::timely;
use crate::infra::{Fault, Stores};

/// Why a voucher may have no gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unknown,
    Archived,
    Active,
}

#[derive(Clone)]
pub struct Catalog {
    stores: Stores,
}

impl Catalog {
    pub fn new(stores: Stores) -> Self {
        Self { stores }
    }

    pub async fn get(&self, id: VoucherId) -> Result<Option<Voucher>, Fault> {
        Ok(self.show(Vec::from_iter(self.row(id).await?)).await.pop())
    }

    pub async fn list(
        &self,
        shop: Option<Label>,
        paging: Paging<VoucherId>,
    ) -> Result<Page<Voucher>, Fault> {
        let query = sqlx::query_as(with_columns!(
            "SELECT",
            "FROM vouchers WHERE ($1::text IS NULL OR shop_id = $1) AND ($2::bigint IS NULL OR id < $2)
             ORDER BY id DESC LIMIT $3"
        ));
        let query = query.bind(shop).bind(paging.starting_after).bind(paging.rows_to_fetch());
        Ok(paging.page(self.show(timely(query.fetch_all(&self.stores.db)).await?).await))
    }

    pub async fn standing(&self, id: VoucherId) -> Result<Standing, Fault> {
        Ok(match self.row(id).await? {
            None => Standing::Unknown,
            Some(row) if row.archived => Standing::Archived,
            Some(_) => Standing::Active,
        })
    }

    async fn row(&self, id: VoucherId) -> Result<Option<Row>, Fault> {
        let query = sqlx::query_as(with_columns!("SELECT", "FROM vouchers WHERE id = $1"));
        timely(query.bind(id).fetch_optional(&self.stores.db)).await
    }

    /// Where Redis cannot say what is taken, Postgres's count stands in.
    async fn show(&self, rows: Vec<Row>) -> Vec<Voucher> {
        let shards = Shard::all().map(|shard| self.show_shard(shard, &rows));
        let mut vouchers: Vec<_> = join_all(shards).await.into_iter().flatten().collect();
        vouchers.sort_by_key(|voucher| std::cmp::Reverse(voucher.id));
        vouchers
    }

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

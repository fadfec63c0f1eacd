//! Reading draws. A crowd asks for its places at once, so each instance keeps the rankings in memory,
//! and shares whatever else it reads.

use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;

use super::draw::receipts;
use crate::domain::draw::{self, Draw, DrawStatus, Ranking};
use crate::domain::{Receipt, Time, VoucherId};
use crate::gate::Stores;
use crate::infra::postgres::Db;
use crate::infra::recent::Recent;
use crate::infra::{Fault, sql};

/// At 32 bytes for each, if somebody downloads the list.
const RECEIPTS_IN_MEMORY: u64 = 3_000_000;

#[derive(Clone)]
pub struct Draws {
    stores: Arc<Stores>,
    draws: Recent<VoucherId, Option<Arc<Draw>>>,
    rankings: Cache<VoucherId, Arc<Ranking>>,
    leavers: Recent<VoucherId, Arc<[i64]>>,
}

/// As Postgres has it. `None` if the voucher has no line.
pub async fn read_draw(db: &Db, id: VoucherId) -> Result<Option<Draw>, Fault> {
    type Row = (String, bool, i64, i64, Option<String>, Option<i64>, Option<Time>);
    let query = sqlx::query_as(sql!(
        "SELECT line_secret('randomness', voucher_id), is_sealed, last_late, served_through, list_hash, size, drawn_at
         FROM lines LEFT JOIN draws USING (voucher_id) WHERE voucher_id = $1"
    ));
    let row: Option<Row> = query.bind(id).fetch_optional(db).await?;
    Ok(row.map(
        |(randomness, is_sealed, late_entries, served_through, list_hash, entries, drawn_at)| {
            Draw {
                voucher_id: id,
                status: match (is_sealed, drawn_at) {
                    (_, Some(_)) => DrawStatus::Drawn,
                    (true, None) => DrawStatus::Sealed,
                    (false, None) => DrawStatus::Open,
                },
                commitment: draw::hash(&randomness),
                seed: list_hash.as_ref().map(|list| draw::seed(list, &randomness)),
                randomness: drawn_at.and(Some(randomness)),
                list_hash,
                entries,
                drawn_at,
                waiting: None,
                late_entries,
                served_through,
            }
        },
    ))
}

impl Draws {
    pub fn new(stores: Stores) -> Self {
        let rankings = Cache::builder()
            .max_capacity(RECEIPTS_IN_MEMORY)
            .time_to_idle(Duration::from_secs(300));
        // A new line is the one that is asked for, however often the old ones were.
        let rankings = rankings.eviction_policy(moka::policy::EvictionPolicy::lru());
        Self {
            stores: Arc::new(stores),
            draws: Recent::new(|_| 1024),
            rankings: rankings
                .weigher(|_, ranking: &Arc<Ranking>| 100 + ranking.size() as u32)
                .build(),
            leavers: Recent::new(|ranks: &Arc<[i64]>| 256 + ranks.len() as u32),
        }
    }

    /// It may lag by half a second.
    pub async fn draw(&self, id: VoucherId) -> Result<Option<Arc<Draw>>, Fault> {
        let (stores, rankings) = (self.stores.clone(), self.rankings.clone());
        let read = move || async move {
            let (draw, progress) =
                tokio::join!(read_draw(&stores.db, id), stores.gates.line_progress(id));
            // Only losing both stores' lists at once can change a draw, but then all must go by the new one.
            let (draw, kept) = (draw?, rankings.get(&id).await);
            if kept
                .zip(draw.as_ref().and_then(|draw| draw.list_hash.as_ref()))
                .is_some_and(|(kept, list)| kept.list_hash != *list)
            {
                rankings.invalidate(&id).await;
            }
            Ok(draw.map(|draw| match progress {
                Ok(Some((waiting, served_through))) => {
                    Arc::new(Draw { waiting: Some(waiting), served_through, ..draw })
                }
                _ => Arc::new(draw),
            }))
        };
        self.draws.get(id, read).await
    }

    /// `None` until the line is drawn, and perhaps half a second longer.
    pub async fn ranking(&self, id: VoucherId) -> Result<Option<Arc<Ranking>>, Fault> {
        if let Some(ranking) = self.rankings.get(&id).await {
            return Ok(Some(ranking));
        }
        match Box::pin(self.draw(id)).await? {
            Some(draw) if draw.status == DrawStatus::Drawn => self.of_drawn(id).await.map(Some),
            _ => Ok(None),
        }
    }

    /// The read goes on if its caller hangs up, since others are waiting for it.
    pub async fn of_drawn(&self, id: VoucherId) -> Result<Arc<Ranking>, Fault> {
        let (rankings, stores) = (self.rankings.clone(), self.stores.clone());
        let read = async move {
            let query = sqlx::query_as(sql!(
                "SELECT ranking, list_hash, line_secret('randomness', voucher_id) FROM draws WHERE voucher_id = $1"
            ));
            let (ranked, list_hash, randomness): (Vec<u8>, String, String) =
                stores.db.unhurried(query.bind(id)).await?;
            Ok::<_, Fault>(Arc::new(Ranking::drawn(receipts(&ranked), list_hash, &randomness)))
        };
        let shared = tokio::spawn(async move { rankings.try_get_with(id, read).await });
        shared.await.map_err(|_| Fault::Overloaded)?.map_err(Arc::unwrap_or_clone)
    }

    /// The ranks of those who have left since the seal, in order.
    pub async fn leavers(
        &self,
        id: VoucherId,
        ranking: &Arc<Ranking>,
    ) -> Result<Arc<[i64]>, Fault> {
        let read = || {
            let (stores, ranking) = (self.stores.clone(), ranking.clone());
            async move {
                let query = sqlx::query_as(sql!(
                    "SELECT receipt, late FROM entries WHERE voucher_id = $1 AND status = 'left' LIMIT 10000"
                ));
                let rows: Vec<(Receipt, i64)> = query.bind(id).fetch_all(&stores.db).await?;
                let mut ranks: Vec<_> = rows
                    .into_iter()
                    .filter_map(|(receipt, late)| ranking.rank(receipt, late))
                    .collect();
                ranks.sort_unstable();
                Ok(ranks.into())
            }
        };
        self.leavers.get(id, read).await
    }
}

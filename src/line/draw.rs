//! Draws each line whose seal has reached Postgres.
//!
//! A draw is durable once its row is, and only then does its randomness show. Repeating it is safe: the
//! list can no longer change and the randomness never does, so every instance comes to the same.

use std::time::{Duration, Instant};

use crate::domain::draw::Ranking;
use crate::domain::{Family, Label, Receipt, VoucherId};
use crate::infra::postgres::{Db, NewEvents};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, METRICS, sql};

pub struct Drawer(pub Db);

pub(super) fn receipts(bytes: &[u8]) -> Vec<Receipt> {
    bytes.as_chunks().0.iter().copied().map(Receipt).collect()
}

pub(super) async fn rank_sealed_list(db: &Db, id: VoucherId) -> Result<Ranking, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT coalesce(string_agg(receipt, ''), ''), line_secret('randomness', $1)
         FROM entries WHERE voucher_id = $1 AND late = 0 AND status <> 'withdrawn'"
    ));
    let (list, randomness): (Vec<u8>, String) = db.unhurried(query.bind(id)).await?;
    let draw = move || {
        let all = receipts(&list);
        drop(list);
        Ranking::draw(all, &randomness)
    };
    tokio::task::spawn_blocking(draw).await.map_err(|_| Fault::Overloaded)
}

impl Worker for Drawer {
    const STEP: &str = "draw";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let claim = sqlx::query_scalar(sql!(
            "UPDATE lines SET drawer_until = now() + interval '5 seconds' WHERE voucher_id = (
                 SELECT voucher_id FROM vouchers JOIN lines ON voucher_id = id
                 WHERE line IS NOT NULL AND NOT archived AND is_sealed
                     AND drawer_until NOT BETWEEN now() AND now() + interval '10 seconds'
                     AND NOT EXISTS (SELECT FROM draws WHERE voucher_id = id)
                 LIMIT 1 FOR NO KEY UPDATE OF lines SKIP LOCKED
             ) RETURNING voucher_id"
        ));
        let Some(id): Option<VoucherId> = claim.fetch_optional(&self.0).await? else {
            return Ok(Progress::Idle);
        };
        let began = Instant::now();
        let ranking = rank_sealed_list(&self.0, id).await?;
        let bytes: Vec<u8> = ranking.ranked.iter().flat_map(|receipt| receipt.0).collect();
        // After a rollback, this may be a Postgres that is still waiting for the seal.
        let insert = sqlx::query_scalar(sql!(
            "INSERT INTO draws (voucher_id, size, list_hash, ranking)
             SELECT voucher_id, $2, $3, $4 FROM lines WHERE voucher_id = $1 AND is_sealed ON CONFLICT DO NOTHING
             RETURNING (SELECT shop_id FROM vouchers WHERE id = $1)"
        ));
        let insert = insert.bind(id).bind(ranking.size()).bind(&ranking.list_hash).bind(bytes);
        let (mut tx, mut events) = (self.0.begin().await?, NewEvents::default());
        if let Some::<Option<Label>>(shop) = insert.fetch_optional(&mut tx).await? {
            events.add(Family::Line, "drawn", shop.as_ref(), id.0);
        }
        events.write(&mut tx).await?;
        tx.shrink_buffers();
        tx.commit().await?;
        METRICS.draw_seconds.observe(began.elapsed().as_secs_f64());
        tracing::info!(voucher = %id, entries = ranking.size(), "line drawn");
        Ok(Progress::Busy)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

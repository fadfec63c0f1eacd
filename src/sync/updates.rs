//! The one way from Postgres to Redis: the table `gate_updates`.
//!
//! An update is written in the transaction of its change, and deleted only once Redis has it, so no
//! crash or outage loses one. A worker applies them in order. Applying one twice is safe, so whoever
//! wrote it may hurry it along.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use sqlx::types::Json;

use crate::domain::{Order, Shard};
use crate::gate::{Applied, GateId, Gates, Leased, News, ReturnedUnits, Stores, Update};
use crate::infra::postgres::{Db, Tx};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, rows, sql};

/// Together these keep each script to a few milliseconds.
const ORDERS_AN_UPDATE: usize = 128;
const UPDATES_A_CALL: usize = 32;
const PAGE: usize = 1000;

/// Updates that are in the table, oldest first, each with its id.
#[derive(Default)]
pub struct Pending(Vec<(i64, Json<Update>)>);

/// The updates that put the freed units of these orders back on sale.
pub fn giving_back<'a>(orders: impl IntoIterator<Item = &'a Order>) -> Vec<Update> {
    let mut by_voucher = BTreeMap::<_, Vec<_>>::new();
    for order in orders {
        let (user, tick, keeps) = (order.user_id.clone(), order.id.tick(), order.held());
        let freed = ReturnedUnits {
            user,
            tick,
            status: order.status,
            units: order.quantity - keeps,
            keeps,
        };
        by_voucher.entry((order.voucher_id, order.edition.campaign_id)).or_default().push(freed);
    }
    let mut updates = Vec::new();
    for ((voucher, campaign), orders) in by_voucher {
        let update =
            |orders: &[_]| Update::of(voucher, campaign, News::GiveBack { orders: orders.into() });
        updates.extend(orders.chunks(ORDERS_AN_UPDATE).map(update));
    }
    updates
}

pub async fn write(tx: &mut Tx, updates: Vec<Update>) -> Result<Pending, Fault> {
    if updates.is_empty() {
        return Ok(Pending::default());
    }
    let insert = rows!(
        sqlx::query_scalar,
        "INSERT INTO gate_updates ({COLUMNS}) SELECT * FROM {ROWS} RETURNING id",
        update in updates => {
            kind: text = <&str>::from(&update.news),
            voucher_id: bigint = update.gate.and_then(GateId::voucher),
            units: bigint = match &update.news {
                News::GiveBack { orders } => orders.iter().map(|order| order.units).sum(),
                _ => 0_i64,
            },
            body: jsonb = Json(update),
        }
    );
    let ids: Vec<i64> = insert.fetch_all(tx).await?;
    Ok(Pending(ids.into_iter().zip(updates.into_iter().map(Json)).collect()))
}

/// What came of applying some updates. One shard's fault keeps no other from getting its own.
#[derive(Default)]
struct Delivered {
    ids: Vec<i64>,
    leased: Leased,
    fault: Option<Fault>,
}

impl Pending {
    async fn deliver(&self, gates: &Gates) -> Delivered {
        let to_shard = async |shard| {
            let (ids, updates): (Vec<i64>, Vec<_>) = self
                .0
                .iter()
                .filter(|(_, update)| update.shard == shard)
                .map(|(id, update)| (id, &update.0))
                .unzip();
            let mut replies = Vec::new();
            for chunk in updates.chunks(UPDATES_A_CALL) {
                match gates.apply(shard, chunk).await {
                    Ok(more) => replies.extend(more),
                    Err(fault) => return (ids, replies, Some(fault)),
                }
            }
            (ids, replies, None)
        };
        let mut all = Delivered::default();
        for (ids, replies, fault) in join_all(Shard::all().map(to_shard)).await {
            all.ids.extend(
                ids.iter()
                    .zip(&replies)
                    .filter(|(_, reply)| **reply != Applied::Waits)
                    .map(|(id, _)| id),
            );
            all.leased.0 |= replies.contains(&Applied::Leased);
            all.fault = all.fault.or(fault);
        }
        all
    }

    /// Applies them ahead of the worker, which still applies them in their place among the others.
    pub async fn hurry(&self, gates: &Gates) -> Result<Leased, Fault> {
        let Delivered { leased, fault, .. } = self.deliver(gates).await;
        fault.map_or(Ok(leased), Err)
    }

    /// Applies them in place of the worker. That is for the oldest in the table, and for those that
    /// change no buyer, whose order does not matter.
    pub async fn finish(&self, Stores { db, gates }: &Stores) -> Result<Leased, Fault> {
        let Delivered { ids, leased, fault } = self.deliver(gates).await;
        if !ids.is_empty() {
            let delete = sqlx::query(sql!(
                "DELETE FROM gate_updates WHERE id = ANY(ARRAY(
                     SELECT id FROM gate_updates WHERE id = ANY($1) FOR UPDATE SKIP LOCKED
                 ))"
            ));
            delete.bind(ids).execute(db).await?;
        }
        fault.map_or(Ok(leased), Err)
    }
}

/// Those that are about a gate's buyers, and that Redis may not have yet.
pub(super) async fn pending_for(db: &Db, gate: GateId) -> Result<Vec<Json<Update>>, Fault> {
    let query = sqlx::query_scalar(sql!(
        "SELECT body FROM gate_updates WHERE kind IN ('give_back', 'erase') AND $1 IN (body ->> 'gate', body ->> 'campaign')"
    ));
    Ok(query.bind(gate.to_string()).fetch_all(db).await?)
}

pub struct Updater {
    stores: Stores,
    /// Updates that have to wait must not hide those behind them.
    after: i64,
}

impl Updater {
    pub fn new(stores: Stores) -> Self {
        Self { stores, after: 0 }
    }
}

impl Worker for Updater {
    const STEP: &str = "updates";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let query = sqlx::query_as(sql!(
            "SELECT id, body FROM gate_updates WHERE id > $1 ORDER BY id LIMIT {PAGE}"
        ));
        let page = Pending(query.bind(self.after).fetch_all(&self.stores.db).await?);
        self.after = page.0.get(PAGE - 1).map_or(0, |(id, _)| *id);
        page.finish(&self.stores).await?;
        Ok(if self.after > 0 { Progress::Busy } else { Progress::Idle })
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

//! Step 4: stores a batch of orders in one fenced transaction.
//!
//! They are durable once it commits. Repeating it is safe, since ids that are already stored are
//! dropped, whatever has become of their orders. Postgres has the last word: an order that its
//! constraints do not allow is stored as `rejected`, and its voucher's gate is rebuilt.

use std::collections::{HashMap, HashSet};

use super::lines::Lines;
use super::message::{Record, Win};
use super::parked::park;
use super::tally::{self, Tallies};
use crate::domain::{OrderId, OrderStatus, Shard, Tick, UserId, VoucherId};
use crate::gate::{Holding, Position};
use crate::infra::postgres::{Db, Tx, column, is_refused_by, refused_data};
use crate::infra::{Fault, METRICS, sql};
use crate::order::store::{self, NewOrder};

/// Far fewer than Postgres stores within a transaction's deadline.
const ORDERS_PER_TRANSACTION: usize = 4000;

pub struct Received<'a> {
    pub raw: &'a [u8],
    pub record: Record,
}

/// Whether Postgres has already said that the orders break their voucher's rules.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Untried,
    Broken,
}

#[derive(Default)]
pub struct Recorded {
    /// The latest of the orders that Postgres now has.
    pub latest: Option<OrderId>,
    pub last_entry: Tick,
    /// That of the first server that stored any.
    pub life: Option<String>,
}

impl Recorded {
    fn add(&mut self, later: Self) {
        (self.latest, self.life) = (self.latest.max(later.latest), self.life.take().or(later.life));
        self.last_entry = self.last_entry.max(later.last_entry);
    }
}

pub async fn record(
    db: &Db,
    shard: Shard,
    token: u64,
    mut records: &[Received<'_>],
) -> Result<Recorded, Fault> {
    let mut all = Recorded::default();
    while !records.is_empty() {
        let mut orders = 0;
        let fills_transaction = |one: &Received<'_>| {
            orders += one.record.size();
            orders >= ORDERS_PER_TRANSACTION
        };
        let length =
            records.iter().position(fills_transaction).map_or(records.len(), |last| last + 1);
        let (batch, rest) = records.split_at(length);
        all.add(match transact(db, shard, token, batch, Fit::Untried).await {
            Err(fault) if refused_data(&fault) => record_singly(db, shard, token, batch).await?,
            done => done?,
        });
        records = rest;
    }
    Ok(all)
}

/// Finds the order that Postgres refuses: by a rule, or for a reason that no check foresaw.
async fn record_singly(
    db: &Db,
    shard: Shard,
    token: u64,
    records: &[Received<'_>],
) -> Result<Recorded, Fault> {
    let mut all = Recorded::default();
    for &Received { raw, ref record } in records {
        for record in record.split() {
            let alone = [Received { raw, record }];
            let mut outcome = transact(db, shard, token, &alone, Fit::Untried).await;
            if outcome.as_ref().is_err_and(|fault| is_refused_by("within_the_rules", fault)) {
                outcome = transact(db, shard, token, &alone, Fit::Broken).await;
            }
            match outcome {
                Err(fault) if refused_data(&fault) => {
                    park(db, shard, raw, &fault.to_string()).await?
                }
                done => all.add(done?),
            }
        }
    }
    Ok(all)
}

async fn transact(
    db: &Db,
    shard: Shard,
    token: u64,
    records: &[Received<'_>],
    fit: Fit,
) -> Result<Recorded, Fault> {
    let vouchers: Vec<_> = records.iter().flat_map(|one| one.record.vouchers()).collect();
    if vouchers.is_empty() {
        return Ok(Recorded::default());
    }
    let mut tx = db.begin_fenced(shard, token).await?;
    let mut tallies = tally::lock(&mut tx, &vouchers).await?;
    let mut known = known_orders(&mut tx, records).await?;

    let mut lines = Lines::read(&mut tx, records.iter().map(|one| &one.record)).await?;

    let mut fresh = Vec::new();
    for one in records {
        let earlier = fresh.len();
        let sifted = sift(&one.record, &mut tallies, &mut known, &mut fresh);
        if let Err(reason) =
            sifted.and_then(|()| lines.apply(&one.record, &fresh[earlier..], &mut tallies))
        {
            park(&mut tx, shard, one.raw, reason).await?;
        }
    }

    METRICS.batch("record", fresh.len());
    let jumps_line = |win: &Win<'_>| {
        tallies.get(&win.of.voucher).is_some_and(|tally| tally.has_line)
            && !lines.has_served(win.id)
    };
    let mut refused: Vec<_> =
        fresh.extract_if(.., |win| fit == Fit::Broken || jumps_line(win)).collect();
    refused.extend(store_live(&mut tx, fresh, &mut tallies).await?);
    refused.iter().for_each(|win| lines.put_back(win.id));
    let last_entry = lines.save(&mut tx, shard).await?;
    if !refused.is_empty() {
        tracing::error!(%shard, orders = refused.len(), "orders rejected: they break a limit");
        insert(&mut tx, &refused, &tallies, |_| OrderStatus::Rejected).await?;
        for win in &refused {
            tallies.entry(win.of.voucher).and_modify(|tally| tally.needs_rebuild = true);
        }
    }
    let life = tally::save(&mut tx, &tallies).await?;
    tx.commit().await?;
    METRICS.rejected_orders.inc_by(refused.len() as u64);
    Ok(Recorded { latest: known.into_keys().max(), last_entry, life })
}

/// Picks out a record's new orders. The error is the reason for parking it.
fn sift<'a>(
    record: &'a Record,
    tallies: &mut Tallies,
    known: &mut HashMap<OrderId, (VoucherId, UserId)>,
    fresh: &mut Vec<Win<'a>>,
) -> Result<(), &'static str> {
    let mut outcome = Ok(());
    for win in record.wins() {
        let tally = tallies.get_mut(&win.of.voucher).ok_or("its voucher does not exist")?;
        if let Some((voucher, user)) = known.get(&win.id) {
            if (*voucher, user) != (tally.id, win.user) {
                tally.needs_rebuild = true;
                outcome = Err("one of its order ids already belongs to another buyer");
            }
            continue;
        }
        tally.note_step(win.of.generation, win.seq, win.quantity);
        known.insert(win.id, (tally.id, win.user.clone()));
        fresh.push(win);
    }
    outcome
}

/// Stores as many as stock and one-each allow, earliest first, and returns the others.
async fn store_live<'a>(
    db: &mut Tx,
    mut waiting: Vec<Win<'a>>,
    tallies: &mut Tallies,
) -> Result<Vec<Win<'a>>, Fault> {
    let status = |win: &Win<'_>| OrderStatus::once_stored(win.of.price);
    let mut refused = Vec::new();
    loop {
        let take_room = |win: &mut Win<'_>| {
            let Some(tally) = tallies.get_mut(&win.of.voucher) else { return false };
            let fits = tally.room >= win.quantity;
            if fits {
                tally.room -= win.quantity;
            } else if tally.has_line {
                // A smaller order behind it would overtake it.
                tally.room = i64::MIN;
            }
            fits
        };
        let fitting: Vec<_> = waiting.extract_if(.., take_room).collect();
        if fitting.is_empty() {
            refused.append(&mut waiting);
            return Ok(refused);
        }
        let inserted = insert(db, &fitting, tallies, status).await?;
        for second_order in fitting.into_iter().filter(|win| !inserted.contains(&win.id)) {
            tallies
                .entry(second_order.of.voucher)
                .and_modify(|tally| tally.room += second_order.quantity);
            refused.push(second_order);
        }
    }
}

async fn known_orders(
    db: &mut Tx,
    records: &[Received<'_>],
) -> Result<HashMap<OrderId, (VoucherId, UserId)>, Fault> {
    let ids: Vec<_> = records.iter().flat_map(|one| one.record.wins()).map(|win| win.id).collect();
    let query =
        sqlx::query_as(sql!("SELECT id, voucher_id, user_id FROM orders WHERE id = ANY($1)"));
    let rows: Vec<(OrderId, VoucherId, UserId)> = query.bind(ids).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(id, voucher, user)| (id, (voucher, user))).collect())
}

async fn insert(
    db: &mut Tx,
    wins: &[Win<'_>],
    tallies: &Tallies,
    status: impl Fn(&Win<'_>) -> OrderStatus,
) -> Result<HashSet<OrderId>, Fault> {
    let orders = column(wins, |win @ &Win { id, seq, user, quantity, of }| NewOrder {
        voucher: of.voucher,
        user,
        holding: Holding { tick: id.tick(), price: of.price, units: quantity },
        currency: of.currency.as_ref(),
        status: status(win),
        position: Position { generation: of.generation, seq },
        pay_within: of.pay_within,
        edition: tallies.get(&of.voucher).and_then(|tally| tally.edition_of(of)),
        campaign_version: of.campaign_version,
    });
    store::insert(db, &orders).await
}

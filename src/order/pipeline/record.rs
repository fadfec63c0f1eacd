//! Step 4: stores a batch of orders in one fenced transaction.
//!
//! They are durable once it commits. Repeating it is safe, since ids that are already stored are
//! dropped, whatever has become of their orders. Postgres has the last word: an order that its
//! constraints do not allow is stored as `rejected`, and its voucher's gate is rebuilt.

use std::collections::{HashMap, HashSet};

use sqlx::{PgConnection, PgPool};

use super::lines::Lines;
use super::message::{Record, Win};
use super::parked::park;
use crate::domain::{OrderId, OrderStatus, Shard, Tick, UserId, VoucherId};
use crate::infra::postgres::{begin_fenced, column, is_refused_by, refused_data, timely};
use crate::infra::{Fault, METRICS, sql};

/// Far fewer than Postgres stores within a transaction's deadline.
const ORDERS_PER_TRANSACTION: usize = 4000;

pub struct Received<'a> {
    pub raw: &'a [u8],
    pub record: Record,
}

#[derive(sqlx::FromRow)]
pub(super) struct Tally {
    id: VoucherId,
    room: i64,
    generation: i64,
    stored_seq: i64,
    extra_sold: i64,
    edition: i64,
    is_in_campaign: bool,
    has_line: bool,
    pub needs_rebuild: bool,
    archived: bool,
}

impl Tally {
    /// Steps arrive in sequence, so any other number means that Redis repeated or lost some.
    pub fn note_step(&mut self, generation: i64, seq: i64, units: i64) {
        let is_current = generation == self.generation;
        self.needs_rebuild |= !is_current || seq != self.stored_seq + 1;
        // Only an old snapshot gives an archived sale a gate.
        self.needs_rebuild |= self.archived;
        if is_current {
            self.stored_seq = self.stored_seq.max(seq);
            self.extra_sold += units - 1;
        }
    }

    pub fn has_had(&self, generation: i64, seq: i64) -> bool {
        (generation, seq) <= (self.generation, self.stored_seq)
    }
}

/// Whether Postgres has already said that the orders break their voucher's rules.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rules {
    Untried,
    Broken,
}

pub(super) type Tallies = HashMap<VoucherId, Tally>;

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
    db: &PgPool,
    shard: Shard,
    token: u64,
    mut lines: &[Received<'_>],
) -> Result<Recorded, Fault> {
    let mut all = Recorded::default();
    while !lines.is_empty() {
        let mut orders = 0;
        let fills_transaction = |line: &Received<'_>| {
            orders += line.record.size();
            orders >= ORDERS_PER_TRANSACTION
        };
        let length = lines.iter().position(fills_transaction).map_or(lines.len(), |last| last + 1);
        let (batch, rest) = lines.split_at(length);
        all.add(match timely(transact(db, shard, token, batch, Rules::Untried)).await {
            Err(fault) if refused_data(&fault) => record_singly(db, shard, token, batch).await?,
            done => done?,
        });
        lines = rest;
    }
    Ok(all)
}

/// Finds the order that Postgres refuses: by a rule, or for a reason that no check foresaw.
async fn record_singly(
    db: &PgPool,
    shard: Shard,
    token: u64,
    lines: &[Received<'_>],
) -> Result<Recorded, Fault> {
    let mut all = Recorded::default();
    for &Received { raw, ref record } in lines {
        for record in record.split() {
            let alone = [Received { raw, record }];
            let mut outcome = timely(transact(db, shard, token, &alone, Rules::Untried)).await;
            if outcome.as_ref().is_err_and(|fault| is_refused_by("within_the_rules", fault)) {
                outcome = timely(transact(db, shard, token, &alone, Rules::Broken)).await;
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
    db: &PgPool,
    shard: Shard,
    token: u64,
    lines: &[Received<'_>],
    rules: Rules,
) -> Result<Recorded, Fault> {
    if lines.iter().all(|line| line.record.vouchers().next().is_none()) {
        return Ok(Recorded::default());
    }
    let mut transaction = begin_fenced(db, shard, token).await?;
    let mut tallies = lock_vouchers(&mut transaction, lines).await?;
    let mut known = known_orders(&mut transaction, lines).await?;

    let mut waiting_lines =
        Lines::read(&mut transaction, lines.iter().map(|line| &line.record)).await?;

    let mut fresh = Vec::new();
    for line in lines {
        let earlier = fresh.len();
        let sifted = sift(&line.record, &mut tallies, &mut known, &mut fresh);
        if let Err(reason) =
            sifted.and_then(|()| waiting_lines.apply(&line.record, &fresh[earlier..], &mut tallies))
        {
            park(&mut *transaction, shard, line.raw, reason).await?;
        }
    }

    METRICS.batch("record", fresh.len());
    let jumps_line = |win: &Win<'_>| {
        tallies.get(&win.of.voucher).is_some_and(|tally| tally.has_line)
            && !waiting_lines.has_served(win.id)
    };
    let mut refused: Vec<_> =
        fresh.extract_if(.., |win| rules == Rules::Broken || jumps_line(win)).collect();
    refused.extend(store_live(&mut transaction, fresh, &mut tallies).await?);
    refused.iter().for_each(|win| waiting_lines.put_back(win.id));
    let last_entry = waiting_lines.save(&mut transaction, shard).await?;
    if !refused.is_empty() {
        tracing::error!(%shard, orders = refused.len(), "orders rejected: they break a limit");
        insert(&mut transaction, &refused, &tallies, |_| OrderStatus::Rejected).await?;
        for win in &refused {
            tallies.entry(win.of.voucher).and_modify(|tally| tally.needs_rebuild = true);
        }
    }
    let life = save(&mut transaction, &tallies).await?;
    transaction.commit().await?;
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
    db: &mut PgConnection,
    mut waiting: Vec<Win<'a>>,
    tallies: &mut Tallies,
) -> Result<Vec<Win<'a>>, Fault> {
    let status = |win: &Win<'_>| {
        if win.of.price.is_free() { OrderStatus::Paid } else { OrderStatus::Unpaid }
    };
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

async fn lock_vouchers(db: &mut PgConnection, lines: &[Received<'_>]) -> Result<Tallies, Fault> {
    let ids: Vec<_> = lines.iter().flat_map(|line| line.record.vouchers()).collect();
    let query = sqlx::query_as(sql!(
        "SELECT id, stock - taken AS room, generation, stored_seq, extra_sold, edition,
             campaign_id IS NOT NULL AS is_in_campaign, line IS NOT NULL AS has_line, needs_rebuild, archived
         FROM vouchers WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE"
    ));
    let tallies: Vec<Tally> = query.bind(ids).fetch_all(db).await?;
    Ok(tallies.into_iter().map(|tally| (tally.id, tally)).collect())
}

async fn known_orders(
    db: &mut PgConnection,
    lines: &[Received<'_>],
) -> Result<HashMap<OrderId, (VoucherId, UserId)>, Fault> {
    let ids: Vec<_> = lines.iter().flat_map(|line| line.record.wins()).map(|win| win.id).collect();
    let query =
        sqlx::query_as(sql!("SELECT id, voucher_id, user_id FROM orders WHERE id = ANY($1)"));
    let rows: Vec<(OrderId, VoucherId, UserId)> = query.bind(ids).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(id, voucher, user)| (id, (voucher, user))).collect())
}

/// The payment period starts now, on Postgres's clock, so that an outage does not use it up.
async fn insert(
    db: &mut PgConnection,
    wins: &[Win<'_>],
    tallies: &Tallies,
    status: impl Fn(&Win<'_>) -> OrderStatus,
) -> Result<HashSet<OrderId>, Fault> {
    // Nearly always the latest. A trigger finds it for a line that does not name its terms.
    let terms = |win: &Win<'_>| {
        let tally = tallies.get(&win.of.voucher)?;
        let version =
            win.of.version.filter(|_| win.of.campaign_version.is_some() == tally.is_in_campaign)?;
        Some((version, (version >= tally.edition).then_some(tally.edition)))
    };
    let query = sqlx::query_scalar(
        sql!("INSERT INTO orders (id, voucher_id, user_id, generation, seq, price, currency, created_at,
             status, redemption_code, updated_at, paid_at, pay_by, quantity, campaign_version, edition)
         SELECT id, voucher, buyer, generation, seq, price, currency, created_at, status,
             CASE status WHEN 'paid' THEN redemption_code((SELECT key FROM code_key), id) END, now(),
             CASE status WHEN 'paid' THEN now() END,
             CASE status WHEN 'unpaid' THEN now() + pay_within * interval '1 second' END,
             quantity, campaign_version,
             coalesce(latest, (SELECT max(edition) FROM editions WHERE voucher_id = voucher AND edition <= version))
         FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[],
             $7::text[], $8::timestamptz[], $9::text[], $10::bigint[], $11::bigint[], $12::bigint[],
             $13::bigint[], $14::bigint[])
             AS win (id, voucher, buyer, generation, seq, price, currency, created_at, status, pay_within,
                 quantity, campaign_version, version, latest)
         ON CONFLICT (user_id, voucher_id) WHERE is_live(status) DO NOTHING
         RETURNING id"),
    );
    let inserted = query
        .bind(column(wins, |win| win.id))
        .bind(column(wins, |win| win.of.voucher))
        .bind(column(wins, |win| win.user.as_str()))
        .bind(column(wins, |win| win.of.generation))
        .bind(column(wins, |win| win.seq))
        .bind(column(wins, |win| win.of.price))
        .bind(column(wins, |win| win.of.currency.as_ref()))
        .bind(column(wins, |win| win.id.tick().time()))
        .bind(column(wins, |win| <&str>::from(status(win))))
        .bind(column(wins, |win| win.of.pay_within))
        .bind(column(wins, |win| win.quantity))
        .bind(column(wins, |win| win.of.campaign_version))
        .bind(column(wins, |win| terms(win).map(|(version, _)| version)))
        .bind(column(wins, |win| terms(win).and_then(|(_, latest)| latest)));
    Ok(inserted.fetch_all(db).await?.into_iter().collect())
}

/// Returns the life of this Postgres.
async fn save(db: &mut PgConnection, tallies: &Tallies) -> Result<Option<String>, Fault> {
    let (ids, seqs, doubts, extras): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = (tallies.values())
        .map(|tally| (tally.id, tally.stored_seq, tally.needs_rebuild, tally.extra_sold))
        .collect();
    let query = sqlx::query_scalar(sql!(
        "UPDATE vouchers
         SET stored_seq = ($2::bigint[])[array_position($1::bigint[], id)],
             needs_rebuild = ($3::boolean[])[array_position($1, id)],
             extra_sold = ($4::bigint[])[array_position($1, id)],
             archived = archived AND NOT $3[array_position($1, id)]
         WHERE id = ANY($1) RETURNING (SELECT postgres_life())"
    ));
    Ok(query.bind(ids).bind(seqs).bind(doubts).bind(extras).fetch_all(db).await?.pop())
}

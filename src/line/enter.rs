//! A buyer enters a line, leaves it, or asks for their place.
//!
//! Redis answers, in the batches that buying uses, and the ranking is in memory. So a crowd that asks
//! again and again costs Postgres nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Draws;
use crate::domain::{
    Claims, Entry, EntryStatus, OrderId, Page, Paging, Receipt, Refusal, UserId, VoucherId, Wish,
};
use crate::gate::{Entrant, LineAction};
use crate::infra::postgres::Db;
use crate::infra::{Fault, METRICS, sql};
use crate::order::Orders;
use crate::order::pipeline::reserve::{Ask, Decision, Papers, Place, Purpose};
use crate::sync::entries::{ENTRY, StoredEntry};
use crate::voucher::{Catalog, Standing};

/// An entry is given without its rank rather than not at all.
const RANK_PATIENCE: Duration = Duration::from_secs(1);
/// Each so many ahead in a line are a second more until it is worth asking again.
const PLACES_A_SECOND: i64 = 200;

pub enum Entering {
    New(Box<Entry>),
    Found(Box<Entry>),
    Refused(Refusal),
    NoSuchEntry,
    NoSuchVoucher,
}

/// Where a buyer's request about a line begins.
pub struct Entrance<'a> {
    pub orders: &'a Orders,
    pub catalog: &'a Catalog,
    pub draws: &'a Draws,
    pub db: &'a Db,
}

impl Entrance<'_> {
    pub async fn enter(
        &self,
        voucher: VoucherId,
        user: UserId,
        wish: Wish,
        claims: Arc<Claims>,
    ) -> Result<Entering, Fault> {
        let ask = Ask {
            voucher,
            user,
            purpose: Purpose::InLine(LineAction::Enter),
            wish,
            papers: Papers::Token(claims),
            trace: None,
        };
        let mut outcome = match self.orders.blocks.contains(&ask.user) {
            true => Ok(Entering::Refused(Refusal::Blocked)),
            false => self.ask(ask.clone()).await,
        };
        if let Ok(Entering::Found(entry)) = &outcome
            && let Some(order) = entry.order_id
            && Box::pin(self.orders.give_back_if_dead(order)).await?
        {
            outcome = Box::pin(self.ask(ask)).await;
        }
        METRICS.entry(match &outcome {
            Ok(Entering::New(_)) => "entered",
            Ok(Entering::Found(_)) => "already_entered",
            Ok(Entering::Refused(refusal)) => refusal.into(),
            Ok(Entering::NoSuchEntry | Entering::NoSuchVoucher) => "no_such_voucher",
            Err(_) => "unavailable",
        });
        outcome
    }

    pub async fn act(
        &self,
        voucher: VoucherId,
        user: &UserId,
        action: LineAction,
    ) -> Result<Entering, Fault> {
        self.ask(Ask::plain(voucher, user.clone(), Purpose::InLine(action))).await
    }

    /// Postgres says which lines a user is in, and each line how far they have come.
    pub async fn all_of(
        &self,
        user: &UserId,
        paging: &Paging<VoucherId>,
    ) -> Result<Page<Entry>, Fault> {
        let query = sqlx::query_scalar(sql!(
            "SELECT DISTINCT voucher_id FROM entries WHERE user_id = $1 AND ($2::bigint IS NULL OR voucher_id < $2)
             ORDER BY voucher_id DESC LIMIT $3"
        ));
        let query = query.bind(user).bind(paging.starting_after).bind(paging.rows_to_fetch());
        let Page { data: lines, has_more } = paging
            .page(self.orders.reads.run(async { Ok(query.fetch_all(self.db).await?) }).await?);
        let mut data = Vec::new();
        for voucher in lines {
            if let Entering::Found(entry) = self.act(voucher, user, LineAction::Look).await? {
                data.push(*entry);
            }
        }
        Ok(Page { data, has_more })
    }

    /// Returns when an entry that waits may have had its turn. Everyone shares the readings.
    pub async fn until_turn(&self, entry: &Entry, deadline: Instant) {
        while Instant::now() < deadline {
            sleep(Duration::from_millis(200).min(deadline - Instant::now())).await;
            let Ok(Some(draw)) = self.draws.draw(entry.voucher_id).await else { continue };
            if entry.rank.map_or(draw.drawn_at.is_some(), |rank| rank <= draw.served_through) {
                return;
            }
        }
    }

    /// For an entry that waits. Those at the front come back soonest, and nobody stays away for much of a
    /// payment period. Each time is drawn at random, so that a crowd does not come back as one.
    pub async fn seconds_to_stay_away(&self, entry: &Entry) -> u64 {
        let others = match entry.ahead {
            Some(ahead) => ahead,
            None => self
                .draws
                .draw(entry.voucher_id)
                .await
                .ok()
                .flatten()
                .and_then(|draw| draw.waiting)
                .unwrap_or(0),
        };
        let voucher = self.catalog.get(entry.voucher_id).await.ok().flatten();
        let period =
            voucher.and_then(|voucher| voucher.terms.pay_within_seconds).unwrap_or(i64::MAX);
        let most = (others / PLACES_A_SECOND).min(period / 10).clamp(1, 30).unsigned_abs();
        rand::random_range(most.div_ceil(2)..=most)
    }

    async fn ask(&self, ask: Ask) -> Result<Entering, Fault> {
        let (voucher, user_id, purpose) = (ask.voucher, ask.user.clone(), ask.purpose);
        let Place { entrant, is_new, line, .. } = match self.orders.ask(ask).await? {
            Decision::InLine(place) => *place,
            Decision::Refused(refusal) => return Ok(Entering::Refused(refusal)),
            Decision::Nothing => return Ok(Entering::NoSuchEntry),
            Decision::Draft => return Ok(Entering::NoSuchVoucher),
            Decision::Backlog => return Err(Fault::Backlog),
            _ => return Box::pin(self.without_gate(voucher, &user_id, purpose)).await,
        };
        let receipt = Receipt::new(&line.salt, entrant.nonce, &user_id);
        let mut entry =
            show(StoredEntry { voucher_id: voucher, user_id, receipt, entrant }, line.has_ended);
        if line.is_sealed {
            let _ = timeout(RANK_PATIENCE, Box::pin(self.rank(&mut entry, &entrant, line.served)))
                .await;
        }
        Ok(if is_new { Entering::New(entry.into()) } else { Entering::Found(entry.into()) })
    }

    async fn rank(&self, entry: &mut Entry, entrant: &Entrant, served: i64) -> Result<(), Fault> {
        // An entry that has had its turn shows that the line is drawn, whatever was last read.
        let ranking = match entrant.status {
            EntryStatus::Withdrawn => None,
            _ if served > 0 => Some(self.draws.of_drawn(entry.voucher_id).await?),
            _ => self.draws.ranking(entry.voucher_id).await?,
        };
        let Some(ranking) = ranking else { return Ok(()) };
        entry.rank = ranking.rank(entry.receipt, entrant.late);
        let Some(rank) = entry.rank.filter(|_| entry.status == EntryStatus::Waiting) else {
            return Ok(());
        };
        let ahead = entry.ahead.insert((rank - 1 - served).max(0));
        let left = self.draws.leavers(entry.voucher_id, &ranking).await?;
        let left_through = |rank| left.partition_point(|left| *left <= rank) as i64;
        *ahead -= (left_through(rank - 1) - left_through(served)).max(0);
        Ok(())
    }

    async fn without_gate(
        &self,
        voucher: VoucherId,
        user: &UserId,
        purpose: Purpose,
    ) -> Result<Entering, Fault> {
        match self.catalog.standing(voucher).await? {
            Standing::Unknown => return Ok(Entering::NoSuchVoucher),
            Standing::Active => return Err(Fault::Rebuilding),
            Standing::Archived => {}
        }
        let query = sqlx::query_as(sql!(
            "SELECT {ENTRY} FROM entries WHERE voucher_id = $1 AND user_id = $2 ORDER BY late + 0 DESC LIMIT 1"
        ));
        let Some(stored): Option<StoredEntry> =
            query.bind(voucher).bind(user).fetch_optional(self.db).await?
        else {
            let is_entering = purpose == Purpose::InLine(LineAction::Enter);
            return Ok(if is_entering {
                Entering::Refused(Refusal::Ended)
            } else {
                Entering::NoSuchEntry
            });
        };
        let (entrant, mut entry) = (stored.entrant, show(stored, true));
        self.rank(&mut entry, &entrant, 0).await?;
        Ok(Entering::Found(entry.into()))
    }
}

fn show(
    StoredEntry { voucher_id, user_id, receipt, entrant }: StoredEntry,
    has_ended: bool,
) -> Entry {
    Entry {
        voucher_id,
        user_id,
        receipt,
        status: match entrant.status {
            EntryStatus::Waiting if has_ended => EntryStatus::Closed,
            EntryStatus::Withdrawn => EntryStatus::Left,
            status => status,
        },
        quantity: entrant.quantity,
        expected_price: entrant.expected_price,
        late: entrant.late > 0,
        rank: None,
        ahead: None,
        order_id: entrant.order.map(|tick| OrderId::new(tick, voucher_id.shard())),
    }
}

/// The entries that were given these orders.
pub async fn served_entries(
    db: &Db,
    draws: &Draws,
    orders: &[OrderId],
) -> Result<HashMap<OrderId, Entry>, Fault> {
    if orders.is_empty() {
        return Ok(HashMap::new());
    }
    let query = sqlx::query_as(sql!(
        "SELECT {ENTRY} FROM entries
         WHERE user_id = ANY(ARRAY(SELECT user_id FROM orders WHERE id = ANY($1))) AND order_id = ANY($1)"
    ));
    let (served, mut found): (Vec<StoredEntry>, _) =
        (query.bind(orders).fetch_all(db).await?, HashMap::new());
    for stored in served {
        let ranking = draws.ranking(stored.voucher_id).await?;
        let rank = ranking.and_then(|ranking| ranking.rank(stored.receipt, stored.entrant.late));
        let entry = Entry { rank, ..show(stored, false) };
        found.extend(entry.order_id.map(|order| (order, entry)));
    }
    Ok(found)
}

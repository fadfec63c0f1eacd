//! Lets an instance refuse the losers of a busy sale without asking Redis.
//!
//! It stays exact, since the gate does not sell during a lease, and whoever may hold an order is sent to
//! Redis. A lease is renewed by letting one buyer through.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use fastbloom::BloomFilter;
use tokio::time::Instant;

use crate::domain::{Refusal, UserId, VoucherId};
use crate::gate::{Answer, LEASE, LEASES_END_WITHIN, OpenSale, Position};

const RENEW_AFTER: Duration = Duration::from_millis(50);
/// With fewer refusals than this in a second, renewing would cost as much as asking.
const BUSY: u32 = 20;
const SECOND: Duration = Duration::from_secs(1);

struct Lease {
    asked_at: Instant,
    refusal: Refusal,
    holders: Arc<BloomFilter>,
    is_being_renewed: AtomicBool,
}

/// Those of one shard.
#[derive(Clone, Default)]
pub struct Leases(Arc<RwLock<HashMap<VoucherId, Lease>>>);

impl Leases {
    /// `None` if Redis has to be asked.
    pub fn refusal(&self, voucher: VoucherId, user: &UserId) -> Option<Refusal> {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let lease = all.get(&voucher)?;
        let age = lease.asked_at.elapsed();
        let renews = || age > RENEW_AFTER && !lease.is_being_renewed.swap(true, Ordering::Relaxed);
        if age >= LEASE || lease.holders.contains(user.as_str()) || renews() {
            return None;
        }
        Some(match lease.refusal {
            Refusal::NotStarted { starts_in_ms } => Refusal::NotStarted {
                starts_in_ms: starts_in_ms.saturating_sub(age.as_millis() as u64),
            },
            ref other => other.clone(),
        })
    }

    fn set(&self, voucher: VoucherId, lease: Option<Lease>) {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|id, old| *id != voucher && old.asked_at.elapsed() < LEASE);
        all.extend(lease.map(|lease| (voucher, lease)));
    }
}

/// One instance's dealings with one gate.
#[derive(Default)]
pub(super) struct Lessee {
    /// When the count began, and how many Redis has refused since.
    refused: Option<(Instant, u32)>,
    /// When the latest lease was asked for, and the holders that came with it.
    held: Option<(Instant, Position, Arc<BloomFilter>)>,
    /// With when it was first seen.
    recall: Option<(String, Instant)>,
}

impl Lessee {
    /// While units keep coming back, each would make buyers wait for a recall. So none is wanted just after one.
    pub fn wants_lease(&self) -> Option<Position> {
        let is_recent = |time: Instant| time.elapsed() < SECOND;
        let is_busy = self.refused.is_some_and(|(since, count)| count >= BUSY && is_recent(since))
            || self.held.as_ref().is_some_and(|(asked_at, ..)| asked_at.elapsed() < 2 * LEASE);
        let was_recalled = self.recall.as_ref().is_some_and(|(_, seen_at)| is_recent(*seen_at));
        (is_busy && !was_recalled)
            .then(|| self.held.as_ref().map(|(_, position, _)| *position).unwrap_or_default())
    }

    pub fn waited_out(&self) -> Option<&str> {
        self.recall
            .as_ref()
            .filter(|_| self.left_to_wait().is_zero())
            .map(|(recall, _)| recall.as_str())
    }

    pub fn left_to_wait(&self) -> Duration {
        self.recall.as_ref().map_or(Duration::ZERO, |(_, seen_at)| {
            LEASES_END_WITHIN.saturating_sub(seen_at.elapsed())
        })
    }

    pub fn learn(
        &mut self,
        voucher: VoucherId,
        sale: &OpenSale,
        asked_at: Instant,
        leases: &Leases,
    ) {
        let refused =
            sale.answers.iter().filter(|answer| refusal_of_all(**answer, sale).is_some()).count()
                as u32;
        let (since, before) =
            self.refused.filter(|(since, _)| since.elapsed() < SECOND).unwrap_or((asked_at, 0));
        self.refused = Some((since, before + refused));
        if let Some(new) = sale
            .recall
            .as_ref()
            .filter(|new| self.recall.as_ref().is_none_or(|(old, _)| old != *new))
        {
            self.recall = Some((new.clone(), Instant::now()));
        }

        let held = self.held.take();
        let Some((grant, refusal)) = sale
            .lease
            .as_ref()
            .and_then(|grant| Some((grant, refusal_of_all(grant.refusal, sale)?)))
        else {
            return held.into_iter().for_each(|_| leases.set(voucher, None));
        };
        let known =
            held.filter(|(_, position, _)| *position == sale.position).map(|(.., holders)| holders);
        let holders = known.unwrap_or_else(|| {
            let mut filter =
                BloomFilter::with_false_pos(0.001).expected_items(grant.holders.len().max(1));
            grant.holders.iter().for_each(|user| _ = filter.insert(user.as_str()));
            Arc::new(filter)
        });
        self.held = Some((asked_at, sale.position, holders.clone()));
        leases.set(
            voucher,
            Some(Lease { asked_at, refusal, holders, is_being_renewed: false.into() }),
        );
    }
}

/// Those that do not depend on who asks, or for what.
fn refusal_of_all(answer: Answer, sale: &OpenSale) -> Option<Refusal> {
    match answer {
        Answer::Ended => Some(Refusal::Ended),
        Answer::Paused => Some(Refusal::Paused),
        Answer::NotStarted => Some(Refusal::NotStarted { starts_in_ms: sale.starts_in_ms }),
        Answer::SoldOut => Some(Refusal::SoldOut),
        _ => None,
    }
}

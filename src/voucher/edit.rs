//! The one writer of vouchers: it creates, changes and deletes them, one or ten thousand at a time.
//!
//! Redis must never offer more than Postgres allows, and only Redis knows the queued orders. So a gate
//! first agrees to whatever narrows its sale. Then one transaction writes the vouchers, their history and
//! their updates, unless a voucher has changed since it was read. If the instance dies in between, the
//! background check has the old terms sent again.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;

use super::write::write;
use super::{branches, campaign};
use crate::domain::{FieldError, Reason, Shard, Terms, VoucherId};
use crate::gate::{Intent, Prepared, Stores};
use crate::infra::postgres::{DEADLINE, Db, column, is_contention, is_refused_by};
use crate::infra::{Fault, sql};
use crate::sync::rows::VoucherRow;
use crate::sync::{self, Pending};

/// Keeps each script to a few milliseconds.
const INTENTS_A_CALL: usize = 100;

pub enum Rejection {
    Invalid(Vec<FieldError>),
    StockBelowTaken {
        taken: i64,
    },
    ExternalIdTaken,
    /// The idempotency key belongs to another request.
    KeyReused,
    /// It has had an order or an entry, so it cannot be deleted.
    InUse,
    /// Its terms are not of any of the versions that the request was made for.
    Changed,
    NoSuchVoucher,
}

/// A voucher is created with nothing before, and deleted with nothing after.
#[derive(Clone, Copy)]
pub(super) struct Edit<'a> {
    pub id: VoucherId,
    pub before: Option<&'a VoucherRow>,
    pub after: Option<&'a Terms>,
    /// For a new one: an idempotency key, and the request that came with it.
    pub repeatable: Option<(&'a str, &'a Value)>,
    /// The one that it makes.
    pub version: i64,
}

pub(super) enum Saved {
    /// With the vouchers that are new or changed, and what Redis has yet to learn.
    Done(Vec<VoucherRow>, Pending),
    Refused(Vec<(VoucherId, Rejection)>),
    /// Another voucher has one of the external ids, or the idempotency key.
    Duplicate,
    /// A voucher is no longer as it was read, or another writer has won a deadlock.
    Overtaken,
}

impl<'a> Edit<'a> {
    pub fn new(id: VoucherId, before: Option<&'a VoucherRow>, after: Option<&'a Terms>) -> Self {
        Self {
            id,
            before,
            after,
            repeatable: None,
            version: before.map_or(1, |old| old.version + 1),
        }
    }

    /// Why not, for an edit that only a voucher with no order and no entry can take.
    fn if_in_use(&self) -> Option<Rejection> {
        let Some(after) = self.after else { return Some(Rejection::InUse) };
        let detail = "can be changed in this way only before the first order or entry";
        let term = self.before?.terms.needs_unused(after)?;
        Some(Rejection::Invalid(vec![Reason::Immutable.because(detail).at(term)]))
    }

    fn intent(&self) -> Option<Intent> {
        let Some(old) = self.before else { return Some(Intent::to_open(self.id)) };
        let stock = self.after.map(|terms| terms.stock).filter(|stock| *stock < old.terms.stock);
        let unused_at = self.if_in_use().map(|_| old.position.seq);
        (!old.archived && stock.or(unused_at).is_some()).then(|| Intent {
            gate: self.id.into(),
            from: Some(old.gate_terms()),
            stock,
            unused_at,
        })
    }

    /// What Postgres has against changing a voucher so.
    pub async fn objection(&self, db: &Db, is_by_a_shop: bool) -> Result<Option<Rejection>, Fault> {
        let Some(old) = self.before else { return Ok(None) };
        if let Some(terms) = self.after.filter(|new| {
            (&new.shop_id, &new.unique_claim) != (&old.terms.shop_id, &old.terms.unique_claim)
        }) && let Some(misfit) = campaign::misfit(db, terms).await?
        {
            return Ok(Some(Rejection::Invalid(vec![misfit])));
        }
        if let Some(terms) = self.after.filter(|new| {
            (&new.shop_id, &new.branch_ids) != (&old.terms.shop_id, &old.terms.branch_ids)
        }) && let Some(misfit) = branches::misfit(db, terms).await?
        {
            return Ok(Some(Rejection::Invalid(vec![misfit])));
        }
        if let Some(grab) = self
            .after
            .filter(|_| is_by_a_shop)
            .and_then(|new| Terms::raises_subsidy(Some(&old.terms), new))
        {
            return Ok(Some(Rejection::Invalid(vec![grab])));
        }
        let is_taken = sqlx::query_scalar(sql!(
            "SELECT EXISTS (SELECT FROM vouchers WHERE external_id = $2 AND shop_id IS NOT DISTINCT FROM $3 AND id <> $1)"
        ));
        let name = |terms: &Terms| (terms.external_id.clone(), terms.shop_id.clone());
        if let Some((external, shop)) = self.after.map(name).filter(|new| *new != name(&old.terms))
            && is_taken.bind(self.id).bind(external).bind(shop).fetch_one(db).await?
        {
            return Ok(Some(Rejection::ExternalIdTaken));
        }
        let is_used = sqlx::query_scalar(sql!(
            "SELECT EXISTS (SELECT FROM orders WHERE voucher_id = $1) OR EXISTS (SELECT FROM entries WHERE voucher_id = $1)"
        ));
        if self.if_in_use().is_some() && is_used.bind(self.id).fetch_one(db).await? {
            return Ok(self.if_in_use());
        }
        let is_too_low = self.after.is_some_and(|terms| terms.stock < old.taken);
        Ok(is_too_low.then_some(Rejection::StockBelowTaken { taken: old.taken }))
    }
}

/// An id for each of these new vouchers, in its campaign's shard. A draft may be published unlisted, so the
/// ids of both must not be found by counting.
pub(super) async fn new_ids(db: &Db, new: &[&Terms]) -> Result<Vec<VoucherId>, Fault> {
    let query = sqlx::query_scalar(sql!(
        "SELECT next_voucher_id(campaign, is_hidden) FROM unnest($1::bigint[], $2::boolean[]) AS new (campaign, is_hidden)"
    ));
    let query = query.bind(column(new, |terms| terms.campaign_id));
    Ok(query.bind(column(new, |terms| terms.unlisted || terms.draft)).fetch_all(db).await?)
}

/// Saves all of the edits, to which Postgres has no objection, or none.
pub(super) async fn save(stores: &Stores, actor: &str, edits: &[Edit<'_>]) -> Result<Saved, Fault> {
    let intents: Vec<_> = edits.iter().filter_map(|edit| Some((edit, edit.intent()?))).collect();
    let patience = DEADLINE + Duration::from_millis(5) * edits.len() as u32;
    let prepare = async |shard| {
        let (own, mut replies) =
            (intents.iter().filter(|(edit, _)| edit.id.shard() == shard), Vec::new());
        for chunk in Vec::from_iter(own).chunks(INTENTS_A_CALL) {
            let prepared =
                stores.gates.prepare(shard, &column(chunk, |(_, intent)| intent), patience).await?;
            replies.extend(chunk.iter().map(|(edit, _)| **edit).zip(prepared));
        }
        Ok::<_, Fault>(replies)
    };
    let shards = join_all(Shard::all().map(prepare)).await;
    let replies: Vec<_> = shards.iter().flatten().flatten().copied().collect();

    let refusal = |(edit, reply): &(Edit<'_>, _)| match *reply {
        Prepared::TooDeep { taken } => Some((edit.id, Rejection::StockBelowTaken { taken })),
        Prepared::InUse => Some((edit.id, edit.if_in_use()?)),
        _ => None,
    };
    let refusals: Vec<_> = replies.iter().filter_map(refusal).collect();
    let any = |wanted| replies.iter().any(|(_, reply)| *reply == wanted);
    let saved = match shards.into_iter().find_map(Result::err) {
        Some(fault) => Err(fault),
        None if !refusals.is_empty() => Ok(Saved::Refused(refusals)),
        None if any(Prepared::NoGate) => Err(Fault::Rebuilding),
        None if any(Prepared::MovedOn) => Ok(Saved::Overtaken),
        None => match write(&stores.db, actor, edits).await {
            Ok(done @ Saved::Done(..)) => return Ok(done),
            Err(fault) if UNIQUE.iter().any(|index| is_refused_by(index, &fault)) => {
                Ok(Saved::Duplicate)
            }
            // A consumer that finds a gate wrong locks its tally and its voucher the other way round.
            Err(fault) if is_contention(&fault) => Ok(Saved::Overtaken),
            other => other,
        },
    };
    // Or buyers would meet what the gates have agreed to until the background check came round.
    let agreed = replies.iter().filter(|(_, reply)| *reply == Prepared::Ready);
    for old in Vec::from_iter(agreed.filter_map(|(edit, _)| edit.before)) {
        sync::reassert(stores, old.id, old.version).await?;
    }
    saved
}

const UNIQUE: [&str; 2] = ["one_voucher_for_each_external_id", "vouchers_idempotency_key_key"];

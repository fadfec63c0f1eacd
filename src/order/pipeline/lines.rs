//! The part of recording that stores entries, in the transaction that stores the orders they were given.
//!
//! Repeating it is safe, since a change applies only if it is later than its entry's last. Postgres has
//! the last word here too: its sealed list never changes, and only an entry that waits, and whose turn
//! has come, gets an order. Wherever Redis thought otherwise, the gate is rebuilt.

use std::collections::HashMap;

use super::message::{LineStep, Record, Win};
use super::tally::{Tallies, Tally};
use crate::domain::{EntryStatus, OrderId, Receipt, UserId, VoucherId};
use crate::gate::Entrant;
use crate::infra::postgres::Tx;
use crate::infra::{Fault, rows, sql};
use crate::sync::entries::{self, ENTRY, StoredEntry};

#[derive(sqlx::FromRow)]
struct LineRow {
    voucher_id: VoucherId,
    salt: String,
    is_sealed: bool,
    last_late: i64,
    served_through: i64,
}

/// An entry as it was before it was served.
struct Unserved {
    entry: StoredEntry,
    after: i64,
}

#[derive(Default)]
pub struct Lines {
    lines: HashMap<VoucherId, LineRow>,
    /// The entries that the batch names, any others of their users that wait, and whether each has changed.
    entries: HashMap<(VoucherId, UserId), Vec<(StoredEntry, bool)>>,
    servings: HashMap<OrderId, Unserved>,
}

impl Lines {
    pub async fn read(db: &mut Tx, records: impl Iterator<Item = &Record>) -> Result<Self, Fault> {
        let (steps, mut all): (Vec<_>, _) =
            (records.flat_map(|record| &record.entries).collect(), Self::default());
        if steps.is_empty() {
            return Ok(all);
        }
        let ids: Vec<_> = steps.iter().map(|step| step.voucher).collect();
        let query = sqlx::query_as(sql!(
            "SELECT voucher_id, line_secret('salt', voucher_id) AS salt, is_sealed, last_late, served_through
             FROM lines WHERE voucher_id = ANY($1)"
        ));
        let lines: Vec<LineRow> = query.bind(&ids).fetch_all(&mut *db).await?;
        all.lines = lines.into_iter().map(|line| (line.voucher_id, line)).collect();

        let (mut users, mut receipts) = (Vec::new(), Vec::new());
        for (step, line) in
            steps.iter().filter_map(|step| Some((step, all.lines.get(&step.voucher)?)))
        {
            users.extend(step.changes.iter().map(|(user, _)| user.as_str()));
            receipts.extend(step.receipts(&line.salt));
        }
        // As a condition, the voucher would tempt the planner to read all of its entries.
        let query = sqlx::query_as(sql!(
            "SELECT {ENTRY} FROM entries WHERE user_id = ANY($1) AND voucher_id + 0 = ANY($2)
                 AND (status = 'waiting' OR receipt || ''::bytea = ANY($3))"
        ));
        let stored: Vec<StoredEntry> =
            query.bind(users).bind(ids).bind(receipts).fetch_all(db).await?;
        for entry in stored {
            all.entries
                .entry((entry.voucher_id, entry.user_id.clone()))
                .or_default()
                .push((entry, false));
        }
        Ok(all)
    }

    /// `fresh` is the record's orders that are not stored yet. The error is the reason for parking it.
    pub fn apply(
        &mut self,
        record: &Record,
        fresh: &[Win<'_>],
        tallies: &mut Tallies,
    ) -> Result<(), &'static str> {
        let Some(step) = &record.entries else { return Ok(()) };
        let (Some(line), Some(tally)) =
            (self.lines.get_mut(&step.voucher), tallies.get_mut(&step.voucher))
        else {
            return Err("its voucher has no line");
        };
        let mut is_news = step.seals && !std::mem::replace(&mut line.is_sealed, true);
        let after = step.served.map_or(i64::MAX, |ranks| ranks.after.into());
        let mut all_had_their_turn = after <= line.served_through;

        for ((user, change), receipt) in step.changes.iter().zip(step.receipts(&line.salt)) {
            let own = self.entries.entry((step.voucher, user.clone())).or_default();
            let known = own.iter().position(|(entry, _)| entry.receipt == receipt);
            let old = known.map(|place| own[place].0.clone());
            if old.as_ref().is_some_and(|old| old.entrant.changed >= change.changed) {
                continue;
            }
            is_news = true;

            let order = change.order.map(|tick| OrderId::new(tick, step.voucher.shard()));
            let has_turn = change.status == EntryStatus::Left
                || step.served.is_none()
                || (after <= line.served_through
                    && order.is_none_or(|id| fresh.iter().any(|win| win.id == id)));
            let waits_already =
                own.iter().any(|(entry, _)| entry.entrant.status == EntryStatus::Waiting);
            let old_entrant = old.as_ref().map(|old| old.entrant);
            let entrant = line.admit(old_entrant, *change, waits_already).filter(|_| has_turn);
            tally.needs_rebuild |= entrant != Some(*change);
            let Some(entrant) = entrant else {
                all_had_their_turn &= has_turn;
                continue;
            };

            let entry =
                StoredEntry { voucher_id: step.voucher, user_id: user.clone(), receipt, entrant };
            self.servings.extend(order.zip(old.map(|entry| Unserved { entry, after })));
            match known {
                Some(place) => own[place] = (entry, true),
                None => own.push((entry, true)),
            }
            end_superseded(own, entrant);
        }

        if let Some(ranks) = step.served.filter(|_| all_had_their_turn) {
            line.served_through = line.served_through.max(ranks.through.into());
        }
        note_step(tally, step, is_news);
        Ok(())
    }

    pub fn has_served(&self, order: OrderId) -> bool {
        self.servings.contains_key(&order)
    }

    /// Its order was refused, so the entry keeps its place.
    pub fn put_back(&mut self, order: OrderId) {
        let Some(Unserved { entry, after }) = self.servings.remove(&order) else { return };
        self.lines
            .entry(entry.voucher_id)
            .and_modify(|line| line.served_through = line.served_through.min(after));
        let own =
            self.entries.get_mut(&(entry.voucher_id, entry.user_id.clone())).into_iter().flatten();
        own.filter(|(own, _)| own.receipt == entry.receipt)
            .for_each(|(own, _)| *own = entry.clone());
    }

    pub fn receipts(&self, step: &LineStep) -> Vec<Receipt> {
        self.lines.get(&step.voucher).map(|line| step.receipts(&line.salt)).unwrap_or_default()
    }

    pub async fn save(self, db: &mut Tx) -> Result<(), Fault> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let changed = self.entries.into_values().flatten().filter(|(_, has_changed)| *has_changed);
        entries::save(db, &Vec::from_iter(changed.map(|(entry, _)| entry))).await?;

        let lines = Vec::from_iter(self.lines.values());
        let update = rows!(
            sqlx::query,
            "UPDATE lines SET is_sealed = sealed, last_late = late, served_through = rank
             FROM {ROWS} WHERE voucher_id = ANY($1) AND voucher_id = id",
            line in lines => {
                id: bigint = line.voucher_id,
                sealed: boolean = line.is_sealed,
                late: bigint = line.last_late,
                rank: bigint = line.served_through,
            }
        );
        Ok(update.execute(db).await.map(drop)?)
    }
}

/// A gap in the journal can take the end of a late entry, which Redis forgets when its user enters again. The
/// repair cannot tell whether that end is still in the outbox, but it would have come before `later`.
fn end_superseded(own: &mut [(StoredEntry, bool)], later: Entrant) {
    for (StoredEntry { entrant, .. }, has_changed) in own {
        if entrant.status == EntryStatus::Waiting && (1..later.late).contains(&entrant.late) {
            (entrant.status, entrant.changed) = (EntryStatus::Left, later.changed);
            *has_changed = true;
        }
    }
}

/// A copy of a step that is stored changes nothing. Any other must be the next in sequence.
fn note_step(tally: &mut Tally, step: &LineStep, is_news: bool) {
    if is_news || !tally.has_had(step.generation, step.seq) {
        tally.note_step(step.generation, step.seq, 0);
    }
}

impl LineRow {
    /// What an entry becomes by a change, if it may change. That is the change itself, unless Redis
    /// has forgotten the seal, a late entry, or what became of this one.
    fn admit(
        &mut self,
        old: Option<Entrant>,
        change: Entrant,
        waits_already: bool,
    ) -> Option<Entrant> {
        use EntryStatus::{Left, Waiting, Withdrawn};
        match (old.map(|old| (old.status, old.late)), change.status) {
            (None | Some((Waiting | Withdrawn, _)), Waiting | Withdrawn)
                if !self.is_sealed && change.late == 0 =>
            {
                Some(change)
            }
            (None | Some((Withdrawn, _)), Waiting) if self.is_sealed && !waits_already => {
                self.last_late += 1;
                Some(Entrant { late: self.last_late, ..change })
            }
            (Some((Waiting, late)), Withdrawn) if self.is_sealed => {
                Some(Entrant { status: Left, late, ..change })
            }
            (Some((Waiting, late)), _) if self.is_sealed => Some(Entrant { late, ..change }),
            _ => None,
        }
    }
}

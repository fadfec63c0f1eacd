//! How far each voucher's orders have come, while a batch of them is recorded.

use std::collections::HashMap;

use super::message::Wins;
use crate::domain::VoucherId;
use crate::infra::postgres::Tx;
use crate::infra::{Fault, rows, sql};

#[derive(sqlx::FromRow)]
pub struct Tally {
    pub id: VoucherId,
    room: i64,
    generation: i64,
    stored_seq: i64,
    units_sold: i64,
    /// The latest.
    edition: i64,
    earlier_editions: Vec<i64>,
    is_in_campaign: bool,
    pub has_line: bool,
    #[sqlx(skip)]
    pub needs_rebuild: bool,
    #[sqlx(skip)]
    has_stepped: bool,
}

pub type Tallies = HashMap<VoucherId, Tally>;

impl Tally {
    /// Steps arrive in sequence, so any other number means that Redis repeated or lost some.
    pub fn note_step(&mut self, generation: i64, seq: i64, units: i64) {
        let is_current = generation == self.generation;
        self.needs_rebuild |= !is_current || seq != self.stored_seq + 1;
        self.has_stepped = true;
        if is_current {
            self.stored_seq = self.stored_seq.max(seq);
            self.units_sold += units;
        }
    }

    /// Tells whether the stock has room for these units.
    pub fn take_room(&mut self, units: i64) -> bool {
        let fits = self.room >= units;
        if fits {
            self.room -= units;
        } else if self.has_line {
            // A smaller order behind it would overtake it.
            self.room = i64::MIN;
        }
        fits
    }

    pub fn has_had(&self, generation: i64, seq: i64) -> bool {
        (generation, seq) <= (self.generation, self.stored_seq)
    }

    /// `None` if the record does not name all of its terms.
    pub fn edition_of(&self, wins: &Wins) -> Option<i64> {
        let version =
            wins.version.filter(|_| wins.campaign_version.is_some() == self.is_in_campaign)?;
        self.earlier_editions
            .iter()
            .chain([&self.edition])
            .copied()
            .filter(|edition| *edition <= version)
            .max()
    }
}

/// The vouchers' own rows are not locked. A generation changes only under the shard's fence, and Redis sells by
/// no terms before they are committed.
pub async fn lock(tx: &mut Tx, ids: &[VoucherId]) -> Result<Tallies, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT id, on_offer - taken AS room, generation, stored_seq, units_sold, edition,
             CASE edition WHEN 0 THEN '{{}}' ELSE ARRAY(SELECT edition FROM editions WHERE voucher_id = id) END AS earlier_editions,
             campaign_id IS NOT NULL AS is_in_campaign, line IS NOT NULL AS has_line
         FROM tallies JOIN vouchers USING (id) WHERE tallies.id = ANY($1) AND vouchers.id = ANY($1)
         ORDER BY id FOR NO KEY UPDATE OF tallies"
    ));
    let tallies: Vec<Tally> = query.bind(ids).fetch_all(tx).await?;
    Ok(tallies.into_iter().map(|tally| (tally.id, tally)).collect())
}

pub async fn save(tx: &mut Tx, tallies: &Tallies) -> Result<(), Fault> {
    let tallies = Vec::from_iter(tallies.values());
    // An archived sale's gate has got further than was known, or is back from an old snapshot. It may have been
    // archived while this batch waited for its tally, so that is read only now.
    let update = rows!(
        sqlx::query_scalar,
        "WITH saved AS (
             UPDATE tallies SET (stored_seq, units_sold) = (seq, sold) FROM {ROWS} WHERE id = ANY($1) AND id = voucher
             RETURNING id, is_wrong, has_stepped
         )
         SELECT id FROM saved WHERE is_wrong OR has_stepped AND (SELECT archived FROM vouchers WHERE vouchers.id = saved.id)",
        tally in tallies => {
            voucher: bigint = tally.id,
            seq: bigint = tally.stored_seq,
            sold: bigint = tally.units_sold,
            is_wrong: boolean = tally.needs_rebuild,
            has_stepped: boolean = tally.has_stepped,
        }
    );
    let wrong: Vec<VoucherId> = update.fetch_all(&mut *tx).await?;
    if !wrong.is_empty() {
        let report =
            sql!("UPDATE vouchers SET needs_rebuild = true, archived = false WHERE id = ANY($1)");
        sqlx::query(report).bind(wrong).execute(tx).await?;
    }
    Ok(())
}

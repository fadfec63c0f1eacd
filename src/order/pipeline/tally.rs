//! How far each voucher's orders have come, while a batch of them is recorded.

use std::collections::HashMap;

use super::message::Wins;
use crate::domain::VoucherId;
use crate::infra::postgres::Tx;
use crate::infra::{Fault, rows, sql};

#[derive(sqlx::FromRow)]
pub struct Tally {
    pub id: VoucherId,
    pub room: i64,
    generation: i64,
    stored_seq: i64,
    units_sold: i64,
    /// The latest.
    edition: i64,
    earlier_editions: Vec<i64>,
    is_in_campaign: bool,
    pub has_line: bool,
    pub needs_rebuild: bool,
    archived: bool,
}

pub type Tallies = HashMap<VoucherId, Tally>;

impl Tally {
    /// Steps arrive in sequence, so any other number means that Redis repeated or lost some.
    pub fn note_step(&mut self, generation: i64, seq: i64, units: i64) {
        let is_current = generation == self.generation;
        self.needs_rebuild |= !is_current || seq != self.stored_seq + 1;
        // An archived sale's gate has got further than was known, or is back from an old snapshot.
        self.needs_rebuild |= self.archived;
        if is_current {
            self.stored_seq = self.stored_seq.max(seq);
            self.units_sold += units;
        }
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

pub async fn lock(tx: &mut Tx, ids: &[VoucherId]) -> Result<Tallies, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT id, stock - taken AS room, generation, stored_seq, units_sold, edition, needs_rebuild, archived,
             CASE edition WHEN 0 THEN '{{}}' ELSE ARRAY(SELECT edition FROM editions WHERE voucher_id = id) END AS earlier_editions,
             campaign_id IS NOT NULL AS is_in_campaign, line IS NOT NULL AS has_line
         FROM vouchers WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE"
    ));
    let tallies: Vec<Tally> = query.bind(ids).fetch_all(tx).await?;
    Ok(tallies.into_iter().map(|tally| (tally.id, tally)).collect())
}

pub async fn save(tx: &mut Tx, tallies: &Tallies) -> Result<(), Fault> {
    let tallies = Vec::from_iter(tallies.values());
    let update = rows!(
        sqlx::query,
        "UPDATE vouchers SET (stored_seq, units_sold, needs_rebuild, archived) = (seq, sold, is_wrong, archived AND NOT is_wrong)
         FROM {ROWS} WHERE id = ANY($1) AND id = voucher",
        tally in tallies => {
            voucher: bigint = tally.id,
            seq: bigint = tally.stored_seq,
            sold: bigint = tally.units_sold,
            is_wrong: boolean = tally.needs_rebuild,
        }
    );
    Ok(update.execute(tx).await.map(drop)?)
}

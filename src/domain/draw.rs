//! The draw. With `h` the lower-case hex SHA-256 of a text, `seed = h(h(list) + randomness)`, and
//! receipts rank by `h(seed + receipt)`, ascending.

use std::sync::OnceLock;

use aws_lc_rs::digest::{Context, SHA256, digest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Receipt, Time, VoucherId};

/// All that anyone needs to check a line's draw, and how far the line has got.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Draw {
    pub voucher_id: VoucherId,
    pub status: DrawStatus,
    /// The hash of `randomness`.
    pub commitment: String,
    /// This and the next four are absent until it is drawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub randomness: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<String>,
    /// How many receipts the sealed list has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub drawn_at: Option<Time>,
    /// How many are in the line now. `null` while Redis cannot say.
    pub waiting: Option<i64>,
    /// How many have joined since the seal.
    pub late_entries: i64,
    /// Nobody up to this rank is still waiting.
    pub served_through: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DrawStatus {
    Open,
    Sealed,
    Drawn,
}

pub fn hash(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

pub fn seed(list_hash: &str, randomness: &str) -> String {
    hash(&format!("{list_hash}{randomness}"))
}

/// Receipts as the published list has them, each followed by a newline.
pub fn as_list(receipts: &[Receipt]) -> Vec<u8> {
    let mut list = Vec::with_capacity(33 * receipts.len());
    for receipt in receipts {
        list.extend(receipt.digits());
        list.push(b'\n');
    }
    list
}

pub struct Ranking {
    pub list_hash: String,
    seed: String,
    /// The first is rank 1.
    pub ranked: Vec<Receipt>,
    listed: OnceLock<Vec<Receipt>>,
}

impl Ranking {
    pub fn draw(mut receipts: Vec<Receipt>, randomness: &str) -> Self {
        receipts.sort_unstable();
        let mut list = Context::new(&SHA256);
        receipts.chunks(4096).for_each(|chunk| list.update(&as_list(chunk)));
        let mut ranking = Self::drawn(Vec::new(), hex::encode(list.finish()), randomness);
        receipts.sort_by_cached_key(|receipt| ranking.key(*receipt));
        ranking.ranked = receipts;
        ranking
    }

    pub fn drawn(ranked: Vec<Receipt>, list_hash: String, randomness: &str) -> Self {
        Self { seed: seed(&list_hash, randomness), list_hash, ranked, listed: OnceLock::new() }
    }

    /// Bytes sort as their hex digits do.
    fn key(&self, receipt: Receipt) -> [u8; 32] {
        let mut text = [0; 96];
        let letters = self.seed.bytes().chain(receipt.digits());
        text.iter_mut().zip(letters).for_each(|(place, letter)| *place = letter);
        digest(&SHA256, &text).as_ref().first_chunk().copied().unwrap_or_default()
    }

    pub fn size(&self) -> i64 {
        self.ranked.len() as i64
    }

    /// `late` is the entry's number among the late ones, or 0.
    pub fn rank(&self, receipt: Receipt, late: i64) -> Option<i64> {
        if late > 0 {
            return Some(self.size() + late);
        }
        let key = self.key(receipt);
        let place = self.ranked.binary_search_by(|other| self.key(*other).cmp(&key));
        place.ok().map(|place| place as i64 + 1)
    }

    /// In byte order.
    pub fn listed(&self) -> &[Receipt] {
        self.listed.get_or_init(|| {
            let mut listed = self.ranked.clone();
            listed.sort_unstable();
            listed
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_draw_is_the_published_formula() {
        let receipts: Vec<_> =
            (0..200_u128).map(|n| Receipt((n * 7919 % 1009).to_le_bytes())).collect();
        let mut texts: Vec<_> = receipts.iter().map(ToString::to_string).collect();
        texts.sort();
        let seed = hash(&(hash(&(texts.join("\n") + "\n")) + "luck"));
        texts.sort_by_key(|receipt| hash(&format!("{seed}{receipt}")));

        let ranking = Ranking::draw(receipts, "luck");
        for (rank, receipt) in (1..).zip(&texts) {
            assert_eq!(ranking.rank(receipt.parse().unwrap(), 0), Some(rank));
        }
        assert_eq!(
            (ranking.rank(Receipt([255; 16]), 0), ranking.rank(Receipt([255; 16]), 2)),
            (None, Some(202))
        );
    }
}

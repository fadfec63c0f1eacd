//! Looks at many gates or shards with plain reads, which cost Redis a tenth of what a script does. They are not
//! of one instant, so nothing is decided by them: they fill lists, and tell where a script should look.

use super::{Gate, GateState, Gates, Position};
use crate::domain::{Shard, Tick, VoucherId};

impl Gates {
    /// Each with its count of holders. `None` for a gate that is not plainly open, or cannot be read now.
    pub async fn glance(&self, vouchers: &[VoucherId]) -> Vec<Option<(Gate, i64)>> {
        const FIELDS: [&str; 11] = [
            "generation",
            "seq",
            "taken",
            "units_sold",
            "last",
            "version",
            "stock",
            "holders",
            "ticket",
            "claim",
            "frozen",
        ];
        let keys = Vec::from_iter(vouchers.iter().map(|id| self.keys.gate(*id)));
        let gates = self.redis.read_each("HMGET", &keys, &FIELDS).await;

        let read = |fields: Option<[Option<String>; 11]>| {
            let [counts @ .., None, None, None] = fields? else { return None };
            let [generation, seq, taken, units_sold, last, version, stock, holders] =
                counts.map(|count| count?.parse().ok());
            let gate = Gate {
                state: GateState::Open,
                position: Position { generation: generation?, seq: seq? },
                taken: taken?,
                units_sold: units_sold?,
                last_order: Tick(last?),
                version: version?,
                stock: stock?,
                is_frozen: false,
                is_changing: false,
            };
            holders.filter(|holders| gate.taken >= *holders).map(|holders| (gate, holders))
        };
        gates.into_iter().map(read).collect()
    }

    pub async fn count_buyers(&self, vouchers: &[VoucherId]) -> Vec<Option<i64>> {
        self.redis
            .read_each(
                "HLEN",
                &Vec::from_iter(vouchers.iter().map(|id| self.keys.buyers(*id))),
                &[],
            )
            .await
    }

    /// All but those whose outbox is known to be empty.
    pub async fn shards_with_items(&self) -> Vec<Shard> {
        let keys = Vec::from_iter(Shard::all().map(|shard| self.keys.outbox(shard)));
        let lengths: Vec<Option<u64>> = self.redis.read_each("XLEN", &keys, &[]).await;
        Shard::all()
            .zip(lengths)
            .filter(|(_, length)| *length != Some(0))
            .map(|(shard, _)| shard)
            .collect()
    }

    /// All but those that are known to have no pause that Postgres lacks.
    pub async fn shards_with_pauses(&self) -> Vec<Shard> {
        let keys = Vec::from_iter(Shard::all().map(|shard| self.keys.counters(shard)));
        let fields: Vec<Option<Vec<String>>> = self.redis.read_each("HKEYS", &keys, &[]).await;
        let has_one = |fields: &Vec<String>| fields.iter().any(|field| field.starts_with("pause:"));
        Shard::all()
            .zip(fields)
            .filter(|(_, fields)| fields.as_ref().is_none_or(has_one))
            .map(|(shard, _)| shard)
            .collect()
    }
}

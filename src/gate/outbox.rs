//! A shard's outbox: taking entries out, putting one back, and learning what has been stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::script::{Done, script};
use super::{Gates, RebuildId};
use crate::domain::{OrderId, Shard, Tick, VoucherId};
use crate::infra::Fault;
use crate::infra::redis::Heard;

script!(RELAY, "relay");
script!(ANNOUNCE, "announce");
script!(FLUSH, "flush");
script!(RESEND, "resend");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryId(String);

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    Send {
        ids: Vec<EntryId>,
        #[serde(skip)]
        message: Vec<u8>,
    },
    Empty,
    NotYourTurn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flush {
    /// Nothing up to the tick is still on its way.
    Through,
    /// A later call will know.
    NotYet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resent {
    Queued,
    QueuedAndClosed,
}

impl Gates {
    /// Deletes the confirmed entries, and takes the next ones. A `turn` of zero gives it up.
    pub async fn relay(
        &self,
        shard: Shard,
        relay: &str,
        turn: Duration,
        confirmed: &[EntryId],
    ) -> Result<Turn, Fault> {
        let args = json!({"relay": relay, "turn_ms": turn.as_millis(), "confirmed": confirmed});
        let call = self.call(&RELAY, shard, &args).outbox().key(self.keys.relay_turn(shard));
        Ok(match call.run_for_bytes(|turn| matches!(turn, Turn::Send { .. })).await? {
            (Turn::Send { ids, .. }, message) => Turn::Send { ids, message },
            (other, _) => other,
        })
    }

    /// Tells every instance that a shard's orders are stored up to the line with these counters.
    pub async fn announce(&self, shard: Shard, last: Tick, issued: u64) -> Result<(), Fault> {
        let (channel, message) = (self.keys.stored_channel(), OrderId::new(last, shard));
        let args = json!({"last": last, "issued": issued, "channel": channel, "message": message});
        self.call(&ANNOUNCE, shard, &args).run::<Done>().await.map(drop)
    }

    /// Passes on, for ever, the last id of each announcement that it does not miss.
    pub async fn listen_for_stored(&self, mut hear: impl FnMut(OrderId)) {
        let (stored, layout) = (self.keys.stored_channel(), self.keys.layout_channel());
        let on_news = |heard| {
            if let Heard::Message(text) = heard
                && let Ok(id) = text.parse()
            {
                hear(id);
            }
        };
        self.redis.listen(&stored, &[layout], on_news).await;
    }

    /// Tells whether every order of a shard up to this tick has been through the queue.
    pub async fn flush(&self, shard: Shard, tick: Tick) -> Result<Flush, Fault> {
        self.call(&FLUSH, shard, &json!({"tick": tick})).outbox().run().await
    }

    /// Queues a line again. `voucher` is the one that it has orders for.
    pub async fn resend(
        &self,
        shard: Shard,
        line: &[u8],
        voucher: Option<VoucherId>,
    ) -> Result<Resent, Fault> {
        #[derive(Serialize)]
        struct Args {
            // cjson's null would count as a voucher.
            #[serde(skip_serializing_if = "Option::is_none")]
            voucher: Option<VoucherId>,
            rebuild: RebuildId,
        }

        let call = self.call(&RESEND, shard, &Args { voucher, rebuild: RebuildId::random() });
        let call = voucher.into_iter().fold(call.outbox(), |call, voucher| call.gate(voucher));
        call.bytes(line).run_replicated(|_| true).await
    }
}

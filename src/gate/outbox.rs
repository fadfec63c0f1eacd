//! A shard's outbox: taking items out, and learning what has been stored.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::script::{Done, script};
use super::{Gates, Span, StreamId};
use crate::domain::{OrderId, Shard, Tick};
use crate::infra::Fault;
use crate::infra::redis::Heard;

script!(RELAY, "outbox/relay");
script!(ARRIVE, "outbox/arrive");
script!(ANNOUNCE, "outbox/announce");
script!(FLUSH, "outbox/flush");

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relaying {
    Send {
        span: Span,
        items: usize,
        #[serde(skip)]
        message: Vec<u8>,
    },
    Empty,
    OffDuty,
}

/// What the outbox says of some messages that are about to be stored.
#[derive(Debug, Deserialize)]
pub struct Arrival {
    /// The places of the spans that have overtaken a lost message. They will come again, behind it.
    #[serde(default)]
    pub early: Vec<usize>,
    through: Option<StreamId>,
}

/// How far a batch of stored records has brought its shard.
#[derive(Clone, Debug, Default)]
pub struct Reached {
    pub last: Tick,
    pub issued: u64,
    pub last_order: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flush {
    /// Nothing up to the tick is still on its way.
    Through,
    /// A later call will know.
    NotYet,
}

impl Gates {
    /// Notes the confirmed items, and takes the next ones. A `duty` of zero ends it.
    pub async fn relay(
        &self,
        shard: Shard,
        relay: &str,
        duty: Duration,
        confirmed: Option<Span>,
    ) -> Result<Relaying, Fault> {
        let args = json!({"relay": relay, "duty_ms": duty.as_millis(), "confirmed": confirmed});
        let call = self.call(&RELAY, shard, &args).outbox().key(self.keys.relay_on_duty(shard));
        Ok(match call.run_for_bytes(|reply| matches!(reply, Relaying::Send { .. })).await? {
            (Relaying::Send { span, items, .. }, message) => {
                Relaying::Send { span, items, message }
            }
            (other, _) => other,
        })
    }

    pub async fn arrive(&self, shard: Shard, spans: &[Span]) -> Result<Arrival, Fault> {
        self.call(&ARRIVE, shard, &json!({"spans": spans})).outbox().run().await
    }

    /// Tells every instance that the messages of an arrival are stored, all but the early ones.
    pub async fn announce(
        &self,
        shard: Shard,
        Arrival { through, .. }: &Arrival,
        Reached { last, issued, last_order }: Reached,
    ) -> Result<(), Fault> {
        let args = json!({
            "through": through, "last": last, "issued": issued, "last_order": last_order,
            "channel": self.keys.stored_channel(), "message": OrderId::new(last, shard),
        });
        self.call(&ANNOUNCE, shard, &args).outbox().run().await.map(|Done::Done| ())
    }

    /// Passes on, for ever, the last id of each announcement that it does not miss.
    pub async fn listen_for_stored(&self, mut hear: impl FnMut(OrderId)) {
        let on_news = |heard| {
            if let Heard::Message(text) = heard
                && let Ok(id) = text.parse()
            {
                hear(id);
            }
        };
        self.redis.listen(&self.keys.stored_channel(), on_news).await;
    }

    /// Tells whether every order of a shard up to this tick has been through the queue.
    pub async fn flush(&self, shard: Shard, tick: Tick) -> Result<Flush, Fault> {
        self.call(&FLUSH, shard, &json!({"tick": tick})).outbox().run().await
    }
}

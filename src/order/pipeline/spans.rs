//! What a traced purchase shows of its way: the script, the queue and the transaction.

use std::cell::LazyCell;
use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanBuilder, SpanKind};

use super::record::Received;
use super::reserve::Ask;
use crate::domain::OrderId;
use crate::infra::traces;

fn call(name: &'static str, system: &'static str, batch: usize) -> SpanBuilder {
    SpanBuilder::from_name(name).with_kind(SpanKind::Client).with_attributes([
        KeyValue::new("db.system.name", system),
        KeyValue::new("db.operation.batch.size", batch as i64),
    ])
}

pub fn reserved(asks: &[Ask], took: Duration) {
    for trace in asks.iter().filter_map(|ask| ask.trace.as_deref()) {
        let now = SystemTime::now();
        traces::add(trace, call("reserve", "redis", asks.len()).with_start_time(now - took), now);
    }
}

/// `began` is when the consumer started to store them.
pub fn stored(batch: &[Received], began: SystemTime) {
    // Most batches have no trace.
    let size = LazyCell::new(|| batch.iter().map(|one| one.record.size()).sum());
    for wins in batch.iter().filter_map(|one| one.record.wins.as_ref()) {
        for (tick, trace) in &wins.traces {
            let order = OrderId::new(*tick, wins.voucher.shard());
            // A tick is on Redis's clock, which may be ahead of this one.
            let queue = SpanBuilder::from_name("queue")
                .with_kind(SpanKind::Consumer)
                .with_start_time(began.min(tick.time().into()))
                .with_attributes([
                    KeyValue::new("messaging.system", "rabbitmq"),
                    KeyValue::new("seckill.order_id", order.to_string()),
                ]);
            traces::add(trace, queue, began);
            let store = call("store", "postgresql", *size).with_start_time(began);
            traces::add(trace, store, SystemTime::now());
        }
    }
}

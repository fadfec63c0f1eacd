use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;

use super::{InjectedFault, PATIENCE, Rig};
use crate::domain::OrderId;
use crate::infra::broker::{Broker, Queue};
use crate::infra::unique_name;
use crate::tools::stack::eventually;
use crate::tools::stack::proxy::Link;

const CANARY: &str = "drill.canary";

pub async fn inject(fault: InjectedFault, rig: &mut Rig) -> anyhow::Result<()> {
    let orders = rig.keys.queue(rig.voucher_on_sale.shard());
    match fault {
        InjectedFault::RabbitmqMemoryAlarm => {
            let queue = open(rig, CANARY).await?;
            set_memory_limit(rig, "0").await?;
            let is_blocked =
                async || queue.publish(b"").await.err().map(drop).context("it still confirms");
            eventually(PATIENCE, is_blocked).await?;
        }
        InjectedFault::RabbitmqDuplicates => {
            let copies = copies_of_stored_orders(rig).await?;
            open(rig, &orders).await?.publish(copies.as_bytes()).await?
        }
        InjectedFault::RabbitmqWipe => {
            open(rig, CANARY).await?.publish(b"").await?;
            set_postgres_links(rig, Link::Cut);
            // A transaction that was under way may still be committed.
            tokio::time::sleep(Duration::from_secs(2)).await;
            eventually(PATIENCE, async || holds_unstored_orders(rig).await).await?;
            rig.stack.rabbitmq.nodes.iter_mut().try_for_each(super::kill)?;
            std::fs::remove_dir_all(&rig.stack.rabbitmq.data)?;
            rig.stack.rabbitmq.start().await?;
            // Any sooner, and consumers would still store the messages that they hold.
            set_postgres_links(rig, Link::Sound);
            ensure!(open(rig, CANARY).await?.purge().await? == 0);
        }
        InjectedFault::RabbitmqDroppingPolicy => {
            let policy = r#"{"max-length": 2, "delivery-limit": 1}"#;
            rig.stack.rabbitmq.control(&["set_policy", "drop", ".*", policy]).await?;
            let queue = open(rig, CANARY).await?;
            let drops = async || {
                for _ in 0..9 {
                    queue.publish(b"").await?;
                }
                (queue.purge().await? < 9).then_some(()).context("it keeps them all")
            };
            eventually(PATIENCE, drops).await?;
            set_postgres_links(rig, Link::Cut);
        }
        _ => {
            let queue = open(rig, &orders).await?;
            for garbage in ["", "{\"format\": 1, \"wins\": ", "\0\n[]"] {
                queue.publish(format!("{garbage}{}", unique_name()).as_bytes()).await?;
            }
        }
    }
    Ok(())
}

pub async fn lift(fault: InjectedFault, rig: &Rig) -> anyhow::Result<()> {
    match fault {
        InjectedFault::RabbitmqMemoryAlarm => set_memory_limit(rig, "0.6").await,
        InjectedFault::RabbitmqDroppingPolicy => {
            set_postgres_links(rig, Link::Sound);
            rig.stack.rabbitmq.control(&["clear_policy", "drop"]).await
        }
        _ => Ok(()),
    }
}

async fn open(rig: &Rig, name: &str) -> anyhow::Result<Queue> {
    let url = rig.stack.rabbitmq.url.parse().map_err(anyhow::Error::msg)?;
    let broker = Broker::new(&url, "seckill drill");
    eventually(PATIENCE, async || Ok(broker.queue(name).await?)).await
}

/// Messages gather in a queue only while they cannot be stored.
fn set_postgres_links(rig: &Rig, link: Link) {
    rig.links.iter().for_each(|links| links.postgres.set(link));
}

/// An entry stays in the outbox until it is stored, and the ledger has the last that RabbitMQ confirmed.
async fn holds_unstored_orders(rig: &Rig) -> anyhow::Result<()> {
    let shard = rig.voucher_on_sale.shard();
    let (ledger, outbox) = (rig.keys.counters(shard), rig.keys.outbox(shard));
    let sent: String = rig.redis.send(&ledger, redis::cmd("HGET").arg(&ledger).arg("sent")).await?;
    let entries: Vec<redis::Value> =
        rig.redis.send(&outbox, redis::cmd("XRANGE").arg(&[&outbox, "-", &sent])).await?;
    ensure!(!entries.is_empty(), "RabbitMQ has no order to lose");
    Ok(())
}

async fn set_memory_limit(rig: &Rig, fraction: &str) -> anyhow::Result<()> {
    rig.stack.rabbitmq.control(&["set_vm_memory_high_watermark", fraction]).await
}

/// Some of these have been cancelled or refunded since, and must not come back to life.
async fn copies_of_stored_orders(rig: &Rig) -> anyhow::Result<String> {
    let query = sqlx::query_as(
        "SELECT id, user_id, generation, seq, price FROM orders WHERE voucher_id = $1 AND seq > 0 ORDER BY id DESC LIMIT 300",
    );
    let voucher = rig.voucher_on_sale;
    let orders: Vec<(OrderId, String, i64, i64, i64)> =
        query.bind(voucher).fetch_all(&mut rig.db().await?).await?;
    ensure!(!orders.is_empty(), "no order is stored yet");
    let entry = |(id, user, generation, seq, price): (OrderId, _, _, _, _)| {
        let wins = json!({"voucher": voucher, "generation": generation, "last_seq": seq, "price": price, "users": [user]});
        json!({"format": 1, "issued": seq, "last": id.tick(), "wins": wins}).to_string()
    };
    Ok(orders.into_iter().map(entry).collect::<Vec<_>>().join("\n"))
}

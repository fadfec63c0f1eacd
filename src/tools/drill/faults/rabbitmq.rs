use anyhow::{Context, ensure};
use serde_json::json;

use super::{InjectedFault, PATIENCE, Rig};
use crate::domain::OrderId;
use crate::infra::broker::Broker;
use crate::infra::unique_name;
use crate::tools::stack::eventually;

pub async fn inject(fault: InjectedFault, rig: &Rig) -> anyhow::Result<()> {
    let broker =
        Broker::new(&rig.stack.rabbitmq.url.parse().map_err(anyhow::Error::msg)?, "seckill drill");
    let orders = rig.keys.queue(rig.voucher_on_sale.shard());
    let name = if fault == InjectedFault::RabbitmqMemoryAlarm { "drill.canary" } else { &orders };
    let queue = eventually(PATIENCE, async || Ok(broker.queue(name).await?)).await?;
    match fault {
        InjectedFault::RabbitmqMemoryAlarm => {
            set_memory_limit(rig, "0").await?;
            eventually(PATIENCE, async || {
                queue.publish(b"").await.err().map(drop).context("it still confirms")
            })
            .await?;
        }
        InjectedFault::RabbitmqDuplicates => {
            queue.publish(copies_of_stored_orders(rig).await?.as_bytes()).await?
        }
        _ => {
            for garbage in ["", "{\"format\": 1, \"wins\": ", "\0\n[]"] {
                queue.publish(format!("{garbage}{}", unique_name()).as_bytes()).await?;
            }
        }
    }
    Ok(())
}

pub async fn set_memory_limit(rig: &Rig, fraction: &str) -> anyhow::Result<()> {
    rig.stack.rabbitmq.control(&["set_vm_memory_high_watermark", fraction]).await
}

/// Some of these have been cancelled or refunded since, and must not come back to life.
async fn copies_of_stored_orders(rig: &Rig) -> anyhow::Result<String> {
    let query = sqlx::query_as(
        "SELECT id, user_id, generation, seq, price FROM orders WHERE voucher_id = $1 ORDER BY id DESC LIMIT 300",
    );
    let voucher = rig.voucher_on_sale;
    let orders: Vec<(OrderId, String, i64, i64, i64)> =
        query.bind(voucher).fetch_all(&rig.db).await?;
    ensure!(!orders.is_empty(), "no order is stored yet");
    let entry = |(id, user, generation, seq, price): (OrderId, _, _, _, _)| {
        let wins = json!({"voucher": voucher, "generation": generation, "last_seq": seq, "price": price, "users": [user]});
        json!({"format": 1, "issued": seq, "last": id.tick(), "wins": wins}).to_string()
    };
    Ok(orders.into_iter().map(entry).collect::<Vec<_>>().join("\n"))
}

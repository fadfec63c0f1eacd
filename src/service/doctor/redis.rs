use std::collections::HashMap;

use futures_util::future::try_join_all;
use redis::InfoDict;

use super::{Examination, Gravity};
use crate::domain::Shard;
use crate::gate::Gates;
use crate::infra::redis::Node;

const OLDEST_REDIS: u32 = 7;
const NEARLY_FULL: f64 = 0.8;
const TOO_FEW_REPLICAS: &str = "it has fewer replicas than must acknowledge, so nobody can win";

pub async fn examine(report: &mut Examination, node: &Node, gates: &Gates) -> Option<()> {
    let replica_acks = gates.replica_acks;
    report.reached(node.send::<()>(&redis::cmd("PING")).await)?;
    let info = node.send::<InfoDict>(&redis::cmd("INFO")).await.ok();
    let mut ask = redis::pipe();
    for name in ["appendonly", "appendfsync", "maxmemory-policy", "min-replicas-to-write"] {
        ask.cmd("CONFIG").arg("GET").arg(name);
    }
    let config = node.send::<Vec<HashMap<String, String>>>(&ask).await.ok();
    let config: Option<HashMap<_, _>> = config.map(|each| each.into_iter().flatten().collect());
    let fact = |name: &str| info.as_ref()?.get::<String>(name);
    let setting = |name: &str| config.as_ref()?.get(name).cloned();

    if info.is_none() || config.is_none() {
        let remedy = "Confirm with its provider: version 7 or later, appendfsync always, noeviction, \
            and with replicas min-replicas-to-write 1.";
        report.note(Gravity::Unchecked, "it denies CONFIG or INFO", remedy);
    }
    let major =
        fact("redis_version").and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    report.risk_if(
        major.is_some_and(|major| major < OLDEST_REDIS),
        "its version is too old to run the scripts",
        "Upgrade to Redis 7.0 or later, or to Valkey.",
    );
    let replicas: Option<u8> = fact("connected_slaves").and_then(|count| count.parse().ok());
    let has_no_aof = setting("appendonly").is_some_and(|on| on == "no")
        || fact("aof_enabled").is_some_and(|on| on == "0");
    let is_lazy = has_no_aof || setting("appendfsync").is_some_and(|when| when != "always");
    if is_lazy && replica_acks.unwrap_or(replicas.unwrap_or(0)) == 0 {
        let finding =
            "it answers before a write is on its disk, so each win has to wait for RabbitMQ";
        report.note(Gravity::Warning, finding, "Set `appendonly yes` and `appendfsync always`.");
    }
    report.risk_if(
        setting("maxmemory-policy")
            .or(fact("maxmemory_policy"))
            .is_some_and(|policy| policy != "noeviction"),
        "when full it evicts keys, which may be a sale's",
        "Set `maxmemory-policy noeviction`.",
    );
    let bytes =
        |name| fact(name).and_then(|bytes| bytes.parse::<f64>().ok()).filter(|bytes| *bytes > 0.0);
    let used = bytes("used_memory").zip(bytes("maxmemory")).map_or(0.0, |(used, most)| used / most);
    let remedy =
        "Raise `maxmemory`, or lower SECKILL_SALE_RETENTION_SECONDS or SECKILL_JOURNAL_MEGABYTES.";
    if matches!(node.is_full().await, Ok(true)) {
        report.note(Gravity::Risk, "it is at its `maxmemory`, so nobody can buy", remedy);
    } else if used >= NEARLY_FULL {
        let finding =
            format!("it has used {:.0}% of its `maxmemory`, at which nobody can buy", used * 100.0);
        report.note(Gravity::Warning, finding, remedy);
    }

    report.risk_if(
        replica_acks == Some(0) && replicas.map_or(gates.redis.can_fail_over(), |count| count > 0),
        "orders are answered before a replica has them, so a failover loses some",
        "Leave SECKILL_REDIS_REPLICA_ACKS unset.",
    );
    let replicas = replicas?;
    report.risk_if(
        // INFO has this line only when the setting is on.
        replicas > 0 && fact("min_slaves_good_slaves").is_none(),
        "after a failover, the old primary would take orders and then discard them",
        "Set `min-replicas-to-write 1`.",
    );
    report.risk_if(
        Some(replicas) < replica_acks,
        TOO_FEW_REPLICAS,
        "Add replicas, or lower SECKILL_REDIS_REPLICA_ACKS.",
    );
    Some(())
}

/// Some managed servers deny WAIT, and some have replicas that never acknowledge.
pub async fn try_acknowledgements(report: &mut Examination, gates: &Gates) {
    let is_explained = |symptom: &super::Symptom| {
        symptom.gravity == Gravity::Unreachable || symptom.finding == TOO_FEW_REPLICAS
    };
    if gates.replica_acks == Some(0) || report.symptoms.iter().any(is_explained) {
        return;
    }
    if let Err(fault) = try_join_all(Shard::all().map(|shard| gates.await_replicas(shard))).await {
        let remedy = "Allow WAIT and mend the replicas, or lower SECKILL_REDIS_REPLICA_ACKS.";
        report.note(Gravity::Risk, format!("WAIT fails, so nobody can win ({fault})"), remedy);
    }
}

//! Finds settings of the servers that put orders at risk, and says how to mend them.

use std::collections::HashMap;
use std::fmt;

use redis::InfoDict;

use crate::infra::broker::Broker;
use crate::infra::postgres::timely;
use crate::infra::redis::Node;
use crate::infra::{Fault, Stores};

const OLDEST_REDIS: u32 = 7;
const OLDEST_POSTGRES: i32 = 14;

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Gravity {
    /// The server would not say, as managed ones often do not.
    Unchecked,
    Risk,
    Unreachable,
}

pub struct Symptom {
    pub gravity: Gravity,
    pub server: String,
    pub finding: String,
    pub remedy: &'static str,
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}\n    {}", self.gravity, self.server, self.finding, self.remedy)
    }
}

#[derive(Default)]
struct Chart {
    server: String,
    symptoms: Vec<Symptom>,
}

impl Chart {
    fn note(&mut self, gravity: Gravity, finding: impl ToString, remedy: &'static str) {
        let (server, finding) = (self.server.clone(), finding.to_string());
        self.symptoms.push(Symptom { gravity, server, finding, remedy });
    }

    fn risk_if(&mut self, applies: bool, finding: &str, remedy: &'static str) {
        if applies {
            self.note(Gravity::Risk, finding, remedy);
        }
    }

    fn reached<T>(&mut self, outcome: Result<T, Fault>) -> Option<T> {
        let remedy = "Check that it runs, and the address and credentials in its URL.";
        outcome.map_err(|fault| self.note(Gravity::Unreachable, fault, remedy)).ok()
    }
}

pub async fn examine(stores: &Stores, broker: &Broker) -> Vec<Symptom> {
    let mut chart = Chart { server: "Redis".into(), ..Chart::default() };
    for primary in chart.reached(stores.redis.primaries().await).unwrap_or_default() {
        chart.server = format!("Redis at {}", primary.address());
        examine_redis(&mut chart, &primary, stores).await;
    }
    chart.server = "Postgres".into();
    examine_postgres(&mut chart, stores).await;
    chart.server = "RabbitMQ".into();
    chart.reached(broker.connection().await);
    chart.symptoms
}

async fn examine_redis(chart: &mut Chart, node: &Node, stores: &Stores) -> Option<()> {
    let replica_acks = stores.replica_acks;
    chart.reached(node.send::<()>(&redis::cmd("PING")).await)?;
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
        chart.note(Gravity::Unchecked, "it denies CONFIG or INFO", remedy);
    }
    let major =
        fact("redis_version").and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    chart.risk_if(
        major.is_some_and(|major| major < OLDEST_REDIS),
        "its version is too old to run the scripts",
        "Upgrade to Redis 7.0 or later, or to Valkey.",
    );
    let has_no_aof = setting("appendonly").is_some_and(|on| on == "no")
        || fact("aof_enabled").is_some_and(|on| on == "0");
    chart.risk_if(
        has_no_aof,
        "it keeps no append-only file, so a restart loses accepted orders",
        "Set `appendonly yes` and `appendfsync always`.",
    );
    chart.risk_if(
        !has_no_aof && setting("appendfsync").is_some_and(|when| when != "always"),
        "it answers before syncing to disk, so a power cut loses accepted orders",
        "Set `appendfsync always`.",
    );
    chart.risk_if(
        setting("maxmemory-policy")
            .or(fact("maxmemory_policy"))
            .is_some_and(|policy| policy != "noeviction"),
        "when full it evicts keys, which may be a sale's",
        "Set `maxmemory-policy noeviction`.",
    );

    let replicas: Option<u8> = fact("connected_slaves").and_then(|count| count.parse().ok());
    chart.risk_if(
        replica_acks == 0 && replicas.map_or(stores.redis.can_fail_over(), |count| count > 0),
        "orders are answered before a replica has them, so a failover loses some",
        "Set SECKILL_REDIS_REPLICA_ACKS=1.",
    );
    let replicas = replicas?;
    chart.risk_if(
        // INFO has this line only when the setting is on.
        replicas > 0 && fact("min_slaves_good_slaves").is_none(),
        "after a failover, the old primary would take orders and then discard them",
        "Set `min-replicas-to-write 1`.",
    );
    chart.risk_if(
        replicas < replica_acks,
        "it has fewer replicas than must acknowledge, so nobody can win",
        "Add replicas, or lower SECKILL_REDIS_REPLICA_ACKS.",
    );
    Some(())
}

async fn examine_postgres(chart: &mut Chart, stores: &Stores) -> Option<()> {
    let query = sqlx::query_as(
        "SELECT current_setting('server_version_num')::int / 10000,
             current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off',
             current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')",
    );
    let (major, is_durable, takes_any_text): (i32, bool, bool) =
        chart.reached(timely(query.fetch_one(&stores.db)).await)?;
    chart.risk_if(
        major < OLDEST_POSTGRES,
        "its version is too old for the schema",
        "Upgrade to Postgres 14 or later.",
    );
    chart.risk_if(
        !is_durable,
        "it commits before syncing to disk, so a crash loses stored orders",
        "Set `fsync = on` and `synchronous_commit = on`.",
    );
    chart.risk_if(
        !takes_any_text,
        "its encoding cannot store every user's id",
        "Create the database with ENCODING 'UTF8'.",
    );
    Some(())
}

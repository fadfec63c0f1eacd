//! Redis as one server, under Sentinel, or as a Cluster.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use redis::InfoDict;

use super::redis::{DURABLE, RedisNode};
use super::{Home, Process, eventually};

const SERVICE: &str = "seckill";
const PRIMARIES: usize = 3;
const REPLICAS_EACH: usize = 2;
const FORMING: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum RedisSetup {
    /// One server
    #[default]
    Standalone,
    /// A primary, two replicas and three sentinels
    Sentinel,
    /// Three primaries with two replicas each
    Cluster,
}

pub struct RedisGroup {
    pub topology: RedisSetup,
    /// The data nodes. The first, or under Cluster the first three, start as primaries.
    pub nodes: Vec<RedisNode>,
    pub sentinels: Vec<RedisNode>,
    pub url: String,
    bus_port: u16,
}

impl RedisGroup {
    pub fn lay_out(home: &mut Home, program: &str, topology: RedisSetup) -> anyhow::Result<Self> {
        home.insist("--redis", &topology.to_string())?;
        let password = home.secret("redis")?;
        // Without a replica, a primary that was replaced would take orders only to discard them.
        let replicated = format!(
            "{DURABLE}masterauth {password}\nmin-replicas-to-write 1\nrepl-diskless-sync-delay 0\n"
        );
        let mut group =
            Self { topology, nodes: vec![], sentinels: vec![], url: String::new(), bus_port: 0 };
        let hosts = |nodes: &[RedisNode]| {
            nodes
                .iter()
                .map(|node| format!("127.0.0.1:{}", node.port))
                .collect::<Vec<_>>()
                .join(",")
        };
        match topology {
            RedisSetup::Standalone => {
                group.nodes.push(RedisNode::lay_out(home, program, "redis", DURABLE)?);
                group.url = group.nodes[0].url.clone();
            }
            RedisSetup::Sentinel => {
                group.lay_out_sentinel(home, program, &replicated, &password)?;
                let hosts = hosts(&group.sentinels);
                group.url = format!(
                    "redis+sentinel://:{password}@{hosts}/{SERVICE}?sentinel_password={password}"
                );
            }
            RedisSetup::Cluster => {
                group.lay_out_cluster(home, program, &replicated)?;
                group.url =
                    format!("redis+cluster://:{password}@{}", hosts(&group.nodes[..PRIMARIES]));
            }
        }
        Ok(group)
    }

    fn lay_out_sentinel(
        &mut self,
        home: &mut Home,
        program: &str,
        config: &str,
        password: &str,
    ) -> anyhow::Result<()> {
        // After a failover, the data to go on from is on the node that the sentinels last named.
        let remembered =
            std::fs::read_to_string(home.path().join("sentinel-1/redis.conf")).unwrap_or_default();
        let monitored = remembered.lines().find_map(|line| line.strip_prefix("sentinel monitor "));
        let primary = monitored.and_then(|line| line.split(' ').nth(2)?.parse().ok());
        let ports: Vec<_> = (1..=1 + REPLICAS_EACH)
            .map(|n| home.port(&format!("redis-{n}")))
            .collect::<Result<_, _>>()?;
        let primary = primary.filter(|port| ports.contains(port)).unwrap_or(ports[0]);

        for (n, port) in (1..).zip(ports) {
            let role = if port == primary {
                String::new()
            } else {
                format!("replicaof 127.0.0.1 {primary}\n")
            };
            self.nodes.push(RedisNode::lay_out(
                home,
                program,
                &format!("redis-{n}"),
                &format!("{config}{role}"),
            )?);
        }
        let watch = format!(
            "sentinel monitor {SERVICE} 127.0.0.1 {primary} 2\nsentinel auth-pass {SERVICE} {password}\n\
             sentinel down-after-milliseconds {SERVICE} 2000\nsentinel failover-timeout {SERVICE} 5000\n\
             sentinel parallel-syncs {SERVICE} 2\n"
        );
        for n in 1..=3 {
            let mut sentinel = RedisNode::lay_out(home, program, &format!("sentinel-{n}"), &watch)?;
            sentinel.process.command.arg("--sentinel");
            self.sentinels.push(sentinel);
        }
        Ok(())
    }

    fn lay_out_cluster(
        &mut self,
        home: &mut Home,
        program: &str,
        config: &str,
    ) -> anyhow::Result<()> {
        for n in (1..=PRIMARIES * (1 + REPLICAS_EACH)).rev() {
            self.bus_port = home.port(&format!("bus-{n}"))?;
            let config = format!(
                "{config}cluster-enabled yes\ncluster-port {}\ncluster-node-timeout 2000\n\
                 cluster-require-full-coverage no\ncluster-replica-validity-factor 0\n\
                 cluster-allow-replica-migration no\n",
                self.bus_port
            );
            self.nodes
                .insert(0, RedisNode::lay_out(home, program, &format!("redis-{n}"), &config)?);
        }
        Ok(())
    }

    pub fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        self.sentinels.iter_mut().chain(&mut self.nodes).map(|node| &mut node.process)
    }

    /// Starts whatever is not running, and waits until the group could survive a failure.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        try_join_all(self.nodes.iter_mut().map(|node| node.process.start())).await?;
        if self.topology == RedisSetup::Cluster {
            self.form_cluster().await.context("could not form the Redis Cluster")?;
        }
        // A sentinel learns of replicas from the primary, and asks it only every ten seconds.
        if self.sentinels.iter().all(|sentinel| sentinel.process.pid().is_none()) {
            eventually(FORMING, async || self.is_replicating().await).await?;
        }
        try_join_all(self.sentinels.iter_mut().map(|node| node.process.start())).await?;
        eventually(FORMING, async || {
            self.is_replicating().await?;
            self.is_watched().await
        })
        .await
    }

    async fn form_cluster(&self) -> anyhow::Result<()> {
        let (first, bus) = (self.nodes[0].port.to_string(), self.bus_port.to_string());
        let fact = async |node: &RedisNode, name: &str| {
            let info: InfoDict = node.ask(&["CLUSTER", "INFO"]).await?;
            info.get::<usize>(name).context("CLUSTER INFO is incomplete")
        };
        for (index, node) in self.nodes.iter().enumerate() {
            if index < PRIMARIES && fact(node, "cluster_slots_assigned").await? == 0 {
                let slots = [16384 * index / PRIMARIES, 16384 * (index + 1) / PRIMARIES - 1]
                    .map(|n| n.to_string());
                node.ask::<()>(&["CLUSTER", "ADDSLOTSRANGE", &slots[0], &slots[1]]).await?;
                node.ask::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await?;
            }
        }
        for node in &self.nodes[1..] {
            if fact(node, "cluster_known_nodes").await? == 1 {
                node.ask::<()>(&["CLUSTER", "MEET", "127.0.0.1", &first, &bus]).await?;
            }
        }
        for (index, node) in self.nodes.iter().enumerate().skip(PRIMARIES) {
            let nodes: String = node.ask(&["CLUSTER", "NODES"]).await?;
            let has_no_role =
                |line: &str| line.contains("myself,master") && line.ends_with("connected");
            if nodes.lines().any(has_no_role) {
                let primary: String =
                    self.nodes[index % PRIMARIES].ask(&["CLUSTER", "MYID"]).await?;
                eventually(FORMING, async || {
                    node.ask::<()>(&["CLUSTER", "REPLICATE", &primary]).await
                })
                .await?;
            }
        }
        Ok(())
    }

    async fn is_replicating(&self) -> anyhow::Result<()> {
        if self.topology == RedisSetup::Standalone {
            return Ok(());
        }
        for node in &self.nodes {
            let info: String = node.ask(&["INFO", "replication"]).await?;
            let is_primary = info.contains("role:master")
                && info.matches("state=online").count() == REPLICAS_EACH;
            ensure!(
                is_primary || info.contains("master_link_status:up"),
                "{} is not in sync",
                node.process.name()
            );
        }
        Ok(())
    }

    async fn is_watched(&self) -> anyhow::Result<()> {
        for sentinel in &self.sentinels {
            let info: String = sentinel.ask(&["INFO", "sentinel"]).await?;
            let knows_all = info.contains("status=ok") && info.contains("slaves=2,sentinels=3");
            ensure!(knows_all, "{} does not know every node", sentinel.process.name());
        }
        for node in self.nodes.iter().filter(|_| self.topology == RedisSetup::Cluster) {
            let (info, nodes): (String, String) =
                (node.ask(&["CLUSTER", "INFO"]).await?, node.ask(&["CLUSTER", "NODES"]).await?);
            let is_whole =
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384");
            let knows_all = nodes.matches("slave").count() == PRIMARIES * REPLICAS_EACH
                && !nodes.contains("fail");
            ensure!(is_whole && knows_all, "{} does not know every node", node.process.name());
        }
        Ok(())
    }

    /// The index of the node that now takes writes for a key.
    pub async fn primary_of(&self, key: &str) -> anyhow::Result<usize> {
        let client = crate::infra::redis::Redis::new(&self.url.parse()?)?;
        let address = client.primary_of(key).await?.address().to_string();
        let is_there = |node: &RedisNode| address == format!("127.0.0.1:{}", node.port);
        self.nodes.iter().position(is_there).context("the primary is not one of these nodes")
    }
}

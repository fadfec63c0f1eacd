//! Keeps track of which primary serves which keys, under Sentinel and Cluster.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{ConnectionAddr, Value, from_redis_value};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::address::{RedisUrl, Topology};
use super::node::Node;
use crate::infra::{Fault, Server};

pub const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;

/// A primary that was cut off keeps answering, so errors alone would not reveal a failover.
const REFRESH: Duration = Duration::from_millis(400);
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const ANSWER_WITHIN: Duration = Duration::from_millis(700);
/// Not for ever, since a deployment that is set up anew counts its epochs from the start.
const DISTRUST_OLDER: Duration = Duration::from_secs(10);

pub type Routes = Vec<(RangeInclusive<u16>, Node)>;
type HostAndPort = (String, u16);

/// What one server believes. Of two views, the one with the higher epoch is the later.
#[derive(Default)]
struct View {
    epoch: u64,
    primaries: Vec<(RangeInclusive<u16>, HostAndPort)>,
    members: Vec<HostAndPort>,
}

/// Publishes the routes, or the reason why there never have been any.
pub async fn follow(
    url: RedisUrl,
    seeds: Vec<Node>,
    routes: watch::Sender<Option<Result<Routes, Fault>>>,
    doubted: Arc<Notify>,
) {
    let (mut members, mut latest) = (HashMap::new(), (0, Instant::now()));
    loop {
        match discover(&url, &seeds, &mut members, &mut latest).await {
            Err(_) if matches!(*routes.borrow(), Some(Ok(_))) => {}
            found => drop(routes.send_replace(Some(found))),
        }
        sleep(MIN_INTERVAL).await;
        let _ = tokio::time::timeout(REFRESH, doubted.notified()).await;
    }
}

async fn discover(
    url: &RedisUrl,
    seeds: &[Node],
    members: &mut HashMap<HostAndPort, Node>,
    (known_epoch, confirmed_at): &mut (u64, Instant),
) -> Result<Routes, Fault> {
    let is_seed = |node: &Node| seeds.iter().any(|seed| seed.address() == node.address());
    let others =
        members.values().filter(|node| url.topology == Topology::Cluster && !is_seed(node));
    let views = join_all(seeds.iter().chain(others).map(|node| {
        Server::Redis.within(ANSWER_WITHIN, async move {
            match &url.topology {
                Topology::Sentinel { service } => ask_sentinel(node, service).await,
                _ => ask_cluster(node).await,
            }
        })
    }));
    let latest =
        views.await.into_iter().max_by_key(|view| view.as_ref().ok().map(|view| view.epoch));
    let view = latest.unwrap_or(Err(Fault::Silent(Server::Redis)))?;

    if view.epoch < *known_epoch && confirmed_at.elapsed() < DISTRUST_OLDER {
        return Err(Server::Redis.unusable("only servers that missed a failover answered"));
    }
    (*known_epoch, *confirmed_at) = (view.epoch, Instant::now());

    members.retain(|endpoint, _| view.members.contains(endpoint));
    for (host, port) in view.members {
        if let Entry::Vacant(new) = members.entry((host.clone(), port)) {
            let alias = host.parse().ok().zip(url.certificate_name());
            let alias = alias.map(|(ip, name)| (ip, url.data_node_at(name.into(), port)));
            new.insert(Node::with_alias(url.data_node_at(host, port), alias)?);
        }
    }
    let route = |(slots, endpoint)| Some((slots, members.get(&endpoint)?.clone()));
    Ok(view.primaries.into_iter().filter_map(route).collect())
}

async fn ask_sentinel(sentinel: &Node, service: &str) -> Result<View, Fault> {
    // In mid-failover, only the second command already names the promoted replica.
    let mut questions = redis::pipe();
    questions.cmd("SENTINEL").arg("MASTER").arg(service);
    questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    let (facts, primary): (HashMap<String, String>, HostAndPort) =
        sentinel.send(&questions).await?;
    Ok(View {
        epoch: facts.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
        primaries: vec![(ALL_SLOTS, primary.clone())],
        members: vec![primary],
    })
}

async fn ask_cluster(node: &Node) -> Result<View, Fault> {
    let mut questions = redis::pipe();
    questions.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
    let (info, ranges): (redis::InfoDict, Vec<Vec<Value>>) = node.send(&questions).await?;

    // A node that has just come back, or is cut off from the others, may not know of a failover.
    if info.get::<String>("cluster_state").is_none_or(|state| state != "ok") {
        return Err(Server::Redis.unusable("the cluster is down"));
    }
    let mut view =
        View { epoch: info.get("cluster_current_epoch").unwrap_or(0), ..View::default() };
    for range in ranges {
        let [first, last, servers @ ..] = range.as_slice() else { continue };
        let slots = from_redis_value(first.clone())?..=from_redis_value(last.clone())?;
        let endpoints: Vec<_> =
            servers.iter().filter_map(|server| endpoint(server, node)).collect();
        view.primaries.extend(endpoints.first().map(|primary| (slots, primary.clone())));
        view.members.extend(endpoints);
    }
    Ok(view)
}

/// A server without a host is reached the way that the node who named it was.
fn endpoint(server: &Value, asked: &Node) -> Option<HostAndPort> {
    let [host, port, ..] = server.as_sequence()? else { return None };
    let host = from_redis_value::<String>(host.clone()).ok().filter(|host| !host.is_empty());
    let host = host.or_else(|| match asked.address() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => Some(host.clone()),
        _ => None,
    })?;
    Some((host, from_redis_value(port.clone()).ok()?))
}

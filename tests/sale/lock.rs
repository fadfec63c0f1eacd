//! The lock by itself, and as order creation uses it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use seckill::lock::{Error, Guard, Locks, Options, Owner, Quorum};
use seckill::tools::stack::proxy::Proxy;
use seckill::tools::stack::{Home, RedisNode};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;

const KEY: &str = "seckill:{lock:a}";
const PATIENT: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(1500);
const NEVER_ENDS: Duration = Duration::from_secs(3600);

struct Nodes {
    nodes: Vec<RedisNode>,
    folder: tempfile::TempDir,
}

impl Nodes {
    async fn start(count: u16) -> Self {
        let folder = scratch();
        let mut nodes =
            RedisNode::lay_out_for_locks(&mut Home::open(folder.path()).unwrap(), count).unwrap();
        try_join_all(nodes.iter_mut().map(|node| node.process.start())).await.unwrap();
        for node in &nodes {
            // Spares each test the lease for which a new node stays out.
            let run: String =
                node.ask::<redis::InfoDict>(&["INFO"]).await.unwrap().get("run_id").unwrap();
            node.ask::<()>(&["HSET", "seckill:lock-node-since", "run", &run, "since", "0"])
                .await
                .unwrap();
        }
        Self { nodes, folder }
    }

    fn locks(&self, lease: Duration, quorum: Quorum) -> Locks {
        locks_at(&RedisNode::urls(&self.nodes), lease, quorum)
    }

    async fn until_free(&self, nodes: std::ops::Range<usize>) {
        for node in &self.nodes[nodes] {
            until(async || {
                ensure!(!node.ask::<bool>(&["EXISTS", KEY]).await?);
                Ok(())
            })
            .await;
        }
    }

    fn example(&self, rounds: &str, work_ms: &str) -> Command {
        let mut command = Command::new(Path::new(SECKILL).with_file_name("examples/lock"));
        command.arg("--file").arg(self.file()).args(["--rounds", rounds, "--work-ms", work_ms]);
        command.args(RedisNode::urls(&self.nodes)).stdout(Stdio::piped()).kill_on_drop(true);
        command
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("count")
    }
}

fn locks_at(urls: &[String], lease: Duration, quorum: Quorum) -> Locks {
    let mut options = Options::default();
    (options.lease, options.quorum) = (lease, quorum);
    // With such a lease, a release that a slow node misses would hold the lock for good.
    if lease == NEVER_ENDS {
        options.node_timeout = Duration::from_secs(2);
    }
    Locks::new(&urls.iter().map(|url| url.parse().unwrap()).collect::<Vec<_>>(), options).unwrap()
}

async fn take(locks: &Locks) -> Guard {
    locks.named("a").lock(PATIENT).await.unwrap()
}

async fn assert_busy(locks: &Locks) {
    until(async || match locks.named("a").try_lock().await {
        Ok(_) => panic!("a second owner got the lock"),
        Err(Error::Busy) => Ok(()),
        Err(slow_node) => Err(slow_node.into()),
    })
    .await;
}

#[tokio::test]
async fn processes_exclude_each_other_and_their_tokens_rise() {
    for count in [1, 5] {
        let nodes = Nodes::start(count).await;
        for output in try_join_all((0..4).map(|_| nodes.example("25", "2").output())).await.unwrap()
        {
            assert!(output.status.success(), "{output:?}");
        }
        let lines = std::fs::read_to_string(nodes.file()).unwrap();
        let tokens: Vec<u64> =
            lines.lines().map(|line| line.split_once(' ').unwrap().1.parse().unwrap()).collect();
        assert_eq!(tokens.len(), 100, "an update was lost");
        assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    }
}

#[tokio::test]
async fn an_owner_enters_again_and_the_last_hold_frees_the_lock() {
    for count in [1, 3] {
        let nodes = Nodes::start(count).await;
        let (locks, owner) = (nodes.locks(NEVER_ENDS, Quorum::Majority), Owner::unique());
        let outer = locks.named("a").owner(&owner).lock(PATIENT).await.unwrap();
        let again = locks.named("a").owner(&owner).fixed_lease(Duration::from_secs(30));
        let inner = tokio::spawn(async move { again.lock(PATIENT).await }).await.unwrap().unwrap();
        assert_eq!((outer.holds(), inner.holds(), inner.token()), (1, 2, outer.token()));
        assert!(
            nodes.nodes[0].ask::<u64>(&["TTL", KEY]).await.unwrap() > 30,
            "the lease was cut short"
        );

        outer.release().await;
        assert_busy(&locks).await;
        inner.release().await;
        assert_eq!(take(&locks).await.holds(), 1);
    }
}

#[tokio::test]
async fn a_resent_call_changes_nothing_twice_and_a_stranger_changes_nothing() {
    let nodes = Nodes::start(1).await;
    let run = async |script: &str, keys: &[&str], args: &[&str]| -> redis::Value {
        let count = keys.len().to_string();
        nodes.nodes[0].ask(&[&["EVAL", script, &count], keys, args].concat()).await.unwrap()
    };
    let acquire = async |hold| {
        run(
            include_str!("../../lua/lock/acquire.lua"),
            &[KEY, "counter"],
            &["ann", hold, "60000", "0", "0"],
        )
        .await
    };
    let release = async |hold| {
        run(include_str!("../../lua/lock/release.lua"), &[KEY], &[hold, "channel"]).await
    };
    let state =
        async || nodes.nodes[0].ask::<(u32, u32)>(&["HMGET", KEY, "token", "holds"]).await.unwrap();

    for hold in ["outer", "outer", "inner", "inner"] {
        acquire(hold).await;
    }
    assert_eq!(state().await, (1, 2));
    for hold in ["inner", "inner", "stranger"] {
        release(hold).await;
    }
    let renewal =
        run(include_str!("../../lua/lock/renew.lua"), &[KEY], &["stranger", "900000"]).await;
    assert_eq!((renewal, state().await), (redis::Value::Int(0), (1, 1)));
    assert!(nodes.nodes[0].ask::<u64>(&["TTL", KEY]).await.unwrap() <= 60);
}

#[tokio::test]
async fn a_hold_whose_release_was_lost_does_not_outlive_its_lease() {
    let nodes = Nodes::start(1).await;
    let guard = take(&nodes.locks(NEVER_ENDS, Quorum::Majority)).await;
    nodes.nodes[0].ask::<()>(&["HSET", KEY, "hold:leaked", "1", "holds", "2"]).await.unwrap();
    guard.release().await;
    nodes.until_free(0..1).await;
}

#[tokio::test]
async fn a_release_wakes_a_waiter_and_a_deadline_ends_a_wait() {
    let nodes = Nodes::start(1).await;
    let locks = nodes.locks(NEVER_ENDS, Quorum::Majority);
    let first = take(&locks).await;
    assert!(matches!(locks.named("a").lock(Duration::from_millis(50)).await, Err(Error::Busy)));

    // Neither the lease nor the deadline can be what ends this wait.
    let elsewhere = nodes.locks(NEVER_ENDS, Quorum::Majority).named("a");
    let waiter = tokio::spawn(async move { elsewhere.lock(Duration::MAX).await });
    until(async || {
        let (_, listeners): (String, u32) =
            nodes.nodes[0].ask(&["PUBSUB", "NUMSUB", "seckill:unlocked"]).await?;
        ensure!(listeners == 2);
        Ok(())
    })
    .await;
    let token = first.token();
    drop(first);
    assert!(tokio::time::timeout(PATIENT, waiter).await.unwrap().unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn cancelling_and_dropping_leak_no_lock_and_no_task() {
    let nodes = Nodes::start(1).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let locks = nodes.locks(NEVER_ENDS, Quorum::Majority);

    let holder = take(&locks).await;
    assert!(
        tokio::time::timeout(Duration::from_millis(50), locks.named("a").lock(PATIENT))
            .await
            .is_err()
    );
    drop(holder);
    nodes.until_free(0..1).await;
    // Cancelled with its request on the way: it is granted, and must then be given back.
    assert!(locks.named("a").try_lock().now_or_never().is_none());
    until(async || {
        ensure!(nodes.nodes[0].ask::<u32>(&["GET", &format!("{KEY}:token")]).await? >= 2);
        Ok(())
    })
    .await;
    nodes.until_free(0..1).await;

    drop(locks);
    until(async || {
        ensure!(tasks() == 0, "{} tasks are left", tasks());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_watchdog_outlasts_a_fixed_lease_and_a_late_release_harms_nobody() {
    let nodes = Nodes::start(1).await;
    let locks = nodes.locks(SHORT * 2, Quorum::Majority);
    let watched = locks.named("watched").lock(PATIENT).await.unwrap();
    let fixed = locks.named("a").fixed_lease(SHORT * 3).lock(PATIENT).await.unwrap();

    let next = take(&locks).await;
    fixed.lost().await;
    assert!(!fixed.release().await);
    assert_busy(&locks).await;
    assert!(watched.lost().now_or_never().is_none());
    assert!(watched.release().await && next.release().await);
}

#[tokio::test]
async fn a_holder_learns_that_its_lock_is_gone_or_cannot_be_renewed() {
    let nodes = Nodes::start(1).await;
    let link = Proxy::to(&nodes.nodes[0].url).await.unwrap();
    let locks = locks_at(std::slice::from_ref(&link.url), SHORT, Quorum::Majority);

    let robbed = take(&locks).await;
    nodes.nodes[0].ask::<()>(&["DEL", KEY]).await.unwrap();
    tokio::time::timeout(PATIENT, robbed.lost()).await.unwrap();

    let cut_off = take(&locks).await;
    link.set(Link::BlackHole);
    let _next = take(&nodes.locks(SHORT, Quorum::Majority)).await;
    tokio::time::timeout(PATIENT, cut_off.lost()).await.unwrap();
}

#[tokio::test]
async fn a_dead_holders_lock_frees_itself() {
    let nodes = Nodes::start(1).await;
    let mut holder = nodes.example("1", "3600000").spawn().unwrap();
    let said = BufReader::new(holder.stdout.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(said.as_deref(), Some("holding token 1"));
    holder.kill().await.unwrap();
    let lock = nodes.locks(NEVER_ENDS, Quorum::Majority).named("count");
    assert_eq!(lock.lock(PATIENT).await.unwrap().token(), 2);
}

#[tokio::test]
async fn a_majority_grants_with_two_of_five_dead_or_hung_and_not_with_three() {
    let faults: [fn(&mut RedisNode); 2] =
        [|node| node.process.kill(), |node| node.process.freeze()];
    for fault in faults {
        let mut nodes = Nodes::start(5).await;
        let locks = nodes.locks(NEVER_ENDS, Quorum::Majority);
        nodes.nodes[..2].iter_mut().for_each(fault);
        let guard = take(&locks).await;
        assert_busy(&locks).await;
        guard.release().await;

        fault(&mut nodes.nodes[2]);
        assert!(matches!(locks.named("a").try_lock().await, Err(Error::Unavailable(_))));
        nodes.until_free(3..5).await;
    }
}

#[tokio::test]
async fn a_multilock_needs_every_node() {
    let mut nodes = Nodes::start(3).await;
    let locks = nodes.locks(NEVER_ENDS, Quorum::All);
    take(&locks).await.release().await;
    nodes.nodes[2].process.kill();
    assert!(matches!(locks.named("a").try_lock().await, Err(Error::Unavailable(_))));
    nodes.until_free(0..2).await;
}

#[tokio::test]
async fn a_grant_that_took_longer_than_its_lease_is_no_grant() {
    let nodes = Nodes::start(3).await;
    nodes.nodes[0].process.freeze();
    let slower_than_the_hung_node = nodes
        .locks(NEVER_ENDS, Quorum::Majority)
        .named("a")
        .fixed_lease(Duration::from_millis(200));
    assert!(matches!(slower_than_the_hung_node.try_lock().await, Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn the_highest_token_outlives_the_node_that_knew_it() {
    let mut nodes = Nodes::start(3).await;
    nodes.nodes[0].ask::<()>(&["SET", &format!("{KEY}:token"), "700"]).await.unwrap();
    let first = take(&nodes.locks(NEVER_ENDS, Quorum::All)).await;
    let token = first.token();
    first.release().await;
    nodes.nodes[0].process.kill();
    assert!(token > 700 && take(&nodes.locks(NEVER_ENDS, Quorum::Majority)).await.token() > token);
}

#[tokio::test]
async fn a_node_that_lost_its_data_stays_out_for_a_lease() {
    let mut nodes = Nodes::start(3).await;
    // They will come back with everything but the lock.
    for node in &nodes.nodes {
        node.ask::<()>(&["SAVE"]).await.unwrap();
    }
    nodes.nodes[2].process.kill();
    let _first = take(&nodes.locks(NEVER_ENDS, Quorum::Majority)).await;

    // Two forgetful nodes would be a majority for a second owner.
    nodes.nodes[1].process.kill();
    try_join_all(nodes.nodes.iter_mut().map(|node| node.process.start())).await.unwrap();
    assert_busy(&nodes.locks(NEVER_ENDS, Quorum::Majority)).await;
    assert!(nodes.locks(SHORT, Quorum::All).named("another").lock(PATIENT).await.is_ok());
}

#[tokio::test]
async fn orders_are_stored_under_a_majority_of_lock_nodes() {
    let mut nodes = Nodes::start(5).await;
    let app =
        TestApp::builder().set("LOCK_URLS", RedisNode::urls(&nodes.nodes).join(", ")).start().await;
    let voucher = app.voucher(100).await;
    nodes.nodes[0].process.kill();
    nodes.nodes[1].process.freeze();
    let answers = app.rush(voucher, &users(0..200)).await;
    assert_eq!(app.assert_stored(voucher, &answers).await, 100);
    assert!(nodes.nodes[4].ask::<u32>(&["DBSIZE"]).await.unwrap() > 1);
    app.finish().await;
}

/// Freezes the consumer just as it sends `statement`, and has the other instance take over.
async fn freeze_consumer_at(
    app: &mut TestApp,
    statement: &'static [u8],
) -> (seckill::domain::VoucherId, Answer) {
    app.kill_instances();
    app.links[0].rabbitmq.set(Link::Sound);
    app.instances[0].process.start().await.unwrap();
    let voucher = app.voucher(5).await;
    app.order(voucher, "first").await;
    app.instances[1].process.start().await.unwrap();

    app.links[0].postgres.set(Link::BlackHoleAt(statement));
    let won = app.buy(1, voucher, "ann").answer().await.is(202);
    app.links[0].postgres.sprung().await;
    app.instances[0].process.freeze();
    app.links[0].rabbitmq.set(Link::Cut);
    (voucher, won)
}

async fn stored_by_the_other_then_thaw(
    app: &TestApp,
    voucher: seckill::domain::VoucherId,
    won: &Answer,
) {
    until(async || {
        ensure!(app.stored_ids(voucher).await.contains(&won.id()));
        Ok(())
    })
    .await;
    app.links[0].postgres.set(Link::Sound);
    app.instances[0].process.thaw();
}

#[tokio::test]
async fn a_holder_frozen_in_its_transaction_is_overtaken_and_its_orders_are_stored_once() {
    let mut app = TestApp::builder().proxied().lay_out().await;
    let (voucher, won) = freeze_consumer_at(&mut app, b"COMMIT").await;
    stored_by_the_other_then_thaw(&app, voucher, &won).await;
    app.until_logged("the lock was lost").await;
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 2);
    app.finish().await;
}

#[tokio::test]
async fn a_holder_frozen_before_its_transaction_has_its_token_refused() {
    let mut app = TestApp::builder().proxied().lay_out().await;
    // If the takeover is slow, the thawed holder gives up at its own deadline before it writes.
    for round in 1.. {
        let (voucher, won) = freeze_consumer_at(&mut app, b"BEGIN").await;
        let lock =
            format!("{}:{{lock:orders:{}}}", app.stores.gates.keys.namespace(), voucher.shard());
        app.ask_redis::<()>(&["PEXPIRE", &lock, "1"]).await;
        app.ask_redis::<()>(&[
            "PUBLISH",
            &format!("{}:unlocked", app.stores.gates.keys.namespace()),
            &lock,
        ])
        .await;
        stored_by_the_other_then_thaw(&app, voucher, &won).await;
        assert!(app.instances[0].process.stop().await.is_some());
        assert_eq!(app.count("SELECT count(*) FROM orders").await, 2 * round);
        if app.logs().contains("Postgres refused a fencing token") {
            break;
        }
        assert!(round < 5, "the fence never refused");
    }
    app.finish().await;
}

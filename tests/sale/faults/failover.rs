//! Sentinel and Cluster: the same sales, and the primary lost in the middle of one.

use std::collections::BTreeSet;

use seckill::domain::VoucherId;
use seckill::infra::redis::slot_of;
use seckill::tools::stack::RedisSetup;

use crate::support::*;

async fn replicated(topology: RedisSetup) -> TestApp {
    TestApp::builder().redis(topology).proxied().start().await
}

async fn primary(app: &TestApp, voucher: VoucherId) -> usize {
    app.redis.primary_of(&app.stores.gates.keys.gate(voucher)).await.unwrap()
}

async fn replicas_of(app: &TestApp, primary: usize) -> Vec<usize> {
    let info: String = app.redis.nodes[primary].ask(&["INFO", "replication"]).await.unwrap();
    let follows =
        |index: &usize| info.contains(&format!(",port={},", app.redis.nodes[*index].port));
    (0..app.redis.nodes.len()).filter(follows).collect()
}

async fn until_promoted(app: &TestApp, replicas: &[usize]) {
    until(async || {
        for &replica in replicas {
            if app.redis.nodes[replica]
                .ask::<String>(&["INFO", "replication"])
                .await?
                .contains("role:master")
            {
                return Ok(());
            }
        }
        anyhow::bail!("no replica is promoted")
    })
    .await;
}

enum Loss {
    Killed,
    Frozen,
}

/// RabbitMQ is out of reach throughout, so that only Redis has the accepted orders.
async fn primary_lost_in_mid_sale(topology: RedisSetup, loss: Loss) {
    let mut app = replicated(topology).await;
    let voucher = app.voucher(1500).await;
    let old = primary(&app, voucher).await;
    let replicas = replicas_of(&app, old).await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let mut answers = app.rush(voucher, &users(0..100)).await;
    let crowd = app.retrying_crowd(voucher, users(100..1000));
    TestApp::until_accepted(&app.stores, voucher, 300).await;

    match loss {
        Loss::Killed => app.redis.nodes[old].process.kill(),
        Loss::Frozen => app.redis.nodes[old].process.freeze(),
    }
    until_promoted(&app, &replicas).await;
    app.allow_retries();
    // An instance that saw a write which no replica got asks for a rebuild, which needs the queue.
    app.set_links(|links| &links.rabbitmq, Link::Sound);
    // The old primary is still away, so each instance has followed the promotion by itself.
    for (via, user) in ["first after", "second after"].into_iter().enumerate() {
        let answer = app.buy(via, voucher, user).retrying().await;
        assert!(answer.has_order(), "{}", answer.text);
        answers.push(answer);
    }

    // The old primary comes back late, still believing in itself.
    app.redis.nodes[old].process.thaw();
    app.redis.nodes[old].process.start().await.unwrap();
    answers.extend(app.rush(voucher, &users(1000..2000)).await);
    answers.extend(crowd.await.unwrap());
    assert_eq!(app.assert_stored(voucher, &answers).await, 1500);
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 1500);
    app.finish_after_losses().await;
}

/// Returns how many accepted orders were lost.
async fn primary_lost_with_lagging_replicas(mut app: TestApp) -> usize {
    let voucher = app.voucher(150).await;
    let old = primary(&app, voucher).await;
    let replicas = replicas_of(&app, old).await;
    let mut answers = app.rush(voucher, &users(0..50)).await;
    app.until_sound().await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);

    // A frozen replica's socket would still take the orders in, unless it is full.
    replicas.iter().for_each(|&replica| app.redis.nodes[replica].process.freeze());
    let filler = format!("{}:filler", app.stores.gates.keys.gate(voucher));
    // It stays out of the log, or it would keep a slow disk busy for seconds.
    let fill = "redis.set_repl(redis.REPL_REPLICA) redis.call('SET', KEYS[1], ARGV[1])";
    app.redis.nodes[old]
        .ask::<()>(&["EVAL", fill, "1", &filler, &"x".repeat(40 << 20)])
        .await
        .unwrap();
    let while_lagging = users(50..100);
    answers.extend(
        futures_util::future::join_all(
            while_lagging.iter().map(|user| app.buy(0, voucher, user).answer()),
        )
        .await,
    );
    app.redis.nodes[old].process.kill();
    replicas.iter().for_each(|&replica| app.redis.nodes[replica].process.thaw());
    until_promoted(&app, &replicas).await;
    app.allow_retries();
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    answers.extend(app.rush(voucher, &users(100..300)).await);
    app.until_sound().await;
    let stored = app.stored_ids(voucher).await;
    assert!(stored.len() <= 150);
    app.finish_after_losses().await;
    answers.iter().filter(|answer| answer.has_order() && !stored.contains(&answer.id())).count()
}

macro_rules! on_topology {
    ($module:ident, $topology:expr) => {
        mod $module {
            use super::*;

            #[tokio::test]
            async fn sales() {
                let app = replicated($topology).await;
                crate::api::buying::sales(&app).await;
                assert!(app.run(&["doctor"]).await.status.success());
                app.finish().await;
            }

            #[tokio::test]
            async fn a_killed_primary_loses_no_order() {
                primary_lost_in_mid_sale($topology, Loss::Killed).await;
            }

            #[tokio::test]
            async fn a_frozen_primary_that_wakes_after_the_promotion_loses_no_order() {
                primary_lost_in_mid_sale($topology, Loss::Frozen).await;
            }

            #[tokio::test]
            async fn lagging_replicas_lose_no_order() {
                assert_eq!(
                    primary_lost_with_lagging_replicas(replicated($topology).await).await,
                    0
                );
            }

            #[tokio::test]
            async fn control_without_acknowledgement_loses_orders() {
                let app =
                    TestApp::builder().redis($topology).set("REDIS_REPLICA_ACKS", 0).proxied();
                assert!(primary_lost_with_lagging_replicas(app.start().await).await > 0);
            }
        }
    };
}
on_topology!(sentinel, RedisSetup::Sentinel);
on_topology!(cluster, RedisSetup::Cluster);

#[tokio::test]
async fn a_primary_that_denies_info_sells_on_when_its_replicas_are_gone() {
    let mut app = TestApp::builder().redis(RedisSetup::Sentinel).lay_out().await;
    app.redis.nodes[0].ask::<()>(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await.unwrap();
    let rules = ["ACL", "SETUSER", "shop", "on", ">secret", "~*", "&*", "+@all", "-@dangerous"];
    app.redis.nodes[0].ask::<()>(&rules).await.unwrap();
    let (_, hosts) = app.redis.url.split_once('@').unwrap();
    app.restart_with("REDIS_URL", &format!("redis+sentinel://shop:secret@{hosts}")).await;
    let voucher = app.voucher(2).await;
    app.order(voucher, "ann").await;

    app.redis.nodes[1..].iter_mut().for_each(|replica| replica.process.kill());
    app.allow_retries();
    app.order(voucher, "bob").await;
    app.finish().await;
}

#[tokio::test]
async fn vouchers_spread_over_a_cluster_and_sell_through_a_resharding() {
    let app = replicated(RedisSetup::Cluster).await;
    let mut primaries = BTreeSet::new();
    for id in 1..=16 {
        primaries.insert(primary(&app, VoucherId(id)).await);
    }
    assert_eq!(primaries.len(), 3);

    let voucher = app.voucher(1500).await;
    let crowd = app.retrying_crowd(voucher, users(0..1000));
    TestApp::until_accepted(&app.stores, voucher, 100).await;
    let from = primary(&app, voucher).await;
    let (source, target) = (&app.redis.nodes[from], &app.redis.nodes[(from + 1) % 3]);
    let slot = slot_of(&app.stores.gates.keys.gate(voucher)).to_string();
    let id = async |node: &seckill::tools::stack::RedisNode| {
        node.ask::<String>(&["CLUSTER", "MYID"]).await.unwrap()
    };
    target.ask::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source).await]).await.unwrap();
    source.ask::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target).await]).await.unwrap();
    let (port, url) = (target.port.to_string(), url::Url::parse(&target.url).unwrap());
    while let [key] =
        &*source.ask::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1"]).await.unwrap()
    {
        source
            .ask::<()>(&[
                "MIGRATE",
                "127.0.0.1",
                &port,
                key,
                "0",
                "5000",
                "AUTH",
                url.password().unwrap(),
            ])
            .await
            .unwrap();
    }
    for node in [target, source] {
        node.ask::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(target).await]).await.unwrap();
        app.allow_retries();
    }

    let mut answers = app.rush(voucher, &users(1000..2000)).await;
    answers.extend(crowd.await.unwrap());
    assert_eq!(app.assert_stored(voucher, &answers).await, 1500);
    assert_ne!(primary(&app, voucher).await, from);
    app.finish().await;
}

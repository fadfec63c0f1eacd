//! Processes die and servers go away, and no win is lost.

use std::time::Duration;

use anyhow::Context;

use crate::support::*;

#[tokio::test]
async fn every_id_given_out_is_stored_when_an_instance_is_killed_in_mid_burst() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(1500).await;
    let crowd = app.retrying_crowd(voucher, users(0..2000));
    TestApp::until_accepted(&app.stores, voucher, 300).await;
    app.instances[0].process.kill();
    assert_eq!(app.assert_stored(voucher, &crowd.await.unwrap()).await, 1500);
    app.finish().await;
}

#[tokio::test]
async fn restarting_every_instance_keeps_the_stock() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(100).await;
    let mut answers = app.rush(voucher, &users(0..50)).await;
    app.kill_instances();
    app.start_instances().await;
    app.until_remaining(voucher, 50).await;
    answers.extend(app.rush(voucher, &users(0..200)).await);
    assert_eq!(app.assert_stored(voucher, &answers).await, 100);
    app.finish().await;
}

#[tokio::test]
async fn selling_goes_on_while_postgres_is_down() {
    let mut app = TestApp::builder().own_postgres().start().await;
    let voucher = app.voucher(50).await;
    let mut answers = vec![app.order(voucher, "before").await];
    app.postgres.as_mut().unwrap().process.kill();

    let won = app.buy(0, voucher, "during").answer().await.is(202);
    assert_eq!(app.buy(1, voucher, "during").answer().await.is(200).body, won.body);
    // That order may have been paid or cancelled since, and only Postgres knows.
    app.buy(1, voucher, "before").answer().await.problem(503, "unavailable");
    app.http.get(format!("{}/readyz", app.instances[0].url)).answer().await.is(200);

    app.instances[1].process.kill();
    app.start_instances().await;
    answers.push(won);
    answers.extend(app.rush(voucher, &users(0..100)).await);

    until(async || app.postgres.as_mut().unwrap().process.start().await).await;
    assert_eq!(app.assert_stored(voucher, &answers).await, 50);
    app.finish().await;
}

#[tokio::test]
async fn selling_goes_on_while_rabbitmq_is_out_of_reach() {
    let app = TestApp::builder().proxied().start().await;
    app.order(app.voucher(1).await, "before").await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let voucher = app.voucher(50).await;
    let answers = app.rush(voucher, &users(0..100)).await;
    assert!(app.stored_ids(voucher).await.is_empty());

    app.set_links(|links| &links.rabbitmq, Link::Sound);
    assert_eq!(app.assert_stored(voucher, &answers).await, 50);
    app.finish().await;
}

#[tokio::test]
async fn redis_killed_in_mid_sale_comes_back_with_every_win() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(1000).await;
    let crowd = app.retrying_crowd(voucher, users(0..1500));
    TestApp::until_accepted(&app.stores, voucher, 200).await;
    app.redis.nodes[0].process.kill();
    app.buy(0, voucher, "user-0").answer().await.problem(503, "unavailable");
    app.redis.start().await.unwrap();
    assert_eq!(app.assert_stored(voucher, &crowd.await.unwrap()).await, 1000);
    app.finish().await;
}

#[tokio::test]
async fn sigterm_stores_what_was_accepted() {
    let mut app = TestApp::builder().instances(1).start().await;
    let voucher = app.voucher(100_000).await;
    let mut answers = vec![app.order(voucher, "first").await];
    let requests: Vec<_> =
        users(0..600).iter().map(|user| app.buy(0, voucher, user).answer()).collect();
    let burst = tokio::spawn(futures_util::future::join_all(requests));
    TestApp::until_accepted(&app.stores, voucher, 50).await;
    assert!(app.instances[0].process.stop().await.unwrap().success());

    // No instance is left to finish the job.
    answers.extend(burst.await.unwrap());
    assert!(app.assert_stored(voucher, &answers).await >= 50);
    app.finish().await;
}

#[tokio::test]
async fn an_instance_that_stops_leaves_the_outbox_to_the_others_at_once() {
    let mut app = TestApp::builder().proxied().start().await;
    let voucher = app.voucher(100_000).await;
    app.links[1].rabbitmq.set(Link::Cut);
    app.links[0].rabbitmq.set(Link::Delay(Duration::from_millis(100)));
    let requests: Vec<_> = users(0..5000).iter().map(|user| app.buy(1, voucher, user)).collect();
    let buyers = tokio::spawn(async {
        for request in requests {
            request.answer().await;
        }
    });
    let turn = ["GET", &app.stores.gates.keys.relay_on_duty(voucher.shard())];
    let relay: String = until(async || {
        ensure!(!app.stored_ids(voucher).await.is_empty());
        app.ask_redis::<Option<_>>(&turn).await.context("no relay has the turn")
    })
    .await;

    assert!(app.instances[0].process.stop().await.unwrap().success());
    assert_ne!(app.ask_redis::<Option<String>>(&turn).await, Some(relay));
    buyers.abort();
    app.links[1].rabbitmq.set(Link::Sound);
    app.finish().await;
}

#[tokio::test]
async fn a_voucher_whose_creator_died_before_redis_had_it_heals() {
    let mut app = TestApp::builder().proxied().start().await;
    let terms = json!({"title": "Tea", "stock": 3, "price": 0});
    let create = |app: &TestApp, via| {
        app.as_operator(via, "POST /admin/vouchers").header("Idempotency-Key", "k").json(&terms)
    };
    app.links[0].redis.set(Link::BlackHoleAt(b"\"pay_within\""));
    let doomed = tokio::spawn(create(&app, 0).answer());
    app.links[0].redis.sprung().await;
    app.instances[0].process.kill();
    app.links[0].redis.set(Link::Cut);
    assert!(!doomed.await.unwrap().is_final());

    let voucher = create(&app, 1).retrying().await.is(201).id().parse().unwrap();
    app.buy(1, voucher, "ann").retrying().await.is(202);
    assert_eq!(app.count("SELECT count(*) FROM vouchers").await, 1);
    app.finish_after_losses().await;
}

#[tokio::test]
async fn missing_state_is_neither_sold_out_nor_full_stock() {
    let mut app = TestApp::builder().set("ROLE", "api").start().await;
    let (no_gate, no_buyers) = (app.voucher(2).await, app.voucher(2).await);
    let first =
        [app.buy(0, no_gate, "ann").answer().await, app.buy(0, no_buyers, "ann").answer().await];
    app.ask_redis::<()>(&[
        "DEL",
        &app.stores.gates.keys.gate(no_gate),
        &app.stores.gates.keys.buyers(no_buyers),
    ])
    .await;
    for voucher in [no_gate, no_buyers] {
        app.buy(1, voucher, "ann").answer().await.problem(503, "unavailable");
        app.buy(1, voucher, "bob").answer().await.problem(503, "unavailable");
    }

    app.restart_with("ROLE", "all").await;
    for (voucher, first) in [no_gate, no_buyers].into_iter().zip(first) {
        assert_eq!(app.buy(1, voucher, "ann").retrying().await.is(200).id(), first.id());
        app.buy(1, voucher, "bob").retrying().await.is(202);
        app.buy(1, voucher, "cy").retrying().await.problem(409, "sold_out");
    }
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_call_that_was_held_up_past_its_deadline_buys_nothing() {
    let app = TestApp::builder().proxied().start().await;
    let voucher = app.voucher(5).await;
    app.order(voucher, "first").await;
    app.links[0].redis.set(Link::BlackHoleAt(b"latecomer"));
    app.buy(0, voucher, "latecomer").answer().await.problem(503, "unavailable");
    // Another deadline passes, so that the first is well and truly over.
    app.buy(0, voucher, "latecomer").answer().await.problem(503, "unavailable");
    app.links[0].redis.set(Link::Sound);
    app.allow_retries();

    app.order(voucher, "last").await;
    app.until_remaining(voucher, 3).await;
    app.finish().await;
}

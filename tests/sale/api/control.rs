//! Changing a sale while it runs, and archiving it afterwards.

use chrono::{TimeDelta, Utc};

use crate::api::buying::time;
use crate::support::*;

#[tokio::test]
async fn a_sale_is_paused_resumed_and_rescheduled() {
    let app = TestApp::start().await;
    let voucher = app
        .voucher_with(json!({"description": "Spicy", "starts_at": "2020-01-01T00:00:00Z"}))
        .await;
    let won = app.order(voucher, "ann").await;
    for (change, state, code) in [
        (json!({"paused": true}), "paused", "paused"),
        (
            json!({"paused": false, "starts_at": Utc::now() + TimeDelta::hours(1)}),
            "scheduled",
            "not_started",
        ),
        (
            json!({"starts_at": "2020-01-01T00:00:00Z", "ends_at": Utc::now() - TimeDelta::minutes(1)}),
            "ended",
            "ended",
        ),
    ] {
        assert_eq!(app.change(voucher, change).await.is(200).body["state"], state);
        app.buy(1, voucher, "bob").answer().await.problem(409, code);
        assert_eq!(app.buy(1, voucher, "ann").answer().await.is(200).id(), won.id());
    }
    let reopened = app.change(voucher, json!({"ends_at": null})).await.is(200).body;
    assert_eq!(
        json!([reopened["state"], reopened["description"], reopened["remaining"]]),
        json!(["on_sale", "Spicy", 9])
    );
    app.buy(1, voucher, "bob").answer().await.is(202);

    for bad in [
        json!({"currency": "USD"}),
        json!({"stock": null}),
        json!({"ends_at": "2019-01-01T00:00:00Z"}),
    ] {
        app.change(voucher, bad).await.problem(422, "invalid_input");
    }
    app.finish().await;
}

#[tokio::test]
async fn a_cut_throws_out_no_queued_winner_and_they_keep_their_terms() {
    let app = TestApp::builder().proxied().start().await;
    let voucher = app.voucher(200).await;
    let mut answers = app.rush(voucher, &users(0..40)).await;
    app.until_sound().await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    answers.extend(app.rush(voucher, &users(40..100)).await);

    app.change(voucher, json!({"stock": 50, "paused": true}))
        .await
        .problem(409, "stock_below_taken");
    app.change(voucher, json!({"stock": 101, "price": 1, "pay_within_seconds": 3600}))
        .await
        .is(200);
    assert_eq!(app.buy(1, voucher, "user-99").answer().await.is(200).body["price"], 8000);
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    for (user, price, seconds) in [("user-99", 8000, 900), ("last", 1, 3600)] {
        let order = app.order(voucher, user).await;
        assert_eq!(order.body["price"], price);
        assert_eq!(
            (time(&order.body["pay_by"]) - time(&order.body["updated_at"])).num_seconds(),
            seconds
        );
        answers.push(order);
    }
    app.buy(0, voucher, "too late").answer().await.problem(409, "sold_out");
    assert_eq!(app.assert_stored(voucher, &answers).await, 101);
    app.finish().await;
}

#[tokio::test]
async fn stock_raised_and_cut_throughout_a_rush_is_sold_exactly() {
    let app = TestApp::start().await;
    let voucher = app.voucher(50).await;
    let (crowd, is_over) = (users(0..2000), std::cell::Cell::new(false));
    let rush = async {
        let answers = app.rush(voucher, &crowd).await;
        is_over.set(true);
        answers
    };
    let mut stock = 50;
    let restock = async {
        while !is_over.get() && stock < 1000 {
            for step in [40, -25] {
                let answer = app.change(voucher, json!({ "stock": stock + step })).await;
                match answer.status {
                    200 => stock += step,
                    _ => drop(answer.problem(409, "stock_below_taken")),
                }
            }
        }
    };
    let (mut answers, ()) = tokio::join!(rush, restock);
    answers.extend(app.rush(voucher, &users(2000..3100)).await);
    assert_eq!(app.assert_stored(voucher, &answers).await, stock as usize);
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE status = 'rejected'").await, 0);
    app.finish().await;
}

#[tokio::test]
async fn a_stock_change_that_dies_half_way_strands_no_unit() {
    let mut app = TestApp::builder().proxied().lay_out().await;
    app.instances[0].set("ROLE", "api");
    // A cut that reached only Redis is undone. A raise that reached only Postgres is finished.
    for (asked, sold) in [(2, 5), (8, 8)] {
        app.start_instances().await;
        let voucher = app.voucher(5).await;
        let links = &app.links[0];
        let (link, at) = if asked < 5 {
            (&links.postgres, &b"COMMIT"[..])
        } else {
            (&links.redis, &b"\"pay_within\""[..])
        };
        link.set(Link::BlackHoleAt(at));
        let change = app
            .as_operator(0, &format!("PATCH /admin/vouchers/{voucher}"))
            .json(&json!({ "stock": asked }));
        let doomed = tokio::spawn(change.answer());
        link.sprung().await;
        app.instances[0].process.kill();
        link.set(Link::Cut);
        assert!(!doomed.await.unwrap().is_final());

        app.until_sound().await;
        // A version beyond the raise's own would make its editor's ETag stale.
        assert_eq!(app.count("SELECT version FROM vouchers ORDER BY id DESC LIMIT 1").await, 2);
        link.set(Link::Sound);
        let answers = app.retrying_crowd(voucher, users(0..20)).await.unwrap();
        assert_eq!(app.assert_stored(voucher, &answers).await, sold);
    }
    app.finish().await;
}

#[tokio::test]
async fn an_ended_sale_leaves_redis_and_still_answers() {
    let app = TestApp::builder().set("SALE_RETENTION_SECONDS", 0).start().await;
    let voucher = app.voucher_with(json!({"stock": 3, "starts_at": "2020-01-01T00:00:00Z"})).await;
    let (ann, bob) = (app.order(voucher, "ann").await, app.order(voucher, "bob").await);
    app.change(voucher, json!({"ends_at": "2021-01-01T00:00:00Z"})).await.is(200);
    until(async || {
        ensure!(app.count("SELECT count(*) FROM vouchers WHERE archived").await == 1);
        let keys = [app.stores.gates.keys.gate(voucher), app.stores.gates.keys.buyers(voucher)];
        ensure!(app.ask_redis::<u32>(&["EXISTS", &keys[0], &keys[1]]).await == 0);
        Ok(())
    })
    .await;

    assert_eq!(app.buy(1, voucher, "ann").answer().await.is(200).body, ann.body);
    assert_eq!(
        app.as_user(1, "ann", &format!("GET /vouchers/{voucher}/orders/mine")).answer().await.body,
        ann.body
    );
    app.buy(1, voucher, "cy").answer().await.problem(409, "ended");
    app.operate(&bob.id(), "cancel").await.is(200);
    app.until_remaining(voucher, 2).await;
    app.until_sound().await;
    app.allow_retries();

    app.change(voucher, json!({"ends_at": null})).await.is(200);
    let answers = app.rush(voucher, &[vec!["ann".to_owned()], users(0..10)].concat()).await;
    assert_eq!(app.assert_stored(voucher, &answers).await, 3);
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_change_is_answered_although_its_sale_is_archived_right_after_it() {
    let app = TestApp::builder().instances(1).set("ROLE", "api").start().await;
    let voucher = app.voucher(1).await;
    app.ask_redis::<()>(&["DEL", &app.stores.gates.keys.gate(voucher)]).await;
    let archive = async {
        app.until_count("SELECT version FROM vouchers", 2).await;
        // As if a queued order had been stored first.
        app.sql("UPDATE vouchers SET archived = true; UPDATE tallies SET taken = 1").await.unwrap();
    };
    let (changed, ()) = tokio::join!(app.change(voucher, json!({"ends_at": Utc::now()})), archive);
    changed.is(200).has(json!({"state": "ended", "remaining": 0}));
    app.sql("UPDATE tallies SET taken = 0").await.unwrap();
    app.finish().await;
}

/// Each is stopped in its call to Redis, which lasts as long as the test likes.
#[tokio::test]
async fn no_transaction_is_open_while_redis_is_asked() {
    let app = TestApp::builder().instances(1).proxied().start().await;
    let (sold, unused) = (app.voucher(5).await, app.voucher(5).await);
    let order = app.order(sold, "ann").await.id();
    let locks = "SELECT count(*) FROM (SELECT FROM vouchers, tallies, orders FOR UPDATE NOWAIT) AS all_rows";
    for (route, body, call) in [
        (format!("PATCH /admin/vouchers/{sold}"), json!({"stock": 2}), &b"patience_ms"[..]),
        (format!("DELETE /admin/vouchers/{unused}"), json!({}), b"unused_at"),
        (format!("POST /admin/orders/{order}/cancel"), json!({}), b"give_back"),
    ] {
        app.links[0].redis.set(Link::BlackHoleAt(call));
        let asked = tokio::spawn(app.as_operator(0, &route).json(&body).answer());
        app.links[0].redis.sprung().await;
        assert!(app.count(locks).await > 0, "{route}");
        app.links[0].redis.set(Link::Sound);
        asked.await.unwrap();
    }
    app.finish().await;
}

#[tokio::test]
async fn a_cut_that_redis_forgets_before_it_is_committed_throws_out_no_winner() {
    let mut app = TestApp::builder().proxied().lay_out().await;
    app.instances[0].set("ROLE", "api");
    app.start_instances().await;
    let voucher = app.voucher(5).await;
    // The cut has been agreed to, and its transaction has yet to begin.
    app.links[0].postgres.set(Link::BlackHoleAt(b"BEGIN"));
    let cut = app.as_operator(0, &format!("PATCH /admin/vouchers/{voucher}"));
    let cut = tokio::spawn(cut.json(&json!({"stock": 1})).answer());
    app.links[0].postgres.sprung().await;

    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.buy(1, voucher, "ann").retrying().await.is(202);
    app.links[1].rabbitmq.set(Link::Cut);
    app.links[0].rabbitmq.set(Link::Cut);
    app.buy(1, voucher, "bob").retrying().await.is(202);
    app.links[0].postgres.set(Link::Sound);
    assert_ne!(cut.await.unwrap().status, 200);

    app.set_links(|links| &links.rabbitmq, Link::Sound);
    app.until_count("SELECT count(*) FROM orders WHERE status = 'unpaid'", 2).await;
    app.finish_after_losses().await;
}

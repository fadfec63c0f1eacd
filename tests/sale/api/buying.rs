use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use seckill::domain::OrderId;
use tokio::io::AsyncWriteExt;

use crate::support::*;

pub async fn the_last_unit_goes_to_one_of_200(app: &TestApp) {
    let voucher = app.voucher(1).await;
    let answers = app.rush(voucher, &users(0..200)).await;
    assert_eq!(app.assert_stored(voucher, &answers).await, 1);
    for loser in answers.into_iter().filter(|answer| !answer.has_order()) {
        loser.problem(409, "sold_out");
    }
}

pub async fn repeat_clicks_burn_no_stock(app: &TestApp) {
    let voucher = app.voucher(10).await;
    let answers = app.rush(voucher, &vec!["eager".to_owned(); 64]).await;
    let with_status = |status| answers.iter().filter(|answer| answer.status == status).count();
    assert_eq!((with_status(202), with_status(200)), (1, 63));
    assert_eq!(app.assert_stored(voucher, &answers).await, 1);
    app.until_remaining(voucher, 9).await;
}

pub async fn a_winner_who_retries_after_sell_out_gets_their_order(app: &TestApp) {
    let voucher = app.voucher(1).await;
    let won = app.order(voucher, "winner").await;
    app.buy(1, voucher, "loser").answer().await.problem(409, "sold_out");
    let again = app.buy(1, voucher, "winner").answer().await.is(200);
    assert_eq!(again.body, won.body);
    assert_eq!(again.header("location"), won.header("location"));
}

pub async fn every_shard_sells_with_ids_of_its_own(app: &TestApp) {
    let mut vouchers = Vec::new();
    for _ in 0..20 {
        vouchers.push(app.voucher(15).await);
    }
    let crowd = users(0..20);
    let rushes =
        futures_util::future::join_all(vouchers.iter().map(|&id| app.rush(id, &crowd))).await;
    app.until_sound().await;
    let mut ids = BTreeSet::new();
    for (voucher, answers) in vouchers.into_iter().zip(rushes) {
        let won: BTreeSet<_> =
            answers.iter().filter(|answer| answer.has_order()).map(Answer::id).collect();
        assert_eq!(app.stored_ids(voucher).await, won);
        ids.extend(won);
    }
    assert_eq!(ids.len(), 20 * 15);
}

pub async fn units_return_and_stock_changes(app: &TestApp) {
    let voucher = app.voucher(5).await;
    let (ann, bob) = (app.order(voucher, "ann").await.id(), app.order(voucher, "bob").await.id());
    app.change(voucher, json!({"stock": 1})).await.problem(409, "stock_below_taken");
    app.change(voucher, json!({"stock": 2})).await.is(200);
    app.operate(&ann, "cancel").await.is(200);
    app.expire(&bob).await;
    app.until_remaining(voucher, 2).await;
    assert_eq!(app.assert_stored(voucher, &app.rush(voucher, &users(0..10)).await).await, 2);
}

/// The sales that every Redis topology must pass.
pub async fn sales(app: &TestApp) {
    the_last_unit_goes_to_one_of_200(app).await;
    repeat_clicks_burn_no_stock(app).await;
    a_winner_who_retries_after_sell_out_gets_their_order(app).await;
    every_shard_sells_with_ids_of_its_own(app).await;
    units_return_and_stock_changes(app).await;
}

#[tokio::test]
async fn sales_on_a_lone_redis() {
    let app = TestApp::start().await;
    sales(&app).await;
    app.finish().await;
}

#[tokio::test]
async fn nobody_buys_outside_the_window() {
    let app = TestApp::start().await;
    let hours = |hours| Utc::now() + TimeDelta::hours(hours);
    let early = app.voucher_with(json!({"starts_at": hours(1)})).await;
    let late = app.voucher_with(json!({"starts_at": hours(-2), "ends_at": hours(-1)})).await;
    let paused = app.voucher_with(json!({"paused": true})).await;

    for (voucher, code, state) in [
        (early, "not_started", "scheduled"),
        (late, "ended", "ended"),
        (paused, "paused", "paused"),
    ] {
        for answer in app.rush(voucher, &users(0..20)).await {
            answer.problem(409, code);
        }
        let shown = app.request(1, &format!("GET /vouchers/{voucher}")).answer().await.is(200).body;
        assert_eq!((&shown["remaining"], &shown["state"]), (&json!(10), &json!(state)));
    }
    let wait: u32 = app.buy(0, early, "keen").answer().await.header("retry-after").parse().unwrap();
    assert!((3500..=3600).contains(&wait), "{wait}");
    app.finish().await;
}

#[tokio::test]
async fn a_scheduled_sale_opens_by_itself_and_not_before() {
    let app = TestApp::start().await;
    let start = Utc::now() + TimeDelta::milliseconds(1500);
    let voucher = app.voucher_with(json!({"starts_at": start})).await;
    let won = until(async || {
        let answer = app.buy(0, voucher, "keen").answer().await;
        ensure!(answer.has_order());
        Ok(answer)
    })
    .await;
    assert!(time(&won.body["created_at"]) >= start - TimeDelta::milliseconds(1));
    app.finish().await;
}

pub fn time(value: &Value) -> DateTime<Utc> {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_queued_buyer_is_never_told_that_they_lost() {
    let mut app = TestApp::builder().set("ROLE", "api").start().await;
    let voucher = app.voucher(1).await;
    let won = app.buy(0, voucher, "ann").header("Prefer", "wait=1").answer().await.is(202);
    let own = format!("GET /vouchers/{voucher}/orders/{}", won.id());
    assert_eq!(format!("GET {}", won.header("location").replace("/api/v1", "")), own);
    assert_eq!((&won.body["status"], &won.body["pay_by"]), (&json!("queued"), &Value::Null));

    let mine = format!("GET /vouchers/{voucher}/orders/mine");
    for route in [&own, &mine, &format!("POST /vouchers/{voucher}/orders")] {
        assert_eq!(app.as_user(1, "ann", route).answer().await.is(200).body, won.body);
    }
    for route in [&own, &mine] {
        app.as_user(1, "bob", route).answer().await.problem(404, "order_not_found");
    }

    // The instance that she waits on is not the one that stores her order.
    let waiting = tokio::spawn(app.as_user(0, "ann", &own).header("Prefer", "wait=10").answer());
    app.instances[1].process.kill();
    app.instances[1].set("ROLE", "all").process.start().await.unwrap();
    let stored = waiting.await.unwrap().is(200).body;
    assert_eq!((&stored["status"], &stored["version"]), (&json!("unpaid"), &json!(1)));
    assert_eq!(stored["created_at"], won.body["created_at"]);
    assert_eq!(time(&stored["pay_by"]) - time(&stored["updated_at"]), TimeDelta::seconds(900));
    app.as_user(1, "bob", &own).answer().await.problem(404, "order_not_found");
    app.finish().await;
}

#[tokio::test]
async fn waiting_buyers_share_their_queries() {
    let app = TestApp::builder().proxied().start().await;
    let voucher = app.voucher(300).await;
    app.order(voucher, "first").await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let lookups = || app.links.iter().map(|links| links.postgres.sightings()).sum::<u64>();

    let crowd = users(0..299);
    let buy = |(via, user): (usize, &String)| {
        app.buy(via, voucher, user).header("Prefer", "wait=10").answer()
    };
    let heal = async {
        TestApp::until_accepted(&app.stores, voucher, 300).await;
        // A query that names an order has a value of 8 bytes, and these ids all begin alike.
        let shard = app.stores.gates.inspect(voucher.shard(), &[voucher.into()]).await.unwrap();
        let last_id = OrderId::new(shard.gates[0].last_order, voucher.shard());
        let prefix = [&8_i32.to_be_bytes()[..], &last_id.0.to_be_bytes()[..2]].concat();
        app.links.iter().for_each(|links| links.postgres.watch_for(prefix.clone()));
        app.set_links(|links| &links.rabbitmq, Link::Sound);
    };
    let (answers, ()) =
        tokio::join!(futures_util::future::join_all(crowd.iter().enumerate().map(buy)), heal);
    assert!((1..=60).contains(&lookups()), "{} queries for 299 buyers", lookups());
    answers.into_iter().for_each(|answer| assert_eq!(answer.is(201).body["status"], "unpaid"));
    app.finish().await;
}

#[tokio::test]
async fn buyers_who_hang_up_take_no_unit_with_them() {
    let app = TestApp::start().await;
    let voucher = app.voucher(1000).await;
    for (via, user) in users(0..500).iter().enumerate() {
        let token = app.credentials.token(user).unwrap();
        let request = format!(
            "POST /api/v1/vouchers/{voucher}/orders HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n"
        );
        let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", app.instances[via % 2].port))
            .await
            .unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        // They hang up at every stage of the request.
        tokio::spawn(async move {
            tokio::time::sleep(std::time::Duration::from_millis(via as u64 % 20)).await;
            drop(socket);
        });
    }
    TestApp::until_accepted(&app.stores, voucher, 1).await;
    until(async || {
        let stored = app.stored_ids(voucher).await.len();
        ensure!(
            app.ask_redis::<usize>(&["HGET", &app.stores.gates.keys.gate(voucher), "taken"]).await
                == stored
        );
        Ok(())
    })
    .await;
    app.finish().await;
}

#[tokio::test]
async fn an_id_survives_a_parser_that_has_only_doubles() {
    let app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    let won = app.order(voucher, "ann").await;
    assert!(
        won.id().parse::<u64>().unwrap() > 1 << 53,
        "the test needs an id that a double would round"
    );
    let as_javascript_sees_it = |value: &Value| value.as_f64().map_or(value.clone(), Value::from);
    let id = as_javascript_sees_it(&won.body["id"]);
    let route = format!("GET /vouchers/{voucher}/orders/{}", id.as_str().unwrap());
    assert_eq!(app.as_user(1, "ann", &route).answer().await.is(200).body, won.body);
    app.finish().await;
}

#[tokio::test]
async fn a_buyer_pages_through_their_own_orders_and_a_free_one_is_paid() {
    let app = TestApp::start().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        let voucher = app.voucher_with(json!({"price": 0, "currency": null})).await;
        app.order(voucher, "bob").await;
        let order = app.order(voucher, "ann").await;
        assert_eq!((&order.body["status"], &order.body["pay_by"]), (&json!("paid"), &Value::Null));
        assert_eq!(order.body["redemption_code"].as_str().unwrap().len(), 16);
        ids.insert(0, order.body);
    }
    let first = app.as_user(0, "ann", "GET /orders?limit=2").answer().await.is(200).body;
    assert_eq!(first, json!({"data": ids[..2], "has_more": true}));
    let next = format!("GET /orders?limit=2&starting_after={}", ids[1]["id"].as_str().unwrap());
    assert_eq!(
        app.as_user(1, "ann", &next).answer().await.body,
        json!({"data": ids[2..], "has_more": false})
    );
    app.finish().await;
}

#[tokio::test]
async fn any_user_id_stays_what_it_was() {
    let app = TestApp::start().await;
    let voucher = app.voucher(20).await;
    let longest = "长".repeat(85);
    for user in [
        "张三 🍲",
        "a\"b\\c/\n\t\u{7f}",
        "{1}:x",
        "'; DROP TABLE orders; --",
        "1",
        "01",
        "1.0",
        " 1",
        "null",
        &longest,
    ] {
        assert_eq!(app.order(voucher, user).await.body["user_id"], user);
    }
    app.until_remaining(voucher, 10).await;
    app.finish().await;
}

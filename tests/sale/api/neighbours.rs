//! What one crowd, import or download must leave to everyone else.

use futures_util::future::join_all;
use seckill::domain::VoucherId;

use crate::api::commands::text;
use crate::support::*;

#[tokio::test]
async fn those_who_wait_in_a_line_leave_room_for_buyers_and_are_told_when_to_come_back() {
    let app = TestApp::builder().instances(1).set("MAX_REQUESTS", 6).start().await;
    let line = app.voucher_with(json!({"starts_at": "2999-01-01T00:00:00Z", "line": {}})).await;
    let (other, people) = (app.voucher(5).await, users(0..10));
    for user in &people {
        app.in_line("PUT", line, user, Value::Null).await.is(201);
    }
    let wait = |user: &str| {
        app.as_user(0, user, &format!("GET /vouchers/{line}/entries/mine"))
            .header("Prefer", "wait=10")
            .answer()
    };

    // Of any two, one is held for as long as the test lasts, and the other is sent away.
    let mut held = tokio::spawn(wait(&people[0]));
    for user in &people[1..] {
        let mut next = tokio::spawn(wait(user));
        let (answer, is_first) = tokio::select! {
            answer = &mut held => (answer, true),
            answer = &mut next => (answer, false),
        };
        assert_eq!(
            answer.unwrap().is(200).has(json!({"status": "waiting"})).header("retry-after"),
            "1"
        );
        held = if is_first { next } else { held };
    }
    app.wish(other, "ann", json!({})).await.is(201);
    let impatient = until(async || {
        let answers = join_all([wait(&people[9]), wait(&people[9])]).await;
        answers
            .into_iter()
            .find(|answer| answer.status == 429)
            .ok_or(anyhow::anyhow!("nobody is slowed"))
    });
    impatient.await.problem(429, "rate_limited");
    app.finish().await;
}

#[tokio::test]
async fn an_edit_that_is_slow_holds_up_no_order_and_a_cut_is_still_guarded() {
    let app = TestApp::builder().instances(1).start().await;
    let voucher = app.voucher(5).await;
    let order = app.order(voucher, "ann").await.id();
    let mut editor = app.connect().await;
    sqlx::raw_sql("BEGIN; UPDATE vouchers SET title = 'Tea', version = version + 1")
        .execute(&mut editor)
        .await
        .unwrap();
    app.wish(voucher, "bob", json!({})).await.is(201);
    app.operate(&order, "cancel").await.is(200);
    let cut =
        sqlx::raw_sql("UPDATE vouchers SET stock = 0").execute(&mut editor).await.unwrap_err();
    assert!(cut.to_string().contains("never_oversold"), "{cut}");
    sqlx::raw_sql("ROLLBACK").execute(&mut editor).await.unwrap();
    app.finish().await;
}

#[tokio::test]
async fn downloads_that_hang_leave_connections_for_an_operator() {
    let app = TestApp::builder().instances(1).set("ROLE", "api").start().await;
    let mut obstacle = app.connect().await;
    sqlx::raw_sql("BEGIN; LOCK TABLE order_history").execute(&mut obstacle).await.unwrap();
    let route = "GET /admin/settlements/movements.csv?from=2027-01-01&to=2027-01-01";
    let downloads = join_all((0..20).map(|_| app.as_operator(0, route).answer()));
    let meanwhile = async {
        app.until_blocked("order_history").await;
        app.read("/admin/keys").await;
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        assert_eq!(app.count(waiting).await, 1);
        sqlx::raw_sql("COMMIT").execute(&mut obstacle).await.unwrap();
    };
    assert!(tokio::join!(downloads, meanwhile).0.iter().all(|answer| answer.status == 200));
    app.finish().await;
}

#[tokio::test]
async fn a_list_counts_queued_orders() {
    let mut app = TestApp::builder().instances(1).set("ROLE", "api").start().await;
    let (sold, _) = (app.voucher(5).await, app.voucher(7).await);
    app.buy(0, sold, "ann").answer().await.is(202);
    let page = app.request(0, "GET /vouchers").answer().await.is(200).body;
    assert_eq!([0, 1].map(|place| page["data"][place]["remaining"].clone()), [7, 4]);
    app.restart_with("ROLE", "all").await;
    app.finish().await;
}

#[tokio::test]
async fn a_filter_of_holders_has_all_of_them_or_is_not_given() {
    let app = TestApp::builder().instances(1).start().await;
    let (gates, voucher, holders) = (&app.stores.gates, VoucherId(7), users(0..25_000));
    let key = gates.keys.buyers(voucher);
    let fields = holders.iter().flat_map(|user| [user.as_str(), "1:1"]);
    app.ask_redis::<()>(&Vec::from_iter(["HSET", &key].into_iter().chain(fields))).await;

    let filter = gates.filter_of_holders(voucher, holders.len()).await.unwrap().unwrap();
    let count =
        |users: &[String]| users.iter().filter(|user| filter.contains(user.as_bytes())).count();
    assert_eq!(count(&holders), 25_000);
    assert!(count(&users(25_000..50_000)) < 250);
    assert!(gates.filter_of_holders(voucher, holders.len() + 1).await.unwrap().is_none());
    app.finish().await;
}

#[tokio::test]
async fn a_full_redis_is_named_by_the_status_and_the_doctor() {
    let app = TestApp::builder().instances(1).start().await;
    let (voucher, redis) = (app.voucher(5).await, &app.redis.nodes[0]);
    assert_eq!(app.read("/admin/status").await["redis_full"], false);
    redis.ask::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await.unwrap();
    app.buy(0, voucher, "ann").answer().await.problem(503, "unavailable");
    let status = app.read("/admin/status").await;
    assert_eq!([&status["redis_full"], &status["servers"]["redis"]], [true, false]);
    let doctor = app.run(&["doctor"]).await;
    assert!(
        !doctor.status.success() && text(&doctor.stdout).contains("it is at its `maxmemory`"),
        "{doctor:?}"
    );
    redis.ask::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await.unwrap();
    app.order(voucher, "ann").await;
    app.finish().await;
}

#[tokio::test]
async fn a_delivered_webhook_keeps_no_body_and_can_still_be_sent_again() {
    let receiver = Receiver::start(|_| (200, String::new())).await;
    let hook = format!("shop:whsec_{}:{}", "A".repeat(32), receiver.url);
    let app = TestApp::builder().instances(1).set("WEBHOOKS", hook).start().await;
    let order = app.order(app.voucher(1).await, "ann").await.id();
    let emptied = "SELECT count(*) FROM deliveries WHERE status = 'delivered' AND body IS NULL";
    app.until_count(emptied, 1).await;
    app.pay(&order, "p").await.is(200);
    app.until_count(emptied, 2).await;
    app.admin("POST /admin/deliveries/1/retry", Value::Null).await.is(200);
    app.until_count(emptied, 2).await;
    let bodies = Vec::from_iter(receiver.requests().into_iter().map(|request| request.body));
    assert_eq!((bodies.len(), &bodies[2]), (3, &bodies[0]));
    app.finish().await;
}

//! What released versions stored, with orders in flight, opens whole. What a newer one stored is
//! refused, and kept.
//!
//! In `tests/formats/1`, voucher 1 has 10 units. Ann has paid, Bob has redeemed, Cy has yet to pay,
//! and Dee has cancelled, but her unit has not returned. Eve's order is in the queue, and Fay's in the
//! outbox. A second payment of Ann's is due for a refund, and one message is parked.
//!
//! In `tests/formats/2`, voucher 1 is deleted and voucher 19 is a draft. Voucher 17 has 20 units, and is in a
//! campaign. Ann and Bob have each spent one of three, and the rest of Bob's is due for a refund. Eve's order for two
//! is in the queue, and Fay's in the outbox. Voucher 18 has a drawn line of Cy and Dee, and Gus's late entry is in the outbox.
//!
//! In `tests/formats/3`, voucher 17 has a round of 10 units, one for each phone number, and allows one lapse. Ann has spent
//! one of three at a branch, which has been paid for it, and her code is reissued. Bob has cancelled, and Dee has a checkout
//! open. Eve's order for two is in the queue, and Fay's in the outbox. Voucher 18 is called off, so Cy's payment is
//! due for a refund. Mallory is blocked.

use seckill::domain::VoucherId;

use crate::support::*;

const VOUCHER: VoucherId = VoucherId(1);

async fn with_format_1() -> TestApp {
    with_format(1, 2).await
}

fn fixture(format: u32, name: &str) -> String {
    let path = format!("{}/tests/formats/{format}/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap().trim_end().to_owned()
}

async fn with_format(format: u32, last_migration: i64) -> TestApp {
    // The fixture only gets older, and nothing in it must be pruned.
    let app = TestApp::builder().set("EVENT_RETENTION_SECONDS", u32::MAX);
    let app = app.set("SALE_RETENTION_SECONDS", u32::MAX).lay_out().await;
    // Its schema as it was: later migrations must run over its rows.
    let migrations = sqlx::migrate!()
        .iter()
        .filter(|migration| migration.version <= last_migration)
        .cloned()
        .collect();
    sqlx::migrate::Migrator::with_migrations(migrations).run(&app.stores.db.0).await.unwrap();
    app.sql(&fixture(format, "postgres.sql")).await.unwrap();

    for line in fixture(format, "redis.jsonl").lines() {
        let line = line.replace("NAMESPACE", app.stores.gates.keys.namespace());
        let command: Vec<String> = serde_json::from_str(&line).unwrap();
        app.ask_redis::<()>(&command.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }

    // Declared here by hand, since RabbitMQ would refuse a release that changed these arguments.
    let mut arguments = lapin::types::FieldTable::default();
    arguments.insert("x-queue-type".into(), lapin::types::AMQPValue::LongString("quorum".into()));
    arguments.insert("x-single-active-consumer".into(), true.into());
    arguments.insert("x-delivery-limit".into(), i32::MAX.into());
    let broker =
        lapin::Connection::connect(&app.env["AMQP_URL"], Default::default()).await.unwrap();
    let (name, durable) = (
        format!("{}.orders.1", app.env["NAMESPACE"]),
        lapin::options::QueueDeclareOptions::durable(),
    );
    broker
        .create_channel()
        .await
        .unwrap()
        .queue_declare(name.into(), durable, arguments)
        .await
        .unwrap();
    let (queue, message) = (app.queue_of(VOUCHER).await, fixture(format, "message.jsonl"));
    match format {
        ..3 => queue.publish(message.as_bytes()).await.unwrap(),
        _ => {
            queue.publish_as(&fixture(format, "message-id.txt"), message.as_bytes()).await.unwrap()
        }
    }
    app
}

/// Newest first, and each as its user, status, units and spent units.
async fn orders_of(app: &TestApp, voucher: VoucherId) -> (Value, Vec<String>) {
    let orders = app.read(&format!("/admin/orders?voucher_id={voucher}")).await["data"].take();
    let summary = |order: &Value| {
        let fields = ["user_id", "status", "quantity", "redeemed_quantity"];
        fields.map(|field| order[field].to_string()).join(" ").replace('"', "")
    };
    let summaries = orders.as_array().unwrap().iter().map(summary).collect();
    (orders, summaries)
}

async fn assert_whole(mut app: TestApp) {
    app.start_instances().await;
    app.until_sound().await;
    let orders = app.as_operator(0, "GET /admin/orders").answer().await.is(200).body["data"].take();
    let orders = orders.as_array().unwrap();
    let summary: Vec<_> = orders
        .iter()
        .rev()
        .map(|order| {
            format!("{} {}", order["user_id"].as_str().unwrap(), order["status"].as_str().unwrap())
        })
        .collect();
    assert_eq!(
        summary,
        ["ann paid", "bob redeemed", "cy unpaid", "dee cancelled", "eve unpaid", "fay unpaid"]
    );

    app.until_remaining(VOUCHER, 5).await;
    assert_eq!(app.buy(1, VOUCHER, "fay").answer().await.is(200).body, orders[0]);
    app.redeem(orders[5]["redemption_code"].as_str().unwrap(), "till").await.is(200);
    app.order(VOUCHER, "dee").await;
    for (list, length) in [("payments?status=refund_due", 1), ("parked", 1), ("events", 13)] {
        let page = app.as_operator(1, &format!("GET /admin/{list}")).answer().await.is(200).body;
        assert_eq!(page["data"].as_array().unwrap().len(), length, "{list}");
    }
    assert_eq!(
        app.count("SELECT generation FROM vouchers").await,
        1,
        "a rebuild would hide a fault"
    );
    app.finish_after_losses().await;
}

#[tokio::test]
async fn format_1_opens_whole() {
    assert_whole(with_format_1().await).await;
}

#[tokio::test]
async fn format_2_opens_whole() {
    let mut app = with_format(2, 10).await;
    app.start_instances().await;
    app.until_sound().await;
    let (voucher, line) = (VoucherId(17), VoucherId(18));
    let (orders, summaries) = orders_of(&app, voucher).await;
    assert_eq!(summaries, ["fay unpaid 1 0", "eve unpaid 2 0", "bob redeemed 3 1", "ann paid 3 1"]);
    app.until_remaining(voucher, 13).await;
    let (till, code) = (fixture(2, "key.txt"), json!({"code": orders[3]["redemption_code"]}));
    app.at_till(&till, "/check", code).await.is(200).has(json!({"remaining": 2}));
    assert_eq!(app.read("/admin/payments?status=refund_due").await["data"][0]["amount"], 16_000);
    assert_eq!(crate::api::catalogue::titles(&app, "/vouchers").await, ["Duck", "火锅 hotpot"]);

    app.until_entry(line, "gus", json!({"status": "waiting", "rank": 3})).await;
    app.change(line, json!({"stock": 3})).await.is(200);
    app.until_entry(line, "gus", json!({"status": "served"})).await;
    assert_eq!(
        app.count("SELECT max(generation) FROM vouchers").await,
        1,
        "a rebuild would hide a fault"
    );
    app.finish_after_losses().await;
}

#[tokio::test]
async fn format_3_opens_whole() {
    let mut app = with_format(3, 18).await;
    // Its journal is past any age that can be set, sooner or later.
    app.restart_with("JOURNAL_SECONDS", "1").await;
    app.until_sound().await;
    let (voucher, called_off) = (VoucherId(17), VoucherId(18));
    let (orders, summaries) = orders_of(&app, voucher).await;
    assert_eq!(
        summaries,
        ["fay unpaid 1 0", "eve unpaid 2 0", "dee unpaid 1 0", "bob cancelled 1 0", "ann paid 3 1"]
    );
    app.until_remaining(voucher, 3).await;
    let (till, code) = (fixture(3, "key.txt"), json!({"code": orders[4]["redemption_code"]}));
    app.at_till(&till, "/check", code).await.is(200).has(json!({"remaining": 2}));

    for (user, phone, status, code) in [
        ("eves-other-account", 5, 409, "already_claimed"),
        ("bobs-other-account", 2, 409, "too_many_lapses"),
        ("mallory", 7, 403, "blocked"),
    ] {
        let claims = json!({"phone_number": format!("+861380000000{phone}")});
        let token = app.credentials.token_with(user, serde_json::from_value(claims).unwrap());
        let buy = app.request(0, &format!("POST /vouchers/{voucher}/orders"));
        buy.bearer_auth(token.unwrap()).answer().await.problem(status, code);
    }

    assert_eq!(orders_of(&app, called_off).await.1, ["cy refunded 1 0"]);
    for (list, only) in [
        ("jobs", json!({"action": "call_off", "status": "done"})),
        ("payments?status=refund_due", json!({"id": "pay-cy", "amount": 800})),
        ("payouts", json!({"shop_id": "east", "amount": 7600})),
    ] {
        let page = app.read(&format!("/admin/{list}")).await["data"].take();
        assert_eq!(page.as_array().unwrap().len(), 1, "{list}");
        assert_has(&page[0], &only);
    }
    assert_eq!(app.count("SELECT count(*) FROM checkouts").await, 1);
    app.finish().await;
}

#[tokio::test]
async fn a_backup_of_format_1_that_redis_knows_nothing_of_uses_no_id_again() {
    let mut app = with_format_1().await;
    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.start_instances().await;
    assert!(app.voucher(1).await.0 > 1_000_000);
    assert!(app.count("SELECT last_event FROM event_log").await > 1_000_000);
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_newer_schema_or_redis_format_is_refused_and_kept() {
    let mut app = with_format_1().await;
    app.sql("UPDATE schema_format SET version = version + 1000").await.unwrap();
    assert!(!app.run(&["migrate"]).await.status.success());
    let refusal = app.run(&["serve", "--listen=127.0.0.1:0"]).await;
    assert!(
        crate::api::commands::text(&refusal.stderr).contains("from a newer release of seckill")
    );
    app.sql("UPDATE schema_format SET version = version - 1000").await.unwrap();

    let ledger = app.stores.gates.keys.counters(VOUCHER.shard());
    app.ask_redis::<()>(&["HSET", &ledger, "format", "1000"]).await;
    app.start_instances().await;
    app.buy(0, VOUCHER, "gus").answer().await.problem(503, "unavailable");
    app.until_logged("written by a newer release of seckill").await;
    app.kill_instances();
    app.ask_redis::<()>(&["HSET", &ledger, "format", "1"]).await;
    assert_whole(app).await;
}

#[tokio::test]
async fn a_newer_message_is_parked_whole() {
    let app = TestApp::start().await;
    let message = r#"{"format": 1000, "orders": "of a kind that is yet to be invented"}"#;
    app.queue_of(VOUCHER).await.publish(message.as_bytes()).await.unwrap();
    app.until_logged("it has format 1000, and this release reads format").await;
    assert_eq!(
        app.as_operator(0, "GET /admin/parked").answer().await.body["data"][0]["body"],
        message
    );
    app.finish_after_losses().await;
}

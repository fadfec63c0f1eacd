//! What an operator does with messages that could not be stored.

use seckill::domain::VoucherId;

use crate::support::*;

async fn refuse_ann(app: &TestApp) {
    app.sql("ALTER TABLE orders ADD CONSTRAINT obstacle CHECK (user_id <> 'ann')").await.unwrap();
}

async fn admit_ann(app: &TestApp) {
    app.sql("ALTER TABLE orders DROP CONSTRAINT obstacle").await.unwrap();
}

/// Waits for a message newer than this one, and returns its id and all that is shown of it.
async fn parked_after(app: &TestApp, id: &str) -> (String, String) {
    until(async || {
        let list = app.as_operator(0, "GET /admin/parked").answer().await.is(200).body;
        let newest = &list["data"][0];
        ensure!(newest["id"].as_str().is_some_and(|newest| newest != id));
        Ok((newest["id"].as_str().unwrap().to_owned(), newest.to_string()))
    })
    .await
}

async fn act(app: &TestApp, id: &str, verb: &str) -> Answer {
    app.as_operator(1, &format!("POST /admin/parked/{id}/{verb}")).answer().await
}

/// A voucher whose only unit Ann won, and which is on sale again. With her order and its message.
async fn resold(app: &TestApp) -> (VoucherId, Answer, String) {
    let voucher = app.voucher(1).await;
    refuse_ann(app).await;
    let won = app.buy(0, voucher, "ann").answer().await.is(202);
    let (message, _) = parked_after(app, "").await;
    app.until_sound().await;
    app.until_remaining(voucher, 1).await;
    admit_ann(app).await;
    (voucher, won, message)
}

#[tokio::test]
async fn a_parked_order_is_listed_and_stored_by_a_replay() {
    let app = TestApp::start().await;
    let voucher = app.voucher(5).await;
    refuse_ann(&app).await;
    let won = app.buy(0, voucher, "ann").answer().await.is(202);

    let (first, shown) = parked_after(&app, "").await;
    assert!(shown.contains("obstacle") && shown.contains("ann"), "{shown}");
    act(&app, &first, "replay").await.is(200);
    let (second, _) = parked_after(&app, &first).await;
    admit_ann(&app).await;
    act(&app, &second, "replay").await.is(200);
    act(&app, &second, "replay").await.problem(404, "message_not_found");
    assert_eq!(app.assert_stored(voucher, &[won]).await, 1);

    app.queue_of(voucher).await.publish(b"garbage").await.unwrap();
    let (garbage, _) = parked_after(&app, "").await;
    act(&app, &garbage, "replay").await.is(200);
    let (garbage, _) = parked_after(&app, &garbage).await;
    assert_eq!(act(&app, &garbage, "discard").await.is(200).body["body"], "garbage");
    assert_eq!(app.count("SELECT count(*) FROM parked_messages").await, 0);
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn nobody_wins_the_unit_of_an_order_that_is_being_replayed() {
    let app = TestApp::builder().proxied().start().await;
    let (voucher, anns, message) = resold(&app).await;

    app.set_links(|links| &links.rabbitmq, Link::Cut);
    act(&app, &message, "replay").await.is(200);
    app.buy(0, voucher, "bob").answer().await.problem(503, "unavailable");
    app.until_logged("a parked order is being replayed").await;
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    app.buy(0, voucher, "bob").retrying().await.problem(409, "sold_out");
    assert_eq!(app.assert_stored(voucher, &[anns]).await, 1);
    app.finish_after_losses().await;
}

#[tokio::test]
async fn who_won_the_unit_before_the_replay_keeps_it() {
    let app = TestApp::builder().proxied().start().await;
    let (voucher, anns, message) = resold(&app).await;

    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let bobs = app.buy(0, voucher, "bob").answer().await.is(202);
    act(&app, &message, "replay").await.is(200);
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    assert_eq!(app.assert_stored(voucher, &[bobs]).await, 1);
    let anns = app.as_operator(0, &format!("GET /admin/orders/{}", anns.id())).answer().await;
    assert_eq!(anns.is(200).body["status"], "rejected");
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_rebuild_that_began_before_the_replay_cannot_open_the_gate() {
    let app = TestApp::builder().proxied().start().await;
    let (voucher, anns, message) = resold(&app).await;

    // The first instance does the rebuild, and its last call is held up on the way to Redis.
    app.links[1].rabbitmq.set(Link::Cut);
    app.links[0].redis.set(Link::BlackHoleAt(b"\"pay_within\""));
    app.sql("UPDATE vouchers SET needs_rebuild = true").await.unwrap();
    app.links[0].redis.sprung().await;
    app.links[0].rabbitmq.set(Link::Cut);
    act(&app, &message, "replay").await.is(200);

    app.links[0].redis.set(Link::Sound);
    app.buy(0, voucher, "bob").answer().await.problem(503, "unavailable");
    app.set_links(|links| &links.rabbitmq, Link::Sound);
    app.buy(0, voucher, "bob").retrying().await.problem(409, "sold_out");
    assert_eq!(app.assert_stored(voucher, &[anns]).await, 1);
    app.finish_after_losses().await;
}

#[tokio::test]
async fn replaying_an_order_of_no_voucher_leaves_no_gate() {
    let app = TestApp::start().await;
    let (voucher, _, message) = resold(&app).await;
    let unknown: VoucherId = (voucher.0 + 1024).to_string().parse().unwrap();
    let (from, to) = (format!(r#""voucher":"{voucher}""#), format!(r#""voucher":"{unknown}""#));
    let misdirect = format!(
        "UPDATE parked_messages SET body = replace(encode(body, 'escape'), '{from}', '{to}')::bytea"
    );
    app.sql(&misdirect).await.unwrap();

    act(&app, &message, "replay").await.is(200);
    let (message, shown) = parked_after(&app, &message).await;
    assert!(shown.contains("its voucher does not exist"), "{shown}");
    assert!(!app.ask_redis::<bool>(&["EXISTS", &app.stores.gates.keys.gate(unknown)]).await);
    act(&app, &message, "discard").await.is(200);
    app.until_sound().await;
    app.finish_after_losses().await;
}

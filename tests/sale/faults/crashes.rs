//! An instance is killed at each hand-over of an order's path. A link holds it at that very point.

use seckill::domain::VoucherId;

use crate::support::*;

async fn lone_instance() -> (TestApp, VoucherId) {
    let app = TestApp::builder().instances(1).proxied().start().await;
    let voucher = app.voucher(2).await;
    app.order(voucher, "first").await;
    app.until_outbox_has(voucher, 0).await;
    (app, voucher)
}

/// What the links still hold dies with the instance.
async fn crash_and_restart(app: &mut TestApp) {
    app.kill_instances();
    let Links { redis, rabbitmq, postgres } = &app.links[0];
    for link in [redis, rabbitmq, postgres] {
        link.sever().await;
    }
    app.start_instances().await;
}

async fn ann_has_the_last_unit(app: TestApp, voucher: VoucherId) {
    app.until_sound().await;
    assert_eq!(app.buy(0, voucher, "ann").answer().await.is(200).body["status"], "unpaid");
    app.buy(0, voucher, "bob").answer().await.problem(409, "sold_out");
    assert_eq!(
        app.count("SELECT count(*) FROM orders WHERE user_id = 'ann' AND is_live(status)").await,
        1
    );
    app.finish().await;
}

#[tokio::test]
async fn after_the_script() {
    let (mut app, voucher) = lone_instance().await;
    app.links[0].redis.set(Link::BlackHoleAfter(b"\"ann\""));
    let never_answered = tokio::spawn(app.buy(0, voucher, "ann").answer());
    app.until_outbox_has(voucher, 1).await;
    crash_and_restart(&mut app).await;
    assert!(!never_answered.await.unwrap().is_final());
    ann_has_the_last_unit(app, voucher).await;
}

#[tokio::test]
async fn after_the_confirm() {
    let (mut app, voucher) = lone_instance().await;
    app.links[0].rabbitmq.set(Link::BlackHoleAt(b"\"ann\""));
    app.buy(0, voucher, "ann").answer().await.is(202);
    app.links[0].rabbitmq.sprung().await;

    // The next call that names the entry is the one that would note the confirmation.
    let entries: Vec<(String, redis::Value)> =
        app.ask_redis(&["XRANGE", &app.stores.gates.keys.outbox(voucher.shard()), "-", "+"]).await;
    app.links[0].redis.set(Link::BlackHoleAt(entries[0].0.clone().leak().as_bytes()));
    app.links[0].rabbitmq.set(Link::Sound);
    app.links[0].redis.sprung().await;
    app.until_outbox_has(voucher, 1).await;
    crash_and_restart(&mut app).await;
    ann_has_the_last_unit(app, voucher).await;
}

#[tokio::test]
async fn after_the_commit() {
    let (mut app, voucher) = lone_instance().await;
    app.links[0].postgres.set(Link::BlackHoleAfter(b"COMMIT"));
    app.buy(0, voucher, "ann").answer().await.is(202);
    until(async || {
        ensure!(app.stored_ids(voucher).await.len() == 2);
        Ok(())
    })
    .await;
    crash_and_restart(&mut app).await;
    // This one is behind the message that comes again.
    app.change(voucher, json!({"stock": 3})).await.is(200);
    app.order(voucher, "behind").await;
    ann_has_the_last_unit(app, voucher).await;
}

#[tokio::test]
async fn after_an_update() {
    let (mut app, voucher) = lone_instance().await;
    let first = app.order(voucher, "ann").await.id();
    app.until_count("SELECT count(*) FROM gate_updates", 0).await;
    // Ticking an update off needs this row.
    let mut obstacle = app.connect().await;
    sqlx::raw_sql("BEGIN; SELECT FROM journal FOR UPDATE").execute(&mut obstacle).await.unwrap();
    app.step_unknown_to_redis(&first, Request::Cancel).await;
    app.until_blocked("DELETE FROM gate_updates").await;

    // The update will be repeated, and must not take this new order's unit.
    app.buy(0, voucher, "ann").answer().await.is(202);
    assert_eq!(app.count("SELECT count(*) FROM gate_updates WHERE kind = 'give_back'").await, 1);
    app.kill_instances();
    let end_it = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    app.sql(end_it).await.unwrap();
    drop(obstacle);
    crash_and_restart(&mut app).await;
    ann_has_the_last_unit(app, voucher).await;
}

#[tokio::test]
async fn in_the_middle_of_a_rebuild() {
    let (mut app, voucher) = lone_instance().await;
    let won = app.order(voucher, "ann").await;
    app.links[0].redis.set(Link::BlackHoleAfter(b"\"ann\""));
    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.links[0].redis.sprung().await;
    crash_and_restart(&mut app).await;

    assert_eq!(app.buy(0, voucher, "ann").retrying().await.is(200).id(), won.id());
    app.buy(0, voucher, "bob").retrying().await.problem(409, "sold_out");
    app.finish_after_losses().await;
}

//! A Redis that comes back without its latest writes.

use futures_util::future::join_all;

use crate::api::commands::text;
use crate::support::*;

/// Returns how many of 40 buyers were told that they had won, and how many of those have no order.
async fn killed_with_orders_in_hand(says_it_syncs: bool) -> (usize, usize) {
    let mut app = TestApp::builder().proxied().lay_out().await;
    if !says_it_syncs {
        app.redis.nodes[0].ask::<()>(&["CONFIG", "SET", "appendonly", "no"]).await.unwrap();
        let doctor = app.run(&["doctor"]).await;
        assert!(
            doctor.status.success() && text(&doctor.stdout).contains("wait for RabbitMQ"),
            "{doctor:?}"
        );
    }
    app.start_instances().await;
    let voucher = app.voucher(40).await;
    app.expire(&app.order(voucher, "first").await.id()).await;
    let mut answers = app.rush(voucher, &users(0..20)).await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    answers.extend(
        join_all(users(20..40).iter().map(|user| app.buy(0, voucher, user).answer())).await,
    );

    let node = &mut app.redis.nodes[0];
    node.process.kill();
    std::fs::remove_dir_all(node.folder.join("appendonlydir")).unwrap();
    node.process.start().await.unwrap();
    app.set_links(|links| &links.rabbitmq, Link::Sound);
    app.until_sound().await;
    let (stored, told) =
        (app.stored_ids(voucher).await, answers.iter().filter(|answer| answer.has_order()));
    app.finish_after_losses().await;
    (told.clone().count(), told.filter(|answer| !stored.contains(&answer.id())).count())
}

#[tokio::test]
async fn with_no_log_nobody_is_told_of_a_win_before_rabbitmq_has_it() {
    assert_eq!(killed_with_orders_in_hand(false).await, (20, 0));
}

#[tokio::test]
async fn control_without_that_wait_the_wins_are_lost() {
    let (told, lost) = killed_with_orders_in_hand(true).await;
    assert!(told == 40 && lost >= 20, "{told} {lost}");
}

/// Returns what puts all of Redis back as it is now, but for its locks.
async fn snapshot(app: &TestApp) -> redis::Pipeline {
    let mut snapshot = redis::pipe();
    snapshot.atomic().cmd("FLUSHALL");
    for key in app.ask_redis::<Vec<String>>(&["KEYS", "*"]).await {
        if let Some(dump) = app
            .ask_redis::<Option<Vec<u8>>>(&["DUMP", &key])
            .await
            .filter(|_| !key.contains("lock") && !key.contains("relay"))
        {
            snapshot.cmd("RESTORE").arg(key).arg(0).arg(dump);
        }
    }
    snapshot
}

#[tokio::test]
async fn back_from_its_snapshot_it_tells_nobody_of_a_unit_that_it_has_sold_before() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    app.until_count("SELECT count(*) FROM gate_updates", 0).await;
    let snapshot = snapshot(&app).await;
    app.order(voucher, "ann").await;
    app.until_outbox_has(voucher, 0).await;

    // With no worker, nothing finds the gate out.
    app.kill_instances();
    let node = &mut app.redis.nodes[0];
    node.process.kill();
    node.process.start().await.unwrap();
    node.ask::<()>(&["CONFIG", "SET", "appendonly", "no"]).await.unwrap();
    until(async || Ok(app.stores.gates.redis.send::<()>("", &snapshot).await?)).await;
    app.restart_with("ROLE", "api").await;
    app.buy(0, voucher, "bob").answer().await.problem(503, "unavailable");
    app.restart_with("ROLE", "all").await;
    app.until_count("SELECT count(*) FROM orders WHERE status = 'rejected'", 1).await;
    app.until_sound().await;
    app.finish_after_losses().await;
}

/// Returns the status that a buyer gets, and the vouchers that have gates in the end.
async fn back_from_before_a_deletion(remembers_it: bool) -> (u16, usize) {
    let mut app = TestApp::builder().own_postgres().start().await;
    let (deleted, other) = (app.voucher(5).await, app.voucher(5).await);
    let unpaid = app.order(other, "ann").await.id();
    app.until_count("SELECT count(*) FROM gate_updates", 0).await;
    let snapshot = snapshot(&app).await;
    app.admin(&format!("DELETE /admin/vouchers/{deleted}"), Value::Null).await.is(204);
    app.until_count("SELECT count(*) FROM gate_updates", 0).await;
    if !remembers_it {
        app.sql("DELETE FROM voucher_history WHERE what = 'deleted'").await.unwrap();
    }
    app.restart_with("ROLE", "all").await;

    app.stores.gates.redis.send::<()>("", &snapshot).await.unwrap();
    let status = app.buy(0, deleted, "bob").retrying().await.status;
    until(async || {
        let head = app.stores.gates.journal_head().await?;
        ensure!(
            head.marked.0 == app.count("SELECT mark FROM journal").await && !head.has_forgotten
        );
        Ok(())
    })
    .await;
    app.servers().0.process.stop().await;
    app.servers().0.process.start().await.unwrap();
    app.allow_retries();
    assert!(app.read(&format!("/admin/orders/{unpaid}")).await["pay_by"].is_string());
    let gates = app.stores.gates.all().await.unwrap().len();
    app.until_sound().await;
    app.finish_after_losses().await;
    (status, gates)
}

#[tokio::test]
async fn an_old_snapshot_sells_no_deleted_voucher_and_takes_no_deadline_away() {
    assert_eq!(back_from_before_a_deletion(true).await, (404, 1));
}

#[tokio::test]
async fn control_with_no_memory_of_the_deletion_it_sells_again() {
    assert_eq!(back_from_before_a_deletion(false).await, (202, 2));
}

//! There is one draw, and nobody is overtaken, whatever goes wrong.

use crate::api::commands::text;
use crate::api::line::{enter_all, line_with, ranked, start_now};
use crate::faults::gap::{outlive_journal, promote_and_accept};
use crate::faults::rollback::{start, take_copy};
use crate::support::*;

#[tokio::test]
async fn the_randomness_waits_for_queued_entries_and_a_wipe_or_a_new_start_draws_nothing_again() {
    let app = TestApp::builder().proxied().start().await;
    let voucher = line_with(&app, json!({"stock": 2})).await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let entrants = enter_all(&app, voucher, users(0..2500)).await;
    start_now(&app, voucher).await;
    app.in_line("PUT", voucher, "late", Value::Null)
        .await
        .is(201)
        .has(json!({"late": true, "rank": null}));
    assert!(app.read(&format!("/vouchers/{voucher}/draw")).await.get("randomness").is_none());
    app.set_links(|links| &links.rabbitmq, Link::Sound);
    let order = ranked(&app, voucher, &entrants).await;
    app.until_count("SELECT count(*) FROM orders", 2).await;
    app.until_sound().await;
    assert_eq!(app.count("SELECT generation FROM vouchers").await, 1);

    app.change(voucher, json!({"starts_at": "2999-01-01T00:00:00Z"})).await.is(200);
    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.allow_retries();
    app.in_line("PUT", voucher, "later", Value::Null)
        .await
        .has(json!({"late": true, "rank": 2502}));
    app.change(voucher, json!({"starts_at": "2020-01-01T00:00:00Z", "stock": 3})).await.is(200);
    app.until_entry(voucher, &order[2], json!({"status": "served", "rank": 3})).await;
    assert_eq!(ranked(&app, voucher, &entrants).await, order);
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_redis_that_has_forgotten_the_seal_or_the_line_changes_no_draw_and_jumps_nobody() {
    let mut app = TestApp::builder().proxied().start().await;
    let voucher = line_with(&app, json!({"stock": 1})).await;
    let entrants = enter_all(&app, voucher, users(0..5)).await;
    start_now(&app, voucher).await;
    let order = ranked(&app, voucher, &entrants).await;
    app.until_count("SELECT count(*) FROM orders", 1).await;
    app.change(voucher, json!({"starts_at": "2999-01-01T00:00:00Z", "stock": 2})).await.is(200);

    let gate = app.stores.gates.keys.gate(voucher);
    app.ask_redis::<()>(&["HDEL", &gate, "sealed"]).await;
    app.in_line("PUT", voucher, "sly", Value::Null).await.is(201).has(json!({"late": false}));
    app.allow_retries();
    app.until_entry(voucher, "sly", json!({"late": true, "rank": 6})).await;
    app.ask_redis::<()>(&["HSET", &gate, "line", "", "starts", "0"]).await;
    app.buy(0, voucher, "jumper").retrying().await.is(202);
    app.until_count("SELECT count(*) FROM orders WHERE status = 'rejected'", 1).await;
    start_now(&app, voucher).await;
    app.until_entry(voucher, &order[1], json!({"status": "served"})).await;
    assert_eq!(ranked(&app, voucher, &entrants).await, order);
    app.until_sound().await;

    app.kill_instances();
    let (first, second) = (&order[0], &order[1]);
    for (damage, repair, words) in [
        (
            format!("status = 'waiting' WHERE user_id = '{first}'"),
            format!("status = 'served' WHERE user_id = '{first}'"),
            "has been overtaken",
        ),
        (
            "late = 0 WHERE user_id = 'sly'".into(),
            "late = 1 WHERE user_id = 'sly'".into(),
            "does not follow from its entries",
        ),
        (
            format!("order_id = -order_id WHERE user_id = '{second}'"),
            "order_id = abs(order_id)".into(),
            "did not come through the line",
        ),
    ] {
        app.sql(&format!("UPDATE entries SET {damage}")).await.unwrap();
        let audit = app.run(&["audit", "--wait", "0"]).await;
        assert!(audit.status.code() == Some(1) && text(&audit.stdout).contains(words), "{audit:?}");
        app.sql(&format!("UPDATE entries SET {repair}")).await.unwrap();
    }
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_gap_that_takes_entries_or_the_whole_draw_comes_to_the_same_draw() {
    for loses_the_draw in [false, true] {
        let mut app = start().await;
        let voucher = line_with(&app, json!({"stock": 2})).await;
        take_copy(&mut app).await;
        let entrants = enter_all(&app, voucher, users(0..30)).await;
        let mut before = None;
        if loses_the_draw {
            start_now(&app, voucher).await;
            before = Some(ranked(&app, voucher, &entrants).await);
            app.until_count("SELECT count(*) FROM orders", 2).await;
        }
        outlive_journal(&app).await;
        promote_and_accept(&mut app).await;

        app.change(voucher, json!({"starts_at": "2020-01-01T00:00:00Z", "stock": 3})).await.is(200);
        let order = ranked(&app, voucher, &entrants).await;
        assert!(before.is_none_or(|before| before == order));
        app.until_entry(voucher, &order[2], json!({"status": "served"})).await;
        app.until_count("SELECT count(*) FROM orders", 3).await;
        app.until_sound().await;
        app.finish_after_losses().await;
    }
}

#[tokio::test]
async fn a_late_entry_whose_end_a_gap_took_ends_when_its_users_next_one_is_stored() {
    let mut app = start().await;
    let voucher = line_with(&app, json!({"stock": 1})).await;
    enter_all(&app, voucher, users(0..1)).await;
    start_now(&app, voucher).await;
    app.until_count("SELECT count(*) FROM orders", 1).await;
    app.in_line("PUT", voucher, "ann", Value::Null).await.is(201).has(json!({"late": true}));
    app.until_count("SELECT count(*) FROM entries WHERE late = 1", 1).await;
    take_copy(&mut app).await;

    app.in_line("DELETE", voucher, "ann", Value::Null).await.is(200);
    app.until_count("SELECT count(*) FROM entries WHERE status = 'left'", 1).await;
    outlive_journal(&app).await;
    // Nothing is stored, so the new entry stays in the outbox.
    app.restart_with("ROLE", "api").await;
    app.in_line("PUT", voucher, "ann", Value::Null).await.is(201);
    promote_and_accept(&mut app).await;
    app.restart_with("ROLE", "all").await;

    app.until_count("SELECT count(*) FROM entries WHERE late = 2 AND changed > 0", 1).await;
    assert_eq!(
        app.count("SELECT sum(late)::bigint FROM entries WHERE status = 'waiting'").await,
        2
    );
    app.change(voucher, json!({"stock": 2})).await.is(200);
    app.until_entry(voucher, "ann", json!({"status": "served", "rank": 3})).await;
    app.until_sound().await;
    app.finish_after_losses().await;
}

//! Postgres goes back further than the journal, and nothing happens until an operator accepts that.

use std::collections::BTreeMap;

use super::rollback::{promote_copy, start, take_copy};
use crate::api::commands::text;
use crate::support::*;

const NONE: Value = Value::Null;

/// As if all that the journal has now had grown too old.
pub async fn outlive_journal(app: &TestApp) {
    app.until_sound().await;
    until(async || {
        let head = app.stores.gates.journal_head().await?;
        ensure!(
            head.marked == head.last && app.count("SELECT count(*) FROM gate_updates").await == 0
        );
        Ok(())
    })
    .await;
    app.ask_redis::<()>(&["DEL", &app.stores.gates.keys.journal()]).await;
}

async fn until_gap(app: &TestApp) {
    app.until_count("SELECT count(gap_after) FROM rollback_check", 1).await;
}

pub async fn promote_and_accept(app: &mut TestApp) {
    promote_copy(app).await;
    until_gap(app).await;
    app.admin("POST /admin/repairs/accept", NONE).await.is(200);
    app.until_count("SELECT count(gap_after) FROM rollback_check", 0).await;
}

async fn order(app: &TestApp, id: &str) -> Value {
    app.read(&format!("/admin/orders/{id}")).await
}

/// The kind of each order's repair, and under `null` that of a voucher's.
async fn repairs(app: &TestApp) -> BTreeMap<String, String> {
    let page = app.read("/admin/repairs?limit=100").await;
    let entry = |repair: &Value| {
        (
            repair["order_id"].to_string().replace('"', ""),
            repair["kind"].as_str().unwrap().to_owned(),
        )
    };
    page["data"].as_array().unwrap().iter().map(entry).collect()
}

#[tokio::test]
async fn until_the_gap_is_accepted_nothing_is_redeemed_or_expired_and_no_win_is_lost() {
    let mut app = start().await;
    app.admin("GET /admin/repairs/gap", NONE).await.problem(404, "repair_not_found");
    app.admin("POST /admin/repairs/accept", NONE).await.problem(404, "repair_not_found");
    assert!(text(&app.run(&["repair", "gap"]).await.stdout).contains("no gap"));
    let voucher = app.voucher(2500).await;
    let mut answers = vec![app.order(voucher, "ann").await];
    let code = app.pay(&answers[0].id(), "p").await.body["redemption_code"].take();
    take_copy(&mut app).await;
    app.redeem(code.as_str().unwrap(), "first").await.is(200);
    answers.extend(app.rush(voucher, &users(1..2400)).await);
    outlive_journal(&app).await;
    promote_copy(&mut app).await;
    until_gap(&app).await;

    let again = app
        .as_operator(0, "POST /admin/redemptions")
        .json(&json!({"code": code, "redemption_id": "second"}));
    let (again, status) = tokio::join!(again.answer(), app.read("/admin/status"));
    again.problem(503, "unavailable");
    assert_eq!(
        (&status["gap"], &status["gap"]["accepted"]),
        (&app.read("/admin/repairs/gap").await, &json!(false))
    );
    answers.extend(app.rush(voucher, &users(2400..2700)).await);
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 1);
    for command in [&["doctor"][..], &["audit", "--wait=0"]] {
        let output = app.run(command).await;
        assert!(
            !output.status.success() && text(&output.stdout).contains("seckill repair gap"),
            "{output:?}"
        );
    }
    assert!(text(&app.run(&["repair", "gap"]).await.stdout).contains("seckill repair accept"));

    assert!(app.run(&["repair", "accept"]).await.status.success());
    assert_eq!(app.assert_stored(voucher, &answers).await, 2500);
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE pay_by IS NULL").await, 2399);
    assert_has(&app.read("/admin/status").await["repairs"], &json!({"rollback_repairs": 2399}));
    assert!(text(&app.run(&["doctor"]).await.stdout).contains("seckill repair resolve"));
    assert!(text(&app.run(&["repair", "list"]).await.stdout).contains("--starting-after"));
    assert!(text(&app.run(&["repair", "resolve", "--all"]).await.stdout).contains("2399"));
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE pay_by IS NULL").await, 0);
    assert!(app.run(&["doctor"]).await.status.success());

    // A later restart is no rollback.
    app.servers().0.process.stop().await;
    app.servers().0.process.start().await.unwrap();
    assert!(repairs(&app).await.is_empty());
    app.finish_after_losses().await;
}

#[tokio::test]
async fn orders_are_salvaged_from_the_gates_and_the_rest_of_the_journal_is_replayed_on_them() {
    let mut app = start().await;
    let voucher = app.voucher_with(json!({"stock": 9, "max_quantity": 3})).await;
    let (free, ended) = (app.voucher_with(json!({"price": 0})).await, app.voucher(1).await);
    let [cancelled, paid] =
        [app.order(voucher, "ann").await.id(), app.order(voucher, "bob").await.id()];
    let ((refunded, void_code), (erased, spent)) =
        (app.paid(voucher, "cy", 1).await, app.paid(ended, "zelda", 1).await);
    let partly = app.wish(voucher, "dee", json!({"quantity": 3})).await.id();
    app.redeem(&spent, "r").await.is(200);

    take_copy(&mut app).await;
    app.operate(&cancelled, "cancel").await.is(200);
    app.operate(&refunded, "refund").await.is(200);
    let code = app.pay(&paid, "bob's").await.body["redemption_code"].take();
    let pay_partly = async |app: &TestApp| {
        app.admin(
            &format!("POST /admin/orders/{partly}/pay"),
            json!({"payment_id": "dee's", "amount": 24_000}),
        )
        .await
        .is(200)
    };
    let one = json!({"code": pay_partly(&app).await.body["redemption_code"], "redemption_id": "one", "quantity": 1});
    app.admin("POST /admin/redemptions", one).await.is(200);
    app.operate(&partly, "refund").await.is(200);
    app.change(ended, json!({"ends_at": chrono::Utc::now()})).await.is(200);
    app.admin("POST /admin/users/zelda/erase", NONE).await.is(200);
    app.change(voucher, json!({"stock": 11, "pay_within_seconds": 77})).await.is(200);
    let mut restored = vec![app.order(free, "ann").await];
    for user in ["ann", "eve", "fay"] {
        restored.push(app.wish(voucher, user, json!({"quantity": 3})).await.is(201));
    }
    outlive_journal(&app).await;
    app.redeem(code.as_str().unwrap(), "till").await.is(200);
    let payment = json!({"payment_id": "eve's", "amount": 24_000});
    restored[2] =
        app.admin(&format!("POST /admin/orders/{}/pay", restored[2].id()), payment).await.is(200);
    promote_and_accept(&mut app).await;

    let mut expected = BTreeMap::from([(paid.clone(), "unpaid_order".to_owned())]);
    for (id, status) in [(&cancelled, "cancelled"), (&refunded, "refunded"), (&partly, "redeemed")]
    {
        assert_eq!(order(&app, id).await["status"], status);
        expected.insert(id.clone(), "ended_order".into());
    }
    for won in &restored {
        let now = order(&app, &won.id()).await;
        for field in ["user_id", "status", "total", "currency", "created_at", "redemption_code"] {
            assert_eq!(now[field], won.body[field], "{field}");
        }
        expected.insert(won.id(), "restored_order".into());
    }
    assert_eq!(repairs(&app).await, expected);
    let erased = order(&app, &erased).await;
    assert!(erased["status"] == "redeemed" && erased["user_id"] != "zelda", "{erased}");
    app.buy(0, voucher, "gus").retrying().await.problem(409, "sold_out");
    app.redeem(&void_code, "till").await.problem(409, "order_refunded");
    let parked = app.read("/admin/parked").await["data"].take();
    assert!(parked[0]["body"].as_str().unwrap().contains(&paid) && parked[1].is_null(), "{parked}");

    assert_eq!(app.pay(&paid, "bob's").await.is(200).body["redemption_code"], code);
    pay_partly(&app).await.has(json!({"status": "redeemed", "refunded_quantity": 2}));
    assert_eq!(app.read("/admin/status").await["repairs"]["refunds_due"], 0);

    let listed = app.read("/admin/repairs").await["data"].take();
    let fays = listed
        .as_array()
        .unwrap()
        .iter()
        .find(|repair| repair["order_id"] == restored[3].id())
        .unwrap();
    for seconds in [1, 3600] {
        let resolve = format!("POST /admin/repairs/{}/resolve", fays["id"].as_str().unwrap());
        app.admin(&resolve, json!({"pay_within_seconds": seconds})).await.is(200);
    }
    app.admin("POST /admin/repairs/999/resolve", NONE).await.problem(404, "repair_not_found");
    app.until_remaining(voucher, 3).await;
    assert_has(
        &app.read(&format!("/vouchers/{voucher}")).await,
        &json!({"stock": 11, "pay_within_seconds": 77}),
    );
    app.read("/admin/events?limit=100").await;
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_journal_that_has_missed_a_commit_has_a_gap() {
    for next in ["nothing", "a step"] {
        let mut app = start().await;
        let voucher = app.voucher(2).await;
        take_copy(&mut app).await;
        let won = app.order(voucher, "ann").await.id();
        app.until_count("SELECT count(*) FROM gate_updates", 0).await;
        app.until_outbox_has(voucher, 0).await;
        let journal = app.stores.gates.keys.journal();
        let [(latest, _)]: [(String, redis::Value); 1] =
            app.ask_redis(&["XREVRANGE", &journal, "+", "-", "COUNT", "1"]).await;
        app.ask_redis::<()>(&["XDEL", &journal, &latest]).await;
        if next == "a step" {
            app.pay(&won, "p").await.is(200);
            app.stores.gates.forget_latest_order(voucher.shard()).await.unwrap();
        }
        promote_and_accept(&mut app).await;
        assert_eq!(
            order(&app, &won).await["status"],
            if next == "a step" { "paid" } else { "unpaid" }
        );
        app.until_sound().await;
        app.finish_after_losses().await;
    }
}

#[tokio::test]
async fn a_lost_campaign_comes_back_with_its_vouchers_paused_and_a_deleted_one_does_not() {
    let mut app = start().await;
    let deleted = app.voucher(1).await;
    let gate = app.stores.gates.keys.gate(deleted);
    let dump: Vec<u8> = app.ask_redis(&["DUMP", &gate]).await;
    app.admin(&format!("DELETE /admin/vouchers/{deleted}"), NONE).await.is(204);
    app.stores
        .gates
        .redis
        .send::<()>(&gate, redis::cmd("RESTORE").arg(&gate).arg(0).arg(dump))
        .await
        .unwrap();
    take_copy(&mut app).await;
    let campaign = app.campaign(3).await;
    let rules = json!({"campaign_id": campaign, "max_quantity": 3, "title": "Tea"});
    let (first, second) = (app.voucher_with(rules.clone()).await, app.voucher_with(rules).await);
    let won = app.wish(first, "ann", json!({"quantity": 2})).await.is(201);
    outlive_journal(&app).await;
    promote_and_accept(&mut app).await;

    assert_has(
        &order(&app, &won.id()).await,
        &json!({"quantity": 2, "total": 16_000, "title": "Tea"}),
    );
    assert_eq!(repairs(&app).await["null"], "restored_voucher");
    assert_eq!(app.count("SELECT count(*) FROM vouchers").await, 2);
    app.buy(0, second, "cy").retrying().await.problem(409, "paused");
    app.change(second, json!({"paused": false})).await.is(200);
    app.wish(second, "ann", json!({"quantity": 2})).await.problem(409, "campaign_limit");
    assert!(app.campaign(1).await != campaign && ![first, second].contains(&app.voucher(1).await));
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn an_order_that_cannot_be_restored_is_parked_and_holds_up_no_other() {
    let mut app = start().await;
    let voucher = app.voucher(3).await;
    app.sql("ALTER TABLE orders ADD CONSTRAINT obstacle CHECK (user_id <> 'ann')").await.unwrap();
    take_copy(&mut app).await;
    app.sql("ALTER TABLE orders DROP CONSTRAINT obstacle").await.unwrap();
    let answers = [app.order(voucher, "ann").await, app.order(voucher, "bob").await];
    outlive_journal(&app).await;
    promote_and_accept(&mut app).await;

    let parked = app.read("/admin/parked").await["data"][0]["id"].take();
    assert_eq!(app.assert_stored(voucher, &answers[1..]).await, 1);
    app.sql("ALTER TABLE orders DROP CONSTRAINT obstacle").await.unwrap();
    let replay = format!("POST /admin/parked/{}/replay", parked.as_str().unwrap());
    app.as_operator(0, &replay).answer().await.is(200);
    assert_eq!(app.assert_stored(voucher, &answers).await, 2);
    app.finish_after_losses().await;
}

/// The obstacle stands in for the triggers, which make offering every order again slow.
#[tokio::test]
async fn a_repair_offers_postgres_only_the_orders_that_it_lacks() {
    let mut app = start().await;
    let voucher = app.voucher(3).await;
    app.pay(&app.order(voucher, "kept").await.id(), "payment").await.is(200);
    app.operate(&app.order(voucher, "ended").await.id(), "cancel").await.is(200);
    let obstacle = "ALTER TABLE orders ADD CONSTRAINT obstacle CHECK (user_id = 'lost') NOT VALID";
    app.sql(obstacle).await.unwrap();
    take_copy(&mut app).await;
    let lost = app.order(voucher, "lost").await;
    outlive_journal(&app).await;
    promote_and_accept(&mut app).await;

    assert_eq!(repairs(&app).await, BTreeMap::from([(lost.id(), "restored_order".into())]));
    assert_eq!(app.count("SELECT count(*) FROM parked_messages").await, 0);
    app.until_sound().await;
    app.finish_after_losses().await;
}

//! Postgres goes back in time, and gets back from Redis what it has lost.

use std::collections::{BTreeMap, BTreeSet};

use seckill::domain::{Shard, VoucherId};

use crate::api::commands::text;
use crate::support::*;

pub async fn start() -> TestApp {
    let mut app = TestApp::builder().own_postgres().lay_out().await;
    app.start_with_both_hosts().await;
    app
}

/// All that happens from here on will be lost.
pub async fn take_copy(app: &mut TestApp) {
    app.until_sound().await;
    let (primary, standby) = app.servers();
    standby.copy(primary).await.unwrap();
}

pub async fn promote_copy(app: &mut TestApp) {
    let (primary, standby) = app.servers();
    primary.process.kill();
    standby.promote().await.unwrap();
    app.swap_servers();
    app.allow_retries();
}

async fn read(app: &TestApp, route: &str) -> Value {
    app.as_operator(0, &format!("GET /admin/{route}")).retrying().await.is(200).body
}

async fn order(app: &TestApp, won: &Answer) -> Value {
    read(app, &format!("orders/{}", won.id())).await
}

/// The kind of each order's repair, and under `null` that of a voucher's.
async fn repairs(app: &TestApp) -> BTreeMap<String, String> {
    let page = read(app, "repairs?limit=100").await;
    let entry = |repair: &Value| {
        (
            repair["order_id"].to_string().replace('"', ""),
            repair["kind"].as_str().unwrap().to_owned(),
        )
    };
    page["data"].as_array().unwrap().iter().map(entry).collect()
}

#[tokio::test]
async fn no_unit_is_sold_twice_although_every_instance_restarted_meanwhile() {
    let mut app = start().await;
    let voucher = app.voucher(2500).await;
    let mut answers = app.rush(voucher, &users(0..20)).await;
    take_copy(&mut app).await;
    answers.extend(app.rush(voucher, &users(20..2400)).await);
    app.until_sound().await;
    app.kill_instances();
    promote_copy(&mut app).await;
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 20);
    assert!(!app.run(&["audit", "--wait=0"]).await.status.success());
    assert!(text(&app.run(&["doctor"]).await.stdout).contains("is behind Redis"));

    app.start_instances().await;
    answers.extend(app.rush(voucher, &users(2400..2700)).await);
    assert_eq!(app.assert_stored(voucher, &answers).await, 2500);
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE pay_by IS NULL").await, 2400);
    assert_eq!(read(&app, "status").await["repairs"]["rollback_repairs"], 2400);
    assert!(text(&app.run(&["doctor"]).await.stdout).contains("seckill repair resolve"));
    assert!(text(&app.run(&["repair", "list"]).await.stdout).contains("--starting-after"));

    assert!(text(&app.run(&["repair", "resolve", "--all"]).await.stdout).contains("2400"));
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE pay_by IS NULL").await, 0);
    assert!(app.run(&["doctor"]).await.status.success());
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn every_order_ends_as_redis_last_knew_it_and_a_repeated_payment_has_its_old_code() {
    let mut app = start().await;
    let (voucher, free) = (app.voucher(4).await, app.voucher_with(json!({"price": 0})).await);
    let [cancelled, refunded, paid_and_refunded, paid] = futures_util::future::join_all(
        ["ann", "bob", "cy", "dee"].map(|user| app.order(voucher, user)),
    )
    .await
    .try_into()
    .unwrap();
    let void_code = app.pay(&refunded.id(), "bob's").await.body["redemption_code"].take();

    take_copy(&mut app).await;
    app.operate(&cancelled.id(), "cancel").await.is(200);
    app.operate(&refunded.id(), "refund").await.is(200);
    app.pay(&paid_and_refunded.id(), "cy's").await.is(200);
    app.operate(&paid_and_refunded.id(), "refund").await.is(200);
    let fleeting = app.order(voucher, "eve").await;
    app.expire(&fleeting.id()).await;
    app.change(voucher, json!({"stock": 5, "price": 8000, "pay_within_seconds": 77})).await.is(200);
    let mut later = Vec::new();
    for user in ["ann", "fay", "gus", "hal"] {
        later.push(app.order(voucher, user).await);
    }
    let gift = app.order(free, "ann").await;
    let mut codes = Vec::new();
    for won in [&paid, &later[0]] {
        codes.push((
            won,
            app.pay(&won.id(), &won.id()).await.is(200).body["redemption_code"].take(),
        ));
    }
    assert_ne!(codes[0].1, codes[1].1);
    app.until_sound().await;
    promote_copy(&mut app).await;

    let mut expected = BTreeMap::from([(paid.id(), "unpaid_order".to_owned())]);
    for (won, status) in [
        (&cancelled, "cancelled"),
        (&refunded, "refunded"),
        (&paid_and_refunded, "refunded"),
        (&fleeting, "expired"),
    ] {
        assert_eq!(order(&app, won).await["status"], status);
        expected.insert(won.id(), "ended_order".into());
    }
    for won in later.iter().chain([&gift]) {
        let restored = order(&app, won).await;
        for field in ["user_id", "status", "price", "currency", "created_at", "redemption_code"] {
            assert_eq!(restored[field], won.body[field], "{field}");
        }
        assert!(restored["pay_by"].is_null());
        expected.insert(won.id(), "restored_order".into());
    }
    assert_eq!(repairs(&app).await, expected);
    app.buy(0, voucher, "ida").retrying().await.problem(409, "sold_out");
    app.redeem(void_code.as_str().unwrap(), "till").await.problem(409, "order_refunded");

    assert_eq!(app.pay(&paid_and_refunded.id(), "cy's").await.is(200).body["status"], "refunded");
    for (won, code) in codes {
        assert_eq!(app.pay(&won.id(), &won.id()).await.is(200).body["redemption_code"], code);
    }
    assert_eq!(read(&app, "status").await["repairs"]["refunds_due"], 0);

    let listed = read(&app, "repairs").await["data"].take();
    let fays = listed
        .as_array()
        .unwrap()
        .iter()
        .find(|repair| repair["order_id"] == later[1].id())
        .unwrap();
    let resolve = format!("POST /admin/repairs/{}/resolve", fays["id"].as_str().unwrap());
    for seconds in [1, 3600] {
        app.as_operator(0, &resolve)
            .json(&json!({"pay_within_seconds": seconds}))
            .answer()
            .await
            .is(200);
    }
    app.as_operator(0, "POST /admin/repairs/999/resolve")
        .answer()
        .await
        .problem(404, "repair_not_found");
    app.until_remaining(voucher, 1).await;
    let shown = app.request(0, &format!("GET /vouchers/{voucher}")).answer().await.body;
    assert_eq!((&shown["stock"], &shown["pay_within_seconds"]), (&json!(5), &json!(77)));
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn each_kind_of_evidence_is_enough_by_itself() {
    for evidence in ["an order", "a release", "terms", "events"] {
        let mut app = start().await;
        let voucher = app.voucher(2).await;
        let (first, keys) = (app.order(voucher, "ann").await, app.stores.gates.keys.clone());
        take_copy(&mut app).await;
        let witness = keys.counters(seckill::domain::Shard::of(0));
        match evidence {
            "an order" => drop(app.order(voucher, "bob").await),
            "terms" => drop(app.change(voucher, json!({"paused": true})).await),
            _ => drop(app.operate(&first.id(), "cancel").await),
        }
        app.until_sound().await;
        app.until_outbox_has(voucher, 0).await;
        until(async || {
            ensure!(
                evidence != "events"
                    || app.ask_redis::<u32>(&["HGET", &witness, "events"]).await == 3
            );
            Ok(())
        })
        .await;
        app.kill_instances();
        match evidence {
            // As if the release were more than an hour old.
            "events" => app.ask_redis::<()>(&["DEL", &keys.ended(voucher.shard())]).await,
            _ => app.ask_redis::<()>(&["HSET", &witness, "events", "0"]).await,
        }
        promote_copy(&mut app).await;
        app.start_instances().await;

        let kinds: Vec<_> = repairs(&app).await.into_values().collect();
        let expected: &[&str] = match evidence {
            "an order" => &["unpaid_order", "restored_order"],
            "terms" => &["unpaid_order"],
            _ => &["ended_order"],
        };
        assert_eq!(kinds, expected, "{evidence}");
        app.until_sound().await;
        app.finish_after_losses().await;
    }
}

async fn event_ids(app: &TestApp, query: &str) -> Vec<String> {
    let page = read(app, &format!("events?{query}")).await;
    page["data"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["id"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn no_id_is_reused_and_a_lost_voucher_keeps_its_orders_but_sells_nothing() {
    let mut app = start().await;
    app.order(app.voucher(1).await, "ann").await;
    assert_eq!(event_ids(&app, "").await, ["2"]);
    take_copy(&mut app).await;
    let cheap = app.voucher_with(json!({"price": 1})).await;
    let won = app.order(cheap, "bob").await;
    assert_eq!(event_ids(&app, "starting_after=2").await, ["4"]);
    app.until_sound().await;
    promote_copy(&mut app).await;

    let dear = app.voucher_with(json!({"price": 500_000})).await;
    assert_ne!(dear, cheap);
    assert_eq!(app.order(dear, "cy").await.body["price"], 500_000);
    app.buy(0, cheap, "cy").retrying().await.problem(409, "paused");
    assert_eq!(app.buy(1, cheap, "bob").retrying().await.is(200).id(), won.id());
    assert_eq!(repairs(&app).await["null"], "restored_voucher");

    let lost = app.as_operator(0, "GET /admin/events?starting_after=4").answer().await;
    assert!(lost.problem(410, "cursor_lost").text.contains("starting_after=2\""));
    let later = event_ids(&app, "starting_after=2").await;
    assert!(later.len() == 2 && !later.contains(&"4".into()), "{later:?}");
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_backup_that_is_restored_twice_into_empty_servers_reuses_no_id() {
    let mut app = start().await;
    app.order(app.voucher(1).await, "ann").await;
    take_copy(&mut app).await;
    let (backup, mut seen) = (app.home.path().join("backup"), BTreeSet::<(&str, String)>::new());
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        std::fs::remove_dir_all(to).ok();
        assert!(
            std::process::Command::new("cp").arg("-a").args([from, to]).status().unwrap().success()
        );
    };
    copy(&app.servers().1.data, &backup);

    for _ in 0..3 {
        let voucher: VoucherId = app.voucher(1).await;
        app.order(voucher, "bob").await;
        let event = event_ids(&app, "").await.pop().unwrap();
        assert!(
            seen.insert(("voucher", voucher.to_string())) && seen.insert(("event", event)),
            "{seen:?}"
        );
        app.until_sound().await;
        app.until_outbox_has(voucher, 0).await;

        app.kill_instances();
        app.ask_redis::<()>(&["FLUSHALL"]).await;
        copy(&backup, &app.servers().1.data);
        promote_copy(&mut app).await;
        app.start_instances().await;
    }
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn what_redis_lacks_after_a_restart_of_postgres_ends_no_order() {
    let mut app = start().await;
    let voucher = app.voucher(3).await;
    app.order(voucher, "ann").await;
    app.until_sound().await;
    let old = crate::faults::healing::snapshot(&app, voucher).await;
    let bobs = app.order(voucher, "bob").await;
    app.until_sound().await;

    // The snapshot sells on, and so gets as far as the gate that Bob bought from.
    app.restart_with("ROLE", "api").await;
    app.stores.gates.redis.send::<()>("", &old).await.unwrap();
    app.servers().0.process.kill();
    app.buy(0, voucher, "cy").answer().await.is(202);
    app.servers().0.start().await.unwrap();
    app.restart_with("ROLE", "all").await;
    app.until_sound().await;
    assert_eq!(order(&app, &bobs).await, bobs.body);
    assert_eq!(repairs(&app).await, BTreeMap::new());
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
    app.until_sound().await;
    promote_copy(&mut app).await;

    let parked = read(&app, "parked").await["data"][0]["id"].take();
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
    app.until_sound().await;
    promote_copy(&mut app).await;

    assert_eq!(repairs(&app).await, BTreeMap::from([(lost.id(), "restored_order".into())]));
    assert_eq!(app.count("SELECT count(*) FROM parked_messages").await, 0);
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn the_last_moments_payment_is_missed_and_a_later_restart_is_no_rollback() {
    let mut app = start().await;
    let (voucher, ledger) = (app.voucher(5).await, app.stores.gates.keys.counters(Shard::of(0)));
    let won = app.order(voucher, "ann").await;
    take_copy(&mut app).await;
    app.pay(&won.id(), "lost").await.is(200);
    let counters = app.stores.gates.keys.counters(voucher.shard());
    until(async || {
        ensure!(app.ask_redis::<bool>(&["HEXISTS", &counters, "paid_order"]).await);
        Ok(())
    })
    .await;
    app.kill_instances();
    app.ask_redis::<()>(&["HDEL", &ledger, "events"]).await;
    promote_copy(&mut app).await;
    app.start_instances().await;
    app.until_sound().await;
    assert_eq!(repairs(&app).await, [(won.id(), "unpaid_order".to_owned())].into());

    assert!(app.run(&["repair", "resolve", "--all"]).await.status.success());
    app.servers().0.process.stop().await;
    app.servers().0.process.start().await.unwrap();
    app.order(voucher, "bob").await;
    assert!(repairs(&app).await.is_empty());
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_lost_campaign_comes_back_with_its_vouchers_terms_and_quantities() {
    let mut app = start().await;
    take_copy(&mut app).await;
    let campaign = app.campaign(3).await;
    let rules = json!({"campaign_id": campaign, "max_quantity": 3, "title": "Tea"});
    let (first, second) = (app.voucher_with(rules.clone()).await, app.voucher_with(rules).await);
    let won = app.wish(first, "ann", json!({"quantity": 2})).await.is(201);
    promote_copy(&mut app).await;

    assert_has(&order(&app, &won).await, &json!({"quantity": 2, "total": 16_000, "title": "Tea"}));
    app.change(second, json!({"paused": false})).await.is(200);
    app.wish(second, "ann", json!({"quantity": 2})).await.problem(409, "campaign_limit");
    assert_ne!(app.campaign(1).await, campaign);
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_gate_that_has_outlived_its_voucher_is_no_sign_of_a_rollback() {
    let mut app = start().await;
    let (deleted, other) = (app.voucher(1).await, app.voucher(1).await);
    let unpaid = app.order(other, "ann").await;
    let gate = app.stores.gates.keys.gate(deleted);
    let dump: Vec<u8> = app.ask_redis(&["DUMP", &gate]).await;
    app.admin(&format!("DELETE /admin/vouchers/{deleted}"), Value::Null).await.is(204);
    app.stores
        .gates
        .redis
        .send::<()>(&gate, redis::cmd("RESTORE").arg(&gate).arg(0).arg(dump))
        .await
        .unwrap();

    app.servers().0.process.stop().await;
    app.servers().0.process.start().await.unwrap();
    assert_eq!((order(&app, &unpaid).await, repairs(&app).await), (unpaid.body, BTreeMap::new()));
    app.finish().await;
}

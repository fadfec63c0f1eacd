//! From the released version to this one. `scripts/test --all` builds the released commit, and
//! names the folder with its binary and its OpenAPI document in `SECKILL_RELEASED`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use seckill::domain::VoucherId;
use seckill::tools::stack::{LocalInstance, free_port};

use crate::api::commands::text;
use crate::support::*;

fn released(file: &str) -> PathBuf {
    Path::new(&std::env::var_os("SECKILL_RELEASED").expect("run scripts/test --all")).join(file)
}

/// Takes effect at the instance's next start.
fn install(app: &mut TestApp, index: usize, program: &Path) {
    let (number, port) = (index as u16 + 1, app.instances[index].port);
    app.instances[index] =
        LocalInstance::lay_out(&app.home, program, number, port, &app.env).unwrap();
}

async fn running_the_release() -> TestApp {
    let mut app = TestApp::builder().lay_out().await;
    (0..2).for_each(|index| install(&mut app, index, &released("seckill")));
    app.start_instances().await;
    app
}

fn without_new_fields(now: &Value, before: &Value) -> Value {
    match (now, before) {
        (Value::Object(now), Value::Object(before)) => now
            .iter()
            .filter_map(|(name, value)| Some((name, without_new_fields(value, before.get(name)?))))
            .collect(),
        (Value::Array(now), _) => {
            now.iter().enumerate().map(|(at, item)| without_new_fields(item, &before[at])).collect()
        }
        _ => now.clone(),
    }
}

/// All that the API shows of orders, payments, money and the past.
async fn everything(app: &TestApp, line: VoucherId) -> Value {
    let today = chrono::Utc::now().date_naive();
    let settlements = format!(
        "/admin/settlements?from={}&to={}",
        today.pred_opt().unwrap(),
        today.succ_opt().unwrap()
    );
    let mut all = vec![app.read(&format!("/vouchers/{line}/draw")).await];
    for path in [
        "/admin/orders?limit=100",
        "/admin/payments?limit=100",
        "/admin/events?limit=100",
        &settlements,
    ] {
        all.push(app.read(path).await);
    }
    all.into()
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn the_release_is_killed_in_mid_sale_and_this_build_has_all_that_it_had() {
    let mut app = running_the_release().await;
    let campaign = app.campaign(4).await;
    // The time without an instance would move deadlines.
    let terms = json!({"stock": 1000, "max_quantity": 3, "campaign_id": campaign, "pay_within_seconds": null});
    let (voucher, rush) = (app.voucher_with(terms).await, app.voucher(5000).await);
    let [(_, spent), (partly, partly_spent), (_, unspent)] =
        join_all(["ann", "bob", "cy"].map(|user| app.paid(voucher, user, 3)))
            .await
            .try_into()
            .unwrap();
    app.redeem(&spent, "first").await.is(200);
    let one = json!({"code": partly_spent, "redemption_id": "second", "quantity": 1});
    app.admin("POST /admin/redemptions", one).await.is(200);
    app.admin(&format!("POST /admin/orders/{partly}/refund"), json!({"refund_due": true}))
        .await
        .is(200);
    let cancelled = app.order(voucher, "dee").await.id();

    let line =
        crate::api::line::line_with(&app, json!({"stock": 2, "pay_within_seconds": null})).await;
    for user in users(0..5) {
        app.in_line("PUT", line, &user, Value::Null).await.is(201);
    }
    app.change(line, json!({"starts_at": chrono::Utc::now()})).await.is(200);
    app.until_count("SELECT count(*) FROM entries WHERE status = 'served'", 2).await;
    app.until_count("SELECT count(*) FROM releases", 0).await;
    let before = until(async || {
        let all = everything(&app, line).await;
        ensure!(all[0]["served_through"] == 2 && all[0]["waiting"] == 3);
        Ok(all)
    })
    .await;

    // With no worker, orders stay in the queue. With no RabbitMQ either, they stay in the outbox.
    app.restart_with("ROLE", "api").await;
    let mut answers = app.rush(rush, &users(0..300)).await;
    until(async || {
        let outbox = app.stores.gates.keys.outbox(rush.shard());
        let newest: Vec<(String, redis::Value)> =
            app.ask_redis(&["XREVRANGE", &outbox, "+", "-", "COUNT", "1"]).await;
        let sent: Option<String> =
            app.ask_redis(&["HGET", &app.stores.gates.keys.counters(rush.shard()), "sent"]).await;
        ensure!(sent.as_ref() == Some(&newest[0].0));
        Ok(())
    })
    .await;
    app.restart_with("AMQP_URL", &format!("amqp://127.0.0.1:{}", free_port().unwrap())).await;
    answers.extend(app.rush(rush, &users(300..600)).await);
    app.kill_instances();

    (0..2).for_each(|index| install(&mut app, index, SECKILL.as_ref()));
    app.restart_with("ROLE", "api").await;
    assert_eq!(without_new_fields(&everything(&app, line).await, &before), before);
    app.restart_with("ROLE", "all").await;
    assert_eq!(app.assert_stored(rush, &answers).await, 600);

    app.redeem(&spent, "first").await.is(200);
    app.redeem(&spent, "again").await.problem(409, "already_redeemed");
    app.redeem(&unspent, "third").await.is(200).has(json!({"redeemed_quantity": 3}));
    app.operate(&cancelled, "cancel").await.is(200);
    app.until_remaining(voucher, 993).await;
    let other = app.voucher_with(json!({"max_quantity": 3, "campaign_id": campaign})).await;
    app.wish(other, "ann", json!({"quantity": 2})).await.problem(409, "campaign_limit");
    app.change(line, json!({"stock": 3})).await.is(200);
    app.until_count("SELECT count(*) FROM entries WHERE status = 'served'", 3).await;

    app.instances[1].process.kill();
    install(&mut app, 1, &released("seckill"));
    let refusal = app.instances[1].process.start().await.unwrap_err().to_string();
    assert!(refusal.contains("from a newer release of seckill"), "{refusal}");
    app.finish().await;
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn an_old_instance_is_seen_by_either_store_and_one_that_was_not_seen_can_do_nothing() {
    let mut app = running_the_release().await;
    let voucher = app.voucher(5).await;
    let unpaid = app.order(voucher, "ann").await.id();
    app.kill_instances();
    let links = Links::insert(&mut app.instances[1], &app.env, &app.redis).await.unwrap();
    app.instances[1].process.start().await.unwrap();
    install(&mut app, 0, SECKILL.as_ref());
    let (ledger, listeners) = (
        app.stores.gates.keys.counters(voucher.shard()),
        "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'seckill, format 2'",
    );

    for (hidden, seen) in
        [(&links.postgres, "listen to Redis"), (&links.redis, "connections to Postgres")]
    {
        hidden.set(Link::Cut);
        until(async || {
            let in_redis = app.stores.gates.count_older_instances().await? > 0;
            ensure!(
                (in_redis, app.count(listeners).await > 0)
                    == (seen.contains("Redis"), !seen.contains("Redis"))
            );
            Ok(())
        })
        .await;
        let refusal = error_line(&app.instances[0].process.start().await.unwrap_err());
        assert!(refusal.contains("stop all of them") && refusal.contains(seen), "{refusal}");
        assert_eq!(app.count("SELECT max(version) FROM _sqlx_migrations").await, 10);
        assert_eq!(app.ask_redis::<u32>(&["HGET", &ledger, "format"]).await, 2);
        hidden.set(Link::Sound);
    }
    assert!(text(&app.run(&["migrate"]).await.stderr).contains("stop all of them"));

    [&links.postgres, &links.redis].into_iter().for_each(|link| link.set(Link::Cut));
    app.until_count(listeners, 0).await;
    until(async || {
        ensure!(app.stores.gates.count_older_instances().await? == 0);
        Ok(())
    })
    .await;
    app.instances[0].process.start().await.unwrap();
    [&links.postgres, &links.redis].into_iter().for_each(|link| link.set(Link::Sound));
    let cancel = app.as_operator(1, &format!("POST /admin/orders/{unpaid}/cancel"));
    cancel.answer().await.problem(503, "unavailable");
    until(async || {
        app.buy(1, voucher, "bob").answer().await.problem(503, "unavailable");
        ensure!(app.logs().contains("written by a newer release"));
        Ok(())
    })
    .await;
    app.instances[1].process.kill();
    app.order(voucher, "bob").await;
    app.finish().await;
}

/// All that a client can rely on: each route with its parameters, statuses and headers, and each
/// field, type and enumerated value in what it takes and gives, wherever the schema is defined.
fn promises(document: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let route = format!("{method} {path}");
            for parameter in operation["parameters"].as_array().into_iter().flatten() {
                let at = format!("{route} {} {}", parameter["in"], parameter["name"]);
                describe(document, &parameter["schema"], &at, &mut found);
            }
            let responses = operation["responses"].as_object().unwrap().iter();
            for (part, body) in responses.chain([(&"request".into(), &operation["requestBody"])]) {
                let headers = body["headers"].as_object().into_iter().flatten();
                found.extend(headers.map(|(name, _)| format!("{route} {part} {name}")));
                found.insert(format!("{route} {part}"));
                for (media, content) in body["content"].as_object().into_iter().flatten() {
                    describe(
                        document,
                        &content["schema"],
                        &format!("{route} {part} {media}"),
                        &mut found,
                    );
                }
            }
        }
    }
    found
}

fn describe(document: &Value, schema: &Value, at: &str, found: &mut BTreeSet<String>) {
    let each = |key: &str| {
        schema[key].as_array().cloned().unwrap_or_else(|| Vec::from_iter(schema.get(key).cloned()))
    };
    found.insert(at.to_owned());
    found.extend(each("type").iter().chain(&each("enum")).map(|value| format!("{at} is {value}")));
    if let Some(reference) = schema["$ref"].as_str() {
        let mut target = document.pointer(&reference[1..]).unwrap().clone();
        // A route narrows the list of all problem codes to its own.
        for (name, _) in schema["properties"].as_object().into_iter().flatten() {
            target["properties"][name].take();
        }
        describe(document, &target, at, found);
    }
    for part in ["allOf", "oneOf", "anyOf", "items"].into_iter().flat_map(each) {
        describe(document, &part, at, found);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        describe(document, field, &format!("{at}.{name}"), found);
    }
}

fn broken_promises(old: &Value, new: &Value) -> Vec<String> {
    promises(old).difference(&promises(new)).cloned().collect()
}

fn current_document() -> Value {
    serde_json::from_str(include_str!("../../../docs/openapi.json")).unwrap()
}

#[test]
#[ignore = "needs the released build: scripts/test --all"]
fn the_openapi_document_keeps_all_that_the_released_one_has() {
    let old = serde_json::from_slice(&std::fs::read(released("openapi.json")).unwrap()).unwrap();
    let mut broken = broken_promises(&old, &current_document());
    // CHANGELOG.md has the upgrade step for these.
    // It was these routes' only conflict.
    let conflicts =
        ["campaigns", "keys", "vouchers/import"].map(|to| format!("post /api/v1/admin/{to} 409"));
    let gone = ["upgrade_unfinished", "upgrade_finished"].map(String::from);
    broken.retain(|promise| !gone.iter().chain(&conflicts).any(|words| promise.contains(words)));
    assert_eq!(broken, Vec::<String>::new());
}

#[test]
fn control_a_route_parameter_field_or_code_that_goes_is_noticed() {
    let buy = "/paths/~1api~1v1~1vouchers~1{id}~1orders";
    let codes = format!(
        "{buy}/post/responses/409/content/application~1problem+json/schema/properties/code/anyOf/0/enum"
    );
    for (pointer, replacement, lost) in [
        (buy, json!({}), "post /api/v1/vouchers/{id}/orders 202"),
        (&format!("{buy}/post/parameters"), json!([]), "\"Prefer\""),
        (&codes, json!(["ended"]), "code is \"sold_out\""),
        ("/components/schemas/Order/allOf/1/properties", json!({}), ".redemption_code"),
        ("/components/schemas/TermsChange/properties/stock", json!({"type": "string"}), "stock is"),
    ] {
        let mut changed = current_document();
        *changed.pointer_mut(pointer).unwrap() = replacement;
        let broken = broken_promises(&current_document(), &changed);
        assert!(broken.iter().any(|promise| promise.contains(lost)), "{pointer}: {broken:?}");
    }
}

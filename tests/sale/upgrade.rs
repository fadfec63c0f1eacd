//! From the released version to this one. `scripts/test --all` builds the released commit, and
//! names the folder with its binary and its OpenAPI document in `SECKILL_RELEASED`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::future::join_all;
use seckill::tools::stack::Instance;

use crate::commands::text;
use crate::support::*;

fn released(file: &str) -> PathBuf {
    Path::new(&std::env::var_os("SECKILL_RELEASED").expect("run scripts/test --all")).join(file)
}

/// Takes effect at the instance's next start.
fn install(app: &mut TestApp, index: usize, program: &Path) {
    let (number, port) = (index as u16 + 1, app.instances[index].port);
    app.instances[index] = Instance::lay_out(&app.home, program, number, port, &app.env).unwrap();
}

async fn running_the_release() -> TestApp {
    let mut app = TestApp::builder().set("DRAIN_SECONDS", 1).lay_out().await;
    (0..2).for_each(|index| install(&mut app, index, &released("seckill")));
    app.start_instances().await;
    app
}

async fn replace(app: &mut TestApp, index: usize) {
    replace_by(app, index, SECKILL.as_ref()).await;
}

async fn replace_by(app: &mut TestApp, index: usize, program: &Path) {
    assert!(app.instances[index].process.stop().await.unwrap().success());
    install(app, index, program);
    app.instances[index].process.start().await.unwrap();
}

async fn refusal_to_finish(app: &TestApp) -> String {
    let output = app.run(&["migrate", "--finish"]).await;
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    text(&output.stderr).to_owned()
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn instances_are_replaced_one_at_a_time_under_load() {
    let mut app = running_the_release().await;
    let url = app.start_nginx("").await;
    let (voucher, old_voucher) = (app.voucher(1_000_000).await, app.voucher(3).await);
    let (paid, unpaid) = (app.order(old_voucher, "ann").await, app.order(old_voucher, "bob").await);
    let code = app.pay(&paid.id(), "before").await.is(200).body["redemption_code"].take();

    let spent =
        app.pay(&app.order(old_voucher, "eve").await.id(), "spent").await.body["redemption_code"]
            .as_str()
            .unwrap()
            .to_owned();
    app.redeem(&spent, "old till").await.is(200);

    let (http, credentials) = (app.http.clone(), app.credentials.clone());
    let (is_over, buyers) = (AtomicBool::new(false), AtomicUsize::new(0));
    let keep_buying = async |wait: usize| {
        let mut answers = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            let user = format!("user-{}", buyers.fetch_add(1, Ordering::Relaxed));
            let buy = http.post(format!("{url}/api/v1/vouchers/{voucher}/orders"));
            let buy = buy.bearer_auth(credentials.token(&user).unwrap());
            answers.push(buy.header("Prefer", format!("wait={wait}")).answer().await);
        }
        answers
    };
    let until_more_have_bought = async || {
        let enough = buyers.load(Ordering::Relaxed) + 300;
        until(async || {
            ensure!(buyers.load(Ordering::Relaxed) >= enough);
            Ok(())
        })
        .await;
    };
    let upgrade = async {
        until_more_have_bought().await;
        replace(&mut app, 0).await;
        until_more_have_bought().await;

        // The first instance is new and the second is old, and each works on the other's data.
        assert!(refusal_to_finish(&app).await.contains("an older release is still running"));
        let mixed = app.voucher(1).await;
        let won = app.buy(1, mixed, "cy").header("Prefer", "wait=10").answer().await.is(201);
        app.buy(0, mixed, "cy").answer().await.is(200).has(won.body.clone());
        app.pay(&won.id(), "meanwhile").await.is(200);
        app.operate(&won.id(), "refund").await.is(200);
        app.until_remaining(mixed, 1).await;
        app.change(mixed, json!({"max_quantity": 2})).await.problem(409, "upgrade_unfinished");
        let campaign = app.as_operator(0, "POST /admin/campaigns").json(&json!({"name": "Early"}));
        campaign.answer().await.problem(409, "upgrade_unfinished");
        let retitle = app.as_operator(1, &format!("PATCH /admin/vouchers/{mixed}"));
        retitle.json(&json!({"title": "Tea"})).answer().await.is(200);
        app.order(mixed, "dee").await.has(json!({"title": "Tea"}));

        let unknown_to_it = "SELECT count(*) FROM event_batches WHERE type NOT LIKE 'order.%'";
        assert_eq!(app.count(unknown_to_it).await, 0);

        // One can still go back, with no new instance left, and then start over.
        replace_by(&mut app, 0, &released("seckill")).await;
        until_more_have_bought().await;
        app.buy(0, mixed, "dee").answer().await.is(200);
        replace(&mut app, 0).await;
        replace(&mut app, 1).await;
        until_more_have_bought().await;
        assert_eq!(status(&app).await["upgrade_finished"], false);
        let doctor = app.run(&["doctor"]).await;
        assert!(!doctor.status.success() && text(&doctor.stdout).contains("migrate --finish"));
        assert!(app.run(&["migrate", "--finish"]).await.status.success());
        until_more_have_bought().await;
        is_over.store(true, Ordering::Relaxed);
    };
    let (answers, ()) = tokio::join!(join_all([0, 0, 5, 5].map(keep_buying)), upgrade);

    let answers = answers.concat();
    answers.iter().for_each(|answer| assert!(answer.has_order(), "{}", answer.text));
    assert_eq!(app.assert_stored(voucher, &answers).await, answers.len());
    assert_eq!(app.buy(1, old_voucher, "bob").answer().await.is(200).id(), unpaid.id());
    app.change(old_voucher, json!({"max_quantity": 2, "title": "Tea"})).await.is(200);
    app.pay(&unpaid.id(), "after")
        .await
        .is(200)
        .has(json!({"title": "Hotpot", "quantity": 1, "total": 8000}));
    assert_eq!(app.pay(&paid.id(), "before").await.is(200).body["redemption_code"], code);
    app.redeem(code.as_str().unwrap(), "till").await.is(200);
    app.redeem(spent.as_str(), "old till").await.is(200);
    assert_eq!(app.read("/admin/payments?status=refunded").await["data"][0]["id"], "meanwhile");
    assert!(
        app.run(&["audit"]).await.status.success() && app.run(&["doctor"]).await.status.success()
    );

    app.instances[1].process.kill();
    install(&mut app, 1, &released("seckill"));
    let refusal = app.instances[1].process.start().await.unwrap_err().to_string();
    assert!(refusal.contains("from a newer release of seckill"), "{refusal}");
    app.finish().await;
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn an_old_instance_is_seen_by_either_store_and_one_that_was_not_seen_cannot_sell() {
    let mut app = running_the_release().await;
    let voucher = app.voucher(5).await;
    replace(&mut app, 0).await;
    app.instances[1].process.kill();
    let links = Links::insert(&mut app.instances[1], &app.env, &app.redis).await.unwrap();
    app.start_instances().await;

    for (hidden, seen) in [(&links.postgres, "has 0 connections"), (&links.redis, "(0 of its")] {
        hidden.set(Link::Cut);
        let is_refused_for_the_other = async || {
            let output = app.run(&["migrate", "--finish"]).await;
            assert!(!output.status.success());
            ensure!(text(&output.stderr).contains(seen), "{output:?}");
            Ok(())
        };
        until(is_refused_for_the_other).await;
        hidden.set(Link::Sound);
        until(async || {
            let refusal = refusal_to_finish(&app).await;
            ensure!(!refusal.contains(seen), "{refusal}");
            Ok(())
        })
        .await;
    }

    [&links.postgres, &links.redis].into_iter().for_each(|link| link.set(Link::Cut));
    until(async || {
        ensure!(app.run(&["migrate", "--finish"]).await.status.success());
        Ok(())
    })
    .await;
    links.redis.set(Link::Sound);
    until(async || {
        app.buy(1, voucher, "ann").answer().await.problem(503, "unavailable");
        ensure!(app.logs().contains("written by a newer release"));
        Ok(())
    })
    .await;
    app.instances[1].process.kill();
    app.order(voucher, "ann").await;
    app.finish().await;
}

async fn status(app: &TestApp) -> Value {
    app.as_operator(0, "GET /admin/status").answer().await.is(200).body
}

#[tokio::test]
async fn a_fresh_database_starts_finished_and_a_wiped_redis_is_told_so_again() {
    let app = TestApp::start().await;
    assert_eq!(status(&app).await["upgrade_finished"], true);
    let voucher = app.voucher(1).await;
    app.ask_redis::<()>(&["FLUSHALL"]).await;
    until(async || {
        ensure!(app.stores.gates.inspect(voucher.shard(), &[]).await?.layout == 2);
        Ok(())
    })
    .await;
    app.finish_healed().await;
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
    serde_json::from_str(include_str!("../../docs/openapi.json")).unwrap()
}

#[test]
#[ignore = "needs the released build: scripts/test --all"]
fn the_openapi_document_keeps_all_that_the_released_one_has() {
    let old = serde_json::from_slice(&std::fs::read(released("openapi.json")).unwrap()).unwrap();
    assert_eq!(broken_promises(&old, &current_document()), Vec::<String>::new());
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
        ("/components/schemas/Order/properties", json!({}), ".redemption_code"),
        ("/components/schemas/TermsChange/properties/stock", json!({"type": "string"}), "stock is"),
    ] {
        let mut changed = current_document();
        *changed.pointer_mut(pointer).unwrap() = replacement;
        let broken = broken_promises(&current_document(), &changed);
        assert!(broken.iter().any(|promise| promise.contains(lost)), "{pointer}: {broken:?}");
    }
}

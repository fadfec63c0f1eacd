//! The draw and the waiting list.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use seckill::domain::VoucherId;
use seckill::domain::draw::hash;

use crate::api::commands::text;
use crate::support::*;

const NONE: Value = Value::Null;

pub async fn line_with(app: &TestApp, mut terms: Value) -> VoucherId {
    terms["starts_at"] = json!("2999-01-01T00:00:00Z");
    terms["line"] = terms.get("line").cloned().unwrap_or(json!({}));
    app.voucher_with(terms).await
}

/// Returns each user with their receipt.
pub async fn enter_all(
    app: &TestApp,
    voucher: VoucherId,
    users: Vec<String>,
) -> Vec<(String, String)> {
    let enter = async |user: String| {
        let entry = app.in_line("PUT", voucher, &user, NONE).await;
        (
            user,
            entry.body["receipt"].as_str().unwrap_or_else(|| panic!("{}", entry.text)).to_owned(),
        )
    };
    stream::iter(users).map(enter).buffered(50).collect().await
}

pub async fn start_now(app: &TestApp, voucher: VoucherId) {
    app.change(voucher, json!({"starts_at": "2020-01-01T00:00:00Z"})).await.is(200);
}

/// Waits for the draw, and puts the users in order as the manual says.
pub async fn ranked(
    app: &TestApp,
    voucher: VoucherId,
    entrants: &[(String, String)],
) -> Vec<String> {
    let draw = until(async || {
        let draw = app.read(&format!("/vouchers/{voucher}/draw")).await;
        ensure!(draw["randomness"].is_string(), "{draw}");
        Ok(draw)
    })
    .await;
    let randomness = draw["randomness"].as_str().unwrap();
    assert_eq!(draw["commitment"], hash(randomness));
    let list =
        app.request(0, &format!("GET /vouchers/{voucher}/draw/receipts")).retrying().await.is(200);
    assert!(list.header("cache-control").contains("immutable"));
    let mut receipts: Vec<_> = entrants.iter().map(|(_, receipt)| format!("{receipt}\n")).collect();
    receipts.sort();
    assert_eq!(list.text, receipts.concat());

    let (seed, mut entrants) = (hash(&(hash(&list.text) + randomness)), entrants.to_vec());
    entrants.sort_by_cached_key(|(_, receipt)| hash(&format!("{seed}{receipt}")));
    entrants.into_iter().map(|(user, _)| user).collect()
}

#[tokio::test]
async fn a_line_is_drawn_as_anyone_can_check_and_served_in_that_order() {
    let receiver = Receiver::start(|_| (200, String::new())).await;
    let hooks = format!("shop:whsec_{}:{}", "A".repeat(32), receiver.url);
    let app = TestApp::builder()
        .set("WEBHOOKS", hooks)
        .set("WEBHOOK_FAMILIES", "shop:line+entry")
        .start()
        .await;
    let voucher = line_with(&app, json!({"stock": 3})).await;
    let entrants = enter_all(&app, voucher, users(0..12)).await;
    let first = json!({"receipt": entrants[0].1, "status": "waiting", "rank": null});
    app.in_line("PUT", voucher, "user-0", NONE).await.is(200).has(first.clone());
    app.in_line("DELETE", voucher, "user-0", NONE).await.is(200).has(json!({"status": "left"}));
    app.in_line("PUT", voucher, "user-0", NONE).await.is(201).has(first);
    app.in_line("PUT", voucher, "gone", NONE).await.is(201);
    app.in_line("DELETE", voucher, "gone", NONE).await.is(200);
    app.in_line("GET", voucher, "stranger", NONE).await.problem(404, "entry_not_found");
    let before = app.read(&format!("/vouchers/{voucher}/draw")).await;
    assert!(before.get("randomness").is_none());
    app.admin(&format!("GET /vouchers/{voucher}/draw/receipts"), NONE)
        .await
        .problem(409, "not_drawn");

    start_now(&app, voucher).await;
    let order = ranked(&app, voucher, &entrants).await;
    let draw = app.read(&format!("/vouchers/{voucher}/draw")).await;
    assert_eq!(draw["commitment"], before["commitment"]);
    assert!(!app.logs().contains(draw["randomness"].as_str().unwrap()));
    let winner = app.until_entry(voucher, &order[2], json!({"status": "served", "rank": 3})).await;
    app.until_entry(voucher, &order[5], json!({"status": "waiting", "rank": 6, "ahead": 2})).await;
    app.in_line("PUT", voucher, "late", NONE)
        .await
        .is(201)
        .has(json!({"late": true, "rank": 13, "ahead": 9}));
    assert_eq!(
        app.wish(voucher, &order[2], json!({})).await.is(200).body["id"],
        winner["order_id"]
    );
    app.wish(voucher, &order[3], json!({})).await.problem(409, "line_only");
    app.admin(&format!("POST /admin/vouchers/{voucher}/orders"), json!({"user_id": "friend"}))
        .await
        .problem(409, "line_only");
    app.in_line("DELETE", voucher, &order[2], NONE).await.problem(409, "already_served");

    // The fourth leaves, so the third's unit goes to the fifth, and the third goes to the end.
    app.in_line("DELETE", voucher, &order[3], NONE).await.is(200);
    app.until_entry(voucher, &order[5], json!({"ahead": 1})).await;
    let route = format!("GET /vouchers/{voucher}/entries/mine");
    let waiting = app.as_user(0, &order[4], &route).header("Prefer", "wait=10").answer();
    let (fifth, ()) = tokio::join!(waiting, app.expire(winner["order_id"].as_str().unwrap()));
    fifth.is(200).has(json!({"status": "served", "rank": 5}));
    let late = json!({"payment_id": "late", "amount": 8000, "rebuy": true});
    app.admin(&format!("POST /admin/orders/{}/pay", winner["order_id"].as_str().unwrap()), late)
        .await
        .problem(409, "refund_due");
    let again = app.in_line("PUT", voucher, &order[2], NONE).await.is(201).has(json!({"rank": 14}));
    assert_ne!(again.body["receipt"], winner["receipt"]);

    let url = format!("{}/api/v1/vouchers/{voucher}/draw", app.instances[0].url);
    let verified =
        app.run(&["draw", "verify", &url, "--receipt", winner["receipt"].as_str().unwrap()]).await;
    assert!(
        verified.status.success() && text(&verified.stdout).contains("has rank 3."),
        "{verified:?}"
    );

    app.until_sound().await;
    let types = |page: Value| {
        Vec::from_iter(page["data"].as_array().unwrap().iter().map(|event| event["type"].clone()))
    };
    assert!(
        types(app.read("/admin/events").await)
            .iter()
            .all(|kind| !kind.to_string().contains("entry."))
    );
    let events = app.read("/admin/events?families=line,entry").await;
    assert_has(
        &events["data"][3]["data"],
        &json!({"user_id": order[2], "rank": 3, "order_id": winner["order_id"]}),
    );
    assert_eq!(
        types(events),
        ["line.drawn", "entry.served", "entry.served", "entry.served", "entry.served"]
    );
    app.until_count("SELECT count(*) FILTER (WHERE status = 'delivered') - count(*) FILTER (WHERE event_type LIKE 'order%') FROM deliveries", 5).await;
    app.finish().await;
}

#[tokio::test]
async fn the_head_gets_what_remains_or_is_passed_over_and_a_pause_holds_and_the_end_closes() {
    let app = TestApp::builder().set("SALE_RETENTION_SECONDS", 1).start().await;
    let campaign = app.campaign(3).await;
    let terms = json!({"campaign_id": campaign, "max_quantity": 3});
    app.wish(app.voucher_with(terms).await, "full", json!({"quantity": 3})).await.is(201);
    let terms =
        json!({"campaign_id": campaign, "max_quantity": 3, "stock": 4, "paused": true, "line": {}});
    let voucher = app.voucher_with(terms).await;
    for (user, wish) in [
        ("full", json!({})),
        ("picky", json!({"expected_price": 8000})),
        ("ann", json!({"quantity": 3})),
        ("bob", json!({"quantity": 3})),
        ("cy", json!({})),
        ("dee", json!({})),
    ] {
        app.in_line("PUT", voucher, user, wish).await.is(201);
    }
    app.until_entry(voucher, "ann", json!({"status": "waiting", "rank": 3, "ahead": 2})).await;
    app.change(voucher, json!({"paused": false, "price": 9000})).await.is(200);
    for (user, status) in [
        ("bob", "served"),
        ("full", "campaign_limit"),
        ("picky", "price_changed"),
        ("cy", "waiting"),
    ] {
        app.until_entry(voucher, user, json!({"status": status})).await;
    }
    let bobs = app.order(voucher, "bob").await.has(json!({"quantity": 1, "total": 9000}));
    assert!(bobs.body["pay_by"].is_string());
    app.change(voucher, json!({"stock": 5})).await.is(200);
    app.until_entry(voucher, "cy", json!({"status": "served"})).await;

    app.change(
        voucher,
        json!({"starts_at": "2020-01-01T00:00:00Z", "ends_at": "2020-01-02T00:00:00Z"}),
    )
    .await
    .is(200);
    app.until_count("SELECT count(*) FROM vouchers WHERE archived", 1).await;
    app.until_entry(voucher, "dee", json!({"status": "closed", "rank": 6})).await;
    app.in_line("PUT", voucher, "eve", NONE).await.problem(409, "ended");
    app.finish().await;
}

#[tokio::test]
async fn a_line_comes_or_goes_only_before_its_first_entry_or_order_even_a_queued_one() {
    let app = TestApp::builder().proxied().start().await;
    let (plain, lined) = (app.voucher(5).await, line_with(&app, json!({})).await);
    app.in_line("PUT", plain, "ann", NONE).await.problem(409, "no_line");
    for line in [json!({}), NONE] {
        app.change(plain, json!({"line": line})).await.is(200);
    }
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    app.buy(0, plain, "ann").answer().await.is(202);
    app.in_line("PUT", lined, "ann", NONE).await.is(201);
    app.change(plain, json!({"line": {}})).await.invalid("line", "immutable");
    app.change(lined, json!({"line": null})).await.invalid("line", "immutable");
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    for (line, reason) in [
        (json!(true), "wrong_type"),
        (json!({"max_entries": 0}), "out_of_range"),
        (json!({"opens": 1}), "unknown_field"),
    ] {
        app.change(lined, json!({"line": line})).await.invalid("line", reason);
    }
    app.change(lined, json!({"line": {"opens_at": "2998-01-01T00:00:00Z"}})).await.is(200);
    app.in_line("PUT", lined, "bob", NONE).await.problem(409, "not_started");
    app.change(lined, json!({"line": {}, "requires": {"tier": ["gold"]}})).await.is(200);
    app.in_line("PUT", lined, "bob", NONE).await.problem(403, "not_eligible");
    app.finish().await;
}

/// The draw's only input that a test cannot choose is the key, so that is seeded.
#[tokio::test]
async fn scripts_that_come_first_and_never_stop_win_their_share_by_headcount() {
    let app = TestApp::builder().set("RATE_LIMIT", 0).start().await;
    app.sql("UPDATE code_key SET key = 'seed 1'").await.unwrap();
    let voucher = line_with(&app, json!({"stock": 200})).await;
    let scripts: Vec<_> = (0..200).map(|number| format!("script-{number}")).collect();
    let mut entrants = enter_all(&app, voucher, scripts.clone()).await;
    let hammer = async |script: &String| {
        app.in_line("DELETE", voucher, script, NONE).await.is(200);
        app.in_line("PUT", voucher, script, NONE).await.is(201);
        app.in_line("PUT", voucher, script, NONE).await.is(200);
    };
    let (people, _) =
        tokio::join!(enter_all(&app, voucher, users(0..600)), join_all(scripts.iter().map(hammer)));
    entrants.extend(people);
    let snatch = async |script: &String| {
        for _ in 0..3 {
            let answer = app.buy(0, voucher, script).answer().await;
            assert!(answer.status == 200 || answer.body["code"] == "line_only", "{}", answer.text);
        }
    };
    tokio::join!(start_now(&app, voucher), join_all(scripts.iter().map(snatch)));
    let order = ranked(&app, voucher, &entrants).await;
    app.until_count("SELECT count(*) FROM orders", 200).await;

    // A quarter of 200 is 50, with a standard deviation of 5.3.
    let won = app.count("SELECT count(*) FROM orders WHERE user_id LIKE 'script-%'").await;
    assert!((34..=66).contains(&won), "{won}");
    assert_eq!(
        won as usize,
        order[..200].iter().filter(|user| user.starts_with("script-")).count()
    );
    app.finish().await;
}

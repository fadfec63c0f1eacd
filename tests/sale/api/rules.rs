//! Quantities, eligibility, the price that the buyer saw, and the terms that an order keeps.

use crate::api::commands::text;
use crate::support::*;

#[tokio::test]
async fn units_are_sold_paid_returned_and_rebuilt_together() {
    let app = TestApp::start().await;
    let voucher = app.voucher_with(json!({"stock": 5, "max_quantity": 3})).await;
    let three = json!({"quantity": 3, "price": 8000, "total": 24_000});
    let ann = app.wish(voucher, "ann", json!({"quantity": 3})).await.is(201).has(three.clone());
    app.wish(voucher, "ann", json!({"quantity": 9})).await.is(200).has(three.clone());
    app.wish(voucher, "bob", json!({"quantity": 3}))
        .await
        .problem(409, "not_enough_stock")
        .has(json!({"remaining": 2}));
    app.wish(voucher, "bob", json!({"quantity": 4})).await.invalid("quantity", "out_of_range");
    for (bad, reason) in
        [(json!(0), "out_of_range"), (json!(1.5), "wrong_type"), (json!("2"), "wrong_type")]
    {
        app.wish(voucher, "bob", json!({"quantity": bad})).await.invalid("quantity", reason);
    }
    app.buy(0, voucher, "bob").header("Content-Type", "text/plain").body("").answer().await.is(202);
    app.change(voucher, json!({"stock": 3})).await.problem(409, "stock_below_taken");
    app.until_remaining(voucher, 1).await;

    app.pay(&ann.id(), "one unit's price").await.problem(409, "refund_due");
    let pay = format!("POST /admin/orders/{}/pay", ann.id());
    app.admin(&pay, json!({"payment_id": "all", "amount": 24_000})).await.is(200);
    app.until_sound().await;
    assert_has(
        &app.read(&format!("/admin/vouchers/{voucher}/audit")).await,
        &json!({"live_orders": 2, "live_units": 4}),
    );
    assert_eq!(app.count("SELECT generation FROM vouchers").await, 1);

    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.allow_retries();
    app.wish(voucher, "ann", json!({})).await.is(200).has(three);
    app.wish(voucher, "cy", json!({"quantity": 2})).await.problem(409, "not_enough_stock");
    app.operate(&ann.id(), "refund").await.is(200);
    app.until_remaining(voucher, 4).await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn terms_that_cannot_work_are_refused_by_field() {
    let app = TestApp::builder().instances(1).start().await;
    let voucher =
        app.voucher_with(json!({"price": 5_000_000_000_000_i64, "max_quantity": 2})).await;
    app.wish(voucher, "ann", json!({"quantity": 2}))
        .await
        .is(201)
        .has(json!({"total": 10_000_000_000_000_i64}));
    let many: serde_json::Map<_, _> = (0..17).map(|n| (n.to_string(), json!([1]))).collect();
    for (field, value, reason) in [
        ("max_quantity", json!(3), "out_of_range"),
        ("max_quantity", json!(0), "out_of_range"),
        ("campaign_id", json!("1"), "immutable"),
        ("requires", json!(["tier"]), "wrong_type"),
        ("requires", json!({"tier": "gold"}), "wrong_type"),
        ("requires", json!({"tier": []}), "out_of_range"),
        ("requires", json!({"tier": vec![1; 65]}), "out_of_range"),
        ("requires", json!({"tier": [{"a": 1}]}), "wrong_type"),
        ("requires", json!({"tier": ["nul\0"]}), "invalid_format"),
        ("requires", json!({"": ["gold"]}), "required"),
        ("requires", json!(many), "too_long"),
    ] {
        app.change(voucher, json!({field: value})).await.invalid(field, reason);
    }
    let new = json!({"title": "Tea", "stock": 1, "price": 0, "campaign_id": "99"});
    app.admin("POST /admin/vouchers", new).await.invalid("campaign_id", "out_of_range");
    app.finish().await;
}

#[tokio::test]
async fn only_the_eligible_buy_but_a_winner_keeps_their_order_and_an_operator_needs_no_token() {
    let app = TestApp::builder()
        .set("API_KEYS", format!("desk:buy:{},till:redeem:{}", long("desk-key"), long("till-key")))
        .start()
        .await;
    let create = "voucher create Tea --stock 5 --price 0 --requires tier=gold --requires tier=platinum --requires app.new_user=true";
    assert!(app.run(&create.split(' ').collect::<Vec<_>>()).await.status.success());
    let requires = json!({"tier": ["gold", "platinum"], "app.new_user": [true]});
    assert_eq!(app.read("/vouchers/1").await["requires"], requires);
    let buy = async |user: &str, claims: &[&str]| {
        let args: Vec<_> = ["token", user]
            .into_iter()
            .chain(claims.iter().flat_map(|claim| ["--claim", claim]))
            .collect();
        let token = app.run(&args).await.stdout;
        app.with_key(text(&token).trim(), "POST /vouchers/1/orders", Value::Null).await
    };
    let lacks = |answer: Answer, claim: &str| {
        answer.problem(403, "not_eligible").has(json!({"claim": claim}))
    };

    lacks(buy("ann", &["tier=silver", "app.new_user=true"]).await, "tier");
    lacks(buy("ann", &["tier=gold"]).await, "app.new_user");
    let won = buy("ann", &["tier=tin", "tier=gold", "app.new_user=true"]).await.is(202);
    assert_eq!(buy("ann", &[]).await.is(200).id(), won.id());

    let for_bob = async |key, quantity| {
        app.with_key(
            &long(key),
            "POST /admin/vouchers/1/orders",
            json!({"user_id": "bob", "quantity": quantity}),
        )
        .await
    };
    for_bob("till-key", 1).await.problem(403, "forbidden");
    for_bob("desk-key", 2).await.invalid("quantity", "out_of_range");
    let given = for_bob("desk-key", 1).await.is(202);
    assert_eq!(buy("bob", &[]).await.is(200).id(), given.id());
    assert!(text(&app.run(&["voucher", "buy", "1", "bob"]).await.stdout).contains(&given.id()));

    app.change("1".parse().unwrap(), json!({"requires": {"tier": ["silver"]}})).await.is(200);
    lacks(buy("cy", &["tier=gold", "app.new_user=true"]).await, "tier");
    app.change("1".parse().unwrap(), json!({"requires": null})).await.is(200);
    buy("cy", &[]).await.is(202);
    app.finish().await;
}

#[tokio::test]
async fn an_order_keeps_the_terms_that_it_was_won_at_even_while_it_is_queued() {
    let app = TestApp::builder().proxied().start().await;
    let old = json!({"title": "Tea", "shop_id": "east", "face_value": 9000, "price": 100});
    let new = json!({"title": "Cake", "shop_id": "west", "face_value": 1, "price": 900});
    let voucher = app.voucher_with(old.clone()).await;
    app.change(voucher, json!({"max_quantity": 2})).await.is(200);
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let ann = app
        .buy(0, voucher, "ann")
        .json(&json!({"quantity": 2, "expected_price": 100}))
        .answer()
        .await;
    let ann = ann.is(202).has(old.clone());
    app.change(voucher, new.clone()).await.is(200);
    app.change(voucher, json!({"max_quantity": 1})).await.is(200);
    app.buy(1, voucher, "ann").answer().await.is(200).has(old.clone());
    app.wish(voucher, "bob", json!({"expected_price": 100}))
        .await
        .problem(409, "price_changed")
        .has(json!({"price": 900}));
    app.buy(1, voucher, "bob").answer().await.is(202).has(new.clone());
    app.set_links(|links| &links.rabbitmq, Link::Sound);
    app.until_sound().await;

    assert_has(&app.read(&format!("/admin/orders/{}", ann.id())).await, &old);
    assert_has(&app.read("/admin/orders").await["data"][0], &new);
    assert_has(&app.read("/admin/events").await["data"][0]["data"], &old);
    let csv = app.admin("GET /admin/orders.csv", Value::Null).await.text;
    assert!(csv.contains(",east,Tea,2,200,") && csv.contains(",west,Cake,1,900,"), "{csv}");
    app.change(voucher, json!({"stock": 20})).await.is(200);
    assert_eq!(app.count("SELECT count(*) FROM editions").await, 4);
    app.finish().await;
}

#[tokio::test]
async fn with_the_scripts_checks_gone_postgres_still_refuses() {
    for (key, field, wishes) in [("gate:1", "stock", [3, 3]), ("gate:1", "max_quantity", [1, 4])] {
        let app = TestApp::builder().proxied().start().await;
        let voucher = app.voucher_with(json!({"stock": 5, "max_quantity": 3})).await;
        let key = app.stores.gates.keys.counters(voucher.shard()).replace("ledger", key);
        // So that the background check cannot put the gate right first.
        app.set_links(|links| &links.postgres, Link::Cut);
        app.ask_redis::<()>(&["HSET", &key, field, "99"]).await;
        for (user, quantity) in ["ann", "bob"].into_iter().zip(wishes) {
            app.buy(0, voucher, user).json(&json!({"quantity": quantity})).answer().await.is(202);
        }
        app.set_links(|links| &links.postgres, Link::Sound);
        app.until_count(
            "SELECT count(*) FROM orders WHERE user_id = 'bob' AND status = 'rejected'",
            1,
        )
        .await;
        assert_eq!(app.count("SELECT taken FROM tallies").await, wishes[0]);
        app.until_sound().await;
        app.finish_after_losses().await;
    }
}

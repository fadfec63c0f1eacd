//! Bad input gets a clear refusal, and changes nothing.

use jsonwebtoken::{EncodingKey, Header};

use crate::support::*;

#[tokio::test]
async fn a_bad_voucher_is_refused_with_its_field_and_cause() {
    let app = TestApp::builder().instances(1).start().await;
    let create = || app.as_operator(0, "POST /admin/vouchers");
    for (field, value, code) in [
        ("title", json!("  "), "required"),
        ("title", json!("a\0b"), "invalid_format"),
        ("title", json!("x".repeat(256)), "too_long"),
        ("title", Value::Null, "wrong_type"),
        ("stock", json!(-1), "out_of_range"),
        ("stock", json!(1e300), "out_of_range"),
        ("stock", json!(1.5), "wrong_type"),
        ("stock", json!("5"), "wrong_type"),
        ("price", json!(80.0), "wrong_type"),
        ("price", json!(-1), "out_of_range"),
        ("currency", json!("¥"), "invalid_format"),
        ("currency", Value::Null, "required"),
        ("starts_at", json!("2027-01-01T10:00:00"), "missing_offset"),
        ("starts_at", json!(1_800_000_000), "wrong_type"),
        ("ends_at", json!("2001-01-01T00:00:00Z"), "out_of_range"),
        ("pay_within_seconds", json!(0), "out_of_range"),
        ("stok", json!(5), "unknown_field"),
    ] {
        let mut terms = json!({"title": "Tea", "stock": 5, "price": 100, "currency": "CNY"});
        terms[field] = value;
        let errors =
            &create().json(&terms).answer().await.problem(422, "invalid_input").body["errors"];
        assert_eq!(
            (&errors[0]["field"], &errors[0]["code"]),
            (&json!(field), &json!(code)),
            "{terms}"
        );
    }

    let missing = create().answer().await.problem(422, "invalid_input");
    assert_eq!(
        missing.body["detail"],
        "`title` is required; `price` is required; `stock` is required"
    );
    let twice =
        create().body(r#"{"title": "Tea", "price": 0, "stock": 5, "stock": 500}"#).answer().await;
    assert_eq!(twice.is(422).body["errors"][0]["code"], "duplicate");
    let deep = format!(r#"{{"title": {}"#, "[".repeat(10_000));
    for body in
        [&b"{"[..], b"[]", b"title=Tea", b"{} {}", b"{\"title\": \"\xff\"}", deep.as_bytes()]
    {
        create().body(body.to_vec()).answer().await.problem(400, "invalid_json");
    }
    create().body(" ".repeat(65_537)).answer().await.problem(413, "too_large");
    assert_eq!(app.count("SELECT count(*) FROM vouchers").await, 0);

    let untidy = "\u{feff}{\r\n\"title\": \" Tea \", \"stock\": 5.0, \"price\": 1, \"currency\": \"cny\", \"shop_id\": \"\"}\r\n";
    let tidy = create().body(untidy).answer().await.is(201).body;
    assert_eq!(
        json!([tidy["title"], tidy["stock"], tidy["currency"], tidy["shop_id"]]),
        json!(["Tea", 5, "CNY", null])
    );
    app.finish().await;
}

#[tokio::test]
async fn a_bad_token_buys_nothing() {
    let app = TestApp::builder().instances(1).start().await;
    let voucher = app.voucher(5).await;
    let buy = || app.request(0, &format!("POST /vouchers/{voucher}/orders"));
    let sign = |secret: &str, claims| {
        jsonwebtoken::encode(
            &Header::default(),
            &claims,
            &EncodingKey::from_secret(secret.as_bytes()).unwrap(),
        )
        .unwrap()
    };
    let (secret, now) = (&app.credentials.jwt_secret, jsonwebtoken::get_current_timestamp());
    let exp = now + 600;
    for (token, code, cause) in [
        (sign(secret, json!({"sub": "a", "exp": now - 30})), "token_expired", "expired"),
        (sign(secret, json!({"sub": "a"})), "unauthorized", "`exp` is missing"),
        (
            sign(secret, json!({"sub": "a", "exp": exp, "nbf": exp})),
            "unauthorized",
            "not valid yet",
        ),
        (sign(secret, json!({"exp": exp})), "unauthorized", "`sub` is missing"),
        (sign(secret, json!({"sub": "", "exp": exp})), "unauthorized", "empty"),
        (sign(secret, json!({"sub": "a\0", "exp": exp})), "unauthorized", "NUL"),
        (sign(secret, json!({"sub": "a".repeat(256), "exp": exp})), "unauthorized", "255 bytes"),
        (sign(secret, json!({"sub": 1.5, "exp": exp})), "unauthorized", "string or an integer"),
        (sign(&"x".repeat(32), json!({"sub": "a", "exp": exp})), "unauthorized", "signature"),
        (
            "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIiwiZXhwIjo5OTk5OTk5OTk5fQ.".into(),
            "unauthorized",
            "token",
        ),
        (app.credentials.admin_key.clone(), "unauthorized", "not a JWT"),
    ] {
        let refusal = buy().bearer_auth(token).answer().await.problem(401, code);
        assert!(refusal.text.contains(cause), "{}", refusal.text);
    }
    assert_eq!(
        buy().answer().await.problem(401, "unauthorized").header("www-authenticate"),
        "Bearer"
    );
    app.buy(0, voucher, "a")
        .json(&json!({"quantity": 2}))
        .answer()
        .await
        .problem(422, "invalid_input");
    app.until_remaining(voucher, 5).await;

    let numeric = format!("bearer  {}", sign(secret, json!({"sub": 42, "exp": exp})));
    let won = buy().header("Authorization", numeric).answer().await.is(202);
    assert_eq!(app.buy(0, voucher, "42").answer().await.is(200).id(), won.id());

    app.request(0, "POST /admin/vouchers")
        .bearer_auth("guess")
        .answer()
        .await
        .problem(401, "unauthorized");
    app.as_user(0, "a", "POST /admin/vouchers").answer().await.problem(403, "forbidden");
    app.finish().await;
}

#[tokio::test]
async fn every_refusal_is_a_problem_also_those_of_the_router_and_nginx() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    for (route, status, code) in [
        ("GET /vouchers/404", 404, "voucher_not_found"),
        ("GET /vouchers/%FF", 404, "voucher_not_found"),
        ("POST /vouchers/404/orders", 404, "voucher_not_found"),
        ("POST /vouchers/99999999999999999999/orders", 404, "voucher_not_found"),
        ("GET /vouchers/404/orders/mine", 404, "voucher_not_found"),
        (&format!("GET /vouchers/{voucher}/orders/1"), 404, "order_not_found"),
        (&format!("GET /vouchers/{voucher}/orders/-1"), 404, "order_not_found"),
        ("GET /vouchers?limit=101", 422, "invalid_input"),
        ("GET /vouchers?shop_id=%00", 422, "invalid_input"),
        ("GET /orders?page=2", 422, "invalid_input"),
        ("GET /nothing", 404, "not_found"),
        ("DELETE /vouchers", 405, "method_not_allowed"),
    ] {
        app.as_user(0, "ann", route).answer().await.problem(status, code);
    }

    let url = format!("{}/api/v1/vouchers", app.start_nginx("").await);
    let http = app.http.clone();
    assert_eq!(
        http.get(&url)
            .header("X-Request-Id", "trace-1")
            .answer()
            .await
            .is(200)
            .header("x-request-id"),
        "trace-1"
    );
    http.post(&url).body(" ".repeat(70_000)).answer().await.problem(413, "too_large");
    http.get(&url).header("X-Big", "x".repeat(9000)).answer().await.problem(413, "too_large");
    http.get(format!("{url}?{}", "x".repeat(9000))).answer().await.problem(413, "too_large");
    http.get(format!("{url}/%00")).answer().await.problem(400, "bad_request");
    http.request(reqwest::Method::TRACE, &url).answer().await.problem(405, "method_not_allowed");
    app.kill_instances();
    assert_ne!(
        http.get(&url).answer().await.problem(503, "unavailable").header("x-request-id"),
        ""
    );
    app.finish().await;
}

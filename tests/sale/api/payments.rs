//! The record of money says what happened, and no more.

use crate::api::commands::text;
use crate::support::*;

#[tokio::test]
async fn a_refund_must_say_where_the_money_is_and_can_be_marked_due_again() {
    let app = TestApp::start().await;
    let (order, _) = app.paid(app.voucher(1).await, "ann", 1).await;
    let refusal = app
        .admin(&format!("POST /admin/orders/{order}/refund"), Value::Null)
        .await
        .invalid("refund_due", "required");
    assert!(refusal.text.contains("true if") && refusal.text.contains("false if"));
    assert!(text(&app.run(&["order", "refund", &order]).await.stderr).contains("--returned"));
    let gift = app.order(app.voucher_with(json!({"price": 0})).await, "ann").await.id();
    app.admin(&format!("POST /admin/orders/{gift}/refund"), Value::Null).await.is(200);

    let mark = format!("POST /admin/payments/{order}/refund");
    app.admin(&mark, json!({"refund_due": true})).await.problem(409, "payment_applied");
    assert!(app.run(&["order", "refund", &order, "--returned"]).await.status.success());
    assert!(
        text(&app.run(&["order", "refund", &order, "--due"]).await.stderr).contains("due again")
    );
    assert!(
        text(&app.run(&["order", "mark-refund", &order, "--due"]).await.stdout)
            .contains("refund_due")
    );
    for (refund_due, status) in [(true, "refund_due"), (false, "refunded")] {
        app.admin(&mark, json!({"refund_due": refund_due}))
            .await
            .is(200)
            .has(json!({"status": status}));
    }
    let history = app.read(&format!("/admin/orders/{order}/history")).await["data"].take();
    assert_eq!(
        Vec::from_iter(history.as_array().unwrap().iter().map(|step| &step["what"])),
        ["won", "paid", "refunded", "refund_due", "refund_made"]
    );
    app.finish().await;
}

#[tokio::test]
async fn a_repeat_must_match_and_only_the_key_that_paid_gets_the_code_again() {
    let app = TestApp::start().await;
    let order = app
        .wish(app.voucher_with(json!({"max_quantity": 2})).await, "ann", json!({"quantity": 2}))
        .await
        .id();
    let (bank, other) =
        (app.key("bank", "payments", None).await, app.key("other", "payments", None).await);
    let pay = async |key: &str, id: &str, amount: u32, currency: &str| {
        let payment = json!({"payment_id": id, "amount": amount, "currency": currency});
        app.with_key(key, &format!("POST /admin/orders/{order}/pay"), payment).await
    };
    pay(&bank, "yen", 16_000, "JPY").await.problem(409, "refund_due");
    assert_has(
        &app.read("/admin/payments").await["data"][0],
        &json!({"currency": "JPY", "reason": "wrong_currency"}),
    );
    let code = pay(&bank, "p", 16_000, "cny").await.is(200).body["redemption_code"].take();
    pay(&bank, "p", 15_000, "CNY").await.problem(409, "payment_id_reused");
    pay(&bank, "p", 16_000, "JPY").await.problem(409, "payment_id_reused");
    assert_eq!(pay(&bank, "p", 16_000, "CNY").await.is(200).body["redemption_code"], code);
    let masked = format!("************{}", &code.as_str().unwrap()[12..]);
    assert_eq!(pay(&other, "p", 16_000, "CNY").await.is(200).body["redemption_code"], masked);

    let redeem = async |quantity| {
        app.admin(
            "POST /admin/redemptions",
            json!({"code": code, "redemption_id": "1", "quantity": quantity}),
        )
        .await
    };
    redeem(1).await.is(200);
    redeem(2).await.problem(422, "idempotency_key_reused");
    app.finish().await;
}

#[tokio::test]
async fn two_shops_may_use_one_payment_id_but_the_service_may_not() {
    let app = TestApp::start().await;
    let mut orders = Vec::new();
    for shop in ["east", "west"] {
        let (voucher, key) = (
            app.voucher_with(json!({"shop_id": shop})).await,
            app.key("bank", "payments", Some(shop)).await,
        );
        let [first, second] =
            [app.order(voucher, "ann").await.id(), app.order(voucher, "bob").await.id()];
        let pay = async |order| {
            app.with_key(
                &key,
                &format!("POST /admin/orders/{order}/pay"),
                json!({"payment_id": "1001", "amount": 8000}),
            )
            .await
        };
        pay(&first).await.is(200);
        pay(&second).await.problem(409, "payment_id_reused");
        app.pay(&second, "1001").await.problem(409, "payment_id_reused");
        assert_eq!(
            app.pay(&second, "the provider's").await.status,
            if shop == "east" { 200 } else { 409 }
        );
        app.admin(&format!("POST /admin/orders/{first}/refund"), json!({"refund_due": true}))
            .await
            .is(200);
        orders.push((first, key));
    }
    assert_eq!(
        app.read("/admin/orders?payment_id=1001").await["data"].as_array().unwrap().len(),
        2
    );
    app.admin("GET /admin/payments?starting_after=1001", Value::Null)
        .await
        .invalid("starting_after_order", "required");
    let rest = app
        .read(&format!("/admin/payments?starting_after=1001&starting_after_order={}", orders[1].0))
        .await;
    assert_eq!(rest["data"].as_array().unwrap().len(), 2);

    let mark = "POST /admin/payments/1001/refund";
    app.admin(mark, Value::Null).await.invalid("order_id", "required");
    app.with_key(&orders[1].1, mark, Value::Null).await.is(200).has(json!({"shop_id": "west"}));
    assert_eq!(app.read("/admin/payments?status=refund_due").await["data"][0]["shop_id"], "east");
    app.admin(mark, json!({"order_id": orders[0].0})).await.is(200).has(json!({"shop_id": "east"}));
    app.finish().await;
}

#[tokio::test]
async fn a_sale_and_its_line_end_when_its_codes_do() {
    let app = TestApp::start().await;
    let (voucher, line) =
        (app.voucher(5).await, crate::api::line::line_with(&app, json!({})).await);
    for id in [voucher, line] {
        app.change(id, json!({"valid_until": chrono::Utc::now()}))
            .await
            .is(200)
            .has(json!({"state": "ended", "ends_at": null}));
    }
    app.buy(0, voucher, "ann").answer().await.problem(409, "ended");
    app.in_line("PUT", line, "ann", Value::Null).await.problem(409, "ended");
    assert_eq!(app.read("/admin/vouchers?state=ended").await["data"].as_array().unwrap().len(), 2);
    app.change(voucher, json!({"valid_until": null})).await.is(200);
    app.order(voucher, "ann").await;
    app.finish().await;
}

#[tokio::test]
async fn on_a_terminal_a_command_that_destroys_shows_what_and_asks() {
    let app = TestApp::builder().instances(1).start().await;
    let ((order, _), unused) =
        (app.paid(app.voucher(1).await, "ann", 1).await, app.voucher(1).await.to_string());
    for (command, shown) in [
        (&["order", "refund", &order, "--due"][..], "ann"),
        (&["order", "erase", "ann"], &order),
        (&["voucher", "delete", &unused], "Hotpot"),
    ] {
        let on_terminal = async |typed: &str, more: &[&str]| {
            let terminal = nix::pty::openpty(None, None).unwrap();
            nix::unistd::write(&terminal.master, typed.as_bytes()).unwrap();
            app.command(&[command, more].concat()).stdin(terminal.slave).output().await.unwrap()
        };
        let declined = text(&on_terminal("\n", &[]).await.stderr).to_owned();
        assert!(declined.contains(shown) && declined.contains("nothing was changed"), "{declined}");
        let agreed = if shown == "ann" {
            on_terminal("", &["--yes"]).await
        } else {
            on_terminal("Y\n", &[]).await
        };
        assert!(agreed.status.success(), "{agreed:?}");
    }
    app.finish().await;
}

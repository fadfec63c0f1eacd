//! Taking money through a provider.

use std::time::Duration;

use futures_util::future::join_all;

use crate::api::commands::text;
use crate::support::*;

pub const NO_ERRANDS: &str = "SELECT count(*) FROM errands";

async fn end_time(app: &TestApp, order: &str) {
    app.sql(&format!("UPDATE orders SET pay_by = now() WHERE id = {order}")).await.unwrap();
}

async fn an_order_ends_only_once_its_page_takes_no_more_money(name: &'static str) {
    let (provider, app) = Teller::start(name, TestApp::builder()).await;
    let voucher = app.voucher_with(json!({"title": "火锅 & a=b/c", "max_quantity": 2})).await;
    let order = app.paid_at(&provider, voucher, "ann", 2).await.has(json!({"provider": name}));
    app.until_payment(
        json!({"order_id": order.id(), "amount": 16_000, "provider": name, "status": "applied"}),
    )
    .await;
    app.checkout(1, "ann", &order.body, name).answer().await.problem(409, "order_paid");

    // From here on, seckill learns only what it asks.
    provider.behave(|it| it.loses = 1.0);
    let pages = ["polled", "expires", "expires paid", "cancels", "cancels paid"]
        .map(|user| app.at_checkout(&provider, voucher, user, 1));
    let [polled, expires, expires_paid, cancels, cancels_paid] =
        <[_; 5]>::try_from(join_all(pages).await).ok().unwrap();
    provider.behave(|it| it.is_down = true);
    for page in [&polled, &expires_paid, &cancels_paid] {
        provider.pay(&page.url).await.unwrap();
    }
    for page in [&expires, &cancels] {
        provider.log_in(&page.url).unwrap();
    }
    end_time(&app, &expires.order).await;
    end_time(&app, &expires_paid.order).await;
    let cancel = format!("POST /vouchers/{voucher}/orders/{}/cancel", cancels.order);
    let waiting =
        app.as_user(0, "cancels", &cancel).answer().await.is(202).has(json!({"status": "unpaid"}));
    app.checkout(1, "cancels", &waiting.body, name).answer().await.problem(409, "checkout_closing");
    app.operate(&cancels_paid.order, "cancel").await.is(202);
    let failing = "SELECT count(*) FROM errands JOIN checkouts USING (order_id, provider)
        WHERE state = 'closing' AND failures > 0";
    app.until_count(failing, 4).await;
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE status = 'unpaid'").await, 5);
    assert!(app.read("/admin/status").await["provider_lag_seconds"].as_f64().unwrap() > 0.0);

    provider.behave(|it| it.is_down = false);
    for (page, status) in [
        (polled, "paid"),
        (expires, "expired"),
        (expires_paid, "paid"),
        (cancels, "cancelled"),
        (cancels_paid, "paid"),
    ] {
        app.until_order(&page.order, json!({"status": status})).await;
        assert!(!provider.is_open(&page.url));
    }
    app.as_user(1, "cancels", &cancel).answer().await.is(200);
    app.until_count(NO_ERRANDS, 0).await;
    assert_eq!(provider.holds(), 5 * 8000);
    for (_, secret) in provider
        .settings()
        .iter()
        .filter(|(name, _)| name.ends_with("KEY") || name.ends_with("SECRET"))
    {
        assert!(!app.logs().contains(secret));
    }
    app.finish().await;
}

#[tokio::test]
async fn an_order_ends_only_once_its_page_at_stripe_takes_no_more_money() {
    an_order_ends_only_once_its_page_takes_no_more_money("stripe").await;
}

#[tokio::test]
async fn an_order_ends_only_once_its_page_at_alipay_takes_no_more_money() {
    an_order_ends_only_once_its_page_takes_no_more_money("alipay").await;
}

#[tokio::test]
async fn a_silent_provider_frees_the_unit_in_the_end_and_a_payment_that_shows_up_then_goes_back() {
    let (provider, app) =
        Teller::start("stripe", TestApp::builder().set("PROVIDER_PATIENCE_SECONDS", 1)).await;
    let voucher = app.voucher(2).await;
    let (late, cancelled) = (
        app.at_checkout(&provider, voucher, "ann", 1).await,
        app.at_checkout(&provider, voucher, "bob", 1).await,
    );
    provider.behave(|it| (it.is_down, it.loses) = (true, 1.0));
    let payment = provider.pay(&late.url).await.unwrap();
    app.operate(&cancelled.order, "cancel").await.is(202);
    app.expire(&late.order).await;
    app.until_order(&cancelled.order, json!({"status": "cancelled"})).await;
    app.order(voucher, "cy").await;

    provider.behave(|it| it.is_down = false);
    app.until_payment(json!({"id": payment, "status": "refunded", "reason": "order_expired"}))
        .await;
    app.until_count(NO_ERRANDS, 0).await;
    assert_eq!((provider.refunds(&payment), provider.is_open(&cancelled.url)), (vec![8000], false));
    app.finish().await;
}

#[tokio::test]
async fn a_page_is_for_the_orders_buyer_and_the_shops_site_and_only_the_provider_is_believed() {
    let (stripe, alipay) = (Teller::named("stripe").await, Teller::named("alipay").await);
    let app = alipay.set_up(stripe.set_up(TestApp::builder())).start().await;
    [&stripe, &alipay].iter().for_each(|provider| provider.notify(&app));
    let listed = app.request(0, "GET /providers").answer().await.is(200).body;
    assert_eq!(
        listed["data"],
        json!([{"id": "stripe", "currencies": null}, {"id": "alipay", "currencies": ["CNY"]}])
    );

    let voucher = app.voucher(5).await;
    let order = app.order(voucher, "ann").await.body;
    let route =
        format!("POST /vouchers/{voucher}/orders/{}/checkout", order["id"].as_str().unwrap());
    app.checkout(0, "bob", &order, "stripe").answer().await.problem(404, "order_not_found");
    app.checkout(0, "ann", &order, "cash").answer().await.invalid("provider", "invalid_format");
    for url in [
        "https://shop.example.evil.example/",
        "http://shop.example/",
        "https://shop.example@evil.example/",
        "blob:https://shop.example/1",
        "/back",
    ] {
        let ask =
            app.as_user(0, "ann", &route).json(&json!({"provider": "stripe", "return_url": url}));
        ask.answer().await.invalid("return_url", "invalid_format");
    }

    let page = async |via, name| {
        let ask = app.checkout(via, "ann", &order, name).header("User-Agent", "Mobile Safari");
        ask.retrying().await.is(200).body["url"].as_str().unwrap().to_owned()
    };
    let (first, again, other) =
        tokio::join!(page(0, "stripe"), page(1, "stripe"), page(1, "alipay"));
    assert_eq!((&first, stripe.bills().len()), (&again, 1));
    assert!(other.contains("alipay.trade.wap.pay") && other == page(0, "alipay").await);
    let id = order["id"].as_str().unwrap();
    let pay_by = |order: &Value| super::buying::time(&order["pay_by"]);
    assert!(pay_by(&app.read(&format!("/admin/orders/{id}")).await) > pay_by(&order));

    // Another account's notifications are well formed, and signed with other keys.
    for name in ["stripe", "alipay"] {
        let (stranger, theirs) = Teller::start(name, TestApp::builder().instances(1)).await;
        let forged = Receiver::start(|_| (200, "success".into())).await;
        stranger.notify_at(&forged.url);
        let page = theirs.at_checkout(&stranger, theirs.voucher(1).await, "eve", 1).await;
        stranger.pay(&page.url).await.unwrap();
        let sent =
            until(async || forged.requests().pop().ok_or_else(|| anyhow::anyhow!("nothing came")))
                .await;
        let (mut headers, body) = (sent.headers, sent.body);
        headers.remove("content-length");
        let notify = |app: &TestApp| {
            app.request(0, &format!("POST /providers/{name}/notify")).headers(headers.clone())
        };
        notify(&app).body(body.clone()).answer().await.problem(400, "bad_request");
        notify(&theirs).body(body.replace("80", "81")).answer().await.problem(400, "bad_request");
        notify(&theirs).body(body).answer().await.is(200);
        theirs.finish().await;
    }

    // Whoever pays on both pages gets one of the payments back.
    alipay.behave(|it| (it.is_down, it.doubles) = (true, 1.0));
    let kept = stripe.pay(&first).await.unwrap();
    app.until_order(id, json!({"status": "paid", "payment_id": kept})).await;
    let returned = alipay.pay(&other).await.unwrap();
    alipay.behave(|it| it.is_down = false);
    app.until_payment(json!({"id": returned, "status": "refunded", "reason": "order_paid"})).await;
    app.until_order(id, json!({"status": "paid", "payment_id": kept})).await;
    assert_eq!((stripe.holds(), alipay.holds()), (8000, 0));

    let cheap =
        app.order(app.voucher_with(json!({"price": 1, "currency": "USD"})).await, "ann").await.body;
    for name in ["stripe", "alipay", "stripe"] {
        app.checkout(0, "ann", &cheap, name).retrying().await.problem(409, "provider_refused");
    }

    assert!(!text(&app.run(&["doctor"]).await.stdout).contains("unreachable"));
    let wrong = app
        .command(&["doctor"])
        .env("SECKILL_STRIPE_KEY", "sk_test_wrong")
        .env("SECKILL_ALIPAY_APP_ID", "1")
        .output()
        .await
        .unwrap();
    let said = text(&wrong.stdout);
    assert!(
        said.contains("unreachable: stripe")
            && said.contains("unreachable: alipay")
            && !said.contains("sk_test"),
        "{said}"
    );
    app.finish().await;
}

/// Their time to pay is shorter than the queue, and so is seckill's patience with a silent provider.
/// It has several threads, or the stand-in would wait behind the crowd.
#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_winners_all_get_a_page_from_a_provider_that_allows_25_calls_a_second() {
    // The patience runs out before the deadlines below, so only the moving queue holds those orders.
    let app = TestApp::builder().set("PROVIDER_PATIENCE_SECONDS", 15).set("PROVIDER_RATE", 24);
    let (provider, app) = Teller::start("stripe", app).await;
    let (voucher, users) = (app.voucher(1000).await, users(0..1000));
    let wins = app.rush(voucher, &users).await;
    app.assert_stored(voucher, &wins).await;

    let get_page = async |via: usize| loop {
        let answer = app.checkout(via, &users[via], &wins[via].body, "stripe").answer().await;
        // So many at once may also outwait the buyers' share of Postgres, and are told when to come back.
        let refusal = match answer.status {
            429 => answer.problem(429, "provider_busy"),
            503 => answer.problem(503, "unavailable"),
            _ => return answer.is(200).body["url"].as_str().unwrap().to_owned(),
        };
        let seconds = refusal.header("retry-after").parse().unwrap();
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    };
    let run_out_of_time = async {
        app.until_count("SELECT count(*) FROM checkouts", 1000).await;
        let shorten = "UPDATE orders SET pay_by = now() + interval '20 seconds'
            WHERE id IN (SELECT order_id FROM checkouts WHERE state = 'opening')";
        app.sql(shorten).await.unwrap();
        let stumble = "UPDATE errands SET failures = 1 WHERE order_id IN (
            SELECT order_id FROM errands ORDER BY due_at DESC LIMIT 10 FOR UPDATE SKIP LOCKED
        )";
        app.sql(stumble).await.unwrap();
    };
    let (mut urls, ()) = tokio::join!(join_all((0..1000).map(get_page)), run_out_of_time);
    urls.sort();
    urls.dedup();
    assert_eq!((urls.len(), provider.bills().len()), (1000, 1000));
    // A stand-in that was held up takes the 48 calls in flight for one burst. Unpaced, it would refuse hundreds.
    assert!(provider.refused_for_rate() <= 48, "{} were refused", provider.refused_for_rate());
    app.finish().await;
}

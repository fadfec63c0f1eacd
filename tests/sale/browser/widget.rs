//! The widget, on a page of another origin that has a strict policy, at the size of a phone. It
//! leaves pictures in `target/tmp/pictures`.

use std::io::Read;

use axum::extract::Path;
use axum::response::Html;
use axum::routing::get;
use chrono::{TimeDelta, Utc};
use fantoccini::Locator;
use seckill::domain::VoucherId;

use crate::support::*;

const MARKUP: &str = "<img src=x> 火锅";
const VOUCHER: &str = "seckill-voucher";

/// The shop's own script. It runs before the widget's, and its first token is always too old.
const LOGIN: &str = "
    const user = new URLSearchParams(location.search).get('user');
    const token = ({ refresh }) => refresh ? fetch(`/token/${user}`).then((answer) => answer.text()) : 'old';
    if (user) document.querySelector('[sign-in]').token = token;";

/// Notes what the page asks, shows and is refused. The device's clock is a day fast.
const WATCH: &str = "
    Object.assign(window, { asked: [], shown: new Set(), faults: [], orders: [], meddle: (send) => send() });
    const [send, now] = [fetch, Date.now];
    Date.now = () => now() + 86_400_000;
    window.fetch = (url, options = {}) => {
        asked.push({ url, method: options.method, isOwn: options.headers?.has?.('Authorization'), at: performance.now() });
        return options.method === 'POST' ? meddle(() => send(url, options)) : send(url, options);
    };
    setInterval(() => shown.add(document.querySelector('[sign-in]')?.shadowRoot?.textContent), 10);
    addEventListener('seckill-order', ({ detail }) => orders.push(detail.status));
    addEventListener('securitypolicyviolation', (event) => faults.push(event.violatedDirective));
    addEventListener('error', (event) => faults.push(event.message));
    addEventListener('unhandledrejection', (event) => faults.push(String(event.reason)));";

struct Shop {
    app: TestApp,
    provider: Teller,
    browser: Browser,
    url: String,
    sale_url: String,
    language: &'static str,
}

impl Shop {
    /// `/ID` sells that voucher, and `/orders` lists the buyer's.
    async fn open(provider: &'static str, language: &'static str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let provider = Teller::named(provider).await;
        let app = provider.set_up(TestApp::builder().instances(1));
        let mut app = app.set("CORS_ORIGINS", format!("{url},https://shop.example")).start().await;
        provider.notify(&app);
        let sale_url = app.start_nginx("").await;

        let (sale, credentials) = (sale_url.clone(), app.credentials.clone());
        let page = async move |Path(name): Path<String>| {
            let policy = format!(
                "default-src 'none'; script-src 'self' {sale}; connect-src 'self' {sale}; style-src 'self'; \
                 img-src 'self'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
            );
            let tag = if name == "orders" { "seckill-orders" } else { VOUCHER };
            let page = format!(
                r#"<!doctype html><html lang="{language}"><meta charset="utf-8"><title>A shop</title>
                <meta name="viewport" content="width=device-width"><link rel="stylesheet" href="/shop.css">
                <main><h1>A shop</h1><{tag} voucher="{name}" sign-in="?user=ann"></{tag}></main>
                <script src="/login.js"></script><script type="module" src="{sale}/widget.js"></script>"#
            );
            ([("content-security-policy", policy)], Html(page))
        };
        let look = "body { font-family: sans-serif; --accent: rgb(20, 90, 160) }
            [sign-in] { --seckill-accent: var(--accent) }";
        let token = async move |Path(user): Path<String>| credentials.token(&user).unwrap();
        let site = axum::Router::new()
            .route("/{name}", get(page))
            .route("/shop.css", get(([("content-type", "text/css")], look)))
            .route("/login.js", get(([("content-type", "text/javascript")], LOGIN)))
            .route("/token/{user}", get(token));
        tokio::spawn(axum::serve(listener, site).into_future());

        // The page's language counts, and not the browser's.
        let browser = Browser::start(&app.home, "Asia/Shanghai", "en-US").await;
        browser
            .command(
                "Page.addScriptToEvaluateOnNewDocument",
                json!({"source": format!("{{{WATCH}}}")}),
            )
            .await;
        browser.set_width(340).await;
        Self { app, provider, browser, url, sale_url, language }
    }

    async fn go(&self, path: &str) {
        self.browser.page.goto(&format!("{}{path}", self.url)).await.unwrap();
    }

    async fn reload(&self) {
        self.browser.page.refresh().await.unwrap();
    }

    async fn click_at_provider(&self, id: &str) {
        until(async || Ok(self.browser.page.find(Locator::Id(id)).await?.click().await?)).await;
    }

    async fn looks_at(&self, name: &str) {
        self.browser.take_picture(&format!("widget-{name}-{}", self.language)).await;
        let page = "const { scrollWidth, clientWidth } = document.documentElement;
            return { faults, overflow: scrollWidth - clientWidth }";
        assert_eq!(self.browser.run(page).await, json!({"faults": [], "overflow": 0}), "{name}");
        assert_eq!(self.browser.accessibility_faults().await, json!([]), "{name}");
    }

    async fn start_now(&self, voucher: VoucherId) {
        self.app.change(voucher, json!({"starts_at": Utc::now()})).await.is(200);
    }

    async fn close(self) {
        self.browser.page.close().await.unwrap();
        self.app.finish().await;
    }
}

async fn from_the_draw_to_a_refund(shop: &Shop, pay: &str) {
    let Shop { app, browser, .. } = shop;
    let t = |english, chinese| if shop.language == "zh" { chinese } else { english };
    let terms = json!({
        "title": MARKUP, "description": "For two, on any weekday.", "stock": 3, "max_quantity": 3, "price": 8000,
        "face_value": 10_000, "currency": "CNY", "line": {}, "refundable": true, "valid_for_days": 30,
        "starts_at": Utc::now() + TimeDelta::minutes(50),
    });
    let (voucher, widget) = (app.voucher_with(terms).await, browser.widget(VOUCHER));
    shop.go(&format!("/{voucher}")).await;
    widget.press(t("Sign in", "登录")).await;
    widget.set_quantity(3).await;
    widget.sees(MARKUP).await;
    widget.sees(t("The draw is in 49:", "距抽签 49:")).await;
    shop.looks_at("offer").await;
    let colour =
        "const button = document.querySelector('[sign-in]').shadowRoot.querySelector('.primary');
        return getComputedStyle(button).backgroundColor";
    assert_eq!(browser.run(colour).await, "rgb(20, 90, 160)");
    widget.press(t("Enter the line", "报名排队")).await;
    widget.press_and_confirm(t("Leave the line", "退出排队")).await;
    widget.sees(t("You have left", "你已退出")).await;
    // The button is gone, and the keyboard goes on from where it was.
    browser.until_true("!!document.querySelector('[sign-in]').shadowRoot.activeElement").await;
    widget.press(t("Enter the line", "报名排队")).await;
    widget.sees(t("You are in the line", "你已报名")).await;
    app.change(voucher, json!({"starts_at": Utc::now() + TimeDelta::seconds(59)})).await.is(200);
    shop.reload().await;
    widget.sees(t("You are in the line", "你已报名")).await;

    shop.start_now(voucher).await;
    widget.sees(t("Reserved for you", "已为你保留")).await;
    widget.sees(pay).await;
    shop.looks_at("unpaid").await;
    widget.press(pay).await;
    shop.click_at_provider("back").await;
    widget.sees(t("If you have paid", "如已付款")).await;
    widget.press(pay).await;
    shop.click_at_provider("pay").await;
    let code = widget.text_of(".code").await;
    assert_eq!((shop.provider.holds(), shop.provider.bills().len()), (24_000, 1));

    let order = app.read("/admin/orders").await["data"][0]["id"].take();
    let route = format!("GET /vouchers/{voucher}/orders/{}/qr", order.as_str().unwrap());
    let image = app.as_user(0, "ann", &route).answer().await.is(200).text;
    let shape = widget.attribute_of(".qr path", "d").await;
    assert!(shape.len() > 1000 && image.contains(&shape), "{shape}");
    shop.looks_at("paid").await;

    let visit = json!({"code": code, "redemption_id": "lunch", "quantity": 1});
    app.admin("POST /admin/redemptions", visit).await.is(200);
    widget.sees(t("Left to use: 2 of 3", "可用 2 份，共 3 份")).await;

    shop.go("/orders?user=ann").await;
    let list = browser.widget("seckill-orders");
    assert_eq!(list.text_of(".code").await, code);
    list.press(t("Refund", "退款")).await;
    list.sees(t("Get CN¥160.00 back?", "确定退款 ¥160.00")).await;
    shop.looks_at("refund").await;
    list.press(t("Back", "返回")).await;
    list.press_and_confirm(t("Refund", "退款")).await;
    list.sees(t("CN¥160.00 goes back to you", "¥160.00 将退还给你")).await;
    shop.provider.until_holding(8000).await;
    assert_eq!(browser.run("return orders").await, json!(["paid", "redeemed"]));
}

#[tokio::test]
#[ignore = "needs Chromium: scripts/test --all"]
async fn a_buyer_goes_from_the_draw_to_a_refund_with_alipay_in_chinese() {
    let shop = Shop::open("alipay", "zh").await;
    from_the_draw_to_a_refund(&shop, "支付宝付款").await;
    shop.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: scripts/test --all"]
async fn a_buyer_goes_from_the_draw_to_a_refund_with_stripe_and_an_operator_mends_a_failed_one() {
    let shop = Shop::open("stripe", "en").await;
    from_the_draw_to_a_refund(&shop, "Pay by card").await;

    let Shop { app, browser, provider, .. } = &shop;
    let voucher = app.voucher_with(json!({"price": 500, "currency": "CNY"})).await;
    let order = app.paid_at(provider, voucher, "bob", 1).await.id();
    provider.behave(|it| it.refuses_refunds = true);

    browser.set_width(1280).await;
    browser.page.goto(&format!("{}/console#/orders/{order}", shop.sale_url)).await.unwrap();
    browser.fill("Key", &format!("{}\u{e007}", app.credentials.admin_key)).await;
    browser.sees_at("//div[dt='Provider'][dd='Stripe']").await;
    browser.press("Refund").await;
    browser.sees("Stripe sends the money back").await;
    browser.press("Send the money back").await;
    browser.sees("1 waiting under Refunds").await;
    browser.press("Refunds").await;
    browser.sees("The refund failed: ").await;
    browser.take_picture("refunds-failed").await;
    provider.behave(|it| (it.refuses_refunds, it.is_down) = (false, true));
    browser.press("Try again").await;
    browser.sees_at("//div[.='Sending']").await;
    shop.reload().await;
    browser.sees_at("//tr[td='seckill is sending it'][not(.//button)]").await;
    provider.behave(|it| it.is_down = false);
    shop.provider.until_holding(8000).await;
    shop.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: scripts/test --all"]
async fn an_unknown_outcome_is_asked_for_again_when_told_and_never_shown_as_lost() {
    let shop = Shop::open("stripe", "en").await;
    let (Shop { app, browser, .. }, widget) = (&shop, shop.browser.widget(VOUCHER));
    let voucher = app.voucher(1).await;
    shop.go(&format!("/{voucher}?user=ann")).await;
    browser.until_true("asked.filter(({ url }) => url.endsWith('/mine')).length === 2").await;
    // The buy wins the last unit, but a gateway answers. After that, the network is down.
    browser
        .run(
            "meddle = async (send) => {
                await send();
                meddle = () => Promise.reject(new TypeError());
                window.refusedAt = performance.now();
                return new Response('Busy', { status: 503, headers: { 'Retry-After': '3' } });
            }",
        )
        .await;
    widget.press("Buy now").await;
    widget.sees("Checking your order").await;
    widget.sees("Still trying").await;
    shop.looks_at("unknown").await;
    let buys = "asked.filter(({ method }) => method === 'POST')";
    browser.until_true(&format!("{buys}.length > 1")).await;
    let waited =
        browser.run(&format!("meddle = (send) => send(); return {buys}[1].at - refusedAt")).await;
    assert!(waited.as_f64().unwrap() >= 3000.0, "it asked again after {waited} ms");
    widget.sees("Reserved for you").await;
    let lost = "[...shown].some((text) => /Sold out|0 of 1/.test(text))";
    assert_eq!(browser.run(&format!("return {lost}")).await, false);

    shop.go(&format!("/{voucher}?user=bob")).await;
    widget.sees("Sold out").await;
    browser.until_true(lost).await;

    // A reload cuts off a buy, which takes effect only after the new page has looked for it.
    let voucher = app.voucher(1).await;
    shop.go(&format!("/{voucher}?user=ann")).await;
    browser.run("meddle = () => new Promise(() => {})").await;
    widget.press("Buy now").await;
    shop.reload().await;
    browser.until_true("asked.filter(({ url }) => url.endsWith('/mine')).length >= 2").await;
    let order = app.order(voucher, "ann").await.id();
    widget.sees("Reserved for you").await;
    assert_eq!(browser.run(&format!("return {lost}")).await, false);
    app.expire(&order).await;
    shop.reload().await;
    widget.sees("Your order was not paid in time").await;
    shop.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: scripts/test --all"]
async fn a_buyer_waits_on_cacheable_routes_for_the_start_and_for_their_turn() {
    let shop = Shop::open("stripe", "en").await;
    let (Shop { app, browser, .. }, widget) = (&shop, shop.browser.widget(VOUCHER));
    let only_asks_for = async |route: &str| {
        browser.run("asked.length = 0").await;
        browser.until_true(&format!("asked.some(({{ url }}) => url.endsWith('{route}'))")).await;
        let others =
            "return asked.filter(({ url, isOwn }) => isOwn || !/vouchers.\\d+(.draw)?$/.test(url))";
        assert_eq!(browser.run(others).await, json!([]));
    };

    let soon =
        json!({"starts_at": Utc::now() + TimeDelta::seconds(59), "price": 500, "currency": "USD"});
    let voucher = app.voucher_with(soon).await;
    shop.go(&format!("/{voucher}?user=ann")).await;
    browser.until_true("asked.filter(({ url }) => url.endsWith('/mine')).length === 2").await;
    assert_eq!(widget.attribute_of("[name=buy]", "aria-disabled").await, "true");
    only_asks_for(&format!("/{voucher}")).await;
    shop.start_now(voucher).await;
    widget.press("Buy now").await;
    shop.provider.behave(|it| it.is_down = true);
    widget.press("Pay by card").await;
    widget.sees("This wait is added to your time").await;
    shop.provider.behave(|it| it.is_down = false);
    shop.click_at_provider("back").await;
    widget.sees("If you have paid").await;
    browser
        .run("document.querySelector('[sign-in]').setAttribute('pay-url', '/pay/{order}')")
        .await;
    let order = app.buy(0, voucher, "ann").answer().await.is(200).id();
    assert_eq!(widget.attribute_of("a", "href").await, format!("/pay/{order}"));
    widget.press_and_confirm("Cancel the order").await;
    widget.sees("Your order is cancelled").await;

    let voucher = app.voucher_with(json!({"stock": 1, "line": {}})).await;
    app.in_line("PUT", voucher, "first", Value::Null).await.is(201);
    let first = app.until_entry(voucher, "first", json!({"status": "served"})).await;
    app.in_line("PUT", voucher, "second", Value::Null).await.is(201);
    shop.go(&format!("/{voucher}?user=ann")).await;
    widget.press("Enter the line").await;
    widget.sees("You are number 3").await;
    widget.sees("Ahead of you: 1.").await;
    // The press may have cut off its first look at the entry. It follows the draw only after another.
    browser.until_true("asked.some(({ url }) => url.endsWith('/draw'))").await;
    shop.looks_at("line").await;
    app.operate(first["order_id"].as_str().unwrap(), "cancel").await.is(200);
    only_asks_for("/draw").await;
    widget.sees("Ahead of you: 0.").await;

    shop.go("/orders?user=ann").await;
    let list = browser.widget("seckill-orders");
    list.sees("You are number 3").await;
    shop.looks_at("orders").await;
    app.change(voucher, json!({"stock": 2})).await.is(200);
    list.sees("Reserved for you").await;

    // The check finds a fault when there is one.
    browser.run("document.querySelector('[sign-in]').shadowRoot.append(document.createElement('input'))").await;
    assert!(browser.accessibility_faults().await.to_string().contains("label"));
    shop.close().await;
}

#[tokio::test]
#[ignore = "needs Chromium: scripts/test --all"]
async fn a_round_opens_by_the_clock_and_a_buyer_is_told_of_blocks_new_codes_and_partial_refunds() {
    let shop = Shop::open("stripe", "en").await;
    let (Shop { app, browser, .. }, widget) = (&shop, shop.browser.widget(VOUCHER));
    let rounds = |second: chrono::DateTime<Utc>| {
        let hour = TimeDelta::hours(1);
        json!([
            {"starts_at": second - hour, "ends_at": second, "stock": 1},
            {"starts_at": second, "ends_at": second + hour, "stock": 3},
        ])
    };
    let later = rounds(Utc::now() + TimeDelta::minutes(50));
    let voucher = app.voucher_with(json!({"stock": 4, "max_quantity": 2, "rounds": later})).await;
    app.order(voucher, "first").await;
    shop.go(&format!("/{voucher}?user=ann")).await;
    for words in ["Round 1 of 2", "Sold out until the next round", "Next round in 49:"] {
        widget.sees(words).await;
    }
    shop.looks_at("rounds").await;

    // From here on, a cache keeps giving the voucher as it was in the first round.
    let soon = json!({"rounds": rounds(Utc::now() + TimeDelta::seconds(4))});
    let mut stale = app.change(voucher, soon).await.is(200).body;
    stale["round"] = stale["rounds"][0].clone();
    stale["round"]["number"] = json!(1);
    (stale["state"], stale["remaining"]) = (json!("sold_out"), json!(0));
    let cache = format!(
        "const send = fetch;
        fetch = async (url, options) => url.endsWith('/vouchers/{voucher}') ? Response.json({stale}) : send(url, options)"
    );
    browser.run(&cache).await;
    app.admin("PUT /admin/users/ann/block", Value::Null).await.is(200);
    widget.sees("Round 2 of 2").await;
    widget.sees("3 of 3 left").await;
    widget.set_quantity(2).await;
    widget.press("Buy now").await;
    widget.sees("Your account cannot take part").await;
    app.admin("DELETE /admin/users/ann/block", Value::Null).await.is(200);
    widget.press("Buy now").await;
    widget.sees("Reserved for you").await;

    let order = app.buy(0, voucher, "ann").answer().await.is(200).id();
    let step = async |verb: &str, body| {
        app.admin(&format!("POST /admin/orders/{order}/{verb}"), body).await.is(200)
    };
    step("pay", json!({"payment_id": "1", "amount": 16_000})).await;
    let (code, shape) = (widget.text_of(".code").await, widget.attribute_of(".qr path", "d").await);
    step("reissue", json!({})).await;
    step("refund", json!({"quantity": 1, "refund_due": true})).await;
    widget.sees("CN¥80.00 goes back to you").await;
    widget.sees("Left to use: 1 of 2").await;
    assert_ne!(widget.text_of(".code").await, code);
    assert_ne!(widget.attribute_of(".qr path", "d").await, shape);
    shop.close().await;
}

#[tokio::test]
async fn the_script_comes_through_nginx_in_at_most_15_kb_for_any_origin() {
    let mut app = TestApp::builder().instances(1).start().await;
    let url = format!("{}/widget.js", app.start_nginx("").await);
    let ask = |codings: &str| app.http.get(&url).header("Accept-Encoding", codings);
    let answer = ask("br, gzip;q=0.8").send().await.unwrap();
    let headers = answer.headers().clone();
    for (name, value) in [
        ("content-encoding", "gzip"),
        ("vary", "accept-encoding"),
        ("access-control-allow-origin", "*"),
        ("cache-control", "public, max-age=300"),
    ] {
        assert_eq!(headers[name], value);
    }
    let (packed, mut script) = (answer.bytes().await.unwrap(), String::new());
    println!("{} bytes", packed.len());
    assert!(packed.len() <= 15_000, "{} bytes", packed.len());
    flate2::read::GzDecoder::new(&*packed).read_to_string(&mut script).unwrap();
    assert!(script.contains("customElements.define") && !script.contains("import "));

    for codings in ["identity", "gzip; q=0"] {
        assert_eq!(ask(codings).send().await.unwrap().text().await.unwrap(), script);
    }
    let again = ask("gzip").header("If-None-Match", &headers["etag"]).send().await.unwrap();
    assert_eq!(again.status(), 304);
    app.finish().await;
}

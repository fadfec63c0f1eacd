//! The event feed and webhooks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use futures_util::{StreamExt, stream};

use crate::api::commands::text;
use crate::support::*;

const SECRET: &str = "whsec_c2Vja2lsbCB0ZXN0cycgd2ViaG9vayBzZWNyZXQ=";

/// Reads on from the last event in `events` until there are `total`.
async fn read_feed(app: &TestApp, events: &mut Vec<Value>, total: usize) {
    until(async || {
        let cursor = events.last().map_or("0", |event| event["id"].as_str().unwrap());
        let page = app.as_operator(
            events.len(),
            &format!("GET /admin/events?limit=100&starting_after={cursor}"),
        );
        events.extend(page.answer().await.is(200).body["data"].as_array().unwrap().clone());
        ensure!(events.len() >= total, "{} events", events.len());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn each_event_shows_its_order_as_it_was_in_the_feed_and_as_a_signed_webhook() {
    let shop = Receiver::start(|_| (204, String::new())).await;
    let app =
        TestApp::builder().set("WEBHOOKS", format!("shop:{SECRET}:{}", shop.url)).start().await;
    let unpaid = app.order(app.voucher(1).await, "张三").await;
    let paid = app.pay(&unpaid.id(), "p1").await.body;
    app.pay(&unpaid.id(), "p2").await.problem(409, "refund_due");
    let due =
        app.as_operator(0, "GET /admin/payments?limit=1").answer().await.body["data"][0].clone();
    app.as_operator(0, "POST /admin/payments/p2/refund").answer().await.is(200);
    let redeemed = app.redeem(paid["redemption_code"].as_str().unwrap(), "r").await.body;

    let mut events = Vec::new();
    read_feed(&app, &mut events, 4).await;
    let expected = [
        ("order.unpaid", unpaid.body),
        ("order.paid", paid),
        ("payment.refund_due", due),
        ("order.redeemed", redeemed),
    ];
    for (event, (kind, data)) in events.iter().zip(expected) {
        assert_eq!(
            *event,
            json!({"id": event["id"], "type": kind, "timestamp": data["updated_at"], "data": data})
        );
    }

    for code in events.iter_mut().filter_map(|event| event.pointer_mut("/data/redemption_code")) {
        if let Some(whole) = code.as_str() {
            *code = format!("************{}", &whole[12..]).into();
        }
    }
    let official = standardwebhooks::Webhook::new(SECRET).unwrap();
    until(async || {
        let mut received = BTreeMap::new();
        for request in shop.requests() {
            official.verify(request.body.as_bytes(), &request.headers).unwrap();
            assert!(official.verify(b"{}", &request.headers).is_err());
            received.insert(
                request.headers["webhook-id"].to_str()?.to_owned(),
                serde_json::from_str::<Value>(&request.body)?,
            );
        }
        ensure!(received.into_values().collect::<Vec<_>>() == events);
        Ok(())
    })
    .await;
    app.finish().await;
}

#[tokio::test]
async fn the_feed_skips_nothing_while_others_write() {
    let app = TestApp::start().await;
    let vouchers = [app.voucher(100).await, app.voucher(100).await, app.voucher(100).await];
    let straggler = app.order(app.voucher(1).await, "straggler").await.id();
    // This transaction writes its event first, and commits last.
    let slow = app.begin_step(&straggler, Request::Cancel).await;

    let live = async |n: usize| {
        app.operate(&app.order(vouchers[n % 3], &n.to_string()).await.id(), "cancel").await.is(200)
    };
    let mut events = Vec::new();
    tokio::join!(
        stream::iter(0..300).map(live).buffer_unordered(30).count(),
        read_feed(&app, &mut events, 601)
    );
    slow.commit().await.unwrap();
    read_feed(&app, &mut events, 602).await;

    assert_eq!(events[601]["data"]["id"], straggler);
    let mut unpaid = BTreeSet::new();
    // The four vouchers' own events come first, and this reader has not asked for them.
    for (event, id) in events.iter().zip(5..) {
        assert_eq!(event["id"], id.to_string());
        let order = event["data"]["id"].to_string();
        assert!(if event["type"] == "order.unpaid" {
            unpaid.insert(order)
        } else {
            unpaid.remove(&order)
        });
    }
    assert!(unpaid.is_empty());
    app.finish().await;
}

#[tokio::test]
async fn a_failing_webhook_is_retried_given_up_and_sent_again_while_a_hung_one_stops_nothing() {
    let status = Arc::new(AtomicU16::new(500));
    let reply = status.clone();
    let shop = Receiver::start(move |_| (reply.load(Ordering::Relaxed), String::new())).await;
    let never_answers = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hooks = format!(
        "hung:{SECRET}:http://{},shop:{SECRET}:{}",
        never_answers.local_addr().unwrap(),
        shop.url
    );
    let app = TestApp::builder().set("WEBHOOKS", hooks).start().await;
    app.order(app.voucher(1).await, "ann").await;

    let listed = async |status: &str| {
        until(async || {
            let page = app.as_operator(1, &format!("GET /admin/deliveries?status={status}")).answer().await.is(200).body;
            let mut all = page["data"].as_array().unwrap().iter();
            let found = all.find(|delivery| delivery["endpoint"] == "shop" && delivery["attempts"] != 0);
            if found.is_none() && status == "failed" {
                app.sql("UPDATE deliveries SET next_attempt_at = now() WHERE endpoint = 'shop' AND next_attempt_at <> updated_at").await?;
            }
            found.cloned().ok_or(anyhow::anyhow!("{page}"))
        })
        .await
    };
    let failed = listed("failed").await;
    assert_eq!(failed["last_error"], "answered 500 Internal Server Error");
    assert!(shop.requests().len() >= 10);

    status.store(200, Ordering::Relaxed);
    let retry = format!("POST /admin/deliveries/{}/retry", failed["id"].as_str().unwrap());
    app.as_operator(0, &retry).answer().await.is(200);
    listed("delivered").await;
    assert!(shop.requests().iter().all(|request| request.headers["webhook-id"] == "2"));
    app.finish().await;
}

#[tokio::test]
async fn old_events_are_pruned_and_a_cursor_before_them_is_gone() {
    let mut app = TestApp::builder().instances(1).start().await;
    let voucher = app.voucher(3).await;
    for user in ["ann", "bob", "cy"] {
        app.order(voucher, user).await;
    }
    app.sql("UPDATE event_batches SET happened_at = '2020-01-01' WHERE id <= 3").await.unwrap();
    app.restart_with("EVENT_RETENTION_SECONDS", "3600").await;
    until(async || {
        ensure!(app.count("SELECT count(*) FROM event_batches").await == 1);
        Ok(())
    })
    .await;

    app.as_operator(0, "GET /admin/events?starting_after=2")
        .answer()
        .await
        .problem(410, "cursor_pruned");
    for route in ["GET /admin/events", "GET /admin/events?starting_after=3"] {
        assert_eq!(app.as_operator(0, route).answer().await.is(200).body["data"][0]["id"], "4");
    }
    let quiet_shop = app.key("quiet", "read", Some("quiet")).await;
    app.with_key(&quiet_shop, "GET /admin/events?starting_after=1", Value::Null).await.is(200);
    app.read("/admin/events?starting_after=1&families=voucher").await;
    assert_eq!(app.count("SELECT count(*) FROM deliveries").await, 0);
    app.finish().await;
}

#[tokio::test]
async fn a_page_of_the_feed_reads_on_across_a_jump_of_the_ids() {
    let app = TestApp::start().await;
    let voucher = app.voucher(2).await;
    app.order(voucher, "ann").await;
    app.sql("SELECT number_events(); UPDATE event_log SET last_event = last_event + 1000000000")
        .await
        .unwrap();
    app.order(voucher, "bob").await;
    let page = async |query: &str| {
        app.as_operator(0, &format!("GET /admin/events?{query}")).answer().await
    };
    let events = page("").await.is(200).body["data"].take();
    assert_eq!([&events[0]["id"], &events[1]["id"]], ["2", "1000000003"]);
    assert_eq!(page("limit=1").await.body["has_more"], true);
    page("starting_after=1000000004").await.problem(410, "cursor_lost");
    app.finish().await;
}

async fn until_endpoint(app: &TestApp, field: &str) -> Value {
    until(async || {
        let endpoint =
            app.as_operator(1, "GET /admin/webhooks").answer().await.is(200).body["data"][0].take();
        ensure!(endpoint[field].is_string(), "{endpoint}");
        Ok(endpoint)
    })
    .await
}

/// Returns once another endpoint has had the new order's event, which the first would have had too.
async fn sell_and_see_it_sent(app: &TestApp, other: &Receiver, user: &str) {
    let order = app.order(app.voucher(1).await, user).await.id();
    until(async || {
        ensure!(other.requests().iter().any(|request| request.body.contains(&order)));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_endpoint_that_answers_410_stops_visibly_and_gets_all_it_missed_once_resumed() {
    const OLD: &str = "whsec_YW4gb2xkZXIgc2VjcmV0LCBiZWluZyByb3RhdGVk";
    let status = Arc::new(AtomicU16::new(410));
    let reply = status.clone();
    let shop = Receiver::start(move |_| (reply.load(Ordering::Relaxed), String::new())).await;
    let other = Receiver::start(|_| (204, String::new())).await;
    let hooks = format!("a/shop:{SECRET}:{OLD}:{},other:{SECRET}:{}", shop.url, other.url);
    let app = TestApp::builder().instances(1).set("WEBHOOKS", hooks).start().await;
    app.order(app.voucher(1).await, "ann").await;
    until_endpoint(&app, "stopped_at").await;
    for user in ["bob", "cy"] {
        sell_and_see_it_sent(&app, &other, user).await;
    }
    assert_eq!(shop.requests().len(), 1);
    let repairs = app.as_operator(0, "GET /admin/status").answer().await.body["repairs"].take();
    assert_eq!(repairs["stopped_webhooks"], 1);
    assert!(text(&app.run(&["webhook", "list"]).await.stdout).contains("stopped: it answered 410"));

    status.store(200, Ordering::Relaxed);
    assert!(app.run(&["webhook", "resume", "a/shop"]).await.status.success());
    app.as_operator(0, "POST /admin/webhooks/none/resume")
        .answer()
        .await
        .problem(404, "webhook_not_found");
    until(async || {
        ensure!(shop.requests().len() == 4);
        Ok(())
    })
    .await;
    for (request, secret) in
        shop.requests().iter().flat_map(|request| [(request, SECRET), (request, OLD)])
    {
        let official = standardwebhooks::Webhook::new(secret).unwrap();
        official.verify(request.body.as_bytes(), &request.headers).unwrap();
    }
    app.finish().await;
}

#[tokio::test]
async fn retry_after_holds_back_the_whole_endpoint() {
    let shop = Receiver::with_headers(&[("retry-after", "3600")], |_| (429, String::new())).await;
    let other = Receiver::start(|_| (204, String::new())).await;
    let hooks = format!("busy:{SECRET}:{},other:{SECRET}:{}", shop.url, other.url);
    let app = TestApp::builder().instances(1).set("WEBHOOKS", hooks).start().await;
    app.order(app.voucher(1).await, "ann").await;
    let until: chrono::DateTime<chrono::Utc> =
        serde_json::from_value(until_endpoint(&app, "waits_until").await["waits_until"].take())
            .unwrap();
    assert!((50..=60).contains(&(until - chrono::Utc::now()).num_minutes()));

    app.sql("UPDATE deliveries SET next_attempt_at = now() WHERE endpoint = 'busy'").await.unwrap();
    for user in ["bob", "cy"] {
        sell_and_see_it_sent(&app, &other, user).await;
    }
    assert_eq!(shop.requests().len(), 1);
    app.finish().await;
}

#[tokio::test]
async fn one_slow_webhook_holds_up_no_other_and_lag_is_told() {
    let (taken, gate) = (Arc::new(AtomicU16::new(0)), Arc::new(tokio::sync::Semaphore::new(0)));
    let (counter, held) = (taken.clone(), gate.clone());
    let shop = axum::Router::new().fallback(async move |body: String| {
        if body.contains("slow") {
            held.acquire().await.unwrap().forget();
        }
        counter.fetch_add(1, Ordering::Relaxed);
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = format!("shop:{SECRET}:http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, shop).into_future());
    let app = TestApp::builder()
        .instances(1)
        .set("WEBHOOKS", hook)
        .set("WEBHOOKS_IN_FLIGHT", 2)
        .start()
        .await;
    let voucher = app.voucher(100).await;
    app.order(voucher, "slow").await;
    app.rush(voucher, &users(0..20)).await;
    app.until_count("SELECT count(*) FROM deliveries WHERE status = 'delivered'", 20).await;
    assert_eq!(app.count("SELECT count(*) FROM deliveries WHERE last_error IS NOT NULL").await, 0);

    let until_lag = async |is_right: fn(f64) -> bool| {
        until(async || {
            ensure!(is_right(
                app.read("/admin/status").await["webhook_lag_seconds"].as_f64().unwrap()
            ));
            Ok(())
        })
        .await
    };
    for user in ["slow 2", "slow 3", "slow 4"] {
        app.order(voucher, user).await;
    }
    until_lag(|seconds| seconds > 1.0).await;
    gate.add_permits(100);
    until_lag(|seconds| seconds == 0.0).await;
    assert!(taken.load(Ordering::Relaxed) > 20);
    app.finish().await;
}

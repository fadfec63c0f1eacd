//! Endpoints that are made through the API. Every receiver here is on loopback.

use crate::api::commands::text;
use crate::support::*;

const NONE: Value = Value::Null;

async fn until_received(receiver: &Receiver, count: usize) -> String {
    until(async || {
        ensure!(receiver.requests().len() >= count);
        Ok(receiver.requests().iter().map(|request| request.body.as_str()).collect())
    })
    .await
}

#[tokio::test]
async fn each_gets_its_own_shops_events_with_codes_only_if_it_may_and_none_once_it_is_deleted() {
    let [of_settings, trusted, east] =
        futures_util::future::join_all([(); 3].map(|()| Receiver::start(|_| (200, String::new()))))
            .await
            .try_into()
            .ok()
            .unwrap();
    let app = TestApp::builder()
        .set("WEBHOOKS", format!("own:whsec_{}:{}", "A".repeat(32), of_settings.url));
    let app = app.set("WEBHOOK_NETWORKS", "127.0.0.1").start().await;
    let made = app
        .run(&["webhook", "create", "east", &east.url, "--shop-id=east", "--families=order"])
        .await;
    app.admin("POST /admin/webhooks", json!({"name": "mail", "url": trusted.url, "codes": true}))
        .await
        .is(201);
    for name in ["east", "own"] {
        app.admin("POST /admin/webhooks", json!({"name": name, "url": east.url}))
            .await
            .problem(409, "webhook_name_taken");
    }
    app.admin("DELETE /admin/webhooks/own", NONE).await.problem(403, "forbidden");

    app.paid(app.voucher_with(json!({"shop_id": "west"})).await, "theirs", 1).await;
    let voucher = app.voucher_with(json!({"shop_id": "east"})).await;
    let (_, code) = app.paid(voucher, "ann", 1).await;
    assert!(until_received(&trusted, 4).await.contains(&code));
    let (all, own) = (until_received(&of_settings, 4).await, until_received(&east, 2).await);
    assert!(all.contains("theirs") && !own.contains("theirs"));
    assert!(
        [all, own].iter().all(|bodies| !bodies.contains(&code) && bodies.contains(&code[12..]))
    );
    let (secret, first) = (text(&made.stdout).trim().to_owned(), east.requests().remove(0));
    standardwebhooks::Webhook::new(&secret)
        .unwrap()
        .verify(first.body.as_bytes(), &first.headers)
        .unwrap();
    assert!(!app.read("/admin/webhooks").await.to_string().contains(&secret));

    assert!(app.run(&["webhook", "delete", "east"]).await.status.success());
    app.admin("DELETE /admin/webhooks/east", NONE).await.problem(404, "webhook_not_found");
    app.admin("POST /admin/webhooks", json!({"name": "east", "url": trusted.url})).await.is(201);
    app.order(voucher, "later").await;
    until(async || {
        ensure!(until_received(&trusted, 0).await.matches("later").count() >= 2);
        Ok(())
    })
    .await;
    assert!(!until_received(&east, 0).await.contains("later"));
    app.finish().await;
}

#[tokio::test]
async fn a_shops_endpoint_reaches_loopback_only_if_a_setting_allows_it_and_follows_no_redirect() {
    let receiver =
        Receiver::with_headers(&[("location", "/elsewhere")], |_| (307, String::new())).await;
    let mut app = TestApp::builder().instances(1).start().await;
    let new = |url: &str| json!({"name": "east", "url": url, "shop_id": "east"});
    app.admin("POST /admin/webhooks", new(&receiver.url)).await.invalid("url", "out_of_range");
    app.admin("POST /admin/webhooks", new(&receiver.url.replace("127.0.0.1", "localhost")))
        .await
        .is(201);
    app.order(app.voucher_with(json!({"shop_id": "east"})).await, "ann").await;
    app.until_count("SELECT count(*) FROM deliveries WHERE last_error LIKE '%not public%'", 1)
        .await;
    assert_eq!(receiver.requests().len(), 0);

    app.restart_with("WEBHOOK_NETWORKS", "127.0.0.0/8").await;
    app.until_count("SELECT count(*) FROM deliveries WHERE last_error LIKE 'answered 307%'", 1)
        .await;
    app.finish().await;
}

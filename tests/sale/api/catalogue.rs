//! Drafts, deleting, conditional changes, and a storefront's lists.

use futures_util::future::join_all;

use crate::api::commands::text;
use crate::support::*;

const NONE: Value = Value::Null;

pub async fn titles(app: &TestApp, path: &str) -> Vec<String> {
    let page = app.read(path).await;
    let title = |voucher: &Value| voucher["title"].as_str().unwrap().to_owned();
    page["data"].as_array().unwrap().iter().map(title).collect()
}

#[tokio::test]
async fn to_buyers_a_draft_does_not_exist_until_it_is_published() {
    let app = TestApp::start().await;
    app.allow_retries();
    let draft = app.voucher_with(json!({"draft": true})).await;
    let line = app.voucher_with(json!({"draft": true, "line": {}})).await;
    for is_wiped in [false, true] {
        if is_wiped {
            app.ask_redis::<()>(&["FLUSHALL"]).await;
        }
        for route in [
            "GET {}",
            "POST {}/orders",
            "GET {}/orders/mine",
            "PUT {}/entries/mine",
            "GET {}/entries/mine",
            "GET {}/draw",
            "GET {}/draw/receipts",
        ] {
            let ask = async |id: String| {
                app.as_user(0, "ann", &route.replace("{}", &format!("/vouchers/{id}")))
                    .retrying()
                    .await
            };
            let unknown = ask("999".into()).await.is(404).text;
            for voucher in [draft, line] {
                assert_eq!(ask(voucher.to_string()).await.text, unknown, "{route}");
            }
        }
    }
    assert!(titles(&app, &format!("/vouchers?ids={draft}")).await.is_empty());
    assert_eq!(titles(&app, "/admin/vouchers?state=draft").await.len(), 2);

    assert!(app.run(&["voucher", "show", &draft.to_string()]).await.status.success());
    assert!(app.run(&["voucher", "publish", &draft.to_string()]).await.status.success());
    app.order(draft, "ann").await;
    app.change(draft, json!({"draft": true})).await.invalid("draft", "immutable");
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_voucher_is_deleted_or_sold_but_never_both() {
    let app = TestApp::start().await;
    app.allow_retries();
    for round in 0..30 {
        let voucher = app.voucher(5).await;
        let (route, delay) = (format!("DELETE /admin/vouchers/{voucher}"), round * 300);
        let buy = async {
            tokio::time::sleep(std::time::Duration::from_micros(delay)).await;
            app.buy(0, voucher, "ann").retrying().await
        };
        let (deleted, bought) = tokio::join!(app.admin(&route, NONE), buy);
        if bought.has_order() {
            deleted.problem(409, "voucher_in_use");
            app.assert_stored(voucher, &[bought]).await;
        } else {
            deleted.is(204);
            bought.problem(404, "voucher_not_found");
        }
    }

    let (unused, used) = (app.voucher(1).await, app.voucher(1).await);
    assert!(app.run(&["voucher", "delete", &unused.to_string()]).await.status.success());
    app.admin(&format!("GET /admin/vouchers/{unused}"), NONE)
        .await
        .problem(404, "voucher_not_found");
    assert_eq!(
        app.read(&format!("/admin/vouchers/{unused}/history")).await["data"][1]["what"],
        "deleted"
    );
    app.operate(&app.order(used, "ann").await.id(), "cancel").await.is(200);
    let refused = app.run(&["voucher", "delete", &used.to_string()]).await;
    assert!(text(&refused.stderr).contains("unlist it instead"));
    let line = crate::api::line::line_with(&app, json!({})).await;
    app.in_line("PUT", line, "ann", NONE).await.is(201);
    app.admin(&format!("DELETE /admin/vouchers/{line}"), NONE).await.problem(409, "voucher_in_use");
    app.finish().await;
}

#[tokio::test]
async fn a_currency_is_corrected_until_the_first_order_and_an_external_id_is_its_shops() {
    let app = TestApp::start().await;
    let terms = json!({"currency": "RMB", "external_id": "A1", "metadata": {"sku": [1]}, "image_url": "https://shop.example/a.png"});
    let voucher = app.voucher_with(terms.clone()).await;
    app.request(0, &format!("GET /vouchers/{voucher}")).answer().await.has(terms);
    app.change(voucher, json!({"currency": "CNY"})).await.is(200);
    app.order(voucher, "ann").await.has(json!({"currency": "CNY"}));
    app.change(voucher, json!({"currency": "USD"})).await.invalid("currency", "immutable");
    app.order(voucher, "bob").await;

    let twin = json!({"title": "Twin", "stock": 1, "price": 0, "external_id": "A1"});
    app.admin("POST /admin/vouchers", twin).await.problem(409, "external_id_taken");
    let other = app.voucher_with(json!({"external_id": "A1", "shop_id": "east"})).await;
    let tag = async || {
        app.admin(&format!("GET /admin/vouchers/{other}"), Value::Null)
            .await
            .header("etag")
            .to_owned()
    };
    let before = tag().await;
    app.change(other, json!({"shop_id": null, "stock": 1})).await.problem(409, "external_id_taken");
    assert_eq!(tag().await, before);
    app.change(other, json!({"image_url": "javascript:alert(1)"}))
        .await
        .invalid("image_url", "invalid_format");
    app.change(other, json!({"metadata": {"a": "x".repeat(5000)}}))
        .await
        .invalid("metadata", "too_long");
    app.change(other, json!({"metadata": {"a": "\0"}})).await.invalid("metadata", "invalid_format");
    app.finish().await;
}

#[tokio::test]
async fn a_sale_changes_the_tag_but_only_an_edit_makes_it_stale() {
    let app = TestApp::start().await;
    let voucher = app.voucher(5).await;
    let tag = async || {
        app.admin(&format!("GET /admin/vouchers/{voucher}"), NONE).await.header("etag").to_owned()
    };
    let before = tag().await;
    app.order(voucher, "ann").await;
    assert_ne!(tag().await, before);

    let edit = |via| {
        let request = app.as_operator(via, &format!("PATCH /admin/vouchers/{voucher}"));
        request.header("If-Match", &before).json(&json!({"title": via.to_string()})).answer()
    };
    let (made, stale): (Vec<_>, Vec<_>) =
        join_all((0..6).map(edit)).await.into_iter().partition(|answer| answer.status == 200);
    assert_eq!((made.len(), made[0].header("etag")), (1, tag().await.as_str()));
    let unknown = app.as_operator(0, &format!("PATCH /admin/vouchers/{voucher}"));
    let unknown = unknown.header("If-Match", "\"AAAAAAAAAAAAAAAA\"").json(&json!({}));
    unknown.answer().await.problem(412, "precondition_failed");
    stale.into_iter().for_each(|answer| _ = answer.problem(412, "precondition_failed"));
    app.finish().await;
}

#[tokio::test]
async fn a_storefront_filters_and_sorts_and_an_operator_searches() {
    let app = TestApp::start().await;
    let campaign = app.campaign(5).await;
    let mut ids = Vec::new();
    for terms in [
        json!({"title": "later", "starts_at": "2999-01-01T00:00:00Z", "campaign_id": campaign}),
        json!({"title": "100% 火锅", "starts_at": "2020-01-01T00:00:00Z"}),
        json!({"title": "gone", "stock": 1}),
        json!({"title": "Hidden", "unlisted": true}),
    ] {
        ids.push(app.voucher_with(terms).await);
    }
    app.order(ids[2], "ann").await;
    app.order(ids[3], "ann").await;
    for (query, expected) in [
        ("/vouchers".into(), &["gone", "100% 火锅", "later"][..]),
        ("/vouchers?sort=starts_at".into(), &["100% 火锅", "gone", "later"]),
        (format!("/vouchers?sort=-starts_at&limit=1&starting_after={}", ids[0]), &["gone"]),
        ("/vouchers?state=on_sale,scheduled".into(), &["100% 火锅", "later"]),
        ("/vouchers?state=sold_out".into(), &["gone"]),
        (format!("/vouchers?campaign_id={campaign}"), &["later"]),
        (format!("/vouchers?ids={},{},999", ids[0], ids[3]), &["Hidden", "later"]),
        ("/admin/vouchers?q=hID".into(), &["Hidden"]),
        ("/admin/vouchers?q=%25".into(), &["100% 火锅"]),
    ] {
        assert_eq!(titles(&app, &query).await, expected, "{query}");
    }
    app.admin("GET /vouchers?sort=starts_at&starting_after=999", NONE)
        .await
        .invalid("starting_after", "out_of_range");
    app.finish().await;
}

#[tokio::test]
async fn an_unlisted_voucher_or_a_draft_is_not_found_by_counting_and_keeps_its_place_in_lists() {
    let app = TestApp::start().await;
    let campaign = app.campaign(1).await;
    let mut made = Vec::new();
    for terms in [
        json!({}),
        json!({"unlisted": true}),
        json!({"draft": true, "campaign_id": campaign}),
        json!({}),
    ] {
        made.insert(0, app.voucher_with(terms).await);
    }
    app.change(made[1], json!({"draft": false, "unlisted": true})).await.is(200);
    assert!(made[1].0.abs_diff(made[2].0) > 1 << 20 && made[1].0.min(made[2].0) > 1 << 60);
    assert_eq!(
        app.read("/vouchers?ids=1,2,3,4,5,6,7,8,9").await["data"].as_array().unwrap().len(),
        2
    );

    let mut cursor = String::new();
    for id in made {
        assert_eq!(
            app.read(&format!("/admin/vouchers?limit=1{cursor}")).await["data"][0]["id"],
            id.to_string()
        );
        app.order(id, "ann").await;
        cursor = format!("&starting_after={id}");
    }
    app.finish().await;
}

//! A sale can be paused while Postgres is down.

use crate::api::commands::text;
use crate::support::*;

#[tokio::test]
async fn a_pause_works_without_postgres_lasts_and_ends_with_a_resume() {
    let mut app = TestApp::builder().own_postgres().start().await;
    let campaign = app.campaign(5).await;
    let (alone, member) =
        (app.voucher(5).await, app.voucher_with(json!({"campaign_id": campaign})).await);
    let (of_voucher, of_campaign) =
        (format!("PATCH /admin/vouchers/{alone}"), format!("PATCH /admin/campaigns/{campaign}"));
    app.read(&format!("/vouchers/{alone}")).await;
    app.servers().0.process.kill();

    let patch = |route: &str, change: Value| app.as_operator(0, route).json(&change).answer();
    let pause_campaign = ["campaign", "pause", &campaign];
    let (more, unknown, paused, command) = tokio::join!(
        patch(&of_voucher, json!({"paused": true, "stock": 9})),
        patch("PATCH /admin/vouchers/999", json!({"paused": true})),
        patch(&of_voucher, json!({"paused": true})),
        app.run(&pause_campaign),
    );
    more.problem(503, "unavailable");
    unknown.problem(503, "unavailable");
    assert_eq!(paused.is(202).body, json!({"id": alone, "paused": true}));
    assert!(text(&command.stdout).contains("It is paused"), "{command:?}");
    // The other instance may still be sharing the read from before the pause.
    let shown = app.request(0, &format!("GET /vouchers/{alone}")).answer().await;
    shown.is(200).has(json!({"state": "paused"}));

    app.redis.nodes[0].process.kill();
    app.redis.nodes[0].process.start().await.unwrap();
    app.restart_with("ROLE", "api").await;
    for voucher in [alone, member] {
        app.buy(1, voucher, "ann").retrying().await.problem(409, "paused");
    }

    // With no worker, the resume itself finds the pause.
    app.servers().0.start().await.unwrap();
    app.allow_retries();
    app.admin(&of_voucher, json!({"paused": false})).await.is(200);
    app.restart_with("ROLE", "all").await;
    app.until_count("SELECT count(*) FROM campaigns WHERE paused", 1).await;
    let history = app.read(&format!("/admin/vouchers/{alone}/history")).await["data"].take();
    assert_has(&history[1], &json!({"key": "admin", "changes": {"paused": true}}));
    app.buy(0, member, "ann").retrying().await.problem(409, "paused");
    app.admin(&of_campaign, json!({"paused": false})).await.is(200);
    for voucher in [alone, member] {
        app.order(voucher, "ann").await;
    }
    app.finish().await;
}

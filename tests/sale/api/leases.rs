//! Refusing inside the instance, and staying exact.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use seckill::domain::VoucherId;

use crate::support::*;

/// Runs while losers keep both instances' leases alive. They expect a price that is not the voucher's, so
/// that they win nothing.
async fn among_losers(app: &TestApp, voucher: VoucherId, work: impl Future<Output = ()>) {
    let is_over = AtomicBool::new(false);
    let lose = async |via: usize| {
        let mut number = 0;
        while !is_over.load(Ordering::Relaxed) {
            number += 1;
            let buy = app.buy(via, voucher, &format!("loser-{via}-{number}"));
            assert!(!buy.json(&json!({"expected_price": 1})).answer().await.has_order());
        }
    };
    let work = async {
        work.await;
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all((0..6).map(lose)), work);
}

async fn until_leased(app: &TestApp, voucher: VoucherId) {
    let gate = app.stores.gates.keys.gate(voucher);
    until(async || {
        let lease: Option<String> = app.ask_redis(&["HGET", &gate, "lease"]).await;
        ensure!(lease.is_some_and(|lease| !lease.starts_with("recall")));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn whoever_makes_a_unit_available_can_buy_at_once_and_a_winner_always_gets_their_order() {
    let app = TestApp::start().await;
    let campaign = app.campaign(5).await;
    let terms = json!({"stock": 1, "campaign_id": campaign, "starts_at": "2999-01-01T00:00:00Z"});
    let voucher = app.voucher_with(terms).await;
    let pause = async |paused: bool| {
        app.admin(&format!("PATCH /admin/campaigns/{campaign}"), json!({"paused": paused}))
            .await
            .is(200)
    };
    let wins_and_keeps_it = async |user: &str| {
        let order = app.buy(0, voucher, user).answer().await.is(202).id();
        assert_eq!(app.buy(1, voucher, user).answer().await.is(200).id(), order);
        until_leased(&app, voucher).await;
        for via in 0..10 {
            assert_eq!(app.buy(via, voucher, user).answer().await.is(200).id(), order);
        }
        app.order(voucher, user).await.id()
    };
    among_losers(&app, voucher, async {
        until_leased(&app, voucher).await;
        app.change(voucher, json!({"starts_at": "2020-01-01T00:00:00Z"})).await.is(200);
        let order = wins_and_keeps_it("ann").await;
        app.operate(&order, "cancel").await.is(200);
        wins_and_keeps_it("bob").await;
        app.change(voucher, json!({"stock": 2})).await.is(200);
        wins_and_keeps_it("cy").await;
        pause(true).await;
        app.change(voucher, json!({"stock": 3})).await.is(200);
        app.buy(1, voucher, "dee").answer().await.problem(409, "paused");
        pause(false).await;
        wins_and_keeps_it("dee").await;
    })
    .await;
    app.finish().await;
}

#[tokio::test]
async fn losers_are_refused_without_redis_but_only_until_the_lease_is_over() {
    let app = TestApp::builder().instances(1).proxied().start().await;
    let voucher = app.voucher(1).await;
    app.order(voucher, "ann").await;
    let is_refused_while_cut_off = async || {
        app.set_links(|links| &links.redis, Link::Sound);
        for user in users(0..100) {
            app.buy(0, voucher, &user).retrying().await.problem(409, "sold_out");
        }
        app.set_links(|links| &links.redis, Link::Cut);
        ensure!(app.buy(0, voucher, "bob").answer().await.status == 409);
        Ok(())
    };
    until(is_refused_while_cut_off).await;
    until(async || {
        let answers =
            join_all(users(0..5).iter().map(|user| app.buy(0, voucher, user).answer())).await;
        ensure!(answers.iter().all(|answer| answer.status == 503));
        Ok(())
    })
    .await;
    app.set_links(|links| &links.redis, Link::Sound);
    app.finish().await;
}

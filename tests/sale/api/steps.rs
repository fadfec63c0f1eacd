//! Paying, cancelling, expiring, refunding and redeeming.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use seckill::domain::OrderStatus;
use strum::VariantArray;

use crate::api::buying::time;
use crate::support::*;

#[tokio::test]
async fn an_order_is_paid_and_redeemed_and_every_step_can_be_repeated() {
    let app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    let id = app.order(voucher, "ann").await.id();
    app.operate(&id, "refund").await.problem(409, "order_unpaid");

    let paid = app.pay(&id, "pay/1").await.is(200).body;
    assert_eq!(
        json!([paid["status"], paid["version"], paid["payment_id"]]),
        json!(["paid", 2, "pay/1"])
    );
    assert_eq!(app.pay(&id, "pay/1").await.is(200).body, paid);
    app.operate(&id, "cancel").await.problem(409, "order_paid");
    app.as_operator(0, "POST /admin/payments/pay%2F1/refund")
        .answer()
        .await
        .problem(409, "payment_applied");

    let code = paid["redemption_code"].as_str().unwrap();
    let typed = format!(" {}-{} ", &code[..8], &code[8..]).to_lowercase();
    let redeemed = app.redeem(&typed, "receipt-1").await.is(200).body;
    assert_eq!(json!([redeemed["status"], redeemed["version"]]), json!(["redeemed", 3]));
    assert_eq!(app.redeem(code, "receipt-1").await.is(200).body, redeemed);
    app.redeem(code, "receipt-2").await.problem(409, "already_redeemed");
    app.redeem("0000000000000000", "receipt-3").await.problem(404, "order_not_found");
    app.operate(&id, "refund").await.problem(409, "order_redeemed");
    assert_eq!(app.pay(&id, "pay/1").await.is(200).body, redeemed);
    assert_eq!(app.buy(1, voucher, "ann").answer().await.is(200).body, redeemed);

    for unknown in ["1", "9000000000000000000"] {
        app.pay(unknown, "pay/2").await.problem(404, "order_not_found");
    }
    app.finish().await;
}

#[tokio::test]
async fn a_payment_that_cannot_be_applied_is_a_refund_due_for_good() {
    let app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    let first = app.order(voucher, "ann").await.id();
    let short = json!({"payment_id": "short", "amount": 80});
    for _ in 0..2 {
        app.admin(&format!("POST /admin/orders/{first}/pay"), short.clone())
            .await
            .problem(409, "refund_due");
    }
    app.pay(&first, "short").await.problem(409, "payment_id_reused");

    app.expire(&first).await;
    app.until_remaining(voucher, 1).await;
    let resold = app.order(voucher, "bob").await.id();
    app.pay(&first, "late").await.problem(409, "refund_due");
    app.pay(&resold, "late").await.problem(409, "payment_id_reused");
    app.pay(&resold, "good").await.is(200);
    app.pay(&resold, "double").await.problem(409, "refund_due");

    let due = async || {
        let page =
            app.as_operator(1, "GET /admin/payments?status=refund_due").answer().await.is(200).body;
        page["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|due| json!([due["id"], due["reason"]]))
            .collect::<Value>()
    };
    assert_eq!(
        due().await,
        json!([["double", "order_paid"], ["late", "order_expired"], ["short", "wrong_amount"]])
    );
    for _ in 0..2 {
        let made = app.as_operator(0, "POST /admin/payments/late/refund").answer().await.is(200);
        assert_eq!(made.body["status"], "refunded");
    }
    assert_eq!(due().await.as_array().unwrap().len(), 2);
    app.pay(&first, "late").await.problem(409, "payment_refunded");
    app.finish().await;
}

#[tokio::test]
async fn payment_racing_expiry_500_times_has_one_outcome_each() {
    let app = TestApp::start().await;
    let voucher = app.voucher(500).await;
    let orders = app.rush(voucher, &users(0..500)).await;
    app.until_sound().await;

    // The first payment is in time, the last is not, and the timer falls among the others.
    let race = async |(n, order): (usize, &Answer)| {
        match n {
            0 => {}
            499 => app.expire(&order.id()).await,
            _ => app
                .sql(&format!("UPDATE orders SET pay_by = now() WHERE id = {}", order.id()))
                .await
                .unwrap(),
        }
        tokio::time::sleep(std::time::Duration::from_millis(n as u64 % 200)).await;
        let answer = app.pay(&order.id(), &order.id()).await;
        let stored =
            app.as_operator(n, &format!("GET /admin/orders/{}", order.id())).answer().await;
        match stored.body["status"].as_str().unwrap() {
            "paid" => answer.is(200),
            "expired" => answer.problem(409, "refund_due"),
            other => panic!("{other}"),
        }
    };
    let answers: Vec<_> =
        stream::iter(orders.iter().enumerate()).map(race).buffered(25).collect().await;
    let paid = answers.iter().filter(|answer| answer.status == 200).count();
    assert!((1..500).contains(&paid));
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE version <> 2").await, 0);
    app.until_remaining(voucher, 500 - paid).await;
    app.finish().await;
}

#[tokio::test]
async fn a_payment_that_waits_for_a_cancellation_in_progress_is_a_refund_due() {
    let app = TestApp::start().await;
    let id = app.order(app.voucher(1).await, "ann").await.id();
    let cancellation = app.begin_step(&id, Request::Cancel).await;
    let commit_once_contended = async {
        app.until_blocked("").await;
        cancellation.commit().await.unwrap();
    };
    tokio::join!(app.pay(&id, "p"), commit_once_contended).0.problem(409, "refund_due");
    app.finish().await;
}

#[tokio::test]
async fn a_cancelled_or_refunded_unit_returns_once_and_sells_on_either_instance() {
    let app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    // A cancellation waits only briefly for its order, and the first one waits for its queue to be made.
    app.expire(&app.order(voucher, "first").await.id()).await;
    for (via, user) in ["ann", "bob"].into_iter().enumerate() {
        // It may still be queued.
        let id = app.buy(via, voucher, user).answer().await.is(202).id();
        let cancel = |via, user| {
            app.as_user(via, user, &format!("POST /vouchers/{voucher}/orders/{id}/cancel")).answer()
        };
        cancel(via, "thief").await.problem(404, "order_not_found");
        for answer in join_all((0..10).map(|via| cancel(via, user))).await {
            assert_eq!(answer.is(200).body["version"], 2);
        }
        app.as_user(via, user, &format!("GET /vouchers/{voucher}/orders/mine"))
            .answer()
            .await
            .is(404);
        app.until_remaining(voucher, 1).await;
    }

    let id = app.order(voucher, "ann").await.id();
    let code = app.pay(&id, "p").await.is(200).body["redemption_code"].as_str().unwrap().to_owned();
    app.operate(&id, "refund").await.is(200);
    app.redeem(&code, "r").await.problem(409, "order_refunded");
    // A repeat of the old update must not free the unit of her new order.
    assert_ne!(app.order(voucher, "ann").await.id(), id);
    app.operate(&id, "refund").await.is(200);
    app.until_sound().await;
    app.buy(1, voucher, "bob").answer().await.problem(409, "sold_out");
    app.finish().await;
}

#[tokio::test]
async fn a_unit_cancelled_while_redis_is_down_returns_afterwards() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    let id = app.order(voucher, "ann").await.id();
    app.redis.nodes[0].process.kill();
    app.as_user(1, "ann", &format!("POST /vouchers/{voucher}/orders/{id}/cancel"))
        .answer()
        .await
        .is(200);
    app.kill_instances();

    app.redis.start().await.unwrap();
    app.start_instances().await;
    app.until_sound().await;
    app.order(voucher, "bob").await;
    app.finish().await;
}

#[tokio::test]
async fn orders_expire_after_a_restart_and_block_nobody() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher_with(json!({"stock": 2, "pay_within_seconds": 3})).await;
    let first = app.order(voucher, "ann").await;
    app.kill_instances();
    until(async || {
        ensure!(app.count("SELECT count(*) FROM orders WHERE pay_by < now()").await == 1);
        Ok(())
    })
    .await;

    app.start_instances().await;
    app.until_remaining(voucher, 2).await;
    let own = format!("GET /vouchers/{voucher}/orders/{}", first.id());
    let expired = app.as_user(0, "ann", &own).answer().await.is(200).body;
    assert!(
        expired["status"] == "expired" && time(&expired["updated_at"]) >= time(&expired["pay_by"])
    );
    assert_ne!(app.buy(1, voucher, "ann").answer().await.is(202).id(), first.id());
    app.finish().await;
}

#[tokio::test]
async fn a_repeat_buy_gives_back_a_dead_order_itself_and_a_queued_one_cannot_be_cancelled_yet() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    let dead = app.order(voucher, "ann").await.id();
    app.restart_with("ROLE", "api").await;
    app.step_unknown_to_redis(&dead, Request::Cancel).await;

    let queued = app.buy(0, voucher, "ann").answer().await.is(202).id();
    assert_ne!(queued, dead);
    app.as_operator(0, &format!("POST /admin/orders/{queued}/cancel"))
        .answer()
        .await
        .problem(503, "unavailable");
    app.restart_with("ROLE", "all").await;
    app.until_sound().await;
    app.until_remaining(voucher, 0).await;
    app.finish().await;
}

#[tokio::test]
async fn postgres_allows_exactly_the_moves_of_the_state_machine() {
    let app = TestApp::builder().instances(1).start().await;
    let voucher = app.voucher(5).await;
    let allowed = crate::steps::all_moves();
    let stored = || OrderStatus::VARIANTS.iter().filter(|status| **status != OrderStatus::Queued);
    for (from, to) in
        stored().flat_map(|from| stored().map(move |to| (from, to))).filter(|(a, b)| a != b)
    {
        let mut transaction = app.stores.db.0.begin().await.unwrap();
        let insert = "INSERT INTO orders (id, voucher_id, user_id, status, generation, seq, price, created_at, updated_at)
            VALUES (1, $1, 'ann', $2, 1, 1, 1, now(), now())";
        sqlx::query(insert).bind(voucher).bind(from).execute(&mut *transaction).await.unwrap();
        let moved =
            sqlx::query("UPDATE orders SET status = $1").bind(to).execute(&mut *transaction).await;
        assert_eq!(moved.is_ok(), allowed.contains(&(*from, *to)), "{from} to {to}");
    }
    app.finish().await;
}

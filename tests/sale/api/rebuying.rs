//! A payment that comes after its order has expired.

use futures_util::future::join_all;

use crate::support::*;

async fn report(app: &TestApp, order: &str, payment: &str, rebuy: bool) -> Answer {
    let body = json!({"payment_id": payment, "amount": 16_000, "rebuy": rebuy});
    app.admin(&format!("POST /admin/orders/{order}/pay"), body).await
}

async fn two_units(app: &TestApp, voucher: seckill::domain::VoucherId, user: &str) -> String {
    app.wish(voucher, user, json!({"quantity": 2})).await.is(201).id()
}

#[tokio::test]
async fn it_wins_and_pays_a_new_order_once_or_else_is_a_refund_for_good() {
    let app = TestApp::start().await;
    let voucher = app.voucher_with(json!({"stock": 10, "max_quantity": 2})).await;
    let mut orders = Vec::new();
    for user in ["ann", "bob", "cy", "dee", "eve"] {
        orders.push(two_units(&app, voucher, user).await);
    }
    app.operate(&orders[4], "cancel").await.is(200);
    join_all(orders[..4].iter().map(|order| app.expire(order))).await;

    let paid = json!({"user_id": "ann", "status": "paid", "quantity": 2, "total": 16_000});
    let new = report(&app, &orders[0], "a", true).await.is(200).has(paid);
    assert_ne!(new.id(), orders[0]);
    for (order, rebuy) in [(&orders[0], true), (&orders[0], false), (&new.id(), false)] {
        assert_eq!(report(&app, order, "a", rebuy).await.is(200).body, new.body);
    }
    report(&app, &orders[0], "paid twice", true).await.problem(409, "refund_due");
    report(&app, &orders[1], "a", true).await.problem(409, "payment_id_reused");
    for rebuy in [false, true] {
        report(&app, &orders[1], "b", rebuy).await.problem(409, "refund_due");
    }
    report(&app, &orders[4], "cancelled", true).await.problem(409, "refund_due");
    app.change(voucher, json!({"price": 7000})).await.is(200);
    report(&app, &orders[2], "repriced", true).await.problem(409, "refund_due");
    app.change(voucher, json!({"price": 8000, "shop_id": "other"})).await.is(200);
    report(&app, &orders[2], "moved", true).await.problem(409, "refund_due");
    app.change(voucher, json!({"shop_id": null, "stock": 3})).await.is(200);
    report(&app, &orders[3], "too few", true).await.problem(409, "refund_due");
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 6);
    app.finish().await;
}

#[tokio::test]
async fn racing_reports_give_goods_or_a_refund_and_never_both() {
    let app = TestApp::start().await;
    let voucher = app.voucher_with(json!({"stock": 100, "max_quantity": 2})).await;
    let race = async |user: String| {
        let order = two_units(&app, voucher, &user).await;
        app.miss_deadline(&order).await;
        let answers = join_all(
            [true, user.ends_with(['0', '2', '4', '6', '8']), true]
                .map(|rebuy| report(&app, &order, &user, rebuy)),
        )
        .await;
        assert!(answers.iter().all(|answer| answer.status == answers[0].status), "{answers:?}");
        answers[0].status == 200
    };
    let paid =
        join_all(users(0..12).into_iter().map(race)).await.into_iter().filter(|paid| *paid).count()
            as i64;
    assert!(paid >= 6);
    assert_eq!(app.count("SELECT count(*) FROM orders WHERE is_live(status)").await, paid);
    assert_eq!(
        app.count("SELECT count(*) FROM payments WHERE status = 'refund_due'").await,
        12 - paid
    );
    app.finish().await;
}

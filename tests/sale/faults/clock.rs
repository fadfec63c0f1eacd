//! Time in which no payment could be recorded does not count.

use futures_util::future::join_all;

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Outage {
    OfPostgres,
    OfInstances,
    /// As if payments could have been recorded all along.
    Unnoticed,
}

/// Five buyers pay in time, and their provider gets through only afterwards. Returns how many keep their vouchers.
async fn kept_after(outage: Outage) -> usize {
    let mut app = TestApp::builder().own_postgres().lay_out().await;
    for instance in &mut app.instances {
        instance.process.command.env_remove("SECKILL_PAYMENT_GRACE_SECONDS");
    }
    app.start_instances().await;
    let (brief, long) =
        (app.voucher_with(json!({"pay_within_seconds": 6})).await, app.voucher(1).await);
    let (patient, users) = (app.order(long, "ann").await, users(0..5));
    let orders = join_all(users.iter().map(|user| app.order(brief, user))).await;
    let time = |order: &Value| {
        serde_json::from_value::<seckill::domain::Time>(order["pay_by"].clone()).unwrap()
    };
    let last_deadline = orders.iter().map(|order| time(&order.body)).max().unwrap();

    let began = chrono::Utc::now();
    match outage {
        Outage::OfPostgres => app.servers().0.process.kill(),
        _ => app.kill_instances(),
    }
    until(async || {
        ensure!(chrono::Utc::now() > last_deadline.max(began + chrono::TimeDelta::seconds(3)));
        Ok(())
    })
    .await;
    let ended = chrono::Utc::now();
    if outage == Outage::Unnoticed {
        app.sql("UPDATE payment_clock SET ran_until = now()").await.unwrap();
    }
    app.servers().0.start().await.unwrap();
    app.start_instances().await;
    app.allow_retries();
    app.until_count("SELECT count(*) FROM orders WHERE status = 'unpaid' AND pay_by < now()", 0)
        .await;

    let mut kept = 0;
    for order in &orders {
        let paid = app.pay(&order.id(), &order.id()).await;
        kept += usize::from(
            paid.status == 200 && time(&paid.body) > ended + chrono::TimeDelta::seconds(60),
        );
    }
    if outage != Outage::Unnoticed {
        let given =
            time(&app.read(&format!("/admin/orders/{}", patient.id())).await) - time(&patient.body);
        assert!(
            (ended - began..chrono::Utc::now() - began + chrono::TimeDelta::seconds(3))
                .contains(&given),
            "{given}"
        );
    }
    app.finish().await;
    kept
}

#[tokio::test]
async fn whoever_paid_while_postgres_was_down_keeps_their_voucher() {
    assert_eq!(kept_after(Outage::OfPostgres).await, 5);
}

#[tokio::test]
async fn whoever_paid_while_every_instance_was_down_keeps_their_voucher() {
    assert_eq!(kept_after(Outage::OfInstances).await, 5);
}

#[tokio::test]
async fn control_with_a_clock_that_ran_on_they_all_lose_it() {
    assert_eq!(kept_after(Outage::Unnoticed).await, 0);
}

#[tokio::test]
async fn however_brief_a_restart_of_postgres_is_it_leaves_time_for_a_retry() {
    let app = TestApp::builder().set("PAYMENT_GRACE_SECONDS", 3600).start().await;
    app.order(app.voucher(1).await, "ann").await;
    app.sql("UPDATE rollback_check SET compared_life = 'an earlier one'").await.unwrap();
    app.until_count("SELECT count(*) FROM orders WHERE pay_by > now() + interval '30 minutes'", 1)
        .await;
    app.finish().await;
}

#[tokio::test]
async fn workers_alone_expire_nothing_and_afterwards_whoever_never_pays_expires() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(4500).await;
    app.rush(voucher, &users(0..4500)).await;
    app.until_sound().await;
    app.restart_with("ROLE", "worker").await;
    app.sql("UPDATE orders SET pay_by = now(), updated_at = now()").await.unwrap();
    app.until_count("SELECT count(*) FROM orders WHERE pay_by < now() - interval '3 seconds' AND status = 'unpaid'", 4500).await;
    app.restart_with("ROLE", "all").await;
    app.until_count("SELECT count(*) FROM orders WHERE status = 'expired' AND version > 2", 4500)
        .await;
    app.until_remaining(voucher, 4500).await;
    app.finish().await;
}

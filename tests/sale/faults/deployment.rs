//! Stores of different deployments are not mixed, unless an operator says so.

use crate::api::commands::text;
use crate::support::*;

async fn refusal(app: &mut TestApp, setting: &'static str, value: &str) -> String {
    let own = std::mem::replace(app.env.get_mut(setting).unwrap(), value.into());
    let serve = app.run(&["serve", "--listen=127.0.0.1:0"]).await;
    app.env.insert(setting, own);
    assert!(!serve.status.success());
    text(&serve.stderr).lines().rfind(|line| line.starts_with("error: ")).unwrap().to_owned()
}

#[tokio::test]
async fn an_instance_with_another_deployments_store_touches_nothing_and_exits() {
    let (mut live, mut other) = (TestApp::start().await, TestApp::builder().lay_out().await);
    let voucher = live.voucher(5).await;
    live.order(voucher, "ann").await;
    let database = other.env["DATABASE_URL"].clone();
    assert!(
        refusal(&mut live, "DATABASE_URL", &database)
            .await
            .contains("Redis belongs to another deployment")
    );
    assert_eq!(other.count("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await, 0);

    other.start_instances().await;
    other.order(other.voucher(1).await, "bob").await;
    assert!(
        refusal(&mut live, "DATABASE_URL", &database)
            .await
            .contains("Redis belongs to another deployment")
    );
    assert!(
        text(&live.run(&["doctor", "--database-url", &database]).await.stdout)
            .contains("another deployment")
    );
    let queues = live.env["NAMESPACE"].clone();
    assert!(
        refusal(&mut other, "NAMESPACE", &queues)
            .await
            .contains("RabbitMQ belongs to another deployment")
    );

    live.order(voucher, "cy").await;
    assert_eq!(other.count("SELECT count(*) FROM orders").await, 1);
    tokio::join!(live.finish(), other.finish());
}

/// It is also the control: only the id keeps an empty database from taking over.
#[tokio::test]
async fn a_new_database_adopts_a_redis_with_all_that_it_knows() {
    let (mut app, empty) = (TestApp::start().await, shared().await.new_database().await);
    let voucher = app.voucher(2).await;
    let (paid, _) = app.paid(voucher, "ann", 1).await;
    app.order(voucher, "bob").await;
    app.until_sound().await;
    let lost = app.env.insert("DATABASE_URL", empty.clone()).unwrap();
    assert!(text(&app.run(&["adopt"]).await.stderr).contains("stop them first"));

    app.kill_instances();
    until(async || {
        let adopt = app.run(&["adopt"]).await;
        ensure!(adopt.status.success(), "{adopt:?}");
        Ok(())
    })
    .await;
    app.stores.db = seckill::infra::postgres::pool(empty.parse().unwrap(), 8);
    app.restart_with("DATABASE_URL", &empty).await;
    app.allow_retries();
    assert_has(
        &app.read(&format!("/admin/orders/{paid}")).await,
        &json!({"status": "paid", "payment_id": paid}),
    );
    app.buy(0, voucher, "cy").retrying().await.problem(409, "sold_out");
    assert_ne!(app.voucher(1).await, voucher);
    app.until_sound().await;
    assert!(refusal(&mut app, "DATABASE_URL", &lost).await.contains("another deployment"));
    app.finish_after_losses().await;
}

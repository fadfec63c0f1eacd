//! Postgres as production has it: standbys that take over, and poolers.

use seckill::domain::VoucherId;

use crate::api::commands::text;
use crate::support::*;

async fn with_a_standby() -> (TestApp, VoucherId, Answer) {
    let mut app = TestApp::builder().own_postgres().lay_out().await;
    app.start_with_both_hosts().await;
    let voucher = app.voucher(9).await;
    let order = app.order(voucher, "before").await;
    app.until_sound().await;
    let (primary, standby) = app.servers();
    standby.follow(primary).await.unwrap();
    (app, voucher, order)
}

/// A failover that loses nothing changes nothing but deadlines.
async fn goes_on_as_before(mut app: TestApp, voucher: VoucherId, before: Answer) {
    app.swap_servers();
    app.allow_retries();
    let after = app.order(voucher, "after").await;
    for via in 0..2 {
        assert_eq!(app.buy(via, voucher, "before").retrying().await.is(200).id(), before.id());
        let pause = app.as_operator(via, &format!("PATCH /admin/vouchers/{voucher}"));
        pause.json(&json!({"paused": true})).retrying().await.is(200);
    }
    assert_eq!(app.assert_stored(voucher, &[before, after]).await, 2);
    assert_eq!(app.count("SELECT count(*) FROM repairs").await, 0);
    assert!(app.voucher(1).await.0 < 100);
    app.finish().await;
}

#[tokio::test]
async fn a_switchover_is_followed_while_the_old_primary_goes_on_as_a_standby() {
    let (mut app, voucher, before) = with_a_standby().await;
    assert!(app.run(&["doctor"]).await.status.success());
    let (primary, standby) = app.servers();
    primary.switch_over_to(standby).await.unwrap();
    goes_on_as_before(app, voucher, before).await;
}

#[tokio::test]
async fn a_primary_that_is_made_read_only_is_left_although_its_connections_live() {
    let (mut app, voucher, before) = with_a_standby().await;
    let (primary, standby) = app.servers();
    let settings = primary.data.join("postgresql.auto.conf");
    std::fs::write(settings, "default_transaction_read_only = on\n").unwrap();
    primary.holds("SELECT pg_reload_conf()").await.unwrap();
    standby.promote().await.unwrap();
    goes_on_as_before(app, voucher, before).await;
}

#[tokio::test]
async fn a_primary_that_hangs_is_left() {
    let (mut app, voucher, before) = with_a_standby().await;
    let (primary, standby) = app.servers();
    primary.process.freeze();
    standby.promote().await.unwrap();
    goes_on_as_before(app, voucher, before).await;
}

#[tokio::test]
async fn the_doctor_names_an_ignored_parameter_and_spares_neon() {
    let mut app = TestApp::builder().instances(1).own_postgres().lay_out().await;
    let url = format!("{}?connect_timeout=9", app.env["DATABASE_URL"]);
    app.restart_with("DATABASE_URL", &url).await;
    app.until_logged("the parameter `connect_timeout` of its URL is ignored").await;
    let doctor = app.run(&["doctor", "--database-url", &url]).await;
    assert!(
        doctor.status.success() && text(&doctor.stdout).contains("`connect_timeout`"),
        "{doctor:?}"
    );

    for (setting, is_sound) in [
        ("ALTER SYSTEM SET fsync = off", false),
        ("ALTER DATABASE postgres SET neon.timeline_id = 'a'", true),
    ] {
        app.sql(setting).await.unwrap();
        app.sql("SELECT pg_reload_conf()").await.unwrap();
        until(async || {
            ensure!(app.run(&["doctor"]).await.status.success() == is_sound);
            Ok(())
        })
        .await;
    }
    app.finish().await;
}

#[tokio::test]
#[ignore = "needs PgBouncer: scripts/test --all"]
async fn a_stock_pgbouncer_works_in_session_mode_and_what_cannot_work_is_named() {
    let mut app = TestApp::builder().instances(1).lay_out().await;
    let (session, transaction) =
        (PgBouncer::start(&app, "session").await, PgBouncer::start(&app, "transaction").await);
    for (url, cause) in [
        (transaction.url.clone(), "transaction mode"),
        (session.url.replace('@', "wrong@"), "authentication failed"),
        (session.url.clone() + "x", "no such database"),
    ] {
        let refusal = app.instances[0].set("DATABASE_URL", &url).process.start().await.unwrap_err();
        assert!(error_line(&refusal).contains(cause), "{refusal}");
    }
    app.restart_with("DATABASE_URL", &session.url).await;
    crate::api::buying::sales(&app).await;
    app.finish().await;
}

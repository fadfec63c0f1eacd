//! Redis loses data or drifts, messages go missing, and nobody has to step in.

use std::time::Duration;

use seckill::domain::VoucherId;
use seckill::service::audit::audit_all;

use crate::support::*;

/// Returns what puts the voucher's state back as it is now.
pub async fn snapshot(app: &TestApp, voucher: VoucherId) -> redis::Pipeline {
    let (keys, mut restore) = (&app.stores.gates.keys, redis::pipe());
    restore.atomic();
    for key in [keys.gate(voucher), keys.buyers(voucher), keys.counters(voucher.shard())] {
        let dump: Vec<u8> = app.ask_redis(&["DUMP", &key]).await;
        restore.cmd("RESTORE").arg(key).arg(0).arg(dump).arg("REPLACE");
    }
    restore
}

#[tokio::test]
async fn a_wiped_redis_is_rebuilt_from_postgres_and_the_orders_in_the_queue() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(3000).await;
    let mut answers = app.rush(voucher, &users(0..2100)).await;
    app.until_sound().await;
    app.restart_with("ROLE", "api").await;
    answers.extend(app.rush(voucher, &users(2100..2200)).await);
    app.until_relayed(voucher).await;

    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.allow_retries();
    app.buy(0, voucher, "early").answer().await.problem(503, "unavailable");
    app.request(0, &format!("GET /vouchers/{voucher}")).retrying().await.is(200);
    app.restart_with("ROLE", "all").await;
    answers.extend(app.rush(voucher, &users(2000..3200)).await);
    assert_eq!(app.assert_stored(voucher, &answers).await, 3000);
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 3000);
    app.finish_after_losses().await;
}

#[tokio::test]
async fn an_instance_that_has_seen_later_orders_sells_nothing_from_an_old_snapshot() {
    let mut app = TestApp::builder().instances(1).set("ROLE", "api").start().await;
    let voucher = app.voucher(2).await;
    app.buy(0, voucher, "ann").answer().await.is(202);
    let old = snapshot(&app, voucher).await;
    app.buy(0, voucher, "bob").answer().await.is(202);
    app.until_relayed(voucher).await;

    app.stores.gates.redis.send::<()>("", &old).await.unwrap();
    app.buy(0, voucher, "cy").answer().await.problem(503, "unavailable");
    app.restart_with("ROLE", "all").await;
    app.buy(0, voucher, "cy").retrying().await.problem(409, "sold_out");
    app.buy(0, voucher, "bob").retrying().await.is(200);
    app.finish_after_losses().await;
}

#[tokio::test]
async fn orders_that_an_old_snapshot_should_not_have_sold_end_as_rejected() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(3).await;
    app.order(voucher, "ann").await;
    let old = snapshot(&app, voucher).await;
    let first = app.order(voucher, "bob").await;
    app.change(voucher, json!({"title": "Renamed"})).await.is(200);
    app.order(voucher, "cy").await;

    // Fresh instances have seen nothing, so only Postgres is left to notice.
    app.restart_with("ROLE", "api").await;
    app.stores.gates.redis.send::<()>("", &old).await.unwrap();
    let mut doomed = Vec::new();
    for user in ["bob", "dee"] {
        doomed.push((user, app.buy(0, voucher, user).answer().await.is(202).id()));
    }
    app.restart_with("ROLE", "all").await;
    app.until_sound().await;

    for (user, id) in doomed {
        let own =
            app.as_user(1, user, &format!("GET /vouchers/{voucher}/orders/{id}")).answer().await;
        assert_eq!(own.is(200).body["status"], "rejected");
    }
    let listed = app.as_operator(0, "GET /admin/orders?status=rejected").answer().await.body;
    assert_eq!(listed["data"].as_array().unwrap().len(), 2);
    assert_eq!(app.buy(1, voucher, "bob").answer().await.is(200).id(), first.id());
    app.buy(1, voucher, "dee").answer().await.problem(409, "sold_out");
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_returned_unit_that_redis_forgot_is_noticed_with_nobody_buying() {
    let app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    let id = app.order(voucher, "ann").await.id();
    let old = snapshot(&app, voucher).await;
    app.operate(&id, "cancel").await.is(200);
    app.until_sound().await;

    app.stores.gates.redis.send::<()>("", &old).await.unwrap();
    app.allow_retries();
    app.until_logged("count different numbers of units").await;
    app.order(voucher, "bob").await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_backlog_sheds_new_buyers_before_reserving_and_still_answers_winners() {
    let app = TestApp::builder().proxied().set("MAX_BACKLOG", 20).start().await;
    let voucher = app.voucher(100).await;
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let mut answers = app.rush(voucher, &users(0..20)).await;
    assert!(
        app.buy(0, voucher, "shed")
            .answer()
            .await
            .problem(503, "unavailable")
            .text
            .contains("waiting to be stored")
    );
    app.buy(1, voucher, "user-0").answer().await.is(200);
    app.until_remaining(voucher, 80).await;

    app.set_links(|links| &links.rabbitmq, Link::Sound);
    app.allow_retries();
    answers.extend(app.rush(voucher, &users(20..120)).await);
    assert_eq!(app.assert_stored(voucher, &answers).await, 100);
    app.finish().await;
}

#[tokio::test]
async fn an_operator_can_ask_for_a_rebuild() {
    let app = TestApp::start().await;
    let voucher = app.voucher(2).await;
    let order = app.order(voucher, "ann").await;
    app.sql("UPDATE vouchers SET needs_rebuild = true").await.unwrap();
    app.until_logged("by an operator").await;
    assert_eq!(app.buy(0, voucher, "ann").retrying().await.is(200).id(), order.id());
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_consumer_whose_servers_hang_gives_way_to_the_other_instance() {
    let mut app = TestApp::builder().proxied().lay_out().await;
    app.instances[0].process.start().await.unwrap();
    let voucher = app.voucher(5).await;
    app.order(voucher, "first").await;
    app.start_instances().await;

    app.links[0].postgres.set(Link::BlackHole);
    app.links[0].redis.set(Link::BlackHole);
    let (buying, listing) = tokio::join!(
        app.buy(0, voucher, "first").answer(),
        app.as_user(0, "ann", "GET /orders").answer()
    );
    buying.problem(503, "unavailable");
    listing.problem(503, "unavailable");
    let won = app.buy(1, voucher, "ann").answer().await.is(202);
    until(async || {
        ensure!(app.stored_ids(voucher).await.contains(&won.id()));
        Ok(())
    })
    .await;
    app.finish().await;
}

#[tokio::test]
async fn an_order_in_the_queue_is_not_called_unknown_after_a_wipe() {
    let mut app = TestApp::builder().set("ROLE", "api").start().await;
    let voucher = app.voucher(1).await;
    let id = app.buy(0, voucher, "ann").answer().await.is(202).id();
    app.until_relayed(voucher).await;
    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.allow_retries();

    let body = json!({"payment_id": "early", "amount": 8000});
    let pay = app.as_operator(0, &format!("POST /admin/orders/{id}/pay")).json(&body);
    pay.answer().await.problem(503, "unavailable");
    app.restart_with("ROLE", "all").await;
    app.pay(&id, "early").await.is(200);
    let made_up = id.parse::<i64>().unwrap() + 1;
    app.pay(&made_up.to_string(), "stray").await.problem(404, "order_not_found");
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_buyer_who_finds_no_gate_has_it_rebuilt_without_the_background_check() {
    let mut app = TestApp::builder().instances(1).set("ROLE", "api").start().await;
    let voucher = app.voucher(1).await;
    app.ask_redis::<()>(&["FLUSHALL"]).await;
    app.buy(0, voucher, "ann").answer().await.problem(503, "unavailable");
    app.until_logged("gate closed for a rebuild").await;
    app.restart_with("ROLE", "all").await;
    app.until_sound().await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn an_archived_sale_that_a_snapshot_brings_back_is_ended_again() {
    let app = TestApp::builder().set("SALE_RETENTION_SECONDS", 0).start().await;
    let voucher = app.voucher_with(json!({"starts_at": "2020-01-01T00:00:00Z"})).await;
    app.order(voucher, "ann").await;
    let old = snapshot(&app, voucher).await;
    app.change(voucher, json!({"ends_at": "2020-01-02T00:00:00Z"})).await.is(200);
    app.until_logged("archived").await;

    app.stores.gates.redis.send::<()>("", &old).await.unwrap();
    app.buy(0, voucher, "bob").answer().await.is(202);
    app.until_logged("gate rebuilt").await;
    app.buy(0, voucher, "cy").retrying().await.problem(409, "ended");
    app.finish_after_losses().await;
}

/// Gives it a sale to archive, and waits for that.
async fn until_the_check_has_come_round(app: &TestApp) {
    app.voucher_with(
        json!({"starts_at": "2020-01-01T00:00:00Z", "ends_at": "2020-01-02T00:00:00Z"}),
    )
    .await;
    app.until_count("SELECT count(*) FROM vouchers WHERE archived AND ends_at IS NOT NULL", 1)
        .await;
}

#[tokio::test]
async fn a_gate_that_was_dropped_on_purpose_is_not_brought_back() {
    let app = TestApp::start().await;
    let over = json!({"starts_at": "2020-01-01T00:00:00Z", "ends_at": "2020-01-02T00:00:00Z"});
    let mut gone = Vec::new();
    for terms in [json!({}), json!({"campaign_id": app.campaign(1).await})] {
        let (deleted, archived) =
            (app.voucher_with(terms.clone()).await, app.voucher_with(terms).await);
        app.admin(&format!("DELETE /admin/vouchers/{deleted}"), Value::Null).await.is(204);
        app.change(archived, over.clone()).await.is(200);
        gone.extend([(deleted, 404), (archived, 409)]);
    }
    app.until_count("SELECT count(*) FROM vouchers WHERE archived", 2).await;
    app.until_count("SELECT count(*) FROM gate_updates", 0).await;
    for (voucher, status) in gone {
        app.buy(0, voucher, "ann").answer().await.is(status);
    }
    app.voucher_with(over).await;
    app.until_count("SELECT count(*) FROM vouchers WHERE archived", 3).await;
    app.until_count("SELECT count(*) FROM gate_updates", 0).await;
    assert_eq!(app.stores.gates.all().await.unwrap(), [].into());
    assert!(!app.logs().contains("gate closed"), "{}", app.logs());
    app.finish().await;
}

#[tokio::test]
async fn a_voucher_that_is_deleted_under_their_eyes_fails_neither_the_check_nor_the_audit() {
    let app = TestApp::builder().instances(1).start().await;
    let gate = app.stores.gates.keys.gate(app.voucher(1).await);
    let mut remover = app.connect().await;
    let begin = "BEGIN; DELETE FROM vouchers; LOCK order_history";
    sqlx::raw_sql(begin).execute(&mut remover).await.unwrap();
    app.ask_redis::<()>(&["HSET", &gate, "frozen", "1"]).await;
    app.until_blocked("SET version").await;

    let commit = async {
        app.until_blocked("booked_paid").await;
        sqlx::raw_sql("COMMIT").execute(&mut remover).await.unwrap();
    };
    let audit = tokio::join!(audit_all(&app.stores, Duration::ZERO), commit).0.unwrap();
    assert!(audit.ok && audit.vouchers.is_empty(), "{audit:#?}");
    until_the_check_has_come_round(&app).await;
    assert!(!app.logs().contains("no rows"), "{}", app.logs());
    app.finish().await;
}

/// Damage that leaves every count as it was. Ann holds an order, and Bob's was cancelled.
#[tokio::test]
async fn a_wrong_holder_on_either_side_fails_the_audit_until_a_rebuild() {
    let mut app = TestApp::start().await;
    let (forgotten, made_up) = ("does not know a live order's buyer", "holds no such order");
    for (case, problem) in [
        ("a stranger in Ann's place", forgotten),
        ("another order under Ann's name", forgotten),
        ("Bob's dead order in the place of a queued one", made_up),
        ("Ann's order in the place of a queued one", made_up),
    ] {
        let voucher = app.voucher(5).await;
        let buyers = app.stores.gates.keys.buyers(voucher);
        let anns = app.order(voucher, "ann").await;
        let bobs = app.order(voucher, "bob").await;
        let [ann, bob]: [String; 2] = app.ask_redis(&["HMGET", &buyers, "ann", "bob"]).await;
        app.operate(&bobs.id(), "cancel").await.is(200);
        app.until_sound().await;

        app.restart_with("ROLE", "api").await;
        app.buy(0, voucher, "cy").answer().await.is(202);
        let route = format!("GET /admin/vouchers/{voucher}/audit");
        assert_eq!(app.as_operator(0, &route).answer().await.body["verdict"], "holds");
        let (gone, user, entry) = match case {
            "a stranger in Ann's place" => ("ann", "stranger", &ann),
            "another order under Ann's name" => ("ann", "ann", &bob),
            "Bob's dead order in the place of a queued one" => ("cy", "bob", &bob),
            _ => ("cy", "stranger", &ann),
        };
        app.ask_redis::<()>(&["HDEL", &buyers, gone]).await;
        app.ask_redis::<()>(&["HSET", &buyers, user, entry]).await;
        let audit = app.as_operator(0, &route).answer().await.body;
        assert!(
            audit["verdict"] == "broken" && audit.to_string().contains(problem),
            "{case}: {audit}"
        );

        app.sql(&format!("UPDATE vouchers SET needs_rebuild = true WHERE id = {voucher}"))
            .await
            .unwrap();
        app.restart_with("ROLE", "all").await;
        app.until_sound().await;
        assert_eq!(app.buy(1, voucher, "ann").answer().await.is(200).id(), anns.id(), "{case}");
        let mut holders: Vec<String> = app.ask_redis(&["HKEYS", &buyers]).await;
        holders.sort();
        assert_eq!(holders, ["ann", "cy"], "{case}");
    }
    app.finish_after_losses().await;
}

//! RabbitMQ loses messages or a node, and no accepted order is lost or overtaken.

use seckill::domain::VoucherId;
use seckill::infra::broker::Broker;
use seckill::tools::stack::RabbitMq;
use seckill::tools::stack::proxy::Proxy;

use crate::support::*;

/// One at a time, so that each order has a message of its own.
async fn sell_and_relay(
    app: &TestApp,
    voucher: VoucherId,
    buyers: std::ops::Range<usize>,
) -> Vec<Answer> {
    let mut answers = Vec::new();
    for user in users(buyers) {
        answers.push(app.buy(0, voucher, &user).answer().await.is(202));
        app.until_relayed(voucher).await;
    }
    answers
}

#[tokio::test]
async fn orders_whose_messages_were_destroyed_are_sent_again_and_stored_in_order() {
    let mut app = TestApp::builder().set("ROLE", "api").start().await;
    let (followed, alone) = (app.voucher(6).await, app.voucher(3).await);
    let mut first = sell_and_relay(&app, followed, 0..3).await;
    let second = sell_and_relay(&app, alone, 0..3).await;
    for voucher in [followed, alone] {
        assert!(app.queue_of(voucher).await.purge().await.unwrap() >= 3);
    }
    first.extend(sell_and_relay(&app, followed, 3..6).await);

    app.restart_with("ROLE", "all").await;
    for (voucher, answers) in [(followed, first), (alone, second)] {
        assert_eq!(app.assert_stored(voucher, &answers).await, answers.len());
        app.until_outbox_has(voucher, 0).await;
    }
    assert!(app.logs().contains("RabbitMQ has lost messages"));
    // An order out of sequence would have had its gate rebuilt.
    app.finish().await;
}

#[tokio::test]
async fn control_without_the_outbox_such_an_order_is_lost_and_its_unit_goes_back_on_sale() {
    let mut app = TestApp::builder().set("ROLE", "api").start().await;
    let voucher = app.voucher(1).await;
    sell_and_relay(&app, voucher, 0..1).await;
    app.kill_instances();
    app.ask_redis::<()>(&["DEL", &app.stores.gates.keys.outbox(voucher.shard())]).await;
    let queue = app.queue_of(voucher).await;
    assert!(queue.purge().await.unwrap() > 0);
    app.allow_retries();

    app.restart_with("ROLE", "all").await;
    app.until_logged("accepted orders never reached Postgres").await;
    app.order(voucher, "bob").await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn a_subscription_that_is_confirmed_too_late_does_not_keep_the_queue_from_others() {
    const BASIC_CONSUME: &[u8] = b"\0\x3c\0\x14\0\0";
    let mut app = TestApp::builder().set("ROLE", "api").start().await;
    let voucher = app.voucher(1).await;
    let answers = sell_and_relay(&app, voucher, 0..1).await;

    // The connection has to outlast the silence, as it does when an instance is paused briefly.
    let link = Proxy::to(&app.env["AMQP_URL"]).await.unwrap();
    let broker = Broker::new(&format!("{}?heartbeat=600", link.url).parse().unwrap(), "tests");
    let queue = broker.queue(&app.stores.gates.keys.queue(voucher.shard())).await.unwrap();
    let connection = broker.connection().await.unwrap();
    link.set(Link::BlackHoleAfter(BASIC_CONSUME));
    assert!(queue.consume(32).await.is_err());
    drop(queue);
    link.set(Link::Sound);

    app.restart_with("ROLE", "all").await;
    assert_eq!(app.assert_stored(voucher, &answers).await, 1);
    assert!(connection.status().connected());
    app.finish().await;
}

#[tokio::test]
async fn orders_are_stored_while_one_of_three_nodes_is_frozen_or_dead() {
    let mut app = TestApp::builder().lay_out().await;
    let mut cluster = RabbitMq::lay_out_cluster(&mut app.home, 3).unwrap();
    cluster.start().await.unwrap();
    app.restart_with("AMQP_URL", &cluster.url).await;
    let voucher = app.voucher(1000).await;
    let mut answers = app.rush(voucher, &users(0..100)).await;
    app.assert_stored(voucher, &answers).await;

    // The instances are connected to the first node, which leads the queues too.
    cluster.nodes[0].freeze();
    answers.extend(app.rush(voucher, &users(100..200)).await);
    app.assert_stored(voucher, &answers).await;
    cluster.nodes[0].kill();
    app.kill_instances();
    app.start_instances().await;
    answers.extend(app.rush(voucher, &users(200..300)).await);
    assert_eq!(app.assert_stored(voucher, &answers).await, 300);
    app.finish().await;
}

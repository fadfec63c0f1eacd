//! What the consumer makes of messages, and what Postgres refuses by itself.

use seckill::domain::VoucherId;

use crate::support::*;

/// Sells while RabbitMQ is out of reach, and returns the entries that wait in the outbox.
async fn sell_into_outbox(
    app: &TestApp,
    voucher: VoucherId,
    buyers: usize,
) -> (Vec<Answer>, Vec<String>) {
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let answers = app.rush(voucher, &users(0..buyers)).await;
    let outbox = app.stores.gates.keys.outbox(voucher.shard());
    let entries: Vec<(String, [String; 4])> = app.ask_redis(&["XRANGE", &outbox, "-", "+"]).await;
    (answers, entries.into_iter().map(|(_, [_, entry, ..])| entry).collect())
}

#[tokio::test]
async fn a_message_delivered_twice_is_stored_once() {
    let app = TestApp::builder().proxied().start().await;
    let voucher = app.voucher(101).await;
    let (mut answers, entries) = sell_into_outbox(&app, voucher, 100).await;
    let queue = app.queue_of(voucher).await;
    for entry in &entries {
        queue.publish(entry.as_bytes()).await.unwrap();
        queue.publish(format!("{entry}\n{entry}").as_bytes()).await.unwrap();
    }
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    // This one is behind all the copies.
    answers.push(app.order(voucher, "last").await);
    assert_eq!(app.assert_stored(voucher, &answers).await, 101);
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 101);
    app.finish().await;
}

#[tokio::test]
async fn messages_that_can_never_be_stored_are_parked_and_block_nothing() {
    let app = TestApp::builder().proxied().start().await;
    let voucher = app.voucher(100).await;
    let (answers, entries) = sell_into_outbox(&app, voucher, 100).await;
    let altered = |pointer: &str, value: Value| {
        let mut entry: Value = serde_json::from_str(&entries[0]).unwrap();
        *entry.pointer_mut(pointer).unwrap() = value;
        entry.to_string().into_bytes()
    };
    let bad = [
        b"\xff\x00 not JSON".to_vec(),
        b"[".repeat(100_000),
        altered("/format", json!(1000)),
        altered("/last", json!("9223372036854775807")),
        altered("/wins/users", json!(["nul\0"])),
        altered("/wins/voucher", json!((voucher.0 + 16).to_string())),
        altered("/wins/voucher", json!((voucher.0 + 1).to_string())),
        altered("/wins/price", json!(-1)),
        altered("/wins/pay_within", json!(i64::MAX)),
    ];
    let queue = app.queue_of(voucher).await;
    for line in &bad {
        queue.publish(&[line, &b"\n"[..], entries[0].as_bytes()].concat()).await.unwrap();
    }
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    assert_eq!(app.assert_stored(voucher, &answers).await, 100);
    let parked = sqlx::query_scalar("SELECT body FROM parked_messages ORDER BY body");
    let mut expected = bad.to_vec();
    expected.sort();
    assert_eq!(parked.fetch_all(&app.stores.db).await.unwrap() as Vec<Vec<u8>>, expected);
    app.finish_after_losses().await;
}

#[tokio::test]
async fn an_order_that_postgres_itself_refuses_is_parked_alone() {
    let app = TestApp::builder().proxied().start().await;
    let voucher = app.voucher(30).await;
    app.sql("ALTER TABLE orders ADD CHECK (user_id <> 'unwelcome')").await.unwrap();
    app.set_links(|links| &links.rabbitmq, Link::Cut);
    let mut answers =
        app.rush(voucher, &[users(0..10), vec!["unwelcome".into()], users(10..20)].concat()).await;
    assert!(answers.remove(10).has_order());
    app.set_links(|links| &links.rabbitmq, Link::Sound);

    assert_eq!(app.assert_stored(voucher, &answers).await, 20);
    assert_eq!(app.count("SELECT count(*) FROM parked_messages").await, 1);
    app.until_remaining(voucher, 10).await;
    app.finish_after_losses().await;
}

#[tokio::test]
async fn constraints_alone_refuse_an_oversell_and_a_second_order() {
    let app = TestApp::builder().instances(1).start().await;
    let (one_left, sold_out) = (app.voucher(2).await, app.voucher(1).await);
    app.order(one_left, "ann").await;
    app.order(sold_out, "ann").await;

    for (voucher, user, refusal) in [
        (sold_out, "bob", "never_oversold"),
        (one_left, "ann", "one_live_order_each"),
        (VoucherId(99), "ann", "there is no voucher 99"),
    ] {
        let insert = format!(
            "INSERT INTO orders (id, voucher_id, user_id, status, generation, seq, price, created_at, updated_at)
             VALUES (1, {voucher}, '{user}', 'unpaid', 1, 2, 1, now(), now())"
        );
        let error = app.sql(&insert).await.unwrap_err().to_string();
        assert!(error.contains(refusal), "{error}");
    }
    app.finish().await;
}

/// A restock takes the voucher and then its tally. A consumer that finds the gate wrong takes them the other way round.
#[tokio::test]
async fn a_restock_that_loses_a_deadlock_is_made_again() {
    let app = TestApp::builder().instances(1).start().await;
    let voucher = app.voucher(1).await;
    let lose_once = "CREATE SEQUENCE tries;
        CREATE FUNCTION lose_once() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN NEW; END $$;
        CREATE TRIGGER lose_once BEFORE UPDATE OF on_offer ON tallies FOR EACH ROW EXECUTE FUNCTION lose_once()";
    app.sql(lose_once).await.unwrap();

    app.change(voucher, json!({"stock": 5})).await.is(200).has(json!({"stock": 5}));
    assert_eq!(app.count("SELECT last_value FROM tries").await, 2);
    app.finish().await;
}

#[tokio::test]
async fn a_redis_that_forgot_its_fencing_tokens_wedges_nothing() {
    let app = TestApp::start().await;
    let voucher = app.voucher(1).await;
    app.sql("UPDATE fences SET token = 5000").await.unwrap();
    app.order(voucher, "ann").await;
    assert!(app.count("SELECT max(token) FROM fences").await > 5000);
    assert!(app.logs().contains("Postgres refused a fencing token, having seen 5000"));
    app.finish().await;
}

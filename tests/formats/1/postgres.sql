-- Rows as pg_dump wrote them, for the schema of migrations 1 and 2, whose checksums are among them.
BEGIN;
SET LOCAL session_replication_role = replica;
TRUNCATE _sqlx_migrations, fences, event_log, schema_format;
INSERT INTO _sqlx_migrations (version, description, installed_on, success, checksum, execution_time) VALUES
	(1, 'vouchers and orders', '2026-12-25 23:23:50.099296+00', true, '\xe4124399182897f45d9aa4dbef0fb78bd7b57760b354288d463b903ff1f940565ebba07878ecce87b90f10117333acbb', 50868991),
	(2, 'payments and events', '2026-12-25 23:23:50.15171+00', true, '\x7c1614f0b2eaa86e0a24767c6cc6316b9fb818b3b9ee3fc1638c5c9458103c69b9725c5e61656c475db678e757eec29f', 28207880);
INSERT INTO event_batches (id, type, subjects, happened_at, first_event, last_event) OVERRIDING SYSTEM VALUE VALUES
	(1, 'order.unpaid', '{262359714427582465}', '2026-12-25 23:23:50.352+00', 1, 1),
	(2, 'order.unpaid', '{262359714603509761}', '2026-12-25 23:23:50.373+00', 2, 2),
	(3, 'order.unpaid', '{262359714669571073}', '2026-12-25 23:23:50.396+00', 3, 3),
	(4, 'order.unpaid', '{262359714783488001}', '2026-12-25 23:23:50.417+00', 4, 4),
	(5, 'order.paid', '{262359714427582465}', '2026-12-25 23:23:50.432+00', 5, 5),
	(6, 'order.paid', '{262359714603509761}', '2026-12-25 23:23:50.446+00', 6, 6),
	(7, 'order.redeemed', '{262359714603509761}', '2026-12-25 23:23:50.456+00', 7, 7),
	(8, 'payment.refund_due', '{3}', '2026-12-25 23:23:50.468+00', NULL, NULL),
	(9, 'order.cancelled', '{262359714783488001}', '2026-12-25 23:23:50.582+00', NULL, NULL);
INSERT INTO event_log (last_event, last_pruned) VALUES
	(7, 0);
INSERT INTO fences (shard, token) VALUES
	(0, 0),
	(2, 0),
	(3, 0),
	(4, 0),
	(5, 0),
	(6, 0),
	(7, 0),
	(8, 0),
	(9, 0),
	(10, 0),
	(11, 0),
	(12, 0),
	(13, 0),
	(14, 0),
	(15, 0),
	(1, 4);
INSERT INTO orders (id, voucher_id, generation, seq, price, created_at, updated_at, pay_by, paid_at, redeemed_at, version, user_id, status, currency, payment_id, redemption_code, redemption_id) VALUES
	(262359714669571073, 1, 1, 3, 8000, '2026-12-25 23:23:50.385+00', '2026-12-25 23:23:50.396+00', NULL, NULL, NULL, 1, 'cy', 'unpaid', 'CNY', NULL, NULL, NULL),
	(262359714427582465, 1, 1, 1, 8000, '2026-12-25 23:23:50.327+00', '2026-12-25 23:23:50.432+00', NULL, '2026-12-25 23:23:50.432+00', NULL, 2, 'ann', 'paid', 'CNY', 'pay-ann', 'CTE8JRSSCW36ESMW', NULL),
	(262359714603509761, 1, 1, 2, 8000, '2026-12-25 23:23:50.369+00', '2026-12-25 23:23:50.456+00', NULL, '2026-12-25 23:23:50.446+00', '2026-12-25 23:23:50.456+00', 3, 'bob', 'redeemed', 'CNY', 'pay-bob', '6XB893HQV1DQBWZ9', 'receipt-1'),
	(262359714783488001, 1, 1, 4, 8000, '2026-12-25 23:23:50.412+00', '2026-12-25 23:23:50.582+00', NULL, NULL, NULL, 2, 'dee', 'cancelled', 'CNY', NULL, NULL, NULL);
INSERT INTO parked_messages (id, shard, body, reason, parked_at) OVERRIDING SYSTEM VALUE VALUES
	(1, 1, '\x6e6f7420616e20656e747279', 'it is not an outbox entry: expected ident at line 1 column 2', '2026-12-25 23:23:50.479+00');
INSERT INTO payments (id, serial, order_id, amount, currency, status, reason, created_at, updated_at) OVERRIDING SYSTEM VALUE VALUES
	('pay-ann', 1, 262359714427582465, 8000, 'CNY', 'applied', NULL, '2026-12-25 23:23:50.432+00', '2026-12-25 23:23:50.432+00'),
	('pay-bob', 2, 262359714603509761, 8000, 'CNY', 'applied', NULL, '2026-12-25 23:23:50.446+00', '2026-12-25 23:23:50.446+00'),
	('pay-ann-again', 3, 262359714427582465, 8000, 'CNY', 'refund_due', 'order_paid', '2026-12-25 23:23:50.468+00', '2026-12-25 23:23:50.468+00');
INSERT INTO releases (order_id, voucher_id, user_id) VALUES
	(262359714783488001, 1, 'dee');
INSERT INTO schema_format (version) VALUES
	(1);
INSERT INTO vouchers (id, title, description, shop_id, price, face_value, currency, stock, starts_at, ends_at, pay_within_seconds, paused, version, taken, generation, stored_seq, needs_rebuild, archived, idempotency_key, request, created_at) OVERRIDING SYSTEM VALUE VALUES
	(1, '火锅 hotpot', 'For two', 'shop-1', 8000, 10000, 'CNY', 10, '2025-01-01 00:00:00+00', NULL, NULL, false, 1, 3, 1, 4, false, false, '3e8436d9cf8f5b7d01f3d793d51b3089', '{"price": 8000, "stock": 10, "title": "火锅 hotpot", "shop_id": "shop-1", "currency": "CNY", "face_value": 10000, "description": "For two", "pay_within_seconds": null}', '2026-12-25 23:23:50.295+00');
SELECT setval('deliveries_id_seq', 1, false);
SELECT setval('event_batches_id_seq', 9, true);
SELECT setval('parked_messages_id_seq', 1, true);
SELECT setval('payments_serial_seq', 3, true);
SELECT setval('vouchers_id_seq', 1, true);
COMMIT;

-- Rows as pg_dump wrote them, for the schema of migrations 1 to 10, whose checksums are among them.
BEGIN;
SET LOCAL session_replication_role = replica;
TRUNCATE _sqlx_migrations, api_keys, campaigns, campaign_limits, code_key, vouchers, lines, draws, editions, entries, event_batches, event_log, fences, order_history, orders, payments, pruned_events, rollback_check, schema_format, voucher_history CASCADE;
INSERT INTO _sqlx_migrations (version, description, installed_on, success, checksum, execution_time) VALUES
	(1, 'vouchers and orders', '2026-12-27 12:29:17.854252+00', true, '\xe4124399182897f45d9aa4dbef0fb78bd7b57760b354288d463b903ff1f940565ebba07878ecce87b90f10117333acbb', 34590763),
	(2, 'payments and events', '2026-12-27 12:29:17.854252+00', true, '\x7c1614f0b2eaa86e0a24767c6cc6316b9fb818b3b9ee3fc1638c5c9458103c69b9725c5e61656c475db678e757eec29f', 26813709),
	(3, 'rollbacks and webhook stops', '2026-12-27 12:29:17.854252+00', true, '\x2c196451ec611d1c4f9268f8ad9b5636363a8b26e7d7773af74da7d1562194cf634240ee060157e5412cc709533c57a5', 8322553),
	(4, 'buying rules', '2026-12-27 12:29:17.854252+00', true, '\xc50c50b4496040e52243b9454442638d902cb2b6faf7b957143dbcad39b3c745062b94869bd34af21e954a6d22dff6b6', 15264950),
	(5, 'lines', '2026-12-27 12:29:17.854252+00', true, '\x8be12e78959a7a3b140a25d52134b7985f2d52786d6514cb0c6d131bbd09470dd835804aa16c0441852602dcfb438487', 13920566),
	(6, 'shops tills and money', '2026-12-27 12:29:17.854252+00', true, '\x39916b747e99ea34c1911cf70eb658d689b9582c7cadeb269d34ea6a3dc326bec6b6935405527136d6d88786b6a7597f', 19479250),
	(7, 'history of format 1', '2026-12-27 12:29:17.854252+00', true, '\xa77c039b38f043d4ddce39284f9a616c2ce2eafe0f9d1f43f7cb790a648688a203b7b9ccabaca6835854f3a030eb9586', 2639585),
	(8, 'catalogue', '2026-12-27 12:29:17.854252+00', true, '\xd1d9f1dc9b2afde68e51d5ca7ad69191ae033573f19a3543780c94e3452f7c1a171b066248b16a623e11115016e1bc0f', 3254096),
	(9, 'indexes', '2026-12-27 12:29:17.854252+00', true, '\x84b2afc1ecc26655523d5a96b99e31e50afb2c3aec610e49cba7a7a33135bc799f7db7b465b641090c8fdd096585f119', 2895034),
	(10, 'drop old indexes', '2026-12-27 12:29:17.854252+00', true, '\xb55d83896e788bc87dffabe126aa22610d12faaf5cb7b6475f7757eb988ab6fc5371680c74e12925eb89c1ccc18f4cd9', 695802);
INSERT INTO api_keys (id, name, scopes, shop_id, digest, created_at, last_used_at, revoked_at) OVERRIDING SYSTEM VALUE VALUES
	(1, 'till', '{redeem}', 'east', '\x0f39628a1bb71aa57da4452897275ae948da5c460814211e4ab147ca78fa1d6a', '2026-12-27 12:29:18.949+00', NULL, NULL);
INSERT INTO campaigns (id, name, shop_id, max_units_per_user, paused, version, generation) OVERRIDING SYSTEM VALUE VALUES
	(1, 'New Year', NULL, 3, false, 1, 1);
INSERT INTO campaign_limits (campaign_id, version, max_units) VALUES
	(1, 1, 3);
INSERT INTO code_key (key) VALUES
	('\xce9498a6f05f4bf695a3f41ee56de8df63b78d6e8e55442bbf7902f919f05e4c');
INSERT INTO vouchers (id, title, description, shop_id, price, face_value, currency, stock, starts_at, ends_at, pay_within_seconds, paused, version, taken, generation, stored_seq, needs_rebuild, archived, idempotency_key, request, created_at, max_quantity, campaign_id, requires, edition, extra_sold, line, valid_from, valid_until, valid_for_days, refund_unused, draft, unlisted, image_url, metadata, external_id, opening_until) OVERRIDING SYSTEM VALUE VALUES
	(19, 'Tea', NULL, 'east', 8000, NULL, 'CNY', 1, '2026-12-27 12:29:18.939+00', NULL, NULL, false, 1, 0, 1, 0, false, false, NULL, NULL, '2026-12-27 12:29:18.94+00', 1, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, false, true, false, NULL, NULL, NULL, NULL),
	(17, '火锅 hotpot', NULL, 'east', 8000, NULL, 'CNY', 20, '2026-12-27 12:29:18.919+00', NULL, NULL, false, 1, 4, 1, 2, false, false, NULL, NULL, '2026-12-27 12:29:18.923+00', 3, 1, '{"tier": ["gold"]}', 0, 4, NULL, NULL, '2999-01-01 00:00:00+00', NULL, true, false, false, NULL, '{"sku": 1}', 'hotpot', NULL),
	(18, 'Duck', NULL, 'east', 8000, NULL, 'CNY', 1, '2026-01-01 00:00:00+00', NULL, NULL, false, 2, 1, 1, 5, false, false, NULL, NULL, '2026-12-27 12:29:18.933+00', 1, NULL, NULL, 0, -4, '{"opens_at": null, "max_entries": 1000000, "late_entries": true}', NULL, NULL, NULL, false, false, false, NULL, NULL, NULL, NULL);
INSERT INTO lines (voucher_id, is_sealed, last_late, served_through, drawer_until) VALUES
	(18, true, 0, 1, '2026-12-27 12:29:24.331+00');
INSERT INTO draws (voucher_id, size, list_hash, drawn_at, ranking) VALUES
	(18, 2, '96cb886cdcc8fa9c0347eb771ce727a4d65f1f6002ddfa2761f1952e42458e62', '2026-12-27 12:29:19.338+00', '\xc358e90407cc615ae187276f35c483d4db0c81923c428aafda957d9e975aa7c4');
INSERT INTO editions (voucher_id, edition, since, title, shop_id, face_value, campaign_id, max_quantity, valid_from, valid_until, valid_for_days, refund_unused) VALUES
	(17, 0, '2026-12-27 12:29:18.923+00', '火锅 hotpot', 'east', NULL, 1, 3, NULL, '2999-01-01 00:00:00+00', NULL, true),
	(18, 0, '2026-12-27 12:29:18.933+00', 'Duck', 'east', NULL, NULL, 1, NULL, NULL, NULL, false),
	(19, 0, '2026-12-27 12:29:18.94+00', 'Tea', 'east', NULL, NULL, 1, NULL, NULL, NULL, false);
INSERT INTO entries (voucher_id, changed, nonce, late, quantity, expected_price, order_id, receipt, user_id, status) VALUES
	(18, 256757592504268, 0, 0, 1, NULL, NULL, '\xdb0c81923c428aafda957d9e975aa7c4', 'dee', 'waiting'),
	(18, 256757594288129, 0, 0, 1, NULL, 262919776551045122, '\xc358e90407cc615ae187276f35c483d4', 'cy', 'served');
INSERT INTO event_batches (id, type, subjects, happened_at, first_event, last_event, shop_id) OVERRIDING SYSTEM VALUE VALUES
	(1, 'voucher.created', '{1}', '2026-12-27 12:29:18.189+00', 1, 1, NULL),
	(2, 'voucher.deleted', '{2}', '2026-12-27 12:29:18.894+00', 2, 2, NULL),
	(3, 'voucher.created', '{3}', '2026-12-27 12:29:18.923+00', 3, 3, 'east'),
	(4, 'voucher.created', '{4}', '2026-12-27 12:29:18.933+00', 4, 4, 'east'),
	(5, 'voucher.created', '{5}', '2026-12-27 12:29:18.94+00', 5, 5, 'east'),
	(6, 'order.unpaid', '{262919774170694657}', '2026-12-27 12:29:18.984+00', 6, 6, 'east'),
	(7, 'order.paid', '{262919774170694657}', '2026-12-27 12:29:19.004+00', 7, 7, 'east'),
	(8, 'redemption.made', '{2}', '2026-12-27 12:29:19.018+00', 8, 8, 'east'),
	(9, 'order.unpaid', '{262919774460134401}', '2026-12-27 12:29:19.049+00', 9, 9, 'east'),
	(10, 'order.paid', '{262919774460134401}', '2026-12-27 12:29:19.063+00', 10, 10, 'east'),
	(11, 'redemption.made', '{4}', '2026-12-27 12:29:19.07+00', 11, 11, 'east'),
	(12, 'payment.refund_due', '{3}', '2026-12-27 12:29:19.075+00', 12, 12, 'east'),
	(13, 'order.redeemed', '{262919774460134401}', '2026-12-27 12:29:19.075+00', 13, 13, 'east'),
	(14, 'voucher.changed', '{6}', '2026-12-27 12:29:19.113+00', 14, 14, 'east'),
	(15, 'line.drawn', '{18}', '2026-12-27 12:29:19.338+00', 15, 15, 'east'),
	(16, 'order.unpaid', '{262919776551045122}', '2026-12-27 12:29:19.548+00', 16, 16, 'east'),
	(17, 'entry.served', '{262919776551045122}', '2026-12-27 12:29:19.548+00', 17, 17, 'east');
INSERT INTO event_log (last_event, last_pruned) VALUES
	(17, 0);
INSERT INTO fences (shard, token, last_entry) VALUES
	(0, 0, 0),
	(3, 0, 0),
	(4, 0, 0),
	(5, 0, 0),
	(6, 0, 0),
	(7, 0, 0),
	(8, 0, 0),
	(9, 0, 0),
	(10, 0, 0),
	(11, 0, 0),
	(12, 0, 0),
	(13, 0, 0),
	(14, 0, 0),
	(15, 0, 0),
	(1, 2, 0),
	(2, 4, 256757594288130);
INSERT INTO order_history (id, order_id, at, units, amount, spent, version, status, what, shop_id, currency, actor, reference, undoes) OVERRIDING SYSTEM VALUE VALUES
	(1, 262919774170694657, '2026-12-27 12:29:19.004+00', 3, 24000, 0, 2, 'paid', 'paid', 'east', 'CNY', 'admin', 'ann', NULL),
	(2, 262919774170694657, '2026-12-27 12:29:19.018+00', 1, 8000, 1, 3, 'paid', 'redeemed', 'east', 'CNY', 'admin', '1', NULL),
	(3, 262919774460134401, '2026-12-27 12:29:19.063+00', 3, 24000, 0, 2, 'paid', 'paid', 'east', 'CNY', 'admin', 'bob', NULL),
	(4, 262919774460134401, '2026-12-27 12:29:19.07+00', 1, 8000, 1, 3, 'paid', 'redeemed', 'east', 'CNY', 'admin', '1', NULL),
	(5, 262919774460134401, '2026-12-27 12:29:19.075+00', 2, 16000, 1, 4, 'redeemed', 'refunded', 'east', 'CNY', 'admin', 'refund_6dc8666f3b898b338407bc488614aa0d', NULL);
INSERT INTO orders (id, voucher_id, generation, seq, price, created_at, updated_at, pay_by, paid_at, redeemed_at, version, user_id, status, currency, payment_id, redemption_code, redemption_id, quantity, returned, edition, campaign_version, spent, redeemed_by, refund_at) VALUES
	(262919774170694657, 17, 1, 1, 8000, '2026-12-27 12:29:18.975+00', '2026-12-27 12:29:19.018+00', NULL, '2026-12-27 12:29:19.004+00', '2026-12-27 12:29:19.018+00', 3, 'ann', 'paid', 'CNY', 'ann', 'H4BAMG3SN17BRQWE', '1', 3, 0, 0, 1, 1, 'admin', '2999-01-01 00:00:00+00'),
	(262919774460134401, 17, 1, 2, 8000, '2026-12-27 12:29:19.044+00', '2026-12-27 12:29:19.075+00', NULL, '2026-12-27 12:29:19.063+00', '2026-12-27 12:29:19.07+00', 4, 'bob', 'redeemed', 'CNY', 'bob', 'EY9GFVN6XA6TS9RN', '1', 3, 2, 0, 1, 1, 'admin', '2999-01-01 00:00:00+00'),
	(262919776551045122, 18, 1, 4, 8000, '2026-12-27 12:29:19.543+00', '2026-12-27 12:29:19.548+00', NULL, NULL, NULL, 1, 'cy', 'unpaid', 'CNY', NULL, NULL, NULL, 1, 0, 0, NULL, 0, NULL, NULL);
INSERT INTO payments (id, serial, order_id, amount, currency, status, reason, created_at, updated_at, reported_for, was_applied, refund_of, shop_id) OVERRIDING SYSTEM VALUE VALUES
	('ann', 1, 262919774170694657, 24000, 'CNY', 'applied', NULL, '2026-12-27 12:29:19.004+00', '2026-12-27 12:29:19.004+00', NULL, false, NULL, 'east'),
	('bob', 2, 262919774460134401, 24000, 'CNY', 'applied', NULL, '2026-12-27 12:29:19.063+00', '2026-12-27 12:29:19.063+00', NULL, false, NULL, 'east'),
	('refund_6dc8666f3b898b338407bc488614aa0d', 3, 262919774460134401, 16000, 'CNY', 'refund_due', 'refund', '2026-12-27 12:29:19.075+00', '2026-12-27 12:29:19.075+00', NULL, false, 'bob', 'east');
INSERT INTO pruned_events (family, shop_id, last_event) VALUES
	('order', '', 0),
	('payment', '', 0);
INSERT INTO rollback_check (checked_life, was_rolled_back, checker, checker_until) VALUES
	('1798374550.823817 5 16414', false, '7ef486a50571b028b62c9c22f631b547', '-infinity');
INSERT INTO schema_format (version) VALUES
	(2);
INSERT INTO voucher_history (id, voucher_id, at, what, actor, shop_id, changes) OVERRIDING SYSTEM VALUE VALUES
	(1, 1, '2026-12-27 12:29:18.189+00', 'created', 'admin', NULL, '{"draft": false, "price": 8000, "stock": 1000, "title": "100 off hotpot", "paused": false, "currency": "CNY", "unlisted": false, "starts_at": "2026-12-27T12:29:18.188Z", "face_value": 10000, "max_quantity": 1, "refund_unused": false, "pay_within_seconds": 900}'),
	(2, 1, '2026-12-27 12:29:18.894+00', 'deleted', 'admin', NULL, '{}'),
	(3, 17, '2026-12-27 12:29:18.923+00', 'created', 'admin', 'east', '{"draft": false, "price": 8000, "stock": 20, "title": "火锅 hotpot", "paused": false, "shop_id": "east", "currency": "CNY", "metadata": {"sku": 1}, "requires": {"tier": ["gold"]}, "unlisted": false, "starts_at": "2026-12-27T12:29:18.919Z", "campaign_id": "1", "external_id": "hotpot", "valid_until": "2999-01-01T00:00:00Z", "max_quantity": 3, "refund_unused": true}'),
	(4, 18, '2026-12-27 12:29:18.933+00', 'created', 'admin', 'east', '{"line": {"opens_at": null, "max_entries": 1000000, "late_entries": true}, "draft": false, "price": 8000, "stock": 1, "title": "Duck", "paused": false, "shop_id": "east", "currency": "CNY", "unlisted": false, "starts_at": "2999-01-01T00:00:00Z", "max_quantity": 1, "refund_unused": false}'),
	(5, 19, '2026-12-27 12:29:18.94+00', 'created', 'admin', 'east', '{"draft": true, "price": 8000, "stock": 1, "title": "Tea", "paused": false, "shop_id": "east", "currency": "CNY", "unlisted": false, "starts_at": "2026-12-27T12:29:18.939Z", "max_quantity": 1, "refund_unused": false}'),
	(6, 18, '2026-12-27 12:29:19.113+00', 'changed', 'admin', 'east', '{"starts_at": "2026-01-01T00:00:00Z"}');
SELECT setval('api_keys_id_seq', 1, true);
SELECT setval('campaigns_id_seq', 1, true);
SELECT setval('deliveries_id_seq', 1, false);
SELECT setval('event_batches_id_seq', 17, true);
SELECT setval('order_history_id_seq', 5, true);
SELECT setval('parked_messages_id_seq', 1, false);
SELECT setval('payments_serial_seq', 3, true);
SELECT setval('repairs_id_seq', 1, false);
SELECT setval('voucher_history_id_seq', 6, true);
SELECT setval('vouchers_id_seq', 19, true);
COMMIT;

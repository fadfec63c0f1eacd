-- Rows as pg_dump wrote them, for the schema of migrations 1 to 18, whose checksums are among them.
BEGIN;
SET LOCAL session_replication_role = replica;
TRUNCATE _sqlx_migrations, api_keys, blocks, campaign_limits, campaigns, checkouts, code_key, deliveries, draws, editions, entries, errands, event_batches, event_gaps, event_log, fences, gate_updates, jobs, journal, lines, order_history, orders, paces, parked_messages, payment_clock, payments, payouts, pruned_events, repairs, rollback_check, schema_format, shops, sign_outs, tallies, voucher_history, vouchers, webhook_cursors;
INSERT INTO _sqlx_migrations (version, description, installed_on, success, checksum, execution_time) VALUES
	(1, 'vouchers and orders', '2026-12-30 23:37:32.55522+00', true, '\xe4124399182897f45d9aa4dbef0fb78bd7b57760b354288d463b903ff1f940565ebba07878ecce87b90f10117333acbb', 27983018),
	(2, 'payments and events', '2026-12-30 23:37:32.593688+00', true, '\x7c1614f0b2eaa86e0a24767c6cc6316b9fb818b3b9ee3fc1638c5c9458103c69b9725c5e61656c475db678e757eec29f', 33752670),
	(3, 'rollbacks and webhook stops', '2026-12-30 23:37:32.632776+00', true, '\x2c196451ec611d1c4f9268f8ad9b5636363a8b26e7d7773af74da7d1562194cf634240ee060157e5412cc709533c57a5', 8342206),
	(4, 'buying rules', '2026-12-30 23:37:32.645393+00', true, '\xc50c50b4496040e52243b9454442638d902cb2b6faf7b957143dbcad39b3c745062b94869bd34af21e954a6d22dff6b6', 20626662),
	(5, 'lines', '2026-12-30 23:37:32.669821+00', true, '\x8be12e78959a7a3b140a25d52134b7985f2d52786d6514cb0c6d131bbd09470dd835804aa16c0441852602dcfb438487', 14555556),
	(6, 'shops tills and money', '2026-12-30 23:37:32.686289+00', true, '\x39916b747e99ea34c1911cf70eb658d689b9582c7cadeb269d34ea6a3dc326bec6b6935405527136d6d88786b6a7597f', 19822674),
	(7, 'history of format 1', '2026-12-30 23:37:32.708253+00', true, '\xa77c039b38f043d4ddce39284f9a616c2ce2eafe0f9d1f43f7cb790a648688a203b7b9ccabaca6835854f3a030eb9586', 8008965),
	(8, 'catalogue', '2026-12-30 23:37:32.720277+00', true, '\xd1d9f1dc9b2afde68e51d5ca7ad69191ae033573f19a3543780c94e3452f7c1a171b066248b16a623e11115016e1bc0f', 7579110),
	(9, 'indexes', '2026-12-30 23:37:32.729023+00', true, '\x84b2afc1ecc26655523d5a96b99e31e50afb2c3aec610e49cba7a7a33135bc799f7db7b465b641090c8fdd096585f119', 3925555),
	(10, 'drop old indexes', '2026-12-30 23:37:32.74024+00', true, '\xb55d83896e788bc87dffabe126aa22610d12faaf5cb7b6475f7757eb988ab6fc5371680c74e12925eb89c1ccc18f4cd9', 4188750),
	(11, 'one writer', '2026-12-30 23:37:32.745142+00', true, '\x36794476eb3768c84be4f317b0eed7d2ced050dbc5fe8bc7e2946fb8c1cb89b10eed9788824e5ac2e162d3bf3aaa1bd4', 24821220),
	(12, 'journal', '2026-12-30 23:37:32.770876+00', true, '\x6d417df9580ae96b04db2f8452dd423452f30035bf82ef6e0fc8442daa07136e1efec49370e5f0d935d7f4e1bf719c3c', 17460848),
	(13, 'safe defaults', '2026-12-30 23:37:32.792343+00', true, '\x185374c7a0b40ff497a183316c5d9513c2c05af51d07d2e6861659478be526d19e11046edd195dfaffe701c52dd78e30', 12290905),
	(14, 'tallies', '2026-12-30 23:37:32.807029+00', true, '\x7fe36f528aa127a55d994cc5e930fd10d89bfdf85139ddabeb1e03b97f16ff826741c0f9ad9bf671c9b4a8ba03af4472', 14240903),
	(15, 'replaced terms', '2026-12-30 23:37:32.82413+00', true, '\x4f6a845b03b39d5feb8142e1a002b3c74013cdb7b517ba914f2c697086dee004c77e7b6abd10069c48becd9b1a9260e4', 4409330),
	(16, 'checkout', '2026-12-30 23:37:32.83063+00', true, '\x3a8b9adb276290c84d521547f04768ff5e15aa7156ae194e46a0830a6e593da799f99863c003b6f21558b22be1fb004c', 18090523),
	(17, 'rounds persons and jobs', '2026-12-30 23:37:32.852211+00', true, '\xccd9eb337ead2fd53c2753d49f10dc349a09b23dae5eb44fc53af4606b800dffd75144e5a31a2e52eaa73e79f6a3f0d8', 12050154),
	(18, 'shops and payouts', '2026-12-30 23:37:32.866253+00', true, '\x03a9554382b4bbc47240e19306a109d8c5cd8e90335aaadc380adb9c31df4be5144f555bb872b7d21ab74aa742eb897f', 18259287);
INSERT INTO api_keys (id, name, scopes, shop_id, digest, created_at, last_used_at, revoked_at) OVERRIDING SYSTEM VALUE VALUES
	(1, 'till', '{redeem}', 'east', '\xa57fbf21d09b9e1ba8378d26a591884ecd9b7723d72566d092d89c7d06cc02f8', '2026-12-30 23:37:33.555+00', '2026-12-30 23:37:33.837+00', NULL);
INSERT INTO blocks (user_hash, is_blocked, changed) VALUES
	('\xc0a497761b175379ed63397cc9805465', true, 1798673854727918);
INSERT INTO campaigns (id, name, shop_id, max_units_per_user, paused, version, generation, unique_claim) OVERRIDING SYSTEM VALUE VALUES
	(1, 'New Year', NULL, 3, false, 1, 1, NULL);
INSERT INTO campaign_limits (campaign_id, version, max_units) VALUES
	(1, 1, 3);
INSERT INTO checkouts (order_id, provider, opened_at, state, return_url, is_mobile, patience_seconds, holds_until, page, is_cancelled, cancelled_by, refusal, cancelled_for) VALUES
	(264175108566166529, 'stripe', '2026-12-30 23:37:34.093+00', 'open', 'http://127.0.0.1:9500/demo', false, 600, NULL, '{"id": "cs_test_06387676306944075351", "url": "http://127.0.0.1:9500/pretend/stripe/pay/cs_test_06387676306944075351", "payable_until": null}', false, NULL, NULL, NULL);
INSERT INTO code_key (key) VALUES
	('\x4f5dadb32b4445098ef511b6be988fe9adbd149f12314205ba499f785610f825');
INSERT INTO vouchers (id, title, description, shop_id, price, face_value, currency, stock, starts_at, ends_at, pay_within_seconds, paused, version, generation, needs_rebuild, archived, idempotency_key, request, created_at, max_quantity, campaign_id, requires, edition, line, valid_from, valid_until, valid_for_days, refund_unused, draft, unlisted, image_url, metadata, external_id, place, refundable, rounds, unique_claim, max_lapses, branch_ids, usable, unusable_dates, payout_per_unit) OVERRIDING SYSTEM VALUE VALUES
	(17, 'Hotpot', NULL, 'hotpot', 8000, NULL, 'CNY', 15, '2026-01-01 00:00:00+00', '2099-01-02 00:00:00+00', NULL, false, 1, 1, false, false, 'a', '{"price": 8000, "title": "Hotpot", "rounds": [{"stock": 10, "ends_at": "2098-01-01T00:00:00Z", "starts_at": "2026-01-01T00:00:00Z"}, {"stock": 5, "ends_at": "2099-01-02T00:00:00Z", "starts_at": "2099-01-01T00:00:00Z"}], "shop_id": "hotpot", "currency": "CNY", "branch_ids": ["east"], "max_lapses": 1, "campaign_id": "1", "max_quantity": 3, "unique_claim": "phone_number", "pay_within_seconds": null}', '2026-12-30 23:37:33.664+00', 3, 1, NULL, 0, NULL, NULL, NULL, NULL, false, false, false, NULL, NULL, NULL, NULL, false, '[{"stock": 10, "ends_at": "2098-01-01T00:00:00Z", "starts_at": "2026-01-01T00:00:00Z"}, {"stock": 5, "ends_at": "2099-01-02T00:00:00Z", "starts_at": "2099-01-01T00:00:00Z"}]', 'phone_number', 1, '["east"]', NULL, NULL, NULL),
	(18, 'Duck', NULL, NULL, 800, NULL, 'CNY', 5, '2026-12-30 23:37:33.686+00', '2026-12-30 23:37:34.33+00', 900, false, 2, 1, false, false, 'b', '{"price": 800, "stock": 5, "title": "Duck", "currency": "CNY"}', '2026-12-30 23:37:33.689+00', 1, NULL, NULL, 0, NULL, NULL, NULL, NULL, false, false, false, NULL, NULL, NULL, NULL, false, NULL, NULL, 3, NULL, NULL, NULL, NULL);
INSERT INTO editions (voucher_id, edition, since, title, shop_id, face_value, campaign_id, max_quantity, valid_from, valid_until, valid_for_days, refund_unused, refundable, branch_ids, usable, unusable_dates, payout_per_unit) VALUES
	(17, 0, '2026-12-30 23:37:33.664+00', 'Hotpot', 'hotpot', NULL, 1, 3, NULL, NULL, NULL, false, false, '["east"]', NULL, NULL, NULL),
	(18, 0, '2026-12-30 23:37:33.689+00', 'Duck', NULL, NULL, NULL, 1, NULL, NULL, NULL, false, false, NULL, NULL, NULL, NULL);
INSERT INTO errands (order_id, provider, urgency, due_at, taken_until, failures, failing_since, version) VALUES
	(264175108566166529, 'stripe', 3, '2026-12-30 23:37:40.285606+00', '-infinity', 0, NULL, 0);
INSERT INTO event_batches (id, type, subjects, happened_at, first_event, last_event, shop_id) OVERRIDING SYSTEM VALUE VALUES
	(1, 'voucher.created', '{1}', '2026-12-30 23:37:33.221+00', NULL, NULL, NULL),
	(2, 'voucher.deleted', '{2}', '2026-12-30 23:37:33.587+00', NULL, NULL, NULL),
	(3, 'voucher.created', '{3}', '2026-12-30 23:37:33.664+00', NULL, NULL, 'hotpot'),
	(4, 'voucher.created', '{4}', '2026-12-30 23:37:33.689+00', NULL, NULL, NULL),
	(5, 'order.unpaid', '{264175107408869377}', '2026-12-30 23:37:33.755+00', NULL, NULL, 'hotpot'),
	(6, 'order.paid', '{264175107408869377}', '2026-12-30 23:37:33.81+00', NULL, NULL, 'hotpot'),
	(7, 'redemption.made', '{2}', '2026-12-30 23:37:33.843+00', NULL, NULL, 'east'),
	(8, 'order.changed', '{264175107408869377}', '2026-12-30 23:37:33.875+00', NULL, NULL, 'hotpot'),
	(9, 'order.unpaid', '{264175108121312257}', '2026-12-30 23:37:33.92+00', NULL, NULL, 'hotpot'),
	(10, 'order.cancelled', '{264175108121312257}', '2026-12-30 23:37:33.981+00', NULL, NULL, 'hotpot'),
	(11, 'order.unpaid', '{264175108566166529}', '2026-12-30 23:37:34.033+00', NULL, NULL, 'hotpot'),
	(12, 'order.unpaid', '{264175109488393218}', '2026-12-30 23:37:34.249+00', NULL, NULL, NULL),
	(13, 'order.paid', '{264175109488393218}', '2026-12-30 23:37:34.292+00', NULL, NULL, NULL),
	(14, 'voucher.changed', '{5}', '2026-12-30 23:37:34.334+00', NULL, NULL, NULL),
	(15, 'payment.refund_due', '{2}', '2026-12-30 23:37:34.651+00', NULL, NULL, NULL),
	(16, 'order.refunded', '{264175109488393218}', '2026-12-30 23:37:34.651+00', NULL, NULL, NULL);
INSERT INTO event_log (last_event, last_pruned) VALUES
	(0, 0);
INSERT INTO fences (shard, token) VALUES
	(0, 0),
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
	(2, 1),
	(1, 3);
INSERT INTO jobs (id, action, voucher_id, campaign_id, reason, valid_until, actor, shop_id, voucher_ids, order_ids, through, impact, is_counted, done, taken_until, created_at, finished_at) OVERRIDING SYSTEM VALUE VALUES
	(1, 'call_off', 18, NULL, 'The price was wrong', NULL, 'admin', NULL, '{18}', '{}', 257983505870848, '{"money": [{"paid": 800, "unpaid": 0, "currency": "CNY"}], "units": 1, "orders": 1}', true, 1, '2026-12-30 23:37:39.68+00', '2026-12-30 23:37:34.365+00', '2026-12-30 23:37:34.693+00');
INSERT INTO journal (deployment, epoch, mark) VALUES
	('6d422cd108f34469', 62984252994000, 1798673854778000);
INSERT INTO order_history (id, order_id, at, units, amount, spent, version, status, what, shop_id, currency, actor, reference, undoes, reason, request_key, commission, subsidy) OVERRIDING SYSTEM VALUE VALUES
	(3, 264175107408869377, '2026-12-30 23:37:33.875+00', 0, 0, 1, 4, 'paid', 'reissued', 'hotpot', 'CNY', 'admin', NULL, NULL, 'It leaked', 'c', 0, 0),
	(4, 264175108121312257, '2026-12-30 23:37:33.981+00', 0, 0, 0, 2, 'cancelled', 'cancelled', 'hotpot', 'CNY', NULL, NULL, NULL, NULL, NULL, 0, 0),
	(5, 264175109488393218, '2026-12-30 23:37:34.292+00', 1, 800, 0, 2, 'paid', 'paid', NULL, 'CNY', 'admin', 'pay-cy', NULL, NULL, NULL, 0, 0),
	(6, 264175109488393218, '2026-12-30 23:37:34.651+00', 1, 800, 0, 3, 'refunded', 'refunded', NULL, 'CNY', 'admin', 'pay-cy', NULL, 'The price was wrong', NULL, 0, 0),
	(1, 264175107408869377, '2026-12-27 23:37:33.81+00', 3, 24000, 0, 2, 'paid', 'paid', 'hotpot', 'CNY', 'admin', 'pay-ann', NULL, NULL, NULL, 0, 0),
	(2, 264175107408869377, '2026-12-27 23:37:33.843+00', 1, 8000, 1, 3, 'paid', 'redeemed', 'east', 'CNY', 'till', 'receipt-1', NULL, NULL, NULL, 400, 0);
INSERT INTO orders (id, voucher_id, generation, seq, price, created_at, updated_at, pay_by, paid_at, redeemed_at, version, user_id, status, currency, payment_id, redemption_code, quantity, returned, edition, campaign_version, spent, redeemed_by, refund_at, provider, person, has_lapsed, reissues, extended_until, goodwill_quantity) VALUES
	(264175107408869377, 17, 1, 1, 8000, '2026-12-30 23:37:33.742+00', '2026-12-30 23:37:33.875+00', NULL, '2026-12-30 23:37:33.81+00', '2026-12-30 23:37:33.843+00', 4, 'ann', 'paid', 'CNY', 'pay-ann', 'DGYYTSGSXYMGMBR7', 3, 0, 0, 1, 1, 'till', NULL, NULL, '\x746a8e3c3d8235233f6afccb6e556565', false, 1, NULL, 0),
	(264175108121312257, 17, 1, 2, 8000, '2026-12-30 23:37:33.912+00', '2026-12-30 23:37:33.981+00', NULL, NULL, NULL, 2, 'bob', 'cancelled', 'CNY', NULL, NULL, 1, 0, 0, 1, 0, NULL, NULL, NULL, '\xbc58355012b36a4c90053e501b7f1436', true, 0, NULL, 0),
	(264175108566166529, 17, 1, 3, 8000, '2026-12-30 23:37:34.018+00', '2026-12-30 23:37:34.033+00', NULL, NULL, NULL, 1, 'dee', 'unpaid', 'CNY', NULL, NULL, 1, 0, 0, 1, 0, NULL, NULL, NULL, '\xe45cef3f5bfd7e807f2a907e09f624b2', false, 0, NULL, 0),
	(264175109488393218, 18, 1, 1, 800, '2026-12-30 23:37:34.238+00', '2026-12-30 23:37:34.651+00', '2026-12-30 23:52:34.249+00', '2026-12-30 23:37:34.292+00', NULL, 3, 'cy', 'refunded', 'CNY', 'pay-cy', '0X4EEH3QPKGNMZ0D', 1, 1, 0, NULL, 0, NULL, NULL, NULL, NULL, false, 0, NULL, 0);
INSERT INTO paces (provider, next_at, answered_at) VALUES
	('stripe', '2026-12-30 23:37:37.328095+00', '2026-12-30 23:37:37.277986+00');
INSERT INTO payment_clock (ran_until) VALUES
	('2026-12-30 23:37:42.448+00');
INSERT INTO payments (id, serial, order_id, amount, currency, status, reason, created_at, updated_at, reported_for, was_applied, refund_of, shop_id, id_owner, provider, refund_error, refund_attempt, returned) OVERRIDING SYSTEM VALUE VALUES
	('pay-ann', 1, 264175107408869377, 24000, 'CNY', 'applied', NULL, '2026-12-30 23:37:33.81+00', '2026-12-30 23:37:33.81+00', NULL, false, NULL, 'hotpot', '', NULL, NULL, 0, 0),
	('pay-cy', 2, 264175109488393218, 800, 'CNY', 'refund_due', 'refund', '2026-12-30 23:37:34.292+00', '2026-12-30 23:37:34.651+00', NULL, true, NULL, NULL, '', NULL, NULL, 0, 0);
INSERT INTO payouts (id, shop_id, currency, through, time_zone, since, until, redeemed_units, redeemed, commission, subsidy, owed, carried_in, amount, carried_over, reference, actor, created_at) OVERRIDING SYSTEM VALUE VALUES
	(1, 'east', 'CNY', '2026-12-29', 'Asia/Shanghai', NULL, '2026-12-29 16:00:00+00', 1, 8000, 400, 0, 7600, 0, 7600, 0, 'transfer 1', 'admin', '2026-12-30 23:37:34.769+00');
INSERT INTO pruned_events (family, shop_id, last_event) VALUES
	('order', '', 0),
	('payment', '', 0);
INSERT INTO rollback_check (compared_life, was_rolled_back, checker, checker_until, gap_after, gap_before, is_gap_accepted, has_had_gap) VALUES
	('1798673845.967158 5 16414', false, 'fc9470713cbecb3ae0ee1984731dc710', '-infinity', NULL, NULL, false, false);
INSERT INTO schema_format (version) VALUES
	(3);
INSERT INTO shops (id, name, parent_id, time_zone, commission_bps, version) VALUES
	('hotpot', '火锅 House', NULL, 'Asia/Shanghai', 500, 1),
	('east', 'east', 'hotpot', NULL, NULL, 1);
INSERT INTO tallies (id, on_offer, taken, stored_seq, units_sold) VALUES
	(17, 15, 4, 3, 5),
	(18, 5, 0, 1, 1);
INSERT INTO voucher_history (id, voucher_id, at, what, actor, shop_id, changes, version, replaced) OVERRIDING SYSTEM VALUE VALUES
	(1, 1, '2026-12-30 23:37:33.221+00', 'created', 'admin', NULL, '{"draft": false, "price": 8000, "stock": 1000, "title": "100 off hotpot", "paused": false, "currency": "CNY", "unlisted": false, "starts_at": "2026-12-30T23:37:33.203Z", "face_value": 10000, "max_lapses": 3, "refundable": false, "max_quantity": 1, "refund_unused": false, "pay_within_seconds": 900}', 1, NULL),
	(2, 1, '2026-12-30 23:37:33.587+00', 'deleted', 'admin', NULL, '{}', 2, '{}'),
	(3, 17, '2026-12-30 23:37:33.664+00', 'created', 'admin', 'hotpot', '{"draft": false, "price": 8000, "stock": 15, "title": "Hotpot", "paused": false, "rounds": [{"stock": 10, "ends_at": "2098-01-01T00:00:00Z", "starts_at": "2026-01-01T00:00:00Z"}, {"stock": 5, "ends_at": "2099-01-02T00:00:00Z", "starts_at": "2099-01-01T00:00:00Z"}], "ends_at": "2099-01-02T00:00:00Z", "shop_id": "hotpot", "currency": "CNY", "unlisted": false, "starts_at": "2026-01-01T00:00:00Z", "branch_ids": ["east"], "max_lapses": 1, "refundable": false, "campaign_id": "1", "max_quantity": 3, "unique_claim": "phone_number", "refund_unused": false}', 1, NULL),
	(4, 18, '2026-12-30 23:37:33.689+00', 'created', 'admin', NULL, '{"draft": false, "price": 800, "stock": 5, "title": "Duck", "paused": false, "currency": "CNY", "unlisted": false, "starts_at": "2026-12-30T23:37:33.686Z", "max_lapses": 3, "refundable": false, "max_quantity": 1, "refund_unused": false, "pay_within_seconds": 900}', 1, NULL),
	(5, 18, '2026-12-30 23:37:34.334+00', 'changed', 'admin', NULL, '{"ends_at": "2026-12-30T23:37:34.330Z"}', 2, '{"ends_at": null}');
SELECT setval('api_keys_id_seq', 1, true);
SELECT setval('campaigns_id_seq', 1, true);
SELECT setval('deliveries_id_seq', 1, false);
SELECT setval('event_batches_id_seq', 16, true);
SELECT setval('gate_updates_id_seq', 62984252994033, true);
SELECT setval('jobs_id_seq', 1, true);
SELECT setval('order_history_id_seq', 6, true);
SELECT setval('parked_messages_id_seq', 1, false);
SELECT setval('payments_serial_seq', 2, true);
SELECT setval('payouts_id_seq', 1, true);
SELECT setval('repairs_id_seq', 1, false);
SELECT setval('voucher_history_id_seq', 5, true);
SELECT setval('vouchers_id_seq', 18, true);
COMMIT;

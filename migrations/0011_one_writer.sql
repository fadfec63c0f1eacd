-- In a publication, a table with no primary key would refuse updates, those below included.
ALTER TABLE code_key REPLICA IDENTITY FULL;
ALTER TABLE event_log REPLICA IDENTITY FULL;
ALTER TABLE order_history REPLICA IDENTITY FULL;
ALTER TABLE rollback_check REPLICA IDENTITY FULL;
ALTER TABLE schema_format REPLICA IDENTITY FULL;

-- Format 3. No instance of an older one is running.

-- The program writes history and events now. What is left of the triggers guards the promises.
DROP FUNCTION log_new_orders, log_moved_orders, log_refund_due, log_redemptions, log_voucher_changes,
    log_draw, log_served_entries CASCADE;
DROP FUNCTION shop_of;
DROP PROCEDURE lock_together;

-- What Redis has yet to learn. `body` is the update, and the other columns are for finding it.
CREATE TABLE gate_updates (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind       text NOT NULL,
    voucher_id bigint,
    -- That go back on sale.
    units      bigint NOT NULL,
    body       jsonb NOT NULL
);

CREATE INDEX updates_by_voucher ON gate_updates (voucher_id) WHERE voucher_id IS NOT NULL;

INSERT INTO gate_updates (kind, voucher_id, units, body)
SELECT 'give_back', vouchers.id, units, jsonb_build_object(
    'kind', 'give_back', 'shard', vouchers.id % 16, 'gate', vouchers.id::text, 'campaign', 'c' || campaign_id,
    'orders', jsonb_build_array(jsonb_build_object(
        'user', releases.user_id, 'tick', (order_id >> 10)::text, 'units', units, 'keeps', quantity - units
    ))
)
FROM releases JOIN orders ON orders.id = order_id JOIN vouchers ON vouchers.id = releases.voucher_id
ORDER BY order_id;

DROP TABLE releases;

ALTER TABLE vouchers RENAME extra_sold TO units_sold;
UPDATE vouchers SET units_sold = units_sold + stored_seq WHERE stored_seq > 0;
ALTER TABLE vouchers DROP opening_until;

-- Format 1 and the repairs of format 2 left these two to follow from the status.
UPDATE orders SET spent = quantity - returned WHERE status = 'redeemed' AND spent <> quantity - returned;
UPDATE orders SET spent = 0, returned = quantity WHERE status = 'refunded' AND returned <> quantity;
-- The history has each redemption's id.
ALTER TABLE orders DROP redemption_id;

-- Format 1 gave a payment no shop, and left that of a refunded order `applied`.
UPDATE payments SET shop_id = editions.shop_id FROM orders JOIN editions USING (voucher_id, edition)
WHERE orders.id = order_id AND payments.shop_id IS DISTINCT FROM editions.shop_id;

UPDATE payments SET status = 'refunded', reason = 'refund', was_applied = true
WHERE status = 'applied' AND order_id IN (
    SELECT id FROM orders WHERE status = 'refunded' EXCEPT SELECT order_id FROM repairs WHERE kind = 'ended_order'
);

-- Format 2 reads this column as it connects, so an instance that was cut off cannot come back.
ALTER TABLE rollback_check RENAME checked_life TO compared_life;

UPDATE schema_format SET version = 3;

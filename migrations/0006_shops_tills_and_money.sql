CALL lock_together('orders, vouchers, payments, editions');

CREATE TABLE api_keys (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name         text NOT NULL,
    scopes       text[] NOT NULL,
    shop_id      text,
    digest       bytea NOT NULL UNIQUE,
    created_at   timestamptz(3) NOT NULL DEFAULT now(),
    last_used_at timestamptz(3),
    revoked_at   timestamptz(3)
);

-- Console sign-ins that were ended early, until they would have run out.
CREATE TABLE sign_outs (
    digest bytea PRIMARY KEY,
    until  timestamptz(3) NOT NULL
);

ALTER TABLE vouchers
    ADD valid_from     timestamptz(3),
    ADD valid_until    timestamptz(3),
    ADD valid_for_days bigint,
    ADD refund_unused  boolean NOT NULL DEFAULT false;

ALTER TABLE editions
    ADD valid_from     timestamptz(3),
    ADD valid_until    timestamptz(3),
    ADD valid_for_days bigint,
    ADD refund_unused  boolean NOT NULL DEFAULT false;

-- When the code of an order stops working.
CREATE FUNCTION expiry(valid_from timestamptz, valid_until timestamptz, days bigint, paid_at timestamptz)
    RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
    RETURN least(valid_until, greatest(paid_at, valid_from) + days * interval '24 hours');

CREATE INDEX editions_by_shop ON editions (shop_id) WHERE shop_id IS NOT NULL;

-- `spent` and `returned` count units that were redeemed and refunded. Format 1 leaves them at 0, so the
-- statuses `redeemed` and `refunded` overrule them.
ALTER TABLE orders
    ADD spent       bigint NOT NULL DEFAULT 0,
    ADD redeemed_by text,
    ADD refund_at   timestamptz(3),
    ADD CONSTRAINT each_unit_goes_one_way CHECK (spent >= 0 AND returned >= 0 AND spent + returned <= quantity) NOT VALID;

CREATE OR REPLACE FUNCTION refuse_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (OLD.status, NEW.status) = ('redeemed', 'paid') AND OLD.returned = 0
        OR (OLD.status, NEW.status) = ('unpaid', 'refunded') AND (SELECT was_rolled_back FROM rollback_check) THEN
        RETURN NEW;
    END IF;
    RAISE check_violation USING MESSAGE = format('an order cannot go from %s to %s', OLD.status, NEW.status);
END $$;

CREATE OR REPLACE FUNCTION count_changed_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_taken(voucher_id, units)
    FROM (
        SELECT voucher_id, sum(units)::bigint AS units
        FROM (
            SELECT voucher_id, quantity - returned AS units FROM new_rows WHERE is_live(status)
            UNION ALL
            SELECT voucher_id, returned - quantity FROM old_rows WHERE is_live(status)
        ) AS live
        GROUP BY voucher_id HAVING sum(units) <> 0 ORDER BY voucher_id
    ) AS per_voucher;
    RETURN NULL;
END $$;

-- `was_applied` is set when a payment stops being `applied`. The refund of part of one is a row of its own.
ALTER TABLE payments
    ADD was_applied boolean NOT NULL DEFAULT false,
    ADD refund_of   text,
    ADD shop_id     text;

CREATE INDEX refunds_due_by_order ON payments (order_id) WHERE status = 'refund_due';
CREATE INDEX payments_by_shop ON payments (shop_id, serial) WHERE shop_id IS NOT NULL;

-- All that happens to an order after its win. Rows are only ever added, and settlements are their sums.
CREATE TABLE order_history (
    id        bigint GENERATED ALWAYS AS IDENTITY,
    order_id  bigint NOT NULL,
    at        timestamptz(3) NOT NULL DEFAULT now(),
    units     bigint NOT NULL,
    amount    bigint NOT NULL,
    -- The order afterwards.
    spent     bigint NOT NULL,
    version   integer NOT NULL,
    status    text NOT NULL,
    what      text NOT NULL,
    shop_id   text,
    currency  text,
    -- The key's name, and the payment's or redemption's id.
    actor     text,
    reference text,
    undoes    bigint
);

CREATE INDEX history_by_order ON order_history (order_id, version);
CREATE INDEX history_by_time ON order_history (at);
CREATE UNIQUE INDEX history_of_tills ON order_history (id) WHERE what IN ('redeemed', 'undone');
CREATE UNIQUE INDEX undone_once ON order_history (undoes) WHERE undoes IS NOT NULL;

-- It has no foreign key, since it outlives a voucher that is deleted.
CREATE TABLE voucher_history (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    voucher_id bigint NOT NULL,
    at         timestamptz(3) NOT NULL DEFAULT now(),
    what       text NOT NULL,
    actor      text,
    shop_id    text,
    changes    jsonb NOT NULL
);

CREATE INDEX history_by_voucher ON voucher_history (voucher_id, id);

INSERT INTO voucher_history (voucher_id, at, what, shop_id, changes)
SELECT id, created_at, 'created', shop_id, '{}' FROM vouchers ORDER BY id;

CREATE FUNCTION shop_of(voucher bigint, won_under bigint) RETURNS text LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT shop_id FROM editions WHERE voucher_id = voucher AND edition = won_under);
END $$;

CREATE OR REPLACE FUNCTION log_new_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH sold AS MATERIALIZED (
        SELECT status, shop_id, ids
        FROM (SELECT status, voucher_id, edition, array_agg(id) AS ids FROM new_rows GROUP BY 1, 2, 3) AS won,
            LATERAL (SELECT shop_id FROM editions WHERE (voucher_id, edition) = (won.voucher_id, won.edition) LIMIT 1) AS kept
    ), free AS (
        INSERT INTO order_history (order_id, units, amount, spent, version, status, what, shop_id, currency)
        SELECT id, quantity, price * quantity, 0, version, status, status, shop_of(voucher_id, edition), currency
        FROM new_rows WHERE status = 'paid'
    )
    INSERT INTO event_batches (type, shop_id, subjects)
    SELECT 'order.' || status, shop_id, array_agg(id ORDER BY id) FROM sold, unnest(ids) AS id GROUP BY status, shop_id;
    RETURN NULL;
END $$;

-- The event, the returned units and the history commit with the change itself, or not at all. A writer that
-- knows more has written the history already; the others are the timer, a repair, and format 1.
CREATE OR REPLACE FUNCTION log_moved_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH moved AS MATERIALIZED (
        -- A join of the two would be planned for a row or two, and take seconds over thousands.
        SELECT *, (SELECT shop_id FROM editions WHERE (voucher_id, edition) = (compared.voucher_id, compared.edition))
        FROM (
            SELECT *, status <> lag(status) OVER (PARTITION BY id ORDER BY is_new) AS has_moved
            FROM (SELECT false AS is_new, * FROM old_rows UNION ALL SELECT true, * FROM new_rows) AS versions
        ) AS compared
        WHERE has_moved
    ), given_back AS (
        INSERT INTO releases
        SELECT id, voucher_id, user_id, CASE WHEN is_live(status) THEN returned ELSE quantity END
        FROM moved WHERE NOT is_live(status) OR returned > 0
    ), noted AS (
        INSERT INTO order_history (order_id, units, amount, spent, version, status, what, shop_id, currency, reference)
        SELECT id, units, price * units, CASE status WHEN 'redeemed' THEN quantity ELSE spent END, version, status, status,
            shop_id, currency, CASE status WHEN 'paid' THEN payment_id WHEN 'redeemed' THEN redemption_id END
        FROM moved, LATERAL (SELECT CASE WHEN paid_at IS NULL THEN 0 ELSE quantity - spent END AS units) AS unspent
        WHERE (SELECT true FROM order_history WHERE (order_id, version) = (moved.id, moved.version) LIMIT 1) IS NULL
    )
    INSERT INTO event_batches (type, shop_id, subjects)
    SELECT 'order.' || status, shop_id, array_agg(id ORDER BY id) FROM moved GROUP BY status, shop_id;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION log_refund_due() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO event_batches (type, shop_id, subjects) VALUES ('payment.refund_due', NEW.shop_id, ARRAY[NEW.serial]);
    RETURN NULL;
END $$;

CREATE TRIGGER log_refund_now_due AFTER UPDATE ON payments
    FOR EACH ROW WHEN (OLD.status = 'applied' AND NEW.status = 'refund_due') EXECUTE FUNCTION log_refund_due();

CREATE FUNCTION log_redemptions() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- What is filled in about the past is no news. Format 1 takes any event that is no order's for a refund due.
    INSERT INTO event_batches (type, shop_id, subjects)
    SELECT CASE what WHEN 'undone' THEN 'redemption.undone' ELSE 'redemption.made' END, shop_id, array_agg(id ORDER BY id)
    FROM new_rows WHERE what IN ('redeemed', 'undone') AND at = now()::timestamptz(3)
        AND (SELECT version >= 2 FROM schema_format)
    GROUP BY what, shop_id;
    RETURN NULL;
END $$;

CREATE TRIGGER log_redemptions AFTER INSERT ON order_history
    REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION log_redemptions();

CREATE FUNCTION log_voucher_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO event_batches (type, shop_id, subjects)
    SELECT 'voucher.' || what, shop_id, array_agg(id ORDER BY id) FROM new_rows
    WHERE (SELECT version >= 2 FROM schema_format) GROUP BY what, shop_id;
    RETURN NULL;
END $$;

CREATE TRIGGER log_voucher_changes AFTER INSERT ON voucher_history
    REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION log_voucher_changes();

-- The state machine of `domain::OrderStatus`, so that any race has one outcome.
CREATE FUNCTION refuse_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format('an order cannot go from %s to %s', OLD.status, NEW.status);
END $$;

CREATE TRIGGER refuse_move BEFORE UPDATE ON orders FOR EACH ROW
    WHEN (OLD.status <> NEW.status AND (OLD.status, NEW.status) NOT IN (
        ('unpaid', 'paid'), ('unpaid', 'cancelled'), ('unpaid', 'expired'),
        ('paid', 'redeemed'), ('paid', 'refunded')
    ))
    EXECUTE FUNCTION refuse_move();

-- For the operators' filters. Neither costs a new order more than a comparison.
CREATE INDEX orders_by_change ON orders USING brin (updated_at) WITH (autosummarize = on);
CREATE INDEX orders_by_ending ON orders (status, id) WHERE status NOT IN ('unpaid', 'paid');

CREATE TABLE payments (
    id         text PRIMARY KEY,
    serial     bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    order_id   bigint NOT NULL REFERENCES orders,
    amount     bigint NOT NULL,
    currency   text,
    status     text NOT NULL CHECK (status IN ('applied', 'refund_due', 'refunded')),
    reason     text,
    created_at timestamptz(3) NOT NULL DEFAULT now(),
    updated_at timestamptz(3) NOT NULL DEFAULT now()
);

CREATE UNIQUE INDEX one_applied_payment_each ON payments (order_id) WHERE status = 'applied';
CREATE INDEX payments_by_status ON payments (status, serial);

-- A row holds all the events of one kind that one statement caused, so that a batch of orders
-- costs one more row. Subjects are orders' ids, or payments' serials.
--
-- Events get their ids only after they are committed, from `number_events`. Ids taken by the
-- writers would become visible out of order, and a reader would skip some.
CREATE TABLE event_batches (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    type        text NOT NULL,
    subjects    bigint[] NOT NULL,
    happened_at timestamptz(3) NOT NULL DEFAULT now(),
    first_event bigint,
    last_event  bigint UNIQUE
);

CREATE INDEX event_batches_to_number ON event_batches (id) WHERE last_event IS NULL;

CREATE TABLE event_log (
    last_event  bigint NOT NULL,
    last_pruned bigint NOT NULL
);

INSERT INTO event_log VALUES (0, 0);

-- Returns how many batches it numbered.
CREATE FUNCTION number_events() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    head    bigint;
    batches bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM event_batches WHERE last_event IS NULL) THEN
        RETURN 0;
    END IF;
    SELECT last_event INTO head FROM event_log FOR UPDATE;
    WITH waiting AS (
        SELECT id, cardinality(subjects) AS size FROM event_batches
        WHERE last_event IS NULL ORDER BY id LIMIT 5000
    ), numbered AS (
        UPDATE event_batches SET first_event = upto - size + 1, last_event = upto
        FROM (SELECT id, size, head + sum(size) OVER (ORDER BY id) AS upto FROM waiting) AS counted
        WHERE event_batches.id = counted.id
        RETURNING last_event
    )
    SELECT coalesce(max(last_event), head), count(*) INTO head, batches FROM numbered;
    UPDATE event_log SET last_event = head;
    RETURN batches;
END $$;

CREATE FUNCTION log_new_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO event_batches (type, subjects)
    SELECT 'order.' || status, array_agg(id) FROM new_rows GROUP BY status;
    RETURN NULL;
END $$;

CREATE TRIGGER log_new_orders AFTER INSERT ON orders
    REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION log_new_orders();

-- The event and the returned unit commit with the change itself, or not at all.
CREATE FUNCTION log_moved_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH moved AS (
        SELECT id, voucher_id, user_id, status FROM new_rows
        EXCEPT
        SELECT id, voucher_id, user_id, status FROM old_rows
    ), returned AS (
        INSERT INTO releases SELECT id, voucher_id, user_id FROM moved WHERE NOT is_live(status)
    )
    INSERT INTO event_batches (type, subjects)
    SELECT 'order.' || status, array_agg(id ORDER BY id) FROM moved GROUP BY status;
    RETURN NULL;
END $$;

CREATE TRIGGER log_moved_orders AFTER UPDATE ON orders
    REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION log_moved_orders();

CREATE FUNCTION log_refund_due() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO event_batches (type, subjects) VALUES ('payment.refund_due', ARRAY[NEW.serial]);
    RETURN NULL;
END $$;

CREATE TRIGGER log_refund_due AFTER INSERT ON payments
    FOR EACH ROW WHEN (NEW.status = 'refund_due') EXECUTE FUNCTION log_refund_due();

-- How far each endpoint's deliveries have been made out.
CREATE TABLE webhook_cursors (
    endpoint   text PRIMARY KEY,
    last_event bigint NOT NULL,
    seen_at    timestamptz(3) NOT NULL DEFAULT now()
);

CREATE TABLE deliveries (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    endpoint        text NOT NULL,
    event_id        bigint NOT NULL,
    event_type      text NOT NULL,
    body            text NOT NULL,
    status          text NOT NULL DEFAULT 'pending' CHECK (status IN ('pending', 'delivered', 'failed')),
    attempts        integer NOT NULL DEFAULT 0,
    next_attempt_at timestamptz(3) DEFAULT now(),
    last_error      text,
    updated_at      timestamptz(3) NOT NULL DEFAULT now()
);

CREATE INDEX deliveries_due ON deliveries (endpoint, next_attempt_at) WHERE status = 'pending';
CREATE INDEX deliveries_by_status ON deliveries (status, id);
CREATE INDEX deliveries_finished ON deliveries (updated_at) WHERE status <> 'pending';

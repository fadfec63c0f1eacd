-- Differs after a restart, on a promoted standby, and in a restored dump: whenever committed work
-- may have gone missing.
CREATE FUNCTION postgres_life() RETURNS text LANGUAGE sql STABLE
    RETURN concat_ws(
        ' ', extract(epoch FROM pg_postmaster_start_time()),
        (SELECT oid FROM pg_database WHERE datname = current_database()), 'orders'::regclass::oid
    );

-- Instances use the database only in a life in which one of them has compared it with Redis.
CREATE TABLE rollback_check (
    checked_life    text,
    -- Kept until the check is over, since repairing removes the evidence.
    was_rolled_back boolean NOT NULL DEFAULT false,
    checker         text,
    checker_until   timestamptz(3) NOT NULL DEFAULT '-infinity'
);

INSERT INTO rollback_check DEFAULT VALUES;

-- What was put back after a rollback, for an operator to look at.
CREATE TABLE repairs (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind        text NOT NULL CHECK (
        kind IN ('ended_order', 'restored_order', 'unpaid_order', 'restored_voucher')
    ),
    voucher_id  bigint NOT NULL,
    order_id    bigint,
    made_at     timestamptz(3) NOT NULL DEFAULT now(),
    resolved_at timestamptz(3)
);

CREATE INDEX repairs_unresolved ON repairs (id) WHERE resolved_at IS NULL;

-- Event ids that were skipped, because a history that was lost may have used them.
CREATE TABLE event_gaps (
    after   bigint NOT NULL,
    through bigint PRIMARY KEY
);

-- A code follows from its order and this secret, so that a payment that was lost and is reported
-- again gives the code that the buyer already has.
CREATE TABLE code_key (key bytea NOT NULL);

INSERT INTO code_key VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

-- 80 bits of the hash, in Crockford's base 32: two of base 64's letters fall on each.
CREATE FUNCTION redemption_code(key bytea, order_id bigint) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN translate(
        left(encode(sha256(key || int8send(order_id)), 'base64'), 16),
        'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/',
        '0123456789ABCDEFGHJKMNPQRSTVWXYZ0123456789ABCDEFGHJKMNPQRSTVWXYZ'
    );

-- An order that was paid and refunded in a history that was lost is unpaid, until its repair.
CREATE OR REPLACE FUNCTION refuse_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (OLD.status, NEW.status) = ('unpaid', 'refunded') AND (SELECT was_rolled_back FROM rollback_check) THEN
        RETURN NEW;
    END IF;
    RAISE check_violation USING MESSAGE = format('an order cannot go from %s to %s', OLD.status, NEW.status);
END $$;

-- An endpoint stops when it answers 410, and waits when it answers with Retry-After.
ALTER TABLE webhook_cursors ADD stopped_at timestamptz(3), ADD waits_until timestamptz(3);

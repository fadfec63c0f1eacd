CREATE TABLE vouchers (
    id                 bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    title              text NOT NULL,
    description        text,
    shop_id            text,
    price              bigint NOT NULL CHECK (price >= 0),
    face_value         bigint,
    currency           text,
    stock              bigint NOT NULL,
    starts_at          timestamptz(3) NOT NULL,
    ends_at            timestamptz(3),
    pay_within_seconds bigint,
    paused             boolean NOT NULL,
    -- Rises with each change of the terms above, so that Redis can tell old terms from new.
    version            bigint NOT NULL DEFAULT 1,

    -- Live orders. The triggers below keep it, so no writer can go round the constraint.
    taken              bigint NOT NULL DEFAULT 0,
    CONSTRAINT never_oversold CHECK (taken BETWEEN 0 AND stock),

    -- Each time the voucher's state is put into Redis it gets a new generation, within which
    -- its orders are numbered from 1. `stored_seq` is the highest number that has arrived.
    generation         bigint NOT NULL DEFAULT 1,
    stored_seq         bigint NOT NULL DEFAULT 0,
    needs_rebuild      boolean NOT NULL DEFAULT false,
    archived           boolean NOT NULL DEFAULT false,

    idempotency_key    text UNIQUE,
    request            jsonb,
    created_at         timestamptz(3) NOT NULL DEFAULT now()
) WITH (fillfactor = 50); -- every batch of orders rewrites its voucher's row

CREATE INDEX vouchers_by_shop ON vouchers (shop_id, id) WHERE shop_id IS NOT NULL;
CREATE INDEX vouchers_in_redis ON vouchers (id) WHERE NOT archived;

CREATE FUNCTION is_live(status text) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN status IN ('unpaid', 'paid', 'redeemed');

-- `voucher_id` has no foreign key, which would cost a query per row: `add_to_taken` checks it
-- once per statement.
CREATE TABLE orders (
    id              bigint PRIMARY KEY,
    voucher_id      bigint NOT NULL,
    generation      bigint NOT NULL,
    seq             bigint NOT NULL,
    price           bigint NOT NULL,
    created_at      timestamptz(3) NOT NULL,
    updated_at      timestamptz(3) NOT NULL,
    pay_by          timestamptz(3),
    paid_at         timestamptz(3),
    redeemed_at     timestamptz(3),
    version         integer NOT NULL DEFAULT 1,
    user_id         text COLLATE "C" NOT NULL,
    status          text NOT NULL CHECK (
        status IN ('unpaid', 'paid', 'redeemed', 'cancelled', 'expired', 'refunded', 'rejected')
    ),
    currency        text,
    payment_id      text,
    redemption_code text COLLATE "C",
    redemption_id   text
);

CREATE UNIQUE INDEX one_live_order_each ON orders (user_id, voucher_id) WHERE is_live(status);
CREATE INDEX orders_by_voucher ON orders (voucher_id, id);
CREATE INDEX orders_by_user ON orders (user_id, id);
CREATE INDEX orders_by_deadline ON orders (pay_by) WHERE status = 'unpaid' AND pay_by IS NOT NULL;
CREATE UNIQUE INDEX orders_by_code ON orders (redemption_code) WHERE redemption_code IS NOT NULL;

-- Callers go through the vouchers in order of id, so that they cannot deadlock. Planning the
-- update anew for each would cost more than running it.
CREATE FUNCTION add_to_taken(voucher bigint, units bigint) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    UPDATE vouchers SET taken = taken + units WHERE id = voucher;
    IF NOT FOUND THEN
        RAISE foreign_key_violation USING MESSAGE = format('there is no voucher %s', voucher);
    END IF;
END $$;

CREATE FUNCTION count_new_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_taken(voucher_id, units)
    FROM (
        SELECT voucher_id, sum(is_live(status)::int) AS units
        FROM new_rows GROUP BY voucher_id ORDER BY voucher_id
    ) AS per_voucher;
    RETURN NULL;
END $$;

CREATE TRIGGER count_new_orders AFTER INSERT ON orders
    REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION count_new_orders();

CREATE FUNCTION count_changed_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_taken(voucher_id, units)
    FROM (
        SELECT voucher_id, sum(unit) AS units
        FROM (
            SELECT voucher_id, 1 AS unit FROM new_rows WHERE is_live(status)
            UNION ALL
            SELECT voucher_id, -1 FROM old_rows WHERE is_live(status)
        ) AS live
        GROUP BY voucher_id HAVING sum(unit) <> 0 ORDER BY voucher_id
    ) AS per_voucher;
    RETURN NULL;
END $$;

CREATE TRIGGER count_changed_orders AFTER UPDATE ON orders
    REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION count_changed_orders();

-- The highest fencing token that has written to each shard.
CREATE TABLE fences (
    shard smallint PRIMARY KEY,
    token bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 10);

INSERT INTO fences (shard) SELECT generate_series(0, 15);

-- Lines of queue messages that could not be stored, kept for an operator.
CREATE TABLE parked_messages (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shard     smallint NOT NULL,
    body      bytea NOT NULL,
    digest    bytea NOT NULL GENERATED ALWAYS AS (sha256(body)) STORED,
    reason    text NOT NULL,
    parked_at timestamptz(3) NOT NULL DEFAULT now(),
    UNIQUE (shard, digest)
);

-- Units that Redis has yet to take back.
CREATE TABLE releases (
    order_id   bigint PRIMARY KEY,
    voucher_id bigint NOT NULL,
    user_id    text NOT NULL
);

CREATE INDEX releases_by_voucher ON releases (voucher_id);

-- A migration that older releases cannot work with raises this number, and they refuse to start.
CREATE TABLE schema_format (version integer NOT NULL);

INSERT INTO schema_format VALUES (1);

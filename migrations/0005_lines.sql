CALL lock_together('fences, vouchers, event_batches');

ALTER TABLE vouchers ADD line jsonb;

CREATE INDEX vouchers_with_lines ON vouchers (starts_at) WHERE line IS NOT NULL AND NOT archived;

-- A line's secrets follow from one key, so no rollback can make a second draw.
CREATE FUNCTION line_secret(purpose text, voucher bigint) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT encode(sha256(key || convert_to(purpose, 'UTF8') || int8send(voucher)), 'hex') FROM code_key);

-- It outlives the term `line`, so that removing that and adding it again draws nothing again.
-- Whoever changes it holds the voucher's row, but for `drawer_until`.
CREATE TABLE lines (
    voucher_id     bigint PRIMARY KEY REFERENCES vouchers ON DELETE CASCADE,
    is_sealed      boolean NOT NULL DEFAULT false,
    last_late      bigint NOT NULL DEFAULT 0,
    -- Nobody up to this rank is still waiting.
    served_through bigint NOT NULL DEFAULT 0,
    -- Spares other instances the work while one draws.
    drawer_until   timestamptz(3) NOT NULL DEFAULT '-infinity'
) WITH (fillfactor = 50);

CREATE FUNCTION begin_line() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO lines VALUES (NEW.id) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

CREATE TRIGGER begin_line AFTER INSERT OR UPDATE OF line ON vouchers
    FOR EACH ROW WHEN (NEW.line IS NOT NULL) EXECUTE FUNCTION begin_line();

-- The sealed list is the entries that are neither late nor withdrawn. After the seal, no entry moves
-- into or out of it. Late ones are numbered from 1, and rank behind it in that order.
CREATE TABLE entries (
    voucher_id     bigint NOT NULL,
    -- Ticks: of its latest change, and for a late entry of its first, which its receipt is made from.
    changed        bigint NOT NULL,
    nonce          bigint NOT NULL,
    late           bigint NOT NULL,
    quantity       bigint NOT NULL,
    expected_price bigint,
    order_id       bigint,
    receipt        bytea NOT NULL,
    user_id        text COLLATE "C" NOT NULL,
    status         text NOT NULL CHECK (
        status IN ('waiting', 'withdrawn', 'left', 'served', 'campaign_limit', 'price_changed')
    ),
    PRIMARY KEY (voucher_id, receipt)
);

CREATE INDEX entries_by_user ON entries (user_id, voucher_id);
CREATE UNIQUE INDEX late_entries ON entries (voucher_id, late) WHERE late > 0;
CREATE INDEX entries_that_left ON entries (voucher_id) WHERE status = 'left';

-- The tick of the shard's latest change of a line, by which a rollback that loses one shows.
ALTER TABLE fences ADD last_entry bigint NOT NULL DEFAULT 0;

-- `ranking` is the receipts in order of rank, 16 bytes each. Giving a million rows a rank would take
-- many times as long.
CREATE TABLE draws (
    voucher_id bigint PRIMARY KEY REFERENCES lines ON DELETE CASCADE,
    size       bigint NOT NULL,
    list_hash  text NOT NULL,
    drawn_at   timestamptz(3) NOT NULL DEFAULT now(),
    ranking    bytea NOT NULL
);

ALTER TABLE draws ALTER ranking SET STORAGE EXTERNAL;

-- All events of a batch are one shop's.
ALTER TABLE event_batches ADD shop_id text;

-- A reader has missed something only if it was of a family and a shop that they ask for.
CREATE TABLE pruned_events (
    family     text,
    shop_id    text,
    last_event bigint NOT NULL,
    PRIMARY KEY (family, shop_id)
);

INSERT INTO pruned_events SELECT unnest('{order,payment}'::text[]), '', last_pruned FROM event_log;

CREATE FUNCTION note_pruned_events() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pruned_events
    SELECT split_part(type, '.', 1), coalesce(shop_id, ''), coalesce(max(last_event), 0) FROM old_rows GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (family, shop_id) DO UPDATE SET last_event = greatest(pruned_events.last_event, excluded.last_event);
    RETURN NULL;
END $$;

CREATE TRIGGER note_pruned_events AFTER DELETE ON event_batches
    REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION note_pruned_events();

CREATE FUNCTION log_draw() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO event_batches (type, shop_id, subjects)
    SELECT 'line.drawn', shop_id, ARRAY[id] FROM vouchers WHERE id = NEW.voucher_id;
    RETURN NULL;
END $$;

CREATE TRIGGER log_draw AFTER INSERT ON draws FOR EACH ROW EXECUTE FUNCTION log_draw();

-- An entry is served once, and its order is the event's subject.
CREATE FUNCTION log_served_entries() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO event_batches (type, shop_id, subjects)
    SELECT 'entry.served', shop_id, array_agg(order_id ORDER BY order_id) FROM (
        SELECT order_id FROM new_rows WHERE order_id IS NOT NULL EXCEPT SELECT order_id FROM old_rows
    ) AS served, LATERAL (
        SELECT shop_id FROM orders JOIN editions USING (voucher_id, edition) WHERE id = order_id LIMIT 1
    ) AS sold
    GROUP BY shop_id;
    RETURN NULL;
END $$;

CREATE TRIGGER log_served_entries AFTER UPDATE ON entries
    REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION log_served_entries();

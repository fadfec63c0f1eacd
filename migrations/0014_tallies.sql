-- How far a voucher's orders have come. Recording locks and rewrites only this row, so no change of terms holds it up.
CREATE TABLE tallies (
    id         bigint PRIMARY KEY,
    -- Its stock, and the units of its live orders. Triggers keep both, so no writer can go round the constraint.
    on_offer   bigint NOT NULL,
    taken      bigint NOT NULL DEFAULT 0,
    CONSTRAINT never_oversold CHECK (taken BETWEEN 0 AND on_offer),
    -- A generation numbers what it accepts from 1. This is the highest number that has arrived, and what those have sold.
    stored_seq bigint NOT NULL DEFAULT 0,
    units_sold bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

INSERT INTO tallies SELECT id, stock, taken, stored_seq, units_sold FROM vouchers;
ALTER TABLE vouchers DROP taken, DROP stored_seq, DROP units_sold;
CREATE INDEX vouchers_to_rebuild ON vouchers (id) WHERE needs_rebuild;

CREATE FUNCTION keep_tallies() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    CASE TG_OP
    WHEN 'INSERT' THEN
        INSERT INTO tallies SELECT id, stock FROM new_rows;
    WHEN 'DELETE' THEN
        DELETE FROM tallies WHERE id = ANY(ARRAY(SELECT id FROM old_rows));
    ELSE
        -- All writers lock them in order of id, so that they cannot deadlock.
        UPDATE tallies SET on_offer = (SELECT stock FROM vouchers WHERE vouchers.id = tallies.id) WHERE id = ANY(ARRAY(
            SELECT id FROM tallies
            WHERE id = ANY(ARRAY(SELECT id FROM (SELECT id, stock FROM new_rows EXCEPT SELECT id, stock FROM old_rows) AS changed))
            ORDER BY id FOR NO KEY UPDATE
        ));
    END CASE;
    RETURN NULL;
END $$;

CREATE TRIGGER begin_tallies AFTER INSERT ON vouchers REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION keep_tallies();

CREATE TRIGGER keep_tallies AFTER UPDATE ON vouchers REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION keep_tallies();

CREATE TRIGGER end_tallies AFTER DELETE ON vouchers REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION keep_tallies();

DROP FUNCTION add_to_taken;
CREATE FUNCTION add_to_taken(ids bigint[], units bigint[]) RETURNS void LANGUAGE plpgsql STRICT
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    counted bigint;
BEGIN
    UPDATE tallies SET taken = taken + units[array_position(ids, id)]
    WHERE id = ANY(ARRAY(SELECT id FROM tallies WHERE id = ANY(ids) ORDER BY id FOR NO KEY UPDATE));
    GET DIAGNOSTICS counted = ROW_COUNT;
    IF counted < cardinality(ids) THEN
        RAISE foreign_key_violation USING MESSAGE = format('one of the vouchers %s does not exist', ids);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION count_new_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_taken(array_agg(voucher_id), array_agg(units))
    FROM (SELECT voucher_id, sum(is_live(status)::int * quantity)::bigint AS units FROM new_rows GROUP BY voucher_id) AS per_voucher;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION count_changed_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_taken(array_agg(voucher_id), array_agg(units))
    FROM (
        SELECT voucher_id, sum(units)::bigint AS units
        FROM (
            SELECT voucher_id, quantity - returned AS units FROM new_rows WHERE is_live(status)
            UNION ALL
            SELECT voucher_id, returned - quantity FROM old_rows WHERE is_live(status)
        ) AS live
        GROUP BY voucher_id HAVING sum(units) <> 0
    ) AS per_voucher;
    RETURN NULL;
END $$;

DROP INDEX one_live_order_each, orders_by_user, payments_by_status, refunds_due_by_order;
CREATE UNIQUE INDEX one_live_order_each ON orders (user_id, voucher_id, (CASE WHEN is_live(status) THEN 0 ELSE id END));
CREATE INDEX payments_by_status ON payments (status, serial) WHERE status <> 'applied';
CREATE INDEX payments_by_order ON payments (order_id);
ALTER TABLE payments DROP CONSTRAINT payments_order_id_fkey;

ALTER TABLE deliveries ALTER body DROP NOT NULL;

-- Some hosts grant each new table to roles that anyone on the internet can use. Each start does this again, since
-- a restored dump has those grants anew.
CREATE FUNCTION close_tables() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tables regclass[] := ARRAY[
        'campaigns', 'campaign_limits', 'vouchers', 'tallies', 'editions', 'voucher_history', 'orders',
        'code_key', 'order_history', 'payments', 'payment_clock', 'fences', 'parked_messages', 'gate_updates', 'journal',
        'rollback_check', 'repairs', 'lines', 'entries', 'draws', 'event_batches', 'event_log', 'event_gaps',
        'pruned_events', 'webhook_cursors', 'deliveries', 'api_keys', 'sign_outs', 'schema_format',
        '_sqlx_migrations'
    ];
    relation regclass;
    grantee  text;
BEGIN
    FOR relation IN
        SELECT unnest(tables)
        UNION SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE classid = 'pg_class'::regclass AND refobjid = ANY(tables)
    LOOP
        FOR grantee IN
            SELECT DISTINCT CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END
            FROM pg_class, aclexplode(relacl) AS given
            WHERE oid = relation AND given.grantee <> relowner
                AND given.grantee IN (SELECT 0::oid UNION SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl)
        LOOP
            EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', relation, grantee);
        END LOOP;
    END LOOP;
END $$;

SELECT close_tables();

-- A shop's own keys have payment ids of their own.
ALTER TABLE payments ADD id_owner text NOT NULL DEFAULT '', DROP CONSTRAINT payments_pkey, ADD PRIMARY KEY (id, id_owner);
CREATE UNIQUE INDEX one_payment_id_in_each_shop ON payments (id, shop_id) WHERE shop_id IS NOT NULL;

ALTER TABLE webhook_cursors ADD made_as jsonb;

-- A voucher that is made as a draft or unlisted gets an id that nobody can guess.
ALTER TABLE vouchers ADD place bigint;
CREATE INDEX vouchers_by_place ON vouchers (coalesce(place, id), id);
DROP FUNCTION next_voucher_id;
CREATE FUNCTION next_voucher_id(campaign bigint, is_hidden boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    id bigint;
BEGIN
    LOOP
        id := CASE WHEN is_hidden
            THEN ('x' || encode(sha256(uuid_send(gen_random_uuid())), 'hex'))::bit(61)::bigint + (1::bigint << 62)
            ELSE nextval('vouchers_id_seq')
        END;
        IF campaign IS NULL OR (id - campaign) % 16 = 0 THEN
            RETURN id;
        END IF;
    END LOOP;
END $$;

-- These sales now end earlier, which the background check tells their gates.
UPDATE vouchers SET version = version + 1 WHERE NOT archived AND valid_until < coalesce(ends_at, 'infinity');

-- Some hosts grant each new table to roles that anyone on the internet can use. Each start does this again, since
-- a restored dump has those grants anew.
CREATE FUNCTION close_tables() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tables regclass[] := ARRAY[
        'campaigns', 'campaign_limits', 'vouchers', 'editions', 'voucher_history', 'orders', 'code_key',
        'order_history', 'payments', 'payment_clock', 'fences', 'parked_messages', 'gate_updates', 'journal',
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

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

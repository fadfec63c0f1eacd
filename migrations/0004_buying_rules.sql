-- Running instances take these locks in either order, so waiting for one while holding another could
-- deadlock. This lets go of all of them long before Postgres would look for that, and tries again.
CREATE PROCEDURE lock_together(tables text) LANGUAGE plpgsql AS $$
BEGIN
    FOR attempt IN 1..20 LOOP
        BEGIN
            SET LOCAL lock_timeout = '100ms';
            EXECUTE 'LOCK TABLE ' || tables;
            SET LOCAL lock_timeout = '5s';
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF attempt = 20 THEN
                RAISE;
            END IF;
            PERFORM pg_sleep(0.15);
        END;
    END LOOP;
END $$;

CALL lock_together('fences, orders, vouchers, releases, payments');

CREATE TABLE campaigns (
    id                 bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name               text NOT NULL,
    shop_id            text,
    max_units_per_user bigint CHECK (max_units_per_user > 0),
    paused             boolean NOT NULL DEFAULT false,
    -- As for a voucher: of the rules above, and of its gate.
    version            bigint NOT NULL DEFAULT 1,
    generation         bigint NOT NULL DEFAULT 1
);

-- Every limit that a campaign has had. An order may arrive after the one that it was won under is gone.
CREATE TABLE campaign_limits (
    campaign_id bigint REFERENCES campaigns,
    version     bigint,
    max_units   bigint,
    PRIMARY KEY (campaign_id, version)
);

CREATE FUNCTION keep_limit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO campaign_limits VALUES (NEW.id, NEW.version, NEW.max_units_per_user)
    ON CONFLICT (campaign_id, version) DO UPDATE SET max_units = excluded.max_units;
    RETURN NULL;
END $$;

CREATE TRIGGER keep_limit AFTER INSERT OR UPDATE OF max_units_per_user, version ON campaigns
    FOR EACH ROW EXECUTE FUNCTION keep_limit();

-- The most that a user may hold with an order that was won under this version.
CREATE FUNCTION allowance(campaign bigint, won_under bigint) RETURNS bigint LANGUAGE sql STABLE
    RETURN (
        SELECT max(coalesce(max_units, 9223372036854775807)) FROM campaign_limits
        WHERE campaign_id = campaign
            AND version >= least(won_under, (SELECT version FROM campaigns WHERE id = campaign))
    );

ALTER TABLE vouchers
    ADD max_quantity bigint NOT NULL DEFAULT 1,
    ADD campaign_id  bigint REFERENCES campaigns,
    ADD requires     jsonb,
    ADD edition      bigint NOT NULL DEFAULT 0,
    -- How many more units this generation has sold than `stored_seq` counts.
    ADD extra_sold   bigint NOT NULL DEFAULT 0,
    ADD CONSTRAINT in_its_campaigns_shard CHECK ((id - campaign_id) % 16 = 0);

CREATE INDEX vouchers_by_campaign ON vouchers (campaign_id, id) WHERE campaign_id IS NOT NULL;

-- A campaign's vouchers share its shard, so that one script call can decide its limit.
CREATE FUNCTION next_voucher_id(campaign bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    id bigint;
BEGIN
    LOOP
        id := nextval('vouchers_id_seq');
        IF campaign IS NULL OR (id - campaign) % 16 = 0 THEN
            RETURN id;
        END IF;
    END LOOP;
END $$;

-- The terms that an order keeps. An edition's number is the voucher's version when it began, or 0.
CREATE TABLE editions (
    voucher_id   bigint REFERENCES vouchers ON DELETE CASCADE,
    edition      bigint,
    since        timestamptz(3) NOT NULL,
    title        text NOT NULL,
    shop_id      text,
    face_value   bigint,
    campaign_id  bigint,
    max_quantity bigint NOT NULL,
    PRIMARY KEY (voucher_id, edition)
);

-- Columns are matched by name, so a term that orders keep needs only a column in `editions`.
CREATE FUNCTION edition_of(voucher vouchers) RETURNS editions LANGUAGE sql STABLE
    RETURN jsonb_populate_record(
        NULL::editions, to_jsonb(voucher) || jsonb_build_object('voucher_id', voucher.id, 'since', now())
    );

INSERT INTO editions SELECT kept.* FROM vouchers, edition_of(vouchers) AS kept;

CREATE FUNCTION keep_edition() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'UPDATE' THEN
        IF edition_of(NEW) IS NOT DISTINCT FROM edition_of(OLD) THEN
            RETURN NEW;
        END IF;
        NEW.edition := greatest(NEW.version, OLD.edition + 1);
    END IF;
    INSERT INTO editions SELECT * FROM edition_of(NEW);
    RETURN NEW;
END $$;

CREATE TRIGGER keep_first_edition AFTER INSERT ON vouchers
    FOR EACH ROW EXECUTE FUNCTION keep_edition();

CREATE TRIGGER keep_edition BEFORE UPDATE OF version ON vouchers
    FOR EACH ROW EXECUTE FUNCTION keep_edition();

ALTER TABLE orders
    ADD quantity         bigint NOT NULL DEFAULT 1,
    -- Units that were refunded while the others stay spent, and so taken.
    ADD returned         bigint NOT NULL DEFAULT 0,
    ADD edition          bigint NOT NULL DEFAULT 0,
    ADD campaign_version bigint,
    ADD CONSTRAINT some_units CHECK (quantity > 0) NOT VALID;

ALTER TABLE orders ALTER edition DROP DEFAULT;

-- For a writer who does not know under which terms an order was won: an older release, or a repair.
CREATE FUNCTION find_edition() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT edition, (SELECT version FROM campaigns WHERE id = campaign_id)
    INTO NEW.edition, NEW.campaign_version
    FROM editions WHERE voucher_id = NEW.voucher_id
    ORDER BY max_quantity >= NEW.quantity DESC, since <= NEW.created_at OR edition = 0 DESC, edition DESC
    LIMIT 1;
    IF NOT FOUND THEN
        RAISE foreign_key_violation USING MESSAGE = format('there is no voucher %s', NEW.voucher_id);
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER find_edition BEFORE INSERT ON orders
    FOR EACH ROW WHEN (NEW.edition IS NULL) EXECUTE FUNCTION find_edition();

CREATE FUNCTION enforce_rules() RETURNS trigger LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    campaign bigint;
    members  bigint[];
BEGIN
    -- What a repair puts back was within the rules once, which may have been lost with it.
    IF NOT EXISTS (SELECT FROM new_rows WHERE quantity > 1 OR campaign_version IS NOT NULL)
        OR (SELECT was_rolled_back FROM rollback_check) THEN
        RETURN NULL;
    END IF;
    IF EXISTS (
        SELECT FROM (
            SELECT voucher_id, edition, max(quantity) AS most FROM new_rows WHERE is_live(status) GROUP BY 1, 2
        ) AS won JOIN editions USING (voucher_id, edition)
        WHERE most > max_quantity
    ) THEN
        RAISE check_violation USING MESSAGE = 'an order is for more than its max_quantity',
            CONSTRAINT = 'within_the_rules';
    END IF;

    -- With the campaign's row, no other writer can add to what is counted.
    FOR campaign IN
        SELECT id FROM campaigns
        WHERE id IN (SELECT campaign_id FROM vouchers WHERE id = ANY(ARRAY(SELECT DISTINCT voucher_id FROM new_rows)))
        ORDER BY id FOR NO KEY UPDATE
    LOOP
        members := ARRAY(SELECT id FROM vouchers WHERE campaign_id = campaign);
        IF EXISTS (
            SELECT FROM (
                SELECT array_agg(user_id) AS users, allowance(campaign, campaign_version) AS allowed
                FROM new_rows WHERE voucher_id = ANY(members) AND is_live(status) GROUP BY campaign_version
            ) AS won, unnest(users) AS buyer
            WHERE allowed < (
                SELECT sum(quantity - returned) FILTER (WHERE voucher_id = ANY(members))
                FROM orders WHERE user_id = buyer AND is_live(status)
            )
        ) THEN
            RAISE check_violation USING MESSAGE = 'a user would hold more than the campaign allows',
                CONSTRAINT = 'within_the_rules';
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER enforce_rules AFTER INSERT ON orders
    REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION enforce_rules();

-- `taken` counts units.
CREATE OR REPLACE FUNCTION count_new_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_taken(voucher_id, units)
    FROM (
        SELECT voucher_id, sum(is_live(status)::int * quantity)::bigint AS units
        FROM new_rows GROUP BY voucher_id ORDER BY voucher_id
    ) AS per_voucher;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION count_changed_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_taken(voucher_id, units)
    FROM (
        SELECT voucher_id, sum(units)::bigint AS units
        FROM (
            SELECT voucher_id, quantity AS units FROM new_rows WHERE is_live(status)
            UNION ALL
            SELECT voucher_id, -quantity FROM old_rows WHERE is_live(status)
        ) AS live
        GROUP BY voucher_id HAVING sum(units) <> 0 ORDER BY voucher_id
    ) AS per_voucher;
    RETURN NULL;
END $$;

ALTER TABLE releases ADD units bigint NOT NULL DEFAULT 1;

CREATE OR REPLACE FUNCTION log_moved_orders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH moved AS (
        SELECT id, voucher_id, user_id, quantity, status FROM new_rows
        EXCEPT
        SELECT id, voucher_id, user_id, quantity, status FROM old_rows
    ), returned AS (
        INSERT INTO releases SELECT id, voucher_id, user_id, quantity FROM moved WHERE NOT is_live(status)
    )
    INSERT INTO event_batches (type, subjects)
    SELECT 'order.' || status, array_agg(id ORDER BY id) FROM moved GROUP BY status;
    RETURN NULL;
END $$;

-- The expired order that a payment was reported for, if it paid for a new one instead.
ALTER TABLE payments ADD reported_for bigint;

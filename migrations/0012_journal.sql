-- Where Postgres stands towards the journal in Redis.
CREATE TABLE journal (
    deployment text NOT NULL,
    epoch      bigint NOT NULL DEFAULT 0,
    mark       bigint NOT NULL
) WITH (fillfactor = 10);

-- A database that has been compared with Redis in this life has all that came before the journal.
INSERT INTO journal (deployment, mark)
SELECT left(line_secret('deployment', 0), 16), (compared_life IS NOT DISTINCT FROM postgres_life())::int FROM rollback_check;

ALTER TABLE gate_updates ADD made_at timestamptz(3) NOT NULL DEFAULT now(), ALTER body SET STORAGE EXTERNAL;

ALTER TABLE rollback_check ADD gap_after timestamptz(3), ADD gap_before timestamptz(3),
    ADD is_gap_accepted boolean NOT NULL DEFAULT false;
UPDATE rollback_check SET is_gap_accepted = was_rolled_back;

ALTER TABLE fences DROP last_entry;

CREATE OR REPLACE FUNCTION refuse_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (OLD.status, NEW.status) = ('redeemed', 'paid') AND OLD.returned = 0
        OR is_live(OLD.status) AND NEW.returned > OLD.returned AND (SELECT was_rolled_back FROM rollback_check) THEN
        RETURN NEW;
    END IF;
    RAISE check_violation USING MESSAGE = format('an order cannot go from %s to %s', OLD.status, NEW.status);
END $$;

CREATE INDEX deleted_vouchers ON voucher_history (voucher_id) WHERE what = 'deleted';

-- The old instances have been stopped, at some time after this.
CREATE TABLE payment_clock (ran_until timestamptz(3) NOT NULL) WITH (fillfactor = 10);
INSERT INTO payment_clock SELECT coalesce(max(updated_at), now()) FROM orders;

ALTER TABLE journal REPLICA IDENTITY FULL;
ALTER TABLE payment_clock REPLICA IDENTITY FULL;

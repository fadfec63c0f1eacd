ALTER TABLE vouchers
    ADD draft         boolean NOT NULL DEFAULT false,
    ADD unlisted      boolean NOT NULL DEFAULT false,
    ADD image_url     text,
    ADD metadata      jsonb,
    ADD external_id   text,
    -- Until then, the import that made or changed it may still be telling Redis.
    ADD opening_until timestamptz(3);

CREATE UNIQUE INDEX one_voucher_for_each_external_id ON vouchers (external_id, coalesce(shop_id, ''))
    WHERE external_id IS NOT NULL;
CREATE INDEX vouchers_by_start ON vouchers (starts_at, id);

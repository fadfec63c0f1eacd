ALTER TABLE voucher_history ADD version bigint, ADD replaced jsonb;

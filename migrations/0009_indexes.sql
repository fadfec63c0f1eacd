-- Orders wait in the queue while these are built.
CREATE INDEX orders_to_refund ON orders (refund_at) WHERE status = 'paid' AND refund_at IS NOT NULL;
CREATE INDEX orders_by_standing ON orders (status, id) WHERE status IN ('unpaid', 'paid');

-- A changed row lands wherever there is room, which soon leaves no range of blocks for BRIN to skip.
CREATE INDEX orders_by_time_of_change ON orders (updated_at);
DROP INDEX orders_by_change;

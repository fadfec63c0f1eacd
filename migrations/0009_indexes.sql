-- Orders wait in the queue while these are built.
CREATE INDEX orders_to_refund ON orders (refund_at) WHERE status = 'paid' AND refund_at IS NOT NULL;

-- Only the operators' list names this collation, so no other query can be planned into a scan of every unpaid order.
CREATE INDEX orders_by_status ON orders (status COLLATE "C", id);

-- A changed row lands wherever there is room, which soon leaves no range of blocks for BRIN to skip.
CREATE INDEX orders_by_time_of_change ON orders (updated_at);

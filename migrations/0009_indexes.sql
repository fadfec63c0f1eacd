-- Orders wait in the queue while these are built.
CREATE INDEX orders_to_refund ON orders (refund_at) WHERE status = 'paid' AND refund_at IS NOT NULL;

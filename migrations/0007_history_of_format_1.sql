-- By itself, so that no sale waits for it: the history that format 1 kept in an order's own row.
INSERT INTO order_history (order_id, at, units, amount, spent, version, status, what, shop_id, currency, reference)
SELECT id, step.at, units, price * units, (step.what = 'redeemed')::integer, step.version, step.what, step.what,
    shop_id, currency, reference
FROM orders JOIN editions USING (voucher_id, edition), LATERAL (
    VALUES
        ('paid', paid_at, CASE status WHEN 'paid' THEN version ELSE version - 1 END, 1, payment_id),
        (nullif(status, 'paid'), updated_at, version, (paid_at IS NOT NULL)::integer, redemption_id)
) AS step (what, at, version, units, reference)
WHERE step.at IS NOT NULL AND step.what NOT IN ('unpaid', 'rejected')
    AND NOT EXISTS (SELECT FROM order_history WHERE order_id = orders.id AND what = step.what)
ORDER BY step.at;

-- By itself, since waiting for this lock while holding a weaker one would deadlock with a payment.
DROP INDEX orders_by_change, orders_by_ending;

#!lua
-- Puts a parked line back into the outbox, as it was.
--
-- KEYS  ledger, outbox
-- ARGV  the line

redis.call('XADD', KEYS[2], '*', 'entry', ARGV[1])

#!lua flags=allow-oom
-- Notes how far a shard's orders are stored, and tells the instances that have buyers waiting.
--
-- KEYS  ledger
-- ARGV  `last` and `issued` of the latest stored entry, the channel, the message

local tick, issued = tonumber(ARGV[1]), tonumber(ARGV[2])

-- An entry from before a loss of data may be ahead of the ledger.
tick, issued = math.min(tick, ledger.last), math.min(issued, ledger.issued)
if tick >= ledger.stored_tick then
  redis.call('HSET', KEYS[1], 'stored_tick', digits(tick), 'stored', issued)
end

-- A user without the right to publish only makes waiting buyers wait a little longer.
redis.pcall('PUBLISH', ARGV[3], ARGV[4])

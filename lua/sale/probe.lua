#!lua flags=allow-oom
-- Finds out whether every order up to a tick has been through the queue, by sending an empty entry
-- behind them. Once that arrives, an order that Postgres lacks is known to be lost, or made up.
-- The ledger's counts would not do, since they go when Redis loses its data.
--
-- KEYS  ledger, outbox
-- ARGV  the tick
-- Reply 1 if nothing up to the tick is still on its way

local AGAIN_AFTER = 3000 * TICKS_PER_MS
local wanted, probed = tonumber(ARGV[1]), tonumber(ledger.probed) or 0

local cannot_exist_yet = wanted > math.max(ledger.last, tick_now + TICKS_PER_MS)
if wanted <= ledger.stored_tick or cannot_exist_yet then
  return 1
end

local is_under_way = probed >= wanted and math.abs(tick_now - probed) < AGAIN_AFTER
if not is_under_way and redis.call('XLEN', KEYS[2]) == 0 then
  ledger.last = math.max(ledger.last, wanted, tick_now)
  send(KEYS[2], { line_of({}) })
  redis.call('HSET', KEYS[1], 'probed', digits(ledger.last))
end
return 0

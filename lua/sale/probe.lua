#!lua
-- Sends an empty entry down a queue that has gone quiet with orders outstanding. Once it comes
-- through, any order before it that is not in Postgres is known to be lost.
--
-- KEYS  ledger, outbox

local EVERY_MS = 3000

local probed = tonumber(ledger.probed) or 0
if ledger.issued > ledger.stored and math.abs(now - probed) >= EVERY_MS
  and redis.call('XLEN', KEYS[2]) == 0 then
  send(KEYS[2], {})
  redis.call('HSET', KEYS[1], 'probed', digits(now))
end

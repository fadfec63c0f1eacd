#!lua
-- Adds a chunk of buyers to a closed gate, which nobody reads meanwhile. A rebuild's first call
-- claims the gate for its generation, and shuts out any earlier rebuild that is still running.
--
-- KEYS  ledger, gate, buyers
-- ARGV  the ticket, the generation (0 only checks the ticket), then users and their '<tick>:<price>'
-- Reply 1, or 0 if this rebuild is no longer the one

local gate = read_gate(KEYS[2], KEYS[3])
local generation = tonumber(ARGV[2])

if gate.ticket ~= ARGV[1] then return 0 end
if generation == 0 then return 1 end
if generation < gate.claim then return 0 end

if generation > gate.claim then
  -- DEL would free a large hash while everyone waits.
  redis.call('UNLINK', KEYS[3])
  redis.call('HSET', KEYS[2], 'claim', generation)
end
if #ARGV > 2 then
  redis.call('HSET', KEYS[3], unpack(ARGV, 3))
end
return 1

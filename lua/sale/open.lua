#!lua
-- Starts a generation: swaps in the staged buyers, and opens the gate.
--
-- KEYS  ledger, gate, buyers, staged buyers
-- ARGV  the ticket ('' for a new voucher), the generation, how many buyers were staged,
--       the highest tick in Postgres, the terms
-- Reply 1, or 0 if the ticket no longer holds or staged buyers have gone missing

local gate_key, buyers, staged = KEYS[2], KEYS[3], KEYS[4]
local ticket, generation, count = ARGV[1], ARGV[2], tonumber(ARGV[3])
local gate = read_gate(gate_key, buyers)

local entitled = ticket == gate.ticket or (ticket == '' and redis.call('EXISTS', gate_key) == 0)
if not entitled or redis.call('HLEN', staged) ~= count then
  return 0
end

-- RENAME alone would free a large hash while everyone waits.
redis.call('UNLINK', buyers)
if count > 0 then
  redis.call('RENAME', staged, buyers)
  redis.call('PERSIST', buyers)
end
redis.call('HSET', gate_key, 'generation', generation, 'seq', 0, 'taken', count, 'last', 0)
redis.call('HDEL', gate_key, 'ticket', 'marked')
set_terms_if_newer(gate_key, gate, 5)
redis.call('HSET', KEYS[1], 'format', FORMAT, 'last', digits(math.max(ledger.last, tonumber(ARGV[4]))))
return 1

#!lua
-- Opens a gate in a new generation.
--
-- KEYS  ledger, gate, buyers
-- ARGV  the generation, how many buyers were loaded, the highest tick in Postgres, the terms
-- Reply 1, or 0 if another rebuild has taken over or buyers have gone missing

local gate_key, buyers = KEYS[2], KEYS[3]
local generation, count, highest_tick = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local gate = read_gate(gate_key, buyers)

local is_new_voucher = generation == 1 and redis.call('EXISTS', gate_key) == 0
if not (is_new_voucher or gate.claim == generation) or redis.call('HLEN', buyers) ~= count then
  return 0
end

redis.call('HSET', gate_key, 'generation', generation, 'seq', 0, 'taken', count, 'last', 0)
redis.call('HDEL', gate_key, 'ticket', 'marker', 'marked', 'claim')
set_terms_if_newer(gate_key, gate, 4)
redis.call('HSET', KEYS[1], 'format', FORMAT, 'last', digits(math.max(ledger.last, highest_tick)))
return 1

#!lua
-- Puts a parked line back into the outbox, as it was. The units of its orders may be on sale
-- again, so their gate closes behind it, and nobody wins one before Postgres has decided.
--
-- KEYS  ledger, outbox, and if the line has orders: gate, buyers
-- ARGV  the line, and if it has orders: the voucher's id, a new ticket
-- Reply 1 if it closed the gate

local outbox, gate_key = KEYS[2], KEYS[3]

-- A missing gate sells nothing, and its marker will come after the line.
local must_close = gate_key and read_gate(gate_key, KEYS[4]).state ~= 'missing'

redis.call('XADD', outbox, '*', 'entry', ARGV[1])
if must_close then
  -- A rebuild that is waiting or running would open the gate without these orders.
  redis.call('HDEL', gate_key, 'claim')
  close_gate(outbox, gate_key, ARGV[2], ARGV[3])
end
return must_close and 1 or 0

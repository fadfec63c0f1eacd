#!lua
-- Stops a voucher's sale, and sends a marker down the queue behind every order it has accepted.
--
-- KEYS  ledger, outbox, gate, buyers
-- ARGV  the voucher's id, the generation found to be wrong (0 for none), a new ticket
-- Reply 1 if this call closed the gate

local REMIND_AFTER_MS = 3000
local outbox, gate_key = KEYS[2], KEYS[3]
local gate = read_gate(gate_key, KEYS[4])

-- It has been rebuilt since the caller looked.
if gate.state == 'open' and gate.generation ~= tonumber(ARGV[2]) then
  return 0
end

-- A marker that has left the outbox and achieved nothing for a while may have been lost.
if gate.state == 'closed' then
  local is_unsent = #redis.call('XRANGE', outbox, gate.marker, gate.marker) > 0
  if is_unsent or math.abs(now - gate.marked) < REMIND_AFTER_MS then return 0 end
end

close_gate(outbox, gate_key, ARGV[1], gate.ticket or ARGV[3])
return gate.ticket and 0 or 1

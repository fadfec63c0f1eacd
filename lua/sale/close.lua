#!lua
-- Stops a gate's sale, and sends a marker down the queue behind every order it has accepted.
--
-- Keys   outbox, gate, buyers
-- Args   gate, rebuild (a new id), wrong_generation (0 for none; absent for any)
-- Reply  'closed' | 'already_closed' | 'rebuilt_since'

local call, clock, gates = require('call'), require('clock'), require('gates')
local REMIND_AFTER_MS = 3000

local gate = gates.read(call.args.gate)
if gate.state == 'open' and gate.generation ~= (call.args.wrong_generation or gate.generation) then
  return call.reply('rebuilt_since')
end
-- Asked to close anyway, a gate that is being loaded starts again: what it has read may be stale.
if gate.state ~= 'closed' or (gate.claim > 0 and not call.args.wrong_generation) then
  if gate.state == 'closed' then redis.call('HDEL', gate.key, 'claim') end
  gates.close(gate, call.args.rebuild)
  return call.reply('closed')
end

-- The rebuild of a marker that has left the outbox and achieved nothing for a while has failed.
local is_on_its_way = require('outbox').has_any(gate.marker, gate.marker)
if not is_on_its_way and math.abs(clock.now - gate.marked) >= REMIND_AFTER_MS then
  gates.close(gate, gate.ticket)
end
return call.reply('already_closed')

#!lua flags=no-writes
-- Reads a shard's counters and some of its gates at one instant.
--
-- Keys   outbox, and for each gate: gate, buyers
-- Args   gates
-- Reply  the table at the end

local call, shard, gates, outbox = require('call'), require('shard'), require('gates'), require('outbox')

local found = {}
for i, id in ipairs(call.args.gates) do
  local gate = gates.read(id)
  found[i] = {
    state = gate.state, position = gates.position(gate),
    taken = gate.taken or 0, extra_sold = gate.extra_sold, last_order = gate.last or '0',
    version = gate.version, stock = tonumber(gate.stock) or 0, has_edition = gate.edition ~= nil,
    is_held = gate.hold ~= nil,
  }
end

return call.reply({
  now = require('clock').now, layout = shard.format, backlog = shard.backlog(),
  accepted_through = call.digits(shard.last), stored_through = call.digits(shard.stored_tick),
  busy_since = call.digits(shard.busy_since), has_unsent = outbox.has_any(outbox.after(shard.sent), '+'),
  gates = call.list(found),
})

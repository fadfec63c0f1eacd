#!lua flags=no-writes
-- Reads a shard's counters and some of its gates at one instant.
--
-- Keys   outbox, and for each voucher: gate, buyers
-- Args   vouchers
-- Reply  the table at the end

local call, shard, gates, outbox = require('call'), require('shard'), require('gates'), require('outbox')

local found = {}
for i, voucher in ipairs(call.args.vouchers) do
  local gate = gates.read(voucher)
  found[i] = {
    state = gate.state, position = { generation = gate.generation, seq = gate.seq },
    taken = gate.taken or 0, last_order = gate.last or '0',
    version = gate.version, stock = tonumber(gate.stock) or 0,
  }
end

return call.reply({
  now = require('clock').now, layout = shard.format, backlog = shard.backlog(),
  accepted_through = call.digits(shard.last), stored_through = call.digits(shard.stored_tick),
  busy_since = call.digits(shard.busy_since), has_unsent = outbox.has_any(outbox.after(shard.sent), '+'),
  gates = call.list(found),
})

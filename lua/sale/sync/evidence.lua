#!lua flags=allow-oom
-- Reads what a shard has learnt from Postgres. From now on it takes nobody's word that an order is
-- stored who began to store it earlier, since that may have been on a server that is gone.
--
-- Keys   for each gate: gate, buyers
-- Args   life (of the Postgres that is being checked), gates
-- Reply  the table at the end; a gate that has never been open is left out

local call, shard, gates = require('call'), require('shard'), require('gates')

-- Far longer than another instance can stay with a server that has been replaced.
local OLD_SERVER_MS = 10000

local found = {}
for _, id in ipairs(call.args.gates) do
  local gate = gates.read(id)
  if gate.generation > 0 then
    found[#found + 1] = {
      id = id, position = gates.position(gate), claim = gate.claim,
      version = gate.version, fields = call.read_hash(gate.key),
    }
  end
end

redis.call('HSET', call.key('ledger'), 'checks', shard.checks + 1,
  'life', call.args.life, 'life_until', call.digits(require('clock').now + OLD_SERVER_MS))
return call.reply({
  stored_order = call.digits(shard.stored_order), stored_entry = call.digits(shard.stored_entry),
  stored_through = call.digits(shard.stored_tick), paid_order = shard.paid_order, gates = call.list(found),
})

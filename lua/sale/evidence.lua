#!lua flags=allow-oom
-- Reads what a shard has learnt from Postgres. From now on it takes nobody's word that an order is
-- stored who began to store it earlier, since that may have been on a server that is gone.
--
-- Keys   for each voucher: gate, buyers
-- Args   vouchers
-- Reply  the table at the end; a gate that has never been open is left out

local call, shard, gates = require('call'), require('shard'), require('gates')

local found = {}
for _, voucher in ipairs(call.args.vouchers) do
  local gate = gates.read(voucher)
  if gate.generation > 0 then
    found[#found + 1] = {
      voucher = voucher, position = { generation = gate.generation, seq = gate.seq }, claim = gate.claim,
      version = gate.version, fields = call.read_hash(gate.key),
    }
  end
end

redis.call('HINCRBY', call.key('ledger'), 'checks', 1)
return call.reply({ stored_order = call.digits(shard.stored_order), gates = call.list(found) })

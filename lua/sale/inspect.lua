#!lua flags=no-writes
-- Reads a shard's ledger and some of its gates at one instant.
--
-- KEYS  ledger, outbox, then for each voucher: gate, buyers
-- Reply now, orders not yet stored, the ledger's last, stored_tick and busy_since, entries in the
--       outbox, and for each voucher: state, generation, seq, taken, last, version, stock

local gates = {}
for k = 3, #KEYS, 2 do
  local gate = read_gate(KEYS[k], KEYS[k + 1])
  gates[#gates + 1] = {
    gate.state, gate.generation, gate.seq, gate.taken or 0,
    tonumber(gate.last) or 0, gate.version, tonumber(gate.stock) or 0,
  }
end
local backlog, unsent = ledger.issued - ledger.stored, redis.call('XLEN', KEYS[2])
return { now, backlog, ledger.last, ledger.stored_tick, ledger.busy_since, unsent, gates }

#!lua
-- Lowers the stock, unless more than that is taken. Only here are the queued orders counted too.
-- The version stays as it is, so the keeper undoes a cut that Postgres never commits.
--
-- KEYS  ledger, gate, buyers
-- ARGV  the new stock, then the terms that the cut starts from
-- Reply the units taken, or nil if the gate is not open or has moved on

local gate = read_gate(KEYS[2], KEYS[3])
if gate.state ~= 'open' or gate.version > tonumber(ARGV[2]) then
  return nil
end

if gate.taken <= tonumber(ARGV[1]) then
  set_terms_if_newer(KEYS[2], gate, 2)
  -- A cut that arrives late must not undo a deeper one.
  local stock = math.min(tonumber(ARGV[1]), tonumber(redis.call('HGET', KEYS[2], 'stock')))
  redis.call('HSET', KEYS[2], 'stock', stock)
end
return gate.taken

-- A voucher's gate is the hash `gate:<voucher>`:
--
--   generation, seq   which filling of the gate this is, and how many orders it has accepted
--   taken, last       how many buyers hold a unit, and the tick of the latest order
--   version           the version of its terms
--   stock, price, …   the terms that `Terms` in src/domain names for scripts; '' is null
--   ticket            only while it is closed: the id of the rebuild that may open it
--   marker, marked    the outbox id of that rebuild's latest marker, and when it was sent
--   claim             the generation that is being loaded
--
-- Its buyers are the hash `buyers:<voucher>`, from user id to '<tick>:<price>'.

local call, clock = require('call'), require('clock')

local gates = {}

-- Only an open gate may sell, or take a unit back. Keys that are missing or disagree with each
-- other say nothing about the stock.
function gates.read(voucher)
  local key = call.key('gate', voucher)
  local gate = call.read_hash(key)
  gate.voucher, gate.key, gate.buyers = voucher, key, call.key('buyers', voucher)
  gate.generation, gate.seq = tonumber(gate.generation) or 0, tonumber(gate.seq) or 0
  gate.version, gate.taken = tonumber(gate.version) or 0, tonumber(gate.taken)
  gate.claim = tonumber(gate.claim) or 0
  -- A closed gate still knows its buyers until its rebuild begins to load others.
  gate.is_whole = gate.generation > 0 and gate.claim == 0 and gate.taken == redis.call('HLEN', gate.buyers)
  if gate.ticket then
    gate.state = 'closed'
  elseif not gate.is_whole then
    gate.state = 'missing'
  else
    gate.state = 'open'
  end
  return gate
end

-- The consumer that reaches the marker rebuilds the gate, if it still waits for that rebuild.
function gates.close(gate, rebuild)
  local shard, outbox = require('shard'), require('outbox')
  shard.last = math.max(shard.last, clock.tick)
  local marker = outbox.send({ outbox.line({ rebuild = { voucher = gate.voucher, ticket = rebuild } }) })
  redis.call('HSET', gate.key, 'ticket', rebuild, 'marker', marker, 'marked', call.digits(clock.now))
end

function gates.set_terms_if_newer(gate, terms)
  if terms.version <= gate.version then return end
  local fields = { 'version', terms.version }
  for name, value in pairs(terms.values) do
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  redis.call('HSET', gate.key, unpack(fields))
end

return gates

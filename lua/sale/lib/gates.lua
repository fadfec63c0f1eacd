-- A voucher's gate is the hash `gate:<voucher>`:
--
--   generation, seq   which filling of the gate this is, and how many steps it has taken
--   taken, last       how many units are held, and the tick of the latest order
--   extra_held        how many more units are held than there are buyers
--   extra_sold        how many more units this generation has sold than `seq` counts
--   version           the version of its terms
--   stock, price, …   the terms that `Terms` in src/domain names for scripts; '' is null
--   edition           the terms that an order keeps, as JSON, good while `edition_of` is the version
--   earlier           editions that queued orders were won under: [{through (a tick), edition}]
--   hold              only while a change waits that needs it to have sold nothing
--   lease             whether instances may be refusing by themselves; see `leases`
--   ticket            only while it is closed: the id of the rebuild that may open it
--   marker, marked    the outbox id of that rebuild's latest marker, and when it was sent or last got on
--   claim             the generation that is being loaded
--
-- Its buyers are the hash `buyers:<voucher>`, from user id to a holding: '<tick>:<price>:<units>',
-- or '<tick>:<price>' for one unit.
--
-- A campaign has a gate too, named 'c<campaign>'. Its terms are `limit` and `paused`, its `taken`
-- counts buyers, and each of them has their holdings of all its vouchers, with spaces between.

local call, clock = require('call'), require('clock')

local gates = {}

-- Only an open gate may sell, or take a unit back. Keys that are missing or disagree with each
-- other say nothing about the stock.
function gates.read(id)
  local key = call.key('gate', id)
  local gate = call.read_hash(key)
  gate.id, gate.key, gate.buyers = id, key, call.key('buyers', id)
  gate.generation, gate.seq = tonumber(gate.generation) or 0, tonumber(gate.seq) or 0
  gate.version, gate.taken = tonumber(gate.version) or 0, tonumber(gate.taken)
  gate.claim = tonumber(gate.claim) or 0
  gate.extra_held, gate.extra_sold = tonumber(gate.extra_held) or 0, tonumber(gate.extra_sold) or 0
  -- The release before this one changes terms, and leaves the edition as it was.
  if tonumber(gate.edition_of) ~= gate.version then gate.edition = nil end
  -- A closed gate still knows its buyers until its rebuild begins to load others.
  gate.is_whole = gate.generation > 0 and gate.claim == 0
    and gate.taken == redis.call('HLEN', gate.buyers) + gate.extra_held
  if gate.ticket then
    gate.state = 'closed'
  elseif not gate.is_whole then
    gate.state = 'missing'
  else
    gate.state = 'open'
  end
  return gate
end

function gates.position(gate)
  return { generation = gate.generation, seq = gate.seq }
end

function gates.is_behind(gate, seen)
  return gate.generation < seen.generation or (gate.generation == seen.generation and gate.seq < seen.seq)
end

function gates.holding(tick, price, units)
  return tick .. ':' .. price .. (units > 1 and ':' .. units or '')
end

-- Returns the tick, the price and the units, or nothing for an entry that cannot be read.
function gates.read_holding(holding)
  local tick, price, units = holding:match('^(%d+):(%d+):?(%d*)$')
  return tick, price, tonumber(units) or 1
end

-- The consumer that reaches the marker rebuilds the gate, if it still waits for that rebuild.
function gates.close(gate, rebuild)
  local shard, outbox = require('shard'), require('outbox')
  shard.last = math.max(shard.last, clock.tick)
  local marker = outbox.send({ outbox.line({ rebuild = { voucher = gate.id, ticket = rebuild } }) })
  redis.call('HSET', gate.key, 'ticket', rebuild, 'marker', marker, 'marked', call.digits(clock.now))
end

-- A buyer who asks again while their order is queued must see the terms that they won under.
local function keep_edition(gate)
  local stored_tick, earlier = require('shard').stored_tick, {}
  for _, kept in ipairs(cjson.decode(gate.earlier or '[]')) do
    if tonumber(kept.through) > stored_tick then earlier[#earlier + 1] = kept end
  end
  if (tonumber(gate.last) or 0) > stored_tick then
    earlier[#earlier + 1] = { through = gate.last, edition = gate.edition }
  end
  if #earlier > 0 then
    redis.call('HSET', gate.key, 'earlier', cjson.encode(earlier))
  else
    redis.call('HDEL', gate.key, 'earlier')
  end
end

function gates.set_terms_if_newer(gate, terms)
  if terms.version <= gate.version then return end
  if gate.edition and gate.edition ~= terms.values.edition then keep_edition(gate) end
  local fields = { 'version', terms.version, 'edition_of', terms.version }
  for name, value in pairs(terms.values) do
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  redis.call('HSET', gate.key, unpack(fields))
  redis.call('HDEL', gate.key, 'hold')
end

return gates

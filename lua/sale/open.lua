#!lua
-- Opens a gate in a new generation.
--
-- Keys   gate, buyers, entrants
-- Args   gate, generation, buyers (how many were loaded), taken, highest_tick (in Postgres), terms,
--        line = {entrants, waiting, late, served, is_sealed}
-- Reply  'opened' | 'superseded' (by another rebuild) | 'incomplete' (buyers have gone missing)

local call, shard, gates = require('call'), require('shard'), require('gates')
local args = call.args

local gate = gates.read(args.gate)
local is_new = args.generation == 1 and redis.call('EXISTS', gate.key) == 0
if not is_new and gate.claim ~= args.generation then
  return call.reply('superseded')
end
if redis.call('HLEN', gate.buyers) ~= args.buyers
  or redis.call('HLEN', call.key('entrants', gate.id)) ~= args.line.entrants then
  return call.reply('incomplete')
end

redis.call('HSET', gate.key, 'generation', args.generation, 'seq', 0, 'last', 0,
  'taken', args.taken, 'extra_held', args.taken - args.buyers, 'extra_sold', 0)
redis.call('HDEL', gate.key, 'ticket', 'marker', 'marked', 'claim',
  'sealed', 'entrants', 'waiting', 'late', 'served')
for _, field in ipairs({ 'entrants', 'waiting', 'late', 'served' }) do
  if args.line[field] > 0 then redis.call('HSET', gate.key, field, args.line[field]) end
end
if args.line.is_sealed then redis.call('HSET', gate.key, 'sealed', 0) end
gates.set_terms_if_newer(gate, args.terms)
-- Redis may have forgotten leases that are still running.
if not is_new and tonumber(gate.id) then require('leases').mark_anew(gate) end
shard.last = math.max(shard.last, tonumber(args.highest_tick))
shard.save()
return call.reply('opened')

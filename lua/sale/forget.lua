#!lua flags=allow-oom
-- Replaces a user's id in a shard: among the buyers of some gates, and in the stream `released`.
-- Their entries in those gates' lines go, since a receipt is made from the id.
--
-- Keys   released, and for each gate: gate, buyers, entrants
-- Args   user, alias, gates, ticks (of the orders that Postgres has renamed)
-- Reply  'done' | 'not_now' (a gate is being rebuilt, or has a win of theirs that is not stored yet)

local call, gates = require('call'), require('gates')
local user, alias = call.args.user, call.args.alias

local found, is_renamed = {}, {}
for _, tick in ipairs(call.args.ticks) do is_renamed[tick] = true end
for i, id in ipairs(call.args.gates) do
  found[i] = gates.read(id)
  if found[i].state == 'closed' then return call.reply('not_now') end
  for tick in (redis.call('HGET', found[i].buyers, user) or ''):gmatch('(%d+):%S+') do
    if not is_renamed[tick] then return call.reply('not_now') end
  end
end

for _, gate in ipairs(found) do
  local holding = redis.call('HGET', gate.buyers, user)
  if holding then
    redis.call('HDEL', gate.buyers, user)
    redis.call('HSET', gate.buyers, alias, holding)
  end
  for _, field in ipairs({ '0' .. user, '1' .. user }) do
    local entry = redis.call('HGET', call.key('entrants', gate.id), field)
    if entry then
      redis.call('HDEL', call.key('entrants', gate.id), field)
      redis.call('HINCRBY', gate.key, 'entrants', -1)
      redis.call('HINCRBY', gate.key, 'waiting', entry:find('^waiting') and -1 or 0)
    end
  end
end

local released, quoted = call.key('released'), '[' .. cjson.encode(user) .. ','
for _, item in ipairs(redis.call('XRANGE', released, '-', '+')) do
  local id, voucher, text = item[1], item[2][1], item[2][2]
  if text:find(quoted, 1, true) then
    local orders = cjson.decode(text)
    for _, order in ipairs(orders) do
      if order[1] == user then order[1] = alias end
    end
    redis.call('XADD', released, '*', voucher, cjson.encode(orders))
    redis.call('XDEL', released, id)
  end
end
return call.reply('done')

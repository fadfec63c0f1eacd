#!lua flags=allow-oom
-- Deletes the outbox entries that RabbitMQ has confirmed, and hands out the oldest that are left.
-- Relays take turns so that an entry is usually sent once. A turn lasts until the outbox is
-- empty, so whoever is turned away can count on its entries being sent.
--
-- Keys   outbox, relay (whose turn it is)
-- Args   relay (its name), turn_ms (0 gives the turn up), confirmed (ids)
-- Reply  {send = {ids}} and the message | 'empty' | 'not_your_turn'

local call = require('call')
local MAX_ENTRIES, MAX_BYTES = 512, 128 * 1024
local args, outbox, turn = call.args, call.key('outbox'), call.key('relay')

if #args.confirmed > 0 then
  redis.call('XDEL', outbox, unpack(args.confirmed))
end

local holder = redis.call('GET', turn)
if holder and holder ~= args.relay then
  return call.reply('not_your_turn')
end

local ids, entries, bytes, from = {}, {}, 0, '-'
while args.turn_ms > 0 and #ids < MAX_ENTRIES and bytes < MAX_BYTES do
  local found = redis.call('XRANGE', outbox, from, '+', 'COUNT', 8)
  if #found == 0 then break end
  for _, item in ipairs(found) do
    local id, entry = item[1], item[2][2]
    ids[#ids + 1], entries[#entries + 1] = id, entry
    bytes, from = bytes + #entry, '(' .. id
  end
end

if #ids == 0 then
  if holder then redis.call('DEL', turn) end
  return call.reply('empty')
end
redis.call('SET', turn, args.relay, 'PX', args.turn_ms)
return call.reply({ send = { ids = ids } }, table.concat(entries, '\n'))

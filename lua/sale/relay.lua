#!lua flags=allow-oom
-- Deletes the outbox entries that RabbitMQ has confirmed, and hands out the oldest that are left.
-- Relays take turns so that an entry is usually sent once. A turn lasts until the outbox is
-- empty, so whoever is turned away can count on its entries being sent.
--
-- KEYS  ledger, outbox, turn
-- ARGV  the relay's name, how many milliseconds a turn lasts (0 gives it up), the confirmed ids
-- Reply the ids handed out and their entries, or nil if it is another relay's turn

local MAX_ENTRIES, MAX_BYTES = 512, 128 * 1024
local outbox, turn = KEYS[2], KEYS[3]
local relay, turn_ms = ARGV[1], tonumber(ARGV[2])

if #ARGV > 2 then
  redis.call('XDEL', outbox, unpack(ARGV, 3))
end

local holder = redis.call('GET', turn)
if holder and holder ~= relay then
  return false
end

local ids, entries, bytes, from = {}, {}, 0, '-'
while turn_ms > 0 and #ids < MAX_ENTRIES and bytes < MAX_BYTES do
  local found = redis.call('XRANGE', outbox, from, '+', 'COUNT', 8)
  if #found == 0 then break end
  for _, item in ipairs(found) do
    local id, entry = item[1], item[2][2]
    ids[#ids + 1], entries[#entries + 1] = id, entry
    bytes, from = bytes + #entry, '(' .. id
  end
end

if #ids > 0 then
  redis.call('SET', turn, relay, 'PX', turn_ms)
elseif holder then
  redis.call('DEL', turn)
end
return { ids, entries }

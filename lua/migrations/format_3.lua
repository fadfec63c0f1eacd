#!lua flags=allow-oom
-- Converts a shard of format 1 or 2. From then on the scripts of those releases refuse it.
--
-- KEYS  the shard's ledger, its stream `released`, and then each of its gates

if (tonumber(redis.call('HGET', KEYS[1], 'format')) or 0) >= 3 then return end

for i = 3, #KEYS do
  local key = KEYS[i]
  local taken, seq, extra_held, extra_sold, version, edition_of, hold = unpack(redis.call(
    'HMGET', key, 'taken', 'seq', 'extra_held', 'extra_sold', 'version', 'edition_of', 'hold'))
  if tonumber(taken) then
    redis.call('HSET', key, 'holders', taken - (extra_held or 0),
      'units_sold', (seq or 0) + (extra_sold or 0))
    redis.call('HDEL', key, 'extra_held', 'extra_sold', 'edition_of', 'hold')
  end
  if key:find(':c%d+$') then
    redis.call('HDEL', key, 'taken')
  elseif taken and (hold or edition_of ~= version) then
    -- It sells again once the background check has sent its terms, of which format 1 had only some.
    redis.call('HSET', key, 'frozen', 1)
    if not hold then redis.call('HDEL', key, 'edition') end
  end
end
redis.call('UNLINK', KEYS[2])
redis.call('HDEL', KEYS[1], 'stored_entry', 'paid_order', 'paid_at',
  'life', 'life_until', 'checks', 'events', 'events_at')
redis.call('HSET', KEYS[1], 'format', 3)

#!lua flags=allow-oom
-- Removes one hold, and with the last one the lock. Only the owner knows a hold's name.
--
-- KEYS  lock
-- ARGV  hold, the channel on which waiters listen
-- Reply 1, or 0 if the hold was already gone

local lock = KEYS[1]

if redis.call('HDEL', lock, 'hold:' .. ARGV[1]) == 0 then
  return 0
end
if redis.call('HINCRBY', lock, 'holds', -1) == 0 then
  local contended = redis.call('HEXISTS', lock, 'contended') == 1
  redis.call('DEL', lock)
  if contended then
    redis.call('PUBLISH', ARGV[2], lock)
  end
end
return 1

#!lua flags=allow-oom
-- Writes the quorum's token to a node, so that any later quorum starts above it.
--
-- KEYS  lock, token counter
-- ARGV  hold, token
-- Reply 1, or 0 if the node does not have this hold

if redis.call('HEXISTS', KEYS[1], 'hold:' .. ARGV[1]) == 0 then
  return 0
end
redis.call('HSET', KEYS[1], 'token', ARGV[2])
if tonumber(ARGV[2]) > tonumber(redis.call('GET', KEYS[2]) or 0) then
  redis.call('SET', KEYS[2], ARGV[2])
end
return 1

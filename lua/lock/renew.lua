#!lua flags=allow-oom
-- Extends the lease of a hold that still exists. It never shortens it.
--
-- KEYS  lock
-- ARGV  hold, lease in ms
-- Reply 1, or 0 if the hold is gone

if redis.call('HEXISTS', KEYS[1], 'hold:' .. ARGV[1]) == 0 then
  return 0
end
local clock = redis.call('TIME')
local ends = clock[1] * 1000 + math.floor(clock[2] / 1000) + ARGV[2]
redis.call('HSET', KEYS[1], 'hold:' .. ARGV[1], string.format('%.0f', ends))
redis.call('PEXPIRE', KEYS[1], ARGV[2], 'GT')
return 1

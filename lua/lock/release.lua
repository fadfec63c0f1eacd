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

-- A hold whose release never arrived would live on for as long as its owner kept coming back.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local fields, gone = redis.call('HGETALL', lock), 1
for i = 1, #fields, 2 do
  if fields[i]:find('^hold:') and tonumber(fields[i + 1]) < now then
    gone = gone + redis.call('HDEL', lock, fields[i])
  end
end

if redis.call('HINCRBY', lock, 'holds', -gone) == 0 then
  local contended = redis.call('HEXISTS', lock, 'contended') == 1
  redis.call('DEL', lock)
  if contended then
    redis.pcall('PUBLISH', ARGV[2], lock)
  end
end
return 1

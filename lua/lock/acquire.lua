#!lua flags=allow-oom
-- Adds a hold if the lock is free or already the owner's. Each hold has its own name, so a call
-- that arrives twice adds one.
--
-- The lock is a hash: owner, token, holds (their count), a field with each hold's end, and
-- contended once somebody has been turned away.
--
-- KEYS  lock, token counter, and among several nodes: the time since which this one has its data
-- ARGV  owner, hold, lease in ms, lowest acceptable token, how long a node without data stays out
-- Reply 'granted' | 'reentered', the token, the owner's holds
--       'busy', milliseconds until it is worth asking again, 0

local lock, counter, since_key = KEYS[1], KEYS[2], KEYS[3]
local owner, hold, lease, floor = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A node that forgot a lease could give a second owner a majority while that lease still runs.
-- One that restarted from a snapshot still has the key, but not the same run id.
if since_key then
  local info = redis.pcall('INFO', 'server')
  local run = type(info) == 'string' and info:match('run_id:(%x+)') or ''
  if redis.call('HGET', since_key, 'run') ~= run then
    redis.call('HSET', since_key, 'run', run, 'since', string.format('%.0f', now))
  end
  local out_for = redis.call('HGET', since_key, 'since') + ARGV[5] - now
  if out_for > 0 then
    return { 'busy', out_for, 0 }
  end
end

local holder = redis.call('HGET', lock, 'owner')
if holder and holder ~= owner then
  redis.call('HSETNX', lock, 'contended', 1)
  return { 'busy', redis.call('PTTL', lock), 0 }
end

if not holder then
  local token = string.format('%.0f', math.max((redis.call('GET', counter) or 0) + 1, floor))
  redis.call('SET', counter, token)
  redis.call('HSET', lock, 'owner', owner, 'token', token, 'holds', 0)
end
local added = redis.call('HSETNX', lock, 'hold:' .. hold, string.format('%.0f', now + lease))
local holds = redis.call('HINCRBY', lock, 'holds', added)

-- A short inner hold must not cut an outer one short.
if redis.call('PTTL', lock) < lease then
  redis.call('PEXPIRE', lock, lease)
end
return { holder and 'reentered' or 'granted', tonumber(redis.call('HGET', lock, 'token')), holds }

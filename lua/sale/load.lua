#!lua
-- Adds a chunk of buyers to the hash that a rebuild will swap in.
--
-- KEYS  ledger, gate, staged buyers
-- ARGV  the ticket, then users and their '<tick>:<price>'
-- Reply 1, or 0 if the ticket no longer holds

local ABANDONED_AFTER_MS = 60000

if redis.call('HGET', KEYS[2], 'ticket') ~= ARGV[1] then
  return 0
end
if #ARGV > 1 then
  redis.call('HSET', KEYS[3], unpack(ARGV, 2))
  redis.call('PEXPIRE', KEYS[3], ABANDONED_AFTER_MS)
end
return 1

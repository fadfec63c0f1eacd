#!lua flags=allow-oom
-- Takes back the units of dead orders. A unit returns only if its buyer's entry is that very
-- order, so it returns once however often this runs.
--
-- KEYS  ledger, gate, buyers
-- ARGV  users, each followed by the tick of their dead order
-- Reply 1, or 0 if the gate is not open and the release must wait

if read_gate(KEYS[2], KEYS[3]).state ~= 'open' then
  return 0
end

local returned = 0
for i = 1, #ARGV, 2 do
  local holding = redis.call('HGET', KEYS[3], ARGV[i])
  if holding and holding:match('^%d+') == ARGV[i + 1] then
    returned = returned + redis.call('HDEL', KEYS[3], ARGV[i])
  end
end
if returned > 0 then
  redis.call('HINCRBY', KEYS[2], 'taken', -returned)
end
return 1

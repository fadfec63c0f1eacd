#!lua flags=allow-oom
-- Remembers how many events Postgres has had. Finding fewer there later proves a rollback.
--
-- Args   perhaps events (a count, in digits)
-- Reply  'none' | {seen = {events, at}}, as it was before this call

local call, clock, shard = require('call'), require('clock'), require('shard')
local events = call.args.events

if events and tonumber(events) > (tonumber(shard.events) or -1) then
  redis.call('HSET', call.key('ledger'), 'events', events, 'events_at', call.digits(clock.now))
end
if not shard.events then
  return call.reply('none')
end
return call.reply({ seen = { events = shard.events, at = tonumber(shard.events_at) } })

#!lua flags=allow-oom
-- Shuts out of a shard every release that does not know this layout.
--
-- Args   layout
-- Reply  'done'

local call = require('call')

if require('shard').format < call.args.layout then
  redis.call('HSET', call.key('ledger'), 'format', call.args.layout)
end
return call.reply('done')

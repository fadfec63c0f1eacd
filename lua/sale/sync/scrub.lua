#!lua flags=allow-oom
-- Replaces an erased user's id in one page of the stream `released`.
--
-- Keys   released
-- Args   user, alias, ticks (of their orders), perhaps after (where the page before ended)
-- Reply  where this page ends, or null if it is empty

local call = require('call')
local args, released, is_erased = call.args, call.key('released'), {}
for _, tick in ipairs(args.ticks) do is_erased[tick] = true end

local page = redis.call('XRANGE', released, require('outbox').after(args.after), '+', 'COUNT', 32)
for _, item in ipairs(page) do
  local id, voucher, text, is_changed = item[1], item[2][1], item[2][2], false
  local orders = text:find('[' .. cjson.encode(args.user) .. ',', 1, true) and cjson.decode(text) or {}
  for _, order in ipairs(orders) do
    if order[1] == args.user and is_erased[order[2]:match('%d+')] then order[1], is_changed = args.alias, true end
  end
  if is_changed then
    redis.call('XADD', released, '*', voucher, cjson.encode(orders))
    redis.call('XDEL', released, id)
  end
end
return call.reply(#page > 0 and page[#page][1] or cjson.null)

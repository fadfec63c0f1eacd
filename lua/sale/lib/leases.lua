-- A gate that refuses everyone may let an instance do so by itself, for a moment. It then does not sell
-- before every such lease has run out. Instances time both on their own steady clocks, since Redis has
-- none. The gate's field `lease` is absent, or:
--
--   'out'        leases may be running
--   a time       the same, but the sale or its next round starts only then, when they are long over
--   'recall:…'   the gate could sell, and grants no more. It sells for whoever has waited since seeing this

local call, clock = require('call'), require('clock')

-- Well over a lease's length.
local NOTICE_MS = 400

local leases = {}

local function set(gate, value)
  if gate.lease ~= value then redis.call('HSET', gate.key, 'lease', value) end
  gate.lease = value
end

local function is_far_off(starts)
  return (tonumber(starts) or 0) - clock.now > NOTICE_MS
end

local function mark(gate, starts)
  set(gate, is_far_off(starts) and starts or 'out')
end

-- For a gate whose terms have just been set. No buyer would ever clear the mark of a line.
function leases.mark_anew(gate)
  local starts, line = unpack(redis.call('HMGET', gate.key, 'starts', 'line'))
  if (line or '') == '' then mark(gate, starts) end
end

-- Only for a caller who knows the holders. Their tag changes with each win, and a lease allows none.
function leases.offer(sale, obstacle, known)
  local gate, starts = sale.gate, sale.next_round or obstacle == 'not_started' and sale.starts
  if obstacle == 'line_only' or starts and not is_far_off(starts) then return end
  local tag = table.concat({ gate.generation, gate.seq, gate.last or 0 }, ':')
  if gate.holders > 0 and known ~= tag then return { read_holders = { tag = tag, count = gate.holders } } end
  mark(gate, starts or sale.starts)
  return { granted = obstacle }
end

-- For a gate that could sell. Returns the recall that has yet to be waited out, if there is one.
function leases.recall(gate, waited_out, salt)
  if gate.lease == waited_out or clock.now >= (tonumber(gate.lease) or math.huge) then
    redis.call('HDEL', gate.key, 'lease')
    return
  end
  if not gate.lease:find('^recall:') then set(gate, 'recall:' .. call.digits(clock.tick) .. ':' .. salt) end
  return gate.lease
end

return leases

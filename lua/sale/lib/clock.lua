-- Redis's clock, read once for the whole script. `Tick` in src/domain counts in the same way.

local EPOCH_MS, TICKS_PER_MS = 1735689600000, 4096

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

return { now = now, tick = (now - EPOCH_MS) * TICKS_PER_MS, TICKS_PER_MS = TICKS_PER_MS }

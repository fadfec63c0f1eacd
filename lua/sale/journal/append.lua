#!lua flags=allow-oom
-- Adds commits to the journal, and drops its oldest. With none, it only tells how the journal stands.
--
-- Keys   deployment, journal, journal-head, journal-recent (the ids that were added last)
-- Args   stamp = {deployment, epoch, mark} (as Postgres had them), max_bytes, max_age_ms,
--        commits = [{id, kind, at}], and after the JSON, each one's body
-- Reply  {head = {epoch, from, last, marked, has_forgotten}} | 'outlived' | 'foreign'

local call, clock, journal = require('call'), require('clock'), require('journal')
local RECENT, DROPS_A_CALL = 4096, 64
local args, digits, recent = call.args, call.digits, call.key('journal-recent')
local epoch, mark = tonumber(args.stamp.epoch), tonumber(args.stamp.mark)

local deployment = redis.call('GET', call.key('deployment'))
if not deployment then
  redis.call('SET', call.key('deployment'), args.stamp.deployment)
elseif deployment ~= args.stamp.deployment then
  return call.reply('foreign')
end
-- What has been replayed into a later life is all that counts.
if epoch < journal.epoch then return call.reply('outlived') end
journal.epoch, journal.marked = epoch, math.max(journal.marked, mark)

if journal.last < math.max(mark, 1) then
  -- What is left of it has a hole, and may name a user who has been erased since.
  redis.call('UNLINK', journal.key, recent)
  journal.last = math.max(mark, 1)
  if mark > 1 then journal.has_forgotten = redis.call('HSET', journal.head_key, 'forgot', 1) >= 0 end
end
if redis.call('EXISTS', journal.key) == 0 then journal.from, journal.bytes = journal.last, 0 end

local before = journal.last
for i, commit in ipairs(args.commits) do
  if redis.call('ZADD', recent, 'NX', commit.id, commit.id) == 1 then
    journal.add(commit.id, commit.kind, commit.at, ARGV[i + 1])
  end
end

if journal.last > before then
  redis.call('ZREMRANGEBYRANK', recent, 0, -RECENT - 1)
  redis.call('PEXPIRE', journal.key, args.max_age_ms)
  local too_old = (clock.now - args.max_age_ms) * 1000
  -- What Postgres has not marked is kept, or a mere restart would look like a loss.
  local is_over = journal.bytes > args.max_bytes or journal.from < too_old
  for _ = 1, is_over and DROPS_A_CALL + #args.commits or 0 do
    local oldest = redis.call('XRANGE', journal.key, '-', digits(mark), 'COUNT', 1)[1]
    if not oldest or journal.bytes <= args.max_bytes and journal.position(oldest) >= too_old then break end
    journal.remove(oldest)
    journal.from = journal.position(oldest)
  end
end

journal.save()
return call.reply({ head = {
  epoch = digits(journal.epoch), from = digits(journal.from), last = digits(journal.last),
  marked = digits(journal.marked), has_forgotten = journal.has_forgotten,
} })

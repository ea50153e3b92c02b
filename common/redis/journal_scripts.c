#include "common/redis/journal_scripts.h"

#include "common/redis/journal.h"

#define MOST_SOURCES "1024"
_Static_assert(LIMIT_SOURCES == 1024, "the scripts have this limit as text");

/* KEYS are the state, the intake and the log. A reply is an outcome, the epoch, an entry's id, the
 * log's count, the loss, and perhaps more. A full Redis lets a script write only once it has
 * deleted, which is what `despite_oom` is for. */
#define PRELUDE                                                                                    \
    "local DONE, GONE, FULL, CONFLICT, AGAIN, LOST, FORGOTTEN = 0, 1, 2, 3, 4, 5, 6\n"             \
    "local REPEATED, ELSEWHERE, CROWDED = 7, 8, 9\n"                                               \
    "local ROWS, HISTORY, MIB = 1, 2, 1048576\n"                                                   \
    "local state, intake, log = KEYS[1], KEYS[2], KEYS[3]\n"                                       \
    "local epoch, last, count, lost =\n"                                                           \
    "  unpack(redis.call('HMGET', state, 'epoch', 'last', 'count', 'lost'))\n"                     \
    "if not epoch then return {GONE, 0, '0-0', 0, 0} end\n"                                        \
    "local function reply(outcome, id, more)\n"                                                    \
    "  return {outcome, epoch, id or last, count, lost or 0, more}\n"                              \
    "end\n"                                                                                        \
    "local function despite_oom() redis.call('HDEL', state, '') end\n"                             \
    "local function find(stream, id) return redis.call('XRANGE', stream, id, id)[1] end\n"         \
    "local function field(entry, name)\n"                                                          \
    "  for i = 1, #entry[2], 2 do if entry[2][i] == name then return entry[2][i + 1] end end\n"    \
    "end\n"

/* A key of over 512 MB cannot move to another master. The log may pass the limit by what is written
 * between two measurements. A measurement is nil where MEMORY is denied. */
#define MEASURE                                                                                    \
    "local MOST_BYTES, MEASURED_EVERY = 256 * MIB, 8 * MIB\n"                                      \
    "local function measure(stream)\n"                                                             \
    "  return tonumber(redis.pcall('MEMORY', 'USAGE', stream, 'SAMPLES', 0))\n"                    \
    "end\n"

/* Entries may be large, so a script takes them one at a time, and counts their bytes. */
#define WALK                                                                                       \
    "local walked = 0\n"                                                                           \
    "local function walk(command, stream, from, to)\n"                                             \
    "  return function()\n"                                                                        \
    "    local entry = redis.call(command, stream, from, to, 'COUNT', 1)[1]\n"                     \
    "    if not entry then return nil end\n"                                                       \
    "    for _, word in ipairs(entry[2]) do walked = walked + #word end\n"                         \
    "    from = '(' .. entry[1]\n"                                                                 \
    "    return entry\n"                                                                           \
    "  end\n"                                                                                      \
    "end\n"

/* clang-format off */
/* ARGV: the id and the number of the position. One that has been trimmed from the log cannot be
 * looked up. For those, the state keeps the gaps: when the journal's master has changed, the time
 * from its latest entry until that was noticed. */
const char journal_begin_script[] = PRELUDE
    LAYOUT_LUA_NOW
    "local id, number = ARGV[1], tonumber(ARGV[2])\n"
    "local function ms(of) return tonumber(of:match('%d+')) end\n"
    "local info = redis.pcall('INFO', 'replication')\n"
    "local master = type(info) == 'string' and info:match('master_replid:(%x+)') or ''\n"
    "local known, gaps = unpack(redis.call('HMGET', state, 'master', 'gaps'))\n"
    "gaps = gaps or ''\n"
    "despite_oom()\n"
    "if known and known ~= master then\n"
    "  local latest = redis.call('XREVRANGE', intake, '+', '-', 'COUNT', 1)[1]\n"
    "  gaps = gaps:sub(-1024) .. string.format(' %.0f-%.0f', ms(latest and latest[1] or last), now)\n"
    "end\n"
    "local function has_been_through()\n"
    "  if number == 0 or number == count + 0 then return number == 0 or id == last end\n"
    "  if number > count + 0 then return find(intake, id) end\n"
    "  if number > count - redis.call('XLEN', log) then\n"
    "    local entry = find(log, id)\n"
    "    return entry and field(entry, 'number') == ARGV[2]\n"
    "  end\n"
    "  for from, to in gaps:gmatch(' (%d+)-(%d+)') do\n"
    "    if ms(id) > from + 0 and ms(id) < to + 0 then return false end\n"
    "  end\n"
    "  return true\n"
    "end\n"
    "if tonumber(lost or 0) < HISTORY and not has_been_through() then\n"
    "  lost = HISTORY; redis.call('HSET', state, 'lost', lost)\n"
    "end\n"
    "epoch = epoch + 1\n"
    "redis.call('HSET', state, 'epoch', epoch, 'master', master, 'gaps', gaps)\n"
    "return reply(DONE)\n";

const char journal_poll_script[] = PRELUDE
    "return reply(DONE, last, redis.call('XLEN', intake))\n";

/* The state has two positions for each source: `a:SOURCE` of the last entry that was appended,
 * which judges the next, and `p:SOURCE` of the last in the log, from which a new copy starts. */
const char journal_positions_script[] = PRELUDE
    "local listed = {}\n"
    "for _, name in ipairs(redis.call('HEXISTS', state, 'sources') == 1\n"
    "  and redis.call('HKEYS', state) or {}) do\n"
    "  if name:sub(1, 2) == 'p:' then\n"
    "    listed[#listed + 1] = name:sub(3)\n"
    "    listed[#listed + 1] = redis.call('HGET', state, name)\n"
    "  end\n"
    "end\n"
    "return reply(DONE, last, listed)\n";

const char journal_loss_script[] = PRELUDE
    "despite_oom()\n"
    "if not lost then lost = ROWS; redis.call('HSET', state, 'lost', lost) end\n"
    "return reply(DONE)\n";

const char journal_accept_script[] = PRELUDE
    "if not lost then return reply(DONE) end\n"
    "for _, name in ipairs(redis.call('HKEYS', state)) do\n"
    "  if name:sub(1, 1) == 'w' then redis.call('HDEL', state, name) end\n"
    "end\n"
    "redis.call('HDEL', state, 'lost', 'surveyed')\n"
    "return reply(DONE)\n";

/* ARGV: the witnesses. */
const char journal_survey_script[] = PRELUDE
    "despite_oom()\n"
    "for at = 1, #ARGV, 2 do redis.call('HSETNX', state, ARGV[at], ARGV[at + 1]) end\n"
    "redis.call('HSET', state, 'surveyed', 1)\n"
    "return reply(DONE)\n";

/* ARGV: the id and the number of the basis, or two empty strings; the earlier id, or an empty
 * string; the fields, ids first and the token last. A writer that is far behind, or ahead since a
 * failover, conflicts with anything. Lua's numbers hold 53 bits, so positions stay text. */
const char journal_append_script[] = PRELUDE
    MEASURE
    "if ARGV[3] ~= '' then\n"
    "  local entry = find(intake, ARGV[3]) or find(log, ARGV[3])\n"
    "  if entry and field(entry, 'token') == ARGV[#ARGV] then return reply(DONE, ARGV[3]) end\n"
    "  if count + 0 > redis.call('XLEN', log)\n"
    "    and #redis.call('XRANGE', log, '-', ARGV[3], 'COUNT', 1) == 0 then return reply(LOST) end\n"
    "end\n"
    "if lost then return reply(FORGOTTEN) end\n"
    "local given, had = {}, nil\n"
    "for at = 4, #ARGV, 2 do given[ARGV[at]] = ARGV[at + 1] end\n"
    "if given.source then\n"
    "  local to = given.position\n"
    "  had = redis.call('HGET', state, 'a:' .. given.source)\n"
    "  if had and (#to < #had or #to == #had and to <= had) then return reply(REPEATED) end\n"
    "  if given.if_position and given.if_position ~= (had or '0') then\n"
    "    return reply(ELSEWHERE, last, had or '0')\n"
    "  end\n"
    "  if not had and tonumber(redis.call('HGET', state, 'sources') or 0) >= " MOST_SOURCES " then\n"
    "    return reply(CROWDED)\n"
    "  end\n"
    "end\n"
    "local waiting, bytes = redis.call('XLEN', intake), #ARGV[5] + #ARGV[7]\n"
    "if waiting >= 1024 then return reply(FULL) end\n"
    "if waiting > 0 and bytes > 65536 then\n"
    WALK
    "  local measured = measure(intake)\n"
    "  if not measured then\n"
    "    for _ in walk('XRANGE', intake, '-', '+') do if walked > MOST_BYTES then break end end\n"
    "  end\n"
    "  if (measured or walked) + bytes > MOST_BYTES then return reply(FULL) end\n"
    "end\n"
    "if ARGV[1] ~= '' then\n"
    WALK
    "  local behind, own = count - ARGV[2], nil\n"
    "  local function clashes(entry)\n"
    "    if not own then\n"
    "      own = {}\n"
    "      for at = 1, #ARGV[5], 8 do own[ARGV[5]:sub(at, at + 7)] = true end\n"
    "    end\n"
    "    local ids = field(entry, 'ids') or field(entry, 'deleted') or ''\n"
    "    for at = 1, #ids, 8 do if own[ids:sub(at, at + 7)] then return true end end\n"
    "    return walked > 64 * MIB\n"
    "  end\n"
    "  if behind > 256 then return reply(CONFLICT) end\n"
    "  for entry in walk('XREVRANGE', intake, '+', '-') do\n"
    "    if clashes(entry) then return reply(CONFLICT, entry[1]) end\n"
    "  end\n"
    "  for entry in walk('XREVRANGE', log, '+', '(' .. ARGV[1]) do\n"
    "    behind = behind - 1\n"
    "    if behind < 0 or clashes(entry) then return reply(CONFLICT, entry[1]) end\n"
    "  end\n"
    "  if behind ~= 0 then return reply(CONFLICT) end\n"
    "end\n"
    "local id = redis.call('XADD', intake, '*', unpack(ARGV, 4))\n"
    "if given.source then\n"
    "  redis.call('HSET', state, 'a:' .. given.source, given.position)\n"
    "  if not had then redis.call('HINCRBY', state, 'sources', 1) end\n"
    "end\n"
    "return reply(DONE, id)\n";

/* ARGV: the fields of a journal_finish, the witnesses last. A finished entry has a field in the
 * state, which holds its epoch, and while it waits another with these arguments. After the clock was
 * set back, ids stay in one millisecond, and must leave it before their sequence numbers outgrow a
 * stamp. A log that cannot be measured is trimmed by the state's `spans`, newest first: the number
 * of the entry at each measurement, and the bytes written since the one before. */
const char journal_finish_script[] = PRELUDE
    MEASURE
    "local id, made, WITNESSES = ARGV[1], ARGV[4], 6\n"
    "local function front() return redis.call('XRANGE', intake, '-', '+', 'COUNT', 1)[1] end\n"
    "local function testify(words)\n"
    "  for at = WITNESSES, #words, 1024 do\n"
    "    redis.call('HSET', state, unpack(words, at, math.min(at + 1023, #words)))\n"
    "  end\n"
    "end\n"
    "local function trim_by_spans(bytes)\n"
    "  local spans, total = redis.call('HGET', state, 'spans') or '', 0\n"
    "  spans = string.format('%.0f:%.0f ', count, bytes) .. spans\n"
    "  for number, size, after in spans:gmatch('(%d+):(%d+) ()') do\n"
    "    total = total + size\n"
    "    if total > MOST_BYTES then\n"
    "      redis.call('XTRIM', log, 'MAXLEN', math.max(count - number, 1))\n"
    "      spans = spans:sub(1, after - 1)\n"
    "      break\n"
    "    end\n"
    "  end\n"
    "  redis.call('HSET', state, 'spans', spans)\n"
    "end\n"
    "local entry = front()\n"
    "if not (entry and entry[1] == id or find(intake, id)) then\n"
    "  return reply(find(log, id) and DONE or LOST)\n"
    "end\n"
    "local since_low, since_high = struct.unpack('<I4I4', ARGV[5])\n"
    "for at = 1, #made, 2 do\n"
    "  local witness = redis.call('HGET', state, 'w' .. made:sub(at, at + 1))\n"
    "  if witness and not lost then\n"
    "    local low, high = struct.unpack('<I4I4', witness, 9)\n"
    "    if high < since_high or high == since_high and low <= since_low then\n"
    "      lost = ROWS; redis.call('HSET', state, 'lost', lost)\n"
    "    end\n"
    "  end\n"
    "end\n"
    "if lost then return reply(FORGOTTEN) end\n"
    "if epoch ~= ARGV[2] then return reply(AGAIN) end\n"
    "redis.call('HSET', state, id, epoch)\n"
    "if entry[1] ~= id then redis.call('HSET', state, id .. 'w', cmsgpack.pack(ARGV)) end\n"
    "local unmeasured = tonumber(redis.call('HGET', state, 'unmeasured') or MEASURED_EVERY)\n"
    "while entry and redis.call('HGET', state, entry[1]) == epoch do\n"
    "  last, count = entry[1], count + 1\n"
    "  local fields = {'number', count}\n"
    "  for _, name in ipairs({'ids', 'deleted', 'rows', 'tags', 'source', 'position', 'token'}) do\n"
    "    local value = field(entry, name)\n"
    "    if value then\n"
    "      fields[#fields + 1] = name; fields[#fields + 1] = value\n"
    "      unmeasured = unmeasured + #value + 32\n"
    "    end\n"
    "  end\n"
    "  redis.call('XADD', log, 'MAXLEN', ARGV[3], last, unpack(fields))\n"
    "  local source, position = field(entry, 'source'), field(entry, 'position')\n"
    "  if source and position and redis.call('HEXISTS', state, 'a:' .. source) == 1 then\n"
    "    redis.call('HSET', state, 'p:' .. source, position)\n"
    "  end\n"
    "  if unmeasured >= MEASURED_EVERY then\n"
    "    local measured = measure(log)\n"
    "    if not measured then trim_by_spans(unmeasured) end\n"
    "    while measured and measured > MOST_BYTES and redis.call('XLEN', log) > 1 do\n"
    "      redis.call('XTRIM', log, 'MAXLEN', math.floor(redis.call('XLEN', log) * 15 / 16))\n"
    "      measured = measure(log)\n"
    "    end\n"
    "    unmeasured = 0\n"
    "  end\n"
    "  local kept = last ~= id and redis.call('HGET', state, last .. 'w')\n"
    "  if kept or last == id then testify(kept and cmsgpack.unpack(kept) or ARGV) end\n"
    "  redis.call('HSET', state, 'last', last, 'count', count, 'unmeasured', unmeasured)\n"
    "  redis.call('HDEL', state, last, last .. 'w')\n"
    "  local ms, sequence = last:match('(%d+)-(%d+)')\n"
    "  if #sequence > 5 then redis.pcall('XSETID', intake, string.format('%.0f-0', ms + 1)) end\n"
    "  redis.call('XDEL', intake, last)\n"
    "  entry = front()\n"
    "end\n"
    "return reply(DONE)\n";

/* ARGV: the lease's milliseconds, and 1 to renew it. Even a claim that finds nothing takes a lease,
 * longer the more it has read, so that a fleet does not read the intake over and over. A lease or a
 * grace that began in the future stems from another clock, and does not count. */
const char journal_claim_script[] = PRELUDE
    LAYOUT_LUA_NOW
    WALK
    "if lost then return reply(FORGOTTEN) end\n"
    "local function runs(from, ms) return ms and now >= from and now < from + ms end\n"
    "local length, lease = tonumber(ARGV[1]), redis.call('HGET', state, 'lease')\n"
    "local claimed, seen = {}, 0\n"
    "if ARGV[2] == '1' or not runs(lease - length, length) then\n"
    "  for entry in walk('XRANGE', intake, '-', '+') do\n"
    "    seen = seen + 1\n"
    "    local grace = tonumber(field(entry, 'grace') or '')\n"
    "    local finished = seen > 1 and redis.call('HGET', state, entry[1]) == epoch\n"
    "    if not (finished or runs(tonumber(entry[1]:match('%d+')), grace)) then\n"
    "      claimed[#claimed + 1] = entry\n"
    "    end\n"
    "    if seen == 16 or walked >= 4 * MIB then break end\n"
    "  end\n"
    "  local rest = math.min(20 + math.floor(32 * walked / MIB), length)\n"
    "  redis.call('HSET', state, 'lease', now + (#claimed > 0 and length or rest))\n"
    "end\n"
    "return reply(DONE, last, claimed)\n";
/* clang-format on */

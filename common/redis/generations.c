/* The key LAYOUT_GENERATIONS is a hash from a generation to "BUCKETS TIME". The time is
 * Redis's, in milliseconds: when the lease ends, or, if negative, when the generation was retired.
 *
 * Two more fields tell a table that was ended on purpose from one that was lost. No generation up
 * to `ended` is wanted any more. Until the time `held`, a sidecar holds one that was lost. */
#include "common/redis/generations.h"

#include <stdio.h>

enum {
    MOST_A_SWEEP = 64,
    WINDOW = 4096,
    HELD_MS = 2000,
};

/* KEYS of each: the head, and the generations.
 * ARGV: the generation, its buckets, the lease's length, and whether it is new. */
static const char lease_script[] = LAYOUT_LUA_NOW
    "local entry = redis.call('HGET', KEYS[2], ARGV[1])\n"
    "if ARGV[4] == '1' then\n"
    "  if entry or redis.call('HGET', KEYS[1], 'generation') == ARGV[1] then return 0 end\n"
    "elseif not entry or entry:find(' %-') then return 0 end\n"
    "redis.call('HSET', KEYS[2], ARGV[1], string.format('%s %.0f', ARGV[2], now + ARGV[3]))\n"
    "return 1\n";

/* ARGV: the abandoned generation, and the most to list. A full Redis lets a script write only once
 * it has deleted. */
static const char retire_script[] = LAYOUT_LUA_NOW
    "redis.call('HDEL', KEYS[2], redis.call('HGET', KEYS[1], 'generation') or '0')\n"
    "local entries, retired = redis.call('HGETALL', KEYS[2]), {}\n"
    "for i = 1, #entries, 2 do\n"
    "  local buckets, time = entries[i + 1]:match('^(%d+) (%-?%d+)$')\n"
    "  time = tonumber(time)\n"
    "  if time and time >= 0 and (time < now or entries[i] == ARGV[1]) then\n"
    "    time = -now\n"
    "    redis.call('HSET', KEYS[2], entries[i], string.format('%s %.0f', buckets, time))\n"
    "  end\n"
    "  if time and time < 0 and #retired < tonumber(ARGV[2]) then\n"
    "    retired[#retired + 1] = {entries[i], buckets, math.max(now + time, 0)}\n"
    "  end\n"
    "end\n"
    "return retired\n";

/* ARGV: the generation, and how long to hold the name. It replies with a generations_fate.
 * A generation in the place of a lost one gets a journal_loss: one that is older, or that was made
 * within the last minute. After that, a sidecar that was cut off must not stop a fleet that has
 * started over. */
static const char fate_script[] = LAYOUT_LUA_NOW
    "local REPLACED, REMOVED, LOST, HISTORY, ALL = 0, 1, 2, 2, 3\n"
    "local own, current = tonumber(ARGV[1]), redis.call('HGET', KEYS[1], 'generation')\n"
    "local ended, entry = unpack(redis.call('HMGET', KEYS[2], 'ended', ARGV[1]))\n"
    "if current == ARGV[1] then return LOST end\n"
    "if ended and tonumber(ended) >= own\n"
    "  or entry and entry:find(' %-') and (not current or tonumber(current) > own) then\n"
    "  return current and REPLACED or REMOVED\n"
    "end\n"
    "redis.call('HDEL', KEYS[2], '')\n"
    "local state = current and KEYS[1] .. ':' .. current .. ':state'\n"
    "if not current then\n"
    "  redis.call('HSET', KEYS[2], 'held', string.format('%.0f', now + ARGV[2]))\n"
    "elseif now < (redis.call('HGET', state, 'made') or 0) + 60000 and tonumber(current) > own "
    "then\n"
    "  redis.call('HSET', state, 'lost', ALL)\n"
    "elseif tonumber(current) < own and redis.call('EXISTS', state) == 1 then\n"
    "  redis.call('HSET', state, 'lost', HISTORY)\n"
    "end\n"
    "return LOST\n";

struct sweep {
    struct {
        uint64_t generation, buckets, age_ms;
    } retired[MOST_A_SWEEP];
    size_t count;
    struct status failure;
};

static struct redis_command *start_script(struct redis_client *client, const char *script,
                                          const struct layout_head *head)
{
    struct redis_command *command = redis_script(client, script, 2);
    layout_add_key(command, head, LAYOUT_HEAD);
    layout_add_key(command, head, LAYOUT_GENERATIONS);
    return command;
}

struct redis_command *generations_ask_fate(struct redis_client *client,
                                           const struct layout_head *head)
{
    struct redis_command *command = start_script(client, fate_script, head);
    redis_add_number(command, head->generation);
    redis_add_number(command, HELD_MS);
    return command;
}

enum generations_fate generations_read_fate(const struct redis_reply *reply)
{
    uint64_t fate;
    return redis_number(reply, &fate) && fate < GENERATION_LOST ? (enum generations_fate)fate
                                                                : GENERATION_LOST;
}

static enum status_code take_lease(const struct redis_reply *reply, void *fault,
                                   struct status *status)
{
    if (redis_is(reply, REDIS_INTEGER) && reply->integer == 1)
        return STATUS_OK;
    return status_fail(status, STATUS_CONFLICT, "%s; try again", (const char *)fault);
}

static enum status_code lease(struct redis_client *client, const struct layout_head *head,
                              bool fresh, struct status *status)
{
    struct redis_command *command = start_script(client, lease_script, head);
    redis_add_number(command, head->generation);
    redis_add_number(command, head->buckets);
    redis_add_number(command, GENERATIONS_LEASE_MS);
    redis_add_number(command, fresh);
    return layout_ask(client, command, take_lease,
                      fresh ? "the new generation's number is in use"
                            : "the store has given up this generation, after a pause or a failover",
                      status);
}

enum status_code generations_lease(struct redis_client *client, const struct layout_head *head,
                                   struct status *status)
{
    return lease(client, head, true, status);
}

enum status_code generations_renew(struct redis_client *client, const struct layout_head *head,
                                   struct status *status)
{
    return lease(client, head, false, status);
}

static enum status_code take_retired(const struct redis_reply *reply, void *context,
                                     struct status *status)
{
    (void)status;
    struct sweep *sweep = context;
    for (size_t i = 0; i < MOST_A_SWEEP && redis_item(reply, i); i++) {
        const struct redis_reply *entry = &reply->items[i];
        const size_t at = sweep->count;
        sweep->count += redis_number(redis_item(entry, 0), &sweep->retired[at].generation) &&
                        redis_number(redis_item(entry, 1), &sweep->retired[at].buckets) &&
                        redis_number(redis_item(entry, 2), &sweep->retired[at].age_ms) &&
                        sweep->retired[at].buckets <= INT32_MAX;
    }
    return STATUS_OK;
}

static void note_failure(const struct redis_result *result)
{
    struct sweep *sweep = result->context;
    if (result->failure)
        sweep->failure = *result->failure;
}

static void send_part(struct redis_command *command, struct sweep *sweep)
{
    const struct redis_call call = {.done = note_failure, .context = sweep, .repeatable = true};
    redis_send(command, &call, &sweep->failure);
}

static void delete_rows(struct redis_client *client, const struct layout_head *head,
                        struct sweep *sweep)
{
    for (uint64_t bucket = 0; bucket < head->buckets && !sweep->failure.code; bucket++) {
        struct redis_command *command = redis_command(client, "UNLINK");
        layout_add_bucket_key(command, head, bucket);
        send_part(command, sweep);
        redis_wait(client, WINDOW);
    }
    redis_wait(client, 0);
}

static void forget(struct redis_client *client, const struct layout_head *head, struct sweep *sweep)
{
    struct redis_command *command = redis_command(client, "HDEL");
    layout_add_key(command, head, LAYOUT_GENERATIONS);
    redis_add_number(command, head->generation);
    send_part(command, sweep);
    redis_wait(client, 0);
}

/* A slow writer may still add rows to a generation just retired, so it is swept again later, and
 * only then forgotten. */
enum status_code generations_sweep(struct redis_client *client, const char *table,
                                   uint64_t abandoned, struct status *status)
{
    struct layout_head head = {0};
    snprintf(head.table, sizeof head.table, "%s", table);
    struct redis_command *command = start_script(client, retire_script, &head);
    redis_add_number(command, abandoned);
    redis_add_number(command, MOST_A_SWEEP);
    struct sweep sweep = {0};
    TRY(layout_ask(client, command, take_retired, &sweep, status));
    for (size_t i = 0; i < sweep.count && !sweep.failure.code; i++) {
        head.generation = sweep.retired[i].generation;
        head.buckets = sweep.retired[i].buckets;
        delete_rows(client, &head, &sweep);
        if (!sweep.failure.code && sweep.retired[i].age_ms > GENERATIONS_LEASE_MS)
            forget(client, &head, &sweep);
    }
    if (sweep.failure.code)
        *status = sweep.failure;
    return sweep.failure.code;
}

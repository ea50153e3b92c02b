#include "daemon/remote/journal/push.h"

#include <stdlib.h>

#include "daemon/remote/remote.h"

/* KEYS: a bucket. ARGV: the stamp, the ids, their rows or nothing, their tags or nothing.
 * It replies 1 if it has made the bucket. Lua's numbers hold 53 bits, so stamps are compared in
 * halves. The usual case comes first: one row, which overwrites another and keeps its tags. */
static const char store_script[] =
    "local stamp, ids, rows, tags = ARGV[1], ARGV[2], ARGV[3], ARGV[4]\n"
    "local low, high = struct.unpack('<I4I4', stamp)\n"
    "local olds\n"
    "if #ids == 8 and #rows > 0 and #tags == 0 then\n"
    "  local old = redis.call('HGET', KEYS[1], ids)\n"
    "  if old and #old >= 24 then\n"
    "    local its_low, its_high, rest = struct.unpack('<I4I4c16', old)\n"
    "    if its_high < high or its_high == high and its_low < low then\n"
    "      return redis.call('HSET', KEYS[1], ids, stamp .. rest .. rows)\n"
    "    end\n"
    "  end\n"
    "  olds = {old}\n"
    "end\n"
    "local function yields(value, at)\n"
    "  local its_low, its_high = struct.unpack('<I4I4', value, at)\n"
    "  return its_high < high or its_high == high and its_low < low\n"
    "end\n"
    "local count = #ids / 8\n"
    "local size, unwritten = #rows / count, string.rep('\\0', 24)\n"
    "if #rows == 0 then tags = string.rep('\\0', #ids) end\n"
    "local fields, changes, makes = {}, {}, true\n"
    "for i = 1, count do fields[i] = ids:sub(8 * i - 7, 8 * i) end\n"
    "for i, old in ipairs(olds or redis.call('HMGET', KEYS[1], unpack(fields))) do\n"
    "  if old then makes = false end\n"
    "  if not old or #old < 24 then old = unwritten end\n"
    "  local takes_row, takes_tags = yields(old, 1), #tags > 0 and yields(old, 9)\n"
    "  if takes_row or takes_tags then\n"
    "    changes[#changes + 1] = fields[i]\n"
    "    changes[#changes + 1] = (takes_row and stamp or old:sub(1, 8))\n"
    "      .. (takes_tags and stamp .. tags:sub(8 * i - 7, 8 * i) or old:sub(9, 24))\n"
    "      .. (takes_row and rows:sub(size * (i - 1) + 1, size * i) or old:sub(25))\n"
    "  end\n"
    "end\n"
    "makes = makes and redis.call('EXISTS', KEYS[1]) == 0\n"
    "if #changes > 0 then redis.call('HSET', KEYS[1], unpack(changes)) end\n"
    "return makes and 1 or 0\n";

/* One argument with the piece's items of an array, which may be NULL. */
static void add_items(struct redis_command *command, struct piece piece, const void *items,
                      size_t size)
{
    uint8_t *room = redis_add_room(command, items ? piece.count * size : 0);
    for (uint32_t i = 0; room && items && i < piece.count; i++)
        memcpy(room + i * size, (const uint8_t *)items + piece.places[i] * size, size);
}

static struct redis_command *ask(struct fanout *fanout, uint64_t bucket, struct piece piece)
{
    const struct push *push = (struct push *)fanout;
    const uint64_t stamp = entry_stamp(push->id);
    struct redis_command *command = redis_script(fanout->client, store_script, 1);
    layout_stem_add_key(command, &fanout->stem, bucket);
    redis_add(command, &stamp, sizeof stamp);
    add_items(command, piece, push->batch.ids, sizeof(uint64_t));
    add_items(command, piece, push->batch.rows, fanout->head->format.stride);
    add_items(command, piece, push->batch.tags, sizeof(uint64_t));
    return command;
}

static void take(struct fanout *fanout, struct piece piece, const struct redis_reply *reply)
{
    struct push *push = (struct push *)fanout;
    struct journal_finish *finish = &push->finish;
    const uint64_t id = fanout->ids[piece.places[0]];
    const uint16_t part =
        witness_part(fanout->head, &fanout->stem, layout_bucket(fanout->head, id));
    if (bitmap_get(push->written.bits, part))
        return;
    bitmap_put(push->written.bits, part, true);
    finish->witnesses[finish->witness_count++] = (struct witness){part, id, entry_stamp(push->id)};
    if (witness_parts_are_buckets(fanout->head) && redis_is(reply, REDIS_INTEGER) && reply->integer)
        finish->made[finish->made_count++] = part;
}

static void end(struct push *push)
{
    free(push->finish.witnesses);
    push->done(push);
}

static void store(struct push *push)
{
    push->written = (struct parts){0};
    push->finish.witness_count = push->finish.made_count = 0;
    fanout_start(&push->fanout);
}

static void on_finished(const struct redis_result *result)
{
    struct push *push = result->context;
    const struct journal_reply reply = journal_read(result->reply);
    if (reply.outcome == JOURNAL_AGAIN) {
        push->finish.epoch = reply.epoch;
        store(push);
        return;
    }
    if (result->failure)
        push->fanout.status = *result->failure;
    else
        journal_check(reply.outcome, &push->fanout.status);
    end(push);
}

static void finish(struct fanout *fanout)
{
    struct push *push = (struct push *)fanout;
    const struct redis_call call = {.done = on_finished,
                                    .context = push,
                                    .repeatable = true,
                                    .steady = true,
                                    .failovers = fanout->failovers};
    if (fanout->status.code != STATUS_OK ||
        redis_send(journal_finish(fanout->client, fanout->head, &push->finish), &call,
                   &fanout->status) != STATUS_OK)
        end(push);
}

/* The parts that were made follow the witnesses, in one block. */
static enum status_code prepare(struct push *push, const struct replica *replica)
{
    const size_t most = min_u64(push->batch.count, WITNESS_PARTS) + 1;
    struct witness *witnesses = malloc(most * (sizeof *witnesses + sizeof *push->finish.made));
    push->finish =
        (struct journal_finish){.id = push->id,
                                .epoch = push->epoch,
                                .log_length = replica->follower.remote->config.stream_length,
                                .witnesses = witnesses,
                                .since = entry_stamp(replica->position.id)};
    if (!witnesses)
        return status_fail(&push->fanout.status, STATUS_OUT_OF_MEMORY, "there is no memory for it");
    push->finish.made = (uint16_t *)(witnesses + most);
    return replica->verdict.loss == LOSS_NONE
               ? STATUS_OK
               : journal_check(JOURNAL_FORGOTTEN, &push->fanout.status);
}

void push_start(struct push *push, struct redis_client *client, const struct replica *replica)
{
    static const struct fanout_work work = {ask, take, finish};
    push->fanout = (struct fanout){.work = &work,
                                   .client = client,
                                   .head = &replica->head,
                                   .ids = push->batch.ids,
                                   .count = push->batch.count,
                                   .failovers = replica->verdict.failovers,
                                   .replicated = true};
    if (prepare(push, replica) == STATUS_OK)
        store(push);
    else
        end(push);
}

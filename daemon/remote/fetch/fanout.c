#include "daemon/remote/fetch/fanout.h"

#include <stdlib.h>

enum {
    SPARSEST = 16, /* buckets an id */
    PIECE_IDS = 512,
    PIECE_BYTES = 1 << 20,
    WINDOW_IDS = 16384,
    WINDOW_BYTES = 16 << 20,
};

/* A counting sort. Among many more buckets than ids, too few ids share one for that to pay. */
static enum status_code sort(struct fanout *fanout)
{
    const uint64_t count = fanout->count;
    const uint64_t buckets = fanout->head->buckets <= SPARSEST * count ? fanout->head->buckets : 0;
    fanout->order = calloc(2 * count + buckets + 1, sizeof *fanout->order);
    if (!fanout->order)
        return status_fail(&fanout->status, STATUS_OUT_OF_MEMORY, "cannot sort the ids");
    uint32_t *bucket_of = fanout->buckets = fanout->order + count;
    uint32_t *starts = bucket_of + count;
    for (uint64_t i = 0; i < count; i++)
        bucket_of[i] = (uint32_t)layout_bucket(fanout->head, fanout->ids[i]);
    for (uint64_t i = 0; buckets > 0 && i < count; i++)
        starts[bucket_of[i] + 1]++;
    for (uint64_t bucket = 1; bucket < buckets; bucket++)
        starts[bucket] += starts[bucket - 1];
    for (uint64_t i = 0; i < count; i++)
        fanout->order[buckets > 0 ? starts[bucket_of[i]]++ : i] = (uint32_t)i;
    return STATUS_OK;
}

static uint64_t bucket_at(const struct fanout *fanout, uint64_t at)
{
    return fanout->buckets[fanout->order[at]];
}

static void on_reply(const struct redis_result *result);

static enum status_code send_piece(struct fanout *fanout)
{
    const uint64_t first = fanout->sent;
    const uint64_t bucket = bucket_at(fanout, first);
    const uint64_t most = min_u64(min_u64(PIECE_IDS, PIECE_BYTES / fanout->head->format.stride),
                                  fanout->count - first);
    struct piece piece = {fanout->order + first, 1};
    while (piece.count < most && bucket_at(fanout, first + piece.count) == bucket)
        piece.count++;
    const struct redis_call call = {.done = on_reply,
                                    .context = fanout,
                                    .tag = first << 32 | piece.count,
                                    .repeatable = true,
                                    .replicated = fanout->replicated,
                                    .steady = true,
                                    .failovers = fanout->failovers};
    TRY(redis_send(fanout->work->ask(fanout, bucket, piece), &call, &fanout->status));
    fanout->sent += piece.count;
    return STATUS_OK;
}

static void advance(struct fanout *fanout)
{
    const uint64_t window = min_u64(WINDOW_IDS, WINDOW_BYTES / fanout->head->format.stride);
    while (fanout->status.code == STATUS_OK && fanout->sent < fanout->count &&
           fanout->sent - fanout->answered < window)
        send_piece(fanout);
    if (fanout->answered < fanout->sent)
        return;
    free(fanout->order);
    fanout->work->done(fanout);
}

static void on_reply(const struct redis_result *result)
{
    struct fanout *fanout = result->context;
    const struct piece piece = {fanout->order + (result->tag >> 32), (uint32_t)result->tag};
    fanout->answered += piece.count;
    if (result->failure)
        fanout->status = *result->failure;
    else if (fanout->work->take)
        fanout->work->take(fanout, piece, result->reply);
    advance(fanout);
}

void fanout_start(struct fanout *fanout)
{
    fanout->status.code = STATUS_OK;
    fanout->order = NULL;
    layout_stem_init(&fanout->stem, fanout->head);
    fanout->sent = fanout->answered = 0;
    sort(fanout);
    advance(fanout);
}

struct redis_command *fanout_ask_values(struct fanout *fanout, uint64_t bucket, struct piece piece)
{
    struct redis_command *command = redis_command(fanout->client, "HMGET");
    layout_stem_add_key(command, &fanout->stem, bucket);
    for (uint32_t i = 0; i < piece.count; i++)
        redis_add(command, &fanout->ids[piece.places[i]], sizeof(uint64_t));
    return command;
}

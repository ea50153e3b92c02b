#include "daemon/remote/fetch/fanout.h"

#include <stdlib.h>
#include <string.h>

enum {
    SPARSEST = 16, /* buckets an id */
    MOST_GROUPED_IDS = 512,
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

/* The ids that lie on one node. */
struct group {
    const struct redis_node *node;
    uint32_t count;
    uint32_t next; /* in the order */
};

/* Gives each id its group, and returns how many there are; 0 if too many. */
static uint32_t find_groups(struct fanout *fanout, struct group *groups, uint8_t *group_of)
{
    uint32_t count = 0;
    for (uint64_t at = 0; at < fanout->count; at++) {
        const struct redis_node *node =
            redis_owner(fanout->client, layout_stem_slot(&fanout->stem, bucket_at(fanout, at)));
        uint32_t group = 0;
        while (group < count && groups[group].node != node)
            group++;
        if (group == FANOUT_MOST_GROUPS)
            return 0;
        if (group == count)
            groups[count++] = (struct group){.node = node};
        groups[group].count++;
        group_of[at] = (uint8_t)group;
    }
    return count;
}

/* A small fan-out would leave only once it is all built, and it ends with the node that has most to
 * do. So that node's commands are built and sent first. A large one leaves as it is built, and then
 * no node should wait for its turn. */
static void group_by_node(struct fanout *fanout)
{
    struct group groups[FANOUT_MOST_GROUPS];
    uint8_t group_of[MOST_GROUPED_IDS];
    uint32_t places[MOST_GROUPED_IDS];
    const uint32_t count = fanout->group_count = find_groups(fanout, groups, group_of);
    if (count < 2)
        return;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t rank = 0;
        for (uint32_t j = 0; j < count; j++) {
            const bool is_earlier = groups[j].count + (j < i) > groups[i].count;
            groups[i].next += is_earlier ? groups[j].count : 0;
            rank += is_earlier;
        }
        fanout->group_ends[rank] = (uint16_t)(groups[i].next + groups[i].count);
    }
    memcpy(places, fanout->order, fanout->count * sizeof *places);
    for (uint64_t at = 0; at < fanout->count; at++)
        fanout->order[groups[group_of[at]].next++] = places[at];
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
    if (fanout->groups_sent + 1 < fanout->group_count &&
        fanout->sent == fanout->group_ends[fanout->groups_sent]) {
        fanout->groups_sent++;
        redis_flush(fanout->client);
    }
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
    fanout->group_count = fanout->groups_sent = 0;
    if (sort(fanout) == STATUS_OK && fanout->count <= MOST_GROUPED_IDS)
        group_by_node(fanout);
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

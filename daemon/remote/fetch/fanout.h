/* A fan-out: one command for each bucket that some ids lie in, pipelined to all nodes at once.
 * Only so many are in flight, so that the time-out is of a command and not of the whole.
 * For the thread of the client's loop. */
#ifndef HOTROW_REMOTE_FETCH_FANOUT_H
#define HOTROW_REMOTE_FETCH_FANOUT_H

#include "common/redis/layout.h"

#define FANOUT_MOST_GROUPS 16

/* Places in the list of ids, which all lie in one bucket. */
struct piece {
    const uint32_t *places;
    uint32_t count;
};

struct fanout;

struct fanout_work {
    /* Makes a piece's command, which must be harmless to repeat. */
    struct redis_command *(*ask)(struct fanout *fanout, uint64_t bucket, struct piece piece);
    /* Optional. It fails by setting the status. */
    void (*take)(struct fanout *fanout, struct piece piece, const struct redis_reply *reply);
    /* Called last, perhaps from fanout_start(). After a failure no more was sent. */
    void (*done)(struct fanout *fanout);
};

/* Give it the fields down to `replicated`. */
struct fanout {
    const struct fanout_work *work;
    struct redis_client *client;
    const struct layout_head *head;
    const uint64_t *ids;
    uint64_t count;
    uint64_t failovers; /* its commands are steady at this count */
    bool replicated;

    struct status status;
    struct layout_stem stem;
    uint32_t *order;   /* the places, bucket by bucket */
    uint32_t *buckets; /* of each place */
    /* Of a small one, which goes node by node: where each node's places end in that order. */
    uint16_t group_ends[FANOUT_MOST_GROUPS];
    uint32_t group_count;
    uint32_t groups_sent;
    uint64_t sent;
    uint64_t answered;
};

void fanout_start(struct fanout *fanout);

/* An `ask` that reads the piece's values. */
struct redis_command *fanout_ask_values(struct fanout *fanout, uint64_t bucket, struct piece piece);

#endif

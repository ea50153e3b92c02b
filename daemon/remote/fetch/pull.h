/* A pull reads rows from Redis. An id without a value has no row, or is a row of zeros in a
 * dense table, but only if Redis cannot have lost it: the generation was still the table's
 * afterwards, no loss is known, and its bucket is there if it ever was. For the thread of the
 * client's loop. */
#ifndef HOTROW_REMOTE_FETCH_PULL_H
#define HOTROW_REMOTE_FETCH_PULL_H

#include "daemon/remote/replica.h"
#include "daemon/store/backing/inflight.h"

/* Give it a set and `done`, which may be called from pull_start(). Then ids that could not be read
 * are still unknown, and the fan-out's status says why: `conflict` if the generation is gone, and
 * `busy` if the replica needs an audit first. */
struct pull {
    struct fanout fanout;
    struct row_set *set;
    void (*done)(struct pull *pull);
    struct inflight_fetch *fetch; /* if the set is that one's */
    void *context;

    struct replica *replica;
    uint64_t unwritten;
    struct empty_bucket *empty; /* the buckets that had none of the ids that were asked of them */
    uint64_t empty_count;
    uint64_t questions; /* that are not answered yet */
};

void pull_start(struct pull *pull, struct redis_client *client, struct replica *replica);

/* Fails `unavailable`, for a value that is no row of the table. */
enum status_code pull_refuse_value(const struct layout_head *head, uint64_t id,
                                   struct status *status);

#endif

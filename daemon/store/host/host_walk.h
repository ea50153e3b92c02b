/* A walk through a host tier's ids that can be put down at any id, and taken up after any writes.
 *
 * A dense table is walked by id. A sparse table's row numbers change with compaction, so it is
 * walked in the order of its index, which is that of the ids' hashes: growing and shrinking keep
 * the index's seed, and with it that order. (So the order betrays the seed to a client that cares
 * to work it out.) A walk needs one of the table's locks throughout. */
#ifndef HOTROW_STORE_HOST_HOST_WALK_H
#define HOTROW_STORE_HOST_HOST_WALK_H

#include "common/base/optional.h"
#include "daemon/store/host/host_tier.h"

#define HOST_WALK_BUCKETS 128 /* that are put in order at a time */

struct walked_row {
    uint64_t id;
    uint64_t row;  /* ROW_NONE for a dense table's deleted one */
    uint64_t rank; /* the order is by this, and then by id */
};

struct host_walk {
    const struct host_tier *host;
    struct optional last; /* the id that it has come to */
    uint64_t next_bucket;
    uint32_t taken;
    uint32_t count;
    struct walked_row ahead[HOST_WALK_BUCKETS * INDEX_BUCKET + INDEX_WINDOW];
};

/* It goes on behind the id `last`, which need not have a row any more. */
void host_walk_begin(struct host_walk *walk, const struct host_tier *host, struct optional last);
/* False at the end. */
bool host_walk_next(struct host_walk *walk, struct walked_row *next);
/* While this number stays, so does the order. */
uint64_t host_walk_order(const struct host_tier *host);

#endif

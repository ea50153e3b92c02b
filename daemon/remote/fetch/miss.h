/* A miss: the rows that one request needs of a bounded table, and that were not local.
 *
 * Ids that nobody is fetching yet leave together as one fetch, and each gets an entry in it. A miss
 * of an id that is in flight already becomes a waiter of that fetch. A write of the id takes it out
 * of `in_flight`, so later misses fetch it again, and the older row is not admitted. */
#ifndef HOTROW_REMOTE_FETCH_MISS_H
#define HOTROW_REMOTE_FETCH_MISS_H

#include "daemon/remote/remote.h"

/* Give it the fields down to `context`. The table and the missing places stay untouched until
 * `done`. */
struct remote_miss {
    struct table *table;
    struct row_set *set;
    struct missing missing; /* what is to be filled in */
    uint32_t *spare;        /* room for as many places */
    uint64_t version;       /* of the table when the set was probed */
    /* On the remote thread. The status is then `conflict` if the request is to start again. */
    void (*done)(struct remote_miss *miss);
    void *context;

    struct status status;
    struct remote_task task;
    uint64_t awaited;
    uint64_t deadline_ns;
};

/* Any thread. */
void remote_miss_post(struct remote *remote, struct remote_miss *miss);

#endif

/* A want: the rows that one request needs of a bounded table, and that were not local.
 *
 * Ids that nobody is fetching yet leave together as a flight, and each gets a seat on it. A want
 * for an id that has a seat rides along. An entry that writes the id takes its seat away, so later
 * wants fetch it again, and the flight's older row is not admitted. */
#ifndef HOTROW_REMOTE_FETCH_WANT_H
#define HOTROW_REMOTE_FETCH_WANT_H

#include "daemon/remote/remote.h"

/* Give it the fields down to `context`. The table and the lacking places stay untouched until
 * `done`. */
struct want {
    struct table *table;
    struct row_set *set;
    struct lack lack; /* what is to be filled in */
    uint32_t *spare;  /* room for as many places */
    uint64_t version; /* of the table when the set was probed */
    /* On the remote thread. The status is then `conflict` if the request is to start again. */
    void (*done)(struct want *want);
    void *context;

    struct status status;
    struct errand errand;
    uint64_t rides;
    uint64_t deadline_ns;
};

/* Any thread. */
void want_post(struct remote *remote, struct want *want);

#endif

/* Sweeps: expiry in the tables that nobody writes to. Every write first takes the expired rows away
 * (see store/write/expiry.h), so a sweep is an empty `delete`. The write lane makes one for each
 * table that is due, four times a second. It leaves to the bulk lane those that take long, and the
 * temporary tables, which that lane may drop at any moment. */
#ifndef HOTROW_ENGINE_WRITE_SWEEP_H
#define HOTROW_ENGINE_WRITE_SWEEP_H

#include "daemon/engine/lane.h"

struct sweeps {
    _Atomic bool started;   /* Writes can be logged. */
    _Atomic bool wanted;    /* A table may keep times. */
    _Atomic bool passed_on; /* A table waits for the bulk lane. */
    _Atomic uint64_t next_ns;
};

/* For the lane that recovers the stored tables, once it has: takes away what has expired by now. */
enum status_code sweep_start(struct lane *lane, struct status *status);
/* Has the write lane look at the tables now, as is needed when one has been made. Any thread. */
void sweep_soon(const struct lane_context *context);

/* For the write lane, between groups. Returns the clock_ns() at which to call it again, or 0. */
uint64_t sweep_tend(struct lane *lane);
/* For the bulk lane. */
void sweep_tend_bulk(struct lane *lane);
/* For the lane that builds a table: takes away the rows that are due, and logs which have gone. */
enum status_code sweep_new_table(struct lane *lane, struct table *table, struct status *status);

#endif

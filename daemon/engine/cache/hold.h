/* A hold: the cache lines that one batch has locked. It ends by hold_release() and then
 * hold_settle(), on whichever lane. A cache that is resized, or loses a table, drops all its locks,
 * and the holds on it then have nothing to release. */
#ifndef HOTROW_ENGINE_CACHE_HOLD_H
#define HOTROW_ENGINE_CACHE_HOLD_H

#include "daemon/engine/lane.h"

/* The batch's keys in one cache. */
struct hold_part {
    const struct table *member; /* one of the tables that use the cache */
    uint64_t epoch;
    struct keys keys;
    const uint64_t *locations;
};

/* Zero is an empty one. The arrays are from malloc; the tables and the keys are borrowed. */
struct hold {
    struct table **tables; /* that the keys' table numbers stand for */
    uint32_t table_count;
    struct hold_part *parts;
    uint32_t part_count;
};

/* Both need caches_enter() unless there are no parts, and the lane's tallies for `table_count`
 * must be collected in between. */
void hold_release(struct lane *lane, const struct hold *hold);
void hold_settle(struct lane *lane, struct hold *hold);

/* Does all of that, for a lane that has not entered the caches. */
void hold_end(struct lane *lane, struct hold *hold);

#endif

/* Line locks: the cache lines that one batch has locked. They end by line_locks_release() and then
 * line_locks_settle(), on whichever lane. A cache that is resized, or loses a table, drops all its
 * locks, and there is then nothing to release. */
#ifndef HOTROW_ENGINE_CACHE_LINE_LOCKS_H
#define HOTROW_ENGINE_CACHE_LINE_LOCKS_H

#include "daemon/engine/lane.h"

/* The batch's keys in one cache. */
struct line_locks_part {
    const struct table *member; /* one of the tables that use the cache */
    uint64_t epoch;
    struct keys keys;
    const uint64_t *locations;
};

/* Zero is an empty set. The arrays are from malloc; the tables and the keys are borrowed. */
struct line_locks {
    struct table **tables; /* that the keys' table numbers stand for */
    uint32_t table_count;
    struct line_locks_part *parts;
    uint32_t part_count;
};

/* Adds what the lane's collected counter sets say of lines to the tables' counters. Returns how
 * many misses found no line. */
uint64_t line_locks_count(const struct lane *lane, const struct line_locks *line_locks);

/* Both need caches_enter() unless there are no parts, and the lane's counter sets for `table_count`
 * must be collected in between. */
void line_locks_release(struct lane *lane, const struct line_locks *line_locks);
void line_locks_settle(struct lane *lane, struct line_locks *line_locks);

/* Does all of that, for a lane that has not entered the caches. */
void line_locks_end(struct lane *lane, struct line_locks *line_locks);

#endif

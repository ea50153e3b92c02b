/* Computes features, of any number of requests, together. If every id hits that is one launch.
 * Features with a miss go on through the cache pipeline, and are gathered again.
 * For the lanes that run lookups, with the features' tables locked. */
#ifndef HOTROW_ENGINE_LOOKUP_GATHER_H
#define HOTROW_ENGINE_LOOKUP_GATHER_H

#include "daemon/engine/cache/line_locks.h"
#include "daemon/engine/lookup/feature.h"

/* Leaves each feature its counters; a failure goes to the status of each request that it touches.
 * Reorders `features`. `line_locks` is a ticket's, or empty, and is ended. */
void gather_run(struct lane *lane, struct feature **features, uint32_t count,
                struct line_locks *line_locks);

#endif

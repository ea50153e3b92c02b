/* A heavy gather that probes the caches, cut into steps between output rows. It has its turn at
 * `probing` for one step at a time, so others may evict rows in between; those are then misses.
 * For the bulk lanes, with the features' tables locked and the caches entered. */
#ifndef HOTROW_ENGINE_GATHER_STEPS_H
#define HOTROW_ENGINE_GATHER_STEPS_H

#include "daemon/engine/feature.h"

/* Leaves each feature its tally. A feature ends at its first miss. One that cannot be cut, for its
 * bad offsets or a bag that is longer than a step, ends as if it had missed, since the cache
 * pipeline gathers without probing. Fails if the stream does. */
enum status_code gather_in_steps(struct lane *lane, struct feature **features, uint32_t count,
                                 struct status *status);

#endif

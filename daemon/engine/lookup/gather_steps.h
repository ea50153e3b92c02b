/* A heavy gather of cached tables, cut into steps between output rows.
 *
 * One that probes has its turn at `probing` for a step at a time, so others may evict rows in
 * between; those are then misses. One with saved locations is cut if it reads rows across PCIe,
 * since its blocks would otherwise fill the GPU, and wait there, for tens of milliseconds.
 * For the bulk lanes, with the features' tables locked and the caches entered. */
#ifndef HOTROW_ENGINE_LOOKUP_GATHER_STEPS_H
#define HOTROW_ENGINE_LOOKUP_GATHER_STEPS_H

#include "daemon/engine/lookup/feature.h"

/* Leaves each feature its counters. A feature that probes ends at its first miss. If it has a bag
 * that is too long for a step, it ends as if it had missed, since after the cache pipeline it need
 * not probe. Fails if the stream does. */
enum status_code gather_in_steps(struct lane *lane, struct feature **features, uint32_t count,
                                 struct status *status);

#endif

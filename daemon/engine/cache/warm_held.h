/* Warming a table on disk: reading the rows of a list of hot ids into its held table, a few at a
 * time, until that is full. For a lane that has `streams`, and holds no lock. A cold table is only
 * slower, so a failure is just logged. Several in a row end the warming. */
#ifndef HOTROW_ENGINE_CACHE_WARM_HELD_H
#define HOTROW_ENGINE_CACHE_WARM_HELD_H

#include "daemon/engine/lane.h"

/* Before a swap: with the ids that are hot in `old`. NULL without memory, which the other two take.
 * A step waits for the disk, and is false if none was left. The table may be written between two.
 */
struct warming *warm_held_begin(struct lane *lane, struct table *table, const struct table *old);
bool warm_held_step(struct lane *lane, struct warming *self);
void warm_held_end(struct warming *self);

/* For the load lane, at a start: with the ids that the state has kept. The first only notes the
 * table. The second takes a step for each such table, with its GPUs' caches, between the lane's
 * requests. */
void warm_held_later(struct lane *lane, struct table *table);
uint64_t warm_held_tend(struct lane *lane);

#endif

/* Warming a table's cache from a list of ids, such as daemon/store/device/hot.h gives. For a lane
 * that has `streams`, and holds no lock. The table may be serving, or not yet. */
#ifndef HOTROW_ENGINE_CACHE_WARM_H
#define HOTROW_ENGINE_CACHE_WARM_H

#include "daemon/engine/lane.h"
#include "daemon/store/device/hot.h"

/* Fetches the first ids of the list, as many as the cache has lines, and passes over those that
 * have no row. It does nothing for a resident or dropped table. A cold cache is only slower, so a
 * failure, here and below, is just logged. */
void warm_cache(struct lane *lane, const struct residency *residency, struct hot_ids hot);
/* The ids that are hot in `old` on the same device, as many as the residency can take; free them.
 */
struct hot_ids warm_list(struct lane *lane, struct table *old, const struct residency *residency);

#endif

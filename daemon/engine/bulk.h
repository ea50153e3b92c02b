/* Heavy lookups and prefetches. They run on lanes of their own, whose streams are not urgent, so
 * small ones never wait behind them. What they share with those is taken in steps (the turn at the
 * caches), or in a way that holds back only writers (TABLE_BULK). Any thread. */
#ifndef HOTROW_ENGINE_BULK_H
#define HOTROW_ENGINE_BULK_H

#include "daemon/engine/lane.h"

/* What the lane's backend reads and writes in about a millisecond. More makes a request heavy. */
uint64_t bulk_bytes(const struct lane *lane);
/* A step's work: as much while small requests are about, and more while there are none, since each
 * step costs a wait and a sweep of the cache's lines. */
uint64_t bulk_step_bytes(const struct lane *lane);
/* The same in distinct keys to probe, or to admit. */
uint32_t bulk_step_keys(const struct lane *lane);

/* The lane of a lookup, a prefetch or a release, which has not been checked yet. */
enum lane_name bulk_choose_lane(struct lane_context *context, struct request *request);

#endif

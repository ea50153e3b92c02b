/* The cache pipeline of kernels/cache.h, run for some features: afterwards each has its locations
 * saved and its count of faults, and their rows are on the GPU in locked lines.
 * A bulk lane probes and admits its keys in steps, and lets others at the caches in between.
 * For lanes, with the features' tables locked. */
#ifndef HOTROW_ENGINE_CACHE_PIPELINE_H
#define HOTROW_ENGINE_CACHE_PIPELINE_H

#include "daemon/engine/cache/line_locks.h"
#include "daemon/engine/lookup/feature.h"

struct pipeline {
    struct lane *lane;
    /* Takes what must outlive the run: locations, the line locks' keys, and a copy of the ids,
     * which replaces each feature's own. */
    struct lease *keep;
    /* A prefetch lets lookups at the caches between its stages, at the cost of more waits. */
    bool prefetch;
    bool is_unasked; /* its ids are no client's, and do not count as unique ones */
    bool alone;      /* nobody else can use the cache, so it needs no turn at `probing` */
    /* Unless it runs in steps, it does not wait for its last stages. The caller queues its gather
     * behind them, releases and settles the line locks, and then calls pipeline_end(). */
    bool gathers_next;

    struct line_locks line_locks; /* out, even after a failure */
    uint64_t unique;
    uint64_t fetched;

    /* Its own. */
    struct lease work;
    struct lease staging;
    bool entered; /* it holds `probing` */
};

/* Sorts `features`. */
enum status_code pipeline_run(struct pipeline *pipeline, struct feature **features, uint32_t count,
                              struct status *status);
void pipeline_end(struct pipeline *pipeline);

#endif

/* One run of the pipeline: what pipeline.c takes through the stages, in the memory that
 * pipeline_memory.c gets for it. The lane's thread only. */
#ifndef HOTROW_ENGINE_CACHE_PIPELINE_RUN_H
#define HOTROW_ENGINE_CACHE_PIPELINE_RUN_H

#include "daemon/engine/cache/fetch.h"
#include "daemon/engine/cache/pipeline.h"

/* The features that share one cache, or those that are resident. */
struct cache_group {
    struct cache *cache;
    struct feature **features;
    uint32_t feature_count;
    uint32_t first_table; /* among the line locks' */
    uint64_t fetched;

    struct unique_job unique;
    uint64_t *locations;
    struct probe_job probe;
    struct fetch fetch;
    struct admit_job admit;
    uint64_t *device_rows;
    uint32_t *step_misses; /* how many each step's probe listed */
};

/* All groups go through a stage together, so that there are as few launches and waits as with one.
 */
struct run {
    struct pipeline *pipeline;
    struct lane *lane;
    struct feature **features;
    uint32_t feature_count;
    struct cache_group *groups;
    struct cache_group *end;
    void *jobs;                 /* room for one of any stage for each group */
    struct key_source *sources; /* of all features, whose keys and locations lie side by side */
    struct keys keys;
    uint64_t *locations;
    uint32_t step_keys; /* 0 if all keys go through a stage at once */
    bool shares_caches;
    bool yields; /* it lets others at the caches between its stages */
    bool reserving;
    uint64_t probed_ns;
    uint64_t conflicts;
    uint32_t *no_lines; /* a step's worth of LINE_NONE */

    /* For each of the line locks' tables. */
    struct table_view *views;
    struct table_view *device_views;
    _Atomic uint32_t *missing;
    struct kernel_counters *totals; /* of the steps' probes */
};

/* For a run that has its groups. All that the stages need is taken here, so that none fails with
 * lines half admitted. */
enum status_code pipeline_prepare(struct run *run, struct status *status);

#endif

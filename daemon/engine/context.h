/* What the lanes share, and the names by which they find each other. The engine fills it in before
 * any lane starts. Each part that it points at has its own locks. */
#ifndef HOTROW_ENGINE_CONTEXT_H
#define HOTROW_ENGINE_CONTEXT_H

#include "daemon/durable/state.h"
#include "daemon/engine/engine.h"

/* In the order in which they stop: each after those that may hand it a request or a ticket.
 * Deferred requests have ended before that. */
enum lane_name {
    LANE_LOAD,
    LANE_MERGE,
    LANE_CREATE,
    LANE_RENAME,
    LANE_ATTACH,
    LANE_VIEWS,
    LANE_SNAPSHOT,
    LANE_BROWSE,
    LANE_WRITE,
    LANE_BULK_WRITE,
    LANE_TOPK,
    LANE_SELECT,
    LANE_HOST,
    LANE_PING,
    LANE_LOOKUP,
    LANE_BULK_HOST, /* These three are described in bulk.h. */
    LANE_BULK_LOOKUP,
    LANE_BULK_PREFETCH,
    LANE_PREFETCH,
    /* These run only if tables can have a backing. */
    LANE_JOIN,
    LANE_DEFERRED,
    LANE_HOST_DEFERRED,
    LANE_COUNT,
};

struct lane_context {
    struct store *store;
    struct state *state;   /* NULL if writes are not kept */
    struct remote *remote; /* NULL without Redis */
    struct tickets *tickets;
    struct carries *carries;
    struct sweeps *sweeps;
    struct warming *warmings;            /* the load lane's own; see cache/warm_held.h */
    struct session_list *ended_sessions; /* whose temporary tables are still to be dropped */
    struct lane *lanes;                  /* reach them through context_lane() */
    struct device_load *loads;           /* by the device's number; see dispatch.h */
    enum route route;
    struct limits limits;
    const char *const *data_roots;
    size_t data_root_count;

    /* For tests and benchmarks. */
    uint64_t bulk_bytes;        /* see bulk.h; 0 for what suits the backend */
    _Atomic uint64_t probe_ns;  /* spent in the cache pipeline, up to the list of misses */
    _Atomic uint64_t fetch_ns;  /* fetching those */
    _Atomic uint64_t finish_ns; /* from there to the end */
};

/* Whether tables can have a backing. */
static inline bool context_has_backings(const struct lane_context *context)
{
    return context->remote || context->state;
}

/* The way into an engine for tests and benchmarks. */
struct lane_context *engine_context(struct engine *engine);

#endif

#include "daemon/server/rpc/fetching.h"

#include <sys/param.h>

enum {
    ROW_OVERHEAD_BYTES = 64, /* its id, tags, stamp and place, and a scale and a bias */
};

/* Features of different tables may read one part. */
static double count_jagged_ids(const struct lookup_args *args)
{
    uint16_t readers[LIMIT_FEATURES] = {0};
    unsigned most = 0;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct optional part = args->features[i].part;
        const unsigned count = ++readers[(part.given ? part.value : i) % LIMIT_FEATURES];
        most = MAX(most, count);
    }
    return (double)tensor_count(&args->jagged.ids) * most;
}

static double count_feature_ids(const struct lookup_args *args)
{
    double ids = jagged_given(args) ? count_jagged_ids(args) : 0;
    for (uint32_t i = 0; i < args->feature_count; i++)
        ids += (double)tensor_count(&args->features[i].ids);
    return ids;
}

static double count_ids(const struct call *call)
{
    const struct request *request = &call->request;
    double *prefetched = &call->caller->most_prefetched_ids;
    switch (request->kind) {
    case REQUEST_LOOKUP:
        return request->args.lookup.ticket.given ? *prefetched
                                                 : count_feature_ids(&request->args.lookup);
    case REQUEST_PREFETCH: {
        const double ids = count_feature_ids(&request->args.lookup);
        *prefetched = MAX(*prefetched, ids);
        return ids;
    }
    case REQUEST_TOPK:
        return (double)tensor_count(&request->args.topk.candidates.ids) +
               (double)tensor_count(&request->args.topk.query_ids);
    default:
        return 0;
    }
}

uint64_t fetching_bytes(const struct call *call)
{
    const uint64_t dim = call->server->widest_bounded_dim;
    if (dim == 0)
        return 0;
    const double ids = count_ids(call);
    return (uint64_t)MIN(ids, (double)call->server->config.limits.ids) *
           (dim * sizeof(float) + ROW_OVERHEAD_BYTES);
}

#include "daemon/engine/bulk.h"

#include <string.h>

#include "common/base/clock.h"
#include "daemon/engine/cache/tickets.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/miss/deferred.h"
#include "kernels/cpu/interface.h"

enum {
    GPU_BYTES = 1 << 30,
    THREAD_BYTES = 4 << 20,
    RECENT_NS = 1000000000,
    LONE_STEP_FACTOR = 16,
    KEY_BYTES = 512, /* that admitting a key counts as */
    GPU_STEP_KEYS = 1 << 20,
    CPU_STEP_KEYS = 1 << 14, /* One thread runs the cache stages there. */
    /* What a byte that crosses PCIe counts as. It is low, since a heavy request loses its priority
     * over searches, which a model's usual batch must keep. */
    TRANSFER_WEIGHT = 10,
    /* A GPU pools a bag at about ten ids a microsecond, so a longer one is heavy by itself. */
    GPU_BAG_IDS = 16384,
    SAMPLED_OFFSETS = 256,
};

uint64_t bulk_bytes(const struct lane *lane)
{
    const struct backend *backend = lane->scratch->backend;
    if (lane->context->bulk_bytes > 0)
        return lane->context->bulk_bytes;
    return backend->is_gpu ? GPU_BYTES : THREAD_BYTES * max_u64(workers_count(backend->workers), 2);
}

/* A size that a test has set stays as it is. */
static uint64_t step_factor(const struct lane *lane)
{
    static const enum lane_name others[] = {LANE_LOOKUP, LANE_PREFETCH, LANE_WRITE, LANE_TOPK};
    const uint64_t now_ns = clock_coarse_ns();
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (now_ns < lane_beside(lane, others[i])->served_ns + RECENT_NS)
            return 1;
    return lane->context->bulk_bytes > 0 ? 1 : LONE_STEP_FACTOR;
}

uint64_t bulk_step_bytes(const struct lane *lane)
{
    return bulk_bytes(lane) * step_factor(lane);
}

uint32_t bulk_step_keys(const struct lane *lane)
{
    const uint64_t most =
        lane->scratch->backend->is_gpu ? GPU_STEP_KEYS : CPU_STEP_KEYS * step_factor(lane);
    return (uint32_t)min_u64(divide_up(bulk_step_bytes(lane), KEY_BYTES), most);
}

/* Work is counted in bytes, and as a double, since sizes that will be refused may be anything. */
struct estimate {
    const struct lane *lane; /* that would run it if it were small */
    const struct request *request;
    bool on_gpu;
};

static double weight_of(const struct estimate *estimate, enum memory_kind memory)
{
    return estimate->on_gpu && memory != MEMORY_DEVICE ? TRANSFER_WEIGHT : 1;
}

/* A cached table whose latest lookup had a miss is taken to miss as often as it has so far. */
static double id_work(const struct estimate *estimate, const struct table *table)
{
    const uint32_t stride = table->host.format.stride;
    const double misses = residency_on(table, estimate->lane->device)->miss_streak > 0
                              ? (double)table->stats.counters[COUNTER_MISSES]
                              : 0;
    const double share = misses / (misses + (double)table->stats.counters[COUNTER_HITS] + 1);
    return (double)cpu_row_cost(stride) + share * stride * weight_of(estimate, MEMORY_HOST);
}

static double output_work(const struct estimate *estimate, const struct table *table, uint64_t rows,
                          struct out_range out)
{
    const struct lookup_args *args = &estimate->request->args.lookup;
    if (estimate->request->kind != REQUEST_LOOKUP)
        return 0;
    return (double)(args->batch.given ? args->batch.value : rows) * table->host.format.dim *
           (double)dtype_size(args->dtype) *
           weight_of(estimate, (out.data ? out : args->out).memory);
}

/* Of the longest bag, roughly: the host reads a sample of the offsets if it can. */
static uint64_t bag_ids(const struct tensor *offsets, uint64_t ids, uint64_t bags)
{
    uint64_t longest = bags > 0 ? ids / bags : 0;
    if (ids <= GPU_BAG_IDS || offsets->rank != 1 || !dtype_is_integer(offsets->dtype) ||
        offsets->memory == MEMORY_DEVICE)
        return longest;
    const uint64_t hop = divide_up(bags, SAMPLED_OFFSETS);
    for (uint64_t bag = 0; bag < bags; bag += hop)
        longest = max_u64(longest, (uint64_t)tensor_integer(offsets, min_u64(bag + hop, bags)) -
                                       (uint64_t)tensor_integer(offsets, bag));
    return longest;
}

static double bag_work(const struct estimate *estimate, const struct tensor *offsets, uint64_t ids,
                       uint64_t bags)
{
    return estimate->on_gpu && bag_ids(offsets, ids, bags) > GPU_BAG_IDS ? GPU_BYTES : 0;
}

/* A reference, or NULL. */
static struct table *table_of(const struct estimate *estimate, const struct feature_args *feature)
{
    struct table *table;
    struct status ignored;
    return store_find(estimate->lane->store, request_owner(estimate->request), feature->table.name,
                      (struct optional){0}, &table, &ignored) == STATUS_OK
               ? table
               : NULL;
}

static double features_work(const struct estimate *estimate)
{
    const struct lookup_args *args = &estimate->request->args.lookup;
    double work = 0;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct feature_args *feature = &args->features[i];
        struct table *table = table_of(estimate, feature);
        if (!table)
            return 0;
        const uint64_t ids = tensor_count(&feature->ids);
        const uint64_t bags =
            max_u64(tensor_count(&feature->offsets), 1) - 1 + tensor_count(&feature->lengths);
        work += (double)ids * id_work(estimate, table) +
                bag_work(estimate, &feature->offsets, ids, bags) +
                output_work(estimate, table, feature->pooling == POOLING_NONE ? ids : bags,
                            feature->out);
        table_release(table);
    }
    return work;
}

/* The ids may all lie in the part that costs most. Several features may read one part. */
static double jagged_work(const struct estimate *estimate)
{
    const struct lookup_args *args = &estimate->request->args.lookup;
    const uint64_t ids = tensor_count(&args->jagged.ids);
    const uint64_t parts = jagged_parts(args);
    double part_works[LIMIT_FEATURES];
    double most = 0;
    double work = bag_work(estimate, &(struct tensor){0}, ids, tensor_count(&args->jagged.lengths));
    memset(part_works, 0, min_u64(parts, LIMIT_FEATURES) * sizeof *part_works);
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct feature_args *feature = &args->features[i];
        const uint64_t part = feature->part.given ? feature->part.value : i;
        struct table *table =
            part < min_u64(parts, LIMIT_FEATURES) ? table_of(estimate, feature) : NULL;
        if (!table)
            return 0;
        part_works[part] += id_work(estimate, table);
        most = part_works[part] > most ? part_works[part] : most;
        work += output_work(estimate, table, jagged_bags(args), feature->out);
        table_release(table);
    }
    return work + (double)ids * most;
}

/* Its rows have been fetched. */
static double list_work(const struct estimate *estimate, const struct feature_list *list)
{
    double work = 0;
    for (const struct feature *feature = list->features; feature < list->features + list->count;
         feature++) {
        const uint64_t ids = feature->gather.ids.count;
        work += (double)(ids * cpu_row_cost(feature->found->host.format.stride)) +
                bag_work(estimate, &(struct tensor){0}, ids, feature->rows) +
                output_work(estimate, feature->found, feature->rows, (struct out_range){0});
    }
    return work;
}

static double ticket_work(const struct estimate *estimate)
{
    const struct request *request = estimate->request;
    struct tickets *tickets = estimate->lane->context->tickets;
    pthread_mutex_lock(&tickets->mutex);
    const struct ticket *ticket = request->session ? TAILQ_FIRST(&request->session->tickets) : NULL;
    while (ticket && ticket->id != request->args.lookup.ticket.value)
        ticket = TAILQ_NEXT(ticket, in_session);
    const double work = ticket ? list_work(estimate, &ticket->list) : 0;
    pthread_mutex_unlock(&tickets->mutex);
    return work;
}

/* True if it would be small even on the widest table, which spares most requests the finding of
 * theirs. */
static bool is_surely_small(const struct estimate *estimate)
{
    const struct lookup_args *args = &estimate->request->args.lookup;
    const uint64_t ids = lookup_weigh(estimate->request);
    const uint64_t rows = ids + (args->batch.given ? args->batch.value * args->feature_count : 0);
    const uint64_t row_bytes = cpu_row_cost(estimate->lane->store->widest_dim * sizeof(float));
    return !args->ticket.given && ids <= GPU_BAG_IDS &&
           (double)(rows * row_bytes) * (1 + 2 * weight_of(estimate, MEMORY_HOST)) <=
               (double)bulk_bytes(estimate->lane);
}

static bool is_heavy(const struct lane *lane, const struct request *request)
{
    const struct estimate estimate = {lane, request, lane->scratch->backend->is_gpu};
    const struct lookup_args *args = &request->args.lookup;
    if (is_surely_small(&estimate))
        return false;
    const double work = args->ticket.given   ? ticket_work(&estimate)
                        : jagged_given(args) ? jagged_work(&estimate)
                                             : features_work(&estimate);
    return work > (double)bulk_bytes(lane);
}

enum lane_name bulk_choose_lane(struct lane_context *context, struct request *request)
{
    const uint32_t device = (uint32_t)request->device.value;
    if (request->kind != REQUEST_LOOKUP)
        return is_heavy(context_lane(context, LANE_PREFETCH, device), request) ? LANE_BULK_PREFETCH
                                                                               : LANE_PREFETCH;
    const bool on_host = host_route_takes(request, context->route);
    if (on_host && context->route == ROUTE_CPU)
        return is_heavy(context_lane(context, LANE_HOST, device), request) ? LANE_BULK_HOST
                                                                           : LANE_HOST;
    const struct lane *lookups = context_lane(context, LANE_LOOKUP, device);
    if (is_heavy(lookups, request))
        return LANE_BULK_LOOKUP;
    return on_host ? host_route_choose(lookups, request) : LANE_LOOKUP;
}

void bulk_lookup_serve(struct lane *lane, struct request *request)
{
    (request->deferred ? deferred_serve : lookup_serve)(lane, request);
}

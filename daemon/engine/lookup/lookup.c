/* lookup. Small requests that are waiting together are merged into one launch; each still has its
 * own outputs, counts and errors. The host lane runs the same code on the host tier. */
#include "daemon/engine/lookup/lookup.h"

#include "common/base/clock.h"
#include "daemon/engine/cache/tickets.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/lookup/gather.h"
#include "daemon/engine/miss/deferred.h"
#include "daemon/engine/miss/find_misses.h"

enum {
    MAX_MERGED = 256,
    /* Merging saves a launch, and costs the first request the time of the others. */
    MAX_MERGED_IDS = 32768,
    MAX_MERGED_BYTES = 16 << 20,
    REQUEST_WEIGHT = 32, /* the ids that cost as much as a request by itself */
    /* For a batch, of asking for missing rows: its hits wait some tens of microseconds for that. */
    MAX_ASKING_COST = 256 << 10,
};

struct batch {
    struct lookup *lookups[MAX_MERGED];
    uint32_t count;
    struct feature *features[LIMIT_FEATURES];
    uint32_t feature_count;
    struct table *tables[LIMIT_FEATURES];
    uint64_t bytes;
    uint64_t routed_bytes;
    uint64_t start_ns; /* 0 if its time says nothing about its route */
};

static enum status_code take_features(struct lookup *lookup)
{
    struct request *request = lookup->staging.request;
    const struct lookup_args *args = &request->args.lookup;
    if (!args->ticket.given)
        return features_prepare(&lookup->staging, &lookup->list);
    if (args->features || jagged_given(args))
        return status_fail(&request->status, STATUS_BAD_REQUEST, "%s and ticket exclude each other",
                           args->features ? "features" : "jagged");
    if (args->bounds_given)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "bounds and ticket exclude each other: give bounds to the prefetch");
    TRY(ticket_take(lookup->staging.lane, request, &lookup->ticket));
    lookup->list = lookup->ticket->list;
    for (uint32_t i = 0; i < lookup->list.count; i++) {
        lookup->list.features[i].staging = &lookup->staging;
        lookup->list.features[i].bounds = BOUNDS_IGNORE; /* The prefetch has judged them. */
    }
    return STATUS_OK;
}

static bool is_host(const struct lane *lane)
{
    return lane->kind->on_host;
}

static void finish(struct lookup *lookup)
{
    struct request *request = lookup->staging.request;
    if (request->status.code == STATUS_OK)
        outputs_deliver(&lookup->staging, &lookup->outputs);
    lease_end(&lookup->staging.lease);
    if (!lookup->ticket)
        features_free(&lookup->list);
    request_finish(request, request->status.code);
}

/* A request that cannot run is finished at once, and its ticket stays. */
static bool add(struct lane *lane, struct batch *batch, struct request *request)
{
    struct staging staging = staging_for(lane, request, request->args.lookup.out);
    struct lookup *lookup = staging_host_alloc(&staging, 1, sizeof *lookup);
    if (!lookup) {
        request_finish(request, STATUS_OUT_OF_MEMORY);
        return false;
    }
    lookup->staging = staging;
    if (take_features(lookup) != STATUS_OK ||
        outputs_plan(&lookup->staging, &lookup->list, &lookup->outputs) != STATUS_OK) {
        if (lookup->ticket)
            ticket_put_back(lane, lookup->ticket);
        finish(lookup);
        return false;
    }
    batch->lookups[batch->count++] = lookup;
    batch->bytes += lookup->outputs.bytes;
    for (uint32_t i = 0; i < lookup->list.count; i++)
        batch->features[batch->feature_count++] = &lookup->list.features[i];
    return true;
}

/* A ticket runs alone, since its line locks number its tables in their own way. */
uint64_t lookup_weigh(const struct request *request)
{
    const struct lookup_args *args = &request->args.lookup;
    uint64_t ids = REQUEST_WEIGHT + (args->ticket.given ? MAX_MERGED_IDS : 0) +
                   (args->batch.given ? min_u64(args->batch.value, UINT32_MAX) : 0);
    for (uint32_t i = 0; i < args->feature_count; i++)
        ids += lookup_most_ids(args, i) + lookup_most_bags(args, i);
    return ids;
}

/* Returns the requests that are left. */
static struct request *fill(struct lane *lane, struct batch *batch, struct request *waiting)
{
    batch->count = batch->feature_count = 0;
    batch->bytes = batch->routed_bytes = 0;
    batch->start_ns = waiting->routed_bytes > 0 ? clock_ns() : 0;
    for (uint64_t weight = 0;
         waiting && batch->count < MAX_MERGED && batch->bytes < MAX_MERGED_BYTES;) {
        struct request *request = waiting;
        weight += lookup_weigh(request);
        if (batch->count > 0 &&
            (weight > MAX_MERGED_IDS ||
             request->args.lookup.feature_count > LIMIT_FEATURES - batch->feature_count))
            break;
        waiting = request->next;
        batch->routed_bytes += request->routed_bytes;
        const bool routed = request->routed_bytes > 0;
        if (!add(lane, batch, request) || !routed)
            batch->start_ns = 0;
    }
    return waiting;
}

void lookup_record_result(const struct feature *feature, uint64_t version)
{
    const struct lookup_result *result = &feature->staging->request->result.lookup;
    result->versions[feature->number] = version;
    result->invalid[feature->number] = feature->counters.invalid;
    result->missing[feature->number] = feature->counters.missing;
}

void lookup_count_gather(const struct feature *feature)
{
    const struct kernel_counters *counters = &feature->counters;
    table_count(feature->table, is_host(feature->staging->lane) ? COUNTER_CPU_ROUTED : COUNTER_HITS,
                feature->gather.ids.count - feature->unused_ids - counters->padding -
                    counters->invalid - counters->missing - counters->misses);
    table_count(feature->table, COUNTER_MISSES, counters->misses);
    table_count(feature->table, COUNTER_INVALID, counters->invalid);
}

static void record(struct lookup *lookup)
{
    for (uint32_t i = 0; i < lookup->list.count; i++) {
        struct feature *feature = &lookup->list.features[i];
        const struct kernel_counters *counters = &feature->counters;
        struct table *table = feature->table;
        lookup_record_result(feature, table_whole(table)->version);
        table_count(table, COUNTER_IDS, feature->gather.ids.count);
        if (!feature->set_aside)
            lookup_count_gather(feature);
        feature->reads_through = table_is_bounded(table) && find_misses_after(feature);
        lookup->reads_through |= feature->reads_through;
        table_count(table, COUNTER_MISSING, feature->reads_through ? 0 : counters->missing);
    }
}

static void replicate(struct lookup *lookup)
{
    struct lane *lane = lookup->staging.lane;
    outputs_replicate(&lookup->staging, &lookup->list);
    lane->ops->wait(lane->stream, &lookup->staging.request->status);
}

void lookup_complete(struct lookup *lookup)
{
    for (uint32_t i = 0; lookup->reads_through && i < lookup->list.count; i++)
        if (lookup->list.features[i].keeps_table)
            lookup->list.features[i].table->whole->keep_count--;
    if (lookup->outputs.tiled && lookup->staging.request->status.code == STATUS_OK)
        replicate(lookup);
    if (lookup->ticket)
        ticket_end(lookup->staging.lane, lookup->ticket);
    finish(lookup);
}

/* Before the replies, so that a client's next lookup does not seem to wait behind its last. */
static void note_route(const struct lane *lane, const struct batch *batch)
{
    if (batch->routed_bytes > 0)
        router_note(router_of(lane), is_host(lane) ? ROUTE_CPU : ROUTE_GPU, batch->routed_bytes,
                    batch->start_ns ? clock_ns() - batch->start_ns : 0);
}

/* Moves the features that miss to the end, and returns how many are left to gather. */
static uint32_t set_misses_aside(struct batch *batch)
{
    uint64_t allowance = MAX_ASKING_COST;
    for (uint32_t i = 0; i < batch->count; i++)
        if (find_misses_first(&batch->lookups[i]->list))
            read_through_ask_at_once(batch->lookups[i], &allowance);
    uint32_t front = 0;
    for (uint32_t i = 0; i < batch->feature_count; i++) {
        struct feature *feature = batch->features[i];
        if (feature->set_aside)
            continue;
        batch->features[i] = batch->features[front];
        batch->features[front++] = feature;
    }
    return front;
}

static void run(struct lane *lane, struct batch *batch)
{
    struct ticket *ticket = batch->lookups[0]->ticket;
    struct line_locks none = {0};
    const struct locked_tables locks =
        features_lock(lane, batch->features, batch->feature_count,
                      is_host(lane) ? TABLE_HOST : TABLE_BRIEF, batch->tables);
    const uint32_t count = ticket ? batch->feature_count : set_misses_aside(batch);
    if (count < batch->feature_count)
        batch->start_ns = 0;
    gather_run(lane, batch->features, count, ticket ? &ticket->line_locks : &none);
    for (uint32_t i = 0; i < batch->count; i++)
        if (batch->lookups[i]->staging.request->status.code == STATUS_OK)
            record(batch->lookups[i]);
    features_unlock(&locks);
    note_route(lane, batch);

    for (uint32_t i = 0; i < batch->count; i++) {
        struct lookup *lookup = batch->lookups[i];
        if (lookup->reads_through || lookup->staging.request->deferred)
            read_through_lookup(lookup);
        else
            lookup_complete(lookup);
    }
}

void lookup_serve(struct lane *lane, struct request *waiting)
{
    struct router *router =
        !is_host(lane) && lane->context->route == ROUTE_AUTO ? router_of(lane) : NULL;
    struct batch batch;
    store_note_lookups(lane->store);
    if (router)
        router->gpu_busy_since_ns = clock_ns();
    while (waiting) {
        waiting = fill(lane, &batch, waiting);
        if (batch.count > 0)
            run(lane, &batch);
        else
            note_route(lane, &batch);
    }
    if (router)
        router->gpu_busy_since_ns = 0;
}

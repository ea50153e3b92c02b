/* topk. Requests that are waiting together share a scan if they agree in table, metric and
 * whether they have candidates; each still has its own k, lists, options, results and errors.
 * A long scan lets shorter ones go between its steps. */
#include <math.h>
#include <string.h>

#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/miss/deferred.h"
#include "daemon/engine/search/topk/topk_cost.h"
#include "daemon/engine/search/topk/topk_scan.h"

/* Merging stops at one group: beyond that it saves nothing, and delays the first request. */
struct batch {
    struct topk *requests[SCAN_GROUP_QUERIES];
    uint32_t count;
    uint64_t queries;
    uint64_t vectors;
    uint64_t places;
    uint64_t listed_ids;
};

static uint64_t listed_ids(const struct topk_args *args)
{
    return tensor_count(&args->exclude.ids) + tensor_count(&args->candidates.ids);
}

static bool fits_group(const struct batch *batch, const struct topk_args *args)
{
    const uint64_t own = topk_query_count(args);
    return batch->queries + own <= SCAN_GROUP_QUERIES &&
           batch->vectors + topk_vector_count(args) <= SCAN_GROUP_QUERIES &&
           batch->places + own * (uint64_t)args->k <= SCAN_GROUP_PLACES;
}

static bool may_join(const struct lane *lane, const struct batch *batch,
                     const struct topk_args *args)
{
    if (batch->count == 0)
        return true;
    const struct topk_args *first = topk_args_of(batch->requests[0]);
    return batch->count < SCAN_GROUP_QUERIES && args->table.name &&
           strcmp(args->table.name, first->table.name) == 0 && args->metric == first->metric &&
           tensor_given(&args->candidates.ids) == tensor_given(&first->candidates.ids) &&
           fits_group(batch, args) && batch->listed_ids + listed_ids(args) <= lane->limits->ids;
}

/* Takes over the reference to the table. A request that cannot run is finished at once. */
static void add(struct lane *lane, struct batch *batch, struct request *request,
                struct table *table, struct table *source)
{
    const struct topk_args *args = &request->args.topk;
    struct topk opened = {.staging = staging_for(lane, request, args->out), .table = table};
    struct topk *topk = staging_host_alloc(&opened.staging, 1, sizeof *topk);
    if (!topk || topk_prepare(&opened, source) != STATUS_OK) {
        topk_finish(&opened);
        return;
    }
    *topk = opened;
    batch->requests[batch->count++] = topk;
    batch->queries += topk->query_count;
    batch->vectors += topk->vector_count;
    batch->places += topk->query_count * (uint64_t)args->k;
    batch->listed_ids += listed_ids(args);
}

/* The table of `query_ids`, if that is another. */
static enum status_code keep_source(struct lane *lane, struct request *request,
                                    struct table **source)
{
    const struct topk_args *args = &request->args.topk;
    *source = NULL;
    if (!tensor_given(&args->query_ids) || !args->query_table ||
        strcmp(args->query_table, args->table.name) == 0)
        return STATUS_OK;
    if (read_through_keep(lane, request, (struct table_reference){.name = args->query_table},
                          source) == STATUS_OK)
        return STATUS_OK;
    *source = NULL;
    return status_prefix(&request->status, "query_table: ");
}

/* Both names mean what they did at one moment, even while a rename moves them. */
static enum status_code keep_tables(struct lane *lane, struct request *request,
                                    struct table **table, struct table **source)
{
    for (;;) {
        const uint64_t renames = lane->store->renames;
        TRY(read_through_keep(lane, request, request->args.topk.table, table));
        const enum status_code code = keep_source(lane, request, source);
        const bool current = lane->store->renames == renames;
        if (code == STATUS_OK && current)
            return STATUS_OK;
        if (*source)
            table_let_go(*source);
        table_let_go(*table);
        if (current)
            return code;
        request->status.code = STATUS_OK;
    }
}

/* True if the request has joined the batch or been finished. */
static bool offer(struct lane *lane, struct batch *batch, struct request *request)
{
    struct table *table;
    struct table *source;
    if (!may_join(lane, batch, &request->args.topk))
        return false;
    if (read_through_takes_topk(lane, request))
        return true;
    if (keep_tables(lane, request, &table, &source) != STATUS_OK) {
        request_finish(request, request->status.code);
        return true;
    }
    /* The name may have a new table, or be that of a temporary one. */
    const bool joins = batch->count == 0 || table == batch->requests[0]->table;
    if (joins)
        add(lane, batch, request, table, source);
    else
        table_let_go(table);
    if (source)
        table_let_go(source);
    return joins;
}

static void fill(struct lane *lane, struct batch *batch, struct request **waiting)
{
    batch->count = 0;
    batch->queries = batch->vectors = batch->places = batch->listed_ids = 0;
    for (struct request **place = waiting; *place && batch->queries < SCAN_GROUP_QUERIES;) {
        struct request *next = (*place)->next;
        if (offer(lane, batch, *place))
            *place = next;
        else
            place = &(*place)->next;
    }
}

static double price(const struct lane *lane, const struct table *table,
                    const struct topk_args *args, uint64_t queries)
{
    const struct pace pace = pace_of(lane->device->backend);
    return topk_cost(&pace, table, args, queries);
}

/* A request without a table fails at once. */
static double cost_of(struct lane *lane, const struct request *request)
{
    const struct topk_args *args = &request->args.topk;
    struct table *table;
    struct status ignored;
    if (!args->table.name || store_find(lane->store, request_owner(request), args->table.name,
                                        (struct optional){0}, &table, &ignored) != STATUS_OK)
        return 0;
    const double cost = price(lane, table, args, topk_query_count(args));
    table_release(table);
    return cost;
}

struct search {
    struct task task;
    struct batch batch;
    struct scan scan;
};

/* What may pass goes by the costliest request and not by the batch, which would otherwise let in
 * requests just like its own. A request of several groups lets in what costs as much as one. */
static bool begin(struct task *task)
{
    struct search *search = (struct search *)task;
    const struct batch *batch = &search->batch;
    const struct lane *lane = task->lane;
    fill(task->lane, &search->batch, &task->waiting);
    if (batch->count == 0)
        return false;
    const struct topk *first = batch->requests[0];
    double most = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        const struct topk *topk = batch->requests[i];
        most = fmax(most, price(lane, topk->table, topk_args_of(topk), topk->query_count));
    }
    const double group = first->query_count > SCAN_GROUP_QUERIES
                             ? price(lane, first->table, topk_args_of(first), SCAN_GROUP_QUERIES)
                             : 0;
    task->session = first->staging.request->session;
    task->cost = fmax(most, price(lane, first->table, topk_args_of(first), batch->queries));
    task->passing = fmax(most * TASK_PASSING_SHARE, group);
    scan_init(&search->scan, task, batch->requests, batch->count);
    return true;
}

/* Under steady load a round may never end, so copies are built after each step too. */
static bool step(struct task *task)
{
    const bool more = scan_step(&((struct search *)task)->scan);
    if (more)
        search_copies_tend(task->lane->device, task->lane->stream);
    return more;
}

static void finish(struct task *task)
{
    const struct batch *batch = &((struct search *)task)->batch;
    for (uint32_t i = 0; i < batch->count; i++)
        topk_finish(batch->requests[i]);
    search_copies_tend(task->lane->device, task->lane->stream);
}

void topk_serve(struct lane *lane, struct request *waiting)
{
    static const struct task_kind kind = {sizeof(struct search), cost_of, begin, step, finish};
    struct search search;
    agenda_serve(lane, &kind, &search.task, waiting);
}

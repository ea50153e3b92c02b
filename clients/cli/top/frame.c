/* From two readings of counters to rates. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/top/top.h"

static double rise(uint64_t before, uint64_t now)
{
    return (double)(now - MIN(before, now));
}

/* A table that is new, or was made again and so has counted less, starts from zero. The search
 * begins at `place`, where the table is unless others came or went. */
static struct hotrow_table_stats earlier_totals(const struct hotrow_stats_result *before,
                                                const struct hotrow_table_stats *now, size_t place)
{
    for (size_t i = 0; i < before->table_count; i++) {
        const struct hotrow_table_stats *table = before->tables[(place + i) % before->table_count];
        if (strcmp(table->name, now->name) == 0 && table->requests <= now->requests &&
            table->ids <= now->ids)
            return *table;
    }
    return (struct hotrow_table_stats){0};
}

static struct top_table compare_table(struct hotrow_table_stats before,
                                      const struct hotrow_table_stats *now, double seconds)
{
    const double requests = rise(before.requests, now->requests);
    const double ids = rise(before.ids, now->ids);
    const double hits = rise(before.hits, now->hits);
    const double probes = hits + rise(before.misses, now->misses);
    return (struct top_table){
        .totals = now,
        .requests = requests / seconds,
        .ids = ids / seconds,
        .fetched = rise(before.fetched, now->fetched) / seconds,
        .disk_fetched = rise(before.disk_fetched, now->disk_fetched) / seconds,
        .disk_failures = rise(before.disk_failures, now->disk_failures) / seconds,
        .p50_us = requests > 0 ? now->p50_us : NAN,
        .p99_us = requests > 0 ? now->p99_us : NAN,
        .hit_rate = probes > 0 ? hits / probes : NAN,
        .cpu_share = ids > 0 ? fmin(rise(before.cpu_routed, now->cpu_routed) / ids, 1) : NAN};
}

static struct top_method compare_method(const struct hotrow_stats_result *before,
                                        const struct hotrow_method_stats *now, double seconds)
{
    struct hotrow_method_stats earlier = {0};
    for (size_t i = 0; i < before->method_count; i++)
        if (strcmp(before->methods[i]->name, now->name) == 0)
            earlier = *before->methods[i];
    return (struct top_method){now->name, rise(earlier.count, now->count) / seconds,
                               rise(earlier.errors, now->errors) / seconds};
}

bool top_compare(const struct hotrow_stats_result *before, const struct hotrow_stats_result *now,
                 double seconds, struct arena *arena, struct top_frame *frame)
{
    *frame = (struct top_frame){
        .seconds = seconds,
        .stats = now,
        .tables = arena_alloc(arena, now->table_count, sizeof *frame->tables),
        .methods = arena_alloc(arena, now->method_count, sizeof *frame->methods),
        .device_requests = arena_alloc(arena, now->device_count, sizeof *frame->device_requests)};
    if (!frame->tables || !frame->methods || !frame->device_requests)
        return false;
    for (size_t i = 0; i < now->device_count; i++)
        frame->device_requests[i] =
            rise(i < before->device_count ? before->devices[i]->requests : 0,
                 now->devices[i]->requests) /
            seconds;
    for (size_t i = 0; i < now->table_count; i++)
        frame->tables[i] =
            compare_table(earlier_totals(before, now->tables[i], i), now->tables[i], seconds);
    for (size_t i = 0; i < now->method_count; i++)
        frame->methods[i] = compare_method(before, now->methods[i], seconds);
    return true;
}

static double weight(const struct top_table *table, enum top_order order)
{
    const double weights[] = {
        [TOP_BY_REQUESTS] = table->requests,
        [TOP_BY_IDS] = table->ids,
        [TOP_BY_P99] = isnan(table->p99_us) ? 0 : table->p99_us,
        [TOP_BY_MEMORY] = (double)table->totals->host_bytes + (double)table->totals->gpu_bytes,
        [TOP_BY_NAME] = 0,
    };
    return weights[order];
}

static int heaviest_first(const void *left, const void *right, void *order)
{
    const struct top_table *a = left;
    const struct top_table *b = right;
    const double gap = weight(b, *(enum top_order *)order) - weight(a, *(enum top_order *)order);
    return gap != 0 ? (gap > 0) - (gap < 0) : strcmp(a->totals->name, b->totals->name);
}

void top_sort(struct top_frame *frame, enum top_order order)
{
    qsort_r(frame->tables, frame->stats->table_count, sizeof *frame->tables, heaviest_first,
            &order);
}

#include "daemon/engine/pipeline.h"

#include <stdlib.h>

#include "daemon/engine/fetch.h"
#include "protocol/clock.h"

/* Kernels read this many misses' row numbers from host memory sooner than a copy would start. */
#define FEW_MISSES 256

/* The features that share one cache, or those that are resident. */
struct group {
    struct pipeline *pipeline;
    struct lane *lane;
    struct cache *cache;
    struct feature **features;
    uint32_t feature_count;
    struct lease work;
    bool entered; /* it holds `probing` */

    struct key_source *sources;
    int64_t *kept_offsets; /* of a prefetch's features, one after another */
    struct table_view *views;
    struct unique_job unique;
    uint64_t *locations;
    struct probe_job probe;
    struct fetch fetch;
    struct admit_job admit;
    uint64_t *device_rows;
};

/* Takes arrays one after another, and remembers a failure. */
struct taker {
    struct status *status;
    bool failed;
};

static void *take(struct taker *taker, struct lease *lease, enum memory_kind kind, uint64_t count,
                  size_t size)
{
    void *memory = taker->failed ? NULL : lease_take(lease, kind, count * size, taker->status);
    taker->failed = !memory;
    return memory;
}

static struct keys take_keys(struct taker *taker, struct lease *ids, struct lease *tables,
                             uint32_t count)
{
    return (struct keys){.ids = take(taker, ids, MEMORY_DEVICE, count, sizeof(uint64_t)),
                         .tables = take(taker, tables, MEMORY_DEVICE, count, sizeof(uint16_t)),
                         .capacity = count};
}

/* All that the stages need is taken first, so that none fails with lines half admitted. */
static enum status_code allocate(struct group *group, uint32_t keys, struct status *status)
{
    struct taker taker = {status, false};
    struct lease *keep = group->pipeline->keep;
    struct lease *work = &group->work;
    const uint32_t tables = group->pipeline->hold.table_count + group->feature_count;
    const uint32_t misses = group->cache ? keys : 0;

    group->sources =
        take(&taker, work, MEMORY_PINNED, group->feature_count, sizeof *group->sources);
    uint64_t offsets = 0;
    for (uint32_t i = 0; group->pipeline->prefetch && i < group->feature_count; i++)
        offsets += group->features[i]->gather.offsets.count;
    if (offsets > 0)
        group->kept_offsets = take(&taker, keep, MEMORY_DEVICE, offsets, sizeof(int64_t));
    group->views = take(&taker, work, MEMORY_PINNED, tables, sizeof *group->views);
    group->locations = take(&taker, keep, MEMORY_DEVICE, keys, sizeof(uint64_t));
    group->unique = (struct unique_job){
        .keys = take_keys(&taker, keep, work, keys),
        .unique = take_keys(&taker, work, keep, keys),
        .inverse = take(&taker, work, MEMORY_DEVICE, keys, sizeof(uint32_t)),
        .scratch = take(&taker, work, MEMORY_DEVICE, unique_scratch_words(keys), sizeof(uint32_t)),
    };
    group->unique.unique.count = take(&taker, keep, MEMORY_DEVICE, 1, sizeof(uint32_t));
    group->probe = (struct probe_job){
        .tables = take(&taker, work, MEMORY_DEVICE, tables, sizeof *group->views),
        .keys = group->unique.unique,
        .locations = take(&taker, keep, MEMORY_DEVICE, keys, sizeof(uint64_t)),
        .misses = take(&taker, work, MEMORY_DEVICE, misses, sizeof(struct miss)),
        .host_misses = take(&taker, work, MEMORY_PINNED, misses, sizeof(struct miss)),
        .miss_count = take(&taker, work, MEMORY_DEVICE, 1, sizeof(uint32_t)),
    };
    group->fetch.rows = take(&taker, work, MEMORY_PINNED, misses, sizeof(uint64_t));
    group->fetch.missing = take(&taker, work, MEMORY_PINNED, tables, sizeof *group->fetch.missing);
    group->device_rows = take(&taker, work, MEMORY_DEVICE, misses, sizeof(uint64_t));
    group->admit.reserved = take(&taker, work, MEMORY_DEVICE, misses, sizeof(uint32_t));
    return taker.failed ? status->code : STATUS_OK;
}

/* Numbers the group's tables after those of earlier groups, so that one set of tallies serves the
 * whole hold. Equal tables are neighbours. */
static void describe(struct group *group)
{
    struct hold *hold = &group->pipeline->hold;
    uint32_t first = 0;
    int64_t *kept_offsets = group->kept_offsets;
    for (uint32_t i = 0; i < group->feature_count; i++) {
        const struct feature *feature = group->features[i];
        const struct gather_feature *gather = &feature->gather;
        if (i == 0 || feature->table != group->features[i - 1]->table) {
            group->views[hold->table_count] = gather->table;
            group->fetch.missing[hold->table_count] = 0;
            hold->tables[hold->table_count++] = feature->table;
        }
        group->sources[i] = (struct key_source){
            .ids = gather->ids,
            .offsets = gather->loose_ends ? (struct integers){0} : gather->offsets,
            .id_count = gather->table.id_count,
            .first = first,
            .table = (uint16_t)(hold->table_count - 1),
            .tally = (uint16_t)i,
        };
        first += gather->ids.count;
        if (kept_offsets && group->sources[i].offsets.count > 0) {
            group->sources[i].kept_offsets = kept_offsets;
            kept_offsets += gather->offsets.count;
        }
    }
    group->probe.table_count = hold->table_count;
}

/* Lookups keep the caches from the probe to the end. A prefetch takes them for each stage, once
 * its stream has caught up. */
static enum status_code enter_stage(struct group *group, bool first, struct status *status)
{
    struct lane *lane = group->lane;
    if (group->pipeline->alone)
        return STATUS_OK;
    if (group->cache && group->pipeline->prefetch)
        TRY(lane->ops->wait(lane->stream, status));
    if (group->cache && (first || group->pipeline->prefetch)) {
        caches_begin_probing(&lane->store->caches);
        group->entered = true;
    }
    return STATUS_OK;
}

static void leave_stage(struct group *group, bool last)
{
    if (group->entered && (last || group->pipeline->prefetch)) {
        caches_end_probing(&group->lane->store->caches);
        group->entered = false;
    }
}

static void count_tables(struct group *group)
{
    const struct hold *hold = &group->pipeline->hold;
    for (uint32_t i = group->sources[0].table; i < hold->table_count; i++) {
        const struct tally *tally = &group->lane->tallies[i];
        table_count(hold->tables[i], COUNTER_LOCKED, tally->locked);
        table_count(hold->tables[i], COUNTER_EVICTIONS, tally->evictions);
        table_count(hold->tables[i], COUNTER_CONFLICTS, tally->conflicts);
    }
}

static enum status_code probe(struct group *group, struct status *status)
{
    struct lane *lane = group->lane;
    struct hold *hold = &group->pipeline->hold;
    const struct cache_ops *stages = lane->ops->cache;
    lane->ops->copy(lane->stream, (void *)group->probe.tables, group->views,
                    hold->table_count * sizeof *group->views);
    stages->linearise(lane->stream, group->sources, group->feature_count, group->unique.keys,
                      group->locations);
    stages->unique(lane->stream, &group->unique);
    TRY(enter_stage(group, true, status));
    if (group->cache) {
        group->probe.locks = cache_lines(group->cache).locks;
        hold->parts[hold->part_count++] =
            (struct hold_part){group->features[0]->table, group->cache->epoch, group->probe.keys,
                               group->probe.locations};
    }
    stages->probe(lane->stream, &group->probe);
    if (group->cache)
        fetch_expect(lane, group->probe.keys.capacity);
    const uint32_t tallies = (uint32_t)max_u64(group->feature_count, hold->table_count);
    TRY(lane->ops->collect(lane->stream, lane->tallies, tallies, status));
    leave_stage(group, false);
    count_tables(group);
    return STATUS_OK;
}

/* From the probe's tallies. Returns the number of misses that have a row. */
static uint64_t find_misses(struct group *group)
{
    struct pipeline *pipeline = group->pipeline;
    const struct tally *tallies = group->lane->tallies;
    const uint32_t first = group->sources[0].table;
    group->fetch.cache = group->cache;
    group->fetch.tables = pipeline->hold.tables;
    group->fetch.misses = group->probe.host_misses;
    for (uint32_t i = first; i < pipeline->hold.table_count; i++)
        group->fetch.count += tallies[i].misses;
    fetch_find(group->lane, &group->fetch, pipeline->hold.table_count);
    uint64_t all_fetched = 0;
    for (uint32_t i = first; i < pipeline->hold.table_count; i++) {
        const uint32_t fetched = tallies[i].misses - group->fetch.missing[i];
        table_count(pipeline->hold.tables[i], COUNTER_FETCHED, fetched);
        if (pipeline->prefetch)
            table_count(pipeline->hold.tables[i], COUNTER_UNIQUE, tallies[i].found + fetched);
        pipeline->unique += tallies[i].found + fetched;
        all_fetched += fetched;
    }
    pipeline->fetched += all_fetched;
    return all_fetched;
}

/* A prefetch lets the lookups in again. Meanwhile the workers are gathering its rows. */
static enum status_code finish_reserving(void *context, struct status *status)
{
    struct group *group = context;
    if (group->pipeline->prefetch)
        TRY(group->lane->ops->wait(group->lane->stream, status));
    leave_stage(group, false);
    return STATUS_OK;
}

static enum status_code admit(struct group *group, uint64_t fetched, struct status *status)
{
    struct lane *lane = group->lane;
    const uint32_t count = group->fetch.count;
    const bool copied = group->fetch.rows && count > FEW_MISSES;
    if (copied)
        lane->ops->copy(lane->stream, group->device_rows, group->fetch.rows,
                        count * sizeof(uint64_t));
    TRY(enter_stage(group, false, status));
    group->admit = (struct admit_job){
        .tables = group->probe.tables,
        .table_count = group->probe.table_count,
        .lines = cache_lines(group->cache),
        .misses = group->probe.misses,
        .host_rows = copied ? group->device_rows : group->fetch.rows,
        .count = count,
        .reserved = group->admit.reserved,
        .locations = group->probe.locations,
        .location_count = group->probe.keys.capacity,
    };
    /* Ids that have no row must not age the cache. */
    if (fetched > 0)
        group->cache->hand += min_u64(count, group->cache->line_count);
    lane->ops->cache->reserve(lane->stream, &group->admit);
    group->fetch.before_fill = finish_reserving;
    group->fetch.context = group;
    TRY(fetched > 0 ? fetch_fill(lane, &group->fetch, &group->admit, &group->work, status)
                    : finish_reserving(group, status));
    TRY(enter_stage(group, false, status));
    lane->ops->cache->publish(lane->stream, &group->admit);
    return STATUS_OK;
}

static void save_locations(struct group *group)
{
    for (uint32_t i = 0; i < group->feature_count; i++) {
        struct feature *feature = group->features[i];
        const uint32_t first = group->sources[i].first;
        feature->tally = group->lane->tallies[i];
        feature->gather.ids.data = group->unique.keys.ids + first;
        feature->gather.ids.size = sizeof(uint64_t);
        if (group->sources[i].kept_offsets) {
            feature->gather.offsets.data = group->sources[i].kept_offsets;
            feature->gather.offsets.size = sizeof(int64_t);
        }
        feature->gather.locations = group->locations + first;
        feature->located_version = feature->table->version;
        feature->located_epoch = group->cache ? group->cache->epoch : 0;
    }
}

static enum status_code run_stages(struct group *group, struct status *status)
{
    struct lane *lane = group->lane;
    const uint64_t start_ns = clock_ns();
    describe(group);
    TRY(probe(group, status));
    save_locations(group);
    const uint64_t probed_ns = clock_ns();
    const uint64_t fetched = find_misses(group);
    if (group->fetch.count > 0)
        TRY(admit(group, fetched, status));
    const uint64_t fetched_ns = clock_ns();
    const struct expand_job expand = {group->unique.inverse, group->probe.locations,
                                      group->locations, group->unique.keys.capacity};
    lane->ops->cache->expand(lane->stream, &expand);
    TRY(lane->ops->collect(lane->stream, lane->tallies, group->probe.table_count, status));
    count_tables(group);
    lane->context->probe_ns += probed_ns - start_ns;
    lane->context->fetch_ns += fetched_ns - probed_ns;
    lane->context->finish_ns += clock_ns() - fetched_ns;
    return STATUS_OK;
}

static enum status_code run_group(struct pipeline *pipeline, struct feature **features,
                                  uint32_t count, struct status *status)
{
    struct group group = {.pipeline = pipeline,
                          .lane = pipeline->lane,
                          .cache = features[0]->table->cache,
                          .features = features,
                          .feature_count = count,
                          .work = {.scratch = pipeline->keep->scratch}};
    uint32_t keys = 0;
    for (uint32_t i = 0; i < count; i++)
        keys += features[i]->gather.ids.count;
    enum status_code code = allocate(&group, keys, status);
    if (code == STATUS_OK)
        code = run_stages(&group, status);
    leave_stage(&group, true);
    lease_end(&group.work);
    return code;
}

static int compare_features(const void *left, const void *right)
{
    const struct table *a = (*(struct feature *const *)left)->table;
    const struct table *b = (*(struct feature *const *)right)->table;
    if (a->cache != b->cache)
        return (uintptr_t)a->cache < (uintptr_t)b->cache ? -1 : 1;
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

enum status_code pipeline_run(struct pipeline *pipeline, struct feature **features, uint32_t count,
                              struct status *status)
{
    if (count == 0)
        return STATUS_OK;
    pipeline->hold.tables = calloc(count, sizeof(struct table *));
    pipeline->hold.parts = calloc(count, sizeof *pipeline->hold.parts);
    if (!pipeline->hold.tables || !pipeline->hold.parts)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "cannot allocate the list of locked lines");
    qsort(features, count, sizeof(struct feature *), compare_features);
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && features[end]->table->cache == features[first]->table->cache)
            end++;
        TRY(run_group(pipeline, features + first, end - first, status));
    }
    return STATUS_OK;
}

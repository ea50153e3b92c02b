/* The views lane of a device: folds deferred writes, and admits the rows that views have missed. */
#include <stdlib.h>

#include "daemon/engine/cache/pipeline.h"
#include "daemon/engine/lane_kinds.h"

/* A round keeps its tables from being written to, and the GPU from the model. So rounds follow each
 * other closely only while some cache has lines that were never used. */
#define ROUND_IDS (1 << 17)
#define ROUND_PAUSE_NS UINT64_C(50000000)
#define FILLING_PAUSE_NS UINT64_C(1000000)
/* A round has no hits, whose lines it would lock. So it may evict only a part of a cache. */
#define LINES_AN_EVICTION 8

struct round {
    struct lane *lane;
    struct missed missed; /* in the order of the tables' addresses */
    struct feature *features;
    struct feature **listed;
    uint32_t feature_count;
    bool is_filling;
};

static int compare_lists(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const struct missed_ids *)left)->table;
    const uintptr_t b = (uintptr_t)((const struct missed_ids *)right)->table;
    return (a > b) - (a < b);
}

static void with_tables(const struct missed *missed, void (*use)(struct table *, enum table_lock))
{
    for (uint32_t i = 0; i < missed->list_count; i++)
        if (i == 0 || missed->lists[i].table != missed->lists[i - 1].table)
            use(missed->lists[i].table, TABLE_SLOW);
}

/* NULL if its table takes no more rows. */
static const struct cache *cache_of(const struct round *round, const struct missed_ids *list)
{
    const struct table *table = list->table;
    return table->dropped || table->successor ? NULL
                                              : residency_on(table, round->lane->device)->cache;
}

/* Thins a list out to its share of what its cache may take. */
static void take_sample(struct round *round, const struct missed_ids *list, struct integers *ids)
{
    const struct cache *cache = cache_of(round, list);
    const uint64_t unused = cache->line_count - min_u64(cache->hand, cache->line_count);
    const uint64_t most = max_u64(unused, divide_up(cache->line_count, LINES_AN_EVICTION));
    uint64_t offered = 0;
    for (uint32_t i = 0; i < round->missed.list_count; i++)
        if (cache_of(round, &round->missed.lists[i]) == cache)
            offered += round->missed.lists[i].count;
    const uint64_t count = min_u64(list->count, divide_up(list->count * most, max_u64(offered, 1)));
    for (uint64_t i = 0; i < count; i++)
        list->ids[i] = list->ids[i * list->count / count];
    *ids = (struct integers){list->ids, (uint32_t)count, sizeof *list->ids};
    round->is_filling |= unused > 0;
}

static void list_features(struct round *round)
{
    for (uint32_t i = 0; i < round->missed.list_count; i++) {
        const struct missed_ids *list = &round->missed.lists[i];
        struct feature *feature = &round->features[round->feature_count];
        if (list->count == 0 || !cache_of(round, list))
            continue;
        feature->table = list->table;
        feature->gather.table = residency_view(residency_on(list->table, round->lane->device));
        take_sample(round, list, &feature->gather.ids);
        round->listed[round->feature_count++] = feature;
    }
}

static enum status_code admit(struct round *round, struct lease *lease, struct status *status)
{
    struct lane *lane = round->lane;
    struct pipeline pipeline = {.lane = lane, .keep = lease, .prefetch = true, .is_unasked = true};
    round->features = calloc(round->missed.list_count + 1, sizeof *round->features);
    round->listed = calloc(round->missed.list_count + 1, sizeof(struct feature *));
    if (!round->features || !round->listed)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate their list");
    qsort(round->missed.lists, round->missed.list_count, sizeof *round->missed.lists,
          compare_lists);
    with_tables(&round->missed, table_read_lock);
    caches_enter(&lane->device->caches);
    list_features(round);
    const enum status_code code =
        pipeline_run(&pipeline, round->listed, round->feature_count, status);
    caches_leave(&lane->device->caches);
    line_locks_end(lane, &pipeline.line_locks);
    with_tables(&round->missed, table_read_unlock);
    return code;
}

/* Returns how long to pause. */
static uint64_t run_round(struct lane *lane)
{
    static struct log_limit log_limit;
    struct lease lease = {.scratch = lane->scratch};
    struct round round = {.lane = lane,
                          .missed = {.id_room = ROUND_IDS, .list_room = KERNEL_COUNTER_SETS}};
    struct missed *missed = &round.missed;
    struct status status;
    missed->ids = lease_take(&lease, MEMORY_PINNED, ROUND_IDS * sizeof *missed->ids, &status);
    missed->lists =
        lease_take(&lease, MEMORY_PINNED, missed->list_room * sizeof *missed->lists, &status);
    if (missed->ids && missed->lists)
        gpu_views_take_misses(&lane->device->views, missed);
    if ((!missed->ids || !missed->lists || admit(&round, &lease, &status) != STATUS_OK) &&
        log_allow(&log_limit))
        log_write(LOG_LEVEL_WARNING, "cannot admit the misses of views: %s", status.message);
    for (uint32_t i = 0; missed->lists && i < missed->list_count; i++)
        table_release(missed->lists[i].table);
    free(round.features);
    free(round.listed);
    lease_end(&lease);
    return round.is_filling ? FILLING_PAUSE_NS : ROUND_PAUSE_NS;
}

uint64_t views_tend(struct lane *lane)
{
    struct gpu_views *views = &lane->device->views;
    const uint64_t due_ns = gpu_views_tend(views);
    if (due_ns == 0 || lane->stopping)
        return 0;
    if (clock_ns() >= views->next_round_ns && gpu_views_have_missed(views)) {
        const uint64_t pause_ns = run_round(lane);
        views->next_round_ns = clock_ns() + pause_ns;
    }
    return views->next_round_ns > clock_ns() ? min_u64(due_ns, views->next_round_ns) : due_ns;
}

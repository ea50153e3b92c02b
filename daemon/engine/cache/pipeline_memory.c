/* Takes the arrays of a pipeline's run, and describes its tables and features in them. */
#include "daemon/engine/cache/pipeline_run.h"

#define GROUP_ARRAYS 16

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

/* Gives each group its slice of arrays that are taken once for all. The groups ask twice, in the
 * same order: first only to add up the sizes. */
struct slicer {
    struct sliced_array {
        struct lease *lease;
        enum memory_kind kind;
        uint64_t bytes;
        uint8_t *base;
    } arrays[GROUP_ARRAYS];
    unsigned next;
};

static void *slice(struct slicer *slicer, struct lease *lease, enum memory_kind kind,
                   uint64_t count, size_t size)
{
    struct sliced_array *array = &slicer->arrays[slicer->next++];
    const uint64_t offset = array->bytes;
    array->lease = lease;
    array->kind = kind;
    array->bytes += count * size;
    return array->base ? array->base + offset : NULL;
}

static struct keys slice_keys(struct slicer *slicer, struct lease *ids, struct lease *tables,
                              uint32_t count)
{
    struct keys keys = {.capacity = count};
    keys.ids = slice(slicer, ids, MEMORY_DEVICE, count, sizeof *keys.ids);
    keys.tables = slice(slicer, tables, MEMORY_DEVICE, count, sizeof *keys.tables);
    return keys;
}

static void slice_group(struct run *run, struct cache_group *group, struct slicer *slicer)
{
    struct lease *keep = run->pipeline->keep;
    struct lease *work = &run->pipeline->work;
    struct unique_job *unique = &group->unique;
    struct probe_job *probe = &group->probe;
    uint32_t keys = 0;
    for (uint32_t i = 0; i < group->feature_count; i++)
        keys += group->features[i]->gather.ids.count;
    const uint32_t misses = group->cache ? keys : 0;
    const uint32_t at_once = run->step_keys ? (uint32_t)min_u64(misses, run->step_keys) : misses;

    slicer->next = 0;
    group->locations = slice(slicer, keep, MEMORY_DEVICE, keys, sizeof(uint64_t));
    unique->keys = slice_keys(slicer, keep, work, keys);
    unique->unique = slice_keys(slicer, work, keep, keys);
    unique->unique.count = slice(slicer, keep, MEMORY_DEVICE, 1, sizeof(uint32_t));
    unique->inverse = slice(slicer, work, MEMORY_DEVICE, keys, sizeof(uint32_t));
    unique->scratch =
        slice(slicer, work, MEMORY_DEVICE, unique_scratch_words(keys) + 1, sizeof(uint32_t));
    *probe = (struct probe_job){.tables = run->device_views, .keys = unique->unique};
    probe->locations = slice(slicer, keep, MEMORY_DEVICE, keys, sizeof(uint64_t));
    probe->misses = slice(slicer, work, MEMORY_DEVICE, misses, sizeof(struct miss));
    probe->host_misses = slice(slicer, work, MEMORY_PINNED, at_once, sizeof(struct miss));
    probe->miss_count = unique->scratch ? unique->scratch + unique_scratch_words(keys) : NULL;
    group->fetch.rows = slice(slicer, work, MEMORY_PINNED, at_once, sizeof(uint64_t));
    group->device_rows = slice(slicer, work, MEMORY_DEVICE, at_once, sizeof(uint64_t));
    group->admit.reserved = slice(slicer, work, MEMORY_DEVICE, at_once, sizeof(uint32_t));
    if (run->step_keys)
        group->step_misses =
            slice(slicer, work, MEMORY_PINNED, divide_up(keys, run->step_keys), sizeof(uint32_t));
}

static void allocate_groups(struct run *run, struct taker *taker)
{
    struct slicer slicer = {0};
    for (struct cache_group *group = run->groups; group < run->end; group++)
        slice_group(run, group, &slicer);
    for (unsigned i = 0; i < slicer.next; i++) {
        slicer.arrays[i].base =
            take(taker, slicer.arrays[i].lease, slicer.arrays[i].kind, slicer.arrays[i].bytes, 1);
        slicer.arrays[i].bytes = 0;
    }
    for (struct cache_group *group = run->groups; group < run->end; group++)
        slice_group(run, group, &slicer);
    run->keys = run->groups->unique.keys;
    run->keys.capacity = 0;
    run->locations = run->groups->locations;
}

/* Numbers the group's tables and features after those of earlier groups, so that one array of
 * counter sets serves them all. Equal tables are neighbours. A prefetch keeps a copy of its
 * offsets. */
static void describe(struct run *run, struct cache_group *group, int64_t **kept_offsets)
{
    struct line_locks *line_locks = &run->pipeline->line_locks;
    group->first_table = line_locks->table_count;
    for (uint32_t i = 0; i < group->feature_count; i++) {
        const struct feature *feature = group->features[i];
        const struct gather_feature *gather = &feature->gather;
        const size_t number = (size_t)(group->features + i - run->features);
        struct key_source *source = &run->sources[number];
        if (i == 0 || feature->table != group->features[i - 1]->table) {
            run->views[line_locks->table_count] = gather->table;
            run->missing[line_locks->table_count] = 0;
            line_locks->tables[line_locks->table_count++] = feature->table;
        }
        *source = (struct key_source){
            .ids = gather->ids,
            .offsets = gather->loose_ends ? (struct integers){0} : gather->offsets,
            .id_count = gather->table.id_count,
            .overlay = gather->table.overlay,
            .first = run->keys.capacity,
            .table = (uint16_t)(line_locks->table_count - 1),
            .counters = (uint16_t)number,
        };
        run->keys.capacity += gather->ids.count;
        if (*kept_offsets && source->offsets.count > 0) {
            source->kept_offsets = *kept_offsets;
            *kept_offsets += gather->offsets.count;
        }
    }
    group->probe.table_count = line_locks->table_count;
}

enum status_code pipeline_prepare(struct run *run, struct status *status)
{
    struct taker taker = {status, false};
    const uint32_t most_tables = run->feature_count;
    uint64_t offsets = 0;
    for (uint32_t i = 0; run->pipeline->prefetch && i < run->feature_count; i++)
        offsets += run->features[i]->gather.offsets.count;
    int64_t *kept_offsets =
        offsets > 0 ? take(&taker, run->pipeline->keep, MEMORY_DEVICE, offsets, sizeof(int64_t))
                    : NULL;
    run->views = take(&taker, &run->pipeline->work, MEMORY_PINNED, most_tables, sizeof *run->views);
    run->device_views =
        take(&taker, &run->pipeline->work, MEMORY_DEVICE, most_tables, sizeof *run->views);
    run->missing =
        take(&taker, &run->pipeline->work, MEMORY_PINNED, most_tables, sizeof *run->missing);
    if (run->step_keys) {
        run->totals =
            take(&taker, &run->pipeline->work, MEMORY_PINNED, most_tables, sizeof *run->totals);
        run->no_lines =
            take(&taker, &run->pipeline->work, MEMORY_PINNED, run->step_keys, sizeof(uint32_t));
    }
    run->sources =
        take(&taker, &run->pipeline->work, MEMORY_PINNED, run->feature_count, sizeof *run->sources);
    allocate_groups(run, &taker);
    if (taker.failed)
        return status->code;
    for (struct cache_group *group = run->groups; group < run->end; group++)
        describe(run, group, &kept_offsets);
    return STATUS_OK;
}

#include "daemon/engine/cache/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "daemon/engine/bulk.h"
#include "daemon/engine/cache/pipeline_run.h"

/* Kernels read this many misses' row numbers from host memory sooner than a copy would start. */
#define FEW_MISSES 256
/* Earlier groups may keep this much staging while the next one is filled. */
#define KEPT_STAGING_BYTES (UINT64_C(32) << 20)

union stage_job {
    struct unique_job unique;
    struct probe_job probe;
    struct fill_job fill;
    struct expand_job expand;
};

/* Lookups keep the caches from the probe to the end. A run that yields takes them for each stage,
 * once its stream has caught up. */
static enum status_code enter_stage(struct run *run, struct status *status)
{
    struct lane *lane = run->lane;
    if (!run->shares_caches || run->pipeline->entered)
        return STATUS_OK;
    if (run->yields)
        TRY(lane->ops->wait(lane->stream, status));
    caches_begin_probing(&lane->device->caches);
    run->pipeline->entered = true;
    return STATUS_OK;
}

static void leave_caches(struct pipeline *pipeline)
{
    if (pipeline->entered)
        caches_end_probing(&pipeline->lane->device->caches);
    pipeline->entered = false;
}

static void leave_stage(struct run *run)
{
    if (run->yields)
        leave_caches(run->pipeline);
}

static enum status_code collect(struct run *run, uint32_t counter_sets, struct status *status)
{
    struct lane *lane = run->lane;
    TRY(lane->ops->collect(lane->stream, lane->counter_sets, counter_sets, status));
    leave_stage(run);
    run->conflicts += line_locks_count(lane, &run->pipeline->line_locks);
    return STATUS_OK;
}

static uint32_t group_total(const struct run *run)
{
    return (uint32_t)(run->end - run->groups);
}

static void find_keys(struct run *run)
{
    struct lane *lane = run->lane;
    struct unique_job *jobs = run->jobs;
    const struct unique_job *first = &run->groups->unique;
    const uint64_t view_bytes = run->pipeline->line_locks.table_count * sizeof *run->views;
    const struct linearise_job linearise = {
        .sources = run->sources,
        .source_count = run->feature_count,
        .keys = run->keys,
        .locations = run->locations,
        .runs = {{(uint32_t *)run->device_views, (const uint32_t *)run->views,
                  view_bytes / sizeof(uint32_t)},
                 {first->unique.count, NULL, group_total(run)},
                 {first->scratch, NULL,
                  (uint64_t)(run->end[-1].probe.miss_count + 1 - first->scratch)}}};
    lane->ops->cache->linearise(lane->stream, &linearise);
    for (uint32_t i = 0; i < group_total(run); i++)
        jobs[i] = run->groups[i].unique;
    lane->ops->cache->unique(lane->stream, jobs, group_total(run));
}

/* Has the group's probe lock its hits, for line_locks_release(). */
static struct line_locks_part *begin_holding(struct run *run, struct cache_group *group)
{
    struct line_locks *line_locks = &run->pipeline->line_locks;
    group->probe.locks = cache_use_locks(group->cache);
    line_locks->parts[line_locks->part_count] = (struct line_locks_part){
        group->features[0]->table, group->cache->epoch, group->probe.keys, group->probe.locations};
    return &line_locks->parts[line_locks->part_count++];
}

static enum status_code probe(struct run *run, struct status *status)
{
    struct lane *lane = run->lane;
    struct probe_job *jobs = run->jobs;
    uint32_t cached_keys = 0;
    TRY(enter_stage(run, status));
    for (struct cache_group *group = run->groups; group < run->end; group++) {
        if (group->cache)
            cached_keys += begin_holding(run, group)->keys.capacity;
        jobs[group - run->groups] = group->probe;
    }
    lane->ops->cache->probe(lane->stream, jobs, group_total(run));
    fetch_expect(lane, cached_keys);
    return collect(run, run->feature_count, status);
}

static void save_locations(const struct run *run, const struct cache_group *group)
{
    for (uint32_t i = 0; i < group->feature_count; i++) {
        struct feature *feature = group->features[i];
        const struct key_source *source = &run->sources[group->features + i - run->features];
        feature->counters = run->lane->counter_sets[source->counters];
        feature->gather.ids.data = run->keys.ids + source->first;
        feature->gather.ids.size = sizeof(uint64_t);
        if (source->kept_offsets) {
            feature->gather.offsets.data = source->kept_offsets;
            feature->gather.offsets.size = sizeof(int64_t);
        }
        feature->gather.locations = run->locations + source->first;
        feature->located_version = feature->table->version;
        feature->located_renumberings = feature->table->host.renumberings;
        feature->located_epoch = group->cache ? group->cache->epoch : 0;
    }
}

/* From the probe's counter sets. */
static uint32_t misses_of(const struct run *run, const struct cache_group *group)
{
    uint32_t misses = 0;
    for (uint32_t i = group->first_table; i < group->probe.table_count; i++)
        misses += run->lane->counter_sets[i].misses;
    return misses;
}

static uint32_t missing_of(const struct run *run, const struct cache_group *group)
{
    uint32_t missing = 0;
    for (uint32_t i = group->first_table; i < group->probe.table_count; i++)
        missing += run->missing[i];
    return missing;
}

/* Finds the rows of the misses that the host has been given. */
static void find_rows(struct run *run, struct cache_group *group, uint32_t misses)
{
    struct pipeline *pipeline = run->pipeline;
    const uint32_t missing_before = missing_of(run, group);
    group->fetch.cache = group->cache;
    group->fetch.tables = pipeline->line_locks.tables;
    group->fetch.misses = group->probe.host_misses;
    group->fetch.missing = run->missing;
    group->fetch.count = misses;
    fetch_find(run->lane, &group->fetch, group->first_table, group->probe.table_count);
    group->fetched = misses - (missing_of(run, group) - missing_before);
}

/* `counter_sets` are those of its probe, and the rows of all its misses have been looked for. */
static void count_keys(struct run *run, const struct cache_group *group,
                       const struct kernel_counters *counter_sets)
{
    struct pipeline *pipeline = run->pipeline;
    for (uint32_t i = group->first_table; i < group->probe.table_count; i++) {
        const uint32_t fetched = counter_sets[i].misses - run->missing[i];
        table_count(pipeline->line_locks.tables[i], COUNTER_FETCHED, fetched);
        if (pipeline->prefetch && !pipeline->is_unasked)
            table_count(pipeline->line_locks.tables[i], COUNTER_UNIQUE,
                        counter_sets[i].found + fetched);
        pipeline->unique += counter_sets[i].found + fetched;
        pipeline->fetched += fetched;
    }
}

static void plan_admission(struct run *run, struct cache_group *group)
{
    const uint32_t count = group->fetch.count;
    const bool copied = group->fetch.rows && count > FEW_MISSES;
    if (copied)
        run->lane->ops->copy(run->lane->stream, group->device_rows, group->fetch.rows,
                             count * sizeof(uint64_t));
    group->admit = (struct admit_job){
        .tables = group->probe.tables,
        .table_count = group->probe.table_count,
        .misses = group->probe.misses,
        .host_rows = copied ? group->device_rows : group->fetch.rows,
        .count = count,
        .reserved = group->admit.reserved,
        .locations = group->probe.locations,
        .location_count = group->probe.keys.capacity,
    };
}

/* Puts the admissions that have misses into the run's jobs, and returns how many they are. */
static uint32_t list_admissions(struct run *run, const struct cache_group *first,
                                const struct cache_group *end)
{
    struct admit_job *jobs = run->jobs;
    uint32_t count = 0;
    for (const struct cache_group *group = first; group < end; group++)
        if (group->admit.count > 0)
            jobs[count++] = group->admit;
    return count;
}

static void reserve(struct run *run, struct cache_group *first, const struct cache_group *end)
{
    for (struct cache_group *group = first; group < end; group++) {
        if (group->admit.count == 0)
            continue;
        group->admit.lines = cache_lines(group->cache);
        /* Ids that have no row must not age the cache. */
        if (group->fetched > 0)
            group->cache->hand += min_u64(group->admit.count, group->cache->line_count);
    }
    run->lane->ops->cache->reserve(run->lane->stream, run->jobs, list_admissions(run, first, end));
    run->reserving = true;
}

/* A run that yields lets others in again. Meanwhile the workers are gathering its first rows.
 * Views on the GPU lock no lines, and may still be reading those that were evicted. */
static enum status_code finish_reserving(void *context, struct status *status)
{
    struct run *run = context;
    struct gpu_views *views = &run->lane->device->views;
    bool is_attached = false;
    for (const struct cache_group *group = run->groups; run->reserving && group < run->end; group++)
        is_attached |= gpu_views_read(views, group->cache);
    if (run->reserving && (run->yields || is_attached))
        TRY(run->lane->ops->wait(run->lane->stream, status));
    run->reserving = false;
    leave_stage(run);
    if (is_attached)
        gpu_views_await(views);
    return STATUS_OK;
}

static enum status_code fill(struct run *run, struct cache_group *group, struct status *status)
{
    if (run->pipeline->staging.bytes > KEPT_STAGING_BYTES) {
        TRY(run->lane->ops->wait(run->lane->stream, status));
        lease_end(&run->pipeline->staging);
    }
    group->fetch.before_fill = finish_reserving;
    group->fetch.context = run;
    return fetch_fill(run->lane, &group->fetch, &group->admit, &run->pipeline->staging, status);
}

/* The groups with few misses go first, all in one launch. */
static enum status_code fill_all(struct run *run, struct cache_group *first,
                                 const struct cache_group *end, struct status *status)
{
    struct lane *lane = run->lane;
    struct fill_job *jobs = run->jobs;
    uint32_t count = 0;
    for (const struct cache_group *group = first; group < end; group++)
        if (group->fetched > 0 && fetch_is_direct(lane, group->admit.count))
            jobs[count++] = (struct fill_job){group->admit, {.count = group->admit.count}};
    if (count > 0) {
        TRY(finish_reserving(run, status));
        lane->ops->cache->fill(lane->stream, jobs, count);
    }
    for (struct cache_group *group = first; group < end; group++)
        if (group->fetched > 0 && !fetch_is_direct(lane, group->admit.count))
            TRY(fill(run, group, status));
    return finish_reserving(run, status);
}

static enum status_code admit(struct run *run, struct cache_group *first,
                              const struct cache_group *end, struct status *status)
{
    struct lane *lane = run->lane;
    TRY(enter_stage(run, status));
    reserve(run, first, end);
    TRY(fill_all(run, first, end, status));
    TRY(enter_stage(run, status));
    lane->ops->cache->publish(lane->stream, run->jobs, list_admissions(run, first, end));
    return STATUS_OK;
}

static enum status_code locate_at_once(struct run *run, struct status *status)
{
    bool missed = false;
    TRY(probe(run, status));
    run->probed_ns = clock_ns();
    for (struct cache_group *group = run->groups; group < run->end; group++) {
        save_locations(run, group);
        find_rows(run, group, misses_of(run, group));
        count_keys(run, group, run->lane->counter_sets);
        plan_admission(run, group);
        missed |= group->admit.count > 0;
    }
    return missed ? admit(run, run->groups, run->end, status) : STATUS_OK;
}

/* The group with only one step's share of its distinct keys, whose number is its capacity. */
static struct cache_group step_of(const struct run *run, const struct cache_group *group,
                                  uint32_t first)
{
    const struct keys all = group->probe.keys;
    struct cache_group step = *group;
    step.probe.keys =
        (struct keys){.ids = all.ids + first,
                      .tables = all.tables + first,
                      .capacity = (uint32_t)min_u64(run->step_keys, all.capacity - first)};
    step.probe.locations += first;
    step.probe.misses = group->cache ? group->probe.misses + first : NULL;
    step.step_misses += first / run->step_keys;
    return step;
}

static enum status_code probe_in_steps(struct run *run, struct cache_group *group,
                                       struct status *status)
{
    struct lane *lane = run->lane;
    struct keys *keys = &group->probe.keys;
    lane->ops->copy(lane->stream, &keys->capacity, keys->count, sizeof keys->capacity);
    TRY(lane->ops->wait(lane->stream, status));
    keys->count = NULL;
    struct line_locks_part *part =
        group->cache ? begin_holding(run, group) : &(struct line_locks_part){0};
    part->keys.capacity = 0;
    for (uint32_t first = 0; first < keys->capacity; first += run->step_keys) {
        struct cache_group step = step_of(run, group, first);
        step.probe.host_misses = NULL;
        TRY(enter_stage(run, status));
        lane->ops->clear(lane->stream, step.probe.miss_count, sizeof *step.probe.miss_count);
        lane->ops->cache->probe(lane->stream, &step.probe, 1);
        part->keys.capacity += step.probe.keys.capacity;
        TRY(collect(run, run->pipeline->line_locks.table_count, status));
        *step.step_misses = misses_of(run, group);
        for (uint32_t i = group->first_table; i < group->probe.table_count; i++) {
            run->totals[i].found += lane->counter_sets[i].found;
            run->totals[i].misses += lane->counter_sets[i].misses;
        }
    }
    return STATUS_OK;
}

/* Publishes misses at their host rows. That touches no line, so it needs no turn at the caches. */
static void leave_on_host(struct run *run, struct cache_group *step)
{
    step->admit.reserved = run->no_lines;
    run->lane->ops->cache->publish(run->lane->stream, &step->admit, 1);
}

/* Once the hand has been round the cache, every line that the batch can have is its own. */
static enum status_code admit_in_steps(struct run *run, struct cache_group *group,
                                       struct status *status)
{
    struct lane *lane = run->lane;
    uint64_t dealt = 0;
    for (uint32_t first = 0; first < group->probe.keys.capacity; first += run->step_keys) {
        struct cache_group step = step_of(run, group, first);
        const uint32_t misses = *step.step_misses;
        if (misses == 0)
            continue;
        lane->ops->copy(lane->stream, step.probe.host_misses, step.probe.misses,
                        misses * sizeof(struct miss));
        TRY(lane->ops->wait(lane->stream, status));
        find_rows(run, &step, misses);
        plan_admission(run, &step);
        if (dealt < group->cache->line_count)
            TRY(admit(run, &step, &step + 1, status));
        else
            leave_on_host(run, &step);
        TRY(collect(run, run->pipeline->line_locks.table_count, status));
        lease_end(&run->pipeline->staging);
        dealt += step.fetched > 0 ? misses : 0;
    }
    count_keys(run, group, run->totals);
    return STATUS_OK;
}

/* All hits are locked before any miss is admitted, so that the batch evicts none of its own rows.
 */
static enum status_code locate_in_steps(struct run *run, struct status *status)
{
    memset(run->totals, 0, run->feature_count * sizeof *run->totals);
    memset(run->no_lines, 0xff, run->step_keys * sizeof *run->no_lines);
    TRY(collect(run, run->feature_count, status));
    for (struct cache_group *group = run->groups; group < run->end; group++)
        save_locations(run, group);
    for (struct cache_group *group = run->groups; group < run->end; group++)
        TRY(probe_in_steps(run, group, status));
    run->probed_ns = clock_ns();
    for (struct cache_group *group = run->groups; group < run->end; group++)
        TRY(admit_in_steps(run, group, status));
    return STATUS_OK;
}

static void expand(struct run *run)
{
    struct expand_job *jobs = run->jobs;
    for (const struct cache_group *group = run->groups; group < run->end; group++)
        jobs[group - run->groups] =
            (struct expand_job){group->unique.inverse, group->probe.locations, group->locations,
                                group->unique.keys.capacity};
    run->lane->ops->cache->expand(run->lane->stream, jobs, group_total(run));
}

static bool leaves_stages_queued(const struct run *run)
{
    return run->pipeline->gathers_next && !run->yields;
}

static enum status_code run_stages(struct run *run, struct status *status)
{
    struct lane *lane = run->lane;
    const uint64_t start_ns = clock_ns();
    TRY(pipeline_prepare(run, status));
    find_keys(run);
    TRY((run->step_keys ? locate_in_steps : locate_at_once)(run, status));
    const uint64_t fetched_ns = clock_ns();
    expand(run);
    if (!leaves_stages_queued(run))
        TRY(collect(run, run->pipeline->line_locks.table_count, status));
    for (uint32_t i = 0; i < run->feature_count; i++)
        run->features[i]->host_share =
            (float)run->conflicts / (float)max_u64(run->pipeline->unique, 1);
    lane->context->probe_ns += run->probed_ns - start_ns;
    lane->context->fetch_ns += fetched_ns - run->probed_ns;
    lane->context->finish_ns += clock_ns() - fetched_ns;
    return STATUS_OK;
}

static struct cache *cache_of(const struct table *table, const struct device *device)
{
    return residency_on(table, device)->cache;
}

static int compare_features(const void *left, const void *right, void *device)
{
    const struct table *a = (*(struct feature *const *)left)->table;
    const struct table *b = (*(struct feature *const *)right)->table;
    if (cache_of(a, device) && cache_of(b, device) &&
        a->host.format.stride != b->host.format.stride)
        return a->host.format.stride < b->host.format.stride ? -1 : 1;
    if (cache_of(a, device) != cache_of(b, device))
        return (uintptr_t)cache_of(a, device) < (uintptr_t)cache_of(b, device) ? -1 : 1;
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

/* False without memory. */
static bool form_groups(struct run *run)
{
    struct feature **features = run->features;
    uint32_t count = 1;
    struct device *device = run->lane->device;
    qsort_r(features, run->feature_count, sizeof(struct feature *), compare_features, device);
    for (uint32_t i = 1; i < run->feature_count; i++)
        count += cache_of(features[i]->table, device) != cache_of(features[i - 1]->table, device);
    run->groups = run->end = malloc(count * (sizeof *run->groups + sizeof(union stage_job)));
    run->jobs = run->groups ? run->groups + count : NULL;
    for (uint32_t i = 0; run->groups && i < run->feature_count; i++) {
        struct cache *cache = cache_of(features[i]->table, device);
        if (i == 0 || cache != run->end[-1].cache)
            *run->end++ = (struct cache_group){.cache = cache, .features = features + i};
        run->end[-1].feature_count++;
        run->shares_caches |= cache && !run->pipeline->alone;
    }
    return run->groups != NULL;
}

/* Hardly more than the batch has, since a step's arrays are sized by it; and never 0. */
static uint32_t step_keys_of(const struct run *run)
{
    uint64_t keys = 1;
    for (uint32_t i = 0; i < run->feature_count; i++)
        keys += run->features[i]->gather.ids.count;
    return (uint32_t)min_u64(keys, bulk_step_keys(run->lane));
}

enum status_code pipeline_run(struct pipeline *pipeline, struct feature **features, uint32_t count,
                              struct status *status)
{
    struct run run = {
        .pipeline = pipeline, .lane = pipeline->lane, .features = features, .feature_count = count};
    pipeline->work.scratch = pipeline->staging.scratch = pipeline->keep->scratch;
    if (count == 0)
        return STATUS_OK;
    pipeline->line_locks.tables = calloc(count, sizeof(struct table *));
    pipeline->line_locks.parts = calloc(count, sizeof *pipeline->line_locks.parts);
    if (!pipeline->line_locks.tables || !pipeline->line_locks.parts || !form_groups(&run))
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "cannot allocate the list of locked lines");
    if (run.lane->kind->bulk && run.shares_caches)
        run.step_keys = step_keys_of(&run);
    run.yields = pipeline->prefetch || run.step_keys > 0;
    const enum status_code code = run_stages(&run, status);
    if (!leaves_stages_queued(&run))
        pipeline_end(pipeline);
    free(run.groups);
    return code;
}

void pipeline_end(struct pipeline *pipeline)
{
    leave_caches(pipeline);
    lease_end(&pipeline->staging);
    lease_end(&pipeline->work);
}

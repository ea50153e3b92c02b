/* The cache stages on the CPU: plain loops over kernels/keys.h and kernels/admit.h. A cache makes
 * nothing faster here; it runs so that a policy and a size can be tried without a GPU. */
#include <string.h>

#include "common/base/clock.h"
#include "kernels/cpu/cpu.h"
#include "kernels/keys.h"

static struct kernel_counters *counters_of(struct stream *stream, uint32_t number)
{
    return &SPAN(cpu_stream(stream)->counter_sets, number, KERNEL_COUNTER_SETS);
}

static void move_row(struct row_move move, uint32_t stride)
{
    if (move.to && move.from)
        memcpy(move.to, move.from, stride);
}

static void linearise(struct stream *stream, const struct linearise_job *job)
{
    for (int i = 0; i < LINEARISE_RUNS; i++)
        for (uint64_t at = 0; at < job->runs[i].count; at++)
            word_run_set(job->runs[i], at);
    for (uint32_t i = 0; i < job->source_count; i++) {
        const struct key_source *source = &job->sources[i];
        struct kernel_counters *counters = counters_of(stream, source->counters);
        for (uint32_t at = 0; at < source->ids.count; at++) {
            const uint64_t location = key_linearise(source, at, job->keys, job->locations);
            counters->padding += location == LOCATION_PADDING;
            if (location == LOCATION_INVALID) {
                counters->invalid++;
                counters->bad_id = (uint32_t)max_u64(counters->bad_id, ~at);
            }
        }
        for (uint32_t at = 0; source->kept_offsets && at < source->offsets.count; at++)
            key_keep_offset(source, at);
        for (uint32_t bag = 0; bag + 1 < source->offsets.count; bag++)
            if (!key_bag_is_sound(source, bag))
                counters->bad_bag = (uint32_t)max_u64(counters->bad_bag, ~bag);
    }
}

static void unique_one(struct stream *stream, const struct unique_job *job)
{
    (void)stream;
    const uint64_t seed = clock_ns();
    for (uint32_t position = 0; position < job->keys.capacity; position++) {
        if (job->keys.tables[position] == KEY_NONE)
            continue;
        const uint32_t first = key_representative(job, position, seed);
        if (first == position)
            key_put_unique(job, position, (*job->unique.count)++);
        else
            job->inverse[position] = INVERSE_FOLLOWS | first;
    }
}

static void probe_one(struct stream *stream, const struct probe_job *job)
{
    for (uint32_t position = 0; position < keys_count(job->keys); position++) {
        if (job->keys.tables[position] == KEY_NONE)
            continue;
        const struct probe_outcome outcome = key_probe(job, position);
        struct kernel_counters *counters = counters_of(stream, job->keys.tables[position]);
        counters->found += outcome.found;
        counters->misses += outcome.missed;
        counters->locked += outcome.locked;
        if (outcome.missed && job->misses)
            key_put_miss(job, position, (*job->miss_count)++);
    }
}

/* Serves the misses of the group that `leader` reaches, if it is the first to. */
static void reserve_group(struct stream *stream, const struct admit_job *job, uint32_t start,
                          uint32_t leader)
{
    const struct line_group group = group_of_miss(&job->lines, start, leader);
    uint32_t misses[POLICY_GROUP];
    uint32_t count = 0;
    for (uint32_t way = 0; way < group.ways; way++) {
        const uint32_t miss = group_miss(&job->lines, start, group, way);
        if (miss < leader)
            return;
        if (miss_has_row(job, miss))
            misses[count++] = miss;
    }
    uint32_t ranks[POLICY_GROUP];
    for (uint32_t way = 0; count > 0 && way < group.ways; way++)
        ranks[way] = line_visit(&job->lines, group, way, count);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t best = VICTIM_NONE;
        for (uint32_t way = 0; way < group.ways; way++)
            best = (uint32_t)min_u64(best, ranks[way]);
        if (best == VICTIM_NONE)
            return;
        ranks[best % POLICY_GROUP] = VICTIM_NONE;
        struct kernel_counters *counters = counters_of(stream, job->misses[misses[i]].table);
        counters->evictions += line_reserve(job, group.first + best % POLICY_GROUP, misses[i]);
        counters->locked++;
    }
}

static void reserve_one(struct stream *stream, const struct admit_job *job)
{
    if (job->count == 0)
        return;
    const uint32_t start = (uint32_t)(job->lines.hand % job->lines.count);
    for (uint32_t miss = 0; miss < job->count; miss++)
        job->reserved[miss] = LINE_NONE;
    for (uint32_t leader = 0; leader < group_leaders(job); leader++)
        reserve_group(stream, job, start, leader);
}

static void fill_one(struct stream *stream, const struct fill_job *job)
{
    (void)stream;
    for (uint32_t at = 0; at < job->range.count; at++)
        move_row(miss_fill(&job->admit, job->range, at), job->admit.lines.stride);
}

static void publish_one(struct stream *stream, const struct admit_job *job)
{
    for (uint32_t miss = 0; miss < job->count; miss++)
        if (miss_publish(job, miss) & LOCATION_HOST)
            counters_of(stream, job->misses[miss].table)->conflicts++;
}

static void expand_one(struct stream *stream, const struct expand_job *job)
{
    (void)stream;
    for (uint32_t position = 0; position < job->count; position++)
        key_expand(job, position);
}

static void unlock_one(struct stream *stream, const struct unlock_job *job)
{
    for (uint32_t position = 0; position < keys_count(job->keys); position++)
        if (job->keys.tables[position] != KEY_NONE && key_unlock(job, position))
            counters_of(stream, job->keys.tables[position])->locked--;
}

static void patch(struct stream *stream, const struct patch_job *job)
{
    (void)stream;
    for (uint32_t at = 0; at < job->count; at++)
        move_row(line_patch(job, at), job->lines.stride);
}

static void evict(struct stream *stream, const struct lines_view *lines, uint32_t first,
                  const struct table_view *table)
{
    (void)stream;
    for (uint32_t line = first; line < lines->count; line++)
        if (!table || line_belongs(lines, line, table))
            line_free(lines, line, 0);
}

static void reindex(struct stream *stream, const struct lines_view *lines, struct index_view from,
                    struct index_view to)
{
    (void)stream;
    for (uint32_t line = 0; line < lines->count; line++)
        line_reindex(lines, line, from, to);
}

#define JOB_BY_JOB(stage, type)                                                                    \
    static void stage(struct stream *stream, const struct type *jobs, uint32_t count)              \
    {                                                                                              \
        for (uint32_t i = 0; i < count; i++)                                                       \
            stage##_one(stream, &jobs[i]);                                                         \
    }

JOB_BY_JOB(unique, unique_job)
JOB_BY_JOB(probe, probe_job)
JOB_BY_JOB(reserve, admit_job)
JOB_BY_JOB(fill, fill_job)
JOB_BY_JOB(publish, admit_job)
JOB_BY_JOB(expand, expand_job)
JOB_BY_JOB(unlock, unlock_job)

const struct cache_ops cpu_cache_ops = {
    .linearise = linearise,
    .unique = unique,
    .probe = probe,
    .reserve = reserve,
    .fill = fill,
    .publish = publish,
    .expand = expand,
    .unlock = unlock,
    .patch = patch,
    .evict = evict,
    .reindex = reindex,
};

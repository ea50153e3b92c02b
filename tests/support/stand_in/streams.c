/* The stand-in's streams, which put work off for as long as kernels/backend.h allows. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/stand_in/work.h"

/* CUDA reads a pageable source of this size at once, and writes the device later. */
#define STAGED_BYTES (64 << 10)

#define DEFER(stream, ...) defer(stream, &(struct work){__VA_ARGS__})

struct queued {
    struct queued *next;
    struct work work;
    max_align_t array[];
};

struct queue {
    const struct stand_in *device;
    struct stream *cpu_stream;
    struct queued *first;
    struct queued **end;
};

/* A device takes work even while a test makes the host's allocations fail. */
void *__real_malloc(size_t bytes);

static struct queue *queue_of(struct stream *stream)
{
    return (struct queue *)stream;
}

static void defer(struct stream *stream, const struct work *work)
{
    struct queue *queue = queue_of(stream);
    struct queued *queued = __real_malloc(sizeof *queued + work->array_bytes);
    if (!queued)
        stand_in_fault("cannot allocate an operation");
    queued->next = NULL;
    queued->work = *work;
    if (work->array)
        queued->work.array = memcpy(queued->array, work->array, work->array_bytes);
    *queue->end = queued;
    queue->end = &queued->next;
}

/* Runs what was put off, and returns the CPU backend's operations. */
static const struct backend_ops *drain(struct stream *stream)
{
    struct queue *queue = queue_of(stream);
    stand_in_reveal(queue->device, true);
    for (struct queued *queued; (queued = queue->first); free(queued)) {
        queue->first = queued->next;
        work_run(queue->device, queue->cpu_stream, &queued->work);
    }
    stand_in_reveal(queue->device, false);
    queue->end = &queue->first;
    return queue->device->cpu->ops;
}

static enum status_code stream_open(struct backend *backend, bool urgent, struct stream **stream,
                                    struct status *status)
{
    const struct stand_in *device = stand_in_of(backend);
    struct stream *cpu_stream;
    TRY(device->cpu->ops->stream_open(device->cpu, urgent, &cpu_stream, status));
    struct queue *queue = __real_malloc(sizeof *queue);
    if (!queue)
        stand_in_fault("cannot allocate a stream");
    *queue = (struct queue){device, cpu_stream, .end = &queue->first};
    *stream = (struct stream *)queue;
    return STATUS_OK;
}

static void stream_close(struct stream *stream)
{
    const struct queue *queue = queue_of(stream);
    if (queue->first)
        stand_in_fault("a stream is closed with work that was never waited for");
    queue->device->cpu->ops->stream_close(queue->cpu_stream);
    free(stream);
}

static enum status_code wait(struct stream *stream, struct status *status)
{
    return drain(stream)->wait(queue_of(stream)->cpu_stream, status);
}

static enum status_code collect(struct stream *stream, struct kernel_counters *counter_sets,
                                uint32_t count, struct status *status)
{
    return drain(stream)->collect(queue_of(stream)->cpu_stream, counter_sets, count, status);
}

static void timer_start(struct stream *stream)
{
    const struct queue *queue = queue_of(stream);
    queue->device->cpu->ops->timer_start(queue->cpu_stream);
}

static double timer_stop_us(struct stream *stream)
{
    const struct queue *queue = queue_of(stream);
    return queue->device->cpu->ops->timer_stop_us(queue->cpu_stream);
}

/* As with CUDA, the caller has pageable memory back when this returns. */
static void copy(struct stream *stream, void *to, const void *from, size_t bytes)
{
    const bool reaches_to = stand_in_reaches(queue_of(stream)->device, to, bytes);
    if (reaches_to && stand_in_reaches(queue_of(stream)->device, from, bytes)) {
        DEFER(stream, WORK_COPY, .copy = {to, from, bytes});
    } else if (reaches_to && bytes <= STAGED_BYTES) {
        DEFER(stream, WORK_COPY, from, bytes, .copy = {to, NULL, bytes});
    } else {
        DEFER(stream, WORK_COPY, .copy = {to, from, bytes, .pageable = true});
        drain(stream);
    }
}

static void clear(struct stream *stream, void *memory, size_t bytes)
{
    DEFER(stream, WORK_CLEAR, .copy = {.to = memory, .bytes = bytes});
}

static void copy_rows(struct stream *stream, const struct row_copy *rows)
{
    DEFER(stream, WORK_COPY_ROWS, .rows = *rows);
}

static void sum_lengths(struct stream *stream, const struct length_sums *job)
{
    DEFER(stream, WORK_SUM_LENGTHS, .sums = *job);
}

static void gather(struct stream *stream, const struct gather_feature *features, uint32_t count)
{
    DEFER(stream, WORK_GATHER, features, .array_bytes = count * sizeof *features);
}

static void replicate(struct stream *stream, const struct replicate *job)
{
    DEFER(stream, WORK_REPLICATE, .replicate = *job);
}

static void linearise(struct stream *stream, const struct linearise_job *job)
{
    DEFER(stream, WORK_LINEARISE, job->sources, job->source_count * sizeof *job->sources,
          .linearise = *job);
}

#define DEFER_JOBS(stage, type, kind, member)                                                      \
    static void stage(struct stream *stream, const struct type *jobs, uint32_t count)              \
    {                                                                                              \
        for (uint32_t i = count; i-- > 0;) /* Nothing may rely on their order. */                  \
            DEFER(stream, kind, .member = jobs[i]);                                                \
    }

DEFER_JOBS(unique, unique_job, WORK_UNIQUE, unique)
DEFER_JOBS(probe, probe_job, WORK_PROBE, probe)
DEFER_JOBS(reserve, admit_job, WORK_RESERVE, admit)
DEFER_JOBS(fill, fill_job, WORK_FILL, fill)
DEFER_JOBS(publish, admit_job, WORK_PUBLISH, admit)
DEFER_JOBS(expand, expand_job, WORK_EXPAND, expand)
DEFER_JOBS(unlock, unlock_job, WORK_UNLOCK, unlock)

static void patch(struct stream *stream, const struct patch_job *job)
{
    DEFER(stream, WORK_PATCH, .patch = *job);
}

static void evict(struct stream *stream, const struct lines_view *lines, uint32_t first,
                  const struct table_view *table)
{
    DEFER(stream, WORK_EVICT, table, sizeof *table, .sweep = {*lines, .first = first});
}

static void reindex(struct stream *stream, const struct lines_view *lines, struct index_view from,
                    struct index_view to)
{
    DEFER(stream, WORK_REINDEX, .sweep = {*lines, .from = from, .to = to});
}

static size_t select_scratch(const struct backend *backend, const struct select_job *job)
{
    const struct backend *cpu = stand_in_of(backend)->cpu;
    return cpu->ops->select_scratch(cpu, job);
}

static void select_best(struct stream *stream, const struct select_job *job)
{
    const size_t bytes = job->offsets ? (job->segments + (size_t)1) * sizeof *job->offsets : 0;
    DEFER(stream, WORK_SELECT, job->offsets, bytes, .select = *job);
}

static size_t search_scratch(const struct backend *backend, const struct search_job *job)
{
    const struct backend *cpu = stand_in_of(backend)->cpu;
    return cpu->ops->search_scratch(cpu, job);
}

/* It waits, since it has results for the host. */
static void search(struct stream *stream, const struct search_job *job)
{
    if (job->replaced.count > 0)
        stand_in_fault("a search has replaced rows, which a GPU would ignore");
    DEFER(stream, WORK_SEARCH, .search = *job);
    drain(stream);
}

static void narrow_rows(struct stream *stream, const struct narrow_job *job)
{
    DEFER(stream, WORK_NARROW_ROWS, .narrow = *job);
    drain(stream);
}

void stand_in_set_stream_ops(struct backend_ops *ops)
{
    static const struct cache_ops cache_ops = {linearise, unique, probe, reserve, fill,   publish,
                                               expand,    unlock, patch, evict,   reindex};
    ops->stream_open = stream_open;
    ops->stream_close = stream_close;
    ops->wait = wait;
    ops->collect = collect;
    ops->timer_start = timer_start;
    ops->timer_stop_us = timer_stop_us;
    ops->copy = copy;
    ops->clear = clear;
    ops->copy_rows = copy_rows;
    ops->sum_lengths = sum_lengths;
    ops->gather = gather;
    ops->replicate = replicate;
    ops->cache = &cache_ops;
    ops->select_scratch = select_scratch;
    ops->select = select_best;
    ops->search_scratch = search_scratch;
    ops->search = search;
    ops->narrow_rows = narrow_rows;
}

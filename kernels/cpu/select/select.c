/* Select on the CPU. Each thread has a collector. Short segments are handed out whole, and all
 * threads share a long one, starting from the floor that its sample gives. */
#include <stdatomic.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/select/select_collector.h"
#include "kernels/select_rules.h"

#define MOST_THREADS 64
#define PIECE 65536    /* scores that a thread takes at a time */
#define CONVERTED 1024 /* scores of another type that become float32 at a time */

struct plan {
    unsigned threads;
    uint32_t k;            /* no more than the longest segment can give */
    uint32_t grain;        /* segments that a thread takes at a time */
    uint64_t shared_above; /* longer segments are shared by all threads */
};

struct run {
    const struct select_job *job;
    struct plan plan;
    struct select_segment shared;
    uint64_t floor;        /* of the shared segment */
    _Atomic uint64_t next; /* segment, or score of the shared one */
    struct collector collectors[MOST_THREADS];
};

static size_t collector_bytes(uint32_t k)
{
    return round_up(collector_capacity(k) * sizeof(uint64_t), 256);
}

static struct plan plan_for(const struct workers *workers, const struct select_job *job)
{
    uint64_t longest = job->offsets ? 0 : job->length;
    uint64_t work = job->offsets ? 0 : job->length * job->segments;
    for (uint32_t row = 0; job->offsets && row < job->segments; row++) {
        const uint32_t length = select_segment_at(job, row).length;
        longest = max_u64(longest, length);
        work += length;
    }
    work += (uint64_t)job->segments * job->k + 1;

    struct plan plan = {.k = (uint32_t)min_u64(job->k, max_u64(longest, 1))};
    const uint64_t room = max_u64(SELECT_SCRATCH_BYTES / collector_bytes(plan.k), 1);
    plan.threads = (unsigned)min_u64(min_u64(workers_count(workers), MOST_THREADS),
                                     min_u64(room, divide_up(work, PIECE)));
    plan.grain = (uint32_t)max_u64((uint64_t)job->segments * PIECE / 4 / work, 1);
    plan.shared_above = max_u64(work / plan.threads / 2, UINT64_C(2) * PIECE);
    return plan;
}

static struct tensor scores_of(const struct select_job *job, struct select_segment segment)
{
    return (struct tensor){.dtype = job->dtype,
                           .rank = 1,
                           .shape = {segment.length},
                           .data = (void *)select_scores_of(job, segment)};
}

static void add_scores(struct collector *collector, const struct tensor *scores, uint64_t first,
                       uint64_t end)
{
    if (scores->dtype == DTYPE_FLOAT32) {
        const float *floats = scores->data;
        collector_add_scores(collector, SPAN_RANGE(floats, first, end - first, scores->shape[0]),
                             (uint32_t)(end - first), (uint32_t)first);
        return;
    }
    for (uint64_t at = first; at < end; at += CONVERTED) {
        float floats[CONVERTED];
        const uint32_t count = (uint32_t)min_u64(CONVERTED, end - at);
        tensor_read_floats(scores, SPAN_CHECK("scores", at, count, scores->shape[0]), count,
                           floats);
        collector_add_scores(collector, floats, count, (uint32_t)at);
    }
}

static uint64_t key_at(const struct select_job *job, struct select_segment segment,
                       uint32_t position)
{
    const struct tensor scores = scores_of(job, segment);
    const double score = tensor_real(&scores, SPAN_CHECK("scores", position, 1, segment.length));
    return rank_key((float)score, position, job->largest);
}

static uint64_t guess_floor(const struct select_job *job, struct select_segment segment)
{
    if (segment.length <= SELECT_SAMPLED_ABOVE)
        return RANK_KEY_WORST;
    const uint32_t count = select_sample_count(segment.length);
    const uint32_t rank = select_sample_rank(segment.length, job->k);
    if (rank > count)
        return RANK_KEY_WORST;
    uint64_t keys[SELECT_MOST_SAMPLES];
    for (uint32_t i = 0; i < count; i++)
        keys[i] = key_at(job, segment, select_sample_position(segment.length, i));
    return max_u64(keys_select(keys, count, rank), RANK_KEY_WORST);
}

/* Ascending scores would each enter the collector in turn, so their end is read before the rest. */
static uint32_t first_to_read(const struct select_job *job, struct select_segment segment)
{
    if (segment.length < (uint64_t)job->k + COLLECTOR_GROUP)
        return 0;
    const uint32_t step = (segment.length - 1) / 3;
    for (uint32_t at = 0; at < 3 * step; at += step)
        if (key_at(job, segment, at) >= key_at(job, segment, at + step))
            return 0;
    return (segment.length - job->k) / COLLECTOR_GROUP * COLLECTOR_GROUP;
}

static struct collector start_collector(const struct run *run, uint64_t thread, uint64_t floor)
{
    uint64_t *keys = SPAN_ROW((uint64_t *)run->job->scratch, thread, run->plan.threads,
                              collector_bytes(run->plan.k) / sizeof *keys);
    struct collector collector = collector_start(keys, run->plan.k, run->job->largest);
    collector.floor = floor;
    return collector;
}

static void collect_pieces(void *context, uint64_t thread, uint64_t end, unsigned slot)
{
    (void)end;
    (void)slot;
    struct run *run = context;
    const struct tensor scores = scores_of(run->job, run->shared);
    const uint32_t length = run->shared.length;
    struct collector collector = start_collector(run, thread, run->floor);
    for (uint64_t at; (at = atomic_fetch_add(&run->next, PIECE)) < length;)
        add_scores(&collector, &scores, at, min_u64(at + PIECE, length));
    SPAN(run->collectors, thread, run->plan.threads) = collector;
}

/* With `workers` they all share the segment; without, the calling thread reads it alone. */
static struct collector collect(struct run *run, struct workers *workers, uint64_t thread,
                                struct select_segment segment, uint64_t floor)
{
    if (!workers) {
        struct collector collector = start_collector(run, thread, floor);
        const struct tensor scores = scores_of(run->job, segment);
        const uint32_t cut = first_to_read(run->job, segment);
        add_scores(&collector, &scores, cut, segment.length);
        add_scores(&collector, &scores, 0, cut);
        return collector;
    }
    run->shared = segment;
    run->floor = floor;
    run->next = 0;
    workers_run(workers, run->plan.threads, 1, collect_pieces, run);
    for (unsigned other = 1; other < run->plan.threads; other++)
        collector_merge(&run->collectors[0], &run->collectors[other]);
    return run->collectors[0];
}

static void select_one(struct run *run, struct workers *workers, uint64_t thread,
                       struct select_segment segment)
{
    const struct select_job *job = run->job;
    const uint64_t floor = guess_floor(job, segment);
    struct collector collector = collect(run, workers, thread, segment, floor);
    if (collector.count < collector.k && floor > RANK_KEY_WORST)
        collector = collect(run, workers, thread, segment, RANK_KEY_WORST);
    collector_finish(&collector, job->sorted);
    for (uint32_t place = 0; place < job->k; place++)
        select_put(job, segment, place, place < collector.count ? collector.keys[place] : 0);
    SPAN(job->counts, segment.row, job->segments) = (int32_t)collector.count;
}

static void select_short_segments(void *context, uint64_t thread, uint64_t end, unsigned slot)
{
    (void)end;
    (void)slot;
    struct run *run = context;
    const uint32_t segments = run->job->segments;
    for (uint64_t first; (first = atomic_fetch_add(&run->next, run->plan.grain)) < segments;) {
        for (uint64_t row = first; row < min_u64(first + run->plan.grain, segments); row++) {
            const struct select_segment segment = select_segment_at(run->job, (uint32_t)row);
            if (segment.length <= run->plan.shared_above)
                select_one(run, NULL, thread, segment);
        }
    }
}

size_t cpu_select_scratch(const struct backend *backend, const struct select_job *job)
{
    const struct plan plan = plan_for(backend->workers, job);
    return plan.threads * collector_bytes(plan.k);
}

void cpu_select(struct stream *stream, const struct select_job *job)
{
    if (cpu_stream(stream)->failure.code != STATUS_OK)
        return;
    struct workers *workers = cpu_stream(stream)->workers;
    struct run run = {.job = job, .plan = plan_for(workers, job)};
    workers_run(workers, min_u64(run.plan.threads, job->segments), 1, select_short_segments, &run);
    for (uint32_t row = 0; row < job->segments; row++) {
        const struct select_segment segment = select_segment_at(job, row);
        if (segment.length > run.plan.shared_above)
            select_one(&run, workers, 0, segment);
    }
}

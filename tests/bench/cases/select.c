/* Select: the kernels alone, on scores that are already on the device. */
#include <stdio.h>

#include "common/base/half.h"
#include "kernels/cuda/select/select.h"
#include "kernels/score_key.h"
#include "tests/bench/cuda/cub_select.h"
#include "tests/bench/floors.h"
#include "tests/support/random.h"

enum pattern {
    NORMAL,
    ALL_EQUAL,
    ASCENDING,
    FEW_VALUES,
};

struct workload {
    struct select_job job;
    enum pattern pattern;
    float *host_scores;
    size_t peer_scratch_bytes;
};

static void make_scores(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct workload *work = context;
    uint64_t seed = mix_u64(begin);
    for (uint64_t at = begin; at < end; at++) {
        float score = 1;
        if (work->pattern == NORMAL) {
            const uint64_t bits = random_next(&seed);
            const float radius = sqrtf(-2 * logf(((float)(bits >> 24) + 1) * 0x1p-40F));
            score = radius * cosf((float)(bits & 0xffffff) * (float)(M_PI * 0x1p-23));
        } else if (work->pattern == ASCENDING) {
            score = float_from_bits(float_bits(score) + (uint32_t)at);
        } else if (work->pattern == FEW_VALUES) {
            score = (float)random_below(&seed, 16);
        }
        work->host_scores[at] = score;
    }
}

static uint64_t score_count(const struct workload *work)
{
    return work->job.segments * work->job.length;
}

static enum status_code fill(struct bench *bench, struct workload *work, enum pattern pattern)
{
    work->pattern = pattern;
    workers_run(bench->backend->workers, score_count(work), 1 << 16, make_scores, work);
    return bench_copy(bench, (void *)work->job.scores, work->host_scores,
                      score_count(work) * sizeof(float));
}

static enum status_code set_k(struct bench *bench, struct workload *work, uint32_t k)
{
    struct select_job *job = &work->job;
    job->k = bench->small ? (uint32_t)divide_up(k, 64) : k;
    const size_t places = (size_t)job->segments * job->k;
    TRY(bench_alloc(bench, MEMORY_DEVICE, places * sizeof *job->indices, &job->indices));
    TRY(bench_alloc(bench, MEMORY_DEVICE, places * sizeof *job->values, &job->values));
    TRY(bench_alloc(bench, MEMORY_DEVICE, job->segments * sizeof *job->counts, &job->counts));
    return bench_alloc(bench, MEMORY_DEVICE, bench->ops->select_scratch(bench->backend, job),
                       &job->scratch);
}

/* Normally distributed scores in the shape of `job`. */
static enum status_code prepare(struct bench *bench, struct select_job job, struct workload *work)
{
    *work = (struct workload){.job = job};
    work->job.largest = true;
    if (bench->small) {
        work->job.segments = (uint32_t)min_u64(job.segments, 4);
        work->job.length = min_u64(job.length, 1 << 16);
    }
    const size_t bytes = score_count(work) * sizeof(float);
    TRY(bench_alloc(bench, MEMORY_HOST, bytes, &work->host_scores));
    TRY(bench_alloc(bench, MEMORY_DEVICE, bytes, &work->job.scores));
    TRY(fill(bench, work, NORMAL));
    return set_k(bench, work, job.k);
}

/* Right if the k items are distinct, and exactly k scores rank as high as the worst of them. */
static bool segment_is_right(const struct select_job *job, const float *scores,
                             const int64_t *indices, const float *values, uint32_t *taken)
{
    memset(taken, 0, bitmap_words(job->length) * sizeof *taken);
    uint64_t worst = UINT64_MAX;
    for (uint32_t place = 0; place < job->k; place++) {
        const uint64_t index = indices[place];
        if (index >= job->length || bitmap_get(taken, index) || values[place] != scores[index])
            return false;
        bitmap_put(taken, index, true);
        const uint64_t key = rank_key(scores[index], (uint32_t)index, true);
        if (job->sorted && key > worst)
            return false;
        worst = min_u64(worst, key);
    }
    const float cutoff = rank_key_score(worst, true);
    uint64_t as_high = 0;
    for (uint64_t at = 0; at < job->length; at++)
        as_high += scores[at] > cutoff || (scores[at] == cutoff && at <= rank_key_position(worst));
    return as_high == job->k;
}

static enum status_code time_ours(struct bench *bench, struct workload *work, const char *name,
                                  bench_step *run, double *median_us)
{
    const struct select_job *job = &work->job;
    const size_t places = (size_t)job->segments * job->k;
    bench->ops->clear(bench->stream, job->indices, places * sizeof *job->indices);
    TRY(bench_time(bench, BENCH_OURS, name, &(struct bench_call){.run = run, .context = work},
                   median_us));
    int64_t *indices;
    float *values;
    uint32_t *taken;
    TRY(bench_download(bench, job->indices, places * sizeof *indices, &indices));
    TRY(bench_download(bench, job->values, places * sizeof *values, &values));
    TRY(bench_alloc(bench, MEMORY_HOST, bitmap_words(job->length) * sizeof *taken, &taken));
    for (size_t row = 0; row < job->segments; row++)
        if (!segment_is_right(job, work->host_scores + row * job->length, indices + row * job->k,
                              values + row * job->k, taken))
            return bench_fail(bench, "%s: segment %zu is wrong", name, row);
    return STATUS_OK;
}

static enum status_code run_select(struct bench *bench, void *context)
{
    bench->ops->select(bench->stream, &((struct workload *)context)->job);
    return STATUS_OK;
}

static enum status_code time_beside_floor(struct bench *bench, struct workload *work, double *ours)
{
    double floor;
    TRY(time_ours(bench, work, "hotrow", run_select, ours));
    TRY(floor_time_read(bench, work->job.scores, score_count(work) * sizeof(float), &floor));
    bench_figure(bench, "time over one read's", *ours / floor, "x");
    return STATUS_OK;
}

#if HOTROW_HAS_CCCL
static enum status_code run_cub(struct bench *bench, void *context)
{
    struct workload *work = context;
    cuda_cub_select(bench->stream, &work->job, &work->peer_scratch_bytes);
    return STATUS_OK;
}
#endif

static enum status_code time_cub(struct bench *bench, struct workload work, double *median_us)
{
    static const char name[] = "CUB DeviceTopK";
#if HOTROW_HAS_CCCL
    if (bench->gpu) {
        work.job.scratch = NULL;
        TRY(run_cub(bench, &work));
        TRY(bench_alloc(bench, MEMORY_DEVICE, work.peer_scratch_bytes, &work.job.scratch));
        return bench_time(bench, BENCH_PEER, name,
                          &(struct bench_call){.run = run_cub, .context = &work}, median_us);
    }
#endif
    (void)work;
    *median_us = bench_absent(bench, BENCH_PEER, name,
                              bench->gpu ? "built without HOTROW_CCCL_DIR" : "it needs a GPU");
    return STATUS_OK;
}

static enum status_code against_cub(struct bench *bench, unsigned log_length, uint32_t k,
                                    double target)
{
    const struct select_job shape = {.segments = 1, .length = UINT64_C(1) << log_length, .k = k};
    struct workload work;
    double ours;
    double peer;
    TRY(prepare(bench, shape, &work));
    TRY(time_beside_floor(bench, &work, &ours));
    TRY(time_cub(bench, work, &peer));
    bench_at_least(bench, "speed over CUB's", peer / ours, target, "x");
    return STATUS_OK;
}

BENCH_CASE(huge, .name = "select/256m-k1024", .summary = "1,024 of 2^28 scores, unsorted",
           .gpu_sized = true)
{
    return against_cub(bench, 28, 1024, 1.5);
}

BENCH_CASE(small_k, .name = "select/16m-k1024", .summary = "1,024 of 2^24 scores, unsorted")
{
    return against_cub(bench, 24, 1024, 1.2);
}

BENCH_CASE(middle_k, .name = "select/16m-k65536", .summary = "65,536 of 2^24 scores, unsorted")
{
    return against_cub(bench, 24, 65536, 1.3);
}

BENCH_CASE(large_k, .name = "select/16m-k1m", .summary = "2^20 of 2^24 scores, unsorted")
{
    return against_cub(bench, 24, 1 << 20, 1.5);
}

static enum status_code against_torch(struct bench *bench, uint32_t segments, uint32_t length,
                                      uint32_t k, double *speed)
{
    const struct select_job shape = {
        .segments = segments, .length = length, .k = k, .sorted = true};
    struct workload work;
    double ours;
    TRY(prepare(bench, shape, &work));
    TRY(time_beside_floor(bench, &work, &ours));
    const double peer = bench_python(
        bench, "torch.topk", "selection.topk",
        "{\"gpu\": %s, \"segments\": %u, \"length\": %u, \"k\": %u, \"ordered\": true}",
        bench->gpu ? "true" : "false", work.job.segments, (unsigned)work.job.length, work.job.k);
    *speed = peer / ours;
    return STATUS_OK;
}

BENCH_CASE(batch, .name = "select/batch", .summary = "1,024 of 131,072 scores, 256 times, sorted",
           .python = true)
{
    double speed;
    TRY(against_torch(bench, 256, 131072, 1024, &speed));
    if (bench->gpu)
        bench_at_least(bench, "speed over PyTorch's", speed, 4, "x");
    return STATUS_OK;
}

BENCH_CASE(short_rows, .name = "select/short-rows",
           .summary = "10 of 1,000 scores, 16,384 times, sorted", .python = true)
{
    double speed;
    return against_torch(bench, 16384, 1000, 10, &speed);
}

BENCH_CASE(logits, .name = "select/logits", .summary = "50 of 128,256 scores, 64 times, sorted",
           .python = true)
{
    double speed;
    return against_torch(bench, 64, 128256, 50, &speed);
}

BENCH_CASE(sorted_large_k, .name = "select/16m-k1m-sorted",
           .summary = "2^20 of 2^24 scores, sorted", .python = true)
{
    double speed;
    return against_torch(bench, 1, 1 << 24, 1 << 20, &speed);
}

static enum status_code against_random(struct bench *bench, uint32_t segments, uint32_t length,
                                       uint32_t k)
{
    static const char *const names[] = {"random", "all equal", "ascending", "16 values"};
    const struct select_job shape = {
        .segments = segments, .length = length, .k = k, .sorted = true};
    struct workload work;
    double random;
    TRY(prepare(bench, shape, &work));
    TRY(time_ours(bench, &work, names[NORMAL], run_select, &random));
    for (enum pattern pattern = ALL_EQUAL; pattern <= FEW_VALUES; pattern++) {
        char target[64];
        double ours;
        TRY(fill(bench, &work, pattern));
        TRY(time_ours(bench, &work, names[pattern], run_select, &ours));
        snprintf(target, sizeof target, "%s over random", names[pattern]);
        bench_at_most(bench, target, ours / random, 4, "x");
    }
    return STATUS_OK;
}

BENCH_CASE(patterns, .name = "select/patterns",
           .summary = "1,024 of 2^24 scores, sorted: random, all equal, ascending, 16 values")
{
    return against_random(bench, 1, 1 << 24, 1024);
}

BENCH_CASE(batch_patterns, .name = "select/batch-patterns",
           .summary = "the same patterns in 1,024 of 131,072 scores, 256 times")
{
    return against_random(bench, 256, 131072, 1024);
}

BENCH_CASE(short_patterns, .name = "select/short-patterns",
           .summary = "the same patterns in 10 of 1,000 scores, 16,384 times")
{
    return against_random(bench, 16384, 1000, 10);
}

#if HOTROW_HAS_CUDA
static enum status_code run_staged(struct bench *bench, void *context)
{
    cuda_select_with(bench->stream, &((struct workload *)context)->job, SELECT_STAGED);
    return STATUS_OK;
}

static enum status_code run_direct(struct bench *bench, void *context)
{
    cuda_select_with(bench->stream, &((struct workload *)context)->job, SELECT_DIRECT);
    return STATUS_OK;
}

BENCH_CASE(staging, .name = "select/staging", .gpu_only = true,
           .summary = "2^24 scores, unsorted, with and without staging in shared memory")
{
    struct workload work;
    TRY(prepare(bench, (struct select_job){.segments = 1, .length = 1 << 24, .k = 1}, &work));
    for (uint32_t k = 16; k <= 1 << 20; k *= 16) {
        char name[64];
        double staged;
        double direct;
        TRY(set_k(bench, &work, k));
        snprintf(name, sizeof name, "staged, k %u", work.job.k);
        TRY(time_ours(bench, &work, name, run_staged, &staged));
        snprintf(name, sizeof name, "direct, k %u", work.job.k);
        TRY(time_ours(bench, &work, name, run_direct, &direct));
        snprintf(name, sizeof name, "gain from staging, k %u", work.job.k);
        bench_figure(bench, name, direct / staged, "x");
    }
    return STATUS_OK;
}
#endif

/* The select operation against a full sort, on each backend. */
#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/cpu_level.h"
#include "common/base/half.h"
#include "kernels/select_rules.h"
#include "tests/support/kernels/device.h"
#include "tests/support/random.h"

enum pattern {
    UNIFORM,
    ALL_EQUAL,
    ASCENDING,
    DESCENDING,
    HEAVY_TIES,
    NARROW_BAND,
    CLUSTERED,
    ANY_BITS,
    SPECIAL_VALUES,
    MOSTLY_NAN,
    PATTERN_COUNT,
};

static float score_in(enum pattern pattern, uint64_t at, uint64_t *seed)
{
    static const float special[] = {0.0F, -0.0F, INFINITY, -INFINITY, NAN, -NAN, 1e-45F, -1e-45F};
    switch (pattern) {
    case ALL_EQUAL:
        return 2.5F;
    case ASCENDING:
        return (float)at - 1000;
    case DESCENDING:
        return 1000 - (float)at;
    case HEAVY_TIES:
        return (float)random_below(seed, 3) - 1;
    case NARROW_BAND:
        return random_below(seed, 5000) == 0 ? 1e30F * random_float(seed)
                                             : 1 + (float)random_below(seed, 64) * 0x1p-23F;
    case CLUSTERED:
        return random_float(seed) * (at / 3000 % 11 == 7 ? 1e6F : 1);
    case ANY_BITS:
        return float_from_bits((uint32_t)random_next(seed));
    case SPECIAL_VALUES:
        return special[random_below(seed, random_below(seed, 500) == 0 ? 8 : 2)];
    case MOSTLY_NAN:
        return random_below(seed, 200) == 0 ? random_float(seed) : NAN;
    default:
        return random_float(seed);
    }
}

static float *scores_in(enum pattern pattern, uint64_t count, uint64_t seed)
{
    float *scores = device_alloc(MEMORY_HOST, count * sizeof *scores);
    for (uint64_t at = 0; at < count; at++)
        scores[at] = score_in(pattern, at, &seed);
    return scores;
}

/* Runs a job whose scores are on the device, and returns it with its results on the host. */
static struct select_job run_on_device(struct select_job job)
{
    enum {
        GUARD = 256
    };
    const size_t places = (size_t)job.segments * job.k;
    const size_t scratch_bytes = device_ops()->select_scratch(suite_backend(), &job);
    ck_assert_uint_le(scratch_bytes, SELECT_SCRATCH_BYTES);
    job.indices = device_alloc(MEMORY_DEVICE, places * sizeof *job.indices);
    job.values = device_alloc(MEMORY_DEVICE, places * sizeof *job.values);
    job.counts = device_alloc(MEMORY_DEVICE, job.segments * sizeof *job.counts);
    job.scratch = device_alloc(MEMORY_DEVICE, scratch_bytes + GUARD);
    device_ops()->select(device_stream(), &job);
    job.indices = device_download(job.indices, places * sizeof *job.indices);
    job.values = device_download(job.values, places * sizeof *job.values);
    job.counts = device_download(job.counts, job.segments * sizeof *job.counts);
    const uint8_t *guard = device_download((uint8_t *)job.scratch + scratch_bytes, GUARD);
    ck_assert(guard[0] == DEVICE_POISON && memcmp(guard, guard + 1, GUARD - 1) == 0);
    return job;
}

/* Rounds the scores in place to what `dtype` holds, and returns them in that type. */
static const void *narrow(float *scores, uint64_t count, enum dtype dtype)
{
    if (dtype == DTYPE_FLOAT32)
        return scores;
    void *narrowed = device_alloc(MEMORY_HOST, count * dtype_size(dtype));
    for (uint64_t at = 0; at < count; at++) {
        if (dtype == DTYPE_FLOAT64)
            ((double *)narrowed)[at] = scores[at] * (1 + 0x1p-30 * (double)(at % 3));
        else if (dtype == DTYPE_FLOAT16)
            ((uint16_t *)narrowed)[at] = float16_narrow(scores[at]);
        else
            ((uint16_t *)narrowed)[at] = bfloat16_narrow(scores[at]);
    }
    tensor_read_floats(&(struct tensor){.dtype = dtype, .data = narrowed}, 0, count, scores);
    return narrowed;
}

/* The same for float32 scores on the host, which go to the device in the job's type. They end where
 * their allocation does, and start at each alignment in turn. */
static struct select_job run(struct select_job job)
{
    const uint64_t count = job.offsets ? job.offsets[job.segments] : job.length * job.segments;
    const unsigned skew = (count + job.k) % 4;
    const size_t size = dtype_size(job.dtype);
    float *host_scores = (float *)job.scores;
    uint8_t *scores = (uint8_t *)device_alloc(MEMORY_DEVICE, (skew + count) * size) + skew * size;
    device_ops()->copy(device_stream(), scores, narrow(host_scores, count, job.dtype),
                       count * size);
    job.scores = scores;
    job = run_on_device(job);
    job.scores = host_scores;
    return job;
}

struct item {
    float score; /* negated where the smallest is best */
    uint32_t index;
};

static int better_first(const void *left, const void *right)
{
    const struct item *a = left;
    const struct item *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Sorts the scores of a segment that are no worse than `cutoff`. */
static uint32_t sort_segment(const float *scores, uint32_t length, float sign, float cutoff,
                             struct item *items)
{
    uint32_t count = 0;
    for (uint32_t at = 0; at < length; at++)
        if (scores[at] * sign >= cutoff)
            items[count++] = (struct item){scores[at] * sign, at};
    qsort(items, count, sizeof *items, better_first);
    return count;
}

/* Check records each assertion that passes, which is too slow for millions of places. */
#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s: segment %u of %u scores, k %u, largest %d, sorted %d, place %u",     \
                         #condition, row, segment.length, job->k, job->largest, job->sorted,       \
                         place);                                                                   \
    } while (0)

static void expect_segment(const struct select_job *job, uint32_t row, struct item *found,
                           struct item *sorted)
{
    const struct select_segment segment = select_segment_at(job, row);
    const float *scores = (const float *)job->scores + segment.first;
    const int64_t *indices = job->indices + (size_t)row * job->k;
    const float *values = job->values + (size_t)row * job->k;
    const float sign = job->largest ? 1 : -1;
    const uint32_t count = (uint32_t)job->counts[row];
    uint32_t place = 0;
    EXPECT(count <= job->k);
    for (; place < count; place++) {
        EXPECT(indices[place] >= 0 && indices[place] < segment.length);
        EXPECT(float_bits(values[place]) == float_bits(scores[indices[place]]));
        found[place] = (struct item){values[place] * sign, (uint32_t)indices[place]};
    }
    for (; place < job->k; place++)
        EXPECT(indices[place] == -1 && values[place] == -sign * INFINITY);
    if (!job->sorted)
        qsort(found, count, sizeof *found, better_first);

    /* If k scores reach the worst one found, the rest cannot matter and need no sorting. */
    const float cutoff = count == job->k ? found[count - 1].score : -INFINITY;
    EXPECT(count == min_u64(job->k, sort_segment(scores, segment.length, sign, cutoff, sorted)));
    for (place = 0; place < count; place++)
        EXPECT(found[place].index == sorted[place].index);
}

static void expect_exact(struct select_job job)
{
    job = run(job);
    const uint64_t longest = job.offsets ? job.offsets[job.segments] : job.length;
    struct item *found = device_alloc(MEMORY_HOST, job.k * sizeof *found);
    struct item *sorted = device_alloc(MEMORY_HOST, longest * sizeof *sorted);
    for (uint32_t row = 0; row < job.segments; row++)
        expect_segment(&job, row, found, sorted);
}

/* `order` counts through largest or smallest, and sorted or not. */
static struct select_job job_of(const float *scores, uint32_t segments, uint64_t length, uint32_t k,
                                unsigned order)
{
    return (struct select_job){.scores = scores,
                               .length = length,
                               .segments = segments,
                               .k = k,
                               .largest = !(order & 1),
                               .sorted = !(order & 2)};
}

static const struct {
    float scores[6];
    uint32_t length;
    uint32_t k;
    int32_t count;
    int64_t indices[3];
} known[] = {
    {{0.5F, -INFINITY, -INFINITY, -INFINITY, -INFINITY}, 5, 3, 3, {0, 1, 2}},
    {{0.5F, NAN, -NAN, NAN}, 4, 3, 1, {0, -1, -1}},
    {{3, 2, 3, 2, 1, 1}, 6, 3, 3, {0, 2, 1}},
    {{-0.0F, 0.0F, -1}, 3, 1, 1, {0}},
    {{1, 2}, 2, 3, 2, {1, 0, -1}},
    {{0}, 0, 2, 0, {-1, -1}},
};

START_TEST(known_answers)
{
    const struct select_job job = job_of(known[_i].scores, 1, known[_i].length, known[_i].k, 0);
    const struct select_job done = run(job);
    ck_assert_int_eq(done.counts[0], known[_i].count);
    ck_assert_mem_eq(done.indices, known[_i].indices, job.k * sizeof *job.indices);
    expect_exact(job);
}
END_TEST

START_TEST(every_pattern_at_every_size)
{
    /* Both sides of each length at which the GPU changes its method, and of each such k. */
    static const uint32_t shapes[][3] = {{5, 33, 7},      {9, 20, 32},      {3, 2048, 32},
                                         {3, 129, 33},    {2, 2048, 4096},  {2, 2049, 1},
                                         {1, 262145, 65}, {1, 32768, 1000}, {2, 32769, 4097},
                                         {1, 70001, 100}, {1, 50, 5000},    {1, 150000, 50000}};
    const unsigned step = suite_is_small() ? 5 : 1;
    for (unsigned i = _i % step; i < sizeof shapes / sizeof *shapes; i += step) {
        const uint32_t *shape = shapes[i];
        const float *scores = scores_in(_i, (uint64_t)shape[0] * shape[1], i);
        expect_exact(job_of(scores, shape[0], shape[1], shape[2], i + _i));
        expect_exact(job_of(scores, shape[0], shape[1], shape[2], i + _i + 3));
        device_release();
    }
}
END_TEST

/* A block's shared memory grows with k up to 4,096, and a grid has at most 65,535 rows. */
START_TEST(k_and_segments_across_each_limit_of_a_launch)
{
    static const uint32_t lengths[] = {2048, 5000, 40000};
    static const uint32_t ks[] = {1, 32, 33, 2047, 2048, 4013, 4095, 4096, 4097};
    for (unsigned i = 0; i < sizeof ks / sizeof *ks; i++)
        expect_exact(job_of(scores_in(UNIFORM, lengths[_i], i), 1, lengths[_i], ks[i], 0));
    const uint32_t segments = 65534 + _i;
    if (!suite_is_small())
        expect_exact(job_of(scores_in(UNIFORM, 40 * (uint64_t)segments, 1), segments, 40, 33, 0));
}
END_TEST

START_TEST(every_float_type)
{
    static const enum pattern patterns[] = {UNIFORM, ANY_BITS, SPECIAL_VALUES};
    static const uint32_t shapes[][3] = {{3, 301, 9}, {2, 5001, 70}, {3, 40001, 500}};
    for (unsigned i = 0; i < 9; i++) {
        const uint32_t *shape = shapes[i % 3];
        const float *scores = scores_in(patterns[i / 3], (uint64_t)shape[0] * shape[1], i);
        struct select_job job = job_of(scores, shape[0], shape[1], shape[2] + i, i);
        job.dtype = _i;
        expect_exact(job);
    }
}
END_TEST

START_TEST(random_jobs)
{
    uint64_t seed = _i;
    for (unsigned i = 0; i < (suite_is_small() ? 1 : 12); i++) {
        const uint64_t length = random_below(&seed, UINT64_C(2) << random_below(&seed, 20));
        const uint64_t k = 1 + random_below(&seed, UINT64_C(2) << random_below(&seed, 15));
        const uint64_t segments = 1 + random_below(&seed, min_u64(9, (1 << 20) / (length + 1)));
        const float *scores = scores_in(_i, segments * length, random_next(&seed));
        struct select_job job = job_of(scores, (uint32_t)segments, length, (uint32_t)k, i);
        job.dtype = (enum dtype)random_below(&seed, DTYPE_FLOAT64 + 1);
        expect_exact(job);
        device_release();
    }
}
END_TEST

START_TEST(ragged_segments_of_very_uneven_lengths)
{
    const uint32_t segments = suite_is_small() ? 12 : 60;
    static const uint32_t ks[] = {1, 10, 300, 4500};
    uint64_t seed = _i;
    uint64_t *offsets = device_alloc(MEMORY_HOST, (segments + 1) * sizeof *offsets);
    offsets[0] = 0;
    for (unsigned row = 0; row < segments; row++) {
        const uint64_t most = UINT64_C(1) << random_below(&seed, suite_is_small() ? 17 : 19);
        offsets[row + 1] = offsets[row] + random_below(&seed, most);
    }
    struct select_job job =
        job_of(scores_in(_i, offsets[segments], seed), segments, 0, ks[_i % 4], _i + _i / 4);
    job.offsets = offsets;
    expect_exact(job);
}
END_TEST

START_TEST(very_many_tiny_segments)
{
    const uint32_t segments = suite_is_small() ? 1000 : 300000;
    uint64_t seed = 1;
    uint64_t *offsets = device_alloc(MEMORY_HOST, (segments + UINT64_C(1)) * sizeof *offsets);
    offsets[0] = 0;
    for (uint32_t row = 0; row < segments; row++)
        offsets[row + 1] = offsets[row] + random_below(&seed, 9);
    const float *scores = scores_in(HEAVY_TIES, offsets[segments], seed);
    struct select_job job = job_of(scores, segments, 3, 2, 0);
    expect_exact(job);
    job.offsets = offsets;
    expect_exact(job);
}
END_TEST

/* The sampled scores are the best of all, so too few reach the floor; or the worst, so all do. */
START_TEST(a_misleading_sample_drops_nothing)
{
    static const enum pattern patterns[] = {UNIFORM, NARROW_BAND, HEAVY_TIES, MOSTLY_NAN};
    const uint32_t length = _i < 4 ? 60000 : 300000; /* on the GPU, one pass or several */
    float *scores = scores_in(patterns[_i % 4], length, _i);
    for (uint32_t i = 0; i < select_sample_count(length); i++)
        scores[select_sample_position(length, i)] = 1e31F * (float)(i + 1);
    for (unsigned order = 0; order < 4; order++)
        expect_exact(job_of(scores, 1, length, order < 2 ? 1000 : 9000, order));
}
END_TEST

START_TEST(a_batch_in_one_narrow_band)
{
    const uint32_t segments = suite_is_small() ? 2 : 64;
    const float *scores = scores_in(NARROW_BAND, segments * UINT64_C(262144), 5);
    expect_exact(job_of(scores, segments, 262144, 2048, 0));
}
END_TEST

START_TEST(the_largest_k)
{
    const uint32_t k = suite_is_small() ? 40000 : 1 << 20;
    const uint32_t length = _i == 0 ? 3 * k + 1 : k - 7;
    expect_exact(job_of(scores_in(_i == 0 ? UNIFORM : ASCENDING, length, 3), 1, length, k, _i));
}
END_TEST

START_TEST(scratch_is_bounded)
{
    static const uint64_t lengths[] = {0, 100, 30000, 1 << 20, 1 << 28, UINT32_MAX};
    for (unsigned i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        for (uint32_t k = 1; k <= 1 << 20; k *= 32) {
            const struct select_job job = job_of(NULL, 1 << 24, lengths[i], k, 0);
            ck_assert_uint_le(device_ops()->select_scratch(suite_backend(), &job),
                              SELECT_SCRATCH_BYTES);
        }
    }
}
END_TEST

START_TEST(every_vector_width_agrees)
{
    const enum cpu_level widest = cpu_level();
    for (enum pattern pattern = 0; pattern < PATTERN_COUNT; pattern++) {
        cpu_level_set(_i);
        expect_exact(job_of(scores_in(pattern, 40000, _i), 1, 40000, 50, pattern + _i));
        cpu_level_set(widest);
    }
}
END_TEST

/* Zeros but for a few, in more than 2^32 bytes. */
START_TEST(byte_offsets_past_32_bits)
{
    const uint64_t length = (UINT64_C(1) << 30) + 4099;
    const int64_t best[] = {(int64_t)length - 1, 7, (INT64_C(1) << 30) + 1, 0, 1};
    float *scores = device_zeroed(length * sizeof *scores);
    for (unsigned i = 0; i < 3; i++)
        device_ops()->copy(device_stream(), scores + best[i], &(float){9.0F - (float)i}, 4);
    ck_assert_mem_eq(run_on_device(job_of(scores, 1, length, 5, 0)).indices, best, sizeof best);

    struct select_job job = job_of(scores, 2, 0, 1, 0);
    job.offsets = (const uint64_t[]){0, UINT64_C(1) << 30, length};
    ck_assert_mem_eq(run_on_device(job).indices, ((int64_t[]){7, 4098}), 2 * sizeof(int64_t));
}
END_TEST

/* The CPU would take too long over all that, so its segment starts far into untouched memory. */
START_TEST(a_segment_that_starts_past_32_bits)
{
    const uint64_t first = (UINT64_C(1) << 32) + 1;
    const size_t bytes = (first + 3) * sizeof(uint16_t);
    uint16_t *scores = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert_ptr_ne(scores, MAP_FAILED);
    scores[first + 1] = float16_narrow(1);
    scores[first + 2] = float16_narrow(2);
    struct select_job job = job_of((const float *)scores, 1, 0, 3, 0);
    job.dtype = DTYPE_FLOAT16;
    job.offsets = (const uint64_t[]){first, first + 3};
    ck_assert_mem_eq(run_on_device(job).indices, ((int64_t[]){2, 1, 0}), 3 * sizeof(int64_t));
    munmap(scores, bytes);
}
END_TEST

SUITE(select)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, known_answers, 0, sizeof known / sizeof *known);
    tcase_add_loop_test(tests, every_pattern_at_every_size, 0, PATTERN_COUNT);
    tcase_add_loop_test(tests, k_and_segments_across_each_limit_of_a_launch, 0, 3);
    tcase_add_loop_test(tests, every_float_type, DTYPE_FLOAT16, DTYPE_FLOAT64 + 1);
    tcase_add_loop_test(tests, random_jobs, 0, PATTERN_COUNT);
    tcase_add_loop_test(tests, ragged_segments_of_very_uneven_lengths, 0, PATTERN_COUNT);
    tcase_add_test(tests, very_many_tiny_segments);
    tcase_add_loop_test(tests, a_misleading_sample_drops_nothing, 0, 8);
    tcase_add_test(tests, a_batch_in_one_narrow_band);
    tcase_add_loop_test(tests, the_largest_k, 0, 2);
    tcase_add_test(tests, scratch_is_bounded);
    if (strcmp(suite_backend_name(), "cpu") == 0) {
        tcase_add_loop_test(tests, every_vector_width_agrees, CPU_PORTABLE, CPU_AVX512 + 1);
        tcase_add_test(tests, a_segment_that_starts_past_32_bits);
    } else if (!suite_is_small()) {
        tcase_add_test(tests, byte_offsets_past_32_bits);
    }
}

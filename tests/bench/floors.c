#include "tests/bench/floors.h"

#include <stdatomic.h>

#include "common/base/half.h"

enum {
    READ_GRAIN_WORDS = 1 << 15,
    ROW_GRAIN = 256,
};

struct read {
    const uint64_t *words;
    size_t bytes;
    _Atomic uint64_t folded; /* keeps the compiler from dropping the loads */
};

static void read_words(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct read *read = context;
    uint64_t folded = slot;
    /* Memory delivers whole lines, so one word of each reads them all. */
    for (uint64_t i = begin; i < end; i += 8) {
        __builtin_prefetch(&read->words[min_u64(i + 512, end - 1)], 0, 2);
        folded ^= read->words[i];
    }
    atomic_fetch_xor(&read->folded, folded);
}

static enum status_code read_once(struct bench *bench, void *context)
{
    struct read *read = context;
#if HOTROW_HAS_CUDA
    if (bench->gpu) {
        cuda_floor_read(bench->stream, read->words, read->bytes);
        return STATUS_OK;
    }
#endif
    workers_run(bench->backend->workers, read->bytes / sizeof *read->words, READ_GRAIN_WORDS,
                read_words, read);
    return STATUS_OK;
}

enum status_code floor_time_read(struct bench *bench, const void *memory, size_t bytes,
                                 double *median_us)
{
    struct read read = {.words = memory, .bytes = bytes};
    const struct bench_call call = {.run = read_once, .context = &read};
    return bench_time(bench, BENCH_FLOOR, "read once", &call, median_us);
}

static void sum_float8(const struct floor_feature *feature, uint64_t begin, uint64_t end)
{
    const struct row_format format = row_format_of(ROW_FLOAT8, FLOOR_DIM);
    for (uint64_t bag = begin; bag < end; bag++) {
        float sums[FLOOR_DIM] = {0};
        for (uint64_t i = bag * feature->bag; i < (bag + 1) * feature->bag; i++) {
            float values[FLOOR_DIM];
            row_decode(format, (const char *)feature->rows + feature->ids[i] * format.stride,
                       values);
            for (int column = 0; column < FLOOR_DIM; column++)
                sums[column] += values[column];
        }
        row_encode(row_format_of(ROW_FLOAT16, FLOOR_DIM), sums,
                   (char *)feature->out + bag * FLOOR_ROW_BYTES);
    }
}

static void gather_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct floor_feature *feature = context;
    (void)slot;
    if (feature->float8) {
        sum_float8(feature, begin, end);
        return;
    }
    for (uint64_t i = begin; i < end; i++)
        memcpy((char *)feature->out + i * FLOOR_ROW_BYTES,
               (const char *)feature->rows + feature->ids[i] * FLOOR_ROW_BYTES, FLOOR_ROW_BYTES);
}

void floor_gather(struct bench *bench, const struct floor_feature *feature)
{
#if HOTROW_HAS_CUDA
    if (bench->gpu) {
        cuda_floor_gather(bench->stream, feature);
        return;
    }
#endif
    workers_run(bench->backend->workers, feature->out_rows, ROW_GRAIN, gather_rows,
                (void *)feature);
}

static void sum_bags(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct floor_feature *feature = context;
    const uint16_t *rows = feature->rows;
    uint16_t *out = feature->out;
    (void)slot;
    if (feature->float8) {
        sum_float8(feature, begin, end);
        return;
    }
    for (uint64_t bag = begin; bag < end; bag++) {
        float sums[FLOOR_DIM] = {0};
        for (uint64_t i = bag * feature->bag; i < (bag + 1) * feature->bag; i++)
            for (int column = 0; column < FLOOR_DIM; column++)
                sums[column] += float16_widen(rows[feature->ids[i] * FLOOR_DIM + column]);
        for (int column = 0; column < FLOOR_DIM; column++)
            out[bag * FLOOR_DIM + column] = float16_narrow(sums[column]);
    }
}

void floor_bags(struct bench *bench, const struct floor_feature *features, uint32_t count)
{
#if HOTROW_HAS_CUDA
    if (bench->gpu) {
        cuda_floor_bags(bench->stream, features, count);
        return;
    }
#endif
    for (uint32_t i = 0; i < count; i++)
        workers_run(bench->backend->workers, features[i].out_rows, ROW_GRAIN, sum_bags,
                    (void *)&features[i]);
}

uint64_t floor_gpu_bytes_used(const struct bench *bench)
{
#if HOTROW_HAS_CUDA
    if (bench->gpu)
        return cuda_bench_bytes_used();
#endif
    (void)bench;
    return 0;
}

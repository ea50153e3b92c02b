/* Search on either side of each size at which a GPU's launches change their shape or their shared
 * memory. The CPU has no such sizes, so it takes a part of each sweep, as a small run does. */
#include <string.h>

#include "protocol/limits.h"
#include "tests/support/kernels/search_case.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static bool is_full_sweep(void)
{
    return !suite_is_small() && strcmp(suite_backend_name(), "cpu") != 0;
}

/* Between them, the row types still take every step. */
static bool takes_step(enum row_type type, size_t step)
{
    return is_full_sweep() || step % ROW_TYPE_COUNT == type;
}

/* Dot products of 16-bit rows have kernels of their own, so a full sweep takes them at each step.
 */
static void check_shape(struct search_shape shape, size_t step)
{
    for (int whole = 0; whole < 2; whole++) {
        if (!is_full_sweep() && step / ROW_TYPE_COUNT % 2 != (size_t)whole)
            continue;
        shape.whole = whole;
        struct search_case test = search_case_open(shape);
        search_case_check(&test, whole ? METRIC_DOT : (enum metric)(step % 3));
        device_release();
    }
}

/* A GPU scores a smaller job without the scan. */
static struct search_shape scanned_shape(enum row_type type, uint32_t dim, uint32_t queries)
{
    const uint64_t bytes = (uint64_t)queries * row_format_of(type, dim).stride;
    const uint32_t rows = (uint32_t)min_u64((4 << 20) / bytes, 8192) + 200;
    return (struct search_shape){type, dim, is_full_sweep() ? rows : 70, queries, 1, false};
}

/* One block sorts up to 4,096 keys, which from 4,013 on pass the default shared memory. */
START_TEST(k_across_each_limit)
{
    static const uint32_t ks[] = {31,   32,   33,   1023, 1024, 1025, 2048,  2049,  4012,  4013,
                                  4014, 4095, 4096, 4097, 8192, 8193, 16384, 65535, 65536, 65537};
    for (size_t step = 0; step < COUNT(ks); step++) {
        if (!takes_step(_i, step) || (suite_is_small() && ks[step] > 8193))
            continue;
        check_shape((struct search_shape){_i, 8, ks[step] + 100, 2, ks[step], false}, step);
        if (is_full_sweep())
            check_shape((struct search_shape){_i, 8, 200000, 2, ks[step], false}, step + 1);
    }
}
END_TEST

START_TEST(every_k_near_the_most_that_a_block_sorts)
{
    struct search_case test = search_case_open((struct search_shape){_i, 4, 4200, 2, 5, false});
    int64_t *numbers = search_case_list(&test.queries[0].candidates, 4150);
    for (int i = 0; i < 4150; i++)
        numbers[i] = i;
    test.queries[1].candidates = test.queries[0].candidates;
    for (uint32_t k = 4000; k <= 4100; k++) {
        if (!takes_step(_i, k))
            continue;
        test.queries[0].k = k;
        test.job.by_candidates = k % 2;
        search_case_check(&test, (enum metric)(k % 3));
    }
}
END_TEST

START_TEST(queries_across_each_limit)
{
    static const uint32_t counts[] = {1,   8,   9,   16,  17,  63,   64,   65,   128, 129,
                                      256, 257, 511, 512, 513, 1023, 1024, 1025, 2049};
    for (size_t step = 0; step < COUNT(counts); step++) {
        if (!takes_step(_i, step))
            continue;
        check_shape(scanned_shape(_i, 24, counts[step]), step);
        if (is_full_sweep())
            check_shape(scanned_shape(_i, 129, counts[step]), step + 1);
    }
}
END_TEST

/* Each chunk of a row takes 4 KiB of shared memory for up to 16 queries, and 16 KiB for more. The
 * sweep passes 256 KiB, and so every card's limit. */
START_TEST(dims_across_each_limit)
{
    const uint32_t chunk = _i == ROW_FLOAT32 ? 64 : 128;
    for (uint32_t chunks = 1; chunks <= 64; chunks++) {
        if (!takes_step(_i, chunks))
            continue;
        const uint32_t dim = chunks % 2 ? chunks * chunk : (chunks - 1) * chunk + 1;
        check_shape(scanned_shape(_i, dim, is_full_sweep() ? 16 : 2), chunks);
        if (chunks <= 16)
            check_shape(scanned_shape(_i, dim, 17), chunks + 1);
    }
    for (uint32_t dim = LIMIT_DIM - 1; is_full_sweep() && dim <= LIMIT_DIM; dim++)
        check_shape(scanned_shape(_i, dim, dim % 2 ? 1 : 65), dim);
}
END_TEST

SUITE(search_limits)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, k_across_each_limit, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, every_k_near_the_most_that_a_block_sorts, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, queries_across_each_limit, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, dims_across_each_limit, 0, ROW_TYPE_COUNT);
}

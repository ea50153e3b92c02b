/* Search at every row type, metric, dim and number of queries. */
#include <string.h>
#include <sys/mman.h>

#include "common/base/cpu_level.h"
#include "tests/support/kernels/search_case.h"

static const uint32_t dims[] = {1, 3, 100, 128, 768, 1025, 4100, 16384};
static const uint32_t query_counts[] = {1, 2, 7, 16, 33, 64, 130, 300};

enum {
    DIMS = sizeof dims / sizeof *dims,
    QUERY_COUNTS = sizeof query_counts / sizeof *query_counts,
};

static void check_dim(enum row_type type, uint32_t dim, uint32_t values)
{
    for (int whole = 0; whole < 2; whole++) {
        const uint32_t rows = (uint32_t)min_u64(values / dim, 8200) + 37;
        struct search_case test =
            search_case_open((struct search_shape){type, dim, rows, 6, 10, whole});
        test.queries[1].k = whole ? rows : 1;
        search_case_check_metrics(&test);
        device_release();
    }
}

START_TEST(every_type_at_awkward_dims)
{
    for (int i = 0; i < DIMS; i++)
        if (!suite_is_small() || i % ROW_TYPE_COUNT == _i)
            check_dim(_i, dims[i], search_case_scale(850000, 20000));
}
END_TEST

START_TEST(every_cpu_level)
{
    static const uint32_t level_dims[] = {3, 21, 64, 1025};
    const enum cpu_level widest = cpu_level();
    cpu_level_set(_i);
    for (enum row_type type = 0; type < ROW_TYPE_COUNT; type++)
        for (size_t i = 0; i < sizeof level_dims / sizeof *level_dims; i++)
            check_dim(type, level_dims[i], 20000);
    cpu_level_set(widest);
}
END_TEST

START_TEST(batches_with_mixed_k)
{
    static const uint32_t ks[] = {100, 1, 2, 31, 257, 10, 1000};
    const uint32_t rows = search_case_scale(9001, 700);
    for (int whole = 0; whole < 2; whole++) {
        const enum row_type type = whole ? ROW_FLOAT16 : (enum row_type)(_i % ROW_TYPE_COUNT);
        struct search_case test = search_case_open(
            (struct search_shape){type, whole ? 128 : 40, rows, query_counts[_i], 1, whole});
        for (uint32_t i = 0; i < query_counts[_i]; i++)
            test.queries[i].k = ks[i % 7];
        test.pinned = _i % 2;
        search_case_check(&test, whole ? METRIC_DOT : (enum metric)(_i % 3));
    }
}
END_TEST

START_TEST(large_batches_of_every_type)
{
    struct search_case test = search_case_open((struct search_shape){
        _i, 20, search_case_scale(8300, 1200), _i % 2 ? 257 : 300, 10, false});
    search_case_check_metrics(&test);
}
END_TEST

START_TEST(batches_of_wide_rows)
{
    const uint32_t dim = _i % 2 ? 768 : 1025;
    struct search_case test =
        search_case_open((struct search_shape){_i, dim, search_case_scale(2100, 150), 70, 5, 0});
    search_case_check(&test, (enum metric)((_i + 2) % 3));
}
END_TEST

START_TEST(row_counts_around_tile_edges)
{
    static const uint32_t counts[] = {0, 1, 2, 15, 16, 17, 63, 65, 127, 128, 129, 255, 257, 4097};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        struct search_case test = search_case_open(
            (struct search_shape){i % ROW_TYPE_COUNT, i % 2 ? 7 : 64, counts[i], 5, 20, true});
        search_case_check(&test, i % 3 ? METRIC_DOT : METRIC_L2);
        ck_assert_int_eq(*test.queries[4].count, min_u64(counts[i], 20));
    }
}
END_TEST

START_TEST(large_k_and_k_above_the_row_count)
{
    const uint32_t rows = suite_is_small() ? 6000 : 120000;
    struct search_case test =
        search_case_open((struct search_shape){ROW_FLOAT16, 32, rows, 4, 50000, _i});
    test.queries[1].k = 2048;
    test.queries[2].k = rows + 1;
    test.queries[3].k = suite_is_small() ? 5000 : 1 << 20;
    search_case_check(&test, _i ? METRIC_DOT : METRIC_L2);
    ck_assert_int_eq(*test.queries[2].count, rows);
}
END_TEST

START_TEST(a_long_table)
{
    const uint32_t rows = search_case_scale(500009, 20011);
    const uint32_t dim = _i == ROW_FLOAT16 ? 128 : 32;
    struct search_case test = search_case_open((struct search_shape){_i, dim, rows, 5, 100, 0});
    test.queries[3].k = 2048;
    search_case_aim(&test, 0, rows - 1);
    search_case_check(&test, (enum metric)((_i + 2) % 3));
    test.job.query_count = 1;
    search_case_check(&test, (enum metric)(_i % 3));
}
END_TEST

/* A client cannot tell whether its request shared a scan. */
START_TEST(a_query_scores_the_same_alone_and_in_a_batch)
{
    struct search_case test = search_case_open(
        (struct search_shape){_i, 100, search_case_scale(20000, 500), 40, 50, false});
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
        test.job.query_count = 40;
        search_case_run(&test, metric);
        const struct search_query shared = test.queries[0];
        test.job.query_count = 1;
        search_case_check(&test, metric);
        ck_assert_mem_eq(shared.numbers, test.queries[0].numbers, 50 * sizeof(int64_t));
        ck_assert_mem_eq(shared.scores, test.queries[0].scores, 50 * sizeof(float));
    }
}
END_TEST

START_TEST(scratch_does_not_follow_queries_times_rows)
{
    struct search_case test =
        search_case_open((struct search_shape){ROW_FLOAT16, 128, 0, 1024, 100, false});
    test.job.row_count = 10000000;
    ck_assert_uint_le(device_ops()->search_scratch(suite_backend(), &test.job), 256000000);
    test.job.row_count = 1U << 31;
    ck_assert_uint_le(device_ops()->search_scratch(suite_backend(), &test.job), 256000000);
}
END_TEST

/* Pages that are never touched cost nothing, and the CPU's kernels reach any memory. */
START_TEST(a_candidate_past_4_gib)
{
    struct search_case test = search_case_open((struct search_shape){ROW_FLOAT32, 4, 1, 1, 1, 0});
    const size_t offset = (size_t)1 << 32;
    uint8_t *rows = mmap(NULL, offset + 16, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert(rows != MAP_FAILED);
    memcpy(rows + offset, test.vectors, 16);
    test.uploaded = rows;
    test.job.row_count = offset / 16 + 1;
    test.job.by_candidates = true;
    search_case_list(&test.queries[0].candidates, 2)[1] = (int64_t)(offset / 16);
    search_case_run(&test, METRIC_L2);
    ck_assert(test.queries[0].numbers[0] == (int64_t)(offset / 16) &&
              test.queries[0].scores[0] == 0);
    munmap(rows, offset + 16);
}
END_TEST

SUITE(search)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, every_type_at_awkward_dims, 0, ROW_TYPE_COUNT);
    if (strcmp(suite_backend_name(), "cpu") == 0) {
        tcase_add_loop_test(tests, every_cpu_level, CPU_PORTABLE, CPU_AVX512 + 1);
        tcase_add_test(tests, a_candidate_past_4_gib);
    }
    tcase_add_loop_test(tests, batches_with_mixed_k, 0, QUERY_COUNTS);
    tcase_add_loop_test(tests, large_batches_of_every_type, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, batches_of_wide_rows, 0, ROW_TYPE_COUNT);
    tcase_add_test(tests, row_counts_around_tile_edges);
    tcase_add_loop_test(tests, large_k_and_k_above_the_row_count, 0, 2);
    tcase_add_loop_test(tests, a_long_table, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, a_query_scores_the_same_alone_and_in_a_batch, 0, ROW_TYPE_COUNT);
    tcase_add_test(tests, scratch_does_not_follow_queries_times_rows);
}

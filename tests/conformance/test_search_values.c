/* Search over values at the edges of floating point. */
#include <math.h>
#include <string.h>

#include "tests/support/kernels/search_case.h"

enum {
    DIM = 64,
    FLOAT_TYPES = ROW_BFLOAT16 + 1,
};

static struct search_case open_case(enum row_type type, uint32_t queries, uint32_t k)
{
    const uint32_t rows = search_case_scale(20000, 600);
    return search_case_open((struct search_shape){type, DIM, rows, queries, k, false});
}

static void draw(struct search_case *test, float centre, float spread, float *values)
{
    for (int i = 0; i < DIM; i++)
        values[i] = centre + spread * random_float(&test->seed);
}

static void draw_all(struct search_case *test, float centre, float spread)
{
    float values[DIM];
    for (uint32_t row = 0; row < test->job.row_count; row++) {
        draw(test, centre, spread, values);
        search_case_put(test, row, values);
    }
    for (size_t i = 0; i < test->job.query_count; i++)
        draw(test, centre, spread, test->vectors + i * DIM);
}

/* One query of 1 against rows of dim 1, so that the rows are the scores. */
static struct search_query rank(enum row_type type, const float *scores, uint32_t count, uint32_t k)
{
    struct search_case test = search_case_open((struct search_shape){type, 1, count, 1, k, false});
    for (uint32_t i = 0; i < count; i++)
        search_case_put(&test, i, &scores[i]);
    test.vectors[0] = 1;
    search_case_check(&test, METRIC_DOT);
    return test.queries[0];
}

START_TEST(infinities_nans_ties_and_signed_zeros)
{
    struct search_query found =
        rank(_i, (float[]){0.5F, -INFINITY, -INFINITY, -INFINITY, -INFINITY}, 5, 3);
    ck_assert_mem_eq(found.numbers, ((int64_t[]){0, 1, 2}), 3 * sizeof(int64_t));
    found = rank(_i, (float[]){0.5F, NAN, -NAN, NAN}, 4, 3);
    ck_assert_mem_eq(found.numbers, ((int64_t[]){0, -1, -1}), 3 * sizeof(int64_t));
    found = rank(_i, (float[]){3, 2, 3, 2, 1, 1}, 6, 3);
    ck_assert_mem_eq(found.numbers, ((int64_t[]){0, 2, 1}), 3 * sizeof(int64_t));
    found = rank(_i, (float[]){-0.0F, 0.0F, -1}, 3, 1);
    ck_assert_int_eq(found.numbers[0], 0);
}
END_TEST

START_TEST(the_lowest_query_with_a_nan_is_named)
{
    struct search_case test = search_case_open((struct search_shape){_i, 100, 300, 70, 5, false});
    test.vectors[69 * 100 + 99] = NAN;
    ck_assert_int_eq(search_case_run(&test, METRIC_DOT), 69);
    test.vectors[3 * 100 + 40] = -NAN;
    ck_assert_int_eq(search_case_run(&test, METRIC_COSINE), 3);
    test.job.by_candidates = true;
    ck_assert_int_eq(search_case_run(&test, METRIC_L2), 3);
    test.job.by_candidates = false;
    test.job.row_count = 0;
    ck_assert_int_eq(search_case_run(&test, METRIC_DOT), 3);
}
END_TEST

START_TEST(zero_vectors)
{
    struct search_case test = open_case(_i, 3, 20);
    const float zeros[DIM] = {0};
    for (uint32_t row = 5; row < test.job.row_count; row += 3)
        search_case_put(&test, row, zeros);
    search_case_aim(&test, 0, 5);
    test.queries[1].k = test.job.row_count;
    search_case_check_metrics(&test);
    search_case_check(&test, METRIC_COSINE);
    ck_assert_int_eq(test.queries[0].numbers[19], 19);
    ck_assert(test.queries[0].scores[19] == 0);
}
END_TEST

/* At an odd dim, a kernel that reads past a row's end would spread a NaN to its neighbour. */
START_TEST(rows_with_nans_and_infinities)
{
    static const float odd[] = {NAN, INFINITY, -INFINITY};
    for (uint32_t dim = DIM - 3; dim <= DIM; dim += 3) {
        const uint32_t rows = search_case_scale(20000, 600);
        struct search_case test = search_case_open((struct search_shape){_i, dim, rows, 4, 9, 0});
        float values[DIM];
        for (uint32_t row = 1; row < rows; row += 97) {
            draw(&test, 0, 1, values);
            values[row % 2 ? 0 : dim - 1] = odd[row % 3];
            search_case_put(&test, row, values);
        }
        test.queries[1].k = rows;
        test.queries[2].k = 300;
        test.vectors[0] = 0;
        search_case_check_metrics(&test);
    }
}
END_TEST

START_TEST(an_infinite_query_spoils_no_other)
{
    struct search_case test = open_case(_i, 3, 20);
    test.vectors[DIM + 5] = INFINITY;
    search_case_check_metrics(&test);
}
END_TEST

START_TEST(l2_to_itself_with_large_norms)
{
    struct search_case test = open_case(_i, 10, 10);
    draw_all(&test, 3000, _i == ROW_FLOAT8 ? 1000.0F : _i == ROW_BFLOAT16 ? 100.0F : 8.0F);
    for (uint32_t i = 0; i < 10; i++)
        search_case_aim(&test, i, 50 * i + 1);
    search_case_check(&test, METRIC_L2);
    for (int i = 0; i < 10; i++) {
        ck_assert_int_eq(test.queries[i].numbers[0], 50 * i + 1);
        ck_assert(test.queries[i].scores[0] == 0);
    }
}
END_TEST

/* All rows are 1 in tf32 and bfloat16, and each query reads one element, so scores are exact. */
START_TEST(float32_rows_that_differ_in_their_last_bits)
{
    struct search_case test = open_case(ROW_FLOAT32, _i ? 40 : 1, 25);
    draw_all(&test, 1 + 0x1p-13F, 0x1p-13F);
    search_case_check_metrics(&test);
    for (uint32_t i = 0; i < test.job.query_count * DIM; i++)
        test.vectors[i] = i % DIM == i / DIM ? 1.0F : 0.0F;
    test.whole = true;
    search_case_check(&test, METRIC_DOT);
}
END_TEST

/* Only float32 and quantised tables keep a query's low bits, and here those decide the order. */
START_TEST(queries_that_differ_in_their_last_bits)
{
    struct search_case test = open_case(_i, 5, 25);
    for (size_t i = 0; i < 5; i++)
        draw(&test, 1 + 0x1p-12F, 0x1p-12F, test.vectors + i * DIM);
    float values[DIM];
    for (uint32_t row = 0; row < test.job.row_count; row++) {
        for (int i = 0; i < DIM; i += 2) {
            values[i] = random_below(&test.seed, 2) ? 1.0F : -1.0F;
            values[i + 1] = -values[i];
        }
        search_case_put(&test, row, values);
    }
    search_case_check_metrics(&test);
}
END_TEST

START_TEST(huge_and_tiny_magnitudes)
{
    const bool narrow = _i == ROW_FLOAT16;
    struct search_case test = open_case(_i, 3, 30);
    draw_all(&test, 0, narrow ? 60000 : 1e17F);
    search_case_check_metrics(&test);
    draw_all(&test, 0, narrow ? 1e-6F : 1e-17F);
    search_case_check_metrics(&test);
}
END_TEST

/* The squares of these leave float32's range, but the angles are ordinary. */
START_TEST(cosine_ignores_magnitude)
{
    static const float spreads[] = {1, 1e30F, 1e-30F, 1e20F, 1e-22F};
    struct search_case test = open_case(_i, 5, 30);
    float values[DIM];
    for (uint32_t row = 0; row < test.job.row_count; row++) {
        draw(&test, 0, _i == ROW_FLOAT16 ? (row % 2 ? 6e4F : 1e-6F) : spreads[row % 5], values);
        search_case_put(&test, row, values);
    }
    for (uint32_t i = 0; i < 5; i++)
        search_case_aim(&test, i, i);
    search_case_check(&test, METRIC_COSINE);
    ck_assert_int_eq(test.queries[2].numbers[0], 2);
}
END_TEST

START_TEST(queries_outside_the_range_of_the_row_type)
{
    static const float spreads[] = {1e5F, 1e-9F, 1e-6F, 1e10F, 1e-12F, 1e17F, 1e-30F};
    struct search_case test = open_case(_i, 7, 20);
    for (size_t i = 0; i < 7; i++)
        draw(&test, 0, spreads[i], test.vectors + i * DIM);
    search_case_check_metrics(&test);
    ck_assert_int_eq(*test.queries[0].count, 20);
    for (size_t i = 0; i < 7; i++)
        test.queries[i].threshold = 5 * spreads[i];
    search_case_check(&test, METRIC_DOT);
    for (size_t i = 0; i < 7; i++)
        test.queries[i].threshold = NAN;
    test.job.by_candidates = true;
    for (size_t i = 0; i < 7; i++)
        for (int64_t *list = search_case_list(&test.queries[i].candidates, 99), n = 0; n < 99; n++)
            list[n] = 5 * n;
    search_case_check_metrics(&test);
}
END_TEST

/* The large element meets only zeros, so the small ones decide the order. */
START_TEST(a_query_of_mixed_magnitudes)
{
    struct search_case test = open_case(_i, 2, 20);
    float values[DIM];
    for (uint32_t row = 0; row < test.job.row_count; row++) {
        draw(&test, 1, 1, values);
        values[0] = 0;
        search_case_put(&test, row, values);
    }
    draw(&test, 0, 1e-9F, test.vectors);
    test.vectors[0] = 1e5F;
    search_case_check_metrics(&test);
}
END_TEST

/* A GPU has one way for queries whose elements fit a 16-bit type's range together and one for the
 * others, and starts with the way of its last search. */
START_TEST(a_query_scores_the_same_beside_queries_of_a_wider_range)
{
    struct search_case test = open_case(_i, 20, 30);
    struct search_query *const queries = test.queries;
    for (size_t i = 1; i < 20; i += 2)
        test.vectors[i * DIM + 3] = 1e-40F;
    for (uint32_t turn = 0; turn < 4; turn++) {
        test.job.queries = test.queries = queries;
        test.job.query_count = 20;
        search_case_check(&test, METRIC_DOT);
        const struct search_query shared = queries[turn];
        test.job.queries = test.queries = queries + turn;
        test.job.query_count = 1;
        search_case_check(&test, METRIC_DOT);
        ck_assert_mem_eq(shared.numbers, queries[turn].numbers, 30 * sizeof(int64_t));
        ck_assert_mem_eq(shared.scores, queries[turn].scores, 30 * sizeof(float));
    }
}
END_TEST

/* Each query is a row or its opposite, and a threshold of -1 drops no row. */
START_TEST(a_cosine_passes_neither_end)
{
    const uint32_t rows = 200;
    struct search_case test = search_case_open((struct search_shape){_i, DIM, rows, 100, rows, 0});
    for (uint32_t i = 0; i < 100; i++) {
        search_case_aim(&test, i, i);
        for (size_t at = 0; at < DIM; at++)
            test.vectors[(size_t)i * DIM + at] *= i % 2 ? -3 : 3;
        test.queries[i].threshold = -1;
    }
    search_case_check(&test, METRIC_COSINE);
    for (uint32_t i = 0; i < 100; i++) {
        ck_assert_int_eq(*test.queries[i].count, rows);
        ck_assert_int_eq(test.queries[i].numbers[i % 2 ? rows - 1 : 0], i);
    }
}
END_TEST

START_TEST(norms_are_reported_in_float64)
{
    double norms[3];
    struct search_case test = search_case_open((struct search_shape){_i, 2, 100, 3, 1, false});
    const float vectors[] = {0x3p126F, 0x3p126F, 0x3p-149F, 0x4p-149F, 0, 0};
    memcpy(test.vectors, vectors, sizeof vectors);
    test.job.norms = norms;
    ck_assert_int_eq(search_case_run(&test, METRIC_DOT), -1);
    ck_assert(norms[0] == sqrt(18) * 0x1p126 && norms[1] == 0x5p-149 && norms[2] == 0);
}
END_TEST

START_TEST(a_few_rows_dwarf_the_rest)
{
    struct search_case test = open_case(_i, 4, 100);
    float values[DIM];
    for (uint32_t row = 3; row < test.job.row_count; row += 501) {
        draw(&test, 0, _i == ROW_FLOAT16 ? 6e4F : 1e12F, values);
        search_case_put(&test, row, values);
    }
    search_case_check_metrics(&test);
}
END_TEST

START_TEST(equal_rows_score_the_same)
{
    struct search_case test = open_case(_i, 3, 40);
    float values[DIM];
    draw(&test, 0, 1, values);
    for (uint32_t row = 2; row < test.job.row_count; row += 13)
        search_case_put(&test, row, values);
    search_case_aim(&test, 1, 2);
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
        search_case_check(&test, metric);
        for (int i = 0; i < 40; i++)
            ck_assert_int_eq(test.queries[1].numbers[i], 2 + 13 * i);
    }
}
END_TEST

SUITE(search_values)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, infinities_nans_ties_and_signed_zeros, 0, FLOAT_TYPES);
    tcase_add_loop_test(tests, the_lowest_query_with_a_nan_is_named, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, zero_vectors, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, rows_with_nans_and_infinities, 0, FLOAT_TYPES);
    tcase_add_loop_test(tests, an_infinite_query_spoils_no_other, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, l2_to_itself_with_large_norms, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, float32_rows_that_differ_in_their_last_bits, 0, 2);
    tcase_add_loop_test(tests, queries_that_differ_in_their_last_bits, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, huge_and_tiny_magnitudes, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, cosine_ignores_magnitude, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, queries_outside_the_range_of_the_row_type, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, a_query_of_mixed_magnitudes, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, a_query_scores_the_same_beside_queries_of_a_wider_range, 0,
                        ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, a_cosine_passes_neither_end, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, norms_are_reported_in_float64, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, a_few_rows_dwarf_the_rest, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, equal_rows_score_the_same, 0, ROW_TYPE_COUNT);
}

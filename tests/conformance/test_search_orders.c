/* Search over scores arranged to overflow a buffer or mislead a sample. A row holds the hexadecimal
 * digits of its score, and a query their weights, so every row type gives the same exact scores. */
#include <string.h>

#include "tests/support/kernels/search_case.h"

enum {
    DIM = 16,
    DIGITS = 5,
    TOP = (1 << 4 * DIGITS) - 1,
    LOW = TOP / 2, /* ordinary rows score below this */
};

enum order {
    ALL_EQUAL,
    ASCENDING,
    DESCENDING,
    FOUR_VALUES,
    NARROW_BAND,
    SAWTOOTH,
    ONE_CLUSTER,
    BEST_LAST,
    BEST_ON_A_GRID,
    BEST_OFF_THE_GRID,
    ONE_GOOD_ROW_A_TILE,
    TIES_AT_THE_CUT,
    ORDER_COUNT,
};

static uint32_t score_of(enum order order, uint32_t row, uint32_t rows, uint64_t *seed)
{
    const uint32_t ordinary = (uint32_t)random_below(seed, LOW);
    switch (order) {
    case ASCENDING:
        return row;
    case DESCENDING:
        return rows - row;
    case FOUR_VALUES:
        return ordinary % 4;
    case NARROW_BAND:
        return TOP - ordinary % 200;
    case SAWTOOTH:
        return row % 4096 * 200 + row / 4096;
    case ONE_CLUSTER:
        return row - rows / 3 < rows / 50 ? LOW + ordinary : ordinary / 1024;
    case BEST_LAST:
        return rows - row <= 90 ? TOP - row % 7 : 5;
    case BEST_ON_A_GRID:
        return row % 4096 == 0 || row < 30 ? LOW + ordinary : ordinary;
    case BEST_OFF_THE_GRID:
        return row % 2 == 0 || row / 256 % 2 == 0 ? 0 : ordinary;
    case ONE_GOOD_ROW_A_TILE:
        return row % 128 == 77 ? LOW + row : ordinary;
    case TIES_AT_THE_CUT:
        return row % 5000 == 4999 ? TOP : row > rows / 2 ? LOW : ordinary;
    default:
        return 12345;
    }
}

/* Every third query looks for the lowest scores. */
static struct search_case open_case(enum order order, enum row_type type, uint32_t queries,
                                    uint32_t k)
{
    const uint32_t rows = search_case_scale(262144, 9000);
    struct search_case test =
        search_case_open((struct search_shape){type, DIM, rows, queries, k, true});
    for (uint32_t row = 0; row < rows; row++) {
        const uint32_t score = score_of(order, row, rows, &test.seed);
        float values[DIM] = {0};
        for (int i = 0; i < DIGITS; i++)
            values[i] = (float)(score >> 4 * i & 15) - 8;
        search_case_put(&test, row, values);
    }
    for (uint32_t query = 0; query < queries; query++)
        for (int i = 0; i < DIGITS; i++)
            test.vectors[query * DIM + i] = (float)(1 << 4 * i) / (query % 3 == 2 ? -256.0F : 256);
    return test;
}

START_TEST(hard_orders_are_exact)
{
    const enum row_type type = _i < ORDER_COUNT ? ROW_FLOAT16 : (enum row_type)(_i * 2 % 5);
    struct search_case test = open_case(_i % ORDER_COUNT, type, _i < ORDER_COUNT ? 4 : 1, 100);
    if (_i < ORDER_COUNT) {
        test.queries[1].k = 2048;
        test.queries[3].k = 1;
    }
    search_case_check(&test, METRIC_DOT);
    test.whole = false;
    test.job.query_count = 1;
    search_case_check(&test, _i % 2 ? METRIC_L2 : METRIC_COSINE);
}
END_TEST

START_TEST(a_batch_overflows_every_buffer_at_once)
{
    static const enum order orders[] = {NARROW_BAND, ALL_EQUAL, ASCENDING};
    struct search_case test = open_case(orders[_i], ROW_FLOAT16, _i == 0 ? 64 : 20, 2048);
    search_case_check(&test, METRIC_DOT);
}
END_TEST

/* A threshold taken from rows that the query may not have would be too high. */
START_TEST(the_best_rows_are_left_out)
{
    struct search_case test = open_case(ASCENDING, ROW_FLOAT16, 2, 100);
    const uint32_t rows = test.job.row_count;
    uint32_t *skip = search_case_skip(&test);
    uint64_t *tags = search_case_tags(&test);
    int64_t *excluded = search_case_list(&test.queries[0].exclude, _i == 2 ? rows - 300 : 0);
    test.queries[0].filter.none = 1;
    for (uint32_t row = 300; row < rows; row++) {
        bitmap_put(skip, row, _i == 0);
        tags[row] = _i == 1;
        if (_i == 2)
            excluded[row - 300] = row;
    }
    search_case_check(&test, METRIC_DOT);
    ck_assert_int_eq(test.queries[0].numbers[0], 299);
}
END_TEST

/* Distinct rows all tie for a query of zeros, and every fifth row is at distance 0 from it. The
 * other queries finish rounds earlier. */
START_TEST(ties_at_the_best_possible_score_go_to_the_first_rows)
{
    static const float zeros[DIM];
    struct search_case test = open_case(ASCENDING, (enum row_type)_i, 4, 100);
    const uint32_t rows = test.job.row_count;
    uint32_t *skip = search_case_skip(&test);
    for (uint32_t row = 0; row < rows; row++) {
        bitmap_put(skip, row, row < rows / 3 && row % 1000 != 0);
        if (row % 5 == 0)
            search_case_put(&test, row, zeros);
    }
    for (uint32_t query = 1; query < 4; query += 2)
        memcpy(test.vectors + (size_t)query * DIM, zeros, sizeof zeros);
    test.queries[1].k = 2048;
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
        test.whole = metric == METRIC_DOT;
        search_case_check(&test, metric);
        const uint32_t spacing = metric == METRIC_L2 ? 5 : 1;
        for (uint32_t row = 0, place = 0; place < test.queries[3].k; row += spacing)
            if (!bitmap_get(skip, row)) {
                ck_assert_int_eq(test.queries[3].numbers[place], row);
                place++;
            }
    }
    test.queries[3].threshold = 0.5F;
    search_case_check(&test, METRIC_COSINE);
    ck_assert_int_eq(*test.queries[3].count, 0);
}
END_TEST

SUITE(search_orders)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, hard_orders_are_exact, 0, ORDER_COUNT * (suite_is_small() ? 1 : 2));
    tcase_add_loop_test(tests, a_batch_overflows_every_buffer_at_once, 0, 3);
    tcase_add_loop_test(tests, ties_at_the_best_possible_score_go_to_the_first_rows, 0, 5);
    tcase_add_loop_test(tests, the_best_rows_are_left_out, 0, 3);
}

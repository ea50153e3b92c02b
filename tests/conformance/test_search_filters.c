/* What keeps a row out of a search: skip, tags, exclusions, candidates and thresholds. */
#include <math.h>

#include "tests/support/kernels/search_case.h"

static struct search_case open_case(enum row_type type, uint32_t queries, uint32_t k)
{
    const uint32_t rows = suite_is_small() ? 1500 : 30011;
    return search_case_open((struct search_shape){type, 24, rows, queries, k, true});
}

/* With repeats, and with numbers outside the job that would alias its rows in 32 bits. */
static void draw_list(struct search_case *test, struct row_list *list, uint64_t count)
{
    int64_t *numbers = search_case_list(list, count);
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t row = test->job.first + random_below(&test->seed, test->job.row_count);
        const int64_t choices[] = {
            -1,
            INT64_MIN,
            (int64_t)(test->job.first + test->job.row_count),
            (int64_t)test->job.first - 1,
            (int64_t)(row + (UINT64_C(1) << 32)),
            numbers[i / 2],
        };
        const uint64_t choice = random_below(&test->seed, 30);
        numbers[i] = choice < 6 ? choices[choice] : (int64_t)row;
    }
}

START_TEST(every_row_but_two_excluded)
{
    struct search_case test = open_case(ROW_FLOAT16, 2, 5);
    int64_t *numbers = search_case_list(&test.queries[0].exclude, test.job.row_count);
    for (uint32_t i = 0; i < test.job.row_count; i++)
        numbers[i] = i == 7 || i == 1400 ? 0 : i;
    search_case_check_metrics(&test);
    ck_assert_int_eq(*test.queries[0].count, 2);
    ck_assert_int_eq(test.queries[0].numbers[0] + test.queries[0].numbers[1], 1407);
    ck_assert_int_eq(*test.queries[1].count, 5);
}
END_TEST

START_TEST(a_skipped_row_that_would_have_won_is_absent)
{
    struct search_case test = open_case(_i, 1, 3);
    const uint32_t last = test.job.row_count - 1;
    search_case_aim(&test, 0, last);
    search_case_check(&test, METRIC_L2);
    ck_assert_int_eq(test.queries[0].numbers[0], last);
    bitmap_put(search_case_skip(&test), last, true);
    search_case_check(&test, METRIC_L2);
    ck_assert_int_ne(test.queries[0].numbers[0], last);
}
END_TEST

START_TEST(all_rows_skipped)
{
    struct search_case test = open_case(ROW_FLOAT32, 3, 10);
    uint32_t *skip = search_case_skip(&test);
    for (uint32_t i = 0; i < test.job.row_count; i++)
        bitmap_put(skip, i, true);
    search_case_check(&test, METRIC_DOT);
    ck_assert_int_eq(*test.queries[2].count, 0);
}
END_TEST

START_TEST(the_best_thousand_excluded)
{
    struct search_case test = open_case(_i, 9, 1000);
    test.job.first = 96;
    search_case_check(&test, METRIC_DOT);
    for (int i = 0; i < 9; i++) {
        test.queries[i].exclude = (struct row_list){test.queries[i].numbers, 1000};
        test.queries[i].k = 100;
    }
    search_case_check(&test, METRIC_DOT);
}
END_TEST

START_TEST(tag_filters)
{
    static const struct tag_filter filters[] = {
        {0},
        {.all = 3},
        {.any = UINT64_C(1) << 63 | 1},
        {.none = UINT64_C(1) << 40},
        {.all = 0x7f},
        {.all = 0x3fff},
        {.all = 1, .none = 1},
        {.all = 4, .any = 0x30, .none = 0x300},
    };
    struct search_case test = open_case(_i, 8, 50);
    for (int i = 0; i < 8; i++)
        test.queries[i].filter = filters[i];
    search_case_check(&test, METRIC_DOT);
    ck_assert_int_eq(*test.queries[1].count, 0);
    ck_assert_int_eq(*test.queries[3].count, 50);
    uint64_t *tags = search_case_tags(&test);
    for (uint32_t i = 0; i < test.job.row_count; i++)
        tags[i] = random_next(&test.seed);
    search_case_check_metrics(&test);
    ck_assert_int_eq(*test.queries[1].count, 50);
}
END_TEST

START_TEST(a_threshold_keeps_equal_scores_and_drops_worse_ones)
{
    struct search_case test = open_case(ROW_BFLOAT16, 4, 200);
    search_case_check(&test, _i);
    const float best = _i == METRIC_L2 ? -INFINITY : INFINITY;
    test.queries[0].threshold = test.queries[0].scores[20];
    test.queries[1].threshold = nextafterf(test.queries[1].scores[0], best);
    test.queries[2].threshold = best;
    test.queries[3].threshold = test.queries[3].scores[199];
    search_case_check(&test, _i);
    ck_assert_int_ge(*test.queries[0].count, 21);
    ck_assert_int_lt(*test.queries[0].count, 200);
    ck_assert_int_eq(*test.queries[1].count, 0);
    ck_assert_int_eq(*test.queries[2].count, 0);
    ck_assert_int_eq(*test.queries[3].count, 200);
}
END_TEST

START_TEST(candidates_of_every_length)
{
    static const uint64_t lengths[] = {0, 1, 5, 64, 1000, 0, 70000};
    struct search_case test = open_case(_i, 7, 40);
    test.job.by_candidates = true;
    test.job.first = _i % 2 ? UINT64_C(5) << 32 : 0;
    for (int i = 0; i < 7; i++)
        draw_list(&test, &test.queries[i].candidates, lengths[i] / (suite_is_small() ? 10 : 1));
    test.queries[4].k = 2000;
    search_case_check_metrics(&test);
    ck_assert_int_eq(*test.queries[0].count, 0);
}
END_TEST

START_TEST(one_candidate_repeated)
{
    struct search_case test = open_case(ROW_FLOAT16, 1, 10);
    test.job.by_candidates = true;
    int64_t *numbers = search_case_list(&test.queries[0].candidates, 20000);
    for (int i = 0; i < 20000; i++)
        numbers[i] = i == 12345 ? 9 : 4;
    search_case_check(&test, METRIC_DOT);
    ck_assert_int_eq(*test.queries[0].count, 2);
}
END_TEST

static void draw_query(struct search_case *test, struct search_query *query, enum metric metric)
{
    uint64_t *seed = &test->seed;
    const float typical = metric == METRIC_L2 ? 40.0F : metric == METRIC_DOT ? 1.0F : 0.001F;
    query->k = 1 + (uint32_t)random_below(seed, random_below(seed, 4) ? 30 : 600);
    if (random_below(seed, 3) == 0)
        query->threshold = typical * (float)test->job.format.dim * (test->whole ? 1 : 0.016F);
    if (random_below(seed, 2) == 0)
        query->filter = (struct tag_filter){random_below(seed, 4), random_below(seed, 4) << 2,
                                            random_below(seed, 2) << 4};
    if (query > test->queries && random_below(seed, 3) == 0) {
        query->exclude = query[-1].exclude;
        query->candidates = query[-1].candidates;
        return;
    }
    draw_list(test, &query->exclude, random_below(seed, 2) * random_below(seed, 1500));
    draw_list(test, &query->candidates, random_below(seed, 1500));
}

START_TEST(everything_at_once)
{
    uint64_t seed = (uint64_t)_i;
    const enum metric metric = (enum metric)(_i % 3);
    struct search_shape shape = {.type = _i % ROW_TYPE_COUNT, .whole = _i % 2};
    shape.dim = 1 + (uint32_t)random_below(&seed, 140);
    shape.rows = 1 + (uint32_t)random_below(&seed, suite_is_small() ? 1000 : 20000);
    shape.queries = 1 + (uint32_t)random_below(&seed, _i % 7 ? 20 : 150);
    struct search_case test = search_case_open(shape);
    test.job.first = random_below(&seed, 2) * random_below(&seed, UINT64_C(1) << 40);
    test.job.by_candidates = _i % 4 == 3;
    test.pinned = random_below(&seed, 2);
    uint32_t *skip = search_case_skip(&test);
    uint64_t *tags = search_case_tags(&test);
    for (uint32_t i = 0; i < shape.rows; i++) {
        bitmap_put(skip, i, random_below(&seed, 5) == 0);
        tags[i] = random_next(&seed);
    }
    for (uint32_t i = 0; i < shape.queries; i++)
        draw_query(&test, &test.queries[i], metric);
    search_case_check(&test, metric);
}
END_TEST

SUITE(search_filters)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_test(tests, every_row_but_two_excluded);
    tcase_add_loop_test(tests, a_skipped_row_that_would_have_won_is_absent, 0, ROW_TYPE_COUNT);
    tcase_add_test(tests, all_rows_skipped);
    tcase_add_loop_test(tests, the_best_thousand_excluded, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, tag_filters, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, a_threshold_keeps_equal_scores_and_drops_worse_ones, 0, 3);
    tcase_add_loop_test(tests, candidates_of_every_length, 0, ROW_TYPE_COUNT);
    tcase_add_test(tests, one_candidate_repeated);
    tcase_add_loop_test(tests, everything_at_once, 0, suite_is_small() ? 8 : 30);
}

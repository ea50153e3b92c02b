/* Conditions, boosts, groups, queries of several vectors, and ties by id, drawn at random. The
 * tables are large enough for a GPU to sample, gather, overflow and mark. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/kernels/search_case.h"

enum {
    FEW,   /* an int with 7 values */
    MANY,  /* one with 1,000 */
    WIDE,  /* one that takes all 64 bits */
    REAL,  /* a float with 4,000, around 0 */
    CODED, /* a string with 50 */
    ATTRIBUTES,
    MOST_TESTS = 6,
    MOST_KEYS = 9,
};

static void *zeroed(size_t count, size_t size)
{
    return memset(device_alloc(MEMORY_HOST, count * size), 0, count * size);
}

static uint32_t below(struct search_case *test, uint32_t end)
{
    return (uint32_t)random_below(&test->seed, end);
}

/* A tenth of the values are absent. */
static struct value_column draw_column(struct search_case *test, uint32_t attribute)
{
    static const uint32_t ends[ATTRIBUTES] = {7, 1000, 300, 4000, 50};
    const uint32_t rows = test->job.row_count;
    void *values = zeroed(rows, sizeof(int64_t));
    uint8_t *present = zeroed(rows, 1);
    for (uint32_t row = 0; row < rows; row++) {
        present[row] = below(test, 10) > 0;
        const uint32_t value = present[row] ? below(test, ends[attribute]) + 1 : 0;
        if (attribute == REAL)
            ((float *)values)[row] = value ? ((float)value - 2000) / 4 : 0;
        else if (attribute == CODED)
            ((uint32_t *)values)[row] = value;
        else
            ((int64_t *)values)[row] = attribute == WIDE ? (int64_t)mix_u64(value) : value;
    }
    if (attribute == CODED)
        return (struct value_column){.type = ATTRIBUTE_STRING, .values = values};
    return (struct value_column){.type = attribute == REAL ? ATTRIBUTE_FLOAT : ATTRIBUTE_INT,
                                 .values = values,
                                 .present = present};
}

static int compare_keys(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left;
    const int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Its operands are the keys of some rows. */
static struct where_test draw_test(struct search_case *test, uint32_t attribute)
{
    const uint32_t count = 1 + below(test, MOST_KEYS);
    int64_t *keys = zeroed(count, sizeof *keys);
    for (uint32_t i = 0; i < count;) {
        const uint32_t row = below(test, test->job.row_count);
        if (value_is_present(&test->job.columns[attribute], row))
            keys[i++] = value_key(&test->job.columns[attribute], row);
    }
    qsort(keys, count, sizeof *keys, compare_keys);
    struct where_test drawn = {.kind = below(test, 2) ? WHERE_RANGE : WHERE_LIST,
                               .attribute = attribute,
                               .low = keys[0],
                               .high = keys[count - 1],
                               .keys = keys,
                               .key_count = count};
    if (attribute == WIDE || attribute == REAL || below(test, 3) > 0)
        return drawn;
    uint32_t *bitmap = zeroed(bitmap_words((uint64_t)(drawn.high - drawn.low) + 1), sizeof *bitmap);
    for (uint32_t i = 0; i < count; i++)
        bitmap_put(bitmap, (uint64_t)(keys[i] - drawn.low), true);
    drawn.kind = WHERE_BITMAP;
    drawn.bitmap = bitmap;
    return drawn;
}

/* Half of them need all their tests to hold. The others jump anywhere. */
static const struct where_program *draw_program(struct search_case *test)
{
    const uint32_t count = 1 + below(test, below(test, 2) ? 2 : MOST_TESTS);
    const bool needs_all = below(test, 2);
    struct where_test *tests = zeroed(count, sizeof *tests);
    struct where_program *program = zeroed(1, sizeof *program);
    for (uint32_t i = 0, place = WHERE_FIRST_TEST; i < count; i++, place++) {
        tests[i] = draw_test(test, below(test, ATTRIBUTES));
        tests[i].next = needs_all ? (struct where_jumps){place - 1, WHERE_FAIL}
                                  : (struct where_jumps){below(test, place), below(test, place)};
    }
    *program = (struct where_program){tests, count, WHERE_FIRST_TEST + count - 1, count};
    return program;
}

/* Sums stay exact in float32. */
static struct search_boost draw_boost(struct search_case *test)
{
    static const struct search_boost boosts[] = {{FEW, 4096}, {MANY, -0.5}, {REAL, 0.25}};
    return boosts[below(test, 3)];
}

static struct search_options draw_options(struct search_case *test, bool is_exact,
                                          const struct search_options *last)
{
    struct search_options options = {.vector_count = below(test, 3) ? 1 : 1 + below(test, 12)};
    if (below(test, 4) > 0)
        options.where = last && below(test, 4) == 0 ? last->where : draw_program(test);
    if (is_exact && below(test, 4) == 0)
        options.boost = draw_boost(test);
    if (is_exact && below(test, 3) == 0)
        options.group =
            (struct search_group){below(test, ATTRIBUTES), 1 + below(test, 2) * below(test, 40)};
    return options;
}

static void draw_list(struct search_case *test, struct row_list *list, uint32_t count)
{
    int64_t *numbers = search_case_list(list, count);
    for (uint32_t i = 0; i < count; i++)
        numbers[i] = (int64_t)(test->job.first + below(test, test->job.row_count));
}

static void draw_filters(struct search_case *test, struct search_query *query)
{
    if (below(test, 4) == 0)
        query->filter = (struct tag_filter){.all = below(test, 2), .none = below(test, 2) ? 2 : 0};
    if (below(test, 4) == 0)
        draw_list(test, &query->exclude, below(test, test->job.row_count / 4));
    if (test->job.by_candidates)
        draw_list(test, &query->candidates, below(test, 3000));
    if (below(test, 6) == 0)
        query->threshold = (float)below(test, 400);
}

/* Cuts the case's vectors into queries. */
static void draw_queries(struct search_case *test, bool is_exact)
{
    static const uint32_t ks[] = {1, 10, 10, 100, 100, 700};
    const uint32_t vectors = test->job.query_count;
    struct search_options *options = zeroed(vectors, sizeof *options);
    uint32_t count = 0;
    for (uint32_t first = 0; first < vectors; first += options[count++].vector_count) {
        options[count] = draw_options(test, is_exact, count > 0 ? &options[count - 1] : NULL);
        options[count].vector_count =
            (uint32_t)min_u64(options[count].vector_count, vectors - first);
        test->queries[count].vector = test->vectors + (size_t)first * test->job.format.dim;
        test->queries[count].k = test->queries[count].k ?: ks[below(test, 6)];
        draw_filters(test, &test->queries[count]);
    }
    test->job.query_count = count;
    test->job.options = options;
}

static void draw_table(struct search_case *test, bool has_ids)
{
    struct value_column *columns = zeroed(ATTRIBUTES, sizeof *columns);
    int64_t *ids = zeroed(test->job.row_count, sizeof *ids);
    uint32_t *skip = search_case_skip(test);
    uint64_t *tags = search_case_tags(test);
    for (uint32_t attribute = 0; attribute < ATTRIBUTES; attribute++)
        columns[attribute] = draw_column(test, attribute);
    for (uint32_t row = 0; row < test->job.row_count; row++) {
        ids[row] = (int64_t)mix_u64(row);
        tags[row] = below(test, 4);
        bitmap_put(skip, row, below(test, 20) == 0);
    }
    test->job.first = 128;
    test->job.ids = has_ids ? ids : NULL;
    test->job.columns = columns;
    test->column_count = ATTRIBUTES;
}

/* Every `step`-th row, and every other vector, becomes the same. A few rows differ from it only in
 * their last value. */
static void add_crowd(struct search_case *test, uint32_t step)
{
    const uint32_t dim = test->job.format.dim;
    float *values = zeroed(dim, sizeof *values);
    for (uint32_t i = 0; i < dim; i++)
        values[i] = i % 2 ? 7 : -8;
    for (uint32_t vector = 0; vector < test->job.query_count; vector += 2)
        memcpy(test->vectors + (size_t)vector * dim, values, dim * sizeof *values);
    test->vectors[0] = -7;
    for (uint32_t row = 0; row < test->job.row_count; row += step) {
        values[dim - 1] = below(test, 50) > 0 ? 5 : (float)below(test, 8);
        search_case_put(test, row, values);
    }
}

/* With a k of 0, each query draws its own. */
static struct search_case open_case(unsigned turn, uint32_t vectors, uint32_t k)
{
    static const uint32_t dims[] = {8, 24, 13, 136};
    const uint32_t rows = search_case_scale(40000, 2500) + 11 * turn;
    const unsigned varied =
        turn + turn / ROW_TYPE_COUNT; /* so that a type meets every other choice */
    struct search_case test = search_case_open(
        (struct search_shape){turn % ROW_TYPE_COUNT, dims[varied % 4], rows, vectors, k, true});
    draw_table(&test, varied % 2);
    return test;
}

static void check_with_and_without_copy(struct search_case *test, enum metric metric)
{
    search_case_check(test, metric);
    struct narrow_copy copy = search_case_copy(test, 4 + 4 * below(test, 2), 0);
    struct narrow_counts counts = {0};
    copy.rows_are_far = below(test, 2);
    test->job.narrow = &copy;
    test->job.narrow_counts = &counts;
    search_case_check(test, metric);
    test->job.narrow = NULL;
    test->job.narrow_counts = NULL;
}

static void check(struct search_case *test, enum metric metric)
{
    draw_queries(test, metric != METRIC_COSINE);
    check_with_and_without_copy(test, metric);
}

START_TEST(any_options_go_together)
{
    static const uint32_t vectors[] = {1, 14, 40, 90, 14, 5, 30};
    struct search_case test = open_case((unsigned)_i, vectors[_i % 7], 0);
    test.job.by_candidates = _i % 8 == 5;
    check(&test, (_i + _i / ROW_TYPE_COUNT) % 3);
}
END_TEST

START_TEST(a_crowd_of_equal_rows_is_cut_exactly)
{
    struct search_case test = open_case((unsigned)_i, _i % 4 == 1 ? 70 : 12, 0);
    add_crowd(&test, _i % 7 < 3 ? 1 : 2);
    check(&test, (_i + _i / ROW_TYPE_COUNT) % 3);
}
END_TEST

/* No option thins the crowd out. */
START_TEST(the_lowest_ids_of_a_crowd_stay)
{
    struct search_case test = open_case(2 * (unsigned)_i + 1, 40, 100);
    add_crowd(&test, 2);
    search_case_check(&test, _i == 0 ? METRIC_DOT : _i == 1 ? METRIC_COSINE : METRIC_L2);
}
END_TEST

/* Distances stay whole numbers, and cosines far enough apart for float32. The rows lie around two
 * offsets, and so do the queries. */
START_TEST(an_offset_that_dwarfs_the_rows_changes_no_result)
{
    struct search_case test = open_case(ROW_TYPE_COUNT * (unsigned)_i, _i % 2 ? 20 : 5, 10);
    const size_t dim = test.job.format.dim;
    const float offset = _i < 4 ? 3000 : 300;
    for (size_t i = 0; i < test.job.row_count * dim; i++)
        ((float *)test.rows)[i] += offset + (i / dim % 10 == 0 && i % 2 ? 20.0F : 0.0F);
    for (size_t i = 0; i < test.job.query_count * dim; i++)
        test.vectors[i] += offset + (i / dim % 3 == 0 && i % 2 ? 20.0F : 0.0F);
    if (_i % 4 > 1)
        draw_queries(&test, _i < 4);
    search_case_check(&test, _i < 4 ? METRIC_L2 : METRIC_COSINE);
}
END_TEST

START_TEST(k_may_be_more_than_a_block_sorts)
{
    struct search_case test = open_case((unsigned)_i, 9, _i % 3 ? 5000 : 70000);
    check(&test, _i / 2 % 2 ? METRIC_DOT : METRIC_L2);
}
END_TEST

/* The boost puts the rows of one value before all of the next. */
START_TEST(a_limit_that_never_fills_k_takes_the_best_of_each_value)
{
    struct search_case test = open_case((unsigned)_i, 2, 100);
    int64_t *values = (int64_t *)test.job.columns[FEW].values;
    memset((uint8_t *)test.job.columns[FEW].present, 1, test.job.row_count);
    for (uint32_t row = 0; row < test.job.row_count; row++)
        values[row] = row % 500 == 0 ? 0 : 1 + row * 6 / test.job.row_count;
    const struct search_options options[] = {
        {.vector_count = 1, .group = {FEW, 3}},
        {.vector_count = 1, .group = {FEW, 3}, .boost = {FEW, 4096}}};
    test.job.options = options;
    check_with_and_without_copy(&test, _i < 2 ? METRIC_DOT : METRIC_L2);
    ck_assert_int_eq(*test.queries[0].count, 21);
    ck_assert_int_eq(*test.queries[1].count, 21);
}
END_TEST

/* Tensor cores cannot take the last vector whole, so its query is scored another way. */
START_TEST(the_vectors_of_one_query_may_differ_in_range)
{
    struct search_case test = open_case(1, 5, 20);
    const struct search_options options[] = {{.vector_count = 2}, {.vector_count = 3}};
    const size_t dim = test.job.format.dim;
    test.job.options = options;
    test.job.query_count = 2;
    test.queries[1].vector = test.vectors + 2 * dim;
    test.vectors[4 * dim] = 0x1p-40F;
    test.whole = false;
    check_with_and_without_copy(&test, METRIC_DOT);
    test.vectors[3 * dim] = NAN;
    ck_assert_int_eq(search_case_run(&test, METRIC_DOT), 1);
}
END_TEST

/* The first query is gathered, and the second scanned. */
START_TEST(the_lowest_query_with_a_nan_is_named)
{
    struct search_case test = open_case(0, 2, 5);
    const struct where_program none = {.start = WHERE_FAIL};
    const struct search_options options[] = {{.vector_count = 1, .where = &none},
                                             {.vector_count = 1}};
    test.job.options = options;
    test.vectors[0] = test.vectors[test.job.format.dim] = NAN;
    ck_assert_int_eq(search_case_run(&test, METRIC_DOT), 0);
}
END_TEST

SUITE(search_options)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, any_options_go_together, 0, 30);
    tcase_add_loop_test(tests, a_crowd_of_equal_rows_is_cut_exactly, 0, 15);
    tcase_add_loop_test(tests, the_lowest_ids_of_a_crowd_stay, 0, 3);
    tcase_add_loop_test(tests, an_offset_that_dwarfs_the_rows_changes_no_result, 0, 8);
    tcase_add_loop_test(tests, k_may_be_more_than_a_block_sorts, 0, 4);
    tcase_add_loop_test(tests, a_limit_that_never_fills_k_takes_the_best_of_each_value, 0, 4);
    tcase_add_test(tests, the_vectors_of_one_query_may_differ_in_range);
    tcase_add_test(tests, the_lowest_query_with_a_nan_is_named);
}

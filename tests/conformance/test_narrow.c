/* The narrow copy: its bound holds for rows that sit on it, and it changes no answer. */
#include <string.h>

#include "common/base/cpu_level.h"
#include "kernels/narrow.h"
#include "protocol/limits.h"
#include "tests/support/kernels/search_case.h"

enum {
    LEVELS = CPU_AVX512 + 1,
    DIM = 64,
    ROWS = 192,
};

static enum cpu_level widest_level;
static struct narrow_counts counts;

static void note_level(void)
{
    widest_level = cpu_level();
}

static void restore_level(void)
{
    cpu_level_set(widest_level);
}

static bool is_gpu(void)
{
    return suite_backend()->is_gpu;
}

/* A GPU uses a copy only if it has all of the job's rows. */
static uint64_t rows_to_scan(const struct search_case *test, const struct narrow_copy *copy)
{
    if (copy->row_count == test->job.row_count)
        return copy->row_count;
    return is_gpu() ? 0 : copy->row_count - copy->row_count % NARROW_BLOCK_ROWS;
}

static void run_with(struct search_case *test, const struct narrow_copy *copy, enum metric metric)
{
    counts = (struct narrow_counts){0};
    test->job.narrow = copy;
    test->job.narrow_counts = &counts;
    ck_assert_int_eq(search_case_run(test, metric), -1);
}

static void expect_same_answers(struct search_case *test, const struct narrow_copy *copy,
                                enum metric metric)
{
    const size_t bytes = test->job.query_count * sizeof *test->queries;
    run_with(test, NULL, metric);
    const struct search_query *plain =
        memcpy(device_alloc(MEMORY_HOST, bytes), test->queries, bytes);
    run_with(test, copy, metric);
    ck_assert_uint_eq(counts.scanned, rows_to_scan(test, copy));
    for (uint32_t i = 0; i < test->job.query_count; i++) {
        const struct search_query *query = &test->queries[i];
        ck_assert_msg(
            *query->count == *plain[i].count &&
                !memcmp(query->numbers, plain[i].numbers, query->k * sizeof(int64_t)) &&
                !memcmp((void *)query->scores, (void *)plain[i].scores, query->k * sizeof(float)),
            "query %u differs: dim %u, %u bits, metric %d", i, copy->format.dim, copy->format.bits,
            metric);
    }
}

/* Some rows are skipped, filtered or all alike, and on the CPU the copy ends inside a block. */
START_TEST(answers_are_the_same_for_every_shape)
{
    static const uint32_t dims[] = {1, 3, 20, 100, 128, 150, 1025, 4100};
    static const uint32_t batches[] = {1, 3, 23};
    cpu_level_set(_i);
    for (uint32_t i = 0; i < sizeof dims / sizeof *dims; i++) {
        const uint32_t rows = dims[i] > 1000 ? 300 : 2001;
        struct search_case test = search_case_open((struct search_shape){
            (i + _i) % ROW_TYPE_COUNT, dims[i], rows, batches[(i + _i) % 3], 5, false});
        uint32_t *skip = search_case_skip(&test);
        uint64_t *tags = search_case_tags(&test);
        for (uint32_t row = 0; row < rows; row++) {
            bitmap_put(skip, row, row % 7 == 0);
            tags[row] = row % 3;
            if (row % 10 == 1 && i % 2)
                search_case_put(&test, row, test.vectors);
        }
        test.queries[0].filter.none = 1;
        for (uint32_t bits = 4; bits <= 8; bits *= 2) {
            struct narrow_copy copy = search_case_copy(&test, bits, 0.25F);
            copy.row_count -= is_gpu() ? 0 : UINT64_C(10) * bits;
            for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++)
                expect_same_answers(&test, &copy, metric);
        }
        device_release();
    }
}
END_TEST

/* Enough rows for a GPU to take a sample, and vectors for each of its kernels. */
START_TEST(most_rows_of_a_large_table_are_ruled_out)
{
    static const struct search_shape shapes[] = {
        {ROW_FLOAT16, 128, 150001, 1, 100, false}, {ROW_FLOAT16, 96, 70000, 30, 10, false},
        {ROW_BFLOAT16, 64, 70000, 64, 10, false},  {ROW_FLOAT32, 24, 70000, 1024, 3, false},
        {ROW_FLOAT16, 264, 70000, 150, 3, false},  {ROW_INT8, 128, 70000, 100, 10, false},
        {ROW_FLOAT32, 16, 400000, 2, 1000, false}, {ROW_FLOAT16, 16384, 200, 17, 2, false}};
    struct search_shape shape = shapes[_i];
    shape.rows = search_case_scale(shape.rows, shape.rows / 16);
    shape.queries = search_case_scale(shape.queries, (shape.queries + 15) / 16);
    shape.k = search_case_scale(shape.k, (shape.k + 15) / 16);
    struct search_case test = search_case_open(shape);
    for (uint32_t bits = 4; bits <= 8; bits *= 2) {
        struct narrow_copy copy = search_case_copy(&test, bits, 0);
        copy.rows_are_far = bits == 4;
        expect_same_answers(&test, &copy, (_i + bits / 8 * 2) % 3);
        if (shape.dim <= 128)
            ck_assert_uint_lt(counts.survivors, (uint64_t)shape.queries * shape.rows / 4);
    }
}
END_TEST

/* A table that is mostly unwritten. */
START_TEST(rows_of_zeros_are_ruled_out_of_a_search_by_cosine)
{
    struct search_case test =
        search_case_open((struct search_shape){ROW_FLOAT32, DIM, 4000, 1, 10, false});
    memset(test.rows, 0, (size_t)3000 * test.job.format.stride);
    const struct narrow_copy copy = search_case_copy(&test, 8, 0.25F);
    test.queries[0].threshold = 0.2F;
    expect_same_answers(&test, &copy, METRIC_COSINE);
    ck_assert_uint_lt(counts.survivors, 1000);
    test.queries[0].threshold = 0;
    test.queries[0].k = 4000;
    expect_same_answers(&test, &copy, METRIC_COSINE);
    ck_assert_int_gt(*test.queries[0].count, 3000);
}
END_TEST

/* As when rows have just been added. A third of all rows pass, and each of those is found. */
START_TEST(a_condition_holds_for_the_rows_past_the_copy)
{
    struct search_case test =
        search_case_open((struct search_shape){ROW_FLOAT32, DIM, ROWS, 1, ROWS, false});
    uint32_t codes[ROWS];
    for (uint32_t row = 0; row < ROWS; row++)
        codes[row] = row % 3 + 1;
    const struct where_test is_one = {
        .kind = WHERE_RANGE, .next = {WHERE_PASS, WHERE_FAIL}, .low = 1, .high = 1};
    const struct where_program program = {&is_one, 1, WHERE_FIRST_TEST, 1};
    test.job.columns = &(struct value_column){.type = ATTRIBUTE_STRING, .values = codes};
    test.column_count = 1;
    test.job.options = &(struct search_options){.vector_count = 1, .where = &program};
    struct narrow_copy copy = search_case_copy(&test, 8, 0);
    for (copy.row_count = 1; copy.row_count <= ROWS; copy.row_count++) {
        expect_same_answers(&test, &copy, METRIC_DOT);
        ck_assert_int_eq(*test.queries[0].count, ROWS / 3);
    }
}
END_TEST

/* All rows tie. Their ids fall, and differ in the upper half, in the lower, and in sign. */
START_TEST(a_group_keeps_its_lowest_ids_among_ties)
{
    struct search_case test =
        search_case_open((struct search_shape){ROW_FLOAT32, DIM, ROWS, 1, ROWS, false});
    uint32_t codes[ROWS];
    int64_t ids[ROWS];
    for (uint32_t row = 0; row < ROWS; row++) {
        codes[row] = row % 2 + 1;
        ids[row] = (ROWS / 2 - (int64_t)row) * (INT64_C(1) << 29) + row % 5;
    }
    memset(test.vectors, 0, DIM * sizeof *test.vectors);
    test.job.ids = ids;
    test.job.columns = &(struct value_column){.type = ATTRIBUTE_STRING, .values = codes};
    test.column_count = 1;
    test.job.options = &(struct search_options){.vector_count = 1, .group.limit = 51};
    const struct narrow_copy copy = search_case_copy(&test, 8, 0);
    expect_same_answers(&test, &copy, METRIC_DOT);
    ck_assert_int_eq(*test.queries[0].count, 102);
    for (int place = 0; place < 102; place++)
        ck_assert_int_eq(test.queries[0].numbers[place], ROWS - 1 - place);
}
END_TEST

/* With the final floor as the threshold, so that the count does not depend on the threads. */
START_TEST(few_rows_survive_even_under_a_common_offset)
{
    const float offset = _i ? 12 : 0;
    struct search_case test =
        search_case_open((struct search_shape){ROW_FLOAT32, DIM, 4000, 1, 10, false});
    for (size_t i = 0; i < (size_t)4000 * DIM; i++)
        ((float *)test.rows)[i] += offset;
    for (size_t i = 0; i < DIM; i++)
        test.vectors[i] += offset;
    for (uint32_t bits = 4; bits <= 8; bits *= 2) {
        const struct narrow_copy copy = search_case_copy(&test, bits, offset);
        for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
            test.queries[0].threshold = NAN;
            run_with(&test, NULL, metric);
            test.queries[0].threshold = test.queries[0].scores[9];
            expect_same_answers(&test, &copy, metric);
            ck_assert_uint_le(counts.survivors, bits == 4 ? 150 : 30);
        }
    }
}
END_TEST

/* Each value has its opposite beside it, so that the whole vector lies across the axis. */
static void mirror(float *values)
{
    for (size_t i = 0; i < DIM; i += 2)
        values[i + 1] = -values[i];
}

/* Cauchy and Schwarz are tight when what the row's codes lose points along the query, or what the
 * query's lose points along the row. The first two columns set the scales to 1. */
static void make_tight_pair(bool row_loses, uint32_t bits, float *row, float *query)
{
    const bool short_codes = bits == 8 && cpu_level() != CPU_AVX512 && !is_gpu();
    const float half = (float)(1 << (bits - 1));
    uint64_t seed = bits;
    for (size_t i = 2; i < DIM; i += 2) {
        const float sign = random_below(&seed, 2) ? 1 : -1;
        row[i] = row_loses ? (float)random_below(&seed, 5) - 2 + 0.49F * sign : (half - 1) * sign;
        query[i] = row_loses ? sign : 0.49F * sign;
    }
    row[0] = half - 0.5F;
    query[0] = row_loses ? 0 : short_codes ? 64.0F : 127.0F;
    mirror(row);
    mirror(query);
}

/* The score is the threshold, so the row is lost if its bound is any lower. It is ruled out if the
 * threshold is only a little higher, which shows that it does sit on the bound. A GPU sums the
 * bound from bfloat16 parts, and needs more slack. */
START_TEST(a_row_that_sits_on_its_bound_is_found)
{
    cpu_level_set(_i % LEVELS);
    const uint32_t bits = _i < LEVELS ? 4 : 8;
    for (int row_loses = 0; row_loses < 2; row_loses++) {
        struct search_case test =
            search_case_open((struct search_shape){ROW_FLOAT32, DIM, ROWS, 1, 1, false});
        const uint32_t place = 37 * (_i + 1) % ROWS;
        float row[DIM];
        make_tight_pair(row_loses, bits, row, test.vectors);
        search_case_put(&test, place, row);
        uint32_t *skip = memset(search_case_skip(&test), 0xff, ROWS / 8);
        bitmap_put(skip, place, false);
        const struct narrow_copy copy = search_case_copy(&test, bits, 0);
        double row_square = 0;
        double query_square = 0;
        for (size_t i = 0; i < DIM; i++) {
            row_square += row[i] * row[i];
            query_square += test.vectors[i] * test.vectors[i];
        }
        const double lost = 0.49 * (DIM - 2) * (row_loses ? 1 : fabsf(row[2]));
        const double gaps[] = {lost, lost / sqrt(row_square * query_square), -2 * lost};
        for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
            test.queries[0].threshold = NAN;
            run_with(&test, NULL, metric);
            test.queries[0].threshold = test.queries[0].scores[0];
            run_with(&test, &copy, metric);
            ck_assert_int_eq(test.queries[0].numbers[0], place);
            test.queries[0].threshold += (float)(gaps[metric] / (is_gpu() ? 3 : 4));
            run_with(&test, &copy, metric);
            ck_assert(!row_loses || counts.survivors == 0);
        }
    }
}
END_TEST

/* By the rules alone, from a host image of the copy. */
static float bound_of(const struct narrow_copy *copy, uint32_t row, const float *query,
                      enum metric metric)
{
    const struct narrow_format format = copy->format;
    const float slack = narrow_slack(format.dim / 4 + 8);
    const uint8_t *tile = copy->tiles + row / NARROW_TILE_ROWS * narrow_tile_bytes(format);
    const uint32_t lane = row % NARROW_TILE_ROWS;
    int8_t codes[LIMIT_DIM];
    const struct narrow_terms terms = narrow_query_terms(copy, query, metric, slack, 127, codes);
    int32_t product = 0;
    for (uint32_t i = 0; i < format.dim; i++) {
        const uint32_t byte = tile[(i * format.bits / 32 * NARROW_TILE_ROWS + lane) * 4 + i % 4];
        const uint32_t code = format.bits == 8 ? byte : byte >> (i & 4) & 15;
        product += ((int32_t)code - (1 << (format.bits - 1))) * codes[i];
    }
    const struct narrow_notes *notes =
        (const struct narrow_notes *)(tile + narrow_tile_bytes(format)) - 1;
    return narrow_bound(narrow_row_terms(notes, lane, format.unit, copy->centre, metric, slack),
                        terms, product);
}

/* Near the centre, where only rounding tells rows apart; of any size; along the axis; zero; at the
 * far side of the origin; and with one value that is huge or not finite. */
static void draw_hard_vector(uint32_t kind, uint32_t dim, float offset, uint64_t *seed,
                             float *values)
{
    static const float strangers[] = {1e15F, 3e38F, INFINITY, -INFINITY, 1e-44F};
    const float size =
        ldexpf(1, kind % 8 < 2 ? -(int)random_below(seed, 26) : (int)random_below(seed, 220) - 150);
    for (uint32_t i = 0; i < dim; i++) {
        const float noise = random_float(seed);
        const float choices[] = {offset + offset * size * noise,
                                 offset + size * noise,
                                 size * noise,
                                 size,
                                 0,
                                 noise - offset,
                                 offset + noise,
                                 noise};
        values[i] = choices[kind % 8];
    }
    if (kind % 16 == 15)
        values[random_below(seed, dim)] = strangers[kind / 16 % 5];
}

static void expect_bounds_hold(const struct search_case *test, struct narrow_copy copy,
                               enum metric metric)
{
    const uint32_t dim = copy.format.dim;
    copy.tiles = device_download(copy.tiles, narrow_bytes(copy.format, copy.row_count));
    copy.axis = device_download(copy.axis, dim * sizeof(double));
    for (const struct search_query *query = test->queries;
         query < test->queries + test->job.query_count; query++) {
        float vector[DIM];
        double square = 0;
        for (uint32_t i = 0; i < dim; i++)
            square += (double)query->vector[i] * query->vector[i];
        const double factor = metric == METRIC_COSINE && square > 0 ? 1 / sqrt(square) : 1;
        for (uint32_t i = 0; i < dim; i++)
            vector[i] = (float)(query->vector[i] * factor);
        for (int32_t i = 0; i < *query->count; i++) {
            const float score = metric == METRIC_L2 ? -query->scores[i] : query->scores[i];
            const float bound = bound_of(&copy, (uint32_t)query->numbers[i], vector, metric);
            if (!(score <= bound))
                ck_abort_msg("row %ld scores %a for query %td, above its bound %a (metric %d)",
                             (long)query->numbers[i], score, query - test->queries, bound, metric);
        }
    }
}

START_TEST(no_score_is_above_its_bound_whatever_the_values)
{
    static const float offsets[] = {0, 1, 3000, 1e-25F, 1e13F};
    const float offset = offsets[_i % 5];
    const uint32_t dim = _i < 5 ? DIM : 2;
    struct search_case test =
        search_case_open((struct search_shape){ROW_FLOAT32, dim, ROWS, 32, ROWS, false});
    for (uint32_t row = 0; row < ROWS; row++)
        draw_hard_vector(row, dim, offset, &test.seed, (float *)test.rows + (size_t)row * dim);
    ((float *)test.rows)[(size_t)100 * dim] = NAN;
    for (uint32_t query = 0; query < 32; query++)
        draw_hard_vector(query, dim, offset, &test.seed, test.vectors + (size_t)query * dim);
    for (uint32_t bits = 4; bits <= 8; bits *= 2) {
        const struct narrow_copy copy = search_case_copy(&test, bits, offset);
        for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
            for (uint32_t query = 0; query < 32; query++)
                test.queries[query].k = ROWS;
            run_with(&test, NULL, metric);
            expect_bounds_hold(&test, copy, metric);
            for (uint32_t query = 0; query < 32; query++)
                test.queries[query].k = 1 + query % 8;
            expect_same_answers(&test, &copy, metric);
        }
    }
}
END_TEST

START_TEST(four_bits_take_less_than_three_tenths_of_float16)
{
    for (uint32_t dim = 80; dim <= 1024; dim += 8)
        ck_assert_uint_le(narrow_bytes(narrow_format_of(4, dim), 6400), 6400 * dim * 2 * 3 / 10);
}
END_TEST

SUITE(narrow)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_checked_fixture(tests, note_level, restore_level);
    tcase_add_loop_test(tests, answers_are_the_same_for_every_shape, 0, LEVELS);
    tcase_add_loop_test(tests, most_rows_of_a_large_table_are_ruled_out, 0, 8);
    tcase_add_test(tests, rows_of_zeros_are_ruled_out_of_a_search_by_cosine);
    tcase_add_test(tests, a_condition_holds_for_the_rows_past_the_copy);
    tcase_add_test(tests, a_group_keeps_its_lowest_ids_among_ties);
    tcase_add_loop_test(tests, few_rows_survive_even_under_a_common_offset, 0, 2);
    tcase_add_loop_test(tests, a_row_that_sits_on_its_bound_is_found, 0, 2 * LEVELS);
    tcase_add_loop_test(tests, no_score_is_above_its_bound_whatever_the_values, 0, 10);
    tcase_add_test(tests, four_bits_take_less_than_three_tenths_of_float16);
}

/* A wrong topk request is refused by name, and the next one is served. */
#include <math.h>

#include "tests/support/engine/topk_model.h"

#define INTEGERS(...)                                                                              \
    vector_of(DTYPE_INT64, (const int64_t[]){__VA_ARGS__},                                         \
              sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define REFUSED(code, words, ...) refused(code, words, (struct topk_args){__VA_ARGS__})
#define TWO_QUERIES .queries = matrix_of(DTYPE_FLOAT32, values, 2, 3)

static const float values[] = {1, 2, 3, 4, 5, 6};
static struct topk_model model;
static enum memory_kind memory;

static void open_table(enum memory_kind inputs)
{
    memory = inputs;
    model = (struct topk_model){.dim = 3, .rows = 10};
    topk_model_open(&model, NULL);
}

static void refused(enum status_code code, const char *words, struct topk_args args)
{
    args.table.name = args.table.name ? args.table.name : model.name;
    fixture_refused(topk_request_in(memory, args), code, words);
    topk_model_search(&model, memory, (struct topk_args){.k = 2, TWO_QUERIES});
}

START_TEST(wrong_numbers_and_tables)
{
    const enum status_code bad = STATUS_BAD_REQUEST;
    open_table(MEMORY_HOST);
    REFUSED(bad, "k is 0", .k = 0, TWO_QUERIES);
    REFUSED(bad, "k is -9223372036854775808", .k = INT64_MIN, TWO_QUERIES);
    REFUSED(STATUS_TOO_LARGE, "k is 1048577", .k = (1 << 20) + 1, TWO_QUERIES);
    REFUSED(STATUS_TOO_LARGE, "k is 9223372036854775807", .k = INT64_MAX, TWO_QUERIES);
    REFUSED(bad, "threshold is NaN", .k = 1, TWO_QUERIES, .has_threshold = true, .threshold = NAN);
    REFUSED(STATUS_NOT_FOUND, "\"absent\"", .table.name = "absent", .k = 1, TWO_QUERIES);
    REFUSED(STATUS_CONFLICT, "if_generation is 1", .table.if_generation = given(1), .k = 1,
            TWO_QUERIES);
    fixture_refused(&(struct request){.kind = REQUEST_TOPK}, bad, "table is required");
}
END_TEST

START_TEST(wrong_queries)
{
    const enum status_code bad = STATUS_BAD_REQUEST;
    open_table(_i);
    fixture_create("wide", 4, 5, (struct table_options){0});
    REFUSED(bad, "queries or query_ids is required", .k = 1);
    REFUSED(bad, "exclude each other", .k = 1, TWO_QUERIES, .query_ids = INTEGERS(1));
    REFUSED(bad, "queries has dim 2, but table \"t\" has dim 3", .k = 1,
            .queries = matrix_of(DTYPE_FLOAT32, values, 3, 2));
    REFUSED(bad, "queries has dim 6", .k = 1, .queries = vector_of(DTYPE_FLOAT32, values, 6));
    REFUSED(bad, "query_ids is float32", .k = 1, .query_ids = vector_of(DTYPE_FLOAT32, values, 2));
    REFUSED(bad, "query_table goes only with query_ids", .k = 1, TWO_QUERIES, .query_table = "t");
    REFUSED(STATUS_NOT_FOUND, "query_table: there is no table \"absent\"", .k = 1,
            .query_ids = INTEGERS(1), .query_table = "absent");
    REFUSED(bad, "query_table: table \"wide\" has dim 5, but table \"t\" has dim 3", .k = 1,
            .query_ids = INTEGERS(1), .query_table = "wide");
}
END_TEST

START_TEST(a_nan_in_a_query)
{
    static const float spoilt[] = {1, 2, 3, 4, NAN, 6};
    open_table(_i);
    REFUSED(STATUS_BAD_REQUEST, "queries[1][1] is NaN", .k = 1,
            .queries = matrix_of(DTYPE_FLOAT32, spoilt, 2, 3));
    REFUSED(STATUS_BAD_REQUEST, "queries[0][2] is NaN", .k = 1,
            .queries = vector_of(DTYPE_FLOAT16, (const uint16_t[]){0, 0, 0x7e00}, 3),
            .candidates.ids = INTEGERS(1));
    topk_model_apply(&model, topk_model_update(&model, (uint64_t[]){7}, 1, spoilt + 3));
    REFUSED(STATUS_BAD_REQUEST, "query_ids[2] is 7, whose row has a NaN at position 1", .k = 1,
            .query_ids = INTEGERS(0, 99, 7));
    float *many = topk_model_draw(&model, 1500);
    many[1400 * 3 + 2] = NAN;
    REFUSED(STATUS_BAD_REQUEST, "queries[1400][2] is NaN", .k = 1,
            .queries = matrix_of(DTYPE_FLOAT32, many, 1500, 3));
}
END_TEST

START_TEST(wrong_lists)
{
    const enum status_code bad = STATUS_BAD_REQUEST;
    open_table(_i);
    REFUSED(bad, "exclude.ids is required", .k = 1, TWO_QUERIES, .exclude.offsets = INTEGERS(0));
    REFUSED(bad, "candidates.ids is float32", .k = 1, TWO_QUERIES,
            .candidates.ids = vector_of(DTYPE_FLOAT32, values, 2));
    REFUSED(bad, "exclude.offsets has 2 entries, but needs 3", .k = 1, TWO_QUERIES,
            .exclude = {INTEGERS(4, 5), INTEGERS(0, 1)});
    REFUSED(bad, "exclude.offsets[0] is 1", .k = 1, TWO_QUERIES,
            .exclude = {INTEGERS(4, 5), INTEGERS(1, 1, 2)});
    REFUSED(bad, "candidates.offsets[1] is -1", .k = 1, TWO_QUERIES,
            .candidates = {INTEGERS(4, 5), INTEGERS(0, -1, 2)});
    REFUSED(bad, "candidates.offsets[2] is 2", .k = 1, TWO_QUERIES,
            .candidates = {INTEGERS(4, 5), INTEGERS(0, INT64_MAX, 2)});
    REFUSED(bad, "exclude.offsets[2] is 3", .k = 1, TWO_QUERIES,
            .exclude = {INTEGERS(4, 5), INTEGERS(0, 1, 3)});
}
END_TEST

START_TEST(limits_hold)
{
    struct engine_config config = {.gpu_memory = FIXTURE_BUDGET, .limits = limits_default()};
    config.limits.ids = 10;
    config.limits.reply_bytes = UINT64_C(2) * (100 * 12 + 4);
    config.limits.message_bytes = 100;
    fixture_reopen(config);
    open_table(MEMORY_HOST);
    const struct tensor eleven = INTEGERS(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10);
    topk_model_search(&model, MEMORY_HOST, (struct topk_args){.k = 100, TWO_QUERIES});
    topk_model_search(&model, MEMORY_PINNED, (struct topk_args){.k = 101, TWO_QUERIES});
    REFUSED(STATUS_TOO_LARGE, "the limit is 2408", .k = 101, TWO_QUERIES);
    REFUSED(STATUS_TOO_LARGE, "11 queries", .k = 1, .query_ids = eleven);
    REFUSED(STATUS_TOO_LARGE, "exclude.ids has 11", .k = 1, TWO_QUERIES, .exclude.ids = eleven);
    REFUSED(STATUS_TOO_LARGE, "query_ids stands for 108 bytes", .k = 1,
            .query_ids = vector_of(DTYPE_INT64, eleven.data, 9));
}
END_TEST

START_TEST(out_must_hold_all_three_results)
{
    open_table(MEMORY_DEVICE);
    struct request *request =
        topk_request_in(memory, (struct topk_args){.table.name = "t", .k = 2, TWO_QUERIES});
    request->args.topk.out.bytes = 519;
    fixture_refused(request, STATUS_OUT_OF_BOUNDS, "out has 519 bytes");
    request->args.topk.out.bytes = 520;
    FIXTURE_OK(request);
    ck_assert_ptr_eq(request->result.topk.counts.data, (char *)request->args.topk.out.data + 512);
}
END_TEST

SUITE(topk_refusals)
{
    topk_add_fixtures(tests);
    tcase_add_test(tests, wrong_numbers_and_tables);
    tcase_add_loop_test(tests, wrong_queries, 0, MEMORY_DEVICE + 1);
    tcase_add_loop_test(tests, a_nan_in_a_query, 0, MEMORY_DEVICE + 1);
    tcase_add_loop_test(tests, wrong_lists, 0, MEMORY_DEVICE + 1);
    tcase_add_test(tests, limits_hold);
    tcase_add_test(tests, out_must_hold_all_three_results);
}

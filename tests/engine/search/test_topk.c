/* topk at the engine, on each kind of table: the inputs that searches tend to get wrong. */
#include <math.h>

#include "common/base/half.h"
#include "tests/support/engine/topk_model.h"

#define FLOATS(...) ((const float[]){__VA_ARGS__})

static struct tensor draw_queries(struct topk_model *model, uint64_t count)
{
    return matrix_of(DTYPE_FLOAT32, topk_model_draw(model, count), count, model->dim);
}

static struct tensor ids_of(const struct topk_model *model, uint64_t first, uint64_t count)
{
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = topk_model_id(model, first + i);
    return vector_of(DTYPE_INT64, ids, count);
}

/* Searches a table of one column, whose scores are its values. -1 stands for padding. */
static void expect_order(unsigned kind, const float *values, uint32_t rows, const int expected[3])
{
    struct topk_model model = {.dim = 1, .rows = rows, .kind = kind};
    topk_model_open(&model, values);
    const struct topk_result result = topk_model_search(
        &model, MEMORY_HOST,
        (struct topk_args){.k = 3, .queries = vector_of(DTYPE_FLOAT32, FLOATS(1), 1)});
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(topk_id_at(result, i),
                         expected[i] < 0 ? -1 : topk_model_id(&model, expected[i]));
    fixture_drop(model.name);
}

START_TEST(infinities_nans_ties_and_zeros)
{
    const bool falling = _i & TOPK_SPARSE; /* The model's ids fall as its rows rise. */
    expect_order(_i, FLOATS(0.5F, -INFINITY, -INFINITY, -INFINITY, -INFINITY), 5,
                 falling ? (int[]){0, 4, 3} : (int[]){0, 1, 2});
    expect_order(_i, FLOATS(0.5F, NAN, -NAN, NAN), 4, (int[]){0, -1, -1});
    expect_order(_i, FLOATS(3, 2, 3, 2, 1, 1), 6, falling ? (int[]){2, 0, 3} : (int[]){0, 2, 1});
    expect_order(_i, FLOATS(-0.0F, 0.0F, -1), 3, falling ? (int[]){1, 0, 2} : (int[]){0, 1, 2});
}
END_TEST

START_TEST(awkward_dims_at_every_row_type)
{
    static const uint32_t dims[] = {1, 3, 100, 1025, 4100};
    for (unsigned i = 0; i < sizeof dims / sizeof *dims; i++) {
        struct topk_model model = {
            .type = _i, .dim = dims[i], .rows = 150, .kind = (i + _i) % TOPK_KINDS};
        topk_model_open(&model, NULL);
        for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++)
            topk_model_search(
                &model, (metric + i) % 3,
                (struct topk_args){.k = 7, .metric = metric, .queries = draw_queries(&model, 3)});
        fixture_drop(model.name);
    }
}
END_TEST

START_TEST(large_k_and_k_above_the_row_count)
{
    struct topk_model model = {.dim = 4, .rows = suite_is_small() ? 3000 : 60000, .kind = _i};
    topk_model_open(&model, NULL);
    struct topk_args args = {.k = 50000, .queries = draw_queries(&model, 2)};
    topk_model_search(&model, MEMORY_DEVICE, args);
    args.k = model.rows + 1;
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 1), model.rows);
}
END_TEST

/* Three queries of the largest k are more than one group holds. */
START_TEST(the_largest_k)
{
    struct topk_model model = {.dim = 4, .rows = 500, .kind = _i ? TOPK_SPARSE : 0};
    topk_model_open(&model, NULL);
    const struct topk_args args = {.k = (int64_t)limits_default().k,
                                   .queries = draw_queries(&model, 3)};
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 2), model.rows);
}
END_TEST

START_TEST(l2_from_a_row_to_itself_with_large_norms)
{
    struct topk_model model = {.dim = 64, .rows = 9000, .kind = _i};
    float *values = topk_model_draw(&model, model.rows);
    for (uint64_t i = 0; i < (uint64_t)model.rows * model.dim; i++)
        values[i] += 1e5F;
    topk_model_open(&model, values);
    const struct topk_args args = {
        .k = 3, .metric = METRIC_L2, .query_ids = ids_of(&model, 8000, 5)};
    const struct topk_result result = topk_model_search(&model, MEMORY_HOST, args);
    for (uint64_t i = 0; i < 5; i++) {
        ck_assert_int_eq(topk_id_at(result, 3 * i), topk_model_id(&model, 8000 + i));
        ck_assert(tensor_real(&result.scores, 3 * i) == 0);
    }
}
END_TEST

START_TEST(every_row_but_two_is_excluded)
{
    struct topk_model model = {.type = ROW_FLOAT16, .dim = 8, .rows = 10000, .kind = _i};
    topk_model_open(&model, NULL);
    const struct topk_args args = {
        .k = 5, .queries = draw_queries(&model, 1), .exclude.ids = ids_of(&model, 1, 9998)};
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_DEVICE, args), 0), 2);
}
END_TEST

START_TEST(writes_show_in_the_next_search)
{
    struct topk_model model = {.dim = 2, .rows = 4, .kind = _i};
    topk_model_open(&model, FLOATS(1, 0, 9, 0, 3, 0, 2, 0));
    const struct topk_args args = {.k = 4, .queries = vector_of(DTYPE_FLOAT32, FLOATS(1, 0), 2)};
    topk_model_apply(&model, topk_model_delete(&model, (uint64_t[]){1}, 1));
    struct topk_result result = topk_model_search(&model, MEMORY_HOST, args);
    ck_assert(topk_id_at(result, 0) == topk_model_id(&model, 2) && topk_count_at(result, 0) == 3);
    topk_model_apply(&model, topk_model_update(&model, (uint64_t[]){3, 1}, 2, FLOATS(7, 0, 5, 0)));
    result = topk_model_search(&model, MEMORY_HOST, args);
    ck_assert(topk_id_at(result, 0) == topk_model_id(&model, 3) && topk_count_at(result, 0) == 4);
}
END_TEST

START_TEST(extreme_sparse_ids_are_ordinary)
{
    static const int64_t ids[] = {-2, 0, INT64_MAX, INT64_MIN};
    fixture_create("t", 0, 1, (struct table_options){.cache_rows = {_i, 4}});
    fixture_set("t", ids, 4, FLOATS(4, 3, 2, 1), 1);
    for (uint64_t excluded = 0; excluded < 4; excluded++) {
        struct request *request = topk_request_in(
            MEMORY_HOST,
            (struct topk_args){.table.name = "t",
                               .k = 3,
                               .query_ids = vector_of(DTYPE_UINT64, ids + excluded, 1),
                               .exclude.ids = vector_of(DTYPE_INT64, ids + excluded, 1),
                               .candidates.ids = vector_of(DTYPE_UINT64, ids, 4)});
        FIXTURE_OK(request);
        for (uint64_t i = 0; i < 3; i++)
            ck_assert_int_eq(topk_id_at(request->result.topk, i), ids[i + (i >= excluded)]);
    }
}
END_TEST

START_TEST(query_ids_without_a_row_find_nothing)
{
    struct topk_model model = {.type = ROW_INT8, .dim = 9, .rows = 40, .kind = _i};
    topk_model_open(&model, NULL);
    const int64_t ids[] = {-1, topk_model_id(&model, 5), 40, topk_model_id(&model, 6), -77};
    topk_model_apply(&model, topk_model_delete(&model, (uint64_t[]){6}, 1));
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
        const struct topk_args args = {.k = 2,
                                       .metric = metric,
                                       .query_table = metric == METRIC_DOT ? model.name : NULL,
                                       .query_ids = vector_of(DTYPE_INT64, ids, 5)};
        const struct topk_result result = topk_model_search(&model, (int)metric, args);
        for (int i = 0; i < 5; i++)
            ck_assert_int_eq(topk_count_at(result, i), i == 1 ? 2 : 0);
    }
}
END_TEST

START_TEST(query_ids_may_be_rows_of_another_table)
{
    struct topk_model items = {.type = ROW_BFLOAT16, .dim = 20, .rows = 300};
    struct topk_model users = {.name = "users", .dim = 20, .rows = 9, .kind = _i, .seed = 5};
    const float *values = topk_model_draw(&users, users.rows);
    topk_model_open(&items, NULL);
    topk_model_open(&users, values);
    struct topk_args args = {.table.name = items.name,
                             .k = 4,
                             .query_table = "users",
                             .query_ids = ids_of(&users, 0, 9)};
    struct request *request = topk_request_in(MEMORY_DEVICE, args);
    fixture_run(request);
    const struct topk_result result = topk_result_of(request);
    args = (struct topk_args){.k = 4, .queries = matrix_of(DTYPE_FLOAT32, values, 9, 20)};
    topk_model_check(&items, &args, &result);
}
END_TEST

START_TEST(queries_of_every_dtype_in_every_memory)
{
    enum {
        DIM = 5,
        VALUES = 3 * DIM,
    };
    struct topk_model model = {.dim = DIM, .rows = 100, .whole = true};
    topk_model_open(&model, NULL);
    const float *floats = topk_model_draw(&model, 3);
    uint16_t halves[VALUES];
    uint16_t brains[VALUES];
    double doubles[VALUES];
    int32_t integers[VALUES];
    for (int i = 0; i < VALUES; i++) {
        halves[i] = float16_narrow(floats[i]);
        brains[i] = bfloat16_narrow(floats[i]);
        doubles[i] = floats[i];
        integers[i] = (int32_t)floats[i];
    }
    const void *data[] = {floats, halves, brains, doubles, integers};
    for (enum dtype dtype = DTYPE_FLOAT32; dtype <= DTYPE_INT32; dtype++)
        topk_model_search(
            &model, _i,
            (struct topk_args){.k = 6, .queries = matrix_of(dtype, data[dtype], 3, DIM)});
}
END_TEST

START_TEST(no_queries_no_rows_and_no_candidates)
{
    struct topk_model model = {.dim = 3, .rows = _i & TOPK_SPARSE ? 0 : 5, .kind = _i};
    topk_model_open(&model, NULL);
    struct topk_args args = {.k = 2, .queries = draw_queries(&model, 0)};
    topk_model_search(&model, MEMORY_HOST, args);
    args.queries = draw_queries(&model, 2);
    topk_model_search(&model, MEMORY_DEVICE, args);
    args.candidates.ids = ids_of(&model, 0, 0);
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 1), 0);
}
END_TEST

START_TEST(a_table_without_tags_has_all_zero)
{
    struct topk_model model = {.dim = 2, .rows = 6};
    topk_model_init(&model);
    fixture_create(model.name, model.rows, model.dim,
                   (struct table_options){.cache_rows = {_i, 4}});
    model.version = fixture_table(model.name).version;
    struct topk_args args = {.k = 9, .queries = draw_queries(&model, 1), .filter.none = 1};
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 0), 6);
    args.filter = (struct tag_filter){.any = 1};
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 0), 0);
}
END_TEST

/* In a sparse table the new row takes the deleted one's place. */
START_TEST(a_new_row_has_no_tags_and_an_int32_mask_has_32)
{
    struct topk_model model = {.dim = 2, .rows = 6, .kind = (unsigned)_i};
    topk_model_open(&model, NULL);
    topk_model_apply(&model, topk_model_delete(&model, topk_model_rows(3, 1, 1), 1));
    struct request *write = topk_model_update(&model, topk_model_rows(3, 1, 1), 1, NULL);
    write->args.write.tags = (struct tensor){0};
    model.tags[3] = 0;
    topk_model_apply(&model, write);
    struct topk_args args = {.k = 9, .queries = draw_queries(&model, 1), .filter.none = UINT64_MAX};
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 0), 1);

    write->args.write.tags = vector_of(DTYPE_INT32, &(const int32_t){-1}, 1);
    model.tags[3] = UINT32_MAX;
    topk_model_apply(&model, write);
    args.filter = (struct tag_filter){.all = UINT32_MAX, .none = ~(uint64_t)UINT32_MAX};
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 0), 1);
}
END_TEST

START_TEST(a_threshold_is_rounded_to_float32)
{
    struct topk_model model = {.dim = 1, .rows = 3};
    topk_model_open(&model, FLOATS(0.7F, 0.69F, 0.8F));
    const struct topk_args args = {.k = 3,
                                   .queries = vector_of(DTYPE_FLOAT32, FLOATS(1), 1),
                                   .has_threshold = true,
                                   .threshold = 0.7};
    ck_assert_int_eq(topk_count_at(topk_model_search(&model, MEMORY_HOST, args), 0), 2);
}
END_TEST

START_TEST(a_search_leaves_the_cache_alone)
{
    struct topk_model model = {.dim = 16, .rows = 5000, .kind = TOPK_CACHED | _i * TOPK_SPARSE};
    topk_model_open(&model, NULL);
    const struct feature_args feature = {.table.name = model.name, .ids = ids_of(&model, 100, 8)};
    struct request warm = {
        .kind = REQUEST_PREFETCH,
        .args.lookup = {.features = &feature, .feature_count = 1, .unlocked = true}};
    FIXTURE_OK(&warm);
    ck_assert_uint_eq(warm.result.prefetch.fetched, 8);
    const struct table_info before = fixture_table(model.name);
    topk_model_search(&model, MEMORY_HOST,
                      (struct topk_args){.k = 200, .query_ids = ids_of(&model, 0, 70)});
    const struct table_info after = fixture_table(model.name);
    ck_assert_mem_eq(before.counters, after.counters, sizeof after.counters);
    FIXTURE_OK(&warm);
    ck_assert_uint_eq(warm.result.prefetch.fetched, 0);
}
END_TEST

SUITE(topk)
{
    topk_add_fixtures(tests);
    tcase_add_loop_test(tests, infinities_nans_ties_and_zeros, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, awkward_dims_at_every_row_type, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, large_k_and_k_above_the_row_count, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, the_largest_k, 0, suite_is_small() ? 0 : 2);
    tcase_add_loop_test(tests, l2_from_a_row_to_itself_with_large_norms, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, every_row_but_two_is_excluded, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, writes_show_in_the_next_search, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, extreme_sparse_ids_are_ordinary, 0, 2);
    tcase_add_loop_test(tests, query_ids_without_a_row_find_nothing, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, query_ids_may_be_rows_of_another_table, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, queries_of_every_dtype_in_every_memory, 0, MEMORY_DEVICE + 1);
    tcase_add_loop_test(tests, no_queries_no_rows_and_no_candidates, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, a_table_without_tags_has_all_zero, 0, 2);
    tcase_add_loop_test(tests, a_new_row_has_no_tags_and_an_int32_mask_has_32, 0, TOPK_KINDS);
    tcase_add_test(tests, a_threshold_is_rounded_to_float32);
    tcase_add_loop_test(tests, a_search_leaves_the_cache_alone, 0, 2);
}

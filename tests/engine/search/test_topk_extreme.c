/* Any finite query ranks right, also where float32 cannot hold the scores or tell them apart. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "daemon/engine/pace.h"
#include "tests/support/engine/topk_spy.h"
#include "tests/support/kernels/search_reference.h"

enum {
    DIM = 8,
    ROWS = 600,
    K = 12,
};

static const float magnitudes[] = {1e5F, 1e-9F, 1e12F, 1e20F, 1e30F, 1e-30F, FLT_MAX, 1e-43F, 1};

enum {
    MAGNITUDES = sizeof magnitudes / sizeof *magnitudes,
};

struct judged {
    double ordered_score; /* orders the rows */
    double score;
    uint32_t row;
};

static int better_first(const void *left, const void *right)
{
    const struct judged *a = left;
    const struct judged *b = right;
    return a->ordered_score != b->ordered_score
               ? (a->ordered_score < b->ordered_score) - (a->ordered_score > b->ordered_score)
               : (a->row > b->row) - (a->row < b->row);
}

static struct judged judge(const struct topk_model *model, enum metric metric, const float *query,
                           uint32_t row)
{
    float values[DIM];
    double product = 0;
    double query_square = 0;
    double row_square = 0;
    row_decode(model->format, model->stored + (size_t)row * model->format.stride, values);
    for (int i = 0; i < DIM; i++) {
        const double element = search_reference_round(model->type, query[i]);
        product += element * values[i];
        query_square += element * element;
        row_square += (double)values[i] * values[i];
    }
    if (metric == METRIC_L2)
        return (struct judged){2 * product - row_square, query_square - 2 * product + row_square,
                               row};
    const double score = metric == METRIC_DOT ? product : product / sqrt(query_square * row_square);
    return (struct judged){score, score, row};
}

static bool is_listed(const struct topk_model *model, const struct tensor *ids, uint32_t row)
{
    for (uint64_t i = 0; i < tensor_count(ids); i++)
        if (tensor_integer(ids, i) == topk_model_id(model, row))
            return true;
    return false;
}

static bool qualifies(const struct topk_model *model, const struct topk_args *args,
                      struct judged judged)
{
    const double sign = args->metric == METRIC_L2 ? -1 : 1;
    return !bitmap_get(model->absent, judged.row) &&
           tag_filter_passes(args->filter, model->tags[judged.row]) &&
           !is_listed(model, &args->exclude.ids, judged.row) &&
           (!tensor_given(&args->candidates.ids) ||
            is_listed(model, &args->candidates.ids, judged.row)) &&
           (!args->has_threshold || sign * judged.score >= sign * args->threshold);
}

/* The ids must be those of a sort in float64: random rows lie too far apart for rounding to tell.
 */
static void expect_order(const struct topk_model *model, const struct topk_args *args,
                         const float *vectors, struct topk_result result)
{
    for (uint64_t query = 0; query < result.counts.shape[0]; query++) {
        struct judged rows[ROWS];
        uint32_t count = 0;
        for (uint32_t row = 0; row < ROWS; row++) {
            rows[count] = judge(model, args->metric, vectors + query * DIM, row);
            count += qualifies(model, args, rows[count]);
        }
        qsort(rows, count, sizeof *rows, better_first);
        ck_assert_int_eq(topk_count_at(result, query), min_u64(count, K));
        for (uint32_t place = 0; place < K; place++) {
            const double score = tensor_real(&result.scores, query * K + place);
            const float right = place < count ? (float)rows[place].score : (float)score;
            const int64_t id = place < count ? topk_model_id(model, rows[place].row) : -1;
            if (topk_id_at(result, query * K + place) != id ||
                !(score == right || fabs(score - right) <= 1e-4 * fabsf(right)))
                ck_abort_msg("metric %d, query %d, place %u: id %ld (%g), not %ld (%g)",
                             args->metric, (int)query, place,
                             (long)topk_id_at(result, query * K + place), score, (long)id, right);
        }
    }
}

static struct topk_args extreme_args(struct topk_model *model)
{
    float *vectors = topk_model_draw(model, MAGNITUDES);
    for (int i = 0; i < MAGNITUDES * DIM; i++)
        vectors[i] *= magnitudes[i / DIM];
    return (struct topk_args){.table.name = model->name,
                              .k = K,
                              .queries = matrix_of(DTYPE_FLOAT32, vectors, MAGNITUDES, DIM)};
}

static void check_metrics(const struct topk_model *model, enum memory_kind memory,
                          struct topk_args args, const float *vectors)
{
    for (args.metric = METRIC_DOT; args.metric <= METRIC_L2; args.metric++) {
        struct request *request = topk_request_in(memory, args);
        fixture_run(request);
        expect_order(model, &args, vectors, topk_result_of(request));
    }
}

START_TEST(every_magnitude_on_every_table)
{
    struct topk_model model = {
        .type = _i / TOPK_KINDS, .dim = DIM, .rows = ROWS, .kind = _i % TOPK_KINDS, .seed = _i};
    topk_model_open(&model, NULL);
    topk_model_apply(&model, topk_model_delete(&model, topk_model_rows(0, 7, 80), 80));
    const struct topk_args args = extreme_args(&model);
    check_metrics(&model, _i % 3, args, args.queries.data);
}
END_TEST

/* The others lie between the places at which the rows' norms are first sampled. */
START_TEST(a_table_whose_rows_are_mostly_zero)
{
    struct topk_model model = {.type = ROW_FLOAT32, .dim = DIM, .rows = ROWS};
    topk_model_open(&model, fixture_alloc(ROWS, DIM * sizeof(float)));
    topk_model_apply(&model, topk_model_update(&model, topk_model_rows(1, 1, 16), 16, NULL));
    struct topk_args args = extreme_args(&model);
    args.metric = METRIC_L2;
    struct request *request = topk_request_in(MEMORY_HOST, args);
    fixture_run(request);
    expect_order(&model, &args, args.queries.data, topk_result_of(request));
}
END_TEST

static struct tensor ids_of(const struct topk_model *model, uint64_t step, uint64_t count)
{
    int64_t *ids = fixture_alloc(count + 1, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = topk_model_id(model, i * step % ROWS);
    ids[count] = -5;
    return vector_of(DTYPE_INT64, ids, count + 1);
}

/* Those that are left lie between the places at which the rows' norms are sampled. */
START_TEST(a_table_whose_rows_are_mostly_deleted)
{
    struct topk_model model = {.type = ROW_FLOAT32, .dim = DIM, .rows = ROWS, .kind = _i};
    topk_model_open(&model, NULL);
    topk_model_apply(&model, topk_model_delete(&model, topk_model_rows(0, 1, 585), 585));
    const struct topk_args args = extreme_args(&model);
    check_metrics(&model, MEMORY_HOST, args, args.queries.data);
}
END_TEST

START_TEST(lists_filters_and_thresholds_hold)
{
    struct topk_model model = {.type = ROW_FLOAT16, .dim = DIM, .rows = ROWS, .kind = _i};
    topk_model_open(&model, NULL);
    struct topk_args args = extreme_args(&model);
    args.filter.any = 3;
    args.exclude.ids = ids_of(&model, 3, 250);
    check_metrics(&model, _i % 3, args, args.queries.data);
    args.candidates.ids = ids_of(&model, 10, 100);
    check_metrics(&model, (_i + 1) % 3, args, args.queries.data);
    args.has_threshold = true;
    args.threshold = 1e30;
    check_metrics(&model, MEMORY_HOST, args, args.queries.data);
}
END_TEST

START_TEST(queries_from_a_table_of_a_wider_type)
{
    struct topk_model model = {.type = ROW_FLOAT16, .dim = DIM, .rows = ROWS, .kind = _i};
    struct topk_model users = {.name = "users", .dim = DIM, .rows = MAGNITUDES};
    topk_model_open(&model, NULL);
    const float *vectors = extreme_args(&model).queries.data;
    topk_model_open(&users, vectors);
    const struct topk_args args = {
        .table = {"t"},
        .k = K,
        .query_table = "users",
        .query_ids = vector_of(DTYPE_INT64, topk_model_rows(0, 1, MAGNITUDES), MAGNITUDES)};
    check_metrics(&model, MEMORY_HOST, args, vectors);
}
END_TEST

/* Distances among these rows leave float32's range at either end. */
START_TEST(rows_as_extreme_as_their_queries)
{
    struct topk_model model = {
        .type = _i % 2 ? ROW_BFLOAT16 : ROW_FLOAT32, .dim = DIM, .rows = ROWS};
    float *values = topk_model_draw(&model, ROWS);
    for (int i = 0; i < ROWS * DIM; i++)
        values[i] *= _i / 2 ? 1e30F : 1e-30F;
    topk_model_open(&model, values);
    float vector[DIM];
    row_decode(model.format, model.stored + (size_t)77 * model.format.stride, vector);
    const struct topk_args args = {
        .table = {"t"}, .k = K, .query_ids = vector_of(DTYPE_INT64, (int64_t[]){77}, 1)};
    check_metrics(&model, MEMORY_HOST, args, vector);
}
END_TEST

START_TEST(the_small_element_of_a_mixed_query_decides)
{
    static const float queries[][2] = {{1e5F, 1e-9F}, {1e30F, 1e-30F}, {FLT_MAX, 1e-45F}};
    struct topk_model model = {.type = _i, .dim = 2, .rows = 3};
    topk_model_open(&model, (float[]){0, 0.125F, 0, 0.375F, 0, 0.25F});
    struct request *request = topk_request_in(
        MEMORY_HOST, (struct topk_args){.table = {"t"},
                                        .k = 3,
                                        .queries = matrix_of(DTYPE_FLOAT32, queries, 3, 2)});
    FIXTURE_OK(request);
    for (uint64_t place = 0; place < 9; place++)
        ck_assert_int_eq(topk_id_at(request->result.topk, place), (place + 1) % 3);
}
END_TEST

/* The writes come after the scan's first step, while a short search holds the lane. */
START_TEST(such_a_query_keeps_its_version_too)
{
    struct topk_model model = {.dim = DIM, .rows = ROWS, .kind = _i};
    struct topk_model tiny = {.name = "tiny", .dim = DIM, .rows = 1};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    topk_model_open(&tiny, NULL);
    const struct topk_model pinned = topk_model_copy(&model);
    const struct topk_args args = extreme_args(&model);
    const struct pace pace = pace_of(suite_backend());
    pace_set_longest_step(MAGNITUDES * K * pace.place + 200.0 * 32 * pace.free_queries);
    struct request *search = topk_request_in(MEMORY_HOST, args);
    struct request *small = topk_request_in(
        MEMORY_HOST, (struct topk_args){.table = {"tiny"},
                                        .k = 1,
                                        .queries = vector_of(DTYPE_FLOAT32, tiny.stored, DIM)});
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    fixture_submit(small);
    do /* Settling ties takes a step several jobs. */
        spy_pass_job();
    while (spy_await_job(small) && spy_held_rows() != tiny.rows);
    ck_assert(!fixture_place(small) && !fixture_place(search));
    topk_model_apply(&model, topk_model_delete(&model, topk_model_rows(0, 3, 200), 200));
    topk_model_apply(&model, topk_model_update(&model, topk_model_rows(0, 2, 300), 300, NULL));
    spy_release();
    spy_await(small);
    spy_await(search);
    expect_order(&pinned, &args, args.queries.data, topk_result_of(search));
}
END_TEST

SUITE(topk_extreme)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, every_magnitude_on_every_table, 0, ROW_TYPE_COUNT * TOPK_KINDS);
    tcase_add_loop_test(tests, a_table_whose_rows_are_mostly_deleted, 0, TOPK_KINDS);
    tcase_add_test(tests, a_table_whose_rows_are_mostly_zero);
    tcase_add_loop_test(tests, lists_filters_and_thresholds_hold, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, queries_from_a_table_of_a_wider_type, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, rows_as_extreme_as_their_queries, 0, 4);
    tcase_add_loop_test(tests, the_small_element_of_a_mixed_query_decides, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, such_a_query_keeps_its_version_too, 0, TOPK_KINDS);
}

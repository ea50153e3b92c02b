/* Ties go to the lower id, wherever the rows lie. */
#include <string.h>

#include "daemon/engine/pace.h"
#include "tests/support/engine/topk_spy.h"

enum {
    DIM = 4,
    ROWS = 30000,
};

static const float favourite[DIM] = {9, 9, 9, 9};

/* Small whole numbers tie everywhere. Every `step`-th row of [first, end) is the favourite. */
static struct topk_model opened(int cached, uint32_t first, uint32_t end, uint32_t step)
{
    struct topk_model model = {.dim = DIM,
                               .rows = ROWS,
                               .kind = TOPK_SPARSE | (cached ? TOPK_CACHED : 0),
                               .whole = true,
                               .seed = 7};
    float *values = topk_model_draw(&model, ROWS);
    for (uint64_t row = first; row < end; row += step)
        memcpy(values + row * DIM, favourite, sizeof favourite);
    spy_open_engine(0);
    topk_model_open(&model, values);
    return model;
}

/* The favourite, zeros, and random ones. */
static struct topk_args args_for(struct topk_model *model, enum metric metric, int64_t k)
{
    float *queries = topk_model_draw(model, 4);
    memcpy(queries, favourite, sizeof favourite);
    memset(queries + DIM, 0, sizeof favourite);
    return (struct topk_args){
        .k = k, .metric = metric, .queries = matrix_of(DTYPE_FLOAT32, queries, 4, DIM)};
}

/* The model's ids fall as its rows rise, so the order of the rows is the wrong one. */
START_TEST(runs_of_every_length_are_cut_by_id)
{
    static const uint32_t runs[][3] = {
        {0, ROWS, 10}, {0, 9000, 1}, {5, ROWS, 300}, {ROWS - 9000, ROWS, 1}};
    const uint32_t *run = runs[_i];
    struct topk_model model = opened(_i % 2, run[0], run[1], run[2]);
    topk_model_apply(&model, topk_model_delete(&model, topk_model_rows(0, 70, 400), 400));
    topk_model_search(&model, MEMORY_HOST, args_for(&model, METRIC_DOT, 1));
    topk_model_search(&model, MEMORY_DEVICE, args_for(&model, METRIC_L2, 1500));
    pace_set_longest_step(suite_backend()->is_gpu ? 0x1p26 : 0x1p22);
    struct topk_args filtered = args_for(&model, METRIC_L2, 40);
    filtered.filter.all = 1;
    topk_model_search(&model, MEMORY_HOST, filtered);
}
END_TEST

START_TEST(candidates_and_exclusions_are_cut_by_id)
{
    struct topk_model model = opened(_i, 0, ROWS, 2);
    int64_t *ids = fixture_alloc(ROWS / 3, sizeof *ids);
    for (uint64_t i = 0; i < ROWS / 3; i++)
        ids[i] = topk_model_id(&model, 3 * i);
    struct topk_args args = args_for(&model, METRIC_DOT, 10);
    args.exclude.ids = vector_of(DTYPE_INT64, ids + ROWS / 3 - 50, 50);
    topk_model_search(&model, MEMORY_HOST, args);
    args.candidates.ids = vector_of(DTYPE_INT64, ids, ROWS / 3);
    topk_model_search(&model, MEMORY_HOST, args);
}
END_TEST

/* The second query is ranked in float64. */
START_TEST(ids_count_as_signed_at_both_ends)
{
    int64_t ids[60] = {INT64_MAX, 0, -2, INT64_MIN};
    float values[60 * DIM];
    for (int i = 0; i < 60; i++) {
        ids[i] = i < 4 ? ids[i] : 100 - i;
        memcpy(values + (size_t)i * DIM, favourite, sizeof favourite);
    }
    spy_open_engine(0);
    fixture_create("t", 0, DIM, (struct table_options){0});
    fixture_set("t", ids, 60, values, DIM);
    float queries[2 * DIM] = {1, 0, 0, 0, 1e20F};
    for (int64_t k = 4; k <= 60; k += 56) {
        struct request *search = topk_request_in(
            MEMORY_HOST, (struct topk_args){.table = {"t"},
                                            .k = k,
                                            .queries = matrix_of(DTYPE_FLOAT32, queries, 2, DIM)});
        FIXTURE_OK(search);
        const int64_t lowest[] = {INT64_MIN, -2, 0, 41};
        for (uint64_t i = 0; i < 8; i++)
            ck_assert_int_eq(topk_id_at(search->result.topk, i / 4 * (uint64_t)k + i % 4),
                             lowest[i % 4]);
        ck_assert_int_eq(topk_id_at(search->result.topk, (uint64_t)k - 1), k == 4 ? 41 : INT64_MAX);
    }
}
END_TEST

static uint64_t jobs_for(struct topk_model *model, int64_t k)
{
    const struct topk_args args = {.k = k, .queries = matrix_of(DTYPE_FLOAT32, favourite, 1, DIM)};
    topk_model_search(model, MEMORY_HOST, args);
    return spy_read().jobs;
}

/* From a few copies of one row, which are the commonest, to a table of nothing else. A GPU has no
 * ids until a tie needs them. */
START_TEST(only_the_first_tie_at_a_cut_may_cost_another_search)
{
    static const uint32_t steps[] = {600, 100, 20, 3, 1};
    struct topk_model model = opened(false, steps[_i] / 2, ROWS, steps[_i]);
    ck_assert_uint_eq(jobs_for(&model, ROWS / steps[_i]), 1);
    ck_assert_uint_eq(jobs_for(&model, 20), suite_backend()->shares_host_memory ? 1 : 2);
    ck_assert_uint_eq(jobs_for(&model, 20), 1);
}
END_TEST

/* Deleted rows come back under other ids, in the places of others. */
START_TEST(a_search_beside_writes_breaks_ties_by_the_ids_of_its_version)
{
    struct topk_model model = opened(_i, 0, ROWS, 10);
    const struct topk_model pinned = topk_model_copy(&model);
    struct topk_args args = args_for(&model, METRIC_DOT, 50);
    args.table.name = "t";
    args.filter.none = 1;
    struct request *search = topk_request_in(MEMORY_HOST, args);
    struct request *writes[] = {
        topk_model_update(&model, topk_model_rows(ROWS - 200, 20, 10), 10, NULL),
        topk_model_delete(&model, topk_model_rows(ROWS - 500, 1, 200), 200),
        topk_model_update(&model, topk_model_rows(ROWS - 500, 1, 200), 200, NULL)};
    pace_set_longest_step(suite_backend()->is_gpu ? 0x1p24 : 0x1p20);
    spy_hold();
    fixture_submit(search);
    for (size_t i = 0; i < sizeof writes / sizeof writes[0]; i++) {
        ck_assert(spy_await_job(search));
        fixture_submit(writes[i]);
        while (spy_await_writer(writes[i])) {
            spy_pass_job();
            ck_assert(spy_await_job(search));
        }
        ASSERT_OK(fixture_await(writes[i]), &writes[i]->status);
    }
    spy_release();
    spy_await(search);
    topk_model_check(&pinned, &args, &search->result.topk);
}
END_TEST

SUITE(topk_ties)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, runs_of_every_length_are_cut_by_id, 0, 4);
    tcase_add_loop_test(tests, candidates_and_exclusions_are_cut_by_id, 0, 2);
    tcase_add_test(tests, ids_count_as_signed_at_both_ends);
    tcase_add_loop_test(tests, only_the_first_tie_at_a_cut_may_cost_another_search, 0, 5);
    tcase_add_loop_test(tests, a_search_beside_writes_breaks_ties_by_the_ids_of_its_version, 0, 2);
}

/* where, boost, group and query_offsets, drawn at random with all other arguments. */
#include "common/base/cpu_level.h"
#include "tests/support/engine/topk_spy.h"
#include "tests/support/engine/where_rounds.h"

enum {
    LEVELS = 3,
    TOGETHER = 5,
};

static struct where_model open_model(unsigned turn)
{
    static const enum row_type types[] = {ROW_FLOAT32, ROW_FLOAT16, ROW_BFLOAT16};
    static const enum search_copy_choice copies[] = {SEARCH_COPY_INT4, SEARCH_COPY_NONE,
                                                     SEARCH_COPY_INT8};
    static const uint32_t dims[] = {16, 21, 32, 17, 170};
    struct where_model model = {.kind = turn % TOPK_KINDS,
                                .type = types[turn / TOPK_KINDS % 3],
                                .search_copy = copies[turn % 3],
                                .dim = dims[turn % 5],
                                .rows = (turn % 5 == 4 ? 300 : 700) + 37 * turn % 256,
                                .seed = turn};
    spy_open_engine(FIXTURE_BUDGET);
    where_model_open(&model);
    return model;
}

static void restore_level(void)
{
    cpu_level_set(CPU_AVX512);
}

START_TEST(every_combination_gives_the_models_answer)
{
    struct where_model model = open_model((unsigned)_i);
    cpu_level_set((enum cpu_level)(_i / TOPK_KINDS % LEVELS));
    where_rounds_between_writes(&model, suite_is_small() ? 6 : 36);
    if (suite_backend()->ops->narrow_rows)
        ck_assert_int_eq(fixture_table("t").search_copy, model.search_copy);
    where_model_close(&model);
}
END_TEST

START_TEST(a_search_keeps_its_version_beside_a_write)
{
    struct where_model model = open_model((unsigned)_i);
    const unsigned met = where_rounds_beside_writes(&model, suite_is_small() ? 6 : 18);
    ck_assert_uint_gt(met, 0);
    where_model_close(&model);
}
END_TEST

static struct where_search draw_scan(struct where_model *model)
{
    for (;;) {
        const struct where_search search = where_model_draw(model, METRIC_DOT, MEMORY_HOST);
        if (!tensor_given(&search.request->args.topk.candidates.ids) &&
            search.request->args.topk.k < 100)
            return search;
    }
}

START_TEST(searches_with_different_options_share_a_scan_and_fail_alone)
{
    struct where_model model = open_model((unsigned)_i);
    const struct where_search first = draw_scan(&model);
    struct where_search searches[TOGETHER];
    struct request *wrong =
        json_request(REQUEST_TOPK, "{'table':'t','k':1,'query_ids':[1],'where':{'colour':'red'}}");
    uint64_t queries = 0;
    /* A first tie at the cut would cost a sparse table one more job. */
    const struct tensor zeros =
        matrix_of(DTYPE_FLOAT32, fixture_alloc(model.dim, sizeof(float)), 1, model.dim);
    FIXTURE_OK(
        topk_request_in(MEMORY_HOST, (struct topk_args){.table = {"t"}, .k = 1, .queries = zeros}));
    spy_read();
    spy_hold();
    fixture_submit(first.request);
    ck_assert(spy_await_job(first.request));
    fixture_submit(wrong);
    for (int i = 0; i < TOGETHER; i++) {
        searches[i] = draw_scan(&model);
        queries += searches[i].queries;
        fixture_submit(searches[i].request);
    }
    spy_release();
    fixture_await(first.request);
    ck_assert_int_eq(fixture_await(wrong), STATUS_BAD_REQUEST);
    for (int i = 0; i < TOGETHER; i++) {
        fixture_await(searches[i].request);
        where_model_check(&searches[i]);
    }
    const struct spy_counts counts = spy_read();
    ck_assert_uint_eq(counts.jobs, 2);
    ck_assert_uint_eq(counts.most_queries, queries);
    where_model_close(&model);
}
END_TEST

SUITE(topk_options)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    json_request_add_fixture(tests);
    tcase_add_checked_fixture(tests, NULL, restore_level);
    tcase_add_loop_test(tests, every_combination_gives_the_models_answer, 0, LEVELS * TOPK_KINDS);
    tcase_add_loop_test(tests, a_search_keeps_its_version_beside_a_write, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, searches_with_different_options_share_a_scan_and_fail_alone, 0,
                        TOPK_KINDS);
}

/* Searches beside other requests: those that share their scan, and those that come in mid-scan. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/engine/replacement.h"
#include "tests/support/engine/topk_spy.h"
#include "tests/support/files.h"

enum {
    DIM = 16,
    MERGED = 24,
    POLL_US = 50,
};

static struct topk_args random_args(struct topk_model *model, uint64_t queries, int64_t k)
{
    return (struct topk_args){
        .table.name = model->name,
        .k = k,
        .queries = matrix_of(DTYPE_FLOAT32, topk_model_draw(model, queries), queries, model->dim)};
}

static struct tensor some_ids(struct topk_model *model, uint64_t count)
{
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = topk_model_id(model, random_below(&model->seed, model->rows));
    return vector_of(DTYPE_INT64, ids, count);
}

/* They all wait behind one search, which is left out of the counts. */
static struct spy_counts run_together(struct topk_model *model, struct request **requests,
                                      int count)
{
    struct request *first = topk_request_in(MEMORY_HOST, random_args(model, 1, 1));
    spy_hold();
    fixture_submit(first);
    ck_assert(spy_await_job(first));
    spy_read();
    for (int i = 0; i < count; i++)
        fixture_submit(requests[i]);
    spy_release();
    spy_await(first);
    for (int i = 0; i < count; i++)
        spy_await(requests[i]);
    return spy_read();
}

static void check_done(const struct topk_model *model, const struct topk_args *args,
                       const struct request *request)
{
    ASSERT_OK(request->status.code, &request->status);
    topk_model_check(model, args, &request->result.topk);
}

START_TEST(waiting_requests_share_a_scan_whatever_their_k_and_filters)
{
    struct topk_model model = {.type = ROW_FLOAT16, .dim = DIM, .rows = 10000, .kind = _i};
    struct topk_args args[MERGED];
    struct request *requests[MERGED];
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    for (int i = 0; i < MERGED; i++) {
        args[i] = random_args(&model, 2, 1 + i * i * i / 4);
        args[i].filter = (struct tag_filter){.all = i & 3, .none = i & 8};
        args[i].has_threshold = i % 5 == 0;
        args[i].threshold = 3;
        if (i % 4 == 1)
            args[i].exclude.ids = some_ids(&model, 5000);
        if (i % 7 == 2)
            args[i] = (struct topk_args){.table = {"t"}, .k = 9, .query_ids = some_ids(&model, 2)};
        requests[i] = topk_request_in(i % 3, args[i]);
    }
    const struct spy_counts counts = run_together(&model, requests, MERGED);
    ck_assert(counts.jobs == 1 && counts.most_queries == 2 * (uint64_t)MERGED);
    for (int i = 0; i < MERGED; i++)
        check_done(&model, &args[i], requests[i]);
}
END_TEST

START_TEST(each_table_and_metric_has_one_scan_and_candidates_their_own)
{
    struct topk_model models[] = {{.dim = DIM, .rows = 900}, {.name = "u", .dim = 5, .rows = 700}};
    struct topk_args args[MERGED];
    struct request *requests[MERGED];
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&models[0], NULL);
    topk_model_open(&models[1], NULL);
    for (int i = 0; i < MERGED; i++) {
        args[i] = random_args(&models[i % 2], 1, 5);
        args[i].metric = i / 2 % 3;
        if (i >= MERGED / 2)
            args[i].candidates.ids = some_ids(&models[i % 2], 50);
        requests[i] = topk_request_in(MEMORY_HOST, args[i]);
    }
    ck_assert_uint_eq(run_together(&models[0], requests, MERGED).jobs, 12);
    for (int i = 0; i < MERGED; i++)
        check_done(&models[i % 2], &args[i], requests[i]);
}
END_TEST

START_TEST(a_fault_fails_only_its_own_request)
{
    static const char *const faults[MERGED] = {
        [0] = "k is 0",  [3] = "queries[1][4] is NaN", [4] = "queries[0][0] is NaN",
        [7] = "has dim", [9] = "if_generation",        [23] = "queries[2][15] is NaN"};
    struct topk_model model = {.dim = DIM, .rows = 20000, .kind = _i};
    struct topk_args args[MERGED];
    struct request *requests[MERGED];
    spy_open_engine(SPY_TIGHT_BUDGET);
    topk_model_open(&model, NULL);
    for (int i = 0; i < MERGED; i++)
        args[i] = random_args(&model, 3, 10);
    args[0].k = 0;
    ((float *)args[3].queries.data)[DIM + 4] = NAN;
    ((float *)args[4].queries.data)[0] = NAN;
    args[7].queries.shape[1]--;
    args[9].table.if_generation = given(1);
    ((float *)args[23].queries.data)[3 * DIM - 1] = NAN;
    for (int i = 0; i < MERGED; i++)
        requests[i] = topk_request_in(i % 3, args[i]);
    run_together(&model, requests, MERGED);
    for (int i = 0; i < MERGED; i++) {
        const struct status *status = &requests[i]->status;
        if (faults[i])
            ck_assert_msg(strstr(status->message, faults[i]), "%d: %s", i, status->message);
        else
            check_done(&model, &args[i], requests[i]);
    }
}
END_TEST

/* Under cosine no bound holds for zeros, so a GPU would score every row without tensor cores. */
START_TEST(queries_without_a_row_or_with_a_nan_do_not_slow_the_scan)
{
    struct topk_model model = {.dim = DIM, .rows = 20000, .kind = _i};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    struct topk_args args[] = {{.table = {"t"}, .k = 9, .query_ids = some_ids(&model, 3)},
                               random_args(&model, 2, 9)};
    ((int64_t *)args[0].query_ids.data)[1] = -1;
    ((float *)args[1].queries.data)[0] = NAN;
    args[0].metric = args[1].metric = METRIC_COSINE;
    struct request *requests[] = {topk_request_in(MEMORY_HOST, args[0]),
                                  topk_request_in(MEMORY_HOST, args[1])};
    ck_assert_uint_eq(run_together(&model, requests, 2).zero_stand_ins, 0);
    ck_assert_int_eq(requests[1]->status.code, STATUS_BAD_REQUEST);
    check_done(&model, &args[0], requests[0]);
    ck_assert_int_eq(topk_count_at(requests[0]->result.topk, 1), 0);
}
END_TEST

static struct request *start_long_search(struct topk_args args)
{
    struct request *search = topk_request_in(MEMORY_DEVICE, args);
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    return search;
}

/* Steps the search on until the write is done. True if the search has steps left by then. */
static bool write_in_mid_scan(struct request *search, struct request *write)
{
    fixture_submit(write);
    while (spy_await_job(search) && spy_await_writer(write))
        spy_pass_job();
    ASSERT_OK(fixture_await(write), &write->status);
    return spy_await_job(search);
}

/* Rows are deleted, changed, and brought back, in a sparse table under new ids. */
static void write_during(struct topk_model *model, struct request *search, uint64_t step)
{
    const uint64_t count = (model->rows - 2) / step;
    const uint64_t *deleted = topk_model_rows(1, step, count);
    ck_assert(write_in_mid_scan(search, topk_model_delete(model, deleted, count)));
    ck_assert(write_in_mid_scan(
        search, topk_model_update(model, topk_model_rows(0, step, count), count, NULL)));
    ck_assert(write_in_mid_scan(search, topk_model_update(model, deleted, count / 2, NULL)));
    model->version += 3;
}

START_TEST(a_search_keeps_its_version_while_writes_go_on)
{
    const int variant = _i / TOPK_KINDS;
    struct topk_model model = {
        .dim = DIM, .rows = suite_is_small() ? 3000 : 20000, .kind = _i % TOPK_KINDS, .seed = _i};
    spy_open_engine(SPY_TIGHT_BUDGET);
    topk_model_open(&model, NULL);
    topk_model_apply(&model, topk_model_delete(&model, topk_model_rows(0, 12, 200), 200));
    struct topk_args args = random_args(&model, 48, 8);
    spy_limit_groups(2);
    args.filter.none = variant != 0;
    args.exclude.ids = some_ids(&model, 500);
    if (variant == 2)
        args.candidates.ids = some_ids(&model, 300);
    const struct topk_model pinned = topk_model_copy(&model);
    struct request *search = start_long_search(args);
    write_during(&model, search, 3);
    spy_release();
    spy_await(search);
    check_done(&pinned, &args, search);
    topk_model_search(&model, MEMORY_HOST, random_args(&model, 4, 50));
}
END_TEST

/* Only rows far into the table are written, so the chunk before them is searched in place. */
START_TEST(rows_that_would_win_arrive_in_mid_scan)
{
    struct topk_model model = {.dim = DIM, .rows = 17000, .kind = _i};
    spy_open_engine(SPY_TIGHT_BUDGET);
    topk_model_open(&model, NULL);
    if (suite_is_small())
        spy_limit_groups(1);
    const struct topk_args args = random_args(&model, suite_is_small() ? 16 : 4500, 3);
    const struct topk_model pinned = topk_model_copy(&model);
    float *winners = topk_model_draw(&model, 100);
    for (int i = 0; i < 100 * DIM; i++)
        winners[i] *= 100;
    struct request *write = topk_model_update(&model, topk_model_rows(16500, 1, 100), 100, winners);
    if (_i & TOPK_SPARSE) /* New ids make the table grow. */
        for (int i = 50; i < 100; i++)
            ((int64_t *)write->args.write.ids.data)[i] = i;
    struct request *search = start_long_search(args);
    ck_assert(write_in_mid_scan(search, write));
    spy_release();
    spy_await(search);
    check_done(&pinned, &args, search);
}
END_TEST

START_TEST(lookups_pass_a_search_and_the_write_that_waits_for_its_step)
{
    struct topk_model model = {.dim = DIM, .rows = 100, .kind = _i};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    const int64_t id = topk_model_id(&model, 7);
    const struct feature_args feature = {.table = {"t"}, .ids = vector_of(DTYPE_INT64, &id, 1)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    struct request *search = start_long_search(random_args(&model, 1, 1));
    struct request *write = topk_model_delete(&model, (uint64_t[]){7}, 1);
    fixture_submit(write);
    ck_assert(spy_await_writer(write));
    FIXTURE_OK(&lookup);
    ck_assert(!fixture_place(search) && !fixture_place(write));
    ck_assert_mem_eq(lookup.result.lookup.outputs[0].data, model.stored + 7 * sizeof(float) * DIM,
                     sizeof(float) * DIM);
    spy_release();
    spy_await(search);
    fixture_await(write);
}
END_TEST

START_TEST(a_drop_in_mid_scan_ends_the_search)
{
    struct topk_model model = {.dim = DIM, .rows = 1000, .kind = _i};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    spy_limit_groups(1);
    struct request *search = start_long_search(random_args(&model, 16, 1));
    write_in_mid_scan(search, &(struct request){.kind = REQUEST_DROP, .args.write.table = {"t"}});
    spy_release();
    spy_await(search);
    ck_assert_int_eq(search->status.code, STATUS_NOT_FOUND);
    ck_assert_str_eq(search->status.message, "there is no table \"t\"");
}
END_TEST

START_TEST(a_search_finishes_on_a_table_that_is_swapped_in_mid_scan)
{
    struct topk_model model = {.dim = DIM, .rows = 1000, .kind = _i};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    spy_limit_groups(1);
    const struct topk_args args = random_args(&model, 64, 3);
    const struct model shape = {"t", 2, DIM, .sparse = _i & TOPK_SPARSE};
    struct request *load = &replacement_of(shape, NULL, true)->load;
    struct request *search = start_long_search(args);
    fixture_submit(load);
    while (fixture_table("t").version == model.version) {
        if (spy_writer_waits())
            spy_pass_job();
        else
            usleep(POLL_US);
        ck_assert(spy_await_job(search));
    }
    ck_assert(!fixture_place(load));
    struct request *later = topk_request_in(MEMORY_HOST, random_args(&model, 1, 3));
    fixture_submit(later);
    spy_release();
    spy_await(search);
    spy_await(later);
    ASSERT_OK(fixture_await(load), &load->status);
    check_done(&model, &args, search);
    ck_assert_uint_eq(later->result.topk.version, model.version + 1);
    ck_assert_int_eq(topk_count_at(later->result.topk, 0), 2);
}
END_TEST

/* 1,200 rows of 64 KiB are more than a read view saves. Another search passes the waiting write. */
START_TEST(a_write_too_large_to_save_waits_for_the_search)
{
    struct topk_model model = {.dim = LIMIT_DIM, .rows = 1200};
    spy_open_engine(FIXTURE_BUDGET);
    fixture_create("t", model.rows, model.dim, (struct table_options){0});
    topk_model_init(&model);
    spy_limit_groups(1);
    const struct topk_args args = {.table = {"t"},
                                   .k = 1,
                                   .query_ids = vector_of(DTYPE_INT64, (int64_t[5]){0}, 5),
                                   .candidates.ids = vector_of(DTYPE_INT64, (int64_t[]){1199}, 1)};
    struct request *search = start_long_search(args);
    struct request *write =
        topk_model_delete(&model, topk_model_rows(0, 1, model.rows), model.rows);
    struct request *passing = topk_request_in(MEMORY_HOST, args);
    passing->args.topk.query_ids.shape[0] = 1;
    fixture_submit(write);
    ck_assert(spy_await_writer(write));
    spy_pass_job();
    ck_assert(spy_await_job(search));
    ck_assert(spy_await_writer(write));
    fixture_submit(passing);
    spy_release();
    ASSERT_OK(fixture_await(write), &write->status);
    ASSERT_OK(fixture_await(passing), &passing->status);
    ck_assert(fixture_place(passing) < fixture_place(write));
    spy_await(search);
    ASSERT_OK(search->status.code, &search->status);
    ck_assert_int_eq(topk_id_at(search->result.topk, 2), 1199);
}
END_TEST

/* The write comes while both searches have a view of the table, each at its own version. */
START_TEST(small_searches_pass_a_bulk_one)
{
    struct topk_model model = {.dim = DIM, .rows = 300, .kind = _i};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    spy_limit_groups(64);
    const struct topk_args bulk_args = random_args(&model, 1100, 3);
    const struct topk_model first = topk_model_copy(&model);
    struct request *bulk = start_long_search(bulk_args);
    write_during(&model, bulk, 3);

    const struct topk_model second = topk_model_copy(&model);
    const struct topk_args later_args = random_args(&model, 1500, 3);
    const struct topk_args small_args = random_args(&model, 1024, 3);
    struct request *later = topk_request_in(MEMORY_HOST, later_args);
    struct request *small = topk_request_in(MEMORY_HOST, small_args);
    fixture_submit(later);
    fixture_submit(small);
    spy_pass_job();
    ck_assert(spy_await_job(small));
    ck_assert(
        write_in_mid_scan(small, topk_model_update(&model, topk_model_rows(0, 3, 99), 99, NULL)));
    model.version++;
    spy_release();
    spy_await(bulk);
    spy_await(later);
    spy_await(small);
    ck_assert(fixture_place(small) < fixture_place(bulk));
    check_done(&first, &bulk_args, bulk);
    check_done(&second, &small_args, small);
    check_done(&model, &later_args, later);
}
END_TEST

/* The tables of one set hold 1, and those of the other 3. A mixed pair would score 3. */
START_TEST(a_search_finds_both_its_tables_on_one_side_of_a_rename)
{
    static const struct renaming swaps[] = {{"t", "t2"}, {"t2", "t"}, {"u", "u2"}, {"u2", "u"}};
    const int64_t id = 0;
    for (int i = 0; i < 4; i++) {
        fixture_create(swaps[i].from, 1, 1, (struct table_options){0});
        fixture_set(swaps[i].from, &id, 1, (float[]){i % 2 ? 3 : 1}, 1);
    }
    for (int turn = 0; turn < (suite_is_small() ? 20 : 300); turn++) {
        struct request rename = {.kind = REQUEST_RENAME, .args.rename = {{swaps, 4}, true}};
        fixture_submit(&rename);
        do {
            struct request search = {.kind = REQUEST_TOPK,
                                     .args.topk = {.table = {"t"},
                                                   .k = 1,
                                                   .query_table = "u",
                                                   .query_ids = vector_of(DTYPE_INT64, &id, 1)}};
            FIXTURE_OK(&search);
            const double score = tensor_real(&search.result.topk.scores, 0);
            ck_assert_msg(score == 1 || score == 9, "the score is %g", score);
        } while (!fixture_place(&rename));
        ASSERT_OK(fixture_await(&rename), &rename.status);
    }
}
END_TEST

START_TEST(searches_end_when_their_client_leaves)
{
    struct topk_model model = {.dim = DIM, .rows = 300};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&model, NULL);
    struct request *running = topk_request_in(MEMORY_HOST, random_args(&model, 5000, 1));
    struct request *queued = topk_request_in(MEMORY_HOST, random_args(&model, 1, 1));
    running->session = queued->session = engine_session_open(fixture_engine());
    spy_hold();
    fixture_submit(running);
    ck_assert(spy_await_job(running));
    fixture_submit(queued);
    engine_session_close(fixture_engine(), running->session);
    spy_release();
    ck_assert_int_eq(fixture_await(running), STATUS_UNAVAILABLE);
    ck_assert_int_eq(fixture_await(queued), STATUS_UNAVAILABLE);
    ck_assert_uint_eq(spy_read().jobs, 1);
    topk_model_search(&model, MEMORY_HOST, random_args(&model, 1, 1));
}
END_TEST

SUITE(topk_sharing)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, waiting_requests_share_a_scan_whatever_their_k_and_filters, 0,
                        TOPK_KINDS);
    tcase_add_test(tests, each_table_and_metric_has_one_scan_and_candidates_their_own);
    tcase_add_loop_test(tests, a_fault_fails_only_its_own_request, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, queries_without_a_row_or_with_a_nan_do_not_slow_the_scan, 0,
                        TOPK_KINDS);
    tcase_add_loop_test(tests, a_search_keeps_its_version_while_writes_go_on, 0, 3 * TOPK_KINDS);
    tcase_add_loop_test(tests, rows_that_would_win_arrive_in_mid_scan, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, lookups_pass_a_search_and_the_write_that_waits_for_its_step, 0,
                        TOPK_KINDS);
    tcase_add_loop_test(tests, a_drop_in_mid_scan_ends_the_search, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, a_search_finishes_on_a_table_that_is_swapped_in_mid_scan, 0,
                        TOPK_KINDS);
    tcase_add_test(tests, a_write_too_large_to_save_waits_for_the_search);
    tcase_add_loop_test(tests, small_searches_pass_a_bulk_one, 0, TOPK_KINDS);
    tcase_add_test(tests, a_search_finds_both_its_tables_on_one_side_of_a_rename);
    tcase_add_test(tests, searches_end_when_their_client_leaves);
}

/* Short searches beside long ones. Steps are set small, so that small tables take many. */
#include <unistd.h>

#include "daemon/engine/search/topk/topk_cost.h"
#include "daemon/engine/search/topk/topk_request.h"
#include "tests/support/engine/topk_spy.h"

enum {
    DIM = 32,
    ROWS = 16384,
    LONG_STEP_US = 1000000,
};

enum weight {
    MANY_ROWS,
    MANY_QUERIES,
    LARGE_K,
    ONE_LONG_LIST,
    MANY_LISTS,
    LONG_EXCLUSIONS,
    WEIGHT_COUNT,
};

static struct topk_model large;
static struct topk_model tiny;

static void open_tables(unsigned kind)
{
    large = (struct topk_model){.dim = DIM, .rows = ROWS, .kind = kind, .whole = true};
    tiny = (struct topk_model){.name = "tiny", .dim = DIM, .rows = 4};
    spy_open_engine(FIXTURE_BUDGET);
    topk_model_open(&large, NULL);
    topk_model_open(&tiny, NULL);
}

static struct topk_args args_for(struct topk_model *model, uint64_t queries, int64_t k)
{
    return (struct topk_args){
        .table.name = model->name,
        .k = k,
        .queries = matrix_of(DTYPE_FLOAT32, topk_model_draw(model, queries), queries, DIM)};
}

static struct tensor random_ids(uint64_t count)
{
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = topk_model_id(&large, random_below(&large.seed, ROWS));
    return vector_of(DTYPE_INT64, ids, count);
}

static struct topk_args heavy_args(enum weight weight)
{
    const uint64_t queries = weight == MANY_QUERIES ? 1100 : weight == MANY_LISTS ? 64 : 1;
    struct topk_args args = args_for(&large, queries, weight == LARGE_K ? ROWS : 5);
    if (weight == ONE_LONG_LIST || weight == MANY_LISTS)
        args.candidates.ids = random_ids(weight == MANY_LISTS ? 500 : 20000);
    if (weight == LONG_EXCLUSIONS)
        args.exclude.ids = random_ids(20000);
    if (weight == MANY_QUERIES) /* It spares the test's time, and not the steps. */
        args.filter.all = 0xff;
    return args;
}

/* Makes the longest step this part of a search of the large table. */
static void set_steps(const struct topk_args *args, double steps)
{
    const struct pace pace = pace_of(suite_backend());
    const struct table table = {
        .host.format = large.format, .stats.rows = ROWS, .cached = (large.kind & TOPK_CACHED) != 0};
    pace_set_longest_step(topk_cost(&pace, &table, args, topk_query_count(args)) / steps);
}

static struct request *submit(struct topk_args args)
{
    struct request *request = topk_request_in(MEMORY_HOST, args);
    fixture_submit(request);
    return request;
}

static struct request *start_held(struct topk_args args)
{
    spy_hold();
    struct request *request = submit(args);
    ck_assert(spy_await_job(request));
    return request;
}

static void check_done(const struct topk_model *model, struct request *request)
{
    spy_await(request);
    ASSERT_OK(request->status.code, &request->status);
    topk_model_check(model, &request->args.topk, &request->result.topk);
}

/* In each step of the search that is held, a short one arrives. Returns the number of steps. */
static int pass_in_each_step(struct request *heavy)
{
    int steps = 0;
    for (; spy_await_job(heavy); steps++) {
        struct request *small = submit(args_for(&tiny, 1, 1));
        spy_pass_job();
        ck_assert(spy_await_job(small));
        ck_assert_uint_eq(spy_held_rows(), tiny.rows);
        spy_pass_job();
        check_done(&tiny, small);
    }
    spy_release();
    return steps;
}

START_TEST(a_short_search_waits_for_one_step_of_many)
{
    open_tables(_i / WEIGHT_COUNT * TOPK_SPARSE + _i % 2 * TOPK_CACHED);
    const struct topk_args args = heavy_args(_i % WEIGHT_COUNT);
    set_steps(&args, 24);
    struct request *heavy = start_held(args);
    ck_assert_int_ge(pass_in_each_step(heavy), 16);
    check_done(&large, heavy);
}
END_TEST

START_TEST(steps_shorten_once_a_short_search_has_waited)
{
    open_tables(0);
    const struct topk_args args = heavy_args(MANY_ROWS);
    set_steps(&args, 0.9);
    check_done(&large, submit(args));
    check_done(&tiny, submit(args_for(&tiny, 1, 1)));
    struct request *first = start_held(args);
    ck_assert_int_eq(pass_in_each_step(first), 1);
    check_done(&large, first);
    struct request *heavy = start_held(args);
    ck_assert_int_ge(pass_in_each_step(heavy), 16);
    check_done(&large, heavy);
}
END_TEST

/* The second arrives while the first is served. A long step leaves time for both. */
START_TEST(short_searches_that_follow_each_other_share_a_pause)
{
    open_tables(0);
    const struct topk_args args = heavy_args(MANY_ROWS);
    set_steps(&args, 8);
    struct request *heavy = start_held(args);
    struct request *first = submit(args_for(&tiny, 1, 1));
    usleep(LONG_STEP_US);
    spy_pass_job();
    ck_assert(spy_await_job(first));
    struct request *second = submit(args_for(&tiny, 1, 1));
    spy_pass_job();
    ck_assert(spy_await_job(second));
    ck_assert_uint_eq(spy_held_rows(), tiny.rows);
    spy_release();
    check_done(&tiny, first);
    check_done(&tiny, second);
    check_done(&large, heavy);
}
END_TEST

/* Small groups start anywhere in the ring of staged queries. */
START_TEST(a_bulk_request_is_staged_a_group_at_a_time)
{
    open_tables(0);
    struct topk_args args = args_for(&tiny, 2500, 2);
    pace_set_longest_step(300 * 2 * pace_of(suite_backend()).place);
    topk_model_search(&tiny, _i ? MEMORY_PINNED : MEMORY_HOST, args);
    ((float *)args.queries.data)[2400 * DIM + 7] = NAN;
    fixture_refused(topk_request_in(MEMORY_HOST, args), STATUS_BAD_REQUEST,
                    "queries[2400][7] is NaN");
}
END_TEST

/* The second passes the first, and the third the second. Another long one passes neither. */
START_TEST(a_search_that_passes_another_is_passed_in_turn)
{
    open_tables(0);
    const struct topk_args args = args_for(&large, 1, 5);
    struct topk_args bulk_args = args_for(&large, 1024, ROWS / 64);
    bulk_args.filter.all = 0xff;
    set_steps(&args, 8);
    struct request *bulk = start_held(bulk_args);
    struct request *medium = submit(args);
    spy_pass_job();
    ck_assert(spy_await_job(medium));
    struct request *later = submit(bulk_args);
    struct request *small = submit(args_for(&tiny, 1, 1));
    pace_set_longest_step(0);
    spy_release();
    check_done(&large, later);
    ck_assert(fixture_place(small) && fixture_place(small) < fixture_place(medium));
    ck_assert(fixture_place(medium) < fixture_place(bulk));
    ck_assert(fixture_place(bulk) < fixture_place(later));
    check_done(&tiny, small);
    check_done(&large, medium);
    check_done(&large, bulk);
}
END_TEST

START_TEST(a_long_search_goes_before_a_short_one_of_its_round_by_one_step)
{
    open_tables(0);
    const struct topk_args args = heavy_args(MANY_ROWS);
    set_steps(&args, 8);
    struct request *first = start_held(args_for(&tiny, 1, 1));
    struct request *heavy = submit(args);
    struct request *small = submit(args_for(&tiny, 1, 1));
    spy_release();
    check_done(&tiny, first);
    check_done(&large, heavy);
    check_done(&tiny, small);
    ck_assert(fixture_place(small) < fixture_place(heavy));
}
END_TEST

/* A short search in the first pause holds the lane, while the list's ids lose and change rows. */
START_TEST(ids_of_a_long_list_are_those_of_the_pinned_version)
{
    open_tables(_i);
    const uint64_t count = 40000 * (uint64_t)workers_count(suite_backend()->workers) + 4000;
    struct topk_args args = args_for(&large, 1, ROWS);
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = topk_model_id(&large, i + 4000 < count ? 1 : random_below(&large.seed, ROWS));
    args.candidates.ids = vector_of(DTYPE_INT64, ids, count);
    args.filter.none = 1;
    const struct topk_model pinned = topk_model_copy(&large);
    struct request *first = start_held(args_for(&tiny, 1, 1));
    struct request *heavy = submit(args);
    struct request *small = submit(args_for(&tiny, 1, 1));
    spy_pass_job();
    check_done(&tiny, first);
    ck_assert(spy_await_job(small));
    ck_assert_uint_eq(spy_held_rows(), tiny.rows);
    topk_model_apply(&large, topk_model_delete(&large, topk_model_rows(0, 3, 5000), 5000));
    topk_model_apply(&large, topk_model_update(&large, topk_model_rows(0, 2, 8000), 8000, NULL));
    spy_release();
    check_done(&tiny, small);
    check_done(&pinned, heavy);
}
END_TEST

SUITE(topk_steps)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, a_short_search_waits_for_one_step_of_many, 0, 2 * WEIGHT_COUNT);
    tcase_add_test(tests, steps_shorten_once_a_short_search_has_waited);
    tcase_add_test(tests, short_searches_that_follow_each_other_share_a_pause);
    tcase_add_loop_test(tests, a_bulk_request_is_staged_a_group_at_a_time, 0, 2);
    tcase_add_test(tests, a_search_that_passes_another_is_passed_in_turn);
    tcase_add_test(tests, a_long_search_goes_before_a_short_one_of_its_round_by_one_step);
    tcase_add_loop_test(tests, ids_of_a_long_list_are_those_of_the_pinned_version, TOPK_CACHED,
                        TOPK_KINDS);
}

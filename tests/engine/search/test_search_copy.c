/* The life of a table's narrow copy. Every answer is held against that of a twin table which has
 * none. */
#include <math.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/engine/context.h"
#include "daemon/engine/pace.h"
#include "tests/support/engine/topk_spy.h"

enum {
    DIM = 32,
    ROWS = 6000,
    QUERIES = 6,
    K = 12,
};

static const char *const twins[] = {"t", "plain"};
static uint64_t seed;

static bool copies_lie_on_the_host(void)
{
    return suite_backend()->shares_host_memory;
}

static float *draw(uint64_t count, float offset, float size)
{
    float *values = fixture_alloc(count * DIM, sizeof *values);
    for (uint64_t i = 0; i < count * DIM; i++)
        values[i] = offset + size * random_float(&seed);
    return values;
}

static void set_both(uint64_t first, uint64_t step, uint64_t count, const float *values)
{
    for (int i = 0; i < 2; i++)
        fixture_set(twins[i], (int64_t *)topk_model_rows(first, step, count), count, values, DIM);
}

static void delete_both(uint64_t first, uint64_t step, uint64_t count)
{
    for (int i = 0; i < 2; i++) {
        struct request *deletion = fixture_alloc(1, sizeof *deletion);
        deletion->kind = REQUEST_DELETE;
        deletion->args.write.table.name = twins[i];
        deletion->args.write.ids =
            vector_of(DTYPE_INT64, topk_model_rows(first, step, count), count);
        FIXTURE_OK(deletion);
    }
}

static void make_twins(unsigned kind, enum search_copy_choice choice, uint64_t rows)
{
    seed = kind;
    for (int i = 0; i < 2; i++)
        fixture_create(twins[i], kind & TOPK_SPARSE ? 0 : rows, DIM,
                       (struct table_options){.row_type = given(ROW_FLOAT32),
                                              .cache_rows = {kind & TOPK_CACHED, 64},
                                              .search_copy = given(i ? SEARCH_COPY_NONE : choice)});
    set_both(0, 1, rows, draw(rows, 0, 1));
}

static void open_twins(unsigned kind, enum search_copy_choice choice, uint64_t rows)
{
    spy_open_engine(0);
    make_twins(kind, choice, rows);
}

static struct request *search_of(const char *table, enum metric metric, const float *queries,
                                 uint64_t count)
{
    return topk_request_in(
        MEMORY_HOST, (struct topk_args){.table = {table},
                                        .k = K,
                                        .metric = metric,
                                        .queries = matrix_of(DTYPE_FLOAT32, queries, count, DIM)});
}

static void expect_same(const struct request *search, const struct request *plain)
{
    const struct topk_result *a = &search->result.topk;
    const struct topk_result *b = &plain->result.topk;
    ck_assert_mem_eq(a->ids.data, b->ids.data, tensor_bytes(&b->ids));
    ck_assert_mem_eq(a->scores.data, b->scores.data, tensor_bytes(&b->scores));
}

static void search_both(const float *queries)
{
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
        struct request *search = search_of("t", metric, queries, metric == METRIC_L2 ? 1 : QUERIES);
        struct request *plain =
            search_of("plain", metric, queries, metric == METRIC_L2 ? 1 : QUERIES);
        FIXTURE_OK(search);
        FIXTURE_OK(plain);
        expect_same(search, plain);
    }
}

/* Searches until the copy has this width and so many rows. */
static void await_copy(enum search_copy_choice width, uint64_t rows, const float *queries)
{
    for (int tries = 0; tries < 200; tries++) {
        search_both(queries);
        const struct table_info info = fixture_table("t");
        if (info.search_copy == width && info.search_copy_rows == rows)
            return;
    }
    ck_abort_msg("the copy has not become %s", search_copy_names[width]);
}

/* Each new row is a query too, so a copy that missed the write would lose its best row. */
static void write_and_search(uint64_t first, uint64_t step, float offset, float size)
{
    const float *values = draw(200, offset, size);
    set_both(first, step, 200, values);
    search_both(values);
    search_both(draw(QUERIES, 0, 1));
}

START_TEST(writes_keep_it_up_wherever_they_move_the_rows)
{
    const enum search_copy_choice width = _i % 3 ? SEARCH_COPY_INT4 : SEARCH_COPY_INT8;
    open_twins(_i, width, ROWS);
    ck_assert_int_eq(fixture_table("t").search_copy, SEARCH_COPY_NONE);
    await_copy(width, ROWS, draw(QUERIES, 0, 1));
    ck_assert_int_eq(fixture_table("plain").search_copy_bytes, 0);
    write_and_search(3000, 7, 0, 2);
    delete_both(3000, 14, 50);
    write_and_search(3000, 7, 0, 3);
    write_and_search(4001, 9, 1000, 1);
    write_and_search(2002, 5, 0, 1e-30F);
    write_and_search(5003, 3, 0, 1e30F);
    float *strange = draw(3, 0, 1);
    strange[1] = INFINITY;
    strange[DIM] = NAN;
    strange[2 * DIM + 5] = -INFINITY;
    set_both(5990, 1, 3, strange);
    search_both(draw(QUERIES, 0, 1));
}
END_TEST

START_TEST(it_follows_a_table_that_grows_and_is_compacted)
{
    open_twins(TOPK_SPARSE | _i, SEARCH_COPY_INT4, ROWS + 5);
    await_copy(SEARCH_COPY_INT4, ROWS + 5, draw(QUERIES, 0, 1));
    const float *added = draw(ROWS, 0, 1.5F);
    set_both(ROWS + 5, 1, ROWS, added);
    await_copy(SEARCH_COPY_INT4, 2 * ROWS + 5, added);
    const uint64_t full = fixture_table("t").search_copy_bytes;
    delete_both(5, 1, 3 * ROWS / 2);
    if (copies_lie_on_the_host())
        ck_assert_uint_le(fixture_table("t").search_copy_bytes, full / 3);
    await_copy(SEARCH_COPY_INT4, ROWS / 2 + 5, added + (size_t)(ROWS - 1500) * DIM);
    ck_assert_uint_le(fixture_table("t").search_copy_bytes, full / 3);
    write_and_search(1000000, 1, 0, 3);
    fixture_drop("t");
    ck_assert_uint_eq(host_memory_account()->spare, 0);
}
END_TEST

/* The write takes away the rows that are best in the search's version. */
START_TEST(a_search_beside_writes_keeps_its_version)
{
    open_twins(_i, SEARCH_COPY_INT4, ROWS);
    const float *queries = draw(QUERIES, 0, 3);
    set_both(ROWS - 100, 3, QUERIES, queries);
    await_copy(SEARCH_COPY_INT4, ROWS, queries);
    struct request *plain = search_of("plain", METRIC_DOT, queries, QUERIES);
    struct request *search = search_of("t", METRIC_DOT, queries, QUERIES);
    FIXTURE_OK(plain);
    struct request write = {.kind = REQUEST_UPDATE};
    write.args.write.table.name = "t";
    write.args.write.ids = vector_of(DTYPE_INT64, topk_model_rows(ROWS - 100, 1, 50), 50);
    write.args.write.values = matrix_of(DTYPE_FLOAT32, draw(50, 0, 0.01F), 50, DIM);
    pace_set_longest_step(suite_backend()->is_gpu ? 0x1p22 : 0x1p18);
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    fixture_submit(&write);
    while (spy_await_writer(&write)) {
        spy_pass_job();
        ck_assert(spy_await_job(search));
    }
    spy_release();
    spy_await(search);
    ASSERT_OK(fixture_await(&write), &write.status);
    ck_assert_uint_lt(search->result.topk.version, write.result.write.version);
    expect_same(search, plain);
    fixture_forget();
}
END_TEST

/* Lets a stopped search end, and stops the next. So the lane is never idle, and never builds more
 * than the little that it does between two searches. */
static struct request *hand_over(struct request *stopped, struct request *next)
{
    fixture_submit(next);
    do
        spy_pass_job();
    while (spy_await_job(next) && !fixture_place(stopped));
    spy_await(stopped);
    ASSERT_OK(stopped->status.code, &stopped->status);
    return next;
}

/* Each twin is written while the other's search is stopped. The new rows lie all over the table
 * and far from its centre, and are the queries. */
START_TEST(it_changes_no_answer_while_it_is_built_and_written)
{
    const uint64_t rows = suite_backend()->is_gpu ? 1100000 : 300000;
    open_twins(_i ? TOPK_SPARSE : 0, _i ? SEARCH_COPY_INT8 : SEARCH_COPY_INT4, rows);
    struct request *search = search_of("t", METRIC_DOT, draw(1, 0, 1), 1);
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    struct request *plain = NULL;
    unsigned partial = 0;
    for (unsigned round = 0; round < 4; round++) {
        const enum metric metric = (round + _i) % 3;
        const float *values = draw(QUERIES, round % 2 ? -5 : 0, 3);
        int64_t *ids = (int64_t *)topk_model_rows(round, (rows - 9) / (QUERIES - 1), QUERIES);
        fixture_set("plain", ids, QUERIES, values, DIM);
        struct request *next = hand_over(search, search_of("plain", metric, values, QUERIES));
        if (plain)
            expect_same(search, plain);
        plain = next;
        fixture_set("t", ids, QUERIES, values, DIM);
        search = hand_over(plain, search_of("t", metric, values, QUERIES));
        const uint64_t built = fixture_table("t").search_copy_rows;
        partial += built > 0 && built < rows;
    }
    spy_release();
    spy_await(search);
    expect_same(search, plain);
    ck_assert_uint_gt(partial, 0);
}
END_TEST

/* All rows but the last are the same, and so are their bounds. Only a GPU declines by itself. The
 * second search has a query that is ranked in float64. */
START_TEST(a_cached_table_is_streamed_if_its_copy_rules_out_too_little)
{
    open_twins(TOPK_CACHED | (_i ? TOPK_SPARSE : 0), SEARCH_COPY_INT8, ROWS);
    float *values = draw(ROWS, 0, 1);
    for (size_t row = 1; row < ROWS - 1; row++)
        memcpy(values + row * DIM, values, DIM * sizeof *values);
    await_copy(SEARCH_COPY_INT8, ROWS, draw(QUERIES, 0, 1));
    ck_assert_uint_eq(spy_read().declined, 0);
    set_both(0, 1, ROWS, values);
    if (!suite_backend()->is_gpu)
        spy_decline();
    search_both(draw(QUERIES, 0, 1));
    ck_assert_int_eq(spy_read().declined > 0, !copies_lie_on_the_host());
    search_both(draw(QUERIES, 0, 1e37F));
}
END_TEST

static uint64_t survivors_of_a_search(const float *query)
{
    struct status status;
    struct table *table;
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "t",
                         (struct optional){0}, &table, &status),
              &status);
    *search_copy_hold(table->residencies) = (struct narrow_counts){0};
    search_copy_release(table->residencies);
    FIXTURE_OK(search_of("t", METRIC_L2, query, 1));
    const uint64_t survivors = search_copy_hold(table->residencies)->survivors;
    search_copy_release(table->residencies);
    table_release(table);
    return survivors;
}

START_TEST(it_is_centred_again_after_the_rows_have_moved)
{
    open_twins(0, SEARCH_COPY_INT8, ROWS);
    await_copy(SEARCH_COPY_INT8, ROWS, draw(QUERIES, 0, 1));
    const float *moved = draw(ROWS, 3000, 1);
    set_both(0, 1, ROWS, moved);
    ck_assert_uint_eq(survivors_of_a_search(moved), ROWS);
    for (int i = 0; i < 4; i++)
        await_copy(SEARCH_COPY_INT8, ROWS, moved);
    ck_assert_uint_lt(survivors_of_a_search(moved), ROWS / 4);
}
END_TEST

/* One long column takes the whole range of 4 bits, and leaves none for the others. */
START_TEST(left_to_choose_it_comes_for_a_large_table_and_widens_if_many_rows_survive)
{
    const uint64_t large = (16 << 20) / (DIM * sizeof(float));
    open_twins(TOPK_SPARSE | (suite_backend()->is_gpu ? TOPK_CACHED : 0), SEARCH_COPY_AUTO, ROWS);
    for (int i = 0; i < 2; i++)
        search_both(draw(QUERIES, 0, 1));
    ck_assert_int_eq(fixture_table("t").search_copy, SEARCH_COPY_NONE);
    float *values = draw(large, 0, 1);
    for (uint64_t row = 0; row < large; row++)
        values[row * DIM + row % 2] = row % 4 < 2 ? 20 : -20;
    set_both(0, 1, large, values);
    await_copy(SEARCH_COPY_INT4, large, values);
    await_copy(SEARCH_COPY_INT8, large, draw(QUERIES, 0, 1));
}
END_TEST

/* A grant that is never settled makes the account take all memory for used. */
START_TEST(it_is_given_up_when_memory_is_short_and_only_if_that_helps)
{
    struct memory_account *account = host_memory_account();
    struct status status;
    open_twins(0, SEARCH_COPY_INT8, ROWS);
    const float *queries = draw(QUERIES, 0, 1);
    await_copy(SEARCH_COPY_INT8, ROWS, queries);
    const uint64_t bytes = fixture_table("t").search_copy_bytes;
    ck_assert_uint_eq(account->spare, copies_lie_on_the_host() ? bytes : 0);
    ck_assert_int_eq(host_memory_check(2 * account->total, &status), STATUS_OUT_OF_MEMORY);
    ck_assert_uint_eq(fixture_table("t").search_copy_bytes, bytes);

    const uint64_t all = account->total;
    account->granted += all;
    account->credit = 0;
    host_memory_check(bytes / 2, &status);
    account->granted -= all;
    ck_assert_uint_eq(account->spare, 0);
    search_both(queries);
    ck_assert_int_eq(fixture_table("t").search_copy == SEARCH_COPY_INT8, !copies_lie_on_the_host());
}
END_TEST

START_TEST(it_is_not_built_without_memory_to_spare)
{
    struct memory_account *account = host_memory_account();
    open_twins(0, SEARCH_COPY_INT4, ROWS);
    const uint64_t most = host_memory_figures().available - account->total / 32;
    account->granted += most;
    search_both(draw(QUERIES, 0, 1));
    const uint64_t bytes = fixture_table("t").search_copy_bytes;
    account->granted -= most;
    ck_assert(bytes == 0 || !copies_lie_on_the_host());
}
END_TEST

static struct budget *budget(void)
{
    return &engine_context(fixture_engine())->store->devices->budget;
}

/* The largest table that the budget had room for before there was a copy. */
static void create_filler(uint64_t room, enum placement placement)
{
    fixture_create("filler", room / REGION_UNIT * REGION_UNIT / (DIM * sizeof(float)), DIM,
                   (struct table_options){.row_type = given(ROW_FLOAT32),
                                          .placement = given(placement),
                                          .search_copy = given(SEARCH_COPY_NONE)});
}

START_TEST(a_device_lends_it_budget_and_takes_that_back_for_a_table_or_a_cache)
{
    const uint64_t rows = 40000;
    const float *queries = draw(QUERIES, 0, 1);
    spy_open_engine(48 << 20);
    make_twins(0, SEARCH_COPY_INT8, rows);
    const uint64_t room = budget_room(budget());
    await_copy(SEARCH_COPY_INT8, rows, queries);
    const uint64_t bytes = copies_lie_on_the_host() ? 0 : fixture_table("t").search_copy_bytes;
    ck_assert_uint_eq(room - budget_room(budget()), gpu_cost(bytes));

    create_filler(room, _i ? PLACEMENT_CACHED : PLACEMENT_RESIDENT);
    search_both(queries);
    ck_assert_int_eq(fixture_table("t").search_copy_bytes > 0, copies_lie_on_the_host());
    fixture_drop("filler");
    ck_assert_uint_eq(budget_room(budget()), room);
}
END_TEST

START_TEST(a_cached_table_takes_it_from_the_shared_cache)
{
    const uint64_t rows = 100000;
    const float *queries = draw(QUERIES, 0, 1);
    spy_open_engine(32 << 20);
    for (int i = 0; i < 2; i++)
        fixture_create(
            twins[i], rows, DIM,
            (struct table_options){.row_type = given(ROW_FLOAT32),
                                   .placement = given(PLACEMENT_CACHED),
                                   .search_copy = given(i ? SEARCH_COPY_NONE : SEARCH_COPY_INT4)});
    set_both(0, 1, rows, draw(rows, 0, 1));
    const uint64_t lines = fixture_table("t").cache_rows;
    await_copy(SEARCH_COPY_INT4, rows, queries);
    ck_assert_int_eq(fixture_table("t").cache_rows < lines, !copies_lie_on_the_host());
    ck_assert_uint_le(budget()->used, budget()->limit);
    write_and_search(3000, 7, 0, 2);
}
END_TEST

SUITE(search_copy)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, writes_keep_it_up_wherever_they_move_the_rows, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, it_follows_a_table_that_grows_and_is_compacted, 0, 2);
    tcase_add_loop_test(tests, a_search_beside_writes_keeps_its_version, 0, TOPK_KINDS);
    tcase_add_loop_test(tests, it_changes_no_answer_while_it_is_built_and_written, 0, 2);
    tcase_add_loop_test(tests, a_cached_table_is_streamed_if_its_copy_rules_out_too_little, 0, 2);
    tcase_add_test(tests, it_is_centred_again_after_the_rows_have_moved);
    tcase_add_test(tests,
                   left_to_choose_it_comes_for_a_large_table_and_widens_if_many_rows_survive);
    tcase_add_test(tests, it_is_given_up_when_memory_is_short_and_only_if_that_helps);
    tcase_add_test(tests, it_is_not_built_without_memory_to_spare);
    tcase_add_loop_test(tests, a_device_lends_it_budget_and_takes_that_back_for_a_table_or_a_cache,
                        0, 2);
    tcase_add_test(tests, a_cached_table_takes_it_from_the_shared_cache);
}

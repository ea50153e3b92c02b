/* Searches of tables on disk: against the models, and against a twin that lies in memory. */
#include <errno.h>
#include <math.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/engine/context.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/engine/topk_spy.h"
#include "tests/support/engine/where_rounds.h"

enum {
    COPIES = 3,
    K = 10,
};

static const enum search_copy_choice copies[COPIES] = {SEARCH_COPY_INT4, SEARCH_COPY_INT8,
                                                       SEARCH_COPY_NONE};

static void open_engine(uint64_t checkpoint_after)
{
    struct engine_config config = oracle_config("state");
    struct status status;
    config.state.checkpoint_after = checkpoint_after;
    fixture_close(); /* Its lanes read what the spy is about to write. */
    spy_open_configured(config);
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
}

static void setup(void)
{
    files_setup_in_memory();
    open_engine(0);
}

static void teardown(void)
{
    disk_spy_fail_transfers(0);
    log_set_level(LOG_LEVEL_INFO);
    fixture_close();
    files_teardown();
}

/* Afterwards no row is dirty. */
static void checkpoint(void)
{
    open_engine(1);
    while (fixture_table("t").log_bytes > 0)
        usleep(1000);
    open_engine(0);
}

static struct where_model open_model(unsigned turn)
{
    static const uint32_t dims[] = {16, 21, 32, 17, 170};
    struct where_model model = {.kind = TOPK_ON_DISK | (turn % 2 ? TOPK_SPARSE : TOPK_CACHED),
                                .type = turn % 4 < 2 ? ROW_FLOAT32 : ROW_FLOAT16,
                                .search_copy = copies[turn % COPIES],
                                .dim = dims[turn % 5],
                                .rows = (turn % 5 == 4 ? 300 : 600) + 37 * turn % 256,
                                .seed = turn};
    where_model_open(&model);
    checkpoint();
    return model;
}

START_TEST(every_combination_gives_the_models_answer)
{
    struct where_model model = open_model((unsigned)_i);
    where_rounds_between_writes(&model, suite_is_small() ? 6 : 24);
    where_model_close(&model);
}
END_TEST

START_TEST(a_search_keeps_its_version_beside_a_write)
{
    struct where_model model = open_model((unsigned)_i);
    where_rounds_beside_writes(&model, suite_is_small() ? 4 : 12);
    where_model_close(&model);
}
END_TEST

static const char *const twins[] = {"t", "plain"};
static struct topk_model shape; /* only draws values */

static void set_twins(uint64_t first, uint64_t count, const float *values)
{
    for (int i = 0; i < 2; i++)
        fixture_set(twins[i], (int64_t *)topk_model_rows(first, 1, count), count, values,
                    shape.dim);
}

static void make_twins(uint32_t rows, uint32_t dim, bool sparse, enum search_copy_choice copy)
{
    shape = (struct topk_model){.dim = dim, .rows = rows, .seed = rows};
    for (int i = 0; i < 2; i++)
        fixture_create(twins[i], sparse ? 0 : rows, dim,
                       (struct table_options){.host_rows = {i == 0, 50},
                                              .search_copy = given(i ? SEARCH_COPY_NONE : copy)});
    set_twins(0, rows, topk_model_draw(&shape, rows));
    checkpoint();
}

static struct topk_args args_for(const float *queries, uint64_t count)
{
    return (struct topk_args){
        .table = {"t"}, .k = K, .queries = matrix_of(DTYPE_FLOAT32, queries, count, shape.dim)};
}

/* Returns the bytes that it read from the disk. A GPU may round the scores of listed rows and of
 * scanned ones differently. */
static uint64_t search_twins(struct topk_args args)
{
    struct topk_result results[2];
    const uint64_t before = disk_spy_transferred_bytes();
    for (int i = 0; i < 2; i++) {
        args.table.name = twins[i];
        struct request *search = topk_request_in(MEMORY_HOST, args);
        FIXTURE_OK(search);
        results[i] = topk_result_of(search);
    }
    ck_assert_mem_eq(results[0].ids.data, results[1].ids.data, tensor_bytes(&results[1].ids));
    if (!suite_backend()->is_gpu)
        ck_assert_mem_eq(results[0].scores.data, results[1].scores.data,
                         tensor_bytes(&results[1].scores));
    return disk_spy_transferred_bytes() - before;
}

/* False if the backend makes none. */
static bool await_copy(uint64_t rows)
{
    search_twins(args_for(topk_model_draw(&shape, 1), 1));
    if (!suite_backend()->ops->narrow_rows)
        return false;
    for (int naps = 0; fixture_table("t").search_copy_rows < rows; naps++) {
        ck_assert_int_lt(naps, 10000);
        usleep(1000);
    }
    return true;
}

/* It takes two windows. */
START_TEST(the_copy_spares_a_search_most_of_the_file)
{
    make_twins(9000, 256, _i % 2, copies[_i]);
    const uint64_t file = fixture_table("t").disk_bytes;
    const bool has_copy = copies[_i] != SEARCH_COPY_NONE && await_copy(9000);
    const float *queries = topk_model_draw(&shape, 2);
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
        struct topk_args args = args_for(queries, 1);
        args.metric = metric;
        const uint64_t read = search_twins(args);
        ck_assert(has_copy ? copies[_i] == SEARCH_COPY_INT4 || read < file / 10 : read >= file);
    }
    set_twins(8998, 2, queries);
    if (_i % 2)
        set_twins(9000, 2, queries);
    search_twins(args_for(queries, 2));
}
END_TEST

START_TEST(a_write_goes_on_while_the_copy_waits_for_the_disk)
{
    if (!suite_backend()->ops->narrow_rows)
        return;
    make_twins(700, 16, _i, SEARCH_COPY_INT8);
    float *query = topk_model_draw(&shape, 1);
    query[0] = NAN;
    disk_spy_hold_transfers(true);
    fixture_refused(topk_request_in(MEMORY_HOST, args_for(query, 1)), STATUS_BAD_REQUEST, "NaN");
    while (disk_spy_held() == 0)
        usleep(100);
    query[0] = 50;
    set_twins(300, 1, query);
    disk_spy_hold_transfers(false);
    await_copy(700);
    search_twins(args_for(query, 1));
}
END_TEST

/* Their bounds all reach the k-th score, so the rounds must end in streaming. */
START_TEST(equal_rows_go_by_their_ids)
{
    make_twins(9000, 16, _i, SEARCH_COPY_INT8);
    float *rows = fixture_alloc(8800, 16 * sizeof *rows);
    for (size_t i = 0; i < (size_t)8800 * 16; i++)
        rows[i] = i % 16 == 0 ? 8 : 0;
    set_twins(100, 8800, rows);
    await_copy(9000);
    search_twins(args_for(rows, 2));
    struct topk_args all = args_for(rows, 1);
    all.k = 8800;
    search_twins(all);
}
END_TEST

/* Leaves it so many rows, for good. */
static void cut_copy(uint64_t rows)
{
    struct status status;
    struct table *table;
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "t",
                         (struct optional){0}, &table, &status),
              &status);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        search_copy_hold(each);
        each->search_copy.narrow.row_count = min_u64(each->search_copy.narrow.row_count, rows);
        each->search_copy.rests_until_ns = UINT64_MAX;
        search_copy_release(each);
    }
    table_release(table);
}

/* The equal rows make it take a second round, before which the copy is cut. */
START_TEST(a_copy_may_be_there_in_part_or_go_in_mid_search)
{
    make_twins(2000, 16, _i, SEARCH_COPY_INT8);
    float *rows = fixture_alloc(200, 16 * sizeof *rows);
    for (size_t i = 0; i < 200; i++)
        rows[i * 16] = 8;
    set_twins(1500, 200, rows);
    await_copy(2000);
    struct request *search = topk_request_in(MEMORY_HOST, args_for(rows, 1));
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    while (spy_held_rows() > 200) {
        spy_pass_job();
        ck_assert(spy_await_job(search));
    }
    cut_copy(1024);
    spy_release();
    spy_await(search);
    for (int place = 0; place < K; place++)
        ck_assert_int_eq(topk_id_at(search->result.topk, place), 1500 + place);
    search_twins(args_for(rows, 1));
    search_twins(args_for(topk_model_draw(&shape, 20), 20));
}
END_TEST

START_TEST(queries_may_be_rows_or_beyond_float32)
{
    make_twins(700, 16, _i, SEARCH_COPY_INT8);
    await_copy(700);
    float *queries = topk_model_draw(&shape, 3);
    for (size_t i = 0; i < 16; i++) {
        queries[i] *= 0x1p100F;
        queries[16 + i] *= 0x1p20F;
    }
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++) {
        struct topk_args args = args_for(queries, 3);
        args.metric = metric;
        args.exclude.ids = vector_of(DTYPE_INT64, topk_model_rows(0, 3, 200), 200);
        search_twins(args);
        args.candidates.ids = vector_of(DTYPE_INT64, topk_model_rows(1, 2, 400), 400);
        search_twins(args);
        args.queries = (struct tensor){0};
        args.query_ids = vector_of(DTYPE_INT64, (int64_t[]){5, 699, 5, 800}, 4);
        search_twins(args);
        args.query_table = "t";
        search_twins(args);
    }
    queries[40] = NAN;
    fixture_refused(topk_request_in(MEMORY_HOST, args_for(queries, 3)), STATUS_BAD_REQUEST,
                    "queries[2][8] is NaN");
}
END_TEST

START_TEST(a_search_fails_with_its_disk)
{
    make_twins(700, 16, false, copies[_i]);
    if (copies[_i] != SEARCH_COPY_NONE)
        await_copy(700);
    const struct topk_args args = args_for(topk_model_draw(&shape, 1), 1);
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_fail_transfers(EIO);
    fixture_refused(topk_request_in(MEMORY_HOST, args), STATUS_UNAVAILABLE,
                    "table \"t\": cannot read its rows from the disk: Input/output error");
    disk_spy_fail_transfers(0);
    search_twins(args);
}
END_TEST

SUITE(disk_search)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    json_request_add_fixture(tests);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, every_combination_gives_the_models_answer, 0, 2 * COPIES);
    tcase_add_loop_test(tests, a_search_keeps_its_version_beside_a_write, 0, 2 * COPIES);
    tcase_add_loop_test(tests, the_copy_spares_a_search_most_of_the_file, 0, COPIES);
    tcase_add_loop_test(tests, a_write_goes_on_while_the_copy_waits_for_the_disk, 0, 2);
    tcase_add_loop_test(tests, equal_rows_go_by_their_ids, 0, 2);
    tcase_add_loop_test(tests, a_copy_may_be_there_in_part_or_go_in_mid_search, 0, 2);
    tcase_add_loop_test(tests, queries_may_be_rows_or_beyond_float32, 0, 2);
    tcase_add_loop_test(tests, a_search_fails_with_its_disk, 1, COPIES);
}

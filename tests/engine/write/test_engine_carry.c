/* Writes that are acknowledged while their table is being swapped, and writes beside a bulk one. */
#include "tests/support/engine/oracle.h"
#include "tests/support/engine/watch.h"

static uint64_t seed;
static struct oracle serving;
static struct oracle coming; /* the file, and the writes that it must get */
static struct oracle_write load;

static struct engine_config config(void)
{
    return oracle_config("state");
}

static void open_engine(void)
{
    struct status status;
    oracle_write_files();
    watch_open(config());
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
}

/* It stops while it warms its cache, which is after its checkpoint. */
static void start_swap(bool sparse)
{
    seed = 11;
    open_engine();
    serving = (struct oracle){"items", sparse, .options.cache_rows = given(128)};
    oracle_run(&serving, REQUEST_LOAD, &seed);
    oracle_run(&serving, REQUEST_UPDATE, &seed);
    oracle_check(&serving);
    oracle_plan(&serving, REQUEST_LOAD, &seed, &load);
    coming = serving;
    oracle_enter(&coming, &load, NULL);
    watch_stop_at(WATCH_FILL, &load.request);
}

static void write_meanwhile(int count, bool names_generation)
{
    static struct oracle_write write;
    for (int i = 0; i < count; i++) {
        oracle_plan(&serving, i % 5 == 4 ? REQUEST_DELETE : REQUEST_UPDATE, &seed, &write);
        write.request.args.write.table.if_generation =
            (struct optional){names_generation, serving.generation};
        FIXTURE_OK(&write.request);
        ck_assert(oracle_enter(&serving, &write, &write.request.result.write));
        if (!names_generation)
            oracle_enter(&coming, &write, NULL);
    }
}

static void expect_swapped(struct request *request)
{
    ASSERT_OK(fixture_await(request), &request->status);
    ck_assert_uint_gt(request->result.write.version, serving.version);
    coming.version = request->result.write.version;
    coming.generation = request->result.write.generation;
    coming.unstamped = false;
    oracle_check(&coming);
    oracle_run(&coming, REQUEST_UPDATE, &seed);
    oracle_restart(config());
    oracle_check(&coming);
}

START_TEST(writes_of_every_kind_reach_the_new_table_in_order_and_stay)
{
    start_swap(_i);
    write_meanwhile(150, false);
    write_meanwhile(5, true);
    write_meanwhile(3, false);
    watch_release();
    expect_swapped(&load.request);
}
END_TEST

/* Its backlog is long enough to be caught up with before writes are paused. */
START_TEST(a_swap_that_waits_behind_another_gets_them_too)
{
    static struct oracle_write second;
    start_swap(_i);
    write_meanwhile(10, false);
    oracle_plan(&serving, REQUEST_LOAD, &seed, &second);
    fixture_submit(&second.request);
    oracle_enter(&coming, &second, NULL);
    write_meanwhile(600, false);
    watch_release();
    ASSERT_OK(fixture_await(&load.request), &load.request.status);
    expect_swapped(&second.request);
}
END_TEST

/* The file has fewer rows, or the new row type cannot hold the value. */
START_TEST(a_write_that_the_new_table_cannot_take_fails_the_swap)
{
    const int64_t id = _i ? 0 : ORACLE_IDS;
    const float values[ORACLE_DIM] = {1e6F, 2, 3};
    const struct feature_args feature = {.table.name = "items", .ids = INTEGERS(id, 1)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    struct request swap = {
        .kind = REQUEST_LOAD,
        .args.load = {"items", .file.path = "dense", .replace = true,
                      .options.row_type = given(_i ? ROW_FLOAT16 : ROW_FLOAT32)}};
    open_engine();
    fixture_create("items", ORACLE_IDS + 1, ORACLE_DIM, model_placed(128));
    swap.args.load.file.tags_tensor = "tags";
    FIXTURE_OK(&lookup);
    const uint64_t generation = fixture_table("items").generation;
    watch_stop_at(WATCH_FILL, &swap);
    fixture_set("items", (int64_t[]){1}, 1, (float[]){1, 2, 3}, ORACLE_DIM);
    fixture_set("items", &id, 1, values, ORACLE_DIM);
    watch_release();
    ck_assert_int_eq(fixture_await(&swap), STATUS_CONFLICT);
    ck_assert_ptr_nonnull(strstr(swap.status.message, "cannot take a write"));
    oracle_restart(config());
    ck_assert_uint_eq(fixture_table("items").generation, generation);
    lookup = (struct request){.kind = REQUEST_LOOKUP, .args = lookup.args};
    FIXTURE_OK(&lookup);
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        ck_assert_float_eq(((const float *)lookup.result.lookup.outputs[0].data)[i], values[i]);
}
END_TEST

START_TEST(writes_go_with_a_table_that_is_renamed_meanwhile)
{
    struct request rename = {.kind = REQUEST_RENAME,
                             .args.rename.tables = {&(struct renaming){"items", "old"}, 1}};
    start_swap(false);
    const struct oracle file = coming;
    write_meanwhile(10, false);
    FIXTURE_OK(&rename);
    serving.name = "old";
    coming = file;
    watch_release();
    expect_swapped(&load.request);
    serving.version = rename.result.write.tables[0].version;
    oracle_check(&serving);
}
END_TEST

/* The bulk write stops before it changes its cache; the small table has none. */
START_TEST(a_bulk_write_holds_up_only_the_writes_to_its_own_table)
{
    enum {
        ROWS = 20000,
        DIM = 32
    };
    open_engine();
    fixture_create("large", ROWS, DIM, model_placed(128));
    fixture_create("small", 1, 1, model_placed(0));
    int64_t *ids = fixture_alloc(ROWS, sizeof *ids);
    const float *zeros = fixture_alloc(ROWS, DIM * sizeof *zeros);
    for (int i = 0; i < ROWS; i++)
        ids[i] = i;
    struct request bulk = {.kind = REQUEST_UPDATE,
                           .args.write = {.table.name = "large",
                                          .ids = vector_of(DTYPE_INT64, ids, ROWS),
                                          .values = matrix_of(DTYPE_FLOAT32, zeros, ROWS, DIM)}};
    struct request behind = {.kind = REQUEST_DELETE,
                             .args.write = {.table.name = "large", .ids = INTEGERS(5)}};
    struct request create = {.kind = REQUEST_CREATE, .args.create = {"new", 1, given(1)}};
    watch_stop_at(WATCH_PATCH, &bulk);
    fixture_submit(&behind);
    fixture_submit(&create);
    for (int i = 0; i < 20; i++)
        fixture_set("small", ids, 1, zeros, 1);
    ck_assert_uint_eq(fixture_place(&behind), 0);
    watch_release();
    ASSERT_OK(fixture_await(&bulk), &bulk.status);
    ASSERT_OK(fixture_await(&behind), &behind.status);
    ASSERT_OK(fixture_await(&create), &create.status);
    ck_assert_uint_eq(behind.result.write.version, bulk.result.write.version + 1);
}
END_TEST

SUITE(engine_carry)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, writes_of_every_kind_reach_the_new_table_in_order_and_stay, 0, 2);
    tcase_add_loop_test(tests, a_swap_that_waits_behind_another_gets_them_too, 0, 2);
    tcase_add_loop_test(tests, a_write_that_the_new_table_cannot_take_fails_the_swap, 0, 2);
    tcase_add_test(tests, writes_go_with_a_table_that_is_renamed_meanwhile);
    tcase_add_test(tests, a_bulk_write_holds_up_only_the_writes_to_its_own_table);
}

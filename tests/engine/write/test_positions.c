/* Writes with a position count once: in a group, over a restart, in a snapshot and over a swap.
 * Every batch adds 1 to the one value of row 0. */
#include <stdio.h>
#include <unistd.h>

#include "tests/support/engine/oracle.h"
#include "tests/support/engine/watch.h"

#define NONE UINT64_MAX

static uint64_t checkpoint_after;

static struct engine_config config(void)
{
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = checkpoint_after;
    return config;
}

static void start(uint64_t rows)
{
    struct status status;
    watch_open(config());
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    fixture_create("items", rows, 1, model_placed(128));
}

static struct request *batch(const char *source, uint64_t position)
{
    static const int64_t id = 0;
    static const float one = 1;
    struct request *request = fixture_alloc(1, sizeof *request);
    request->kind = REQUEST_UPDATE;
    request->args.write = (struct write_args){.table.name = "items",
                                              .ids = vector_of(DTYPE_INT64, &id, 1),
                                              .values = matrix_of(DTYPE_FLOAT32, &one, 1, 1),
                                              .op = UPDATE_ADD,
                                              .source = source,
                                              .position = given(position)};
    return request;
}

static bool applies(struct request *request)
{
    FIXTURE_OK(request);
    return !request->result.write.repeated;
}

static void feed(const char *source, uint64_t first, uint64_t last)
{
    for (uint64_t position = first; position <= last; position++)
        ck_assert(applies(batch(source, position)));
}

static void expect(const char *source, uint64_t position, float sum)
{
    const struct feature_args feature = {.table.name = "items", .ids = INTEGERS(0)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    const struct table_info table = fixture_table("items");
    const struct optional found = positions_find(&table.positions, source);
    ck_assert_uint_eq(found.given ? found.value : NONE, position);
    FIXTURE_OK(&lookup);
    ck_assert_float_eq(*(const float *)lookup.result.lookup.outputs[0].data, sum);
}

static void expect_kept(const char *source, uint64_t position, float sum)
{
    expect(source, position, sum);
    oracle_restart(config());
    expect(source, position, sum);
}

static void snapshot(void)
{
    struct request request = {.kind = REQUEST_SNAPSHOT,
                              .args.snapshot = {.table.name = "items", .path = "file"}};
    FIXTURE_OK(&request);
}

static struct request *load(const char *table)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    request->kind = REQUEST_LOAD;
    request->args.load = (struct load_args){table, .file.path = "file", .replace = true};
    return request;
}

START_TEST(a_batch_at_or_below_the_position_changes_nothing)
{
    start(_i ? 0 : 200);
    feed("a", 0, 2);
    feed("b", 7, 7);
    const uint64_t version = fixture_table("items").version;
    struct request *deletion = batch("a", 2);
    deletion->kind = REQUEST_DELETE;
    ck_assert(!applies(batch("a", 0)) && !applies(batch("b", 6)) && !applies(deletion));
    ck_assert_uint_eq(deletion->result.write.version, version);
    expect_kept("a", 2, 4);
    ck_assert(!applies(batch("b", 7)));
    deletion = batch("a", INT64_MAX);
    deletion->kind = REQUEST_DELETE;
    ck_assert(applies(deletion));
    struct request *empty = batch("b", 9);
    empty->kind = REQUEST_DELETE;
    empty->args.write.ids.shape[0] = 0;
    ck_assert(applies(empty));
    expect_kept("a", INT64_MAX, 0);
    expect("b", 9, 0);
}
END_TEST

START_TEST(a_refused_batch_leaves_the_position)
{
    start(200);
    struct request *request = batch("a", 5);
    request->args.write.ids = INTEGERS(200);
    fixture_refused(request, STATUS_OUT_OF_BOUNDS, "200");
    request = batch("a", 5);
    request->args.write.position.given = false;
    fixture_refused(request, STATUS_BAD_REQUEST, "both or neither");
    fixture_refused(batch(NULL, 5), STATUS_BAD_REQUEST, "both or neither");
    fixture_refused(batch("", 5), STATUS_BAD_REQUEST, "1 to 255");
    fixture_refused(batch("a", UINT64_C(1) << 63), STATUS_BAD_REQUEST, "below 2^63");
    for (const char *const *name = (const char *[]){"a\n", "a\"", "a\\", "\xff", NULL}; *name;
         name++)
        fixture_refused(batch(*name, 5), STATUS_BAD_REQUEST, "printable");
    request = batch("a", 5);
    request->args.write.if_position = given(4);
    fixture_refused(request, STATUS_CONFLICT, "is at 0");
    expect("a", NONE, 0);
    request->args.write.if_position = given(0);
    ck_assert(applies(request));
    ck_assert(!applies(request));
    request->args.write.position = given(6);
    fixture_refused(request, STATUS_CONFLICT, "is at 5");
    expect_kept("a", 5, 1);
}
END_TEST

/* They queue behind a write that is stopped. */
START_TEST(repeats_within_one_group_count_once)
{
    struct request *requests[90];
    unsigned applied = 0;
    start(200);
    struct request *first = batch("first", 0);
    watch_stop_at(WATCH_PATCH, first);
    for (unsigned i = 0; i < 90; i++)
        fixture_submit(requests[i] = batch(i % 3 == 0 ? "a" : i % 3 == 1 ? "b" : "c", i / 9));
    watch_release();
    ASSERT_OK(fixture_await(first), &first->status);
    for (unsigned i = 0; i < 90; i++) {
        ASSERT_OK(fixture_await(requests[i]), &requests[i]->status);
        applied += !requests[i]->result.write.repeated;
    }
    ck_assert_uint_eq(applied, 30);
    expect_kept("c", 9, 31);
}
END_TEST

START_TEST(a_write_that_has_a_file_of_its_own_keeps_its_position)
{
    enum {
        ROWS = 300000
    };
    start(ROWS);
    int64_t *ids = fixture_alloc(ROWS, sizeof *ids);
    float *ones = fixture_alloc(ROWS, sizeof *ones);
    for (int i = 0; i < ROWS; i++) {
        ids[i] = i;
        ones[i] = 1;
    }
    struct request *large = batch("a", 3);
    large->args.write.ids = vector_of(DTYPE_INT64, ids, ROWS);
    large->args.write.values = matrix_of(DTYPE_FLOAT32, ones, ROWS, 1);
    ck_assert(applies(large) && !applies(large));
    expect_kept("a", 3, 1);
}
END_TEST

START_TEST(a_checkpoint_has_the_positions_of_the_log_that_it_ends)
{
    checkpoint_after = 1;
    start(200);
    feed("a", 1, 5);
    while (fixture_table("items").log_bytes > 0)
        usleep(1000);
    checkpoint_after = 0;
    expect_kept("a", 5, 5);
    feed("b", 1, 1);
    expect_kept("a", 5, 6);
}
END_TEST

static const char *longest_name(unsigned number)
{
    static char name[LIMIT_NAME_BYTES + 1];
    snprintf(name, sizeof name, "é %0*u", LIMIT_NAME_BYTES - 3, number * 7919 % 10007);
    return name;
}

START_TEST(a_snapshot_holds_as_many_sources_as_a_table)
{
    start(200);
    for (unsigned i = 0; i < LIMIT_SOURCES; i++)
        ck_assert(applies(batch(longest_name(i), INT64_MAX - 1 - i)));
    fixture_refused(batch("one more", 1), STATUS_TOO_LARGE, "at most 1024");
    snapshot();
    feed(longest_name(0), INT64_MAX, INT64_MAX);
    FIXTURE_OK(load("items"));
    expect_kept(longest_name(0), INT64_MAX - 1, LIMIT_SOURCES);
    const struct positions positions = fixture_table("items").positions;
    for (unsigned i = 0; i < LIMIT_SOURCES; i++)
        ck_assert_uint_eq(positions_find(&positions, longest_name(i)).value, INT64_MAX - 1 - i);
}
END_TEST

static void write_file_with(const char *positions)
{
    char header[256];
    snprintf(header, sizeof header,
             "{\"__metadata__\":{\"hotrow_positions\":\"%s\"},"
             "\"rows\":{\"dtype\":\"F32\",\"shape\":[1,1],\"data_offsets\":[0,4]}}",
             positions);
    files_write_safetensors_raw("file", header, &(float){40}, sizeof(float));
}

START_TEST(any_safetensors_file_may_give_positions)
{
    static const char *const bad[] = {
        "[1]", "{\\\"a\\\":-1}", "{\\\"a\\\":1.5}", "{\\\"\\\":1}", "{\\\"a\\\":1,\\\"a\\\":2}",
        "{"};
    start(1);
    feed("old", 1, 1);
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        write_file_with(bad[i]);
        fixture_refused(load("items"), STATUS_BAD_FILE, "hotrow_positions");
    }
    write_file_with("{\\\"a\\\": 40}");
    FIXTURE_OK(load("items"));
    expect_kept("a", 40, 40);
    expect("old", NONE, 40);
}
END_TEST

START_TEST(a_rename_brings_the_new_tables_own)
{
    struct request rename = {
        .kind = REQUEST_RENAME,
        .args.rename = {.tables = {&(struct renaming){"next", "items"}, 1}, .replace = true}};
    start(200);
    feed("a", 1, 3);
    snapshot();
    feed("a", 4, 9);
    struct request *next = load("next");
    next->args.load.options.temporary = _i;
    FIXTURE_OK(next);
    FIXTURE_OK(&rename);
    expect_kept("a", 3, 3);
}
END_TEST

/* The file has had source "a" up to 10. The old table gets `before` first, and then up to 100. */
static const struct {
    uint64_t before;
    uint64_t position; /* of the new table */
} swaps[] = {{10, 100}, {4, 100}, {11, 10}};

START_TEST(a_swap_neither_repeats_nor_skips_a_batch)
{
    start(200);
    feed("a", 1, 10);
    snapshot();
    fixture_drop("items");
    fixture_create("items", 200, 1, model_placed(128));
    feed("a", 1, swaps[_i].before);
    feed("unknown to the file", 1, 1);
    expect("a", swaps[_i].before, (float)swaps[_i].before + 1);
    struct request *swap = load("items");
    watch_stop_at(WATCH_FILL, swap);
    feed("a", swaps[_i].before + 1, 100);
    ck_assert(!applies(batch("a", 100)));
    feed("unknown to the file", 2, 3);
    struct request *conditional = batch("unknown to the file", 4);
    conditional->args.write.if_position = given(3);
    ck_assert(applies(conditional));
    watch_release();
    ASSERT_OK(fixture_await(swap), &swap->status);
    expect_kept("a", swaps[_i].position, (float)swaps[_i].position + 3);
    feed("a", swaps[_i].position + 1, 101);
    expect("unknown to the file", 4, 104);
}
END_TEST

START_TEST(a_carried_write_keeps_its_condition)
{
    start(200);
    snapshot();
    feed("a", 1, 2);
    expect("a", 2, 2);
    struct request *swap = load("items");
    struct request *conditional = batch("a", 3);
    conditional->args.write.if_position = given(2);
    watch_stop_at(WATCH_FILL, swap);
    ck_assert(applies(conditional));
    watch_release();
    ASSERT_OK(fixture_await(swap), &swap->status);
    expect_kept("a", NONE, 0);
}
END_TEST

/* Such a write has no line to patch, but still copies the fallback row from the host tier. */
START_TEST(an_empty_batch_leaves_no_work_on_the_gpu)
{
    struct request *empty = batch("a", 1);
    empty->kind = REQUEST_DELETE;
    empty->args.write.ids.shape[0] = 0;
    watch_open(fixture_config());
    fixture_create("items", 200, 1,
                   (struct table_options){.cache_rows = given(128), .fallback_id = given(3)});
    watch_calls(WATCH_WAIT);
    ck_assert(applies(empty));
    ck_assert_uint_gt(watch_calls(WATCH_WAIT), 0);
    fixture_drop("items");
}
END_TEST

SUITE(positions)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, a_batch_at_or_below_the_position_changes_nothing, 0, 2);
    tcase_add_test(tests, an_empty_batch_leaves_no_work_on_the_gpu);
    tcase_add_test(tests, a_refused_batch_leaves_the_position);
    tcase_add_test(tests, repeats_within_one_group_count_once);
    tcase_add_test(tests, a_write_that_has_a_file_of_its_own_keeps_its_position);
    tcase_add_test(tests, a_checkpoint_has_the_positions_of_the_log_that_it_ends);
    tcase_add_test(tests, a_snapshot_holds_as_many_sources_as_a_table);
    tcase_add_test(tests, any_safetensors_file_may_give_positions);
    tcase_add_loop_test(tests, a_rename_brings_the_new_tables_own, 0, 2);
    tcase_add_loop_test(tests, a_swap_neither_repeats_nor_skips_a_batch, 0, 3);
    tcase_add_test(tests, a_carried_write_keeps_its_condition);
}

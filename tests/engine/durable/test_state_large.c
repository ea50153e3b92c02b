/* Large writes, which have files of their own, and large numbers of tables. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/durable/files/directory.h"
#include "daemon/durable/files/write_record.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"

enum {
    ROWS = 3000, /* which make several pieces */
    DIM = 256,
};

static struct engine_config config_without_checkpoints(const char *directory)
{
    struct engine_config config = oracle_config(directory);
    config.state.checkpoint_after = UINT64_C(1) << 40;
    return config;
}

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    glob(files_path(pattern), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void check_model(const struct model *model)
{
    ck_assert_uint_eq(fixture_table(model->name).version, model->version);
    model_lookup_ids(model, model_ids(model, 0, model->size));
}

/* The narrow table's deletes are large too. */
START_TEST(large_writes_come_back_and_their_files_go)
{
    const uint64_t rows = _i / 2 ? 150000 : ROWS;
    struct engine_config config = config_without_checkpoints("state");
    oracle_restart(config);
    struct model *model =
        model_filled((struct model){"items", rows, _i / 2 ? 1 : DIM, .sparse = _i % 2});
    model_delete(model, model_ids(model, 7, rows - 100));
    model_update(model, model_ids(model, rows / 10, rows - rows / 10), UPDATE_SET);
    model_update(model, model_ids(model, 0, 20), UPDATE_SET);
    /* The last table has shrunk enough for a checkpoint. */
    ck_assert(_i == 3 || count_files("state/writes/*") == (_i / 2 ? 3U : 2U));
    fixture_close();
    config.state.checkpoint_after = 1;
    oracle_restart(config);
    check_model(model);
    while (count_files("state/writes/*") > 0)
        usleep(1000);
    oracle_restart(config_without_checkpoints("state"));
    check_model(model);
    model_update(model, model_ids(model, 0, rows), UPDATE_SET);
    fixture_drop("items");
    while (count_files("state/*/*") > 0)
        usleep(1000);
}
END_TEST

/* Each row has its number as its values, and as its tags. */
static struct request numbered_write(void)
{
    int64_t *ids = fixture_alloc(ROWS, sizeof *ids);
    float *values = fixture_alloc((size_t)ROWS * DIM, sizeof *values);
    for (int64_t row = 0; row < ROWS; row++)
        for (int column = 0; column < DIM; column++)
            values[row * DIM + column] = (float)(ids[row] = row);
    return (struct request){.kind = REQUEST_UPDATE,
                            .args.write = {.table.name = "items",
                                           .ids = vector_of(DTYPE_INT64, ids, ROWS),
                                           .values = matrix_of(DTYPE_FLOAT32, values, ROWS, DIM),
                                           .tags = vector_of(DTYPE_INT64, ids, ROWS)}};
}

/* True if the table has all of numbered_write(), and false if it has none of it. */
static bool has_numbered_write(void)
{
    const struct write_args write = numbered_write().args.write;
    const bool has = fixture_table("items").version == 2;
    const struct feature_args feature = {.table.name = "items", .ids = write.ids};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    FIXTURE_OK(&lookup);
    const size_t bytes = (size_t)ROWS * DIM * sizeof(float);
    ck_assert(memcmp(lookup.result.lookup.outputs[0].data,
                     has ? write.values.data : fixture_alloc(bytes, 1), bytes) == 0);
    for (uint64_t row = 1; has && row < ROWS; row += 997) {
        struct request topk = {
            .kind = REQUEST_TOPK,
            .args.topk = {.table.name = "items",
                          .k = 1,
                          .queries = vector_of(DTYPE_FLOAT32, write.values.data, DIM),
                          .filter = {.all = row, .none = ~row}}};
        FIXTURE_OK(&topk);
        ck_assert_uint_eq(*(const uint64_t *)topk.result.topk.ids.data, row);
    }
    fixture_forget();
    return has;
}

START_TEST(a_large_write_is_whole_or_nothing_whichever_call_fails)
{
    int after = 0;
    log_set_level(LOG_LEVEL_ERROR);
    for (bool written = false; !written; after++) {
        struct request write = numbered_write();
        disk_spy_start(files_make_folder("disk"));
        oracle_restart(config_without_checkpoints("disk/state"));
        fixture_create("items", ROWS, DIM, (struct table_options){0});
        disk_spy_fail((struct fault){after, EIO, .lasting = true, .late = _i});
        written = fixture_run(&write) == STATUS_OK;
        disk_spy_heal();
        ck_assert(written || write.status.code == STATUS_UNAVAILABLE);
        ck_assert_int_eq(has_numbered_write(), written);
        disk_spy_cut_power(files_path("cut"));
        fixture_close();
        disk_spy_stop();
        oracle_restart(config_without_checkpoints("cut/state"));
        const bool kept = has_numbered_write();
        ck_assert(kept || !written);
        while (count_files("cut/state/writes/*") != kept)
            usleep(1000);
        fixture_close();
        files_remove("disk");
        files_remove("cut");
    }
    ck_assert_int_gt(after, 8);
}
END_TEST

START_TEST(small_writes_pass_a_large_one_on_its_way_to_the_disk)
{
    struct oracle oracle = {.name = "dense"};
    struct request write = numbered_write();
    uint64_t seed = 1;
    oracle_restart(config_without_checkpoints("state"));
    fixture_create("items", ROWS, DIM, (struct table_options){0});
    oracle_run(&oracle, REQUEST_CREATE, &seed);
    disk_spy_hold("bulk-write");
    fixture_submit(&write);
    while (disk_spy_held() == 0)
        usleep(100);
    for (int i = 0; i < 10; i++)
        oracle_run(&oracle, REQUEST_UPDATE, &seed);
    ck_assert_uint_eq(fixture_table("items").version, 1);
    disk_spy_hold(NULL);
    ASSERT_OK(fixture_await(&write), &write.status);
    oracle_restart(config_without_checkpoints("state"));
    oracle_check(&oracle);
    ck_assert(has_numbered_write());
}
END_TEST

START_TEST(a_damaged_write_names_its_table_and_is_set_aside_with_it)
{
    struct engine_config config = config_without_checkpoints("state");
    struct request write = numbered_write();
    struct status status;
    char name[128];
    size_t bytes;
    oracle_restart(config);
    fixture_create("items", ROWS, DIM, (struct table_options){0});
    FIXTURE_OK(&write);
    const uint64_t generation = write.result.write.generation;
    snprintf(name, sizeof name, "state/writes/%s", directory_write_name(generation, 2).text);
    const void *content = files_read(files_path(name), &bytes);
    files_write(name, content, bytes - 1);
    fixture_reopen(config);
    ck_assert_int_eq(engine_recover(fixture_engine(), &status), STATUS_BAD_FILE);
    ck_assert_msg(strstr(status.message, "\"items\"") && strstr(status.message, name + 6), "%s",
                  status.message);
    files_write(name, content, bytes);
    config.state.set_aside = &write.args.write.table.name;
    config.state.set_aside_count = 1;
    oracle_restart(config);
    while (count_files("state/writes/*") > 0)
        usleep(1000);
    snprintf(name, sizeof name, "state/set-aside/%llu-2", (unsigned long long)generation);
    oracle_restart(config_without_checkpoints(name));
    ck_assert(has_numbered_write());
}
END_TEST

/* Format 1 kept a write of any size in its record. */
START_TEST(a_large_write_of_format_1_comes_back)
{
    struct request write = numbered_write();
    const struct write_args *args = &write.args.write;
    struct database database;
    struct write_content content;
    struct status status;
    oracle_restart(config_without_checkpoints("state"));
    fixture_create("items", ROWS, DIM, (struct table_options){0});
    FIXTURE_OK(&write);
    fixture_close();
    struct table table = {.generation = write.result.write.generation,
                          .host.format.stride = DIM * sizeof(float)};
    const struct write_batch batch = {
        .ids = args->ids.data, .count = ROWS, .rows = args->values.data, .tags = args->tags.data};
    const struct pending_write pending = {&table, 2, batch};
    ck_assert(record_make_content(&pending, false, &content));
    const struct change change = record_put_write(&pending, &content);
    ASSERT_OK(database_open(&database, files_path("state/log.mdb"), &status), &status);
    ASSERT_OK(database_commit(&database, &change, 1, &status), &status);
    database_close(&database);
    files_remove("state/writes");
    files_write("state/format", "hotrow state 1\n", 15);
    oracle_restart(config_without_checkpoints("state"));
    ck_assert(has_numbered_write());
}
END_TEST

/* A start would otherwise need the memory of the rows that have gone, which others may have taken.
 */
START_TEST(a_table_that_has_shrunk_gets_a_checkpoint)
{
    const uint64_t rows = 4 * (uint64_t)ROWS;
    const uint64_t step = _i ? 100 : rows - 100;
    oracle_restart(config_without_checkpoints("state"));
    struct model *model = model_filled((struct model){"items", rows, DIM, .sparse = true});
    for (uint64_t first = 0; first + step < rows; first += step)
        model_delete(model, model_ids(model, first, step));
    while (count_files("state/writes/*") > 0)
        usleep(1000);
    oracle_restart(config_without_checkpoints("state"));
    check_model(model);
}
END_TEST

static const char *name_of(int number)
{
    static char name[16];
    snprintf(name, sizeof name, "t%d", number * 7919 % 10000);
    return name;
}

/* Their names come in no order. */
START_TEST(thousands_of_tables_are_made_dropped_and_found_again)
{
    const int tables = suite_is_small() || strcmp(suite_backend_name(), "cpu") != 0 ? 200 : 4000;
    log_set_level(LOG_LEVEL_WARNING);
    oracle_restart(oracle_config("state"));
    for (int i = 0; i < tables; i++) {
        fixture_create(name_of(i), 1, 1, (struct table_options){0});
        fixture_set(name_of(i), &(int64_t){0}, 1, &(float){(float)i}, 1);
        if (i % 4 == 3)
            fixture_drop(name_of(i - 2));
    }
    oracle_restart(oracle_config("state"));
    ck_assert_uint_eq(fixture_stats().table_count, (size_t)(tables - tables / 4));
    for (int i = 0; i < tables; i += 2) {
        const struct feature_args feature = {.table.name = name_of(i), .ids = INTEGERS(0)};
        struct request lookup = {.kind = REQUEST_LOOKUP,
                                 .args.lookup = {.features = &feature, .feature_count = 1}};
        FIXTURE_OK(&lookup);
        ck_assert_float_eq(*(const float *)lookup.result.lookup.outputs[0].data, (float)i);
    }
}
END_TEST

START_TEST(a_stop_syncs_nothing_for_each_table)
{
    disk_spy_start(files_make_folder("disk"));
    oracle_restart(oracle_config("disk/state"));
    for (int i = 0; i < 20; i++) {
        const struct model *model =
            model_filled((struct model){name_of(i), 50, 4, .options = model_placed(16)});
        model_lookup_ids(model, model_ids(model, 0, 8));
    }
    const int syncs = disk_spy_syncs();
    fixture_close();
    ck_assert_int_eq(disk_spy_syncs(), syncs);
    ck_assert_uint_eq(count_files("disk/state/checkpoints/*.hot"), 20);
    disk_spy_stop();
}
END_TEST

SUITE(state_large)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, large_writes_come_back_and_their_files_go, 0, 4);
    tcase_add_loop_test(tests, a_large_write_is_whole_or_nothing_whichever_call_fails, 0, 2);
    tcase_add_test(tests, small_writes_pass_a_large_one_on_its_way_to_the_disk);
    tcase_add_test(tests, a_damaged_write_names_its_table_and_is_set_aside_with_it);
    tcase_add_test(tests, a_large_write_of_format_1_comes_back);
    tcase_add_loop_test(tests, a_table_that_has_shrunk_gets_a_checkpoint, 0, 2);
    tcase_add_test(tests, thousands_of_tables_are_made_dropped_and_found_again);
    tcase_add_test(tests, a_stop_syncs_nothing_for_each_table);
}

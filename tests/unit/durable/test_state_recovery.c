/* How a state directory carries on after the disk has failed or filled, or a file has changed. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/log.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/inspect.h"
#include "tests/support/engine/oracle.h"

/* The operator has made the directory, and nobody has synced its name. */
static void begin(uint64_t checkpoint_after)
{
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_start(files_make_folder("disk"));
    files_make_folder("disk/state");
    struct engine_config config = oracle_config("disk/state");
    config.state.checkpoint_after = checkpoint_after;
    oracle_restart(config);
}

static void cut_power(void)
{
    disk_spy_cut_power(files_path("cut"));
    fixture_close();
    disk_spy_stop();
    oracle_restart(oracle_config("cut/state"));
}

static void end(void)
{
    fixture_close();
    files_remove("disk");
    files_remove("cut");
}

/* Only the very last step of a commit stops the writes, and with them the checkpoints. */
static bool is_stopped(struct oracle *oracle)
{
    struct request request = {
        .kind = REQUEST_DELETE,
        .args.write = {.table.name = oracle->name, .ids = vector_of(DTYPE_INT64, oracle, 0)}};
    if (fixture_run(&request) == STATUS_OK) {
        oracle->version++;
        return false;
    }
    ck_assert_int_eq(request.status.code, STATUS_UNAVAILABLE);
    ck_assert_ptr_nonnull(strstr(request.status.message, "Input/output error; restart the daemon"));
    return true;
}

static bool checkpoint_comes(void)
{
    for (int waited = 0; waited < 20 && inspect_checkpoint_count(fixture_engine()) == 0; waited++)
        usleep(1000);
    return inspect_checkpoint_count(fixture_engine()) > 0;
}

START_TEST(a_checkpoint_that_fails_is_tried_again)
{
    int after = 0;
    for (bool stopped = false; !stopped; after++) {
        struct oracle oracle = {.name = "dense"};
        uint64_t seed = 3;
        begin(1);
        oracle_run(&oracle, REQUEST_LOAD, &seed);
        disk_spy_hold("checkpointer");
        oracle_run(&oracle, REQUEST_UPDATE, &seed);
        while (disk_spy_held() == 0)
            usleep(100);
        disk_spy_fail((struct fault){after, EIO, .late = _i});
        disk_spy_hold(NULL);
        while (!disk_spy_has_failed())
            usleep(100);
        disk_spy_heal();
        while (!stopped && !checkpoint_comes())
            stopped = is_stopped(&oracle);
        oracle_check(&oracle);
        cut_power();
        oracle_check(&oracle);
        end();
    }
    ck_assert_int_ge(after, 5);
}
END_TEST

START_TEST(a_load_of_all_tables_is_whole_or_nothing)
{
    const float rows[] = {1, 2};
    const struct files_tensor tensors[] = {{"a", "F32", 2, {2, 1}, .data = rows},
                                           {"b", "F32", 2, {1, 2}, .data = rows},
                                           {"c", "F32", 2, {1, 2}, .data = rows}};
    files_write_safetensors("model", tensors, 3);
    int after = 0;
    for (bool loaded = false; !loaded; after += suite_is_small() ? 5 : 1) {
        struct request load = {.kind = REQUEST_LOAD,
                               .args.load = {"m", .file.path = "model", .all = true}};
        begin(0);
        disk_spy_fail((struct fault){after, _i ? ENOMEM : EIO, .lasting = true});
        loaded = fixture_run(&load) == STATUS_OK;
        disk_spy_heal();
        ck_assert_uint_eq(fixture_stats().table_count, loaded ? 3 : 0);
        cut_power();
        ck_assert_uint_eq(fixture_stats().table_count, loaded ? 3 : 0);
        end();
    }
    ck_assert_int_gt(after, 12);
}
END_TEST

/* No file can grow past this, as on a disk that is full. */
static void limit_files(rlim_t bytes)
{
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}), 0);
}

/* Returns how many writes of this many rows there was room for. */
static int fill_log(const char *table, uint64_t rows)
{
    static const int64_t ids[] = {0, 1, 2, 3, 4, 5, 6, 7};
    struct request update = {.kind = REQUEST_UPDATE,
                             .args.write = {.table.name = table,
                                            .ids = vector_of(DTYPE_INT64, ids, rows),
                                            .tags = vector_of(DTYPE_INT64, ids, rows)}};
    int count = 0;
    while (fixture_run(&update) == STATUS_OK)
        count++;
    ck_assert_int_eq(update.status.code, STATUS_UNAVAILABLE);
    return count;
}

START_TEST(a_drop_frees_a_log_that_has_filled_the_disk)
{
    oracle_restart(oracle_config("state"));
    limit_files(2 << 20);
    fixture_create("items", 8, 100U << _i, (struct table_options){0});
    fixture_create("wide", 8, LIMIT_DIM, (struct table_options){0});
    for (int rows = 8; rows >= 0; rows--)
        fill_log("items", (uint64_t)rows);
    fixture_drop("items");
    while (fill_log("wide", 5) == 0) /* Each of these is too large for the spare pages. */
        usleep(1000);
    limit_files(RLIM_INFINITY);
}
END_TEST

/* The pause after each failure doubles, and would soon outlast the test. */
START_TEST(a_drop_frees_its_file_while_checkpoints_fail)
{
    struct engine_config config = oracle_config("state");
    struct oracle oracle = {.name = "dense"};
    uint64_t seed = 1;
    config.state.checkpoint_after = 1;
    oracle_restart(config);
    limit_files(512 << 10);
    fixture_create("large", 200000, 1, (struct table_options){0});
    fixture_set("large", &(int64_t){0}, 1, &(float){1}, 1);
    for (int round = 0; round < 20; round++) {
        oracle_run(&oracle, REQUEST_LOAD, &seed);
        oracle_run(&oracle, REQUEST_DROP, &seed);
        while (oracle_count_checkpoints("state") > 0)
            usleep(1000);
    }
    ck_assert_uint_eq(inspect_checkpoint_count(fixture_engine()), 0);
    limit_files(RLIM_INFINITY);
}
END_TEST

/* The load is held while it sets the old state aside: after the checksum, and before the rows. */
START_TEST(a_source_that_is_replaced_meanwhile_is_not_stored_as_the_other)
{
    struct request load = {
        .kind = REQUEST_LOAD,
        .args.load = {"items", .file.path = files_path("items.npy"), .file.trusted = true}};
    files_write_table("items.npy", 1, 1, &(float){1});
    oracle_restart(oracle_config("state"));
    fixture_create("items", 1, 1, (struct table_options){0});
    fixture_reopen(oracle_config("state"));
    disk_spy_hold("load");
    fixture_submit(&load);
    while (disk_spy_held() == 0)
        usleep(100);
    ck_assert_int_eq(
        rename(files_write_table("next.npy", 1, 1, &(float){2}), load.args.load.file.path), 0);
    disk_spy_hold(NULL);
    ck_assert_int_eq(fixture_await(&load), STATUS_BAD_FILE);
    ck_assert_ptr_nonnull(strstr(load.status.message, "changed while it was being read"));
    FIXTURE_OK(&load);
}
END_TEST

SUITE(state_recovery)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, a_checkpoint_that_fails_is_tried_again, 0, 2);
    tcase_add_loop_test(tests, a_load_of_all_tables_is_whole_or_nothing, 0, 2);
    tcase_add_loop_test(tests, a_drop_frees_a_log_that_has_filled_the_disk, 0, 6);
    tcase_add_test(tests, a_drop_frees_its_file_while_checkpoints_fail);
    tcase_add_test(tests, a_source_that_is_replaced_meanwhile_is_not_stored_as_the_other);
}

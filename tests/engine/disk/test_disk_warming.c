/* A table on disk holds its hot rows again after a restart or a swap. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/engine/context.h"
#include "daemon/engine/write/carry.h"
#include "tests/support/engine/disk_fixture.h"

enum {
    ROWS = 20000,
    DIM = 4,
    HOT_FIRST = 7000,
    HOT = 1400,
    STEPS = 3, /* in which those are read */
    HOTTEST = 20,
    CACHE_LINES = 4096,
};

static uint64_t figure(enum remote_figure which)
{
    return fixture_table("t").remote[which];
}

static void await_held(uint64_t rows)
{
    for (int naps = 0; figure(REMOTE_HELD) < rows; naps++) {
        ck_assert_int_lt(naps, 20000);
        usleep(1000);
    }
}

/* Its rows are in the file, and the hot ones in memory too. */
static struct model *open_hot(bool sparse, bool cached)
{
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = 1;
    oracle_restart(config);
    struct table_options options = model_placed(cached ? CACHE_LINES : 0);
    options.host_rows = given(2000);
    struct model *model = model_filled((struct model){"t", ROWS, DIM, sparse, .options = options});
    while (fixture_table("t").log_bytes > 0)
        usleep(1000);
    model_lookup_ids(model, model_ids(model, HOT_FIRST, HOT));
    await_held(HOT);
    model_lookup_ids(model, model_ids(model, HOT_FIRST, HOTTEST));
    return model;
}

/* A load is answered only between two steps. */
static void expect_warm(const struct model *model)
{
    fixture_refused(&(struct request){.kind = REQUEST_LOAD, .args.load.table = "none"},
                    STATUS_BAD_REQUEST, "path");
    const uint64_t misses = fixture_count("t", COUNTER_MISSES);
    ck_assert_uint_eq(figure(REMOTE_HELD), HOT);
    model_lookup_ids(model, model_ids(model, HOT_FIRST, HOTTEST));
    ck_assert_uint_eq(fixture_count("t", COUNTER_MISSES), misses);
    model_lookup_ids(model, model_ids(model, HOT_FIRST, HOT));
    ck_assert_uint_eq(figure(REMOTE_FETCHED), HOT);
}

static void restart_with_disk_held(void)
{
    fixture_close();
    disk_spy_hold_transfers(true);
    oracle_restart(oracle_config("state"));
    while (disk_spy_held() == 0)
        usleep(100);
    ck_assert_uint_eq(figure(REMOTE_HELD), 0);
}

START_TEST(a_start_reads_only_the_hot_rows_and_does_not_wait_for_them)
{
    const struct model *model = open_hot(_i % 2, _i / 2);
    restart_with_disk_held();
    const uint64_t before = disk_spy_transferred_bytes();
    disk_spy_hold_transfers(false);
    await_held(HOT);
    expect_warm(model);
    ck_assert_uint_lt(disk_spy_transferred_bytes() - before, fixture_table("t").disk_bytes / 4);
}
END_TEST

START_TEST(writes_that_overtake_the_warming_stand)
{
    struct model *model = open_hot(_i, _i);
    restart_with_disk_held();
    model_delete(model, model_ids(model, HOT_FIRST, 100));
    model_update(model, model_ids(model, HOT_FIRST + 50, HOT - 100), UPDATE_SET);
    disk_spy_hold_transfers(false);
    await_held(HOT / 2);
    model_lookup_ids(model, model_ids(model, HOT_FIRST, HOT));
}
END_TEST

START_TEST(a_stop_in_the_middle_keeps_the_whole_list)
{
    const struct model *model = open_hot(true, false);
    restart_with_disk_held();
    engine_give_up(fixture_engine());
    disk_spy_hold_transfers(false);
    oracle_restart(oracle_config("state"));
    await_held(HOT);
    expect_warm(model);
}
END_TEST

START_TEST(a_drop_or_a_failing_disk_only_ends_it)
{
    const struct model *model = open_hot(false, true);
    log_set_level(LOG_LEVEL_ERROR);
    if (_i) {
        restart_with_disk_held();
        fixture_drop("t");
        disk_spy_hold_transfers(false);
        ck_assert_uint_eq(fixture_stats().table_count, 0);
        return;
    }
    fixture_close();
    disk_spy_fail_transfers(EIO);
    oracle_restart(oracle_config("state"));
    while (figure(REMOTE_FAILURES) < STEPS)
        usleep(100);
    disk_spy_fail_transfers(0);
    model_lookup_ids(model, model_ids(model, HOT_FIRST, HOT));
    ck_assert_uint_eq(figure(REMOTE_FAILURES), STEPS);
}
END_TEST

START_TEST(a_damaged_hot_row_keeps_no_other_out)
{
    char path[PATH_MAX];
    open_hot(false, true);
    fixture_close();
    log_set_level(LOG_LEVEL_ERROR);
    disk_find_files(".rows", path);
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    ck_assert_int_eq(pwrite(file, "damage", 6, (off_t)HOT_FIRST * (DIM + 1) * 4), 6);
    close(file);
    oracle_restart(oracle_config("state"));
    await_held(HOT - 1);
    ck_assert_uint_eq(figure(REMOTE_HELD), HOT - 1);
}
END_TEST

static void swap(struct model *model, struct table_options options)
{
    struct request snapshot = {.kind = REQUEST_SNAPSHOT, .args.snapshot = {{"t"}, "snapshot"}};
    struct request load = {
        .kind = REQUEST_LOAD,
        .args.load = {.table = "t", .file.path = "snapshot", .options = options, .replace = true}};
    FIXTURE_OK(&snapshot);
    FIXTURE_OK(&load);
    model->version = fixture_table("t").version;
}

START_TEST(a_swap_brings_in_a_table_that_is_warm_and_stays_so)
{
    struct model *model = open_hot(_i % 2, _i / 2);
    swap(model, (struct table_options){0});
    expect_warm(model);
    oracle_restart(oracle_config("state"));
    await_held(HOT);
    expect_warm(model);
}
END_TEST

/* The pause waits for the test's lock, so the backlog is seen as it would be then. */
START_TEST(writes_that_come_while_a_swap_warms_are_applied_before_it_pauses_them)
{
    struct model *model = open_hot(_i, _i);
    struct request snapshot = {.kind = REQUEST_SNAPSHOT, .args.snapshot = {{"t"}, "snapshot"}};
    struct request load = {.kind = REQUEST_LOAD,
                           .args.load = {.table = "t", .file.path = "snapshot", .replace = true}};
    oracle_restart(oracle_config("state"));
    struct store *store = engine_context(fixture_engine())->store;
    await_held(HOT);
    FIXTURE_OK(&snapshot);
    disk_spy_hold_transfers(true);
    fixture_submit(&load);
    while (disk_spy_held() == 0)
        usleep(100);
    model_update(model, model_ids(model, 0, ROWS), UPDATE_SET);
    ck_assert_uint_gt(carry_backlog(load.carry), 400000);
    pthread_rwlock_rdlock(&store->bulk_writing);
    disk_spy_hold_transfers(false);
    for (int naps = 0; carry_backlog(load.carry) > 0; naps++) {
        ck_assert_int_lt(naps, 20000);
        usleep(1000);
    }
    pthread_rwlock_unlock(&store->bulk_writing);
    ASSERT_OK(fixture_await(&load), &load.status);
    model->version = fixture_table("t").version;
    model_lookup_ids(model, model_ids(model, HOT_FIRST - 100, HOT + 200));
}
END_TEST

START_TEST(a_table_that_is_to_hold_fewer_rows_gets_the_hottest)
{
    struct model *model = open_hot(true, false);
    const struct lookup_args args = model_args(model, model_ids(model, HOT_FIRST + 700, HOTTEST));
    for (int i = 0; i < 3; i++)
        model_redeem(model_prefetch(args).ticket, args);
    swap(model, (struct table_options){.host_rows = given(100)});
    model_lookup(args);
    ck_assert_uint_eq(figure(REMOTE_FETCHED), 100);
    ck_assert_uint_eq(figure(REMOTE_EVICTIONS), 0);
}
END_TEST

/* They took over 2 MB until the checkpoint, and no write has come since. */
START_TEST(rows_that_have_gone_to_the_file_no_longer_count_as_memory)
{
    open_hot(false, false);
    ck_assert_uint_lt(fixture_table("t").host_bytes, 500000);
    ck_assert_uint_eq(fixture_stats().host_bytes, fixture_table("t").host_bytes);
}
END_TEST

static void teardown(void)
{
    log_set_level(LOG_LEVEL_INFO);
    model_free_all();
    fixture_teardown();
}

SUITE(disk_warming)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, teardown);
    tcase_add_loop_test(tests, a_start_reads_only_the_hot_rows_and_does_not_wait_for_them, 0, 4);
    tcase_add_loop_test(tests, writes_that_overtake_the_warming_stand, 0, 2);
    tcase_add_test(tests, a_stop_in_the_middle_keeps_the_whole_list);
    tcase_add_loop_test(tests, a_drop_or_a_failing_disk_only_ends_it, 0, 2);
    tcase_add_loop_test(tests, a_swap_brings_in_a_table_that_is_warm_and_stays_so, 0, 4);
    tcase_add_test(tests, a_table_that_is_to_hold_fewer_rows_gets_the_hottest);
    tcase_add_test(tests, a_damaged_hot_row_keeps_no_other_out);
    tcase_add_loop_test(
        tests, writes_that_come_while_a_swap_warms_are_applied_before_it_pauses_them, 0, 2);
    tcase_add_test(tests, rows_that_have_gone_to_the_file_no_longer_count_as_memory);
}

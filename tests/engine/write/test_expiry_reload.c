/* `ttl_s` and `max_rows` over reloads, swaps and starts with other limits: no row comes back. */
#include <errno.h>
#include <string.h>

#include "daemon/engine/admin/configured.h"
#include "tests/support/engine/aging.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/watch.h"

/* As a start does for a section of the configuration, or with `replace` a reload. */
static struct request plan_configuring(struct table_options options, bool replace)
{
    static struct load_history history;
    options.complete = true;
    return (struct request){REQUEST_LOAD, .args.load = {"t",
                                                        {.path = files_path("file.safetensors"),
                                                         .ids_tensor = "ids",
                                                         .trusted = true},
                                                        .replace = replace,
                                                        .history = &history,
                                                        .options = options}};
}

static void configure(struct table_options options, bool replace)
{
    struct status status;
    if (!replace)
        fixture_reopen(aging_config);
    struct request load = plan_configuring(options, replace);
    FIXTURE_OK(&load);
    if (!replace)
        ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    aging_expected.options = options;
    aging_expire();
    aging_check();
}

START_TEST(a_reload_or_a_start_changes_the_limits_and_brings_no_row_back)
{
    aging_config = oracle_config("state");
    aging_write_file(100);
    configure((struct table_options){0}, false);
    aging_write(AGING_SET, 100, 100, 1);
    aging_pass(1000);
    for (unsigned id = 0; id < 200; id++)
        aging_expected.rows[id].written_s = aging_expected.now_s; /* They had no times. */
    configure((struct table_options){.ttl_s = given(101)}, _i);
    aging_pass(50);
    aging_write(AGING_SET, 200, 100, 2);
    configure((struct table_options){.ttl_s = given(101), .max_rows = given(250)}, _i);
    aging_write(AGING_SET, 300, 10, 3);
    const uint64_t version = aging_described().version;
    configure((struct table_options){.ttl_s = given(201), .max_rows = given(400)}, _i);
    aging_await_version_above(version);
    aging_pass(100);
    configure(aging_expected.options, false);
    ck_assert_uint_eq(aging_described().rows, 250);
    configure((struct table_options){.ttl_s = given(121)}, _i);
    ck_assert_uint_eq(aging_described().rows, 110);
    aging_write(AGING_DELETE, 0, 0, 0);
    configure((struct table_options){0}, _i);
    aging_pass(AGING_YEAR_S);
    configure(aging_expected.options, false);
    ck_assert_uint_eq(aging_described().rows, 110);
}
END_TEST

/* No write has logged that they went. The new limit comes by a start, or by a reload. */
START_TEST(rows_that_expired_on_a_full_disk_stay_gone_under_a_higher_limit)
{
    disk_spy_start(files_make_folder("state"));
    aging_config = oracle_config("state");
    aging_write_file(100);
    configure((struct table_options){.ttl_s = given(101)}, false);
    aging_pass(50);
    aging_write(AGING_SET, 100, 10, 1);
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    aging_pass(52);
    aging_await_rows(10);
    if (_i == 0)
        fixture_close();
    disk_spy_heal();
    configure((struct table_options){.ttl_s = given(1001)}, _i);
    configure(aging_expected.options, false);
    ck_assert_uint_eq(aging_described().rows, 10);
    fixture_close();
    disk_spy_stop();
}
END_TEST

START_TEST(a_higher_limit_that_a_start_cannot_store_is_stored_later)
{
    struct status status;
    disk_spy_start(files_make_folder("state"));
    aging_config = oracle_config("state");
    aging_write_file(100);
    configure((struct table_options){.ttl_s = given(101)}, false);
    const uint64_t version = aging_described().version;
    fixture_reopen(aging_config);
    struct request load = plan_configuring((struct table_options){.ttl_s = given(1001)}, false);
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    FIXTURE_OK(&load);
    ck_assert(disk_spy_heal());
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    aging_await_version_above(version);
    aging_expected.options = load.args.load.options;
    aging_pass(500);
    configure(aging_expected.options, false);
    ck_assert_uint_eq(aging_described().rows, 100);
    fixture_close();
    disk_spy_stop();
}
END_TEST

/* The start stores the new limits and then ends, as when another table cannot be loaded. */
START_TEST(a_start_that_raises_the_limits_and_fails_brings_no_row_back)
{
    aging_config = oracle_config("state");
    aging_write_file(100);
    configure((struct table_options){.ttl_s = given(101), .max_rows = given(100)}, false);
    aging_pass(50);
    aging_write(AGING_SET, 100, 10, 1);
    fixture_reopen(aging_config);
    aging_pass(_i ? 52 : 0);
    struct request load = plan_configuring((struct table_options){0}, false);
    FIXTURE_OK(&load);
    configure((struct table_options){0}, false);
    ck_assert_uint_eq(aging_described().rows, _i ? 10 : 100);
}
END_TEST

START_TEST(a_reload_of_an_unwritten_table_keeps_its_times)
{
    aging_config = oracle_config(NULL);
    aging_write_file(100);
    configure((struct table_options){.ttl_s = given(101), .max_rows = given(60)}, false);
    aging_pass(50);
    configure((struct table_options){.ttl_s = given(101)}, true);
    aging_pass(52);
    aging_check_once_swept();
    ck_assert_uint_eq(aging_described().rows, 0);
}
END_TEST

/* Puts the table's 30 rows into its cache. A check may not, since its ids outnumber the lines. */
static void make_hot(void)
{
    const struct feature_args feature = {.table.name = "t", .ids = aging_range(0, 30)};
    struct request lookup = {REQUEST_LOOKUP, .args.lookup = {&feature, 1}};
    FIXTURE_OK(&lookup);
}

/* The reload stops while it warms the cache of its copy. Meanwhile rows expire and are displaced,
 * and some of them are added to. */
START_TEST(rows_that_go_during_a_reload_stay_gone_under_its_limits)
{
    struct table_options options = {
        .ttl_s = given(101), .max_rows = given(30), .cache_rows = given(128)};
    struct status status;
    watch_open(aging_config = oracle_config("state"));
    aging_write_file(30);
    struct request load = plan_configuring(aging_expected.options = options, false);
    FIXTURE_OK(&load);
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    aging_check();
    options.ttl_s = (struct optional){_i != 1, 1001};
    options.max_rows = (struct optional){_i != 1, _i == 2 ? 10 : 500};
    load = plan_configuring(options, true);
    make_hot();
    watch_stop_at(WATCH_FILL, &load);
    aging_pass(60);
    aging_write(AGING_SET, 30, 10, 2);
    aging_write(AGING_ADD, 0, 3, 4);
    aging_write(AGING_ADD, 15, 3, 4);
    aging_pass(60);
    watch_release();
    ASSERT_OK(fixture_await(&load), &load.status);
    aging_expected.options = options;
    aging_check();
    configure(options, false);
    ck_assert_uint_eq(aging_described().rows, _i == 2 ? 10 : 16);
}
END_TEST

/* With 30 rows. The swap stops while it warms its cache. */
static struct request *begin_swap(struct table_options options)
{
    struct status status;
    watch_open(aging_config = oracle_config("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    options.cache_rows = given(128);
    fixture_create("t", 0, AGING_DIM, aging_expected.options = options);
    aging_write(AGING_SET_TAGGED, 0, 30, 1);
    aging_check();
    make_hot();
    struct request *load = aging_snapshot_and_plan_swap();
    watch_stop_at(WATCH_FILL, load);
    return load;
}

static void end_swap(struct request *load)
{
    watch_release();
    ASSERT_OK(fixture_await(load), &load->status);
    aging_check();
    aging_restart_after(0);
    aging_check();
}

START_TEST(a_swap_brings_back_no_row_that_a_carried_write_has_displaced)
{
    struct request *load = begin_swap((struct table_options){.max_rows = given(30)});
    aging_write(AGING_SET, 30, 10, 2);
    aging_write(AGING_ADD, 0, 3, 4);
    aging_write(AGING_ONLY_TAGS, 3, 3, 2);
    aging_write(AGING_DELETE, 20, 15, 0);
    end_swap(load);
}
END_TEST

/* The two writes are a tenth of a second apart, and the first rows expire between them. */
START_TEST(a_carried_sum_builds_on_no_expired_row)
{
    struct request *load = begin_swap((struct table_options){.ttl_s = given(101)});
    aging_pass(101);
    aging_fraction_ns = -AGING_SECOND_NS / 20;
    aging_write(AGING_SET, 30, 10, 2);
    aging_fraction_ns = AGING_SECOND_NS / 20;
    memset(aging_expected.rows, 0, 30 * sizeof *aging_expected.rows);
    aging_write(AGING_ADD, 0, 3, 4);
    end_swap(load);
}
END_TEST

/* The sums build on rows that expire meanwhile. */
START_TEST(writes_that_are_carried_over_a_swap_keep_their_times)
{
    struct request *load = begin_swap((struct table_options){.ttl_s = given(101)});
    aging_pass(60);
    aging_write(AGING_ADD, 0, 10, 2);
    aging_pass(60);
    aging_write(AGING_ADD, 5, 10, 4);
    aging_pass(20);
    end_swap(load);
    aging_restart_after(22);
    aging_check();
    ck_assert_uint_eq(aging_described().rows, 10);
}
END_TEST

SUITE(expiry_reload)
{
    aging_add_fixtures(tests);
    tcase_add_loop_test(tests, a_reload_or_a_start_changes_the_limits_and_brings_no_row_back, 0, 2);
    tcase_add_loop_test(tests, rows_that_expired_on_a_full_disk_stay_gone_under_a_higher_limit, 0,
                        2);
    tcase_add_loop_test(tests, a_start_that_raises_the_limits_and_fails_brings_no_row_back, 0, 2);
    tcase_add_test(tests, a_higher_limit_that_a_start_cannot_store_is_stored_later);
    tcase_add_test(tests, a_reload_of_an_unwritten_table_keeps_its_times);
    tcase_add_loop_test(tests, rows_that_go_during_a_reload_stay_gone_under_its_limits, 0, 3);
    tcase_add_test(tests, a_swap_brings_back_no_row_that_a_carried_write_has_displaced);
    tcase_add_test(tests, a_carried_sum_builds_on_no_expired_row);
    tcase_add_test(tests, writes_that_are_carried_over_a_swap_keep_their_times);
}

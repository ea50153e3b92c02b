/* String keys in a table on disk: searches, and rows that go by themselves. The suite string_keys
 * has the other requests. */
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/store/write/table_clock.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/keyed.h"
#include "tests/support/engine/oracle.h"

static struct keyed items;
static _Atomic uint64_t skipped_ns;

static uint64_t read_clock(clockid_t clock)
{
    return clock_read_ns(clock) + skipped_ns;
}

static void open_items(unsigned count, struct table_options options)
{
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = 1;
    oracle_restart(config);
    items = (struct keyed){.name = "items", .count = count};
    options.host_rows = given(4);
    keyed_create(&items, options);
}

/* Afterwards every row is in the file. */
static void await_checkpoint(void)
{
    while (fixture_table("items").log_bytes > 0)
        usleep(1000);
}

/* Key 3 has no row, and the hash of those that have. */
START_TEST(a_search_takes_keys_in_its_lists_and_queries)
{
    open_items(10, (struct table_options){0});
    keyed_run(keyed_set(&items, KEYS(0, 1, 2, 6, 9), 1));
    await_checkpoint();
    struct request *search = keyed_search(&items);
    struct topk_args *args = &search->args.topk;
    args->exclude.ids = keyed_ids(KEYS(3, 1, 9));
    keyed_run(search);
    keyed_expect_names(search, 0, KEYS(6, 2, 0));
    args->queries = (struct tensor){0};
    args->query_ids = keyed_ids(KEYS(3, 2));
    args->candidates.ids = keyed_ids(KEYS(0, 3, 9, 6));
    keyed_run(search);
    ck_assert_ptr_null(search->result.topk.names.words[0].start);
    keyed_expect_names(search, 10, KEYS(6, 0));
}
END_TEST

/* While it waits for the disk, its keys are deleted, and their ids and places go to others. */
START_TEST(names_are_those_of_the_version_whose_rows_were_read)
{
    static struct keyed searched;
    open_items(1000, (struct table_options){.search_copy = given(SEARCH_COPY_NONE)});
    keyed_run(keyed_set(&items, KEYS(0), 1));
    keyed_run(keyed_set(&items, keyed_range(2, 500), 1));
    await_checkpoint();
    oracle_restart(oracle_config("state"));
    searched = items;
    struct request *search = keyed_search(&items);
    disk_spy_hold_transfers(true);
    fixture_submit(search);
    while (disk_spy_held() == 0)
        usleep(100);
    keyed_run(keyed_delete(&items, keyed_range(0, 300)));
    keyed_run(keyed_set(&items, KEYS(1), 2));
    keyed_run(keyed_set(&items, keyed_range(700, 250), 2));
    disk_spy_hold_transfers(false);
    ASSERT_OK(fixture_await(search), &search->status);
    keyed_check_search(&searched, search);
    keyed_check(&items);
}
END_TEST

/* The keys that come next get the ids and the row numbers of those that have gone. */
START_TEST(keys_that_expire_or_are_displaced_are_missing_and_stay_so)
{
    table_clock_source = read_clock;
    open_items(12, (struct table_options){.ttl_s = {_i, 1000}, .max_rows = {!_i, 3}});
    keyed_run(keyed_set(&items, KEYS(0, 1, 9), 1));
    keyed_check(&items);
    skipped_ns += UINT64_C(2000000000000);
    keyed_run(keyed_set(&items, KEYS(2, 3), 2));
    keyed_run(keyed_set(&items, KEYS(4), 3));
    items.values[0] = items.values[1] = items.values[9] = 0;
    keyed_check(&items);
    await_checkpoint();
    oracle_restart(oracle_config("state"));
    keyed_check(&items);
}
END_TEST

static void teardown(void)
{
    fixture_close();
    table_clock_source = clock_read_ns;
    fixture_teardown();
}

SUITE(disk_keys)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, teardown);
    tcase_add_test(tests, a_search_takes_keys_in_its_lists_and_queries);
    tcase_add_test(tests, names_are_those_of_the_version_whose_rows_were_read);
    tcase_add_loop_test(tests, keys_that_expire_or_are_displaced_are_missing_and_stay_so, 0, 2);
}

/* Searches of tables with string keys. */
#include "daemon/engine/pace.h"
#include "tests/support/engine/keyed.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/topk_spy.h"

static struct keyed items;

static void open_items(int cached, unsigned count)
{
    spy_open_engine(FIXTURE_BUDGET);
    items = (struct keyed){.name = "items", .count = count};
    keyed_create(&items, model_placed(cached ? 64 : 0));
}

/* Key 3 has no row, and the hash of those that have. */
START_TEST(lists_and_queries_are_keys)
{
    static struct keyed users = {.name = "users"};
    open_items(_i, 10);
    keyed_run(keyed_set(&items, KEYS(0, 1, 2, 6, 9), 1));
    struct request *search = keyed_search(&items);
    struct topk_args *args = &search->args.topk;
    args->exclude.ids = keyed_ids(KEYS(3, 1, 9));
    keyed_run(search);
    keyed_expect_names(search, 0, KEYS(6, 2, 0));

    args->queries = (struct tensor){0};
    args->query_ids = keyed_ids(KEYS(3, 2, 0));
    args->candidates =
        (struct id_lists){keyed_ids(KEYS(0, 3, 2, 9, 6, 0, 0)), INTEGERS(0, 1, 4, 7)};
    keyed_run(search);
    ck_assert_ptr_null(search->result.topk.names.words[0].start);
    keyed_expect_names(search, 10, KEYS(2));
    keyed_expect_names(search, 20, KEYS(6, 0));

    keyed_create(&users, (struct table_options){0});
    keyed_run(keyed_set(&users, KEYS(3), 1));
    args->query_table = "users";
    keyed_run(search);
    keyed_expect_names(search, 0, KEYS(0));
    ck_assert_ptr_null(search->result.topk.names.words[10].start);
}
END_TEST

START_TEST(results_in_a_buffer_have_their_names_in_the_reply)
{
    open_items(0, 10);
    keyed_run(keyed_set(&items, keyed_range(0, 8), 1));
    struct request *search =
        topk_request_in(_i ? MEMORY_DEVICE : MEMORY_PINNED, keyed_search(&items)->args.topk);
    keyed_run(search);
    keyed_check_search(&items, search);
}
END_TEST

static void write_in_mid_scan(const struct request *search, struct request *write)
{
    fixture_submit(write);
    while (spy_await_job(search) && spy_await_writer(write))
        spy_pass_job();
    ASSERT_OK(fixture_await(write), &write->status);
    ck_assert(spy_await_job(search));
}

/* Rows that the scan has passed are deleted, and their ids and places go to other keys. */
START_TEST(names_are_those_of_the_version_that_was_searched)
{
    static struct keyed searched;
    open_items(_i, KEYED_MOST);
    keyed_run(keyed_set(&items, KEYS(0), 1));
    keyed_run(keyed_set(&items, keyed_range(2, 4000), 1));
    searched = items;
    struct request *search = keyed_search(&items);
    pace_set_longest_step(1);
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    write_in_mid_scan(search, keyed_delete(&items, keyed_range(0, 1900)));
    write_in_mid_scan(search, keyed_set(&items, KEYS(1), 2));
    write_in_mid_scan(search, keyed_set(&items, keyed_range(4100, 1900), 2));
    spy_release();
    ASSERT_OK(fixture_await(search), &search->status);
    pace_set_longest_step(0);
    keyed_check_search(&searched, search);
}
END_TEST

SUITE(key_search)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, lists_and_queries_are_keys, 0, 2);
    tcase_add_loop_test(tests, results_in_a_buffer_have_their_names_in_the_reply, 0, 2);
    tcase_add_loop_test(tests, names_are_those_of_the_version_that_was_searched, 0, 2);
}

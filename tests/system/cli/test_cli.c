/* The hotrow command against a real daemon. */
#include "tests/support/cli/command.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct daemon server;
static struct command command;

static void setup(void)
{
    files_setup();
    daemon_start(&server, (const char *[]){"--data-root", files_folder(), NULL});
    command = (struct command){.socket = server.socket, .folder = files_folder()};
}

static void teardown(void)
{
    daemon_stop(&server);
    files_teardown();
}

static void expect(const char *line, const char *json)
{
    command_run(&command, wire_format("%s --json", line), 0);
    command_expect_json(&command, json);
}

static void expect_refusal(const char *line, const char *words)
{
    command_run(&command, line, 1);
    command_expect_error(&command, words);
}

START_TEST(a_file_is_loaded_read_changed_and_searched)
{
    files_write_table("items.npy", 4, 2, (float[]){1, 0, 0, 1, 3, 4, -1, 0.5F});
    expect("load items items.npy --cache-rows 64 --row-type float16", "{'rows':4,'dim':2}");
    expect("tables", "{'tables':{'items':{'rows':4,'row_type':'float16','placement':'cached'}}}");
    expect("prefetch items 2 3 3", "{'unique':2,'fetched':2}");
    expect("stats", "{'tickets':0,'methods':{'prefetch':{'count':1,'errors':0}},'tables':{'items':{"
                    "'unique':2,'fetched':2,'locked':0}}}");
    expect("lookup items 3 -1 2", "{'rows':[[-1,0.5],[0,0],[3,4]]}");
    expect("lookup items 0,1,2 --offsets 0,2,2,3 --pool mean", "{'rows':[[0.5,0.5],[0,0],[3,4]]}");
    expect("lookup items 0 2 --pool sum --weights 2,0.5", "{'rows':[[3.5,2]]}");

    command.input = "\xef\xbb\xbf"
                    "5,5\r\n0,-1\r\n";
    expect("update items 0 1 --values - --op add --tags 1,3", "{'table':'items'}");
    expect("topk items --query 1,0 -k 2", "{'results':[{'ids':[0,2],'scores':[6,3]}]}");
    expect("topk items --like 2 --exclude 2 --metric l2 --filter-any 1 --threshold 20",
           "{'results':[{'ids':[0],'scores':[10]}]}");
    command.input = "0\n1\n"; /* one vector, saved as a column */
    expect("topk items --query - --candidates 2,3", "{'results':[{'ids':[2,3],'scores':[4,0.5]}]}");

    expect_refusal("lookup items 4", "out_of_bounds: ");
    expect_refusal("lookup items 0 1 --offsets 0,1 --pool sum", "offsets");
    expect_refusal("topk items --query 1,2,3", "dim");
    expect_refusal("load items items.npy", "exists: ");
    expect("lookup items 4 --bounds ignore", "{'rows':[[0,0]],'invalid':1}");
}
END_TEST

START_TEST(a_sparse_table_is_made_emptied_and_dropped)
{
    expect("create users --dim 1 --sparse", "{'table':'users'}");
    command.input = "2\n3\n"; /* two vectors, since the dim is 1 */
    expect("update users 9007199254740993 18446744073709551614 --values -", "{}");
    expect("topk users --query 1", "{'results':[{'ids':[-2,9007199254740993],'scores':[3,2]}]}");
    expect("delete users -2", "{'table':'users'}");
    expect("lookup users -2 9007199254740993", "{'rows':[[0],[2]],'missing':1}");
    command_run(&command, "drop users", 0);
    command_expect_text(&command, "dropped users");
    command_run(&command, "tables", 0);
    command_expect_text(&command, "listed 0 tables");
    expect_refusal("lookup users 1", "not_found: ");
}
END_TEST

START_TEST(tables_are_renamed_together)
{
    files_write_table("items.npy", 1, 2, (float[]){3, 4});
    expect("load next items.npy", "{}");
    expect("create items --dim 1 --rows 4", "{}");
    expect_refusal("rename next items", "exists: ");
    command_run(&command, "rename next items items", 2);
    command_expect_error(&command, "\"items\" has no new name");
    expect("rename next items items old", "{'tables':{'items':{'dim':2},'old':{'rows':4}}}");
    expect("lookup items 0", "{'rows':[[3,4]]}");
    command_run(&command, "rename old items --replace", 0);
    command_expect_words(&command, "renamed 1 table in ");
    expect("lookup items 0", "{'rows':[[0]]}");
    expect_refusal("rename old new", "not_found: ");
}
END_TEST

START_TEST(a_temporary_table_ends_with_the_command)
{
    files_write_table("items.npy", 1, 2, (float[]){3, 4});
    expect("load items items.npy --temporary", "{'rows':1,'dim':2}");
    command_run(&command, "create users --dim 1 --sparse --temporary", 0);
    command_expect_words(&command, "for this command only, created users");
    command_run(&command, "tables", 0);
    command_expect_text(&command, "listed 0 tables");
}
END_TEST

START_TEST(an_update_of_tags_says_how_many_rows_are_missing)
{
    expect("create users --dim 1 --sparse", "{}");
    expect("update users 5 --values 1", "{'missing':0}");
    expect("update users 5 6 7 --tags 1,1,1", "{'missing':2}");
    command_run(&command, "update users 5 6 --tags 1,1", 0);
    command_expect_words(&command, "updated 1 id of users, 1 missing (version ");
}
END_TEST

START_TEST(a_request_counts_once_for_each_table_that_it_names)
{
    expect("create a --dim 1 --rows 4", "{}");
    expect("create b --dim 1 --rows 4 --cache-rows 64", "{}");
    expect("stats", "{'tables':{'a':{'requests':0,'p50_us':0,'p99_us':0}}}");
    struct wire wire = wire_open(&server);
    wire_call(&wire, "lookup",
              "{'features':[{'table':'a','ids':[0]},{'table':'b','ids':[0]},"
              "{'table':'a','ids':[1]}]}");
    wire_close(&wire);
    expect("update a 1 --values 2", "{}");
    expect("topk a --like 1", "{}");
    expect_refusal("lookup a 4", "out_of_bounds");
    expect("stats", "{'tables':{'a':{'requests':3},'b':{'requests':1}}}");
    const json_t *table = wire_find(command_json(&command), "tables.a");
    ck_assert_double_gt(wire_number(table, "p50_us"), 0);
    ck_assert_double_ge(wire_number(table, "p99_us"), wire_number(table, "p50_us"));
    expect("drop a", "{}");
    expect("create a --dim 1 --rows 4", "{}");
    expect("stats", "{'tables':{'a':{'requests':0},'b':{'requests':1}}}");
    expect("top --count 1 --interval 0.01", "{'tables':{'b':{'requests_per_second':0}}}");
    ck_assert_double_gt(wire_number(command_json(&command), "tables.b.host_bytes"), 0);
    ck_assert_double_gt(wire_number(command_json(&command), "tables.b.gpu_bytes"), 0);
}
END_TEST

SUITE(cli)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_file_is_loaded_read_changed_and_searched);
    tcase_add_test(tests, a_sparse_table_is_made_emptied_and_dropped);
    tcase_add_test(tests, tables_are_renamed_together);
    tcase_add_test(tests, a_temporary_table_ends_with_the_command);
    tcase_add_test(tests, an_update_of_tags_says_how_many_rows_are_missing);
    tcase_add_test(tests, a_request_counts_once_for_each_table_that_it_names);
}

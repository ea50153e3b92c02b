/* where, boost, group and query_offsets, from the hotrow command and libhotrow to a real daemon. */
#include "tests/support/cli/command.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct daemon server;
static struct command command;

static void setup(void)
{
    files_setup();
    daemon_start(&server, NULL);
    command = (struct command){.socket = server.socket, .folder = files_folder()};
    command_run(&command, "create t --dim 2 --rows 4 --attributes year:int,genre:string", 0);
    command_run(&command,
                "update t 0 1 2 3 --values [[1,0],[4,1],[0,3],[2,2]] --attributes "
                "{\"year\":[5,1,null,2],\"genre\":[\"a\",\"b\",\"b\",\"b\"]}",
                0);
}

static void teardown(void)
{
    daemon_stop(&server);
    files_teardown();
}

static void expect(const char *options, const char *results)
{
    command_run(&command, wire_format("topk t %s --json", options), 0);
    command_expect_json(&command, wire_format("{'results':%s}", results));
}

START_TEST(each_option_reaches_the_search)
{
    static const char listed[] = "[{\"genre\": \"a\"}, null]";
    files_write("listed.json", listed, sizeof listed - 1);
    expect("--query 1,0 --where {\"year\":{\"$gte\":2}}", "[{'ids':[3,0]}]");
    expect("--like 0,2 -k 1 --where @listed.json", "[{'ids':[0]},{'ids':[2]}]");
    expect("--query 1,0 --boost year", "[{'ids':[0,1,3,2],'scores':[6,5,4,0]}]");
    expect("--query 1,0 -k 2 --metric l2 --boost year --boost-weight -0.5",
           "[{'ids':[0,3],'scores':[-2.5,4]}]");
    expect("--query 1,0 --group genre", "[{'ids':[1,0]}]");
    expect("--query 1,0 --group genre --group-limit 2", "[{'ids':[1,3,0]}]");
    expect("--query [[1,0],[0,1]] --query-offsets 0,2", "[{'ids':[1,2,3,0],'scores':[4,3,2,1]}]");
    command_run(&command, "scan t --where {\"genre\":\"b\",\"year\":{\"$ne\":1}} --json", 0);
    command_expect_json(&command, "{'ids':[2,3]}");
}
END_TEST

START_TEST(faults_are_named)
{
    static const struct {
        const char *options;
        int exit_status;
        const char *words;
    } cases[] = {
        {"--where year>1", 1, "where is not JSON"},
        {"--where {\"year\":1,\"year\":2}", 1, "duplicate"},
        {"--where {\"colour\":1}", 1, "no attribute \"colour\""},
        {"--boost genre", 1, "must be an int or a float"},
        {"--boost-weight 2", 2, "--boost-weight needs --boost"},
        {"--group-limit 2", 2, "--group-limit needs --group"},
        {"--group genre --group-limit 0", 1, "limit is 0"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_run(&command, wire_format("topk t --like 0 %s", cases[i].options),
                    cases[i].exit_status);
        command_expect_error(&command, cases[i].words);
    }
}
END_TEST

SUITE(cli_where)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, each_option_reaches_the_search);
    tcase_add_test(tests, faults_are_named);
}

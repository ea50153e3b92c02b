/* String keys, get and scan, from the hotrow command to a real daemon. */
#include "tests/support/cli/command.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct daemon server;
static struct command command;

static void setup(void)
{
    files_setup();
    daemon_start(&server, DAEMON_FLAGS("--data-root", files_folder()));
    command = (struct command){.socket = server.socket, .folder = files_folder()};
}

static void teardown(void)
{
    daemon_stop(&server);
    files_teardown();
}

static void write_text(const char *name, const char *text)
{
    files_write(name, text, strlen(text));
}

static void expect(const char *line, const char *json)
{
    command_run(&command, wire_format("%s --json", line), 0);
    command_expect_json(&command, json);
}

static void expect_refusal(const char *line, int exit_status, const char *words)
{
    command_run(&command, line, exit_status);
    command_expect_error(&command, words);
}

START_TEST(keys_stand_wherever_ids_do)
{
    command_run(&command, "create shop --dim 2 --keys string", 0);
    expect("tables", "{'tables':{'shop':{'keys':'string'}}}");
    command_run(&command, "update shop hat,007 7 --values [[1,0],[2,0],[3,0]] --tags 1,2,4", 0);
    expect("lookup shop 7 007 --words", "{'rows':[[3,0],[2,0]]}");
    expect("lookup shop 007", "{'rows':[[2,0]]}");
    expect("lookup shop 12-AB", "{'missing':1}");
    expect_refusal("lookup shop 7 hat", 2, "may need --words");
    expect("lookup shop hat cap", "{'rows':[[1,0],[0,0]],'missing':1}");
    expect("prefetch shop hat", "{'table':'shop'}");
    expect("topk shop --like hat --exclude 7", "{'results':[{'names':['007','hat']}]}");
    command_run(&command, "topk shop --query 1,0 --candidates hat,7", 0);
    command_expect_words(&command, "rank  score  key\n   1      3  7\n   2      1  hat\n");
    command_run(&command, "get shop 007 cap --words", 0);
    command_expect_words(&command, " id  found  tags\n007  yes     0x2\ncap  no\nfound 1 of 2");

    command_run(&command, "create users --dim 2 --rows 9", 0);
    command_run(&command, "update users 7 --values -1,0", 0);
    expect("topk shop --like 7 --query-table users --candidates 007,7",
           "{'results':[{'names':['007','7']}]}");

    command.input = "007\n7\n";
    expect_refusal("delete shop -", 1, "give --words");
    command_run(&command, "delete shop - --words", 0);
    expect("scan shop", "{'names':['hat'],'cursor':null}");
    expect_refusal("create other --dim 2 --keys text", 2, "--keys must be one of string");
}
END_TEST

START_TEST(a_key_is_printed_as_plain_text)
{
    command_run(&command, "create shop --dim 1 --keys string", 0);
    command_run(&command, "update shop a\x1b[2J\xff --values 1", 0);
    const char *const lines[] = {"scan shop", "topk shop --query 1", "get shop a\x1b[2J\xff",
                                 "lookup shop a\x1b[2J\xff"};
    for (int i = 0; i < 4; i++) {
        command_run(&command, lines[i], 0);
        command_expect_words(&command, "a\\x1b[2J\\xff");
    }
}
END_TEST

START_TEST(the_words_of_a_file_become_keys)
{
    write_text("shop.csv", "sku,x,y\n007,1,2\n7,3,4\n\"a,b\",5,6\n");
    write_text("words.vec", "2 2\nking 1 2\nqueen 3 4\n");
    write_text("twice.vec", "2 2\nking 1 2\nking 3 4\n");
    write_text("comma", "a,b\n");
    expect("load shop shop.csv --keys string", "{'rows':3,'dim':2}");
    expect("lookup shop 7 007 --words", "{'rows':[[3,4],[1,2]]}");
    expect("lookup shop @comma --words", "{'rows':[[5,6]]}");
    expect("load shop words.vec --replace", "{'rows':2}");
    command_run(&command, "update shop prince --values 9,9", 0);
    expect("topk shop --like king", "{'results':[{'names':['prince','queen','king']}]}");
    expect_refusal("load shop twice.vec --replace", 1, "rows 0 and 1 both have the key \"king\"");
    files_write_table("plain.npy", 1, 2, (float[]){1, 2});
    expect_refusal("load shop plain.npy --replace", 1, "no word for each row");
    expect_refusal("load other words.vec --keys string --fallback-id 1", 1, "fallback_id");
}
END_TEST

START_TEST(scan_goes_through_its_pages)
{
    command_run(&command, "create t --dim 1 --rows 2500", 0);
    command_run(&command, "delete t 1", 0);
    command_run(&command, "scan t", 0);
    command_expect_words(&command, "\n2499\nlisted 2499 ids of t");
    expect("scan t --limit 2", "{'ids':[0,2]}");
    const char *cursor = json_string_value(json_object_get(command_json(&command), "cursor"));
    expect(wire_format("scan t --limit 1 --cursor %s", cursor), "{'ids':[3]}");
    expect_refusal("scan t --cursor 0", 1, "cursor must be");
    expect_refusal("scan t --where {\"price\":1}", 1, "price");
    expect("get t 0 1 9999", "{'rows':[{'found':true,'tags':0},{'found':false},{'found':false}]}");
}
END_TEST

SUITE(cli_keys)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, keys_stand_wherever_ids_do);
    tcase_add_test(tests, a_key_is_printed_as_plain_text);
    tcase_add_test(tests, the_words_of_a_file_become_keys);
    tcase_add_test(tests, scan_goes_through_its_pages);
}

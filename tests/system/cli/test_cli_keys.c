/* String keys, get and scan, from the hotrow command to a real daemon. */
#include "tests/support/cli/shell.h"

static void setup(void)
{
    files_setup();
    shell_start(NULL, NULL);
}

START_TEST(keys_stand_wherever_ids_do)
{
    command_run(&shell_command, "create shop --dim 2 --keys string", 0);
    shell_expect("tables", "{'tables':{'shop':{'keys':'string'}}}");
    command_run(&shell_command, "update shop hat,007 7 --values [[1,0],[2,0],[3,0]] --tags 1,2,4",
                0);
    shell_expect("lookup shop 7 007 --words", "{'rows':[[3,0],[2,0]]}");
    shell_expect("lookup shop 007", "{'rows':[[2,0]]}");
    shell_expect("lookup shop 12-AB", "{'missing':1}");
    shell_expect_refusal("lookup shop 7 hat", 2, "may need --words");
    shell_expect("lookup shop hat cap", "{'rows':[[1,0],[0,0]],'missing':1}");
    shell_expect("prefetch shop hat", "{'table':'shop'}");
    shell_expect("topk shop --like hat --exclude 7", "{'results':[{'names':['007','hat']}]}");
    command_run(&shell_command, "topk shop --query 1,0 --candidates hat,7", 0);
    command_expect_words(&shell_command, "rank  score  key\n   1      3  7\n   2      1  hat\n");
    command_run(&shell_command, "get shop 007 cap --words", 0);
    command_expect_words(&shell_command,
                         " id  found  tags\n007  yes     0x2\ncap  no\nfound 1 of 2");

    command_run(&shell_command, "create users --dim 2 --rows 9", 0);
    command_run(&shell_command, "update users 7 --values -1,0", 0);
    shell_expect("topk shop --like 7 --query-table users --candidates 007,7",
                 "{'results':[{'names':['007','7']}]}");

    shell_command.input = "007\n7\n";
    shell_expect_refusal("delete shop -", 1, "give --words");
    command_run(&shell_command, "delete shop - --words", 0);
    shell_expect("scan shop", "{'names':['hat'],'cursor':null}");
    shell_expect_refusal("create other --dim 2 --keys text", 2, "--keys must be one of string");
}
END_TEST

START_TEST(a_key_is_printed_as_plain_text)
{
    command_run(&shell_command, "create shop --dim 1 --keys string", 0);
    command_run(&shell_command, "update shop a\x1b[2J\xff --values 1", 0);
    const char *const lines[] = {"scan shop", "topk shop --query 1", "get shop a\x1b[2J\xff",
                                 "lookup shop a\x1b[2J\xff"};
    for (int i = 0; i < 4; i++) {
        command_run(&shell_command, lines[i], 0);
        command_expect_words(&shell_command, "a\\x1b[2J\\xff");
    }
}
END_TEST

START_TEST(the_words_of_a_file_become_keys)
{
    shell_write_text("shop.csv", "sku,x,y\n007,1,2\n7,3,4\n\"a,b\",5,6\n");
    shell_write_text("words.vec", "2 2\nking 1 2\nqueen 3 4\n");
    shell_write_text("twice.vec", "2 2\nking 1 2\nking 3 4\n");
    shell_write_text("comma", "a,b\n");
    shell_expect("load shop shop.csv --keys string", "{'rows':3,'dim':2}");
    shell_expect("lookup shop 7 007 --words", "{'rows':[[3,4],[1,2]]}");
    shell_expect("lookup shop @comma --words", "{'rows':[[5,6]]}");
    shell_expect("load shop words.vec --replace", "{'rows':2}");
    command_run(&shell_command, "update shop prince --values 9,9", 0);
    shell_expect("topk shop --like king", "{'results':[{'names':['prince','queen','king']}]}");
    shell_expect_refusal("load shop twice.vec --replace", 1,
                         "rows 0 and 1 both have the key \"king\"");
    files_write_table("plain.npy", 1, 2, (float[]){1, 2});
    shell_expect_refusal("load shop plain.npy --replace", 1, "no word for each row");
    shell_expect_refusal("load other words.vec --keys string --fallback-id 1", 1, "fallback_id");
}
END_TEST

START_TEST(scan_goes_through_its_pages)
{
    command_run(&shell_command, "create t --dim 1 --rows 2500", 0);
    command_run(&shell_command, "delete t 1", 0);
    command_run(&shell_command, "scan t", 0);
    command_expect_words(&shell_command, "\n2499\nlisted 2499 ids of t");
    shell_expect("scan t --limit 2", "{'ids':[0,2]}");
    const char *cursor = json_string_value(json_object_get(command_json(&shell_command), "cursor"));
    shell_expect(wire_format("scan t --limit 1 --cursor %s", cursor), "{'ids':[3]}");
    shell_expect_refusal("scan t --cursor 0", 1, "cursor must be");
    shell_expect_refusal("scan t --where {\"price\":1}", 1, "price");
    shell_expect("get t 0 1 9999",
                 "{'rows':[{'found':true,'tags':0},{'found':false},{'found':false}]}");
}
END_TEST

SUITE(cli_keys)
{
    tcase_add_checked_fixture(tests, setup, shell_teardown);
    tcase_add_test(tests, keys_stand_wherever_ids_do);
    tcase_add_test(tests, a_key_is_printed_as_plain_text);
    tcase_add_test(tests, the_words_of_a_file_become_keys);
    tcase_add_test(tests, scan_goes_through_its_pages);
}

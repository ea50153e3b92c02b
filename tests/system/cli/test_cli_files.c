/* Words, text files and whole checkpoints, from the hotrow command to a real daemon's state. */
#include "tests/support/cli/shell.h"

static void start(void)
{
    shell_start("--state-dir", files_path("state"));
}

static void setup(void)
{
    files_setup();
    start();
}

START_TEST(words_stand_for_ids_and_outlast_the_daemon)
{
    shell_write_text("glove.txt", "king 2 0\nqueen 1.5 1\n, -1 0\n2008 0 1\nk\xf6nig 0.5 -9\n");
    shell_expect("load glove glove.txt", "{'rows':5,'dim':2}");
    shell_expect("tables", "{'tables':{'glove':{'keys':'dense','labels':true}}}");
    shell_expect("topk glove --like king -k 2",
                 "{'results':[{'ids':[0,1],'words':['king','queen']}]}");
    shell_expect("topk glove --like king --exclude king,queen --candidates 2,3 -k 9",
                 "{'results':[{'words':['2008',',']}]}");
    shell_expect("lookup glove queen , k\xf6nig", "{'rows':[[1.5,1],[-1,0],[0.5,-9]]}");
    shell_expect("lookup glove 2008 --words", "{'rows':[[0,1]]}");
    command_run(&shell_command, "topk glove --query 0,1 -k 1 --words", 0);
    command_expect_words(&shell_command, "queen");
    shell_expect_refusal("topk glove --like kong", 1, "table \"glove\" has no word \"kong\"");
    shell_expect("update glove queen --values 3,3", "{'table':'glove'}");
    shell_expect("snapshot glove copy", "{'table':'glove'}");

    daemon_stop(&shell_daemon);
    start();
    shell_command.input = "\xef\xbb\xbfqueen\r\n2008\r\n";
    shell_expect("lookup glove - --words", "{'rows':[[3,3],[0,1]]}");
    shell_expect("load copy copy", "{'rows':5}");
    shell_expect("lookup copy queen", "{'rows':[[3,3]]}");
    shell_write_text("other.txt", "queen 7 7.5\nking 8.5 8\n");
    shell_expect("load glove other.txt --replace", "{'rows':2}");
    shell_expect("lookup glove king", "{'rows':[[8.5,8]]}");
}
END_TEST

START_TEST(labels_translates_both_ways)
{
    shell_write_text("words.txt", "a 1.5\nb 2\n");
    shell_expect("load words words.txt", "{'rows':2}");
    shell_expect("create plain --dim 1 --rows 1", "{'table':'plain'}");
    shell_expect_refusal("lookup plain king", 2, "\"king\" is not a number");
    struct wire wire = wire_open(&shell_daemon);
    wire_expect(&wire, "labels", "{'table':'words','ids':[1,-1,0,2]}",
                "{'names':['b',null,'a',null]}");
    wire_expect(&wire, "labels", "{'table':'words','names':['b','','A','a']}",
                "{'ids':{'dtype':'int64','data':[1,-1,-1,0]}}");
    wire_expect(&wire, "labels", "{'table':'words','names':[]}", "{'ids':{'shape':[0]}}");
    wire_refused(&wire, "labels", "{'table':'words'}", "bad_request", "either ids or names");
    wire_refused(&wire, "labels", "{'table':'words','names':[1]}", "bad_request", "names[0]");
    wire_refused(&wire, "labels", "{'table':'words','ids':[0],'if_generation':99}", "conflict", "");
    wire_refused(&wire, "labels", "{'table':'plain','ids':[0]}", "bad_request", "has no words");
    shell_write_text("a.csv", "a,b,c\n1,2.5,3\n");
    wire_expect(&wire, "load", "{'table':'t','path':'a.csv','skip_columns':[1,'c']}", "{'dim':1}");
    wire_close(&wire);
}
END_TEST

START_TEST(the_arguments_of_text_files_reach_the_reader)
{
    shell_write_text("a.csv", "Users, 2024\nuser\tage\tx\ty\n7\t30\t1,250\t2\n9\t41\t3\t4,500\n");
    shell_expect_refusal("load users a.csv", 1, "bad_file: ");
    shell_expect(
        "load users a.csv --id-column user --skip-columns age --header-lines 2 --decimal comma",
        "{'rows':2,'dim':2}");
    shell_expect("lookup users 9 7", "{'rows':[[3,4.5],[1.25,2]]}");
    shell_expect(
        "load named a.csv --label-column 1 --skip-columns 2,3 --header-lines 2 --decimal comma",
        "{'dim':1}");
    shell_expect("lookup named 9 --words", "{'rows':[[4.5]]}");

    files_write_npy("packed.npy",
                    &(struct files_tensor){NULL, "|u1", 2, {1, 5}, "\x21\0\x38\0\xbc", false});
    shell_write_text("ids.txt", "Items in stock\n\nid\n77\n");
    shell_expect("load packed packed.npy --packing torch_int4 --ids-path ids.txt", "{'dim':2}");
    shell_expect("lookup packed @ids.txt", "{'rows':[[-0.5,0]]}");
    shell_write_text("query.csv", "Query;\r\nx;y\r\n0,5;2\r\n");
    shell_expect("topk users --query @query.csv -k 1", "{'results':[{'ids':[9],'scores':[10.5]}]}");
}
END_TEST

START_TEST(a_checkpoint_loads_whole_or_not_at_all)
{
    const float values[] = {1, 2, 3, 4, 5, 1e9F};
    const struct files_tensor tensors[] = {
        {"sparse.embedding_bags.users.weight", "F32", 2, {2, 2}, values, false},
        {"sparse.embedding_bags.items.weight", "F32", 2, {1, 6}, values, false},
        {"dense.0.weight", "F32", 2, {1, 1}, values, false},
    };
    files_write_safetensors("model", tensors, 3);
    shell_expect_refusal("load m model --all --row-type float16", 1, "m/items");
    shell_expect_refusal("lookup m/users 0", 1, "not_found: ");
    shell_expect_refusal("load m model --all --replace", 1, "bad_request: ");
    shell_expect("load m model --all",
                 "{'tables':{'m/users':{'rows':2,'dim':2},'m/items':{'dim':6}}}");
    shell_expect_refusal("lookup m/dense.0 0", 1, "not_found: ");
    shell_expect_refusal("load m model --all --tensor *", 1, "exists: ");
    shell_expect("load m model --all --tensor dense.*", "{'tables':{'m/dense.0':{'rows':1}}}");
    daemon_stop(&shell_daemon);
    start();
    shell_expect("lookup m/users 1", "{'rows':[[3,4]]}");
}
END_TEST

SUITE(cli_files)
{
    tcase_add_checked_fixture(tests, setup, shell_teardown);
    tcase_add_test(tests, words_stand_for_ids_and_outlast_the_daemon);
    tcase_add_test(tests, labels_translates_both_ways);
    tcase_add_test(tests, the_arguments_of_text_files_reach_the_reader);
    tcase_add_test(tests, a_checkpoint_loads_whole_or_not_at_all);
}

/* The hotrow command against a mock: what it sends, what it prints, and how it exits. */
#include <fcntl.h>
#include <pty.h>
#include <unistd.h>

#include "tests/support/cli/command.h"
#include "tests/support/cli/mock.h"
#include "tests/support/files.h"

#define IDS(count, data) MOCK_TENSOR("int64", count, data)
#define LOOKUP_RESULT(output) "{'versions':[3],'invalid':[0],'missing':[1],'outputs':[" output "]}"
#define LOADED "{'version':1,'generation':2,'rows':200,'dim':4}"

static struct command command;

static void setup(void)
{
    mock_setup();
    command = (struct command){.socket = mock_socket(), .folder = files_folder()};
}

/* Runs a command that must make just this request, and answers it. */
static void exchange(const char *line, const char *method, const char *arguments,
                     const char *result)
{
    command_start(&command, line);
    struct mock_peer peer = mock_accept();
    mock_reply(&peer, mock_expect(&peer, method, arguments), result);
    command_finish(&command, 0);
    mock_close(&peer);
}

START_TEST(tables_are_aligned_plain_text)
{
    static const char result[] =
        "{'tables':{'items':{'rows':1000000,'dim':8,'keys':'dense','row_type':'int8','placement':'"
        "cached','policy':'lru','cache_rows':64,'version':12,'generation':1},"
        "'\\u001b[2J\\n':{'rows':5,'dim':128,'keys':'sparse','row_type':'float16','placement':'"
        "resident','version':1,'generation':2}}}";
    exchange("tables", "tables", "{}", result);
    command_expect_text(
        &command,
        "table           rows  dim  keys    row type  placement  cache rows  version  generation\n"
        "items        1000000    8  dense   int8      cached             64       12           1\n"
        "\\x1b[2J\\x0a        5  128  sparse  float16   resident            -        1           "
        "2\n"
        "listed 2 tables");
    exchange("--json tables", "tables", "{}", result);
    command_expect_json(&command,
                        "{'tables':{'items':{'rows':1000000,'dim':8,'keys':'dense','row_type':'"
                        "int8','placement':'cached','policy':'lru','cache_rows':64,'version':12,'"
                        "generation':1},'\\\\x1b[2J\\\\x0a':{'policy':null,'cache_rows':null}}}");
    exchange("tables --json", "tables", "{}", "{'tables':{}}");
    command_expect_json(&command, "{'tables':{}}");
}
END_TEST

START_TEST(lookup_prints_rows)
{
    static const char request[] = "{'features':[{'table':'t','ids':" IDS("2", "-5,100") "}]}";
    static const char result[] = LOOKUP_RESULT(
        MOCK_TENSOR("float32", "2,9", "0.1,1,2,3,4,5,6,7,8,-1.2345678,0,0,0,0,0,0,0,9"));
    exchange("lookup t -5 100", "lookup", request, result);
    command_expect_text(&command, " -5:     0.1  1  2  3  4  5  6  7  ...\n"
                                  "100:  -1.235  0  0  0  0  0  0  0  ...\n"
                                  "2 rows of dim 9 from t (version 3; ids: 0 invalid, 1 missing)");
    command.input = "-5\r\n100\r\n";
    exchange("lookup t - --full", "lookup", request, result);
    ck_assert_ptr_nonnull(strstr(command.out, "100:  -1.2345678  0  0  0  0  0  0  0  9\n"));
}
END_TEST

START_TEST(json_keeps_odd_values)
{
    exchange(
        "lookup t 1 2 --pool sum --weights 0.5,2 --dtype float16 --bounds warn --json", "lookup",
        "{'dtype':'float16','bounds':'warn','features':[{'table':'t','pool':'sum','ids':" IDS(
            "2", "1,2") ",'weights':" MOCK_TENSOR("float32", "2",
                                                  "0.5,2") ",'lengths':" MOCK_TENSOR("uint64", "1",
                                                                                     "2") "}]}",
        /* The last value is spelled as its bytes, 0x7e00. */
        LOOKUP_RESULT("{'dtype':'float16','shape':[1,2],'data':'\\u0000|\\u0000~'}"));
    command_expect_json(&command, "{'table':'t','version':3,'dtype':'float16','dim':2,'invalid':0,'"
                                  "missing':1,'rows':[['Infinity','NaN']]}");
}
END_TEST

START_TEST(topk_prints_exact_ids_without_padding)
{
    static const char
        result[] = "{'version':3,'ids':" IDS("2,2", "9007199254740993,-9223372036854775807,7,-1") ",'scores':" MOCK_TENSOR(
            "float32", "2,2", "0.1,-1e300,2.5,-1e300") ",'counts':" MOCK_TENSOR("int32", "2",
                                                                                "2,1") "}";
    exchange("topk t --like 7,8 -k2", "topk", "{'table':'t','k':2,'query_ids':" IDS("2", "7,8") "}",
             result);
    command_expect_text(&command, "query  rank                    id  score\n"
                                  "    0     1      9007199254740993    0.1\n"
                                  "    0     2  -9223372036854775807   -inf\n"
                                  "    1     1                     7    2.5\n"
                                  "3 results by dot from t (version 3)");
    files_write("empty", "", 0);
    exchange(
        "topk t --json --like=7 --query-table u --metric cosine --exclude -2 --exclude-offsets 0,1 "
        "--candidates @empty --filter-all 0x10 --filter-any 2 --filter-none 4 --threshold -0.5 "
        "--if-generation 9",
        "topk",
        "{'table':'t','k':10,'query_table':'u','metric':'cosine','threshold':-0.5,'if_generation':"
        "9,'filter':{'all':16,'any':2,'none':4},'query_ids':" IDS(
            "1",
            "7") ",'candidates':{'ids':" IDS("0",
                                             "") "},'exclude':{'ids':" IDS("1",
                                                                           "-2") ",'offsets'"
                                                                                 ":" IDS(
                                                                                     "2",
                                                                                     "0,1") "}}",
        result);
    command_expect_json(
        &command, "{'table':'t','version':3,'metric':'cosine','results':[{'ids':[9007199254740993,-"
                  "9223372036854775807],'scores':[0.1,'-Infinity']},{'ids':[7],'scores':[2.5]}]}");
}
END_TEST

START_TEST(prefetch_only_warms)
{
    exchange("prefetch t 1,1", "prefetch",
             "{'lock':false,'features':[{'table':'t','ids':" IDS("2", "1,1") "}]}",
             "{'unique':1,'fetched':0}");
    command_expect_text(&command, "prefetched 1 distinct row of t (0 fetched from the host tier)");
}
END_TEST

START_TEST(stats_in_both_forms)
{
    static const char result[] =
        "{'connections':2,'tickets':1,'buffers':0,'loads':{'u':{'rows_done':1,'rows':4}},"
        "'memory':{'host_bytes':1610612736,'gpu_bytes':2048,'gpu_budget_bytes':null,'gpu_scratch_"
        "bytes':"
        "5,'gpu_bookkeeping_bytes':6,'host_buffer_bytes':7,'gpu_buffer_bytes':8,"
        "'connection_bytes':9},"
        "'methods':{'drop':{'count':0},'lookup':{'count':9,'errors':1,'p50_us':21.0,'p99_us':1500."
        "0}},"
        "'tables':{'t':{'ids':1,'unique':2,'hits':3,'misses':1,'cpu_routed':5,'fetched':6,'"
        "evictions':7,'conflicts':8,'locked':9,'invalid':10,'missing':11,'expired':15,"
        "'displaced':16,'host_bytes':12,'gpu_"
        "bytes':13,'requests':14,'p50_us':1.5,'p99_us':2.5}}}";
    exchange("stats --json", "stats", "{}", result);
    command_expect_json(&command, result);
    exchange("stats", "stats", "{}", result);
    command_expect_text(
        &command, "host memory  GPU memory  GPU budget  scratch  bookkeeping\n"
                  "    1.5 GiB     2.0 KiB           -      5 B          6 B\n\n"
                  "method  count  errors    p50     p99\n"
                  "lookup      9       1  21 us  1.5 ms\n\n"
                  "table  ids  unique  hits  misses  cpu_routed  fetched  "
                  "evictions  conflicts  locked  invalid  missing  expired  displaced  hit rate\n"
                  "t        1       2     3       1           5        6          "
                  "7          8       9       10       11       15         16     75.0%\n\n"
                  "loading  rows done  rows\n"
                  "u                1     4\n\n"
                  "2 connections and 1 ticket; answered");
}
END_TEST

START_TEST(stats_have_the_figures_of_a_table_on_disk)
{
    const char *result = "{'tables':{'t':{'on_disk':true,'disk_bytes':8192,'disk_held':2,"
                         "'disk_fetched':3,'disk_evictions':4,'disk_failures':5}}}";
    exchange("stats --json", "stats", "{}", result);
    command_expect_json(&command, result);
    exchange("stats", "stats", "{}", result);
    command_expect_words(&command, "table on disk     file  held  fetched  evictions  failures\n"
                                   "t              8.0 KiB     2        3          4         5\n");
}
END_TEST

START_TEST(remote_tables_are_marked_and_a_join_gives_the_shape)
{
    exchange("tables", "tables", "{}",
             "{'tables':{'a':{'generation':1,'remote':true,'host_rows':30},"
             "'b':{'generation':2,'remote':true},'c':{'generation':3}}}");
    command_expect_words(&command, "1  remote, at most 30 here\n");
    command_expect_words(&command, "2  remote\n");
    command_expect_words(&command, " 3\n");
    exchange("create a --remote --json", "create", "{'table':'a','remote':true}",
             "{'version':1,'generation':2,'rows':7,'dim':3}");
    command_expect_json(&command, "{'table':'a','version':1,'generation':2,'rows':7,'dim':3}");
}
END_TEST

START_TEST(a_load_off_a_terminal_draws_nothing)
{
    command_start(&command, "load t sub/../f.npy --tensor w --row-type int8 --cache-rows 64 "
                            "--fallback-id -2 --search-copy none");
    struct mock_peer peer = mock_accept();
    const uint32_t load = mock_expect(&peer, "load",
                                      wire_format("{'table':'t','path':'%s/sub/../"
                                                  "f.npy','tensor':'w','row_type':'int8','cache_"
                                                  "rows':64,'fallback_id':-2,'search_copy':'none'}",
                                                  files_folder()));
    usleep(450000); /* two frames */
    mock_reply(&peer, load, LOADED);
    command_finish(&command, 0);
    mock_close(&peer);
    ck_assert(!mock_has_caller());
    command_expect_text(&command, "loaded t: 200 rows of dim 4 (version 1)");
}
END_TEST

START_TEST(a_long_load_draws_a_bar_and_wipes_it)
{
    int terminal;
    ck_assert_int_eq(openpty(&terminal, &command.errors_to, NULL, NULL, NULL), 0);
    command_start(&command, "load t /f.npy --json");
    close(command.errors_to);
    struct mock_peer loader = mock_accept();
    const uint32_t load = mock_expect(&loader, "load", "{'table':'t','path':'/f.npy'}");
    struct mock_peer watcher = mock_accept();
    /* A frame is dropped if this process is slow to answer, so go on until one shows. */
    ck_assert_int_eq(fcntl(terminal, F_SETFL, O_NONBLOCK), 0);
    char screen[4096] = "";
    ssize_t got = 0;
    while (got <= 0) {
        mock_reply(&watcher, mock_expect(&watcher, "stats", "{}"),
                   "{'loads':{'other':{'rows_done':9,'rows':9},'t':{'rows_done':100,'rows':200}}}");
        got = read(terminal, screen, sizeof screen - 1);
    }
    mock_reply(&loader, load, LOADED);
    command_finish(&command, 0);
    for (size_t used = 0; got > 0; got = read(terminal, screen + used, sizeof screen - 1 - used))
        used += (size_t)got;
    static const char bar[] = "\r[###############...............]  50%  100 of 200 rows";
    const char *rest = screen;
    while (strncmp(rest, bar, strlen(bar)) == 0)
        rest += strlen(bar);
    ck_assert_ptr_ne(rest, screen);
    ck_assert_str_eq(rest, wire_format("\r%*s\r", (int)strlen(bar) - 1, ""));
    command_expect_json(&command, "{'table':'t','version':1,'generation':2,'rows':200,'dim':4}");
    mock_close(&watcher);
    mock_close(&loader);
    close(terminal);
}
END_TEST

START_TEST(a_refusal_exits_with_1)
{
    command_start(&command, "drop t --json");
    struct mock_peer peer = mock_accept();
    mock_refuse(&peer, mock_expect(&peer, "drop", "{'table':'t'}"),
                "['not_found','no \\u001b[1m\\u009b\\u202et\\n']");
    command_finish(&command, 1);
    mock_close(&peer);
    ck_assert_str_eq(command.errors,
                     "hotrow: not_found: no \\x1b[1m\\xc2\\x9b\\xe2\\x80\\xaet\\x0a\n");
    command_expect_json(
        &command, "{'error':{'code':'not_found','message':'no \\u001b[1m\\u009b\\u202et\\n'}}");

    command.out_to = open("/dev/full", O_WRONLY | O_CLOEXEC);
    command_run(&command, "--help", 1);
    close(command.out_to);
    command_expect_error(&command, "cannot write the output");
}
END_TEST

START_TEST(wrong_usage_exits_with_2_and_sends_nothing)
{
    static const char *const cases[][2] = {
        {"", "no command"},
        {"table", "unknown command \"table\""},
        {"tables --jso", "unknown option --jso"},
        {"tables --json=1", "--json takes no value"},
        {"tables extra", "unexpected \"extra\""},
        {"tables --timeout 0", "--timeout must be"},
        {"tables --socket=", "a socket's path"},
        {"lookup t", "usage: hotrow lookup TABLE IDS"},
        {"lookup t 1 -k 3", "lookup takes no -k"},
        {"lookup t 1 --pool", "--pool needs its HOW"},
        {"lookup t 1 --pool avg", "one of sum, mean, max, not \"avg\""},
        {"lookup t 1 --lengths 1", "need --pool"},
        {"create u --dim 1 --sparse --ttl-s 1h", "--ttl-s takes no unit, so write \"1h\" out"},
        {"lookup t 1 x", "ids: line 1: \"x\" is not a number"},
        {"delete t []", "ids: there are no numbers"},
        {"create t --dim 4", "either --rows or --sparse"},
        {"create t --dim 4 --rows -3", "--rows must be 1 or more"},
        {"create t --dim 4 --rows 1,500", "--rows takes one number"},
        {"update t 1", "update needs --values"},
        {"update t - --values -", "standard input can be read only once"},
        {"update t 1 --values @absent", "--values: absent: No such file"},
        {"topk t", "either --query or --like"},
        {"topk t --like 1 --exclude 1 --exclude 2", "--exclude is given twice"},
        {"topk t --like 1 --exclude-offsets 0", "needs --exclude"},
        {"top --interval 0", "--interval must be from"},
        {"top --sort size", "one of requests, ids, p99, memory, name"},
        {"bench t --rows 5", "--rows applies only to a generated table"},
        {"bench t --mix update", "allow that with --overwrite"},
        {"bench t --mix update --overwrite --verify", "only on a generated table"},
        {"bench t --distribution dlrm", "tables and bags of its own"},
        {"bench --arrivals poisson", "applies only with --rate or --sweep"},
        {"bench --rate 5 --sweep 1ms", "--rate applies only without --sweep"},
        {"bench --rate nan", "--rate must be above 0"},
        {"bench --rate 1e9", "the rate must be from"},
        {"bench --warmup -1", "the warm-up must be from 0"},
        {"bench --connections 4294967296", "--connections is too large"},
        {"bench --sweep 200", "in us, ms or s"},
        {"bench --mix lookup=0.9,update=0.1", "whole weight"},
        {"bench --mix lookup,lookup", "each once"},
        {"bench --mix lookup=0", "--mix takes"},
        {"bench -k 3", "only with topk in --mix"},
        {"bench --ids 10 --bag 3", "do not make whole bags"},
        {"bench --exponent 2", "only with --distribution zipf"},
        {"bench --mix topk --redis r.sock", "--redis applies only to lookups"},
        {"bench --trace absent", "--trace: absent: No such file"},
        {"bench --trace /dev/null", "the trace has no ids"},
        {"bench --trace - --trace-format le32", "no whole number of 4-byte ids"},
        {"bench --trace /proc/self/cmdline", "for want of --trace-format"},
        {"bench --svg absent/plot.svg", "--svg: absent/plot.svg: No such file"},
    };
    command.input = "1";
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_run(&command, cases[i][0], 2);
        command_expect_error(&command, cases[i][1]);
        ck_assert_str_eq(command.out, "");
    }
    command_run(&command, "tables --\xff --json", 2);
    command_expect_json(&command,
                        "{'error':{'code':'bad_request','message':'unknown option --\\\\xff'}}");
    ck_assert(!mock_has_caller());
}
END_TEST

START_TEST(no_answer_exits_with_3)
{
    command_start(&command, "lookup t 1");
    struct mock_peer peer = mock_accept();
    mock_receive(&peer);
    mock_reply(&peer, peer.wire.msgid, LOOKUP_RESULT(MOCK_TENSOR("float32", "2,1", "1,2")));
    command_finish(&command, 3);
    mock_close(&peer);
    command_expect_error(&command, "bad_reply: the reply does not match the ids");

    command_run(&command, "--socket absent.sock tables", 3);
    command_expect_error(&command, "cannot connect to absent.sock");
    command_run(&command, "stats --timeout 0.05 --json", 3);
    command_expect_json(&command, "{'error':{'code':'timed_out'}}");
    command_run(&command, "load t f --timeout 0.25", 3);
    command_expect_error(&command, "no reply to load within 250 ms");
}
END_TEST

START_TEST(every_command_has_help_with_examples)
{
    static const char *const names[] = {"tables", "create", "load", "drop",  "lookup", "prefetch",
                                        "update", "delete", "topk", "stats", "top",    "bench"};
    struct command overview = command;
    command_run(&overview, "-h", 0);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        ck_assert_ptr_nonnull(strstr(overview.out, wire_format("\n  %s ", names[i])));
        command_run(&command, wire_format("%s --help", names[i]), 0);
        ck_assert_ptr_nonnull(strstr(command.out, wire_format("Examples:\n  hotrow %s", names[i])));
    }
    command_run(&command, "--version", 0);
    ck_assert_str_eq(command.out, "hotrow " HOTROW_VERSION "\n");
}
END_TEST

SUITE(cli_output)
{
    tcase_add_checked_fixture(tests, setup, mock_teardown);
    tcase_add_test(tests, tables_are_aligned_plain_text);
    tcase_add_test(tests, remote_tables_are_marked_and_a_join_gives_the_shape);
    tcase_add_test(tests, lookup_prints_rows);
    tcase_add_test(tests, json_keeps_odd_values);
    tcase_add_test(tests, topk_prints_exact_ids_without_padding);
    tcase_add_test(tests, prefetch_only_warms);
    tcase_add_test(tests, stats_in_both_forms);
    tcase_add_test(tests, stats_have_the_figures_of_a_table_on_disk);
    tcase_add_test(tests, a_load_off_a_terminal_draws_nothing);
    tcase_add_test(tests, a_long_load_draws_a_bar_and_wipes_it);
    tcase_add_test(tests, a_refusal_exits_with_1);
    tcase_add_test(tests, wrong_usage_exits_with_2_and_sends_nothing);
    tcase_add_test(tests, no_answer_exits_with_3);
    tcase_add_test(tests, every_command_has_help_with_examples);
}

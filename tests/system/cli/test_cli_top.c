/* `hotrow top` against a mock. */
#include <signal.h>
#include <stdlib.h>

#include "tests/support/cli/command.h"
#include "tests/support/cli/mock.h"
#include "tests/support/cli/screen.h"
#include "tests/support/suite.h"

static const char earlier[] =
    "{'methods':{'lookup':{'count':50,'errors':1}},'tables':{"
    "'dropped':{'requests':1},"
    "'idle':{'requests':7,'ids':7,'hits':7},"
    "'items':{'requests':100,'ids':1000,'hits':10,'misses':90,'cpu_routed':900,'fetched':90},"
    "'remade':{'requests':900,'ids':900,'hits':900}}}";

static const char later[] =
    "{'connections':3,'tickets':1,'memory':{'host_bytes':4096,'gpu_bytes':2048,'gpu_budget_bytes':"
    "8192},"
    "'methods':{'lookup':{'count':150,'errors':11},'stats':{'count':1}},'tables':{"
    "'a/new/table/with/a/long/name':{'requests':1,'ids':8000,'misses':8000,'p99_us':9.0},"
    "'idle':{'requests':7,'ids':7,'hits':7,'p50_us':5.0,'p99_us':9999.0,'gpu_bytes':9000},"
    "'items':{'requests':200,'ids':2000,'hits':610,'misses':290,'cpu_routed':1100,'fetched':140,"
    "'p50_us':21.5,'p99_us':1500.0,'host_bytes':3072,'gpu_bytes':512},"
    "'remade':{'requests':10,'ids':10,'hits':5,'misses':5,'p99_us':2000.0}}}";

static struct command command;
static struct mock_peer peer;

static void setup(void)
{
    mock_setup();
    command = (struct command){.socket = mock_socket()};
}

static void teardown(void)
{
    mock_close(&peer);
    mock_teardown();
}

static void answer_stats(const char *stats)
{
    mock_reply(&peer, mock_expect(&peer, "stats", "{}"), stats);
}

/* Up to the first frame. */
static void start(const char *options)
{
    command_start(&command, wire_format("top %s", options));
    peer = mock_accept();
    mock_reply(&peer, mock_expect(&peer, "hello", "{}"),
               "{'protocol':1,'version':'1.2','backend':'cuda','device':'A GPU',"
               "'gpu_sharing':'mps','route':'auto'}");
    answer_stats(earlier);
    answer_stats(later);
}

static void expect_count(const json_t *frame, const char *rate, double count)
{
    ck_assert_double_eq_tol(wire_number(frame, rate) * wire_number(frame, "seconds"), count,
                            count / 1000);
}

START_TEST(figures_cover_only_the_interval)
{
    start("--interval 0.05 --count 1 --json");
    command_finish(&command, 0);
    command_expect_json(&command,
                        "{'connections':3,'memory':{'gpu_budget_bytes':8192},'tables':{"
                        "'items':{'hit_rate':0.75,'cpu_share':0.2,'p50_us':21.5,'p99_us':1500,"
                        "'host_bytes':3072,'gpu_bytes':512},'remade':{'hit_rate':0.5},"
                        "'idle':{'requests_per_second':0,'hit_rate':null,'p99_us':null}}}");
    const json_t *frame = command_json(&command);
    ck_assert_double_ge(wire_number(frame, "seconds"), 0.05);
    ck_assert_uint_eq(json_object_size(wire_find(frame, "tables")), 4);
    expect_count(frame, "tables.items.requests_per_second", 100);
    expect_count(frame, "tables.items.ids_per_second", 1000);
    expect_count(frame, "tables.items.fetched_per_second", 50);
    expect_count(frame, "tables.remade.requests_per_second", 10);
    expect_count(frame, "methods.lookup.requests_per_second", 100);
    expect_count(frame, "methods.lookup.errors_per_second", 10);
}
END_TEST

START_TEST(each_order_puts_its_table_first)
{
    static const char *const orders[][2] = {{"", "items"},
                                            {"--sort ids", "a/new/table/with/a/long/name"},
                                            {"--sort p99", "remade"},
                                            {"--sort memory", "idle"},
                                            {"--sort name", "a/new/table/with/a/long/name"}};
    start(wire_format("--interval 0.01 --count 1 %s", orders[_i][0]));
    command_finish(&command, 0);
    command_expect_words(&command, wire_format(" GPU\n%s ", orders[_i][1]));
}
END_TEST

START_TEST(off_a_terminal_frames_follow_one_another)
{
    start("--interval 0.01");
    answer_stats(later);
    mock_expect(&peer, "stats", "{}");
    mock_close(&peer);
    command_finish(&command, 3);
    command_expect_words(&command, "/s refused)\n");
    command_expect_words(&command, " 21.5 us   1.5 ms  75.0%  20.0%    3.0 KiB      512 B\n");
    command_expect_words(&command,
                         "\n\ndaemon    hotrowd 1.2 on A GPU, mps, route auto\n"
                         "memory    host 4.0 KiB, GPU 2.0 KiB of 8.0 KiB; 3 connections, 1 ticket\n"
                         "requests  none\n");
    ck_assert_ptr_null(strchr(command.out, '\033'));
}
END_TEST

START_TEST(tables_on_disk_have_a_line_and_rates)
{
    start(_i ? "--interval 0.01 --count 2 --json" : "--interval 0.01 --count 2");
    answer_stats("{'tables':{'t':{'on_disk':true,'disk_bytes':8192,'disk_fetched':40,"
                 "'disk_failures':2}}}");
    command_finish(&command, 0);
    command_expect_words(&command, _i ? "disk_fetched_per_second" : "\ndisk      8.0 KiB, ");
    command_expect_words(&command, _i ? "disk_failures_per_second" : " failures/s\n");
}
END_TEST

START_TEST(a_terminal_gets_what_fits)
{
    static struct screen screen;
    screen_open(&screen, 80, 9);
    command.out_to = screen.device;
    ck_assert_int_eq(setenv("TERM", "xterm", 1), 0);
    start("--interval 1000 --sort ids");
    screen_await(&screen, "\033[H\033[Jdaemon ");
    screen_await(&screen, "\n../long/name ");
    screen_await(&screen, " 512 B\r\nand 2 more\r\n");
    ck_assert_int_eq(kill(command.pid, SIGINT), 0);
    command_finish(&command, 0);
    screen_close(&screen);
}
END_TEST

SUITE(cli_top)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, figures_cover_only_the_interval);
    tcase_add_loop_test(tests, each_order_puts_its_table_first, 0, 5);
    tcase_add_test(tests, off_a_terminal_frames_follow_one_another);
    tcase_add_loop_test(tests, tables_on_disk_have_a_line_and_rates, 0, 2);
    tcase_add_test(tests, a_terminal_gets_what_fits);
}

/* `hotrow bench` against a real daemon. So that a slow machine passes too, most runs either send a
 * known number of requests, or go on until the test stops them. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/cli/command.h"
#include "tests/support/cli/screen.h"
#include "tests/support/daemon/served.h"

#define SMALL "--rows 300 --dim 12 --ids 16 "
#define BRIEF "--rate 500 --depth 40 --duration 0.08 --warmup 0 " /* 40 requests */
#define ENDLESS "--duration 1000 --warmup 0 "
#define EVERY_KIND "--mix lookup=3,prefetch=2,update=2,topk=1 "

static struct command command;

static void setup(void)
{
    command = (struct command){.socket = daemon_shared.socket, .folder = files_folder()};
}

static size_t count_tables(struct wire *wire)
{
    return json_object_size(wire_find(wire_call(wire, "tables", "{}"), "tables"));
}

static void bench(const char *options, int exit_status)
{
    command_run(&command, wire_format("bench %s", options), exit_status);
    ck_assert_uint_eq(count_tables(&served), 1);
}

static void start(const char *options)
{
    command_start(&command, wire_format("bench " ENDLESS "%s", options));
}

static void stop(int exit_status)
{
    ck_assert_int_eq(kill(command.pid, SIGINT), 0);
    command_finish(&command, exit_status);
}

static double result(const char *path)
{
    return wire_number(wire_find(command_json(&command), "results.0"), path);
}

static const char *generated_table(void)
{
    static char name[64];
    json_t *tables = json_object_get(wire_call(&served, "tables", "{}"), "tables");
    snprintf(name, sizeof name, "%s", json_object_iter_key(json_object_iter(tables)));
    ck_assert_ptr_nonnull(strstr(name, "hotrow-bench/"));
    return name;
}

static bool has_gpu(void)
{
    return strcmp(suite_backend_name(), "cuda") == 0;
}

static void verify_every_kind(const char *options, int buffers)
{
    start(wire_format(SMALL EVERY_KIND "--connections 3 --threads 2 --depth 4 --verify --json %s",
                      options));
    wire_await_calls(&served, "topk", 16);
    wire_expect(&served, "stats", "{}", wire_format("{'connections':5,'buffers':%d}", buffers));
    stop(0);
    command_expect_json(&command,
                        "{'interrupted':true,'results':[{'errors':0,'verify':{'wrong':0}}]}");
    ck_assert_double_gt(result("verify.checked"), result("verify.unchecked"));
    ck_assert_double_eq(result("requests"),
                        result("kinds.lookup.requests") + result("kinds.ticket.requests") +
                            result("kinds.update.requests") + result("kinds.topk.requests"));
}

START_TEST(every_kind_of_request_is_right_through_each_memory)
{
    verify_every_kind("--cache-rows 64 --distribution zipf", 0);
    verify_every_kind("--buffers host --row-type int8 --queries 3 -k 5", 6);
    verify_every_kind("--buffers host --inputs inline --row-type int4 --bag 2 --dtype bfloat16", 3);
    verify_every_kind("--row-type float8 --bag 4", 0);
    if (has_gpu()) {
        verify_every_kind("--buffers gpu --cache-rows 64", 6);
        verify_every_kind("--buffers gpu --inputs gpu --bag 2", 6);
    } else {
        bench(SMALL "--buffers gpu", 1);
        command_expect_error(&command, "unavailable: ");
    }
}
END_TEST

START_TEST(verify_catches_a_wrong_value)
{
    const char *memory = (const char *[]){"inline", "host", "gpu"}[_i];
    start(wire_format("--rows 2 --dim 2 --verify --json --buffers %s", memory));
    wire_await_calls(&served, "lookup", 1);
    wire_call(&served, "update",
              wire_format("{'table':'%s','ids':[1],'op':'add','values':[[0,0.0625]]}",
                          generated_table()));
    wire_await_calls(&served, "lookup", 2);
    stop(1);
    command_expect_error(&command, "column 1 of id 1 is ");
    ck_assert_double_gt(result("verify.wrong"), 0);
    ck_assert_double_lt(result("verify.wrong"), result("verify.checked"));
}
END_TEST

static double count_slower_than(double microseconds)
{
    const json_t *buckets = wire_find(command_json(&command), "results.0.histogram");
    double count = 0;
    for (size_t i = 0; i < json_array_size(buckets); i++)
        if (wire_number(json_array_get(buckets, i), "0") > microseconds)
            count += wire_number(json_array_get(buckets, i), "1");
    return count;
}

/* One request is open during the stall, but 300 fall due, and 200 of them wait 100 ms or more. */
START_TEST(a_stall_shows_in_the_quantiles)
{
    start(SMALL "--rate 1000 --depth 1 --json");
    wire_await_calls(&served, "lookup", 50);
    ck_assert_int_eq(kill(daemon_shared.pid, SIGSTOP), 0);
    usleep(310000);
    ck_assert_int_eq(kill(daemon_shared.pid, SIGCONT), 0);
    wire_await_calls(&served, "lookup", 350);
    stop(0);
    ck_assert_double_ge(count_slower_than(99000), 200);
    ck_assert_double_ge(result("latency_us.p99"), 200000);
    ck_assert_double_ge(result("latency_us.p999"), 280000);
    ck_assert_double_eq(count_slower_than(0), result("requests"));
}
END_TEST

START_TEST(a_named_table_is_only_read)
{
    bench("t " BRIEF "--ids 4 --mix lookup,prefetch,topk -k 3 --verify --json", 0);
    command_expect_json(&command,
                        "{'workload':{'table':'t','rows':8,'dim':2,'dtype':'float32'},"
                        "'results':[{'requests':40,'verify':{'wrong':0,'unchecked':0}}]}");
    ck_assert_double_ge(result("verify.checked"), 3 * 40);
    bench("absent", 1);
    command_expect_error(&command, "not_found: there is no table \"absent\"");
    command.input = "3\n8\n";
    bench("t --trace -", 2);
    command_expect_error(&command, "trace[1] is 8, but table \"t\" has ids 0 to 7");

    served_create("u", "'rows':8");
    command_run(&command, "bench u " BRIEF "--mix update --overwrite", 0);
    const json_t *reply = wire_call(&served, "lookup", "{'features':[{'table':'u','ids':[7]}]}");
    ck_assert_double_lt(wire_number(reply, "outputs.0.data.0"), 1);
}
END_TEST

START_TEST(a_trace_reaches_a_sparse_table)
{
    served_create("s", "'keys':'sparse'");
    command_run(&command, "bench s", 2);
    command_expect_error(&command, "must come from a trace");
    files_write("ids.bin", "\0\0\0\x03\0\0\x01\0", 8);
    command_run(&command, "bench s " BRIEF "--ids 1 --trace ids.bin --trace-format be32 --loop", 0);
    wire_expect(&served, "stats", "{}", "{'tables':{'s':{'ids':40,'missing':20}}}");
    command_run(&command, "bench s --trace ids.bin --trace-format be32", 0);
    command_expect_words(&command, "1 thread, once through the trace\n");
    wire_expect(&served, "stats", "{}", "{'tables':{'s':{'ids':42,'missing':21}}}");
    command_run(&command, "bench s --trace ids.bin --sweep 1ms", 2);
    command_expect_error(&command, "allow that with --loop");
    command.input = "900\r\n-7\r\n900\r\n";
    command_run(&command, "bench " BRIEF "--trace - --verify --json", 0);
    command_expect_json(&command, "{'workload':{'rows':2,'distribution':'trace'}}");
}
END_TEST

enum {
    TRACE_ROWS = 50,
    TRACE_IDS = 3 * TRACE_ROWS
};

/* Three rounds of the same rows. */
static void bench_trace(const char *options)
{
    int64_t ids[TRACE_IDS];
    for (int i = 0; i < TRACE_IDS; i++)
        ids[i] = i % TRACE_ROWS;
    files_write("rounds.bin", ids, sizeof ids);
    bench(
        wire_format("--trace rounds.bin --trace-format le64 --dim 2 --cache-rows 4096 %s", options),
        0);
}

/* A GPU's daemon may answer small lookups on the CPU, and then counts no hit. */
static void expect_only_the_first_round_to_miss(const json_t *run)
{
    const double routed = wire_number(run, "cpu_routed");
    ck_assert_double_eq(wire_number(run, "hits") + wire_number(run, "misses") + routed, TRACE_IDS);
    ck_assert_double_le(wire_number(run, "hits"), 2 * TRACE_ROWS);
    ck_assert_double_le(wire_number(run, "misses"), TRACE_ROWS + routed);
    ck_assert(routed == 0 || has_gpu());
}

START_TEST(a_trace_gives_the_hit_rate_of_one_pass)
{
    bench_trace("--ids 16 --verify --json");
    command_expect_json(&command, "{'workload':{'trace_ids':150,'loop':false},"
                                  "'load':{'warmup':0,'duration':null},'results':[{'requests':10,"
                                  "'sent_ids':150,'verify':{'checked':150,'wrong':0}}]}");
    expect_only_the_first_round_to_miss(wire_find(command_json(&command), "results.0"));

    bench_trace("--ids 50 --depth 1 --sweep 100s --duration 1000 --json");
    const json_t *steps = wire_find(command_json(&command), "steps");
    ck_assert_uint_ge(json_array_size(steps), 3);
    for (size_t i = 0; i < json_array_size(steps); i++)
        expect_only_the_first_round_to_miss(json_array_get(steps, i));
}
END_TEST

/* Three rounds of 4,096 rows: a cache that holds them misses once each, and a tiny one hardly hits.
 */
START_TEST(one_run_gives_the_hit_rate_of_each_cache_size)
{
    static int64_t ids[3 * 4096];
    for (int i = 0; i < 3 * 4096; i++)
        ids[i] = i % 4096;
    files_write("rounds.bin", ids, sizeof ids);
    const char *const line = "--trace rounds.bin --trace-format le64 --dim 2 --cache-rows";
    bench(wire_format("%s 64,65536 --verify --json", line), 0);
    command_expect_json(&command, "{'results':[],'steps':[{'cache_rows':64,'sent_ids':12288},"
                                  "{'cache_rows':65536,'sent_ids':12288}]}");
    const json_t *report = command_json(&command);
    ck_assert_double_le(wire_number(report, "steps.0.hits"), 2 * 64);
    ck_assert(wire_number(report, "steps.1.hits") == 2 * 4096);

    bench(wire_format("%s 64,1024,65536 --svg hits.svg", line), 0);
    command_expect_words(&command, "66.7%");
    size_t bytes;
    ck_assert_ptr_nonnull(strstr(files_read(files_path("hits.svg"), &bytes), "Hit rate by cache"));
    static const char *const wrong[] = {"1024,64", "1,000", "64,64", "0,64"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        command_run(&command, wire_format("bench %s %s", line, wrong[i]), 2);
        command_expect_error(&command, "--cache-rows");
    }
    command_run(&command, "bench --cache-rows 64,1024", 2);
    command_expect_error(&command, "with --trace");
}
END_TEST

START_TEST(workers_share_one_pass_whose_last_request_is_short)
{
    static const char *const options[] = {EVERY_KIND "--ids 7", "--mix update --ids 16 --rate 5000",
                                          "--mix prefetch --ids 16 --bag 2 --buffers host"};
    bench_trace(
        wire_format("--connections 3 --threads 2 --depth 2 --verify --json %s", options[_i]));
    command_expect_json(&command, "{'results':[{'sent_ids':150,'errors':0,'verify':{'wrong':0}}]}");
}
END_TEST

START_TEST(the_report_says_when_it_is_not_of_one_pass)
{
    bench_trace("--ids 16 --bag 4");
    command_expect_words(&command, "replayed only 148 of the trace's 150 ids\n");
    bench_trace(BRIEF "--ids 15 --loop");
    command_expect_words(&command, "looping the trace\n");
    if (!has_gpu())
        command_expect_words(&command, " times, so the cache had seen its ids before\n");
}
END_TEST

START_TEST(a_killed_tester_leaves_no_table)
{
    start(SMALL "--rate 200 --connections 2 --distribution dlrm");
    wire_await_calls(&served, "lookup", 1);
    generated_table();
    ck_assert_int_eq(kill(command.pid, SIGKILL), 0);
    ck_assert_int_eq(waitpid(command.pid, NULL, 0), command.pid);
    for (int stream = 0; stream < 3; stream++)
        close(command.streams[stream]);
    while (count_tables(&served) > 1)
        usleep(1000);
}
END_TEST

START_TEST(a_daemon_that_restarts_keeps_no_generated_table)
{
    struct daemon durable = {0};
    const char *const *flags = DAEMON_FLAGS("--state-dir", "state", "--gpu-memory", "1G");
    daemon_start(&durable, flags);
    command.socket = durable.socket;
    struct wire wire = wire_open(&durable);
    start(SMALL "--rate 200");
    wire_await_calls(&wire, "lookup", 1);
    wire_close(&wire);
    ck_assert_int_eq(kill(durable.pid, SIGKILL), 0);
    daemon_wait(&durable);
    command_finish(&command, 3);
    command_expect_error(&command, "may be left");

    daemon_start(&durable, flags);
    wire = wire_open(&durable);
    while (count_tables(&wire) > 0)
        usleep(1000);
    wire_close(&wire);
    daemon_stop(&durable);
}
END_TEST

START_TEST(the_dlrm_shape_is_served_right)
{
    bench(BRIEF "--distribution dlrm --rows 100 --dim 4 --ids 2 --buffers host --verify --json", 0);
    ck_assert_double_eq(result("verify.checked"), (40 - result("unsent")) * 2 * 26);
    ck_assert_double_eq(result("hits") + result("misses") + result("cpu_routed"),
                        (40 - result("unsent")) * 2 * 214);
}
END_TEST

START_TEST(refusals_fail_the_run_after_its_report)
{
    bench(SMALL BRIEF "--mix topk -k 2000000 --json", 1);
    command_expect_error(&command, "refused 40 requests; the first: too_large: ");
    command_expect_json(&command, "{'results':[{'errors':40,'latency_us':{'p50':null}}]}");
}
END_TEST

START_TEST(a_run_past_the_limit_of_connections_leaves_no_table)
{
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    bench(SMALL "--connections 1100 --buffers host", 1);
    command_expect_error(&command, "limit of 1024 connections");
}
END_TEST

START_TEST(a_silent_daemon_ends_the_run)
{
    start("t --timeout 0.5");
    wire_await_calls(&served, "lookup", 1);
    ck_assert_int_eq(kill(daemon_shared.pid, SIGSTOP), 0);
    waitid(P_PID, (id_t)command.pid, &(siginfo_t){0}, WEXITED | WNOWAIT);
    ck_assert_int_eq(kill(daemon_shared.pid, SIGCONT), 0);
    command_finish(&command, 3);
    command_expect_error(&command, "no reply to lookup within 500 ms");
}
END_TEST

/* Writes the keys of nested objects, in order, and marks the lists. Returns the text's end. */
static char *write_shape(const json_t *value, char *shape)
{
    if (!json_is_object(value))
        return stpcpy(shape, json_is_array(value) ? "[] " : " ");
    json_t *object = (json_t *)value;
    shape = stpcpy(shape, "{");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        shape = write_shape(json_object_iter_value(at), stpcpy(shape, json_object_iter_key(at)));
    return stpcpy(shape, "}");
}

START_TEST(json_has_one_shape)
{
    static char shapes[4][4096];
    bench(SMALL BRIEF EVERY_KIND "--arrivals poisson --distribution zipf --bag 2 --verify --json",
          0);
    command_expect_json(&command, "{'schema':1,'steps':[],'load':{'arrivals':'poisson'}}");
    write_shape(command_json(&command), shapes[0]);
    write_shape(wire_find(command_json(&command), "results.0"), shapes[1]);

    bench("t --ids 1 --sweep 100s --duration 0.05 --warmup 0 --json", 0);
    const json_t *report = command_json(&command);
    write_shape(report, shapes[2]);
    ck_assert_str_eq(shapes[2], shapes[0]);
    const json_t *steps = wire_find(report, "steps");
    double best = 0;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        write_shape(step, shapes[3]);
        ck_assert_str_eq(shapes[3], shapes[1]);
        if (json_is_true(wire_find(step, "within_limit")))
            best = wire_number(step, "rate");
    }
    ck_assert(json_is_null(wire_find(steps, "0.rate")));
    ck_assert_double_eq(result("rate"), best);
}
END_TEST

START_TEST(a_sweep_says_when_no_rate_meets_the_limit)
{
    bench("t --ids 1 --sweep 0.001us --duration 0.02 --svg sweep.svg", 1);
    command_expect_error(&command, "no rate kept p99 within 0.001 us");
    command_expect_words(&command, "highest rate with p99 within 0.001 us: none\n");
    ck_assert_ptr_nonnull(strstr(files_read(files_path("sweep.svg"), &(size_t){0}), ">limit<"));
}
END_TEST

START_TEST(a_terminal_gets_progress_and_then_a_report)
{
    static struct screen screen;
    screen_open(&screen, 100, 24);
    command.errors_to = screen.device;
    start(SMALL "--rate 200 --verify --svg plot.svg");
    screen_await(&screen, "measuring hotrow at 200: ");
    stop(0);
    screen_await(&screen, "    \r");
    screen_close(&screen);
    static const char *const parts[] = {
        "table     generated, 300 rows of 12 float16\n",
        "requests  100% lookup, 16 uniform ids, inputs inline, results inline\n",
        "load      fixed rate of 200/s, 1 connection of depth 16",
        " p99.9 ",
        " rows and scores: 0 wrong\n",
        "\ninterrupted after ",
        "Latency by percentile:  * lookup\n"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        command_expect_words(&command, parts[i]);
    ck_assert_ptr_nonnull(strstr(files_read(files_path("plot.svg"), &(size_t){0}), ">lookup<"));
}
END_TEST

SUITE(cli_bench)
{
    served_add_fixtures(tests);
    tcase_add_checked_fixture(tests, setup, NULL);
    tcase_add_test(tests, every_kind_of_request_is_right_through_each_memory);
    tcase_add_loop_test(tests, verify_catches_a_wrong_value, 0, has_gpu() ? 3 : 2);
    tcase_add_test(tests, a_stall_shows_in_the_quantiles);
    tcase_add_test(tests, a_named_table_is_only_read);
    tcase_add_test(tests, a_trace_reaches_a_sparse_table);
    tcase_add_test(tests, a_trace_gives_the_hit_rate_of_one_pass);
    tcase_add_test(tests, one_run_gives_the_hit_rate_of_each_cache_size);
    tcase_add_loop_test(tests, workers_share_one_pass_whose_last_request_is_short, 0, 3);
    tcase_add_test(tests, the_report_says_when_it_is_not_of_one_pass);
    tcase_add_test(tests, a_killed_tester_leaves_no_table);
    tcase_add_test(tests, a_daemon_that_restarts_keeps_no_generated_table);
    tcase_add_test(tests, the_dlrm_shape_is_served_right);
    tcase_add_test(tests, refusals_fail_the_run_after_its_report);
    tcase_add_test(tests, a_run_past_the_limit_of_connections_leaves_no_table);
    tcase_add_test(tests, a_silent_daemon_ends_the_run);
    tcase_add_test(tests, json_has_one_shape);
    tcase_add_test(tests, a_sweep_says_when_no_rate_meets_the_limit);
    tcase_add_test(tests, a_terminal_gets_progress_and_then_a_report);
}

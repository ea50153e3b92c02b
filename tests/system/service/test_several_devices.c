/* A daemon with several devices, as its clients and its operator see it. */
#include <string.h>

#include "tests/support/cli/command.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/wire.h"

#define TABLE "{'table':'t','dim':2,'rows':4,'placement':'resident'}"
#define FEATURES "'features':[{'table':'t','ids':[3]}]"

static struct daemon hotrowd;
static struct wire wire;

static bool on_gpu(void)
{
    return strcmp(suite_backend_name(), "cuda") == 0;
}

static void start(void)
{
    daemon_start(&hotrowd, DAEMON_FLAGS("--devices", "0,0, 0"));
    wire = wire_open(&hotrowd);
    client_open(hotrowd.socket);
    wire_call(&wire, "create", TABLE);
    wire_call(&wire, "update", "{'table':'t','ids':[3],'values':[[5,6]]}");
}

static void stop(void)
{
    client_close();
    wire_close(&wire);
    daemon_stop(&hotrowd);
}

static void expect_requests(int first, int second, int third)
{
    wire_expect(&wire, "stats", "{}",
                wire_format("{'devices':[{'requests':%d},{'requests':%d},{'requests':%d}]}", first,
                            second, third));
}

START_TEST(a_request_runs_on_the_device_that_it_names)
{
    start();
    CLIENT_OK(hotrow_hello(test_client, client_next_reply()));
    ck_assert_uint_eq(test_reply->hello->device_count, 3);
    ck_assert_str_eq(test_reply->hello->devices[2]->name, test_reply->hello->device);
    ck_assert_uint_eq(strlen(test_reply->hello->devices[2]->uuid), on_gpu() ? 40 : 0);

    const struct hotrow_feature feature = {.table = "t", .ids = CLIENT_IDS(3)};
    CLIENT_CALL(lookup, &feature, 1, .has_device = true, .device = 2);
    client_expect_values(test_reply->lookup->outputs, "5 6");
    CLIENT_CALL(prefetch, &feature, 1, .has_device = true, .device = 1);
    const uint64_t ticket = test_reply->prefetch->ticket;
    CLIENT_CALL(lookup, .ticket = ticket);
    client_expect_values(test_reply->lookup->outputs, "5 6");
    CLIENT_CALL(topk, "t", .k = 1, .queries = CLIENT_FLOATS(1, 1), .has_device = true, .device = 2);
    client_expect_values(&test_reply->topk->scores, "11");
    CLIENT_CALL(select, CLIENT_FLOATS(4, 9), .k = 1, .has_device = true, .device = 2);
    client_expect_values(&test_reply->select->values, "9");
    expect_requests(0, 2, 3);

    wire_refused(&wire, "lookup", "{" FEATURES ",'device':3}", "bad_request",
                 "device is 3, but the daemon has 3 devices");
    wire_refused(&wire, "alloc", "{'bytes':1,'device':3}", "bad_request", "has 3 devices");
    wire_refused(&wire, "topk", "{'table':'t','k':1,'queries':[1,1],'device':-1}", "bad_request",
                 "device must be an integer that is not negative");
    stop();
}
END_TEST

static long long alloc_on(int device)
{
    return wire_integer(
        wire_call(&wire, "alloc", wire_format("{'bytes':1,'memory':'gpu','device':%d}", device)),
        "buffer");
}

START_TEST(a_request_runs_where_its_gpu_buffers_lie)
{
    start();
    const long long second = alloc_on(1);
    const long long third = alloc_on(2);
    wire_expect(&wire, "stats", "{}",
                "{'devices':[{'gpu_buffer_bytes':0},{'gpu_buffer_bytes':2097152},{}]}");
    wire_call(&wire, "lookup", wire_format("{" FEATURES ",'out':{'buffer':%lld}}", second));
    const int64_t ticket = wire_integer(wire_call(&wire, "prefetch", "{" FEATURES "}"), "ticket");
    expect_requests(0, 1, 1);
    wire_call(&wire, "lookup",
              wire_format("{'ticket':%lld,'out':{'buffer':%lld}}", (long long)ticket, third));

    /* The row goes from the second device's buffer to every device. */
    wire_call(&wire, "update",
              wire_format("{'table':'t','ids':[0],'values':{'dtype':'float32','shape':[1,2],"
                          "'buffer':%lld,'offset':0}}",
                          second));
    wire_expect(&wire, "lookup", "{'features':[{'table':'t','ids':[0]}],'device':0}",
                "{'outputs':[{'data':[5,6]}]}");
    wire_refused(&wire, "lookup",
                 wire_format("{" FEATURES ",'out':{'buffer':%lld},'device':0}", second),
                 "bad_request", "out lies on device 1, but device is 0");
    wire_refused(&wire, "select",
                 wire_format("{'k':1,'scores':{'dtype':'float32','shape':[2],'buffer':%lld,"
                             "'offset':0},'out':{'buffer':%lld}}",
                             second, third),
                 "bad_request", "a request runs on one device");
    stop();
}
END_TEST

START_TEST(the_command_shows_each_device)
{
    static struct command command;
    start();
    command = (struct command){.socket = hotrowd.socket};
    command_run(&command, "lookup t 3 --device 2", 0);
    command_run(&command, "prefetch t 3 --device 2", 0);
    command_run(&command, "topk t --query 1,1 --device 1", 0);
    command_run(&command, "stats --json", 0);
    command_expect_json(&command,
                        "{'memory':{'gpu_budget_bytes':3221225472},'devices':[{'requests':0},"
                        "{'requests':1},{'requests':2,'gpu_budget_bytes':1073741824}]}");
    command_run(&command, "stats", 0);
    command_expect_words(&command, "1.0 GiB         2          0\n");
    command_run(&command, "top --interval 0.01 --count 1", 0);
    command_expect_words(&command, " of 1.0 GiB, 0 requests/s, 0 searching\ndevice 2  ");
    command_run(&command, "top --interval 0.01 --count 1 --json", 0);
    command_expect_json(&command, "{'devices':[{},{},{'requests':2,'requests_per_second':0}]}");
    stop();
}
END_TEST

#define BENCH "bench --rate 500 --depth 40 --duration 0.08 --warmup 0 --connections 2 --ids 2 "

static long long requests_of(int device)
{
    return (long long)wire_number(wire_call(&wire, "stats", "{}"),
                                  wire_format("devices.%d.requests", device));
}

START_TEST(the_load_tester_keeps_to_the_device_that_it_is_given)
{
    static struct command command;
    start();
    command = (struct command){.socket = hotrowd.socket};
    command_run(&command, BENCH "t --device 2", 0);
    command_expect_words(&command, "2 uniform ids, device 2, inputs inline");
    expect_requests(0, 0, 40);
    command_run(&command,
                wire_format(BENCH "t --device 1 --mix lookup,prefetch,topk -k 2 --verify --json "
                                  "--buffers %s",
                            on_gpu() ? "gpu" : "host"),
                0);
    command_expect_json(&command,
                        "{'workload':{'device':1},'results':[{'errors':0,'verify':{'wrong':0}}]}");
    const long long second = requests_of(1);
    ck_assert_int_gt(second, 40);
    expect_requests(0, (int)second, 40);

    command_run(&command, BENCH "--device 3", 2);
    command_expect_error(&command, "--device is 3, but the daemon has 3 devices, numbered from 0");
    wire_expect(&wire, "stats", "{}", "{'methods':{'create':{'count':1}}}");
    command_run(&command, BENCH "t --json", 0);
    command_expect_json(&command, "{'workload':{'device':null}}");
    stop();
}
END_TEST

START_TEST(a_list_that_is_wrong_is_refused_at_the_start)
{
    static const char *const lists[] = {"", "0,", ",0", "0;1", "-1", "0x1", "all,0", "9999999999"};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        daemon_expect_exit(DAEMON_FLAGS("--devices", lists[i]), 2, "--devices");
    daemon_expect_exit(DAEMON_FLAGS("--devices", "0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0"), 2,
                       "names more than 16 devices");
    daemon_expect_exit(DAEMON_FLAGS("--backend", "auto", "--devices", "99,0"), 1,
                       "GPU 99 does not exist");
}
END_TEST

SUITE(several_devices)
{
    tcase_add_test(tests, a_request_runs_on_the_device_that_it_names);
    if (on_gpu())
        tcase_add_test(tests, a_request_runs_where_its_gpu_buffers_lie);
    tcase_add_test(tests, the_command_shows_each_device);
    tcase_add_test(tests, the_load_tester_keeps_to_the_device_that_it_is_given);
    tcase_add_test(tests, a_list_that_is_wrong_is_refused_at_the_start);
}

/* What the daemon says of the GPU that it shares, and the flag that pins a lookup's route. */
#include <string.h>

#include "tests/support/daemon/wire.h"
#include "tests/support/suite.h"

static struct daemon hotrowd;
static struct wire wire;

static void start(const char *route)
{
    daemon_start(&hotrowd, (const char *[]){"--route", route, NULL});
    wire = wire_open(&hotrowd);
}

static void stop(void)
{
    wire_close(&wire);
    daemon_stop(&hotrowd);
}

START_TEST(hello_and_the_log_say_how_the_gpu_is_shared)
{
    start("auto");
    const char *sharing =
        json_string_value(json_object_get(wire_call(&wire, "hello", "{}"), "gpu_sharing"));
    const bool sliced = strstr(daemon_log(&hotrowd), "is shared by time-slicing");
    const bool under_mps = strstr(daemon_log(&hotrowd), "is shared under MPS");
    ck_assert_int_eq(sliced + under_mps, strcmp(suite_backend_name(), "cuda") == 0);
    ck_assert_pstr_eq(sharing, sliced ? "time_slicing" : under_mps ? "mps" : "none");
}
END_TEST

START_TEST(a_pinned_route_is_reported_and_taken)
{
    const char *route = _i ? "cpu" : "gpu";
    start(route);
    wire_expect(&wire, "hello", "{}", wire_format("{'route':'%s'}", route));
    wire_call(&wire, "create", "{'table':'t','dim':2,'rows':4,'placement':'resident'}");
    wire_call(&wire, "update", "{'table':'t','ids':[3],'values':[[5,6]]}");
    wire_expect(&wire, "lookup", "{'features':[{'table':'t','ids':[3,0,3]}]}",
                "{'outputs':[{'data':[5,6,0,0,5,6]}]}");
    wire_expect(&wire, "stats", "{}",
                wire_format("{'tables':{'t':{'cpu_routed':%d,'hits':%d}}}", 3 * _i, 3 - 3 * _i));
}
END_TEST

SUITE(wire_sharing)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, hello_and_the_log_say_how_the_gpu_is_shared);
    tcase_add_loop_test(tests, a_pinned_route_is_reported_and_taken, 0, 2);
}

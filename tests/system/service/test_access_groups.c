/* Roles from supplementary groups, which only root can give the test's process. */
#include <grp.h>
#include <unistd.h>

#include "tests/support/daemon/wire.h"
#include "tests/support/suite.h"

START_TEST(a_connection_keeps_the_highest_role_of_the_groups_that_it_came_with)
{
    enum {
        FIRST = 50000,
        COUNT = 200,
    };
    gid_t groups[COUNT];
    for (unsigned i = 0; i < COUNT; i++)
        groups[i] = FIRST + i;
    struct daemon hotrowd = {0};
    daemon_start(&hotrowd, DAEMON_FLAGS("--allow-read", "@50000", "--allow-write", "@50199",
                                        "--allow-admin", "50001"));
    ck_assert_int_eq(setgroups(1, groups), 0);
    struct wire reader = wire_open(&hotrowd);
    ck_assert_int_eq(setgroups(COUNT, groups), 0);
    struct wire writer = wire_open(&hotrowd);
    wire_expect(&reader, "hello", "{}", "{'role':'read'}");
    wire_expect(&writer, "hello", "{}", "{'role':'write'}");
    wire_close(&reader);
    wire_close(&writer);
    daemon_stop(&hotrowd);
}
END_TEST

static const char *skip_reason(void)
{
    return geteuid() == 0 ? NULL : "it needs root";
}

SUITE_WITH(access_groups, .skip_reason = skip_reason)
{
    tcase_add_test(tests, a_connection_keeps_the_highest_role_of_the_groups_that_it_came_with);
}

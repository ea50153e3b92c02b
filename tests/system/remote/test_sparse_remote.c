/* A remote sparse table shrinks in every sidecar. */
#include <stdio.h>

#include "tests/support/redis/fleet.h"

enum {
    DIM = 64,
    ROWS = 2000,
    KEPT = 2,
};

static void start(void)
{
    fleet_start(&(struct cluster_options){0}, 2, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
}

/* Row i is i, and then zeros. */
static const char *arguments_for(int rows, bool with_values)
{
    static char text[ROWS * (2 * DIM + 16)];
    char *at = text + sprintf(text, "{'table':'t','ids':[");
    for (int i = 0; i < rows; i++)
        at += sprintf(at, "%s%d", i ? "," : "", i);
    for (int i = 0; with_values && i < rows; i++) {
        at += sprintf(at, "%s[%d", i ? "," : "],'values':[", i);
        for (int column = 1; column < DIM; column++)
            at += sprintf(at, ",0");
        *at++ = ']';
    }
    sprintf(at, "]}");
    return text;
}

static long long host_bytes(unsigned sidecar)
{
    return fleet_figure(sidecar, "t", "host_bytes");
}

START_TEST(deleted_rows_give_their_memory_back_in_each_sidecar)
{
    fleet_join(0, "t", wire_format("'dim':%d,'keys':'sparse'", DIM));
    fleet_join(1, "t", "'placement':'cached'");
    wire_call(fleet_wire(0), "update", arguments_for(ROWS, true));
    fleet_await_figure(1, "t", "remote_applied", 1);
    const long long full = host_bytes(1);
    wire_call(fleet_wire(0), "delete", arguments_for(ROWS - KEPT, false));
    for (unsigned sidecar = 0; sidecar < 2; sidecar++) {
        fleet_await_figure(sidecar, "t", "remote_applied", 2);
        ck_assert_int_lt(host_bytes(sidecar), full / 5);
        char row[4 * DIM];
        char *at = row + sprintf(row, "%d", ROWS - 1);
        for (int column = 1; column < DIM; column++)
            at += sprintf(at, ",0");
        fleet_expect(sidecar, "t", wire_format("%d", ROWS - 1), row, 0);
    }
}
END_TEST

SUITE_WITH(sparse_remote, .skip_reason = cluster_skip_reason)
{
    tcase_add_unchecked_fixture(tests, start, fleet_stop);
    tcase_add_checked_fixture(tests, fleet_clear, fleet_clear);
    tcase_add_test(tests, deleted_rows_give_their_memory_back_in_each_sidecar);
}

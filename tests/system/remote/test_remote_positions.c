/* A write with a position whose sidecar has died after appending it. Others leave such an entry
 * alone for a while, and then store it. */
#include "tests/support/redis/fleet.h"

static void start(void)
{
    fleet_start(&(struct cluster_options){0}, 1, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
    fleet_join(0, "t", "'dim':1,'rows':4");
    FLEET_SEND("HSET", fleet_journal_key("t", "state"), FLEET_TEXT("a:a"), FLEET_TEXT("1"));
    FLEET_SEND("XADD", fleet_journal_key("t", "intake"), FLEET_TEXT("*"), FLEET_TEXT("ids"),
               FLEET_ARRAY(int64_t, 1), FLEET_TEXT("rows"), FLEET_ARRAY(float, 5),
               FLEET_TEXT("grace"), FLEET_TEXT("200"), FLEET_TEXT("source"), FLEET_TEXT("a"),
               FLEET_TEXT("position"), FLEET_TEXT("1"));
}

static void repeat_it(const char *table)
{
    wire_call(
        fleet_wire(0), "update",
        wire_format("{'table':'%s','ids':[1],'values':[[9]],'source':'a','position':1}", table));
    fleet_expect(0, table, "1", "5", 0);
}

START_TEST(a_repeat_is_answered_only_once_the_first_write_shows)
{
    repeat_it("t");
}
END_TEST

START_TEST(a_snapshot_after_a_join_waits_for_it)
{
    wire_call(fleet_wire(0), "drop", "{'table':'t'}");
    fleet_join(0, "t", "");
    wire_call(fleet_wire(0), "snapshot", "{'table':'t','path':'file'}");
    wire_call(fleet_wire(0), "load", "{'table':'copy','path':'file'}");
    repeat_it("copy");
}
END_TEST

START_TEST(a_repeat_is_not_refused_for_a_sum_that_it_would_make)
{
    const char *const add = "{'table':'half','op':'add','ids':[1],'values':[[40000]],'source':'a'";
    fleet_join(0, "half", "'dim':1,'rows':4,'row_type':'float16'");
    wire_expect(fleet_wire(0), "update", wire_format("%s,'position':0}", add), "{'applied':true}");
    wire_expect(fleet_wire(0), "update", wire_format("%s,'position':0}", add), "{'applied':false}");
    wire_refused(fleet_wire(0), "update", wire_format("%s,'position':1}", add), "bad_request",
                 "gives a sum");
    wire_refused(fleet_wire(0), "update", wire_format("%s,'position':9,'if_position':4}", add),
                 "conflict", "is at 0");
    wire_expect(fleet_wire(0), "delete", "{'table':'half','ids':[0],'source':'a','position':1}",
                "{'applied':true}");
    fleet_expect(0, "half", "1", "40000", 0);
}
END_TEST

SUITE_WITH(remote_positions, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, start, fleet_stop);
    tcase_add_test(tests, a_repeat_is_answered_only_once_the_first_write_shows);
    tcase_add_test(tests, a_repeat_is_not_refused_for_a_sum_that_it_would_make);
    tcase_add_test(tests, a_snapshot_after_a_join_waits_for_it);
}

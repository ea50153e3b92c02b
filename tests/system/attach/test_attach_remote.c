/* Views of remote tables. */
#include "tests/support/daemon/attached.h"
#include "tests/support/redis/fleet.h"

static void start(void)
{
    fleet_start(&(struct cluster_options){0}, 2, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
}

static void open_client(void)
{
    fleet_clear();
    client_open(fleet.sidecars[0].socket);
}

static void close_client(void)
{
    client_close();
    fleet_clear();
}

static void await_value(struct hotrow_view *view, float value)
{
    for (unsigned polls = 0; attached_value(view, "t", 1) != value;)
        fleet_pause(&polls, "a row");
}

START_TEST(a_whole_table_follows_the_fleet)
{
    fleet_join(0, "t", "'dim':1,'keys':'sparse'");
    fleet_join(1, "t", "");
    struct hotrow_view *view = attached_open(NAMES("t"));
    attached_set("t", CLIENT_IDS(1), 1, 1);
    ck_assert(attached_value(view, "t", 1) == 1);
    wire_call(fleet_wire(1), "update", "{'table':'t','ids':[1],'values':[[2]]}");
    await_value(view, 2);

    wire_call(fleet_wire(1), "create",
              "{'table':'up','temporary':true,'remote':true,'dim':1,'keys':'sparse'}");
    wire_call(fleet_wire(1), "update", "{'table':'up','ids':[1],'values':[[3]]}");
    wire_call(fleet_wire(1), "rename", "{'tables':{'up':'t'},'replace':true}");
    await_value(view, 3);
    CLIENT_CALL(delete, .table = "t", .ids = CLIENT_IDS(1));
    ck_assert(attached_value(view, "t", 1) == 0);
    hotrow_detach(view);
}
END_TEST

START_TEST(a_bounded_table_is_refused)
{
    struct hotrow_view *view;
    fleet_join(0, "t", "'dim':1,'rows':8,'host_rows':2");
    CLIENT_FAILS(hotrow_attach(test_client, NAMES("t"), HOTROW_DEVICE_HOST, &view),
                 HOTROW_NOT_ATTACHABLE, "only some of its rows are in host memory");
}
END_TEST

SUITE_WITH(attach_remote, .skip_reason = cluster_skip_reason)
{
    tcase_add_unchecked_fixture(tests, start, fleet_stop);
    tcase_add_checked_fixture(tests, open_client, close_client);
    tcase_add_test(tests, a_whole_table_follows_the_fleet);
    tcase_add_test(tests, a_bounded_table_is_refused);
}

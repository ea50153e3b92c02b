/* A single server with a replica that takes its place, or does not. */
#include <stdio.h>

#include "tests/support/cli/command.h"
#include "tests/support/files.h"
#include "tests/support/redis/fleet.h"
#include "tests/support/redis/fleet_load.h"

enum {
    MASTER,
    REPLICA,
    SENTINEL,
};

static struct status status;

static void start(void)
{
    files_setup_in_memory();
    fleet_start(&(struct cluster_options){.replicas = true}, 0, NULL);
}

static void stop(void)
{
    fleet_stop();
    files_teardown();
}

static bool says(int node, const char *question, const char *words)
{
    const struct redis_reply *reply = cluster_ask(&fleet.store, node, "%s", question);
    return redis_is(reply, REDIS_STRING) && strstr(reply->bytes, words);
}

static void promote(void)
{
    ASSERT_OK(cluster_promote(&fleet.store, REPLICA, &status), &status);
}

static const char *adding(void)
{
    return "{'table':'t','op':'add','ids':[1],'values':[[1]]}";
}

/* The old master would take writes for ten seconds more, and then discard them, as its death does.
 */
START_TEST(a_failover_by_sentinel_loses_no_write_and_doubles_none)
{
    ASSERT_OK(cluster_start_sentinel(&fleet.store, &status), &status);
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++) {
        fleet_start_sidecar(sidecar, NULL);
        fleet_join(sidecar, "t", sidecar ? "'host_rows':60" : "'dim':3,'keys':'sparse'");
    }
    fleet_load_open();
    fleet_load_start();
    fleet_load_await(5);
    for (unsigned polls = 0; !says(SENTINEL, "SENTINEL FAILOVER store", "OK");)
        fleet_pause(&polls, "Sentinel to know the replica");
    for (unsigned polls = 0; !says(REPLICA, "INFO replication", "role:master");)
        fleet_pause(&polls, "the promotion");
    fleet_load_await(10);
    ck_assert(says(MASTER, "INFO replication", "role:master"));
    cluster_kill(&fleet.store, MASTER);
    fleet_load_await(5);
    fleet_load_stop();
    fleet_load_close();
}
END_TEST

/* The old master has answered the add's entry. The replica is promoted before that; or after it has
 * got the entry, while the sidecar waits for a third server that hangs. */
START_TEST(an_add_that_a_promotion_interrupts_counts_once)
{
    const bool arrives = _i % 2;
    const char *placed =
        "{'table':'t','op':'add','ids':[1],'values':[[1]],'source':'a','position':1}";
    struct cluster third;
    char intake[64];
    ASSERT_OK(cluster_start(&third, &(struct cluster_options){0}, &status), &status);
    cluster_ask(&third, 0, "REPLICAOF 127.0.0.1 %u", fleet.store.nodes[MASTER].port);
    ASSERT_OK(cluster_await(&third, &status), &status);
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
    fleet_join(0, "t", "'dim':1,'rows':4");
    wire_call(fleet_wire(0), "update", adding());
    snprintf(intake, sizeof intake, "%s", fleet_journal_key("t", "intake"));
    if (arrives)
        cluster_freeze(&third, 0, true);
    else
        promote();
    const uint32_t add = wire_send(fleet_wire(0), "update", _i < 2 ? adding() : placed);
    for (unsigned polls = 0;
         arrives && cluster_ask(&fleet.store, REPLICA, "XLEN %s", intake)->integer == 0;)
        fleet_pause(&polls, "the entry");
    promote();
    wire_result(fleet_wire(0), add);
    fleet_expect(0, "t", "1", "2", 0);
    cluster_kill(&fleet.store, MASTER);
    fleet_start_sidecar(1, NULL);
    fleet_join(1, "t", "");
    if (_i >= 2)
        wire_call(fleet_wire(1), "update", placed);
    fleet_expect(1, "t", "1", "2", 0);
    cluster_stop(&third);
}
END_TEST

START_TEST(who_comes_while_there_are_two_masters_writes_to_the_new_one)
{
    struct command command = {.socket = "none", .folder = files_folder()};
    promote();
    files_write_table("t.npy", 2, 1, (float[]){5, 6});
    command_run(&command, wire_format("publish t t.npy --remote %s", fleet.store.address), 0);
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
    fleet_join(0, "t", "");
    wire_call(fleet_wire(0), "update", adding());
    cluster_kill(&fleet.store, MASTER);
    fleet_start_sidecar(1, NULL);
    fleet_join(1, "t", "");
    fleet_expect(1, "t", "0,1", "5,7", 0);
}
END_TEST

/* The join finds the new master long before the sidecar's next heartbeat would. The old master has
 * never had the table. */
START_TEST(a_table_that_only_the_new_master_has_serves_at_once)
{
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
    fleet_join(0, "earlier", "'dim':1,'rows':4");
    promote();
    fleet_join(0, "t", _i ? "'dim':1,'rows':4,'host_rows':2" : "'dim':1,'rows':4");
    fleet_expect(0, "t", "0", "0", 0);
    wire_call(fleet_wire(0), "update", adding());
    fleet_expect(0, "t", "1", "1", 0);
    ck_assert_int_eq(cluster_ask(&fleet.store, MASTER, "EXISTS hotrow:{t}:generations")->integer,
                     0);
}
END_TEST

/* As where --remote has a name that follows the master. */
/* A master passes nothing on until its replica has acknowledged the first copy, which can take as
 * long as this sidecar's time-out. */
static void join_through_the_master_alone(void)
{
    cluster_ask(&fleet.store, MASTER, "SET probe passed");
    for (unsigned polls = 0; !says(REPLICA, "GET probe", "passed");)
        fleet_pause(&polls, "the replica to follow");
    daemon_start(&fleet.sidecars[0], DAEMON_FLAGS("--remote", fleet.store.nodes[MASTER].address,
                                                  "--remote-timeout-ms", "1000"));
    fleet.count = 1;
    fleet_join(0, "t", "'dim':1,'rows':4");
}

START_TEST(a_master_whose_successor_is_not_named_gets_no_more_writes)
{
    join_through_the_master_alone();
    wire_call(fleet_wire(0), "update", adding());
    promote();
    wire_refused(fleet_wire(0), "update", adding(), "unavailable", "replaced by its replica");
    fleet_expect(0, "t", "1", "1", 0);
}
END_TEST

START_TEST(writes_go_on_without_a_replica_that_dies_or_hangs)
{
    fleet_start_sidecar(0, NULL);
    fleet_join(0, "t", "'dim':1,'rows':4");
    wire_call(fleet_wire(0), "update", adding());
    if (_i)
        cluster_freeze(&fleet.store, REPLICA, true);
    else
        cluster_kill(&fleet.store, REPLICA);
    for (int add = 0; add < 3; add++)
        wire_call(fleet_wire(0), "update", adding());
    fleet_expect(0, "t", "1", "4", 0);
}
END_TEST

START_TEST(a_master_takes_writes_again_once_its_successor_is_gone)
{
    join_through_the_master_alone();
    promote();
    const char *setting = "{'table':'t','ids':[1],'values':[[5]]}";
    wire_refused(fleet_wire(0), "update", setting, "unavailable", "replaced by its replica");
    cluster_kill(&fleet.store, REPLICA);
    for (int tries = 0;; tries++) {
        msgpack_object reply;
        ck_assert_int_lt(tries, 20);
        wire_send(fleet_wire(0), "update", setting);
        ck_assert(wire_receive_raw(fleet_wire(0), &reply));
        if (reply.via.array.ptr[2].type == MSGPACK_OBJECT_NIL)
            break;
    }
    fleet_expect(0, "t", "1", "5", 0);
}
END_TEST

/* While it is frozen, the second write does not reach the log. */
START_TEST(a_replica_that_refuses_the_sidecar_is_waited_for)
{
    cluster_ask(&fleet.store, REPLICA, "CONFIG SET requirepass other");
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
    fleet_join(0, "t", "'dim':1,'rows':4");
    wire_call(fleet_wire(0), "update", adding());
    daemon_await_log(&fleet.sidecars[0], "cannot ask a replica");
    cluster_freeze(&fleet.store, REPLICA, true);
    const uint32_t add = wire_send(fleet_wire(0), "update", adding());
    for (unsigned polls = 0; !says(MASTER, "INFO replication", ",lag=2");)
        fleet_pause(&polls, "the replica to lag");
    ck_assert_int_eq(
        cluster_ask(&fleet.store, MASTER, "XLEN %s", fleet_journal_key("t", "log"))->integer, 1);
    cluster_freeze(&fleet.store, REPLICA, false);
    wire_result(fleet_wire(0), add);
    fleet_expect(0, "t", "1", "2", 0);
}
END_TEST

SUITE_WITH(remote_failover, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, a_failover_by_sentinel_loses_no_write_and_doubles_none);
    tcase_add_loop_test(tests, an_add_that_a_promotion_interrupts_counts_once, 0, 4);
    tcase_add_test(tests, who_comes_while_there_are_two_masters_writes_to_the_new_one);
    tcase_add_loop_test(tests, a_table_that_only_the_new_master_has_serves_at_once, 0, 2);
    tcase_add_test(tests, a_master_whose_successor_is_not_named_gets_no_more_writes);
    tcase_add_test(tests, a_master_takes_writes_again_once_its_successor_is_gone);
    tcase_add_test(tests, a_replica_that_refuses_the_sidecar_is_waited_for);
    tcase_add_loop_test(tests, writes_go_on_without_a_replica_that_dies_or_hangs, 0, 2);
}

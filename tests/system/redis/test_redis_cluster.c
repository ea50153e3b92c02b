/* The client of Redis against a real Cluster. One takes two seconds to start, so each test is a
 * story in several steps. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/redis/redis_rig.h"

enum {
    KEYS = 3000
};

static struct cluster cluster;
static struct redis_rig rig;
static struct status status;
static const struct redis_call once = {0};
static const struct redis_call repeatable = {.repeatable = true};

/* Their slots are 3300, 7365 and 15495: on nodes 0, 1 and 2 at the start. */
#define ON_0 "{b}"
#define ON_1 "{c}"
#define ON_2 "{a}"

static void teardown(void)
{
    redis_rig_close(&rig);
    cluster_stop(&cluster);
}

static void check_count(const struct redis_result *result)
{
    if (result->failure)
        ck_abort_msg("%s", result->failure->message);
    if (result->reply->integer != (int64_t)result->tag)
        ck_abort_msg("a command was lost or repeated, or got another's reply");
}

/* Key i counts in steps of i + 1, so each reply is known. */
static void send_round(uint64_t round)
{
    for (uint64_t i = 0; i < KEYS; i++) {
        char key[16];
        struct redis_command *command = redis_command(rig.client, "INCRBY");
        redis_add_key(command, key, (size_t)sprintf(key, "{%u}%u", (unsigned)i % 30, (unsigned)i));
        redis_add_number(command, i + 1);
        const struct redis_call call = {.done = check_count, .tag = round * (i + 1)};
        if (redis_send(command, &call, &status) != STATUS_OK)
            ck_abort_msg("%s", status.message);
    }
    redis_flush(rig.client);
}

static void keys_go_straight_to_their_nodes(void)
{
    send_round(1);
    redis_wait(rig.client, 0);
    ck_assert_uint_eq(rig.counters->masters, 3);
    ck_assert_uint_eq(rig.counters->redirections, 0);
    for (int node = 0; node < 3; node++)
        ck_assert_int_gt(cluster_ask(&cluster, node, "DBSIZE")->integer, 0);
    const char *const keys[] = {"foo{}{bar}", "foo{{bar}}zap", "foo{bar}{zap}", "}{", "\xff{\x80}"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        ck_assert_int_eq(cluster_ask(&cluster, 0, "CLUSTER KEYSLOT %s", keys[i])->integer,
                         redis_slot(keys[i], strlen(keys[i])));
}

static void ask_leaves_the_map_alone(void)
{
    static const char script[] = "return redis.call('INCR', KEYS[1])";
    const unsigned slot = redis_slot(ON_0, 3);
    redis_rig_expect(&rig, "SET " ON_0 "old 1", "OK");
    ASSERT_OK(cluster_begin_move(&cluster, slot, 1, false, &status), &status);
    redis_rig_expect(&rig, "SET " ON_0 "new 2", "OK");
    ck_assert_uint_eq(rig.counters->redirections, 1);
    redis_rig_expect(&rig, "GET " ON_0 "old", "1");
    ck_assert_uint_eq(rig.counters->redirections, 1);

    /* The second time it goes by its digest, which the importing node has forgotten. */
    struct redis_outcome outcome;
    for (int i = 0; i < 2; i++) {
        struct redis_command *command = redis_script(rig.client, script, 1);
        redis_add_key(command, ON_0 "new", 6);
        redis_rig_send(command, once, &outcome);
        redis_rig_await_text(&rig, &outcome, i ? "4" : "3");
        cluster_ask(&cluster, 1, "SCRIPT FLUSH");
    }

    redis_rig_send(redis_rig_command(&rig, "EXISTS " ON_0 "old " ON_0 "new"), once, &outcome);
    while (rig.counters->retries < 2)
        redis_rig_idle(&rig, 5);
    ck_assert_uint_eq(outcome.calls, 0);
    ASSERT_OK(cluster_end_move(&cluster, slot, 1, &status), &status);
    redis_rig_await_text(&rig, &outcome, "2");
    const uint64_t redirections = rig.counters->redirections;
    redis_rig_expect(&rig, "GET " ON_0 "old", "1");
    ck_assert_uint_eq(rig.counters->redirections, redirections);
}

static void move_to_next(const char *tag)
{
    const unsigned slot = redis_slot(tag, strlen(tag));
    const unsigned to = (unsigned)(cluster_slot_owner(&cluster, slot) + 1) % 3;
    ASSERT_OK(cluster_move_slot(&cluster, slot, to, &status), &status);
}

static void slots_move_under_load(void)
{
    const uint64_t redirections = rig.counters->redirections;
    for (unsigned round = 2; round < 8; round++) {
        char tag[8];
        sprintf(tag, "%u", round);
        send_round(round);
        move_to_next(tag);
        redis_wait(rig.client, 0);
    }
    ck_assert_uint_gt(rig.counters->redirections, redirections);
}

static void a_blocked_read_follows_its_slot(void)
{
    struct redis_outcome blocked;
    redis_rig_expect(&rig, "XADD " ON_2 "s 1-1 a b", "1-1");
    struct redis_command *command = redis_rig_command(&rig, "XREAD BLOCK 9000 STREAMS " ON_2 "s 2");
    redis_set_slot(command, redis_slot(ON_2, 3));
    redis_rig_send(command, (struct redis_call){.block_ms = 9000}, &blocked);
    redis_rig_idle(&rig, 30);
    move_to_next(ON_2);
    redis_rig_expect(&rig, "XADD " ON_2 "s 3-1 a b", "3-1");
    redis_rig_await_text(&rig, &blocked, "[1]");
}

static void a_slot_with_no_node_is_waited_for(void)
{
    const unsigned slot = redis_slot(ON_1, 3);
    cluster_ask(&cluster, 1, "CONFIG SET cluster-require-full-coverage no");
    cluster_ask(&cluster, 1, "CLUSTER DELSLOTS %u", slot);
    struct redis_outcome hasty;
    struct redis_outcome patient;
    redis_rig_send(redis_rig_command(&rig, "INCR " ON_1), (struct redis_call){.timeout_ms = 150},
                   &hasty);
    redis_rig_send(redis_rig_command(&rig, "INCR " ON_1), once, &patient);
    redis_rig_await_failure(&rig, &hasty, STATUS_UNAVAILABLE, "the store");
    cluster_ask(&cluster, 1, "CLUSTER ADDSLOTS %u", slot);
    redis_rig_await_text(&rig, &patient, "1");
}

static void a_user_who_may_not_see_the_map_follows_redirections(void)
{
    for (int node = 0; node < 3; node++)
        cluster_ask(&cluster, node, "ACL SETUSER default -cluster -info");
    redis_rig_close(&rig);
    redis_rig_open(&rig, (struct redis_config){.address = cluster.nodes[2].address});
    redis_rig_expect(&rig, "GET " ON_1, "1");
    redis_rig_idle(&rig, 100);
    redis_rig_expect(&rig, "GET " ON_1, "1");
    ck_assert_uint_eq(rig.counters->redirections, 1);
}

/* The nodes do not tell their hosts, so each redirection and map has only ports. */
START_TEST(slots_are_found_and_followed)
{
    const struct cluster_options options = {
        .masters = 3, .config = "cluster-preferred-endpoint-type unknown-endpoint"};
    ASSERT_OK(cluster_start(&cluster, &options, &status), &status);
    redis_rig_open(&rig, (struct redis_config){.address = cluster.nodes[1].address});
    keys_go_straight_to_their_nodes();
    ask_leaves_the_map_alone();
    slots_move_under_load();
    a_blocked_read_follows_its_slot();
    ck_assert_uint_eq(rig.counters->failovers, 0);
    a_slot_with_no_node_is_waited_for();
    a_user_who_may_not_see_the_map_follows_redirections();
}

static void await_replica(int node, const char *key)
{
    while (cluster_ask(&cluster, node, "CLUSTER COUNTKEYSINSLOT %u", redis_slot(key, 3))->integer ==
           0)
        redis_rig_idle(&rig, 5);
}

static void a_master_that_hangs_is_left_for_its_replica(void)
{
    redis_rig_expect(&rig, "SET " ON_1 " 7", "OK");
    await_replica(4, ON_1);
    cluster_freeze(&cluster, 1, true);
    struct redis_outcome read;
    struct redis_outcome write;
    redis_rig_send(redis_rig_command(&rig, "GET " ON_1), repeatable, &read);
    redis_rig_send(redis_rig_command(&rig, "INCR " ON_1), once, &write);
    redis_rig_expect(&rig, "SET " ON_0 " 5", "OK");
    ASSERT_OK(cluster_promote(&cluster, 4, &status), &status);
    redis_rig_await_text(&rig, &read, "7");
    redis_rig_await_failure(&rig, &write, STATUS_UNAVAILABLE, "does not answer");
    ck_assert(write.uncertain);
    ck_assert_uint_gt(rig.counters->failovers, 0);
    redis_rig_expect(&rig, "GET " ON_1, "7");
}

static void seeds_that_hang_or_are_down_are_passed_over(void)
{
    await_replica(3, ON_0);
    cluster_kill(&cluster, 0);
    redis_rig_close(&rig);
    redis_rig_open(&rig, (struct redis_config){.address = cluster.address});
    redis_rig_expect(&rig, "GET " ON_1, "7");
}

/* Until the election, the master refuses connections, and then all say CLUSTERDOWN. */
static void a_write_waits_for_an_election(void)
{
    for (int node = 2; node < 6; node++)
        cluster_ask(&cluster, node, "CONFIG SET cluster-node-timeout 400");
    redis_rig_expect(&rig, "INCR " ON_0, "6");
    ck_assert_uint_gt(rig.counters->failovers, 0);
    for (int node = 2; node < 6; node++)
        cluster_ask(&cluster, node, "CONFIG SET cluster-node-timeout 60000");
}

static void a_failover_is_noticed_without_commands(void)
{
    const uint64_t before = rig.counters->failovers;
    cluster_kill(&cluster, 2);
    ASSERT_OK(cluster_promote(&cluster, 5, &status), &status);
    redis_rig_await_failover(&rig, before);
    redis_rig_expect(&rig, "INCR " ON_2, "1");
}

START_TEST(masters_fail_and_replicas_take_over)
{
    const struct cluster_options options = {.masters = 3, .replicas = true};
    ASSERT_OK(cluster_start(&cluster, &options, &status), &status);
    redis_rig_open(&rig, (struct redis_config){.address = cluster.nodes[4].address});
    a_master_that_hangs_is_left_for_its_replica();
    seeds_that_hang_or_are_down_are_passed_over();
    a_write_waits_for_an_election();
    a_failover_is_noticed_without_commands();
}

SUITE_WITH(redis_cluster, .skip_reason = cluster_skip_reason)
{
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, NULL, teardown);
    tcase_add_test(tests, slots_are_found_and_followed);
    tcase_add_test(tests, masters_fail_and_replicas_take_over);
}

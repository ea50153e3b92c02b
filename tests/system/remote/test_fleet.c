/* Three sidecars over a Cluster of three masters with replicas, while parts of that fail. */
#include <signal.h>
#include <stdlib.h>

#include "tests/support/files.h"
#include "tests/support/redis/fleet.h"
#include "tests/support/redis/fleet_load.h"

enum {
    MASTERS = 3,
    TIMEOUT_MS = 1000,
    FILE_ROWS = 600,
};

static struct status status;

static void start(void)
{
    const struct cluster_options store = {
        .masters = MASTERS, .replicas = true, .config = "appendonly yes\nappendfsync no"};
    files_setup();
    fleet_start(&store, FLEET_SIDECARS,
                DAEMON_FLAGS("--remote-timeout-ms", "1000", "--data-root", files_folder()));
}

static void stop(void)
{
    fleet_stop();
    files_teardown();
}

static void join_all(const char *table, const char *shape)
{
    fleet_join(0, table, shape);
    fleet_join(1, table, "'host_rows':60");
    fleet_join(2, table, "'host_rows':30,'cache_rows':16");
}

static unsigned owner_of(const char *key)
{
    const int node = cluster_key_owner(&fleet.store, key);
    ck_assert_int_ge(node, 0);
    return (unsigned)node;
}

static unsigned journal_owner(const char *table)
{
    return owner_of(fleet_journal_key(table, "log"));
}

/* The first id after this one whose row lies on the node. */
static int id_on(const char *table, unsigned node, int id)
{
    while (owner_of(fleet_bucket_key(table, (uint64_t)++id)) != node)
        ;
    return id;
}

static const char *setting(const char *table, int id, int value)
{
    return wire_format("{'table':'%s','ids':[%d],'values':[[%d]]}", table, id, value);
}

static void await_everywhere(const char *table, int id, const char *value)
{
    char ids[16];
    snprintf(ids, sizeof ids, "%d", id);
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++)
        if (fleet.sidecars[sidecar].pid)
            fleet_await(sidecar, table, ids, value, 0);
}

static unsigned long long offset_of(unsigned node)
{
    static const char name[] = "master_repl_offset:";
    const char *line =
        strstr(cluster_ask(&fleet.store, (int)node, "INFO replication")->bytes, name);
    ck_assert_ptr_nonnull(line);
    return strtoull(line + strlen(name), NULL, 10);
}

static void await_replica(unsigned master)
{
    const unsigned long long offset = offset_of(master);
    for (unsigned polls = 0; offset_of(MASTERS + master) < offset;)
        fleet_pause(&polls, "a replica");
}

static void fail_over(unsigned master)
{
    cluster_kill(&fleet.store, master);
    ASSERT_OK(cluster_promote(&fleet.store, MASTERS + master, &status), &status);
}

static void await_restarts(const char *table, long long restarts)
{
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++)
        if (fleet.sidecars[sidecar].pid)
            fleet_await_figure(sidecar, table, "remote_restarts", restarts);
}

static void move_slots_under_load(void)
{
    fleet_load_start();
    for (uint64_t i = 0; i < 5; i++) {
        char key[400];
        snprintf(key, sizeof key, "%s", i < 4 ? fleet_bucket_key("t", i) : "hotrow:{t}");
        const unsigned slot = redis_slot(key, strlen(key));
        const unsigned to = (owner_of(key) + 1) % MASTERS;
        ASSERT_OK(cluster_begin_move(&fleet.store, slot, to, true, &status), &status);
        fleet_load_await(3);
        ASSERT_OK(cluster_end_move(&fleet.store, slot, to, &status), &status);
        fleet_load_await(3);
    }
    fleet_load_stop();
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++)
        ck_assert_int_eq(fleet_figure(sidecar, "t", "remote_restarts"), 0);
}

static void freeze_all(bool frozen)
{
    for (unsigned node = 0; node < 2 * MASTERS; node++)
        cluster_freeze(&fleet.store, node, frozen);
}

static void kill_all(bool killed)
{
    for (unsigned node = 0; node < 2 * MASTERS; node++)
        if (killed)
            cluster_kill(&fleet.store, node);
        else
            ASSERT_OK(cluster_restart(&fleet.store, node, &status), &status);
}

/* A killed master has logged each write that it answered, so the model allows no loss. */
static void stop_the_store_under_load(void (*stop_all)(bool stopped))
{
    struct wire writer = wire_open(&fleet.sidecars[1]);
    struct wire reader = wire_open(&fleet.sidecars[1]);
    wire_call(&writer, "update", setting("quiet", 1, 10));
    wire_call(&reader, "prefetch", "{'features':[{'table':'quiet','ids':[1]}],'lock':false}");
    fleet_load_start();
    fleet_load_await(5);
    stop_all(true);
    wire_send(&writer, "update", setting("quiet", 3, 30));
    wire_send(&reader, "lookup", fleet_lookup("quiet", "1,2"));
    fleet_expect(1, "quiet", "1", "10", 0);
    wire_error(&reader, reader.msgid, "unavailable", "table \"quiet\"");
    wire_error(&writer, writer.msgid, "unavailable", "table \"quiet\"");
    fleet_await_figure(0, "t", "remote_lag_ms", TIMEOUT_MS / 2);
    fleet_expect(1, "quiet", "1", "10", 0);
    stop_all(false);
    fleet_load_await(5);
    ck_assert_uint_gt(fleet_load_stop(), 0);
    wire_await_stats(fleet_wire(0), "{'tables':{'t':{'remote_lag_ms':0}}}");
    wire_close(&reader);
    wire_close(&writer);
}

/* Its replica has each write that was answered, so the model allows no loss. */
static void kill_a_master_under_load(unsigned master, long long restarts)
{
    fleet_load_start();
    fleet_load_await(5);
    fail_over(master);
    await_restarts("t", restarts);
    fleet_load_await(5);
    fleet_load_stop();
}

/* The second takes no leave of the master, which answers writes until it hears of it. */
static void fail_over_as_planned(unsigned master, long long restarts)
{
    fleet_load_start();
    fleet_load_await(5);
    ck_assert(
        redis_equals(cluster_ask(&fleet.store, (int)(MASTERS + master), "CLUSTER FAILOVER"), "OK"));
    await_restarts("t", restarts);
    ASSERT_OK(cluster_await(&fleet.store, &status), &status);
    fleet_load_await(5);
    ASSERT_OK(cluster_promote(&fleet.store, master, &status), &status);
    await_restarts("t", restarts + 1);
    ASSERT_OK(cluster_await(&fleet.store, &status), &status);
    fleet_load_await(5);
    fleet_load_stop();
}

START_TEST(the_fleet_keeps_to_the_model_through_each_failure)
{
    join_all("t", "'dim':3,'keys':'sparse'");
    join_all("quiet", "'dim':1,'rows':4");
    fleet_load_open();
    move_slots_under_load();
    stop_the_store_under_load(freeze_all);
    const unsigned journal = journal_owner("t");
    fail_over_as_planned(journal, 1);
    kill_a_master_under_load((journal + 1) % MASTERS, 3);
    kill_a_master_under_load(journal, 4);
    fleet_load_close();
}
END_TEST

START_TEST(the_fleet_loses_nothing_when_every_node_is_killed_and_restarted)
{
    join_all("t", "'dim':3,'keys':'sparse'");
    join_all("quiet", "'dim':1,'rows':4");
    fleet_load_open();
    stop_the_store_under_load(kill_all);

    /* Each sidecar has noticed the restart, and goes on from a fresh copy. */
    fleet_load_start();
    await_restarts("t", 1);
    fleet_load_await(5);
    fleet_load_stop();
    fleet_load_close();
}
END_TEST

static void await_hmget(unsigned node)
{
    for (unsigned polls = 0; !strstr(
             cluster_ask(&fleet.store, (int)node, "INFO commandstats")->bytes, "cmdstat_hmget");)
        fleet_pause(&polls, "a fetch");
}

/* Several requests wait for one fetch, of a row that has been read and one on a frozen node. */
static void overtake_a_fetch(unsigned journal, unsigned other)
{
    enum {
        REQUESTS = 5
    };
    const int near = id_on("t", journal, 0);
    const int far = id_on("t", other, 0);
    struct wire slow = wire_open(&fleet.sidecars[1]);
    char both[32];
    snprintf(both, sizeof both, "%d,%d", near, far);
    wire_call(fleet_wire(1), "update", setting("t", near, 1));
    wire_call(fleet_wire(1), "update", setting("t", far, 2));
    cluster_ask(&fleet.store, (int)journal, "CONFIG RESETSTAT");
    cluster_freeze(&fleet.store, other, true);
    wire_send(&slow, "lookup", fleet_lookup("t", both));
    await_hmget(journal);
    for (int i = 1; i < REQUESTS; i++)
        wire_send(&slow, "lookup", fleet_lookup("t", wire_format("%d", far)));
    wire_call(fleet_wire(1), "update", setting("t", near, 3));
    fleet_expect(1, "t", wire_format("%d", near), "3", 0);
    cluster_freeze(&fleet.store, other, false);
    for (int i = 0; i < REQUESTS; i++) {
        const json_t *data = wire_find(wire_receive(&slow), "3.outputs.0.data");
        ck_assert(data && (wire_json_matches(data, "[2]") || wire_json_matches(data, "[1,2]")));
    }
    fleet_expect(1, "t", both, "3,2", 0);
    ck_assert_int_eq(fleet_figure(1, "t", "remote_fetched"), 3);
    wire_close(&slow);
}

/* Each master is frozen in turn, so a fetch that took them in any order would stop at one. */
static void fetch_from_all_masters_at_once(void)
{
    for (unsigned frozen = 0; frozen < MASTERS; frozen++) {
        const int after = 400 + 100 * (int)frozen;
        char ids[48];
        snprintf(ids, sizeof ids, "%d,%d,%d", id_on("t", 0, after), id_on("t", 1, after),
                 id_on("t", 2, after));
        for (int master = 0; master < MASTERS; master++)
            cluster_ask(&fleet.store, master, "CONFIG RESETSTAT");
        cluster_freeze(&fleet.store, frozen, true);
        wire_send(fleet_wire(2), "lookup", fleet_lookup("t", ids));
        await_hmget((frozen + 1) % MASTERS);
        await_hmget((frozen + 2) % MASTERS);
        cluster_freeze(&fleet.store, frozen, false);
        wire_receive(fleet_wire(2)); /* On a busy machine it may have timed out. */
        fleet_await(2, "t", ids, "0,0,0", 0);
    }
}

static long long intake_length(void)
{
    return FLEET_SEND("XLEN", fleet_journal_key("t", "intake"), {0})->integer;
}

/* It dies with one of its two rows stored. A later write waits behind it, and wins. */
static void kill_a_writer(unsigned journal, unsigned other)
{
    const int near = id_on("t", journal, 100);
    const int far = id_on("t", other, 100);
    await_everywhere("t", near, "0");
    await_everywhere("t", far, "0");
    cluster_ask(&fleet.store, (int)other, "CLIENT PAUSE 20000 WRITE");
    wire_send(fleet_wire(2), "update",
              wire_format("{'table':'t','op':'add','ids':[%d,%d],'values':[[4],[5]]}", near, far));
    for (unsigned polls = 0;
         !FLEET_SEND("HLEN", fleet_bucket_key("t", (uint64_t)near), {0})->integer;)
        fleet_pause(&polls, "half a write");
    fleet_kill_sidecar(2);
    wire_send(fleet_wire(0), "update", setting("t", near, 6));
    for (unsigned polls = 0; intake_length() < 2;)
        fleet_pause(&polls, "a second write");
    fleet_expect(1, "t", wire_format("%d,%d", near, far), "0,0", 0);
    cluster_ask(&fleet.store, (int)other, "CLIENT UNPAUSE");
    wire_receive(fleet_wire(0));
    await_everywhere("t", far, "5");
    await_everywhere("t", near, "6");
    ck_assert_int_gt(
        fleet_figure(0, "t", "remote_claimed") + fleet_figure(1, "t", "remote_claimed"), 0);
    fleet_start_sidecar(2, DAEMON_FLAGS("--remote-timeout-ms", "1000"));
    fleet_join(2, "t", "");
    fleet_expect(2, "t", wire_format("%d,%d", near, far), "6,5", 0);
}

static void cut_replication(unsigned master)
{
    await_replica(master);
    cluster_ask(&fleet.store, (int)(MASTERS + master), "CONFIG SET masterauth wrong");
    cluster_ask(&fleet.store, (int)(MASTERS + master), "CLIENT KILL TYPE master");
}

static void refuse_write(unsigned sidecar, int id)
{
    wire_refused(fleet_wire(sidecar), "update", setting("t", id, -1), "unavailable",
                 "nothing was written: the store has lost");
}

static void await_loss(void)
{
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++)
        daemon_await_log(&fleet.sidecars[sidecar], "the store has lost rows");
}

/* Every sidecar has applied a row that the store then loses, though its entry stays. */
static void lose_a_row(unsigned other, unsigned third)
{
    const int held = id_on("t", other, 200);
    const int lost = id_on("t", other, held);
    const int safe = id_on("t", third, 200);
    wire_call(fleet_wire(0), "update", setting("t", held, 7));
    wire_call(fleet_wire(0), "update", setting("t", lost, 7));
    wire_call(fleet_wire(0), "update", setting("t", safe, 7));
    cut_replication(other);
    wire_call(fleet_wire(0), "update", setting("t", lost, 8));
    wire_call(fleet_wire(0), "update", setting("t", held, 8));
    fleet_await_figure(1, "t", "remote_applied", fleet_figure(0, "t", "remote_applied"));
    await_everywhere("t", held, "8");
    fail_over(other);
    await_loss();
    await_everywhere("t", held, "8");
    await_everywhere("t", safe, "7");
    fleet_expect(0, "t", wire_format("%d", lost), "8", 0);
    wire_refused(fleet_wire(1), "lookup", fleet_lookup("t", wire_format("%d", lost)), "unavailable",
                 "has lost the row");
    refuse_write(1, safe);

    wire_call(fleet_wire(0), "snapshot", "{'table':'t','path':'t.safetensors'}");
    wire_call(fleet_wire(0), "load",
              "{'table':'t','path':'t.safetensors','remote':true,'replace':true}");
    await_everywhere("t", lost, "8");
}

static bool is_marked_lost(unsigned node, const char *state_key)
{
    const struct redis_reply *lost =
        cluster_ask(&fleet.store, (int)node, "HGET %s lost", state_key);
    return redis_is(lost, REDIS_STRING);
}

/* The entries are lost, and of their rows those that lay beside them. */
static void lose_entries(unsigned journal)
{
    const int near = id_on("t", journal, 300);
    char state_key[64];
    snprintf(state_key, sizeof state_key, "%s", fleet_journal_key("t", "state"));
    cut_replication(journal);
    wire_call(fleet_wire(0), "update", setting("t", near, 9));
    await_everywhere("t", near, "9");
    fail_over(journal);
    for (unsigned polls = 0; !is_marked_lost(MASTERS + journal, state_key);)
        fleet_pause(&polls, "the loss to be noticed");
    refuse_write(2, near);
    await_everywhere("t", near, "9");
}

START_TEST(the_fleet_keeps_its_rows_whatever_is_late_or_lost)
{
    join_all("t", "'dim':1,'rows':1000");
    const unsigned journal = journal_owner("t");
    overtake_a_fetch(journal, (journal + 1) % MASTERS);
    fetch_from_all_masters_at_once();
    kill_a_writer(journal, (journal + 1) % MASTERS);
    lose_a_row((journal + 1) % MASTERS, (journal + 2) % MASTERS);
    lose_entries(journal);
}
END_TEST

/* Row i is [first + i]. */
static void load_file(unsigned sidecar, int first, const char *more)
{
    float values[FILE_ROWS];
    for (int i = 0; i < FILE_ROWS; i++)
        values[i] = (float)(first + i);
    files_write_table("t.npy", FILE_ROWS, 1, values);
    wire_call(fleet_wire(sidecar), "load",
              wire_format("{'table':'t','path':'t.npy','remote':true%s}", more));
}

static void await_file_from_every_master(int first)
{
    for (unsigned master = 0; master < MASTERS; master++) {
        const int id = id_on("t", master, FILE_ROWS / 2);
        char value[16];
        snprintf(value, sizeof value, "%d", first + id);
        await_everywhere("t", id, value);
    }
}

START_TEST(a_file_is_loaded_into_every_master_and_replaced_after_a_slot_has_moved)
{
    static const char head[] = "hotrow:{t}";
    load_file(0, 1000, "");
    fleet_join(1, "t", "'host_rows':60");
    fleet_join(2, "t", "");
    await_file_from_every_master(1000);

    const unsigned slot = redis_slot(head, strlen(head));
    const unsigned to = (owner_of(head) + 1) % MASTERS;
    ASSERT_OK(cluster_begin_move(&fleet.store, slot, to, true, &status), &status);
    ASSERT_OK(cluster_end_move(&fleet.store, slot, to, &status), &status);
    load_file(1, 2000, ",'replace':true");
    await_file_from_every_master(2000);
}
END_TEST

SUITE_WITH(fleet, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, the_fleet_keeps_to_the_model_through_each_failure);
    tcase_add_test(tests, the_fleet_loses_nothing_when_every_node_is_killed_and_restarted);
    tcase_add_test(tests, the_fleet_keeps_its_rows_whatever_is_late_or_lost);
    tcase_add_test(tests, a_file_is_loaded_into_every_master_and_replaced_after_a_slot_has_moved);
}

/* A store that forgets. Sidecar 0 has whole copies, 1 has `host_rows`, and 2 comes late. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "tests/support/cli/command.h"
#include "tests/support/files.h"
#include "tests/support/redis/fleet.h"

enum {
    WHOLE,
    BOUNDED,
    LATE,
    ROWS = 12,
};

#define ALL_IDS "0,1,2,3,4,5,6,7,8,9,10,11"
#define ALL_VALUES "100,101,102,103,104,105,106,107,108,109,110,111"

static const struct kind {
    const char *table;
    const char *shape;
    const char *file; /* if it is published */
} kinds[] = {
    {"dense", "'dim':1,'rows':12", NULL},
    {"keyed", "'dim':1,'keys':'sparse'", NULL},
    {"dense-file", "'dim':1,'rows':12", "dense.csv"},
    {"sparse-file", "'dim':1,'keys':'sparse'", "sparse.csv --id-column id"},
};

static const struct kind *const kinds_end = kinds + sizeof kinds / sizeof *kinds;

static struct command command;
static struct status status;

static void write_file(const char *name, bool with_ids)
{
    char text[256];
    int length = sprintf(text, with_ids ? "id,value\n" : "value\n");
    for (int id = 0; id < ROWS; id++) {
        if (with_ids)
            length += sprintf(text + length, "%d,", id);
        length += sprintf(text + length, "%d.0\n", 100 + id);
    }
    files_write(name, text, (size_t)length);
}

static void start(unsigned masters)
{
    files_setup_in_memory();
    write_file("dense.csv", false);
    write_file("sparse.csv", true);
    fleet_start(&(struct cluster_options){.masters = masters}, FLEET_SIDECARS,
                DAEMON_FLAGS("--remote-timeout-ms", "20000", "--data-root", files_folder(),
                             "--remote-stream-length", "4"));
    command = (struct command){.socket = "none", .folder = files_folder()};
}

static void stop(void)
{
    fleet_stop();
    files_teardown();
}

static void run(const char *line, int exit_status)
{
    char whole[512];
    snprintf(whole, sizeof whole, "%s --remote %s", line, fleet.store.address);
    command_run(&command, whole, exit_status);
}

static const char *setting(const char *table, int id, int value)
{
    return wire_format("{'table':'%s','ids':[%d],'values':[[%d]]}", table, id, value);
}

static const char *creating(const struct kind *kind)
{
    return wire_format("{'table':'%s','remote':true,%s}", kind->table, kind->shape);
}

/* Row i is [100 + i]. */
static void make(const struct kind *kind)
{
    if (kind->file)
        run(wire_format("publish %s %s", kind->table, kind->file), 0);
    wire_call(fleet_wire(WHOLE), "create", creating(kind));
    for (int id = 0; !kind->file && id < ROWS; id++)
        wire_call(fleet_wire(WHOLE), "update", setting(kind->table, id, 100 + id));
    fleet_join(BOUNDED, kind->table, "'host_rows':8");
}

static void hold_row(const char *table, int id)
{
    wire_call(fleet_wire(BOUNDED), "prefetch",
              wire_format("{'features':[{'table':'%s','ids':[%d]}],'lock':false}", table, id));
}

static void restart(unsigned node)
{
    cluster_kill(&fleet.store, node);
    ASSERT_OK(cluster_restart(&fleet.store, node, &status), &status);
    ASSERT_OK(cluster_await(&fleet.store, &status), &status);
}

static void pause_holders(bool paused)
{
    for (unsigned sidecar = WHOLE; sidecar <= BOUNDED; sidecar++)
        daemon_pause(&fleet.sidecars[sidecar], paused);
}

static void await_loss(unsigned sidecar, const char *table)
{
    char words[64];
    snprintf(words, sizeof words, "table \"%s\": the store has lost rows", table);
    daemon_await_log(&fleet.sidecars[sidecar], words);
}

static void refuse_lookup(unsigned sidecar, const char *table, int id)
{
    wire_refused(fleet_wire(sidecar), "lookup", fleet_lookup(table, wire_format("%d", id)),
                 "unavailable", table);
}

/* Nothing that they hold has gone, nothing is written, and nobody joins. */
static void expect_holding(const struct kind *kind)
{
    for (unsigned sidecar = WHOLE; sidecar <= BOUNDED; sidecar++) {
        await_loss(sidecar, kind->table);
        wire_refused(fleet_wire(sidecar), "update", setting(kind->table, 0, 0), "unavailable",
                     "nothing was written");
        fleet_expect(sidecar, kind->table, "1", "101", 0);
    }
    fleet_expect(WHOLE, kind->table, ALL_IDS, ALL_VALUES, 0);
    wire_refused(fleet_wire(LATE), "create", creating(kind), "unavailable", "has lost");
    wire_refused(fleet_wire(LATE), "create",
                 wire_format("{'table':'%s','remote':true}", kind->table), "unavailable",
                 "has lost");
}

/* As docs/guides/remote.md gives it. */
static void come_back(const struct kind *kind)
{
    const char *table = kind->table;
    wire_call(fleet_wire(WHOLE), "snapshot",
              wire_format("{'table':'%s','path':'%s.safetensors'}", table, table));
    run(wire_format("publish %s %s.safetensors", table, table), 0);
}

static void expect_back(const struct kind *kind)
{
    fleet_await(BOUNDED, kind->table, ALL_IDS, ALL_VALUES, 0);
    fleet_await_figure(WHOLE, kind->table, "remote_restarts", 1);
    wire_call(fleet_wire(WHOLE), "update", setting(kind->table, 2, 7));
    fleet_await(BOUNDED, kind->table, "2", "7", 0);
}

START_TEST(a_server_that_comes_back_empty_is_filled_from_a_snapshot)
{
    start(0);
    for (const struct kind *kind = kinds; kind < kinds_end; kind++) {
        make(kind);
        hold_row(kind->table, 1);
    }
    restart(0);
    for (const struct kind *kind = kinds; kind < kinds_end; kind++) {
        refuse_lookup(BOUNDED, kind->table, 2);
        expect_holding(kind);
        wire_refused(fleet_wire(LATE), "load",
                     wire_format("{'table':'%s','path':'dense.csv','remote':true}", kind->table),
                     "unavailable", "a sidecar still holds");
        come_back(kind);
    }
    for (const struct kind *kind = kinds; kind < kinds_end; kind++)
        expect_back(kind);
}
END_TEST

/* The holders have not yet seen the loss when another host makes the table anew. */
START_TEST(a_table_that_is_made_anew_neither_replaces_the_lost_one_nor_serves)
{
    const struct kind *kind = &kinds[_i];
    start(0);
    make(kind);
    hold_row(kind->table, 1);
    pause_holders(true);
    cluster_ask(&fleet.store, 0, "FLUSHALL");
    wire_call(fleet_wire(LATE), "create", creating(kind));
    pause_holders(false);
    await_loss(LATE, kind->table);
    refuse_lookup(LATE, kind->table, 1);
    wire_call(fleet_wire(LATE), "drop", wire_format("{'table':'%s'}", kind->table));
    refuse_lookup(BOUNDED, kind->table, 2);
    expect_holding(kind);
}
END_TEST

START_TEST(an_older_generation_is_not_taken_for_a_newer_one)
{
    start(0);
    files_write_table("old.npy", ROWS, 1, (float[ROWS]){0});
    run("publish dense-file old.npy", 0);
    cluster_ask(&fleet.store, 0, "SAVE");
    make(&kinds[2]);
    hold_row("dense-file", 1);
    restart(0);
    refuse_lookup(BOUNDED, "dense-file", 2);
    expect_holding(&kinds[2]);
}
END_TEST

/* Meanwhile another sidecar has taken the stream beyond the holders' place, or trimmed it past. */
START_TEST(a_history_that_has_gone_another_way_is_not_followed)
{
    start(0);
    make(&kinds[0]);
    wire_call(fleet_wire(WHOLE), "update", setting("dense", 1, 0));
    cluster_ask(&fleet.store, 0, "SAVE");
    restart(0);
    wire_call(fleet_wire(BOUNDED), "update", setting("dense", 1, 101));
    fleet_await(WHOLE, "dense", "1", "101", 0);
    hold_row("dense", 1);
    pause_holders(true);
    restart(0);
    fleet_join(LATE, "dense", "");
    for (int write = 0; write < (_i ? 8 : 2); write++)
        wire_call(fleet_wire(LATE), "update", setting("dense", 3, 0));
    wire_call(fleet_wire(LATE), "drop", "{'table':'dense'}");
    pause_holders(false);
    expect_holding(&kinds[0]);
}
END_TEST

/* The first id after this one whose row lies on the node. */
static int id_on(const char *table, int node, int id)
{
    while (cluster_key_owner(&fleet.store, fleet_bucket_key(table, (uint64_t)++id)) != node)
        ck_assert_int_lt(id, ROWS - 1);
    return id;
}

/* The tables' names put all their journals on the first of the two masters. */
static void start_cluster(void)
{
    start(2);
    for (const struct kind *kind = kinds; kind < kinds_end; kind++) {
        make(kind);
        hold_row(kind->table, 1);
        ck_assert_int_eq(cluster_key_owner(&fleet.store, fleet_journal_key(kind->table, "log")), 0);
    }
}

START_TEST(one_master_of_a_cluster_comes_back_empty)
{
    static const struct kind huge = {"huge", "'dim':1,'rows':100000000,'host_rows':4", NULL};
    start_cluster();
    wire_call(fleet_wire(BOUNDED), "create", creating(&huge));
    const int far = id_on("huge", 1, 1);
    wire_call(fleet_wire(BOUNDED), "update", setting("huge", far, 1));
    restart(1);
    refuse_lookup(BOUNDED, "huge", far);
    for (const struct kind *kind = kinds; kind < kinds_end; kind++) {
        const int safe = id_on(kind->table, 0, 1);
        refuse_lookup(BOUNDED, kind->table, id_on(kind->table, 1, 1));
        expect_holding(kind);
        fleet_expect(BOUNDED, kind->table, wire_format("%d", safe), wire_format("%d", 100 + safe),
                     0);
    }
    come_back(&kinds[1]);
    expect_back(&kinds[1]);
}
END_TEST

/* No connection breaks, so it is a lookup, a write or a join that must find it out. */
START_TEST(one_master_of_a_cluster_is_flushed)
{
    start_cluster();
    cluster_ask(&fleet.store, 1, "FLUSHALL");
    refuse_lookup(BOUNDED, kinds[0].table, id_on(kinds[0].table, 1, 1));
    wire_refused(fleet_wire(BOUNDED), "update",
                 setting(kinds[1].table, id_on(kinds[1].table, 1, 1), 0), "unavailable",
                 "has lost");
    refuse_lookup(BOUNDED, kinds[2].table, id_on(kinds[2].table, 1, 1));
    wire_refused(fleet_wire(LATE), "create",
                 wire_format("{'table':'%s','remote':true,'host_rows':4}", kinds[2].table),
                 "unavailable", "has lost");
    wire_refused(fleet_wire(WHOLE), "update",
                 wire_format("{'table':'%s','op':'add','ids':[%d],'values':[[1]]}", kinds[3].table,
                             id_on(kinds[3].table, 1, 1)),
                 "unavailable", "nothing was written: the store has lost");
    for (const struct kind *kind = kinds; kind < kinds_end; kind++)
        expect_holding(kind);

    const char *table = kinds[1].table;
    const int safe = id_on(table, 0, 1);
    for (unsigned sidecar = WHOLE; sidecar <= BOUNDED; sidecar++)
        wire_call(fleet_wire(sidecar), "drop", wire_format("{'table':'%s'}", table));
    run(wire_format("accept-loss %s", table), 0);
    fleet_join(LATE, table, "");
    wire_call(fleet_wire(LATE), "update", setting(table, 0, 5));
    const int lost = id_on(table, 1, id_on(table, 1, 1));
    fleet_expect(LATE, table, wire_format("0,%d,%d", safe, lost), wire_format("5,%d,0", 100 + safe),
                 1);
}
END_TEST

START_TEST(a_table_that_is_removed_on_purpose_may_be_made_anew)
{
    start(0);
    make(&kinds[1]);
    run(wire_format("unpublish %s", kinds[1].table), 0);
    daemon_await_log(&fleet.sidecars[WHOLE], "it has no such table");
    wire_call(fleet_wire(LATE), "create", creating(&kinds[1]));
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++)
        fleet_await(sidecar, kinds[1].table, "1", "0", 1);
}
END_TEST

/* As if a host whose clock is an hour ahead had made the first one. */
START_TEST(a_table_is_made_anew_above_those_that_were_ended)
{
    start(0);
    const char *table = kinds[_i].table;
    const long long ahead =
        wire_integer(wire_call(fleet_wire(LATE), "create", creating(&kinds[1])), "generation") +
        3600000000;
    cluster_ask(&fleet.store, 0, "HSET hotrow:{%s}:generations ended %lld", table, ahead);
    make(&kinds[_i]);
    uint64_t ended;
    uint64_t generation;
    ck_assert(redis_number(
        cluster_ask(&fleet.store, 0, "HGET hotrow:{%s}:generations ended", table), &ended));
    ck_assert(redis_number(cluster_ask(&fleet.store, 0, "HGET hotrow:{%s} generation", table),
                           &generation));
    ck_assert_uint_ge(ended, ahead);
    ck_assert_uint_gt(generation, ended);
}
END_TEST

START_TEST(a_fleet_without_a_whole_copy_goes_on_after_a_lost_write)
{
    start(0);
    make(&kinds[0]);
    wire_call(fleet_wire(WHOLE), "drop", "{'table':'dense'}");
    cluster_ask(&fleet.store, 0, "SAVE");
    wire_call(fleet_wire(BOUNDED), "update", setting("dense", 1, 0));
    restart(0);
    await_loss(BOUNDED, "dense");
    wire_refused(fleet_wire(LATE), "create", creating(&kinds[0]), "unavailable",
                 "hotrow accept-loss");
    wire_call(fleet_wire(BOUNDED), "drop", "{'table':'dense'}");
    run("accept-loss absent", 1);
    command_expect_error(&command, "no table");
    run("accept-loss dense", 0);
    fleet_join(BOUNDED, "dense", "'host_rows':8");
    fleet_expect(BOUNDED, "dense", ALL_IDS, ALL_VALUES, 0);
    wire_call(fleet_wire(BOUNDED), "update", setting("dense", 1, 7));

    /* The next loss is noticed as the first was. */
    cluster_ask(&fleet.store, 0, "DEL %s", fleet_bucket_key("dense", 5));
    wire_refused(fleet_wire(LATE), "create", creating(&kinds[0]), "unavailable", "has lost");
}
END_TEST

START_TEST(a_store_that_evicts_is_neither_joined_nor_published_to)
{
    start(0);
    make(&kinds[0]);
    cluster_ask(&fleet.store, 0, "CONFIG SET maxmemory-policy allkeys-lru");
    make(&kinds[2]); /* Without a limit, nothing is evicted. */
    cluster_ask(&fleet.store, 0, "CONFIG SET maxmemory 1gb");
    for (int kind = 0; kind < 2; kind++)
        wire_refused(fleet_wire(LATE), "create", creating(&kinds[kind]), "unavailable",
                     "maxmemory-policy allkeys-lru: set noeviction");
    run("publish t dense.csv", 1);
    command_expect_error(&command, "set noeviction");

    /* A table's keys never expire, so this one leaves them alone. */
    cluster_ask(&fleet.store, 0, "CONFIG SET maxmemory-policy volatile-lru");
    fleet_join(LATE, "dense", "");
}
END_TEST

SUITE_WITH(remote_loss, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, a_server_that_comes_back_empty_is_filled_from_a_snapshot);
    tcase_add_loop_test(tests, a_table_that_is_made_anew_neither_replaces_the_lost_one_nor_serves,
                        1, 3);
    tcase_add_test(tests, an_older_generation_is_not_taken_for_a_newer_one);
    tcase_add_loop_test(tests, a_history_that_has_gone_another_way_is_not_followed, 0, 2);
    if (!suite_is_small())
        tcase_add_test(tests, one_master_of_a_cluster_comes_back_empty);
    tcase_add_test(tests, one_master_of_a_cluster_is_flushed);
    tcase_add_test(tests, a_table_that_is_removed_on_purpose_may_be_made_anew);
    tcase_add_loop_test(tests, a_table_is_made_anew_above_those_that_were_ended, 0, 1);
    tcase_add_loop_test(tests, a_table_is_made_anew_above_those_that_were_ended, 2, 3);
    tcase_add_test(tests, a_fleet_without_a_whole_copy_goes_on_after_a_lost_write);
    tcase_add_test(tests, a_store_that_evicts_is_neither_joined_nor_published_to);
}

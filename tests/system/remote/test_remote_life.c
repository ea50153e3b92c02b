/* A remote table over time: restarts of a sidecar and of the store, a sidecar that falls behind,
 * and new generations. Each test has a server of its own. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/cli/command.h"
#include "tests/support/daemon/client.h"
#include "tests/support/files.h"
#include "tests/support/redis/fleet.h"

enum {
    ROWS = 3000,
};

static struct command command;
static struct status status;

static void start_store(void)
{
    files_setup();
    fleet_start(&(struct cluster_options){0}, 0, NULL);
    command = (struct command){.socket = "none", .folder = files_folder()};
}

static void stop(void)
{
    fleet_stop();
    files_teardown();
}

static void set(unsigned sidecar, int id, int value)
{
    wire_call(fleet_wire(sidecar), "update",
              wire_format("{'table':'t','ids':[%d],'values':[[%d]]}", id, value));
}

/* Row i is [i + 10000 x number]. */
static void publish(int number, const char *more)
{
    static float values[ROWS];
    for (int i = 0; i < ROWS; i++)
        values[i] = (float)(i + 10000 * number);
    files_write_table("t.npy", ROWS - (unsigned)number, 1, values);
    command_run(&command, wire_format("publish t t.npy --remote %s%s", fleet.store.address, more),
                0);
}

START_TEST(a_sidecar_catches_up_or_resyncs)
{
    for (unsigned sidecar = 0; sidecar < 3; sidecar++) {
        fleet_start_sidecar(
            sidecar, DAEMON_FLAGS("--remote-stream-length", "100", "--remote-timeout-ms", "20000"));
        fleet_join(sidecar, "t",
                   sidecar == 2 ? "'host_rows':4" : "'dim':1,'keys':'sparse','placement':'cached'");
    }
    set(0, 1, 1);
    set(0, 2, 2);
    for (int writes = 90; writes <= 110; writes += 20) {
        for (unsigned sidecar = 1; sidecar < 3; sidecar++) {
            fleet_await(sidecar, "t", "2", "2", 0);
            fleet_expect(sidecar, "t", wire_format("%d", writes), "0", 1);
            daemon_pause(&fleet.sidecars[sidecar], true);
        }
        set(0, 3, 3); /* The read that was waiting takes this one. */
        set(0, writes, 5);
        wire_call(fleet_wire(0), "delete", "{'table':'t','ids':[1]}");
        for (int i = 3; i <= writes; i++)
            set(0, 3, i);
        for (unsigned sidecar = 1; sidecar < 3; sidecar++) {
            daemon_pause(&fleet.sidecars[sidecar], false);
            fleet_await(sidecar, "t", wire_format("1,2,3,%d", writes),
                        wire_format("0,2,%d,5", writes), 1);
            ck_assert_int_eq(fleet_figure(sidecar, "t", "remote_restarts"), writes > 100);
        }
    }
    daemon_await_log(&fleet.sidecars[1], "starting afresh, since the stream has been trimmed");
    ck_assert_int_eq(FLEET_SEND("XLEN", fleet_journal_key("t", "log"), {0})->integer, 100);
    set(1, 2, 7);
    fleet_await(2, "t", "2", "7", 0);
}
END_TEST

struct reader {
    struct hotrow_client *client;
    pthread_t thread;
    _Atomic int generation; /* the number of the latest rows that it has read */
    char fault[900];
};

static _Atomic bool reading;

/* The rows of one reply are of one generation, and never of an older one than before. */
static void read_once(struct reader *reader, int64_t turn)
{
    const int64_t ids[] = {0, 1 + turn % (ROWS - 10), 1 + turn * 7 % (ROWS - 10)};
    const struct hotrow_feature features[] = {
        {.table = "t", .ids = hotrow_vector(HOTROW_INT64, ids, 1)},
        {.table = "t", .ids = hotrow_vector(HOTROW_INT64, ids + 1, 2)}};
    const struct hotrow_lookup_args args = {.features = features, .feature_count = 2};
    struct hotrow_reply *reply;
    if (hotrow_lookup(reader->client, &args, &reply) != HOTROW_OK) {
        snprintf(reader->fault, sizeof reader->fault, "%s", hotrow_message(reader->client));
        return;
    }
    const double base = hotrow_tensor_value(&reply->lookup->outputs[0], 0);
    for (int i = 0; i < 2; i++)
        if (hotrow_tensor_value(&reply->lookup->outputs[1], i) != base + (double)ids[1 + i] ||
            base < 10000.0 * reader->generation)
            snprintf(reader->fault, sizeof reader->fault, "a foreign row, beside %g", base);
    reader->generation = (int)base / 10000;
    hotrow_reply_free(reply);
}

static void *read_on(void *argument)
{
    struct reader *reader = argument;
    for (int64_t turn = 0; reading && !reader->fault[0]; turn++, usleep(500))
        read_once(reader, turn);
    reader->generation = INT32_MAX;
    return NULL;
}

static long long load(unsigned sidecar, const char *more)
{
    return wire_integer(
        wire_call(fleet_wire(sidecar), "load",
                  wire_format("{'table':'t','path':'t.npy','remote':true%s}", more)),
        "generation");
}

static void refuse_load(unsigned sidecar, const char *more, const char *code, const char *words)
{
    wire_refused(fleet_wire(sidecar), "load",
                 wire_format("{'table':'t','path':'t.npy','remote':true%s}", more), code, words);
}

START_TEST(a_sidecar_loads_a_file_for_the_fleet)
{
    for (unsigned sidecar = 0; sidecar < 2; sidecar++)
        fleet_start_sidecar(
            sidecar, DAEMON_FLAGS("--remote-timeout-ms", "20000", "--data-root", files_folder()));
    refuse_load(0, "", "not_found", "t.npy");
    files_write_table("t.npy", 3, 1, (float[]){1, 2, 3});
    refuse_load(0, ",'fallback_id':3", "out_of_bounds", "fallback_id is 3");
    refuse_load(0, ",'all':true", "bad_request", "one at a time");
    wire_refused(fleet_wire(0), "load", "{'table':'t','path':'../t.npy','remote':true}", "denied",
                 "data root");
    const long long first = load(0, "");
    fleet_expect(0, "t", "2,0", "3,1", 0);
    refuse_load(0, "", "exists", "exists already");
    refuse_load(1, "", "exists", "the store has it");
    refuse_load(0, ",'replace':true,'host_rows':2", "bad_request", "no host_rows");
    refuse_load(1, ",'replace':true,'if_generation':0", "conflict", "not 0");

    files_write_table("t.npy", 3, 1, (float[]){4, 5, 6});
    command_run(
        &command,
        wire_format(
            "--socket %s load t t.npy --remote --host-rows 2 --replace --if-generation %lld",
            fleet.sidecars[1].socket, first),
        0);
    fleet_expect(1, "t", "2,0", "6,4", 0);
    fleet_await(0, "t", "2,0", "6,4", 0);

    files_write_table("t.npy", 3, 1, (float[]){7, 8, 9});
    const long long last = load(0, ",'replace':true");
    fleet_expect(0, "t", "2,0", "9,7", 0);
    wire_expect(fleet_wire(0), "tables", "{}",
                wire_format("{'tables':{'t':{'generation':%lld}}}", last));
    fleet_await(1, "t", "2,0", "9,7", 0);
}
END_TEST

START_TEST(a_load_that_cannot_be_served_is_not_published)
{
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", "20000", "--max-tables", "1",
                                        "--data-root", files_folder()));
    files_write_table("t.npy", 3, 1, (float[]){1, 2, 3});
    wire_call(fleet_wire(0), "create", "{'table':'u','dim':1,'rows':1}");
    refuse_load(0, "", "too_large", "the limit");
    wire_call(fleet_wire(0), "drop", "{'table':'u'}");

    struct wire loader = wire_open(&fleet.sidecars[0]);
    cluster_freeze(&fleet.store, 0, true);
    wire_send(&loader, "load", "{'table':'t','path':'t.npy','remote':true}");
    wire_await_stats(fleet_wire(0), "{'loads':{'t':{'rows_done':0,'rows':3}}}");
    wire_refused(fleet_wire(0), "create", "{'table':'t','dim':1,'rows':1}", "exists",
                 "being built");
    wire_refused(fleet_wire(0), "create", "{'table':'u','dim':1,'rows':1}", "too_large",
                 "the limit");
    cluster_freeze(&fleet.store, 0, false);
    wire_receive(&loader);
    wire_close(&loader);

    command_run(&command, wire_format("unpublish t --remote %s", fleet.store.address), 0);
    files_write_table("t.npy", 1, 2, (float[]){1, 2});
    refuse_load(0, ",'replace':true", "bad_file", "must have dim 1");
    fleet_expect(0, "t", "2,0", "3,1", 0);
}
END_TEST

START_TEST(a_table_that_is_dropped_while_it_is_replaced_keeps_its_options)
{
    fleet_start_sidecar(
        0, DAEMON_FLAGS("--remote-timeout-ms", "20000", "--data-root", files_folder()));
    files_write_table("t.npy", 3, 1, (float[]){1, 2, 3});
    load(0, ",'host_rows':2");
    struct wire loader = wire_open(&fleet.sidecars[0]);
    cluster_freeze(&fleet.store, 0, true);
    wire_send(&loader, "load", "{'table':'t','path':'t.npy','remote':true,'replace':true}");
    wire_await_stats(fleet_wire(0), "{'loads':{'t':{'rows':3}}}");
    wire_call(fleet_wire(0), "drop", "{'table':'t'}");
    cluster_freeze(&fleet.store, 0, false);
    wire_result(&loader, loader.msgid);
    wire_close(&loader);
    wire_expect(fleet_wire(0), "tables", "{}", "{'tables':{'t':{'host_rows':2}}}");
}
END_TEST

START_TEST(the_fleet_swaps_to_what_is_published_while_it_serves)
{
    static struct reader readers[2];
    publish(1, "");
    reading = true;
    for (unsigned i = 0; i < 2; i++) {
        const struct hotrow_options options = {.socket = fleet.sidecars[i].socket, .spin_us = -1};
        fleet_start_sidecar(i, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
        fleet_join(i, "t", i ? "'host_rows':64,'cache_rows':16" : "");
        readers[i] = (struct reader){0};
        ck_assert_int_eq(hotrow_connect(&options, &readers[i].client), HOTROW_OK);
        ck_assert_int_eq(pthread_create(&readers[i].thread, NULL, read_on, &readers[i]), 0);
    }
    set(1, ROWS - 3, 5);
    const json_t *ticket = wire_call(fleet_wire(1), "prefetch", fleet_lookup("t", "4,2997"));
    const char *by_ticket = strdup(wire_format("{'ticket':%lld}", wire_integer(ticket, "ticket")));
    const long long old =
        wire_integer(wire_call(fleet_wire(0), "tables", "{}"), "tables.t.generation");
    publish(2, "");
    for (unsigned i = 0; i < 2; i++)
        for (unsigned polls = 0; readers[i].generation < 2;)
            fleet_pause(&polls, "the swap");
    reading = false;
    for (unsigned i = 0; i < 2; i++) {
        pthread_join(readers[i].thread, NULL);
        hotrow_close(readers[i].client);
        ck_assert_str_eq(readers[i].fault, "");
    }
    wire_expect(fleet_wire(1), "lookup", by_ticket, "{'outputs':[{'data':[20004,22997]}]}");
    free((char *)by_ticket);
    wire_refused(fleet_wire(1), "lookup", fleet_lookup("t", "2998"), "out_of_bounds", "0 to 2997");
    wire_refused(fleet_wire(1), "delete",
                 wire_format("{'table':'t','ids':[0],'if_generation':%lld}", old), "conflict", "t");

    /* A sidecar that has yet to notice a generation sends its requests on to that. */
    for (unsigned i = 0; i < 2; i++)
        daemon_pause(&fleet.sidecars[i], true);
    publish(3, " --row-type bfloat16");
    wire_send(fleet_wire(0), "update", "{'table':'t','op':'add','ids':[80],'values':[[128]]}");
    wire_send(fleet_wire(1), "lookup", fleet_lookup("t", "2995"));
    for (unsigned i = 0; i < 2; i++)
        daemon_pause(&fleet.sidecars[i], false);
    wire_result(fleet_wire(0), fleet_wire(0)->msgid);
    wire_match(wire_result(fleet_wire(1), fleet_wire(1)->msgid), "{'outputs':[{'data':[33024]}]}");
    fleet_await(1, "t", "80", "30208", 0);

    /* A published dense table has every row, so one that is gone is not taken for zeros. */
    FLEET_SEND("HDEL", fleet_bucket_key("t", 2996), FLEET_ARRAY(int64_t, 2996));
    wire_refused(fleet_wire(1), "lookup", fleet_lookup("t", "2996"), "unavailable", "has lost");
    wire_call(fleet_wire(0), "drop", "{'table':'t'}");
    wire_refused(fleet_wire(0), "create", "{'table':'t','remote':true}", "unavailable",
                 "has lost 1 of its 2997 rows");
}
END_TEST

static void hold_three_rows(const char *timeout_ms)
{
    publish(1, "");
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", timeout_ms));
    fleet_join(0, "t", "'host_rows':8");
    fleet_expect(0, "t", "1,2,3", "10001,10002,10003", 0);
    fleet_await_figure(0, "t", "remote_held", 3);
}

static void set_layout(const char *layout)
{
    FLEET_SEND("HSET", "hotrow:{t}", FLEET_TEXT("layout"), FLEET_TEXT(layout));
}

START_TEST(a_swap_gives_up_warming_for_a_request_that_waits)
{
    hold_three_rows("6000");
    publish(2, "");
    fleet_await_figure(0, "t", "remote_restarts", 1);
    ck_assert_int_eq(fleet_figure(0, "t", "remote_held"), 3);

    /* A head that it cannot read holds the swap up for over a quarter of the time-out. */
    daemon_pause(&fleet.sidecars[0], true);
    publish(3, "");
    set_layout("2");
    wire_send(fleet_wire(0), "lookup", fleet_lookup("t", "9"));
    daemon_pause(&fleet.sidecars[0], false);
    usleep(2300000);
    set_layout("1");
    wire_match(wire_result(fleet_wire(0), fleet_wire(0)->msgid), "{'outputs':[{'data':[30009]}]}");
    ck_assert_int_le(fleet_figure(0, "t", "remote_held"), 1);
    fleet_expect(0, "t", "1,2,3", "30001,30002,30003", 0);
}
END_TEST

START_TEST(a_swap_warms_its_copy_once_the_request_has_given_up)
{
    hold_three_rows("1000");

    daemon_pause(&fleet.sidecars[0], true);
    publish(2, "");
    set_layout("2");
    daemon_pause(&fleet.sidecars[0], false);
    wire_refused(fleet_wire(0), "lookup", fleet_lookup("t", "9"), "unavailable",
                 "still being read");
    set_layout("1");
    fleet_await_figure(0, "t", "remote_restarts", 1);
    ck_assert_int_eq(fleet_figure(0, "t", "remote_held"), 3);
    fleet_expect(0, "t", "1,2,3", "20001,20002,20003", 0);
}
END_TEST

START_TEST(a_store_that_comes_back_older_does_not_take_the_fleet_with_it)
{
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", "700",
                                        HOTROW_HAS_MICROHTTPD ? "--metrics" : NULL, "127.0.0.1:0"));
    fleet_join(0, "t", "'dim':1,'rows':8,'host_rows':4");
    set(0, 1, 1);
    cluster_ask(&fleet.store, 0, "SAVE");
    set(0, 1, 2);
    fleet_expect(0, "t", "1", "2", 0);
    fleet_await_figure(0, "t", "remote_held", 1);
    cluster_kill(&fleet.store, 0);
    wire_refused(fleet_wire(0), "update", "{'table':'t','ids':[1],'values':[[3]]}", "unavailable",
                 "table \"t\"");
    wire_refused(fleet_wire(0), "lookup", fleet_lookup("t", "2"), "unavailable", "127.0.0.1");
    fleet_expect(0, "t", "1", "2", 0);
    daemon_await_log(&fleet.sidecars[0], "cannot follow the store");
    if (HOTROW_HAS_MICROHTTPD) {
        const char *page =
            daemon_fetch(daemon_http_port(&fleet.sidecars[0]), "GET /metrics", "200");
        ck_assert_ptr_nonnull(strstr(page, "\nhotrow_remote_failures_total{table=\"t\"} 2\n"));
        ck_assert_ptr_nonnull(strstr(page, "\nhotrow_remote_lag_seconds{table=\"t\"} "));
        ck_assert_ptr_null(strstr(page, "\nhotrow_remote_lag_seconds{table=\"t\"} 0\n"));
    }

    ASSERT_OK(cluster_restart(&fleet.store, 0, &status), &status);
    daemon_await_log(&fleet.sidecars[0], "the store has lost rows");
    wire_refused(fleet_wire(0), "lookup", fleet_lookup("t", "2"), "unavailable", "has lost");
    wire_refused(fleet_wire(0), "update", "{'table':'t','ids':[1],'values':[[4]]}", "unavailable",
                 "nothing was written: the store has lost");
    fleet_expect(0, "t", "1", "2", 0);
}
END_TEST

static void stop_without_grace(const struct daemon *daemon)
{
    ck_assert_int_eq(kill(daemon->pid, SIGTERM), 0);
    daemon_await_log(daemon, "stopping on SIGTERM");
    ck_assert_int_eq(kill(daemon->pid, SIGTERM), 0);
}

START_TEST(a_daemon_stops_and_drops_while_requests_wait_for_the_store)
{
    static const char *const requests[][2] = {
        {"lookup", "{'features':[{'table':'t','ids':[1]}]}"},
        {"prefetch", "{'features':[{'table':'t','ids':[2]}]}"},
        {"topk", "{'table':'t','k':1,'query_ids':[1],'candidates':{'ids':[3]}}"},
        {"update", "{'table':'t','op':'add','ids':[4],'values':[[1]]}"},
        {"delete", "{'table':'t','ids':[5]}"},
    };
    enum {
        COUNT = sizeof requests / sizeof *requests
    };
    struct wire wires[COUNT];
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-timeout-ms", "600000"));
    for (int round = 0; round < 2; round++) {
        fleet_join(0, "t", "'dim':1,'rows':8,'host_rows':4");
        cluster_freeze(&fleet.store, 0, true);
        for (int i = 0; i < COUNT; i++) {
            wires[i] = wire_open(&fleet.sidecars[0]);
            wire_send(&wires[i], requests[i][0], requests[i][1]);
        }
        fleet_await_figure(0, "t", "remote_lag_ms", 1);
        if (round == 0)
            wire_call(fleet_wire(0), "drop", "{'table':'t'}");
        else
            stop_without_grace(&fleet.sidecars[0]);
        cluster_freeze(&fleet.store, 0, round == 1);
        for (int i = 0; i < COUNT; i++) {
            const json_t *reply = wire_receive(&wires[i]);
            ck_assert(round == 1 ? !reply || wire_find(reply, "2.0") : reply != NULL);
            wire_close(&wires[i]);
        }
    }
    ck_assert_int_eq(daemon_wait(&fleet.sidecars[0]), 0);
}
END_TEST

static const char *configure(const char *text)
{
    return files_write("hotrow.conf", text, strlen(text));
}

START_TEST(the_configuration_joins_tables_and_the_state_directory_leaves_them)
{
    const char *const *flags =
        DAEMON_FLAGS("--config", configure("[table t]\nremote = true\nhost_rows = 4\n"),
                     "--state-dir", files_path("state"), "--remote-timeout-ms", "20000");
    publish(1, "");
    fleet_start_sidecar(0, flags);
    fleet_join(0, "joined", "'dim':1,'rows':2");
    wire_call(fleet_wire(0), "create", "{'table':'local','dim':1,'rows':2}");
    set(0, 1, 7);
    fleet_kill_sidecar(0);
    fleet_start_sidecar(0, flags);
    fleet_expect(0, "t", "1,2", "7,10002", 0);
    fleet_expect(0, "local", "1", "0", 0);
    wire_refused(fleet_wire(0), "drop", "{'table':'joined'}", "not_found", "joined");

    configure("[table t]\nremote = true\nhost_rows = 1\n[table joined]\nremote = true\n"
              "[table local]\nremote = true\n");
    ck_assert_int_eq(kill(fleet.sidecars[0].pid, SIGHUP), 0);
    daemon_await_log(&fleet.sidecars[0], "2 loaded, 0 unchanged, 1 failed");
    wire_expect(fleet_wire(0), "tables", "{}",
                "{'tables':{'t':{'host_rows':1},'joined':{'remote':true}}}");
    fleet_expect(0, "t", "1,2", "7,10002", 0);
    wire_call(fleet_wire(0), "drop", "{'table':'joined'}");
}
END_TEST

START_TEST(wrong_settings_are_named)
{
    const char *address = fleet.store.address;
    const char *conf = configure("[table t]\nremote = true\n");
    daemon_expect_exit(DAEMON_FLAGS("--config", conf, "--check"), 1, "started with --remote");
    daemon_expect_exit(DAEMON_FLAGS("--config", conf, "--remote", address), 1,
                       "has no table \"t\"");
    daemon_expect_exit(DAEMON_FLAGS("--config", conf, "--remote", address, "--check"), 0, "");
    daemon_expect_exit(DAEMON_FLAGS("--config", configure("[table t]\nremote = true\npath = t\n"),
                                    "--remote", address),
                       1, "not loaded from a file");
    daemon_expect_exit(DAEMON_FLAGS("--config", configure("[table t]\nremote = 1\n")), 2,
                       "remote must be true or false");
    daemon_expect_exit(DAEMON_FLAGS("--remote", "127.0.0.1:1"), 2, "redis://");
    daemon_expect_exit(DAEMON_FLAGS("--remote-user", "u"), 2, "need --remote");
}
END_TEST

/* The rights are those that docs/guides/remote.md gives. */
START_TEST(a_sidecar_signs_in_and_never_shows_the_password)
{
    const char *file = files_write("password", "stale-secret\n", 13);
    ck_assert(
        redis_equals(cluster_ask(&fleet.store, 0,
                                 "ACL SETUSER hotrow on >true-secret ~hotrow:* +@read +@write "
                                 "+@scripting +@connection -@dangerous +asking +select +time +info "
                                 "+wait +cluster|slots"),
                     "OK"));
    fleet_start_sidecar(0, DAEMON_FLAGS("--remote-user", "hotrow", "--remote-password-file", file));
    wire_refused(fleet_wire(0), "create", "{'table':'t','remote':true}", "unavailable",
                 "the password");
    ck_assert_ptr_null(strstr(wire_json_show(fleet_wire(0)->reply), "secret"));
    files_write("password", "true-secret\n", 12);
    for (unsigned polls = 0;; fleet_pause(&polls, "the new password")) {
        wire_send(fleet_wire(0), "create", "{'table':'t','remote':true,'dim':1,'rows':2}");
        if (!wire_find(wire_receive(fleet_wire(0)), "2.0"))
            break;
    }
    wire_call(fleet_wire(0), "update", "{'table':'t','op':'add','ids':[1],'values':[[1]]}");
    FLEET_SEND("XADD", fleet_journal_key("t", "intake"), FLEET_TEXT("*"), FLEET_TEXT("deleted"),
               FLEET_ARRAY(int64_t, 0));
    fleet_await(0, "t", "0,1", "0,1", 1);
    ck_assert_uint_eq(cluster_ask(&fleet.store, 0, "ACL LOG")->length, 1);
    ck_assert_ptr_null(strstr(daemon_log(&fleet.sidecars[0]), "secret"));
}
END_TEST

SUITE_WITH(remote_life, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, start_store, stop);
    tcase_add_test(tests, a_sidecar_catches_up_or_resyncs);
    tcase_add_test(tests, a_sidecar_loads_a_file_for_the_fleet);
    tcase_add_test(tests, a_load_that_cannot_be_served_is_not_published);
    tcase_add_test(tests, a_table_that_is_dropped_while_it_is_replaced_keeps_its_options);
    tcase_add_test(tests, the_fleet_swaps_to_what_is_published_while_it_serves);
    tcase_add_test(tests, a_swap_gives_up_warming_for_a_request_that_waits);
    tcase_add_test(tests, a_swap_warms_its_copy_once_the_request_has_given_up);
    tcase_add_test(tests, a_store_that_comes_back_older_does_not_take_the_fleet_with_it);
    tcase_add_test(tests, a_daemon_stops_and_drops_while_requests_wait_for_the_store);
    tcase_add_test(tests, the_configuration_joins_tables_and_the_state_directory_leaves_them);
    tcase_add_test(tests, wrong_settings_are_named);
    tcase_add_test(tests, a_sidecar_signs_in_and_never_shows_the_password);
}

/* Remote tables in two daemons, over one server that stays up. */
#include <unistd.h>

#include "tests/support/cli/command.h"
#include "tests/support/redis/fleet.h"

static void start(void)
{
    fleet_start(&(struct cluster_options){0}, 1,
                DAEMON_FLAGS("--remote-timeout-ms", "20000", "--route", "gpu"));
    fleet_start_sidecar(1, DAEMON_FLAGS("--remote-timeout-ms", "20000", "--route", "cpu",
                                        "--remote-absent-ms", "0"));
}

static void update(unsigned sidecar, const char *arguments)
{
    wire_call(fleet_wire(sidecar), "update", wire_format("{'table':'t',%s}", arguments));
}

/* Row i is [i], and has the tags i. */
static void fill(unsigned sidecar, int rows)
{
    char list[4000] = "";
    char values[8000] = "";
    for (int i = 0; i < rows; i++) {
        sprintf(list + strlen(list), "%s%d", i ? "," : "", i);
        sprintf(values + strlen(values), "%s[%d]", i ? "," : "", i);
    }
    update(sidecar, wire_format("'ids':[%s],'values':[%s],'tags':[%s]", list, values, list));
}

static void refused(const char *method, const char *arguments, const char *code, const char *words)
{
    wire_refused(fleet_wire(0), method, arguments, code, words);
}

START_TEST(create_makes_the_table_or_joins_it)
{
    refused("create", "{'table':'t','remote':true}", "not_found", "the store has no table \"t\"");
    const long long generation =
        wire_integer(wire_call(fleet_wire(1), "create",
                               "{'table':'t','remote':true,'dim':2,'rows':9,'row_type':'float16'}"),
                     "generation");
    update(1, "'ids':[8],'values':[[1,2]]");
    refused("create", "{'table':'t','remote':true,'dim':3,'rows':9}", "conflict",
            "the store has 9 dense rows of 2 x float16");
    refused("create", "{'table':'t','remote':true,'dim':2,'rows':8}", "conflict", "9 dense rows");
    refused("create", "{'table':'t','remote':true,'dim':2,'keys':'sparse'}", "conflict", "dense");
    refused("create", "{'table':'t','remote':true,'row_type':'int8'}", "conflict", "float16");
    refused("create", "{'table':'t','remote':true,'rows':9}", "bad_request", "dim is required");
    refused("create", "{'table':'t','remote':true,'host_rows':0}", "bad_request", "host_rows is 0");
    refused("create", "{'table':'t','remote':true,'host_rows':4,'fallback_id':9}", "out_of_bounds",
            "fallback_id is 9");
    refused("create", "{'table':'t{','remote':true}", "bad_request", "0x7b");
    refused("create", "{'table':'u','dim':1,'rows':1,'host_rows':1}", "bad_request",
            "host_rows without remote keeps the rows in the state directory");

    wire_expect(fleet_wire(0), "create", "{'table':'t','remote':true,'host_rows':4}",
                wire_format("{'generation':%lld,'rows':9,'dim':2}", generation));
    wire_expect(fleet_wire(0), "tables", "{}",
                "{'tables':{'t':{'rows':9,'keys':'dense','row_type':'float16','remote':true,"
                "'host_rows':4}}}");
    fleet_expect(0, "t", "8,0", "1,2,0,0", 0);
    refused("create", "{'table':'t','remote':true}", "exists", "\"t\"");
    refused("lookup", fleet_lookup("t", "0,9"), "out_of_bounds", "has ids 0 to 8");
    refused("update", "{'table':'t','ids':[9],'values':[[1,2]]}", "out_of_bounds", "0 to 8");
    refused("delete", "{'table':'t','ids':[1],'if_generation':1}", "conflict", "if_generation");

    /* Dropping it only leaves it. */
    wire_call(fleet_wire(0), "drop", "{'table':'t'}");
    update(1, "'ids':[8],'values':[[3,4]]");
    fleet_join(0, "t", "'dim':2,'rows':9");
    fleet_expect(0, "t", "8", "3,4", 0);
}
END_TEST

START_TEST(a_table_that_cannot_be_built_is_not_left_in_the_store)
{
    refused("create", "{'table':'t','remote':true,'dim':1024,'rows':100000000000}", "out_of_memory",
            "table \"t\"");
    fleet_join(0, "t", "'dim':1,'rows':100000000000,'host_rows':2");
    update(0, "'ids':[99999999999],'values':[[5]]");
    fleet_expect(0, "t", "99999999999,4294967296", "5,0", 0);
}
END_TEST

START_TEST(files_and_words_are_for_what_is_whole)
{
    fleet_join(0, "t", "'dim':1,'rows':4");
    fleet_join(1, "t", "'host_rows':2");
    fill(0, 4);
    wire_refused(fleet_wire(1), "snapshot", "{'table':'t','path':'t.safetensors'}", "bad_request",
                 "only part of it");
    wire_call(fleet_wire(0), "snapshot", "{'table':'t','path':'t.safetensors'}");
    refused("load", "{'table':'t','path':'t.safetensors','replace':true}", "bad_request",
            "give remote too");
    refused("load", "{'table':'u','remote':true}", "bad_request", "path is required");
    refused("labels", "{'table':'t','ids':[0]}", "bad_request", "\"t\"");
    wire_call(fleet_wire(0), "load", "{'table':'u','path':'t.safetensors'}");
    fleet_expect(0, "u", "3,1", "3,1", 0);
    refused("load", "{'table':'u','path':'t.safetensors','remote':true,'replace':true}",
            "bad_request", "it is local");
    wire_refused(fleet_wire(1), "topk", "{'table':'t','k':1,'queries':[1]}", "bad_request",
                 "topk needs candidates");
    wire_refused(fleet_wire(1), "topk",
                 "{'table':'t','k':1,'queries':[1],'candidates':{'ids':[[1]]}}", "bad_request",
                 "candidates.ids");
}
END_TEST

START_TEST(the_host_tier_stays_at_its_bound_and_keeps_what_is_used)
{
    fleet_join(1, "t", "'dim':1,'rows':300,'host_rows':16");
    fill(1, 300);
    fleet_join(0, "t", _i ? "'host_rows':16,'cache_rows':8" : "'host_rows':16");
    for (int id = 2; id < 300; id++)
        for (int time = 0; time < 3; time++)
            fleet_expect(0, "t", wire_format("0,%d,1", id), wire_format("0,%d,1", id), 0);
    fleet_await_figure(0, "t", "remote_evictions", 300 - 16);
    /* Once the table is full, a row is kept when it is fetched again. Fingerprints may collide. */
    ck_assert_int_le(fleet_figure(0, "t", "remote_fetched"), 16 + 2L * (300 - 16));
    ck_assert_int_gt(fleet_figure(0, "t", "remote_fetched"), 2L * (300 - 16));
    ck_assert_int_le(fleet_figure(0, "t", "remote_held"), 16);

    /* An evicted row leaves no copy on the GPU that an update would pass by. */
    update(1, "'ids':[2,0],'values':[[-2],[-7]]");
    fleet_await_figure(0, "t", "remote_applied", 1);
    fleet_expect(0, "t", "2,0", "-2,-7", 0);

    char ids[2000] = "100";
    for (int id = 101; id < 300; id++)
        sprintf(ids + strlen(ids), ",%d", id);
    fleet_expect(0, "t", ids, ids, 0);
    ck_assert_int_le(fleet_figure(0, "t", "remote_held"), 16);
}
END_TEST

START_TEST(the_cache_of_a_bounded_table_is_no_larger_than_its_ids)
{
    fleet_join(0, "t", "'dim':1,'rows':1000,'cache_rows':100000");
    fleet_join(1, "t", "'host_rows':16,'cache_rows':100000");
    const double whole =
        wire_number(wire_call(fleet_wire(0), "tables", "{}"), "tables.t.cache_rows");
    ck_assert_double_eq(
        wire_number(wire_call(fleet_wire(1), "tables", "{}"), "tables.t.cache_rows"), whole);
}
END_TEST

START_TEST(rows_that_are_only_ever_hits_stay_too)
{
    fleet_join(0, "t", "'dim':1,'rows':200,'host_rows':16");
    for (int id = 1; id < 100; id++) {
        for (int hit = 0; hit < 8; hit++)
            fleet_expect(0, "t", "0", "0", 0);
        wire_call(fleet_wire(0), "prefetch",
                  wire_format("{'features':[{'table':'t','ids':[%d]}],'lock':false}", id));
    }
    ck_assert_int_eq(fleet_figure(0, "t", "remote_evictions"), 100 - 16);
    ck_assert_int_eq(fleet_figure(0, "t", "remote_fetched"), 100);
}
END_TEST

START_TEST(a_scan_does_not_push_out_the_rows_that_are_held)
{
    fleet_join(0, "t", "'dim':1,'rows':200,'host_rows':4");
    fleet_expect(0, "t", "0,1,2,3", "0,0,0,0", 0);
    for (int id = 4; id < 40; id++)
        fleet_expect(0, "t", wire_format("%d", id), "0", 0);
    fleet_expect(0, "t", "0,1,2,3", "0,0,0,0", 0);
    ck_assert_int_le(fleet_figure(0, "t", "remote_evictions"), 1); /* if fingerprints collide */
    ck_assert_int_le(fleet_figure(0, "t", "remote_fetched"), 41);
}
END_TEST

static void look_up_range(unsigned sidecar, int first, int count)
{
    char ids[4000] = "";
    for (int id = first; id < first + count; id++)
        sprintf(ids + strlen(ids), "%s%d", id > first ? "," : "", id);
    wire_call(fleet_wire(sidecar), "lookup", fleet_lookup("t", ids));
}

/* Many of 320 ids share their place among 640 fingerprints. */
START_TEST(rows_that_keep_coming_all_get_in)
{
    fleet_join(0, "t", "'dim':1,'rows':1000,'host_rows':640");
    look_up_range(0, 0, 640);
    long long fetched = 0;
    for (int round = 0; fetched < fleet_figure(0, "t", "remote_fetched"); round++) {
        ck_assert_int_lt(round, 500);
        fetched = fleet_figure(0, "t", "remote_fetched");
        look_up_range(0, 640, 320);
    }
    ck_assert_int_eq(fleet_figure(0, "t", "remote_held"), 640);
}
END_TEST

/* Each id is fetched twice, so its row is in the admission queue when the write comes. */
START_TEST(a_write_reaches_a_row_that_waits_to_be_admitted)
{
    fleet_join(0, "t", "'dim':1,'rows':1000,'host_rows':640");
    look_up_range(0, 0, 640);
    for (int id = 640; id < 700; id++) {
        look_up_range(0, id, 1);
        look_up_range(0, id, 1);
        update(0, wire_format("'ids':[%d],'values':[[%d]]", id, id));
    }
    fleet_await_figure(0, "t", "remote_evictions", 50);
    for (int id = 640; id < 700; id++)
        fleet_expect(0, "t", wire_format("%d", id), wire_format("%d", id), 0);
}
END_TEST

/* The store answers in order, so the prefetch takes every local row before the miss is in. */
START_TEST(a_row_may_be_evicted_while_its_lookup_waits)
{
    const unsigned sidecar = _i % 2;
    fleet_join(sidecar, "t",
               _i < 2 ? "'dim':1,'rows':20,'host_rows':4"
                      : "'dim':1,'rows':20,'host_rows':4,'cache_rows':2");
    fill(sidecar, 20);
    fleet_expect(sidecar, "t", "1,2,3,4", "1,2,3,4", 0);
    fleet_await_figure(sidecar, "t", "remote_held", 4);
    fleet_expect(sidecar, "t", "1,5,1", "1,5,1", 0);
    ck_assert_int_eq(fleet_figure(sidecar, "t", "remote_fetched"), 5);

    struct wire other = wire_open(&fleet.sidecars[sidecar]);
    cluster_freeze(&fleet.store, 0, true);
    wire_send(&other, "prefetch", "{'features':[{'table':'t','ids':[11,12,13,14]}],'lock':false}");
    usleep(100000);
    const uint32_t lookup =
        wire_send(fleet_wire(sidecar), "lookup",
                  "{'features':[{'table':'t','ids':[2,19],'lengths':[2],'pool':'sum'}]}");
    usleep(100000);
    cluster_freeze(&fleet.store, 0, false);
    wire_match(wire_result(fleet_wire(sidecar), lookup),
               "{'outputs':[{'data':[21]}],'missing':[0]}");
    wire_result(&other, other.msgid);
    wire_close(&other);
}
END_TEST

START_TEST(absent_ids_are_remembered_until_they_are_written)
{
    for (unsigned sidecar = 0; sidecar < 2; sidecar++) {
        fleet_join(sidecar, "t", "'dim':1,'keys':'sparse','host_rows':4");
        for (int round = 0; round < 3; round++)
            fleet_expect(sidecar, "t", "-2,7,7", "0,0,0", 3);
    }
    ck_assert_int_eq(fleet_figure(0, "t", "remote_fetched"), 2);
    ck_assert_int_eq(fleet_figure(0, "t", "missing"), 9);
    ck_assert_int_eq(fleet_figure(1, "t", "remote_fetched"), 6);
    update(1, "'ids':[7],'values':[[70]]");
    fleet_await(0, "t", "-2,7", "0,70", 1);
}
END_TEST

START_TEST(a_prefetch_takes_the_round_trip)
{
    const char *features = "{'features':[{'table':'t','ids':[5,6,5,20]}]}";
    fleet_join(0, "t", "'dim':1,'keys':'sparse','host_rows':4,'cache_rows':4");
    fill(0, 20);
    const json_t *result = wire_call(fleet_wire(0), "prefetch", features);
    const long long first = wire_integer(result, "ticket");
    wire_match(result, "{'unique':2,'fetched':2}");
    const long long second = wire_integer(wire_call(fleet_wire(0), "prefetch", features), "ticket");
    const char *expected = "{'outputs':[{'data':[5,6,5,0]}],'missing':[1]}";
    wire_expect(fleet_wire(0), "lookup", wire_format("{'ticket':%lld}", first), expected);
    ck_assert_int_eq(fleet_figure(0, "t", "remote_fetched"), 3);

    /* Rows that have been evicted since are fetched again. */
    wire_call(fleet_wire(0), "prefetch",
              "{'features':[{'table':'t','ids':[10,11,12,13,14]}],'lock':false}");
    wire_expect(fleet_wire(0), "lookup", wire_format("{'ticket':%lld}", second), expected);
    ck_assert_int_eq(fleet_figure(0, "t", "remote_fetched"), 10);
    wire_await_stats(fleet_wire(0), "{'tickets':0,'tables':{'t':{'locked':0}}}");
}
END_TEST

START_TEST(adds_from_everywhere_count_once_each)
{
    enum {
        CONNECTIONS = 8,
        ADDS = 25
    };
    struct wire wires[CONNECTIONS];
    fleet_join(0, "t", "'dim':1,'rows':4,'row_type':'float16'");
    fleet_join(1, "t", "'host_rows':1");
    for (int i = 0; i < CONNECTIONS; i++) {
        wires[i] = wire_open(&fleet.sidecars[i % 2]);
        for (int add = 0; add < ADDS; add++)
            wire_send(&wires[i], "update",
                      "{'table':'t','op':'add','ids':[1,2,1],'values':[[1],[3],[1]]}");
    }
    for (int i = 0; i < CONNECTIONS; i++) {
        for (uint32_t add = 0; add < ADDS; add++)
            wire_result(&wires[i], wires[i].msgid - ADDS + 1 + add);
        wire_close(&wires[i]);
    }
    for (unsigned sidecar = 0; sidecar < 2; sidecar++)
        fleet_await(sidecar, "t", "1,2", "400,600", 0);
    ck_assert_int_gt(
        fleet_figure(0, "t", "remote_retries") + fleet_figure(1, "t", "remote_retries"), 0);
    wire_refused(fleet_wire(1), "update",
                 "{'table':'t','op':'add','ids':[3,2],'values':[[1],[65000]]}", "bad_request",
                 "gives a sum that the float16 rows");
    update(1, "'op':'add','ids':[3,2],'values':[[1],[-65000]]");
    fleet_expect(1, "t", "3", "1", 0);
}
END_TEST

START_TEST(tags_alone_leave_missing_rows_missing)
{
    const unsigned writer = _i % 2;
    fleet_join(0, "t", _i < 2 ? "'dim':1,'rows':4" : "'dim':1,'keys':'sparse'");
    fleet_join(1, "t", "'host_rows':2");
    fill(0, 4);
    wire_call(fleet_wire(0), "delete", "{'table':'t','ids':[2,3]}");
    wire_expect(fleet_wire(writer), "update", "{'table':'t','ids':[2,1,3,2],'tags':[8,8,8,8]}",
                "{'missing':2}");
    wire_expect(fleet_wire(writer), "update", "{'table':'t','ids':[3],'tags':[8]}",
                "{'missing':1}");
    update(writer, "'ids':[0],'op':'add','values':[[5]]");
    for (unsigned sidecar = 0; sidecar < 2; sidecar++) {
        fleet_await(sidecar, "t", "0,1,2,3", "5,1,0,0", 2);
        wire_expect(fleet_wire(sidecar), "topk",
                    "{'table':'t','k':2,'queries':[1],'filter':{'all':8},"
                    "'candidates':{'ids':[0,1,2,3]}}",
                    "{'ids':{'data':[1,-1]}}");
    }
}
END_TEST

/* Each add is an eighth of a step, or less, so rounding to the nearest would lose them all. */
START_TEST(small_adds_to_narrow_rows_count_alike_on_every_sidecar)
{
    enum {
        IDS = 16,
        ADDS = 100
    };
    char ids[4 * IDS] = "0";
    char rows[16 * IDS] = "[0,32,255]";
    char steps[16 * IDS] = "[0,0.03,0]";
    for (int id = 1; id < IDS; id++) {
        sprintf(ids + strlen(ids), ",%d", id);
        sprintf(rows + strlen(rows), ",[0,32,255]");
        sprintf(steps + strlen(steps), ",[0,0.03,0]");
    }
    fleet_join(0, "t",
               wire_format("'dim':3,'rows':%d,'row_type':'%s'", IDS, _i ? "int8" : "bfloat16"));
    fleet_join(1, "t", "'host_rows':4");
    update(0, wire_format("'ids':[%s],'values':[%s]", ids, rows));
    for (unsigned add = 0; add < ADDS; add++)
        update(add % 2, wire_format("'op':'add','ids':[%s],'values':[%s]", ids, steps));
    fleet_await_figure(0, "t", "remote_applied", 1 + ADDS);
    const json_t *data[2];
    for (unsigned sidecar = 0; sidecar < 2; sidecar++)
        data[sidecar] = wire_find(wire_call(fleet_wire(sidecar), "lookup", fleet_lookup("t", ids)),
                                  "outputs.0.data");
    ck_assert(json_equal(data[0], data[1]));
    double mean = 0;
    for (size_t id = 0; id < IDS; id++) {
        ck_assert(json_number_value(json_array_get(data[0], 3 * id)) == 0);
        ck_assert(json_number_value(json_array_get(data[0], 3 * id + 2)) == 255);
        mean += json_number_value(json_array_get(data[0], 3 * id + 1)) / IDS;
    }
    ck_assert_double_eq_tol(mean, 35, 2); /* over three standard deviations */
}
END_TEST

#define APPEND(...)                                                                                \
    FLEET_SEND("XADD", fleet_journal_key("t", "intake"), FLEET_TEXT("*"), __VA_ARGS__)
#define IDS(...) FLEET_TEXT("ids"), FLEET_ARRAY(int64_t, __VA_ARGS__)
#define ROWS(...) FLEET_TEXT("rows"), FLEET_ARRAY(float, __VA_ARGS__)

START_TEST(entries_of_other_writers_are_stored_or_skipped)
{
    fleet_join(0, "t", "'dim':1,'rows':4");
    APPEND(IDS(1, 2, 1), ROWS(5, 6, 7), FLEET_TEXT("tags"), FLEET_ARRAY(uint64_t, 1, 2, 4));
    APPEND(IDS(1, 4), ROWS(9, 9));
    APPEND(IDS(-1), ROWS(9));
    APPEND(IDS(1, 2), ROWS(9));
    APPEND(IDS(1));
    APPEND(ROWS(9));
    APPEND(FLEET_TEXT("ids"), FLEET_TEXT("123"), ROWS(9));
    APPEND(IDS(1), ROWS(9), FLEET_TEXT("tags"), FLEET_TEXT("1"));
    APPEND(IDS(1), ROWS(9), FLEET_TEXT("deleted"), FLEET_ARRAY(int64_t, 1));
    APPEND(FLEET_TEXT("deleted"), FLEET_ARRAY(int64_t, 3), FLEET_TEXT("number"), FLEET_TEXT("x"));
    fleet_await(0, "t", "1,2,3", "7,6,0", 1);
    wire_await_stats(fleet_wire(0),
                     "{'tables':{'t':{'remote_applied':2,'remote_skipped':8,'remote_claimed':10,"
                     "'remote_pending':0,'remote_lag':0,'remote_lag_ms':0}}}");
    daemon_await_log(&fleet.sidecars[0], "id 4 is outside the table");
    fleet_join(1, "t", "");
    fleet_expect(1, "t", "1,2,3", "7,6,0", 1);
    wire_expect(fleet_wire(1), "topk", "{'table':'t','k':2,'queries':[1],'filter':{'any':5}}",
                "{'ids':{'data':[1,-1]}}");
}
END_TEST

START_TEST(damage_in_the_store_is_never_a_missing_row)
{
    fleet_join(0, "t", "'dim':1,'keys':'sparse','host_rows':4");
    fill(0, 3);
    FLEET_SEND("HSET", fleet_bucket_key("t", 1), FLEET_ARRAY(int64_t, 1), FLEET_TEXT("short"));
    refused("lookup", fleet_lookup("t", "0,1"), "unavailable", "value for id 1 is no row of 1 x");
    wire_refused(fleet_wire(1), "create", "{'table':'t','remote':true}", "unavailable", "id 1");
    update(0, "'ids':[1],'values':[[11]]");
    fleet_expect(0, "t", "0,1", "0,11", 0);
    FLEET_SEND("SET", fleet_bucket_key("t", 2), FLEET_TEXT("no hash"));
    refused("lookup", fleet_lookup("t", "2"), "unavailable", "WRONGTYPE");
    ck_assert_int_eq(fleet_figure(0, "t", "remote_failures"), 2);

    FLEET_SEND("HSET", "hotrow:{t}", FLEET_TEXT("dim"), FLEET_TEXT("0"));
    wire_refused(fleet_wire(1), "create", "{'table':'t','remote':true}", "unavailable",
                 "not the head of a table");
    FLEET_SEND("HSET", "hotrow:{t}", FLEET_TEXT("layout"), FLEET_TEXT("2"));
    wire_refused(fleet_wire(1), "create", "{'table':'t','remote':true}", "unavailable", "layout 2");

    cluster_ask(&fleet.store, 0, "FLUSHALL");
    refused("lookup", fleet_lookup("t", "2"), "unavailable", "the store no longer has it");
    refused("delete", "{'table':'t','ids':[1]}", "unavailable", "nothing was written");
    fleet_expect(0, "t", "1", "11", 0);

    wire_refused(fleet_wire(1), "create", "{'table':'t','remote':true,'dim':1,'keys':'sparse'}",
                 "unavailable", "a sidecar still holds");
    fleet_expect(0, "t", "1", "11", 0);
}
END_TEST

START_TEST(the_command_joins_and_shows_remote_tables)
{
    static struct command command;
    command = (struct command){.socket = fleet.sidecars[0].socket};
    fleet_join(1, "t", "'dim':1,'rows':7");
    command_run(&command, "create t --remote --host-rows 3", 0);
    command_run(&command, "lookup t 1,2", 0);
    command_run(&command, "tables --json", 0);
    command_expect_json(&command, "{'tables':{'t':{'rows':7,'remote':true,'host_rows':3}}}");
    command_run(&command, "stats --json", 0);
    command_expect_json(&command, "{'tables':{'t':{'remote_fetched':2,'remote_lag':0}}}");
    command_run(&command, "stats", 0);
    command_expect_words(&command, "remote table");
    command_run(&command, "create u --remote redis://127.0.0.1:1 --dim 1 --rows 1", 2);
    command_expect_error(&command, "the daemon's own --remote");
}
END_TEST

SUITE_WITH(remote, .skip_reason = cluster_skip_reason)
{
    tcase_add_unchecked_fixture(tests, start, fleet_stop);
    tcase_add_checked_fixture(tests, fleet_clear, fleet_clear);
    tcase_add_test(tests, create_makes_the_table_or_joins_it);
    tcase_add_test(tests, a_table_that_cannot_be_built_is_not_left_in_the_store);
    tcase_add_test(tests, files_and_words_are_for_what_is_whole);
    tcase_add_loop_test(tests, the_host_tier_stays_at_its_bound_and_keeps_what_is_used, 0, 2);
    tcase_add_test(tests, the_cache_of_a_bounded_table_is_no_larger_than_its_ids);
    tcase_add_test(tests, rows_that_are_only_ever_hits_stay_too);
    tcase_add_test(tests, a_scan_does_not_push_out_the_rows_that_are_held);
    tcase_add_test(tests, rows_that_keep_coming_all_get_in);
    tcase_add_test(tests, a_write_reaches_a_row_that_waits_to_be_admitted);
    tcase_add_loop_test(tests, a_row_may_be_evicted_while_its_lookup_waits, 0, 4);
    tcase_add_test(tests, absent_ids_are_remembered_until_they_are_written);
    tcase_add_test(tests, a_prefetch_takes_the_round_trip);
    tcase_add_test(tests, adds_from_everywhere_count_once_each);
    tcase_add_loop_test(tests, tags_alone_leave_missing_rows_missing, 0, 4);
    tcase_add_loop_test(tests, small_adds_to_narrow_rows_count_alike_on_every_sidecar, 0, 2);
    tcase_add_test(tests, entries_of_other_writers_are_stored_or_skipped);
    tcase_add_test(tests, damage_in_the_store_is_never_a_missing_row);
    tcase_add_test(tests, the_command_joins_and_shows_remote_tables);
}

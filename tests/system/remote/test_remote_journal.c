/* A remote table's journal at its limits: large and waiting entries, a wrong clock, a full store.
 * Each test has a server of its own. */
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "tests/support/redis/fleet.h"

#define APPEND(...)                                                                                \
    FLEET_SEND("XADD", fleet_journal_key("t", "intake"), FLEET_TEXT("*"), __VA_ARGS__)
#define ROW(id, value)                                                                             \
    FLEET_TEXT("ids"), FLEET_ARRAY(int64_t, id), FLEET_TEXT("rows"), FLEET_ARRAY(float, value)
/* As a sidecar's entry has it while that stores the rows. */
#define GRACE(ms) FLEET_TEXT("grace"), FLEET_TEXT(#ms)

static void start(void)
{
    fleet_start(&(struct cluster_options){0}, 2, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
}

static const char *writing(const char *op, int id, int value)
{
    return wire_format("{'table':'t','op':'%s','ids':[%d],'values':[[%d]]}", op, id, value);
}

#define ASK(...)                                                                                   \
    ask((const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))

static void ask(const char *const *words, size_t count)
{
    struct resp command = {0};
    resp_begin(&command, count);
    for (size_t i = 0; i < count; i++)
        resp_text(&command, words[i]);
    const struct redis_reply *reply = cluster_send(&fleet.store, 0, &command);
    ck_assert_msg(!redis_is(reply, REDIS_ERROR), "%s: %s", words[0], reply->bytes);
    resp_reset(&command, 0);
}

/* The server's limit on a reply stands for the client's own, or for a slow network. */
START_TEST(large_entries_are_claimed_and_followed_a_few_at_a_time)
{
    enum {
        SMALL = 40,
        LARGE = 14,
        IDS = 16,
    };
    static const float rows[IDS][16384];
    static const int64_t ids[IDS];
    for (unsigned sidecar = 0; sidecar < 2; sidecar++) {
        fleet_join(sidecar, "t", "'dim':16384,'rows':1");
        daemon_pause(&fleet.sidecars[sidecar], true);
    }
    ASK("CONFIG", "SET", "client-output-buffer-limit", "normal 10mb 0 0");
    for (int i = 0; i < SMALL; i++)
        APPEND(FLEET_TEXT("deleted"), FLEET_ARRAY(int64_t, 0));
    for (int i = 0; i < LARGE; i++)
        APPEND(FLEET_TEXT("ids"), {ids, sizeof ids}, FLEET_TEXT("rows"), {rows, sizeof rows});
    for (unsigned sidecar = 0; sidecar < 2; sidecar++) {
        daemon_pause(&fleet.sidecars[sidecar], false);
        fleet_await_figure(sidecar, "t", "remote_applied", SMALL + LARGE);
    }
    daemon_await_log(&fleet.sidecars[1], "cannot read the stream");
}
END_TEST

/* A stored entry that waits has its id as a field of the state. */
static long long count_marks(void)
{
    const struct redis_reply *fields = FLEET_SEND("HKEYS", fleet_journal_key("t", "state"), {0});
    long long marks = 0;
    for (size_t i = 0; i < fields->length; i++)
        marks += strspn(fields->items[i].bytes, "0123456789-") == fields->items[i].length;
    return marks;
}

static void await_marks(long long marks)
{
    for (unsigned polls = 0; count_marks() < marks;)
        fleet_pause(&polls, "a stored entry");
}

static void remove_entry(const char *id)
{
    ck_assert_int_eq(FLEET_SEND("XDEL", fleet_journal_key("t", "intake"), FLEET_TEXT(id))->integer,
                     1);
}

START_TEST(what_waits_behind_a_slow_writer_is_stored_once)
{
    fleet_join(0, "t", "'dim':1,'rows':4");
    char *slow = strdup(APPEND(ROW(1, 1), GRACE(600000))->bytes);
    for (int id = 2; id < 4; id++) {
        APPEND(ROW(id, 5));
        await_marks(id - 1);
    }
    wire_await_stats(fleet_wire(0), "{'tables':{'t':{'remote_claimed':2,'remote_pending':3}}}");
    remove_entry(slow);
    fleet_await(0, "t", "1,2,3", "0,5,5", 0);

    /* Their witnesses have waited with them. */
    FLEET_SEND("DEL", fleet_bucket_key("t", 3), {0});
    wire_refused(fleet_wire(1), "create", "{'table':'t','remote':true}", "unavailable", "has lost");
    free(slow);
}
END_TEST

/* A sidecar resyncs when the store may have lost rows, so a join stands for that. */
START_TEST(rows_of_a_waiting_entry_are_stored_again_after_a_loss_and_not_kept_early)
{
    fleet_join(0, "t", "'dim':1,'rows':4,'host_rows':4");
    char *slow = strdup(APPEND(ROW(1, 1), GRACE(600000))->bytes);
    APPEND(ROW(2, 5));
    APPEND(ROW(3, 6));
    await_marks(2);
    for (int round = 0; round < 2; round++)
        fleet_expect(0, "t", "2", "5", 0);
    ck_assert_int_eq(fleet_figure(0, "t", "remote_fetched"), 2);
    FLEET_SEND("DEL", fleet_bucket_key("t", 3), {0});
    fleet_join(1, "t", "");
    remove_entry(slow);
    fleet_await_figure(0, "t", "remote_applied", 2);
    fleet_expect(0, "t", "2,3", "5,6", 0);
    free(slow);
}
END_TEST

START_TEST(a_write_is_refused_if_it_or_the_intake_is_too_large)
{
    enum {
        MOST = 1024
    };
    char ids[5 * MOST] = "0";
    for (int id = 1; id < MOST; id++)
        sprintf(ids + strlen(ids), ",%d", id);
    fleet_join(0, "t", "'dim':16384,'keys':'sparse'");
    char *tagging;
    ck_assert_int_gt(asprintf(&tagging, "{'table':'t','ids':[%s],'tags':[%s]}", ids, ids), 0);
    wire_refused(fleet_wire(0), "update", tagging, "too_large", "may hold 67108864");
    free(tagging);
    const char *fill =
        wire_format("for i = 1, %d do redis.call('XADD', KEYS[1], '*', 'grace', 600000) end", MOST);
    ASK("EVAL", fill, "1", fleet_journal_key("t", "intake"));
    wire_refused(fleet_wire(0), "delete", "{'table':'t','ids':[1]}", "unavailable",
                 "nothing was written: too many earlier writes");
}
END_TEST

enum {
    WIDE_IDS = 256, /* of 64 KiB each */
    WIDE_BYTES = 16 << 20,
    MOST_STREAM_BYTES = 256 << 20,
};

static long long stream_bytes(const char *part)
{
    return cluster_ask(&fleet.store, 0, "MEMORY USAGE %s SAMPLES 0", fleet_journal_key("t", part))
        ->integer;
}

/* A request that is small, but whose entry holds all those rows. */
static const char *tagging_wide_rows(void)
{
    char ids[4 * WIDE_IDS] = "0";
    for (int id = 1; id < WIDE_IDS; id++)
        sprintf(ids + strlen(ids), ",%d", id);
    return wire_format("{'table':'t','ids':[%s],'tags':[%s]}", ids, ids);
}

/* Stands for earlier writes. Returns the last one's id. */
static const char *add_ballast(const char *part, int entries)
{
    void *ballast = calloc(1, WIDE_BYTES);
    static char last[32];
    for (int entry = 0; entry < entries; entry++)
        snprintf(last, sizeof last, "%s",
                 FLEET_SEND("XADD", fleet_journal_key("t", part), FLEET_TEXT("*"), GRACE(600000),
                            FLEET_TEXT("more"), {ballast, WIDE_BYTES - 4096})
                     ->bytes);
    free(ballast);
    return last;
}

static void expect_bounded_intake(void)
{
    wire_call(fleet_wire(0), "drop", "{'table':'t'}");
    FLEET_SEND("XTRIM", fleet_journal_key("t", "log"), FLEET_TEXT("MAXLEN"), FLEET_TEXT("0"));
    add_ballast("intake", MOST_STREAM_BYTES / WIDE_BYTES);
    fleet_join(0, "t", "'host_rows':1");
    wire_refused(fleet_wire(0), "update", tagging_wide_rows(), "unavailable",
                 "nothing was written: too many earlier writes");
}

/* Past 512 MB, a stream's slot could not move. */
START_TEST(the_streams_are_bounded_in_bytes)
{
    fleet_join(0, "t", "'dim':16384,'rows':256,'host_rows':1");
    wire_call(fleet_wire(0), "delete", "{'table':'t','ids':[0]}");
    wire_call(fleet_wire(0), "drop", "{'table':'t'}");
    const char *last = add_ballast("log", MOST_STREAM_BYTES / WIDE_BYTES);
    FLEET_SEND("HSET", fleet_journal_key("t", "state"), FLEET_TEXT("last"), FLEET_TEXT(last));
    fleet_join(0, "t", "'host_rows':1");
    wire_call(fleet_wire(0), "update", tagging_wide_rows());
    ck_assert_int_le(stream_bytes("log"), MOST_STREAM_BYTES);
    ck_assert_int_gt(stream_bytes("log"), MOST_STREAM_BYTES / 2);

    expect_bounded_intake();
}
END_TEST

START_TEST(the_streams_are_bounded_where_they_may_not_be_measured)
{
    ASK("ACL", "SETUSER", "default", "-memory");
    fleet_join(0, "t", "'dim':16384,'rows':256,'host_rows':1");
    for (int write = 0; write <= MOST_STREAM_BYTES / WIDE_BYTES; write++)
        wire_call(fleet_wire(0), "update", tagging_wide_rows());
    const long long kept =
        cluster_ask(&fleet.store, 0, "XLEN %s", fleet_journal_key("t", "log"))->integer;
    ck_assert_int_le(kept * WIDE_BYTES, MOST_STREAM_BYTES);
    ck_assert_int_gt(kept * WIDE_BYTES, MOST_STREAM_BYTES / 2);

    expect_bounded_intake();
}
END_TEST

static uint64_t lease_end_ms(void)
{
    uint64_t end;
    ck_assert(redis_number(FLEET_SEND("HGET", fleet_journal_key("t", "state"), FLEET_TEXT("lease")),
                           &end));
    return end;
}

/* A claim leaves it alone for a while, and an add waits until it has been applied. */
START_TEST(a_large_backlog_is_not_searched_over_and_over)
{
    const size_t bytes = 65 << 20;
    void *ballast = calloc(1, bytes);
    fleet_join(0, "t", "'dim':1,'rows':4");
    char *large =
        strdup(APPEND(ROW(1, 1), GRACE(600000), FLEET_TEXT("more"), {ballast, bytes})->bytes);
    for (unsigned polls = 0; lease_end_ms() < strtoull(large, NULL, 10);)
        fleet_pause(&polls, "a claim");
    ck_assert_uint_gt(lease_end_ms(), strtoull(large, NULL, 10) + 2000);
    struct wire adder = wire_open(&fleet.sidecars[0]);
    wire_send(&adder, "update", writing("add", 2, 7));
    fleet_await_figure(0, "t", "remote_retries", 1);
    remove_entry(large);
    wire_call(fleet_wire(0), "update", writing("set", 2, 1));
    wire_result(&adder, adder.msgid);
    fleet_expect(0, "t", "2", "8", 0);
    wire_close(&adder);
    free(large);
    free(ballast);
}
END_TEST

/* Entry ids then stay in one millisecond, and only their sequence numbers rise. */
START_TEST(writes_go_on_after_the_stores_clock_is_set_back)
{
    fleet_join(0, "t", "'dim':1,'rows':4");
    const long long ahead_ms = (time(NULL) + 3600) * 1000LL;
    FLEET_SEND("XSETID", fleet_journal_key("t", "intake"),
               FLEET_TEXT(wire_format("%lld-%d", ahead_ms, (1 << 20) - 2)));
    FLEET_SEND("HSET", fleet_journal_key("t", "state"), FLEET_TEXT("lease"),
               FLEET_TEXT(wire_format("%lld", ahead_ms)));
    for (int value = 1; value <= 3; value++)
        wire_call(fleet_wire(0), "update", writing("set", 1, value));
    fleet_join(1, "t", "");
    fleet_expect(1, "t", "1", "3", 0);
    APPEND(ROW(2, 4), GRACE(250));
    fleet_await(1, "t", "2", "4", 0);
}
END_TEST

START_TEST(a_full_store_is_joined_and_read_but_not_written)
{
    fleet_join(0, "t", "'dim':1,'rows':4");
    wire_call(fleet_wire(0), "update", writing("set", 1, 1));
    ASK("CONFIG", "SET", "maxmemory", "1");
    fleet_join(1, "t", "'host_rows':2");
    wire_refused(fleet_wire(1), "update", writing("add", 1, 1), "unavailable",
                 "nothing was written");
    fleet_expect(1, "t", "1", "1", 0);
    ASK("CONFIG", "SET", "maxmemory", "0");
    wire_call(fleet_wire(1), "update", writing("add", 1, 1));
    fleet_await(0, "t", "1", "2", 0);
}
END_TEST

START_TEST(a_write_that_the_store_denies_says_that_nothing_was_written)
{
    fleet_join(0, "t", "'dim':1,'rows':4");
    ASK("ACL", "SETUSER", "default", "-hmget");
    wire_refused(fleet_wire(0), "update", writing("add", 1, 1), "unavailable",
                 "nothing was written");
    ck_assert_int_eq(fleet_figure(0, "t", "remote_failures"), 1);
}
END_TEST

SUITE_WITH(remote_journal, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, start, fleet_stop);
    tcase_add_test(tests, large_entries_are_claimed_and_followed_a_few_at_a_time);
    tcase_add_test(tests, what_waits_behind_a_slow_writer_is_stored_once);
    tcase_add_test(tests, rows_of_a_waiting_entry_are_stored_again_after_a_loss_and_not_kept_early);
    tcase_add_test(tests, a_write_is_refused_if_it_or_the_intake_is_too_large);
    if (!suite_is_small()) {
        tcase_add_test(tests, the_streams_are_bounded_in_bytes);
        tcase_add_test(tests, the_streams_are_bounded_where_they_may_not_be_measured);
        tcase_add_test(tests, a_large_backlog_is_not_searched_over_and_over);
    }
    tcase_add_test(tests, writes_go_on_after_the_stores_clock_is_set_back);
    tcase_add_test(tests, a_full_store_is_joined_and_read_but_not_written);
    tcase_add_test(tests, a_write_that_the_store_denies_says_that_nothing_was_written);
}

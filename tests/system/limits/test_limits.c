/* Each limit as an operator sets it, and the memory that all connections share. */
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/daemon/strain.h"
#include "tests/support/files.h"

static const char one_prefetch[] = "{'features':[{'table':'wide','ids':[0]}]}";

static void expect_farewell(struct wire *wire, const char *code, const char *words)
{
    wire_error(wire, 0, code, words);
    ck_assert_ptr_null(wire_receive(wire));
    wire_close(wire);
}

/* A tensor of ids, which lasts until the next. */
static const char *zeros_in_buffer(struct wire *wire, int count)
{
    static char tensor[96];
    const json_t *grant = wire_call(wire, "alloc", wire_format("{'bytes':%d}", 4 * count));
    snprintf(tensor, sizeof tensor, "{'dtype':'int32','shape':[%d],'buffer':%lld}", count,
             wire_integer(grant, "buffer"));
    return tensor;
}

START_TEST(each_is_reported_and_holds_at_its_edge)
{
    static const float wider[1025];
    files_setup();
    files_write_table("wider.npy", 1, 1025, wider);
    strain_start(DAEMON_FLAGS("--max-reply-bytes", "9K", "--max-ids", "3", "--max-dim", "1024",
                              "--max-k", "5", "--max-tables", "2", "--max-tickets", "1",
                              "--max-buffers", "1", "--max-message-bytes", "2K", "--max-nesting",
                              "6", "--max-connections", "2", "--data-root", files_folder()));
    wire_expect(&polite, "hello", "{}",
                "{'limits':{'reply_bytes':9216,'ids':3,'dim':1024,'k':5,'tables':2,'tickets':1,"
                "'buffers':1,'message_bytes':2048,'nesting':6,'connections':2}}");
    strain_send_lookup(&polite, 2);
    strain_expect_rows(&polite, 2);
    strain_send_lookup(&polite, 3);
    wire_error(&polite, polite.msgid, "too_large", "9216");
    wire_refused(&polite, "create", "{'table':'u','dim':1025,'rows':1}", "too_large", "1024");
    wire_refused(&polite, "load", "{'table':'u','path':'wider.npy'}", "too_large", "1024");
    wire_call(&polite, "create", "{'table':'u','dim':1,'rows':9}");
    wire_refused(&polite, "create", "{'table':'v','dim':1,'rows':1}", "too_large", "2");
    wire_call(&polite, "delete", "{'table':'u','ids':[1,2,3]}");
    wire_refused(&polite, "delete", "{'table':'u','ids':[1,2,3,4]}", "too_large", "3");
    wire_refused(&polite, "lookup", "{'features':[{'table':'u','ids':[1,2,3,4]}]}", "too_large",
                 "3");
    wire_call(&polite, "select", "{'scores':[1],'k':5}");
    wire_refused(&polite, "select", "{'scores':[1],'k':6}", "too_large", "5");
    wire_call(&polite, "prefetch", one_prefetch);
    wire_refused(&polite, "prefetch", one_prefetch, "busy", "1 tickets");
    wire_call(&polite, "alloc", "{'bytes':1}");
    wire_refused(&polite, "alloc", "{'bytes':1}", "busy", "1 buffers");

    wire_await_stats(&polite, "{'connections':1}");
    struct wire second = wire_open(&strained);
    struct wire third = wire_open(&strained);
    expect_farewell(&third, "busy", "2 connections");
    struct pack pack = strain_pack_select(2048);
    wire_send_pack(&second, &pack);
    expect_farewell(&second, "too_large", "2048");
    wire_send(&polite, "hello", "{'a':[[[[]]]]}");
    wire_error(&polite, polite.msgid, "too_large", "6 deep");
    files_teardown();
}
END_TEST

/* By default too: this one would hold up every other lookup while it summed 64 GiB. */
START_TEST(the_work_of_a_lookup_is_limited)
{
    static const char three[] =
        "{'features':[{'table':'wide','ids':[0,0]},{'table':'wide','ids':[0]}]}";
    strain_start(DAEMON_FLAGS("--max-lookup-values", "2048"));
    wire_expect(&polite, "hello", "{}", "{'limits':{'lookup_values':2048}}");
    wire_call(&polite, "prefetch", "{'features':[{'table':'wide','ids':[0,0]}]}");
    wire_refused(&polite, "lookup", three, "too_large", "3072 values, but the limit is 2048");
    wire_refused(&polite, "prefetch", three, "too_large", "--max-lookup-values");
    strain_stop();

    strain_start(NULL);
    wire_refused(
        &polite, "lookup",
        wire_format("{'features':[{'table':'wide','pool':'sum','lengths':[16777216],'ids':%s}]}",
                    zeros_in_buffer(&polite, 1 << 24)),
        "too_large", "the limit is 4294967296");
}
END_TEST

/* Each reply has 4 MiB. */
START_TEST(words_that_a_client_does_not_read_hold_up_its_next_requests)
{
    static char rows[1100];
    files_setup();
    snprintf(rows, sizeof rows, "w%01023d 0.5 1\n", 0);
    strain_start(
        DAEMON_FLAGS("--table", wire_format("w=%s", files_write("w.txt", rows, strlen(rows)))));
    struct wire deaf = wire_open(&strained);
    const char *ids = zeros_in_buffer(&deaf, 4096);
    struct pack pack = {0};
    for (int i = 0; i < 40; i++) {
        pack_request(&pack, 0, "labels");
        wire_json_pack(&pack, wire_format("{'table':'w','ids':%s}", ids));
    }
    wire_send_pack(&deaf, &pack);
    ck_assert_int_eq(poll(&(struct pollfd){.fd = deaf.socket, .events = POLLIN}, 1, 60000), 1);
    /* Connections take turns, so all that had started are done after these. */
    for (int i = 0; i < 40; i++)
        wire_call(&polite, "labels", "{'table':'w','ids':[1]}");
    ck_assert_int_le(wire_integer(wire_call(&polite, "stats", "{}"), "methods.labels.count"),
                     40 + 17);
    wire_close(&deaf);
    files_teardown();
}
END_TEST

/* One read brings them all in. Served in one go, they would all count before the other's. */
START_TEST(a_flood_of_stats_takes_turns_with_other_clients)
{
    enum {
        FLOOD = 3000
    };
    strain_start(DAEMON_FLAGS("--io-threads", "1"));
    struct wire flooder = wire_open(&strained);
    wire_call(&flooder, "hello", "{}");
    struct pack pack = {0};
    for (int i = 0; i < FLOOD; i++)
        wire_json_pack(&pack, "[2,'tables',[]]");
    daemon_pause(&strained, true);
    wire_send_pack(&flooder, &pack);
    wire_send(&polite, "stats", "{}");
    daemon_pause(&strained, false);
    ck_assert_int_lt(wire_integer(wire_result(&polite, polite.msgid), "methods.tables.count"), 10);
    wire_await_stats(&polite, wire_format("{'methods':{'tables':{'count':%d}}}", FLOOD));
    wire_close(&flooder);
}
END_TEST

START_TEST(sizes_past_63_bits_are_quoted_as_they_came)
{
    static const char create[] = "\x94\x00\x00\xa6"
                                 "create\x91\x83\xa5table\xa1u\xa3"
                                 "dim\x01\xa4rows\xcf\xff\xff\xff\xff\xff\xff\xff\xff";
    strain_start(NULL);
    wire_send_bytes(&polite, create, sizeof create - 1);
    wire_error(&polite, 0, "too_large", "rows is 18446744073709551615");
}
END_TEST

START_TEST(a_half_sent_message_and_a_ticket_time_out_but_an_idle_client_does_not)
{
    strain_start(DAEMON_FLAGS("--message-timeout-ms", "500", "--ticket-timeout-ms", "50"));
    struct wire slow = wire_open(&strained);
    struct pack pack = strain_pack_select(4096);
    wire_call(&polite, "prefetch", one_prefetch);
    /* A byte now and then does not help it. */
    uint64_t sent = strain_offer(&slow, &pack, 0, 8);
    while (poll(&(struct pollfd){.fd = slow.socket, .events = POLLIN}, 1, 50) == 0)
        sent = strain_offer(&slow, &pack, sent, sent + 1);
    ck_assert_uint_lt(sent, 1000);
    pack_free(&pack);
    expect_farewell(&slow, "bad_request", "--message-timeout-ms");
    wire_await_stats(&polite, "{'tickets':0,'connections':1}");
}
END_TEST

/* Each is larger than the whole pool, and all are half sent at the same time. */
START_TEST(large_requests_take_turns_in_a_small_pool)
{
    enum {
        CLIENTS = 10
    };
    strain_start(DAEMON_FLAGS("--connection-memory", "2M", "--stall-timeout-ms", "60000"));
    struct pack pack = strain_pack_select(3 * MIB);
    struct wire clients[CLIENTS];
    uint64_t sent[CLIENTS] = {0};
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = wire_open(&strained);
    for (int done = 0; done < CLIENTS; usleep(100)) {
        for (int i = done = 0; i < CLIENTS; i++) {
            sent[i] = strain_offer(&clients[i], &pack, sent[i], sent[i] + 100000);
            done += sent[i] == pack.bytes;
        }
    }
    pack_free(&pack);
    for (int i = 0; i < CLIENTS; i++) {
        wire_result(&clients[i], 0);
        for (int j = 0; j < 3; j++)
            strain_send_lookup(&clients[i], 1024);
        for (int j = 0; j < 3; j++)
            strain_expect_rows(&clients[i], 1024);
    }
    wire_await_stats(&polite, "{'memory':{'connection_bytes':0}}");
    for (int i = 0; i < CLIENTS; i++)
        wire_close(&clients[i]);
}
END_TEST

/* It stalls in a message in the first loop, and in a reply in the second. */
START_TEST(a_stalled_client_is_closed_only_once_another_waits)
{
    strain_start(DAEMON_FLAGS("--connection-memory", "1M", "--stall-timeout-ms", "500"));
    struct wire stalled = wire_open(&strained);
    struct pack pack = strain_pack_select(16 * MIB);
    for (uint64_t sent = 0; _i == 0 && sent < 8 * MIB;)
        sent = strain_offer(&stalled, &pack, sent, 8 * MIB);
    pack_free(&pack);
    if (_i == 1)
        strain_send_lookup(&stalled, 4096);
    usleep(800000);
    strain_send_lookup(&polite, 1);
    strain_expect_rows(&polite, 1);
    wire_expect(&polite, "stats", "{}", "{'connections':2}");
    strain_send_lookup(&polite, 512);
    strain_expect_rows(&polite, 512);
    daemon_await_log(&strained, "the client has stalled");
    if (_i == 0)
        wire_error(&stalled, 0, "busy", "--stall-timeout-ms");
    wire_close(&stalled);
}
END_TEST

START_TEST(without_descriptors_a_request_fails_and_later_succeeds)
{
    files_setup();
    files_write_table("t.npy", 1, 1, (float[]){1});
    strain_start(DAEMON_FLAGS("--data-root", files_folder()));
    wire_call(&polite, "alloc", "{'bytes':1}");
    struct rlimit usual;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &usual), 0);
    const struct rlimit none = {3, usual.rlim_max};
    ck_assert_int_eq(prlimit(strained.pid, RLIMIT_NOFILE, &none, NULL), 0);
    wire_refused(&polite, "alloc", "{'bytes':1}", "busy", "open files");
    wire_refused(&polite, "load", "{'table':'t','path':'t.npy'}", "busy", "open files");
    strain_send_lookup(&polite, 1);
    strain_expect_rows(&polite, 1);
    ck_assert_int_eq(prlimit(strained.pid, RLIMIT_NOFILE, &usual, NULL), 0);
    wire_call(&polite, "alloc", "{'bytes':1}");
    wire_call(&polite, "load", "{'table':'t','path':'t.npy'}");
    files_teardown();
}
END_TEST

SUITE(limits)
{
    tcase_add_checked_fixture(tests, NULL, strain_stop);
    tcase_add_test(tests, each_is_reported_and_holds_at_its_edge);
    tcase_add_test(tests, the_work_of_a_lookup_is_limited);
    tcase_add_test(tests, words_that_a_client_does_not_read_hold_up_its_next_requests);
    tcase_add_test(tests, a_flood_of_stats_takes_turns_with_other_clients);
    tcase_add_test(tests, sizes_past_63_bits_are_quoted_as_they_came);
    tcase_add_test(tests, a_half_sent_message_and_a_ticket_time_out_but_an_idle_client_does_not);
    tcase_add_test(tests, large_requests_take_turns_in_a_small_pool);
    tcase_add_loop_test(tests, a_stalled_client_is_closed_only_once_another_waits, 0, 2);
    tcase_add_test(tests, without_descriptors_a_request_fails_and_later_succeeds);
}

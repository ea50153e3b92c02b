/* Connections under strain: deep pipelines, large messages, and clients that stall or leave. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/limits.h"
#include "tests/support/daemon/served.h"

/* A request of some 70 bytes for a reply of 4 MiB. */
static const char large_lookup[] =
    "{'features':[{'table':'wide','ids':[0],'tile':true}],'batch':1024}";
static const char wide_table[] = "{'table':'wide','dim':1024,'rows':1}";

static long long count_lookups(void)
{
    return wire_integer(wire_call(&served, "stats", "{}"), "methods.lookup.count");
}

static struct tensor receive_output(struct wire *wire, uint64_t *msgid)
{
    msgpack_object reply;
    ck_assert(wire_receive_raw(wire, &reply));
    *msgid = reply.via.array.ptr[1].via.u64;
    const msgpack_object *outputs = unpack_find(&reply.via.array.ptr[3], "outputs");
    ck_assert_ptr_nonnull(outputs);
    struct tensor tensor;
    struct status status;
    ASSERT_OK(unpack_tensor(outputs->via.array.ptr, 0, NULL, &tensor, &status), &status);
    return tensor;
}

START_TEST(a_deep_pipeline_is_answered_after_the_client_half_closes)
{
    enum {
        REQUESTS = 10000
    };
    static bool answered[REQUESTS];
    struct pack pack = {0};
    for (uint32_t i = 0; i < REQUESTS; i++) {
        pack_request(&pack, i, "lookup");
        wire_json_pack(&pack, wire_format("{'features':[{'table':'t','ids':[%u]}]}", i % 8));
    }
    wire_send_pack(&served, &pack);
    shutdown(served.socket, SHUT_WR);
    for (int i = 0; i < REQUESTS; i++) {
        uint64_t msgid;
        const struct tensor row = receive_output(&served, &msgid);
        ck_assert(msgid < REQUESTS && !answered[msgid]);
        ck_assert(tensor_real(&row, 1) == (double)(msgid % 8 * 10));
        answered[msgid] = true;
    }
    ck_assert_ptr_null(wire_receive(&served));
}
END_TEST

START_TEST(large_tensors_go_in_and_come_back_whole)
{
    enum {
        ROWS = 20000,
        DIM = 100,
        LOOKUPS = 3
    };
    static int64_t ids[ROWS];
    const size_t bytes = sizeof(float) * ROWS * DIM;
    float *values = malloc(bytes);
    for (int i = 0; i < ROWS * DIM; i++) {
        ids[i / DIM] = ROWS - 1 - i / DIM;
        values[i] = (float)i;
    }
    const struct tensor id_tensor = {DTYPE_INT64, MEMORY_HOST, 1, {ROWS}, .data = ids};
    wire_call(&served, "create", wire_format("{'table':'u','dim':%d,'rows':%d}", DIM, ROWS));
    struct pack pack = {0};
    for (uint32_t i = 0; i <= LOOKUPS; i++) {
        pack_request(&pack, i, i == 0 ? "update" : "lookup");
        pack_map(&pack, i == 0 ? 3 : 1);
        pack_text(&pack, i == 0 ? "values" : "features");
        if (i == 0) {
            pack_tensor(&pack, &(struct tensor){
                                   DTYPE_FLOAT32, MEMORY_HOST, 2, {ROWS, DIM}, .data = values});
        } else {
            pack_array(&pack, 1);
            pack_map(&pack, 2);
        }
        pack_text_entry(&pack, "table", "u");
        pack_text(&pack, "ids");
        pack_tensor(&pack, &id_tensor);
    }
    wire_send_pack(&served, &pack);
    wire_result(&served, 0);
    for (int i = 0; i < LOOKUPS; i++) {
        uint64_t msgid;
        const struct tensor rows = receive_output(&served, &msgid);
        ck_assert_uint_eq(tensor_bytes(&rows), bytes);
        ck_assert_int_eq(memcmp(rows.data, (const char *)values, bytes), 0);
    }
    free(values);
}
END_TEST

START_TEST(replies_do_not_pile_up_for_a_client_that_does_not_read)
{
    enum {
        REQUESTS = 60,
        MOST_AHEAD = 18
    };
    wire_call(&served, "create", wide_table);
    const long long before = count_lookups();
    struct wire stalled = wire_open(&daemon_shared);
    for (int i = 0; i < REQUESTS; i++)
        wire_send(&stalled, "lookup", large_lookup);
    while (count_lookups() < before + 8)
        usleep(2000);
    /* Its socket fills, and stays full. */
    static const char hello[] = "\x93\x02\xa5hello\x90";
    struct pollfd writable = {.fd = stalled.socket, .events = POLLOUT};
    for (size_t sent = 0; poll(&writable, 1, 300) == 1; sent += sizeof hello - 1) {
        wire_send_bytes(&stalled, hello, sizeof hello - 1);
        if (sent > 8 << 20)
            ck_abort_msg("the daemon reads on without limit");
    }
    for (int i = 0; i < REQUESTS; i++) {
        ck_assert_int_le(count_lookups(), before + i + MOST_AHEAD);
        uint64_t msgid;
        const struct tensor rows = receive_output(&stalled, &msgid);
        ck_assert_uint_eq(tensor_bytes(&rows), 4 << 20);
    }
    wire_close(&stalled);
}
END_TEST

START_TEST(writes_of_a_client_that_left_without_reading_are_carried_out)
{
    wire_call(&served, "create", wide_table);
    struct wire gone = wire_open(&daemon_shared);
    for (int i = 0; i < 30; i++)
        wire_send(&gone, "lookup", large_lookup);
    wire_send_json(&gone, "[2,'create',[{'table':'u','dim':1,'rows':1}]]");
    ck_assert_int_eq(poll(&(struct pollfd){.fd = gone.socket, .events = POLLIN}, 1, 60000), 1);
    wire_close(&gone);
    wire_await_stats(&served, "{'connections':1,'tables':{'u':{}}}");
}
END_TEST

START_TEST(a_client_past_the_connection_limit_is_told_busy)
{
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    const int others = (int)limits_default().connections - 1;
    int *sockets = calloc((size_t)others, sizeof *sockets);
    wire_await_stats(&served, "{'connections':1}");
    for (int i = 0; i < others; i++) {
        sockets[i] = daemon_connect(&daemon_shared);
        ck_assert_msg(sockets[i] >= 0, "connection %d: %s", i, strerror(errno));
    }
    struct wire extra = wire_open(&daemon_shared);
    wire_error(&extra, 0, "busy", "1024 connections");
    ck_assert_ptr_null(wire_receive(&extra));
    wire_close(&extra);
    wire_expect(&served, "stats", "{}", "{'connections':1024}");
    for (int i = 0; i < others; i++)
        close(sockets[i]);
    free(sockets);
    wire_await_stats(&served, "{'connections':1}");
}
END_TEST

/* It would take minutes. The client may shut down its sending side some time before it goes. */
START_TEST(the_search_of_a_client_that_left_is_given_up)
{
    int64_t *zeros = calloc(200000, sizeof *zeros);
    const long long errors = wire_integer(wire_call(&served, "stats", "{}"), "methods.topk.errors");
    struct wire other = wire_open(&daemon_shared);
    struct pack pack = {0};
    wire_call(&other, "create", "{'table':'large','dim':16,'rows':500000}");
    pack_request(&pack, 1, "topk");
    pack_map(&pack, 3);
    pack_text_entry(&pack, "table", "large");
    pack_unsigned_entry(&pack, "k", 1);
    pack_text(&pack, "query_ids");
    pack_tensor(&pack, &(struct tensor){DTYPE_INT64, MEMORY_HOST, 1, {200000}, .data = zeros});
    wire_send_pack(&other, &pack);
    free(zeros);
    if (_i == 1) {
        shutdown(other.socket, SHUT_WR);
        usleep(250000);
        wire_expect(&served, "stats", "{}", "{'connections':2}");
    }
    wire_close(&other);
    wire_await_stats(&served, wire_format("{'methods':{'topk':{'errors':%lld}}}", errors + 1));
}
END_TEST

/* Enough connections for every I/O thread. Each adds 1 to a row, and all must see the sum. */
START_TEST(many_connections_share_the_tables_and_the_counts)
{
    enum {
        CLIENTS = 12,
        ROUNDS = 20,
    };
    struct wire clients[CLIENTS];
    const long long lookups = count_lookups();
    wire_call(&served, "create", "{'table':'sum','dim':1,'rows':1}");
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = wire_open(&daemon_shared);
    for (int round = 1; round <= ROUNDS; round++) {
        for (int i = 0; i < CLIENTS; i++) {
            wire_send(&clients[i], "alloc", "{'bytes':65536}");
            wire_send(&clients[i], "update", "{'table':'sum','ids':[0],'values':[[1]],'op':'add'}");
        }
        for (int i = 0; i < CLIENTS; i++) {
            wire_result(&clients[i], clients[i].msgid - 1);
            wire_result(&clients[i], clients[i].msgid);
        }
        for (int i = 0; i < CLIENTS; i++)
            wire_send(&clients[i], "lookup", "{'features':[{'table':'sum','ids':[0]}]}");
        for (int i = 0; i < CLIENTS; i++)
            wire_match(wire_result(&clients[i], clients[i].msgid),
                       wire_format("{'outputs':[{'data':[%d]}]}", round * CLIENTS));
    }
    const int each = CLIENTS * ROUNDS;
    wire_expect(&served, "stats", "{}",
                wire_format("{'buffers':%d,'memory':{'host_buffer_bytes':%d},'methods':{'lookup':"
                            "{'count':%lld}},'tables':{'sum':{'requests':%d}}}",
                            each, each * 65536, lookups + each, 2 * each));
    for (int i = 0; i < CLIENTS; i++)
        wire_close(&clients[i]);
    wire_await_stats(&served, "{'buffers':0}");
}
END_TEST

SUITE(wire_flow)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, a_deep_pipeline_is_answered_after_the_client_half_closes);
    tcase_add_test(tests, large_tensors_go_in_and_come_back_whole);
    tcase_add_test(tests, replies_do_not_pile_up_for_a_client_that_does_not_read);
    tcase_add_test(tests, writes_of_a_client_that_left_without_reading_are_carried_out);
    tcase_add_loop_test(tests, the_search_of_a_client_that_left_is_given_up, 0, 2);
    tcase_add_test(tests, many_connections_share_the_tables_and_the_counts);
    tcase_add_test(tests, a_client_past_the_connection_limit_is_told_busy);
}

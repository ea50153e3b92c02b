/* libhotrow against a peer that is slow, out of order, broken or gone. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "common/base/clock.h"
#include "tests/support/cli/mock.h"
#include "tests/support/daemon/client.h"
#include "tests/support/files.h"

enum {
    SHORT_MS = 20,
    LARGE_IDS = 1 << 17, /* several times what a socket holds */
    ECHOES = 24,
};

static int64_t large_ids[LARGE_IDS];
static uint64_t call_in_flight;

static uint64_t send_hello(void)
{
    uint64_t call;
    CLIENT_OK(hotrow_send_hello(test_client, &call));
    return call;
}

static enum hotrow_code send_large(uint64_t *call)
{
    const struct hotrow_feature feature = {.ids =
                                               hotrow_vector(HOTROW_INT64, large_ids, LARGE_IDS)};
    return hotrow_send_lookup(test_client,
                              CLIENT_ARGS(lookup, .features = &feature, .feature_count = 1), call);
}

static enum hotrow_code wait_for(uint64_t call)
{
    return hotrow_wait(test_client, call, HOTROW_FOREVER, client_next_reply());
}

static enum hotrow_code reconnect(const struct hotrow_options *options)
{
    client_close();
    return hotrow_connect(options, &test_client);
}

START_TEST(replies_come_in_any_order)
{
    uint64_t calls[100];
    for (unsigned i = 0; i < 100; i++) {
        calls[i] = send_hello();
        ck_assert_uint_eq(mock_expect(&test_peer, "hello", "{}"), calls[i]);
    }
    wire_send_json(&test_peer.wire, "[2,'news',[{}]]");
    for (unsigned i = 100; i-- > 0;)
        mock_reply(&test_peer, calls[i], wire_format("{'protocol':%u}", i));
    CLIENT_OK(wait_for(calls[0]));
    ck_assert_uint_eq(test_reply->hello->protocol, 0);
    CLIENT_FAILS(wait_for(calls[0]), HOTROW_BAD_REQUEST, "is not open");
    for (unsigned i = 99; i > 0; i--) {
        uint64_t call;
        CLIENT_OK(hotrow_wait_any(test_client, &call, 0, client_next_reply()));
        ck_assert(call == calls[i] && test_reply->hello->protocol == i);
    }
}
END_TEST

START_TEST(a_wait_that_times_out_keeps_its_call)
{
    const uint64_t call = send_hello();
    const uint8_t reply[] = {0x94, 1, (uint8_t)call, 0xc0, 0x80};
    for (size_t i = 0; i < sizeof reply; i++) {
        uint64_t ended = 1;
        CLIENT_FAILS(hotrow_wait_any(test_client, &ended, 0, NULL), HOTROW_TIMED_OUT, "no reply");
        ck_assert_uint_eq(ended, 0);
        wire_send_bytes(&test_peer.wire, &reply[i], 1);
    }
    CLIENT_OK(hotrow_wait(test_client, call, 0, NULL));
}
END_TEST

START_TEST(a_late_reply_is_never_taken_for_another)
{
    hotrow_set_timeout(test_client, SHORT_MS);
    CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_TIMED_OUT,
                 "no reply to hello within 20 ms");
    const uint32_t late = mock_expect(&test_peer, "hello", "{}");
    /* Enough calls to come round to its place in the table. */
    for (unsigned i = 0; i < 40; i++) {
        const uint64_t call = send_hello();
        ck_assert_uint_ne(mock_expect(&test_peer, "hello", "{}"), late);
        if (i == 30)
            mock_reply(&test_peer, late, "{'protocol':999}");
        mock_reply(&test_peer, call, wire_format("{'protocol':%u}", i));
        CLIENT_OK(hotrow_wait_any(test_client, NULL, HOTROW_FOREVER, client_next_reply()));
        ck_assert_uint_eq(test_reply->hello->protocol, i);
    }
}
END_TEST

START_TEST(abandoned_tickets_are_released)
{
    uint64_t calls[2];
    for (unsigned i = 0; i < 2; i++) {
        CLIENT_OK(hotrow_send_prefetch(test_client, CLIENT_ARGS(prefetch, 0), &calls[i]));
        mock_reply(&test_peer, mock_expect(&test_peer, "prefetch", "{}"),
                   i ? "{'ticket':6}" : "{'ticket':5}");
    }
    hotrow_abandon(test_client, calls[0]);
    const uint64_t barrier = send_hello();
    mock_reply(&test_peer, mock_expect(&test_peer, "hello", "{}"), "{}");
    CLIENT_OK(wait_for(barrier));
    hotrow_abandon(test_client, calls[1]);
    send_hello();
    send_hello();
    ck_assert_uint_eq(mock_expect(&test_peer, "release", "{'ticket':5}"), 0);
    ck_assert_uint_eq(mock_expect(&test_peer, "release", "{'ticket':6}"), 0);
    mock_expect(&test_peer, "hello", "{}");
    mock_expect(&test_peer, "hello", "{}");
}
END_TEST

static void ignore_signal(int number)
{
    (void)number;
}

START_TEST(signals_neither_end_nor_prolong_a_wait)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    ck_assert_int_eq(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    timer_settime(timer, 0, &(struct itimerspec){{0, 2000000}, {0, 2000000}}, NULL);
    const uint64_t start = clock_ns();
    const enum hotrow_code code = hotrow_wait(test_client, send_hello(), 50, NULL);
    timer_delete(timer);
    CLIENT_FAILS(code, HOTROW_TIMED_OUT, "50 ms");
    ck_assert_uint_ge(clock_ns() - start, 50000000);
}
END_TEST

/* Like the daemon, it does not read while its own write is stuck. */
static void *echo_ids(void *unused)
{
    for (unsigned i = 0; i < ECHOES; i++) {
        const msgpack_object *arguments = mock_receive(&test_peer)->via.array.ptr[3].via.array.ptr;
        const msgpack_object *feature = unpack_find(arguments, "features")->via.array.ptr;
        const msgpack_object *data = unpack_find(unpack_find(feature, "ids"), "data");
        struct pack pack = {0};
        pack_array(&pack, 4);
        pack_unsigned(&pack, MESSAGE_REPLY);
        pack_unsigned(&pack, test_peer.wire.msgid);
        pack_nil(&pack);
        pack_map(&pack, 4);
        pack_text(&pack, "outputs");
        pack_array(&pack, 1);
        pack_tensor(&pack, &(struct tensor){.dtype = DTYPE_INT64,
                                            .rank = 2,
                                            .shape = {LARGE_IDS, 1},
                                            .data = (void *)data->via.bin.ptr});
        static const char *const lists[] = {"versions", "invalid", "missing"};
        for (unsigned list = 0; list < 3; list++) {
            pack_text(&pack, lists[list]);
            wire_json_pack(&pack, "[0]");
        }
        wire_send_pack(&test_peer.wire, &pack);
    }
    return unused;
}

static void fill_large(unsigned round)
{
    for (int64_t i = 0; i < LARGE_IDS; i++)
        large_ids[i] = i * ECHOES + round;
}

START_TEST(two_full_directions_do_not_deadlock)
{
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, echo_ids, NULL), 0);
    uint64_t calls[ECHOES];
    for (unsigned i = 0; i < ECHOES; i++) {
        fill_large(i);
        CLIENT_OK(send_large(&calls[i]));
    }
    for (unsigned i = ECHOES; i-- > 0;) {
        CLIENT_OK(wait_for(calls[i]));
        fill_large(i);
        ck_assert(memcmp(test_reply->lookup->outputs[0].data, large_ids, sizeof large_ids) == 0);
    }
    pthread_join(thread, NULL);
}
END_TEST

START_TEST(a_send_that_never_began_leaves_the_connection)
{
    hotrow_set_timeout(test_client, SHORT_MS);
    uint64_t call;
    unsigned sent = 0;
    while (hotrow_send_hello(test_client, &call) == HOTROW_OK)
        sent++;
    ck_assert_str_eq(hotrow_message(test_client), "the daemon did not take hello within 20 ms");
    ck_assert_uint_eq(call, 0);
    for (; sent > 0; sent--)
        mock_expect(&test_peer, "hello", "{}");
    CLIENT_OK(hotrow_send_stats(test_client, &call));
    mock_reply(&test_peer, mock_expect(&test_peer, "stats", "{}"), "{}");
    CLIENT_OK(wait_for(call));
}
END_TEST

START_TEST(a_send_cut_short_closes_the_connection)
{
    const uint64_t open = send_hello();
    uint64_t call;
    hotrow_set_timeout(test_client, SHORT_MS);
    CLIENT_FAILS(send_large(&call), HOTROW_TIMED_OUT, "did not take lookup");
    CLIENT_FAILS(wait_for(open), HOTROW_DISCONNECTED, "half sent");
    mock_expect(&test_peer, "hello", "{}");
    ck_assert_ptr_null(mock_receive(&test_peer));
}
END_TEST

START_TEST(a_closed_socket_fails_what_is_unanswered)
{
    signal(SIGPIPE, SIG_DFL);
    const uint64_t answered = send_hello();
    const uint64_t cut = send_hello();
    mock_reply(&test_peer, answered, "{'protocol':1}");
    wire_send_bytes(&test_peer.wire, "\x94\x01", 2);
    mock_close(&test_peer);
    CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_DISCONNECTED, "closed the connection");
    CLIENT_OK(wait_for(answered));
    uint64_t ended;
    CLIENT_FAILS(hotrow_wait_any(test_client, &ended, HOTROW_FOREVER, NULL), HOTROW_DISCONNECTED,
                 "closed");
    ck_assert_uint_eq(ended, cut);
}
END_TEST

/* As the daemon stops: it reads no more, finishes what it has, and refuses what was cut off. */
static void *stop_cleanly(void *cut)
{
    const int socket = test_peer.wire.socket;
    char discarded[4096];
    ck_assert_int_eq(recv(socket, discarded, 1, 0), 1);
    shutdown(socket, SHUT_RD);
    while (recv(socket, discarded, sizeof discarded, 0) > 0)
        continue;
    poll(&(struct pollfd){.fd = socket}, 1, 2 * SHORT_MS); /* A client that gives up ends this. */
    mock_reply(&test_peer, call_in_flight, "{'version':7}");
    if (cut)
        mock_refuse(&test_peer, call_in_flight + 1, "['bad_request','the stream ends']");
    mock_close(&test_peer);
    return NULL;
}

START_TEST(a_stopping_daemon_is_heard_out)
{
    CLIENT_OK(hotrow_send_update(test_client, CLIENT_ARGS(update, .table = "t"), &call_in_flight));
    mock_expect(&test_peer, "update", "{'table':'t'}");
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, stop_cleanly, _i ? &thread : NULL), 0);
    uint64_t refused;
    CLIENT_FAILS(send_large(&refused), HOTROW_DISCONNECTED, "closed");
    pthread_join(thread, NULL);
    CLIENT_OK(wait_for(call_in_flight));
    ck_assert_uint_eq(test_reply->write->version, 7);
}
END_TEST

START_TEST(a_new_connection_follows_the_failures_and_repeats_nothing)
{
    uint64_t drops[2];
    for (int i = 0; i < 2; i++)
        CLIENT_OK(hotrow_send_drop(test_client, CLIENT_ARGS(drop, .table = "t"), &drops[i]));
    wire_send_bytes(&test_peer.wire, "\x94\x01", 2);
    mock_close(&test_peer);
    for (int i = 0; i < 2; i++) {
        CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_DISCONNECTED, "closed");
        CLIENT_FAILS(wait_for(drops[i]), HOTROW_DISCONNECTED, "closed");
        ck_assert(!mock_has_caller());
    }
    const uint64_t call = send_hello();
    test_peer = mock_accept();
    mock_reply(&test_peer, mock_expect(&test_peer, "hello", "{}"), "{'protocol':1}");
    CLIENT_OK(wait_for(call));
    client_close();
    ck_assert_ptr_null(mock_receive(&test_peer));
}
END_TEST

START_TEST(the_loss_of_a_write_that_nobody_awaits_is_told)
{
    CLIENT_OK(hotrow_send_drop(test_client, CLIENT_ARGS(drop, .table = "t"), NULL));
    mock_close(&test_peer);
    CLIENT_FAILS(hotrow_send_hello(test_client, NULL), HOTROW_DISCONNECTED, "closed");
    ck_assert(!mock_has_caller());
    send_hello();
    test_peer = mock_accept();
    mock_expect(&test_peer, "hello", "{}");
}
END_TEST

START_TEST(a_parting_error_reaches_the_caller)
{
    mock_refuse(&test_peer, 0, "['busy','too many connections']");
    mock_close(&test_peer);
    CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_BUSY, "too many connections");

    /* With two calls open, nothing says which is at fault. */
    client_open(mock_socket());
    test_peer = mock_accept();
    const uint64_t first = send_hello();
    send_hello();
    mock_refuse(&test_peer, 0, "['too_large','too much']");
    CLIENT_FAILS(wait_for(first), HOTROW_DISCONNECTED, "too much");
}
END_TEST

START_TEST(garbage_closes_the_connection)
{
    static const char *const garbage[] = {
        "\xc1",
        "HTTP/1.1 400 Bad Request\r\n",
        "\x93\x01\x01\xc0",                         /* too short */
        "\x94\x03\x01\xc0\x80",                     /* an unknown type */
        "\x94\x01\x63\xc0\x80",                     /* a msgid never sent */
        "\x94\x01\xff\xc0\x80",                     /* a negative one */
        "\x94\x01\x02\xc0\x80\x94\x01\x02\xc0\x80", /* another call, twice */
    };
    char deep[100] = "";
    memset(deep, 0x91, sizeof deep - 1);
    const size_t count = sizeof garbage / sizeof *garbage;
    for (size_t i = 0; i <= count; i++) {
        const char *bytes = i < count ? garbage[i] : deep;
        const uint64_t call = send_hello();
        send_hello();
        wire_send_bytes(&test_peer.wire, bytes, strlen(bytes));
        CLIENT_FAILS(wait_for(call), HOTROW_BAD_REPLY, "the peer");
        ck_assert_int_eq(hotrow_descriptor(test_client), -1);
        mock_close(&test_peer);
        client_open(mock_socket());
        test_peer = mock_accept();
    }
}
END_TEST

START_TEST(failures_to_connect_say_why)
{
    struct hotrow_options options = {.socket = files_path("absent.sock")};
    CLIENT_FAILS(reconnect(&options), HOTROW_DISCONNECTED, "absent.sock: No such file");
    CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_DISCONNECTED, "is hotrowd running");
    options.socket = wire_format("%s/%0108d", files_folder(), 0);
    CLIENT_FAILS(reconnect(&options), HOTROW_BAD_REQUEST, "1 to 107 bytes");
    options = (struct hotrow_options){.socket = mock_socket(), .reserved[13] = 1};
    CLIENT_FAILS(reconnect(&options), HOTROW_BAD_REQUEST, "options.reserved");

    ck_assert_int_eq(setenv("HOTROW_SOCKET", mock_socket(), 1), 0);
    CLIENT_OK(reconnect(NULL));
    ck_assert(mock_has_caller());

    /* Nobody accepts, so the backlog fills. */
    options = (struct hotrow_options){.socket = mock_socket(), .timeout_ms = SHORT_MS};
    enum hotrow_code code = HOTROW_OK;
    for (unsigned i = 0; i < 100 && code == HOTROW_OK; i++)
        code = reconnect(&options);
    CLIENT_FAILS(code, HOTROW_TIMED_OUT, "cannot connect");
}
END_TEST

SUITE(client_connection)
{
    tcase_add_checked_fixture(tests, mock_client_setup, mock_client_teardown);
    tcase_add_test(tests, replies_come_in_any_order);
    tcase_add_test(tests, a_wait_that_times_out_keeps_its_call);
    tcase_add_test(tests, a_late_reply_is_never_taken_for_another);
    tcase_add_test(tests, abandoned_tickets_are_released);
    tcase_add_test(tests, signals_neither_end_nor_prolong_a_wait);
    tcase_add_test(tests, two_full_directions_do_not_deadlock);
    tcase_add_test(tests, a_send_that_never_began_leaves_the_connection);
    tcase_add_test(tests, a_send_cut_short_closes_the_connection);
    tcase_add_test(tests, a_closed_socket_fails_what_is_unanswered);
    tcase_add_loop_test(tests, a_stopping_daemon_is_heard_out, 0, 2);
    tcase_add_test(tests, a_new_connection_follows_the_failures_and_repeats_nothing);
    tcase_add_test(tests, the_loss_of_a_write_that_nobody_awaits_is_told);
    tcase_add_test(tests, a_parting_error_reaches_the_caller);
    tcase_add_test(tests, garbage_closes_the_connection);
    tcase_add_test(tests, failures_to_connect_say_why);
}

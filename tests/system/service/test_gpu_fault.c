/* The GPU faults under a serving daemon, which is tests/support/faulty's. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/daemon/client.h"
#include "tests/support/daemon/wire.h"

enum {
    EXIT_FAULT = 3,
    CLIENTS = 6, /* enough for two I/O threads */
    REQUESTS = 20,
};

static struct daemon hotrowd;

static void start(void)
{
    daemon_prepare(&hotrowd);
    hotrowd.program = "hotrowd-faulty";
    daemon_start(&hotrowd, DAEMON_FLAGS("--route", "gpu"));
    client_open(hotrowd.socket);
    CLIENT_CALL(create, .table = "t", .dim = 2, .rows = 64, .options.cache_rows = 32);
}

static void stop(void)
{
    client_close();
    daemon_stop(&hotrowd);
}

static void arm(void)
{
    ck_assert_int_eq(close(creat(daemon_path(&hotrowd, "fault"), 0600)), 0);
}

static void expect_end(void)
{
    ck_assert_msg(daemon_wait(&hotrowd) == EXIT_FAULT, "%s", daemon_log(&hotrowd));
    daemon_await_log(&hotrowd, "stopping after a fault: the GPU failed: an illegal memory access");
    ck_assert_int_ne(access(hotrowd.socket, F_OK), 0);
}

START_TEST(all_in_flight_is_answered_unavailable)
{
    static const char *const requests[][2] = {
        {"lookup", "{'features':[{'table':'t','ids':[1,2]}]}"},
        {"prefetch", "{'features':[{'table':'t','ids':[3]}]}"},
        {"topk", "{'table':'t','k':2,'queries':[1,1]}"},
        {"select", "{'scores':[1,2],'k':1}"},
    };
    struct wire clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = wire_open(&hotrowd);
        wire_call(&clients[i], requests[i % 4][0], requests[i % 4][1]);
    }
    daemon_pause(&hotrowd, true);
    arm();
    for (int i = 0; i < CLIENTS; i++) {
        for (int j = 1; j < REQUESTS; j++)
            wire_send(&clients[i], requests[(i + j) % 4][0], requests[(i + j) % 4][1]);
        wire_send(&clients[i], "update", "{'table':'t','ids':[1],'values':[[1,2]]}");
    }
    daemon_pause(&hotrowd, false);
    for (int i = 0; i < CLIENTS; i++) {
        for (int j = 0; j < REQUESTS; j++) {
            const json_t *reply = wire_receive(&clients[i]);
            ck_assert_msg(reply, "client %d has only %d replies", i, j);
            wire_match(wire_find(reply, "2.0"), "'unavailable'");
        }
        ck_assert_ptr_null(wire_receive(&clients[i]));
        wire_close(&clients[i]);
    }
    expect_end();
}
END_TEST

static enum hotrow_code look_up(const struct hotrow_buffer *buffer)
{
    const struct hotrow_feature feature = {.table = "t", .ids = CLIENT_IDS(1)};
    return hotrow_lookup(
        test_client,
        CLIENT_ARGS(lookup, .features = &feature, .feature_count = 1, .out.buffer = buffer->id),
        client_next_reply());
}

static uint64_t prefetch(void)
{
    const struct hotrow_feature feature = {.table = "t", .ids = CLIENT_IDS(1)};
    CLIENT_CALL(prefetch, .features = &feature, .feature_count = 1);
    return test_reply->prefetch->ticket;
}

START_TEST(a_client_finds_the_next_daemon_but_not_its_old_tickets_and_buffers)
{
    const struct hotrow_buffer *old;
    const struct hotrow_buffer *fresh;
    CLIENT_OK(hotrow_alloc(test_client, CLIENT_ARGS(alloc, .bytes = 64), &old));
    const uint64_t ticket = prefetch();
    arm();
    CLIENT_FAILS(look_up(old), HOTROW_UNAVAILABLE, "illegal memory access");
    expect_end();
    CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_DISCONNECTED, "closed");
    CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_DISCONNECTED, "is hotrowd running");

    hotrowd.program = NULL;
    daemon_start(&hotrowd, NULL);
    CLIENT_CALL(create, .table = "t", .dim = 2, .rows = 64);
    CLIENT_OK(hotrow_alloc(test_client, CLIENT_ARGS(alloc, .bytes = 64), &fresh));
    prefetch();
    CLIENT_FAILS(hotrow_lookup(test_client, CLIENT_ARGS(lookup, .ticket = ticket), NULL),
                 HOTROW_NOT_FOUND, "ticket");
    CLIENT_FAILS(look_up(old), HOTROW_NOT_FOUND, "buffer");
    CLIENT_OK(hotrow_buffer_write(test_client, old, 0, "mapped", 6));
    CLIENT_OK(hotrow_free(test_client, old));
    CLIENT_OK(look_up(fresh));
}
END_TEST

SUITE(gpu_fault)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, all_in_flight_is_answered_unavailable);
    tcase_add_test(tests, a_client_finds_the_next_daemon_but_not_its_old_tickets_and_buffers);
}

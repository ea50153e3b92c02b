/* The watchdog and the health check, with a server in this process whose threads are held up. */
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/server/shared.h"
#include "daemon/service/health.h"
#include "daemon/service/http.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/daemon/manager.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/engine/engine.h"
#include "tests/support/files.h"

static struct listener listener;
static struct server *server;
static uv_timer_t timer;
static pthread_t main_thread;
static struct status status;
static sem_t released;

static void *serve(void *unused)
{
    server_run(server);
    return unused;
}

static void start(void)
{
    files_setup();
    fixture_setup();
    manager_open();
    ck_assert_int_eq(setenv("WATCHDOG_USEC", "200000", 1), 0);
    ASSERT_OK(listener_claim(&listener, files_path("socket"), &status), &status);
    const struct server_config config = {.listener = &listener,
                                         .engine = fixture_engine(),
                                         .backend = suite_backend(),
                                         .limits = limits_default()};
    ASSERT_OK(server_open(&config, &server, &status), &status);
    health_feed_watchdog(&timer, server);
    ck_assert_int_eq(pthread_create(&main_thread, NULL, serve, NULL), 0);
    manager_await("WATCHDOG=1");
}

static void stop(void)
{
    (void)raise(SIGTERM);
    manager_await("STOPPING=1");
    pthread_join(main_thread, NULL);
    ck_assert_int_eq(health_check(server, &status), STATUS_UNAVAILABLE);
    fixture_teardown();
    server_close(server);
    listener_release(&listener);
    manager_close();
    files_teardown();
}

static void expect_starvation(const char *words)
{
    for (int feeds = 0; manager_hears("WATCHDOG=1", 300); feeds++)
        ck_assert_int_lt(feeds, 20);
    ck_assert_int_eq(health_check(server, &status), STATUS_UNAVAILABLE);
    ck_assert_msg(strstr(status.message, words), "%s", status.message);
}

static void hold_lane(struct request *request)
{
    arena_clear(&request->arena);
    sem_wait(&released);
}

static void submit_held(struct request *request)
{
    sem_init(&released, 0, 0);
    request->done = hold_lane;
    engine_submit(fixture_engine(), request);
}

START_TEST(a_stuck_read_starves_it_until_the_lane_goes_on)
{
    static struct request request = {.kind = REQUEST_SELECT};
    submit_held(&request);
    expect_starvation("the select thread has made no progress for ");
    sem_post(&released);
    manager_await("WATCHDOG=1");
}
END_TEST

START_TEST(a_long_load_does_not)
{
    static struct request request = {.kind = REQUEST_LOAD};
    submit_held(&request);
    for (int i = 0; i < 8; i++)
        manager_await("WATCHDOG=1");
    sem_post(&released);
}
END_TEST

START_TEST(a_stuck_loop_starves_it_too)
{
    struct daemon address = {0};
    snprintf(address.socket, sizeof address.socket, "%s", files_path("socket"));
    struct wire wire = wire_open(&address);
    pthread_mutex_lock(&server->statistics.mutex);
    const uint32_t msgid = wire_send(&wire, "hello", "{}");
    expect_starvation("the I/O thread");
    pthread_mutex_unlock(&server->statistics.mutex);
    wire_result(&wire, msgid);
    manager_await("WATCHDOG=1");
    wire_close(&wire);
}
END_TEST

static void expect_health_page(const struct http *http, const char *code)
{
    daemon_fetch(http->port, "GET /healthz", code);
    daemon_fetch(http->port, "GET /readyz", code);
}

START_TEST(healthz_fails_while_a_read_is_stuck)
{
    static struct request request = {.kind = REQUEST_SELECT};
    const union http_address loopback = {
        .v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    struct http http = {.server = server};
    ASSERT_OK(http_open(&http, &loopback, &status), &status);
    submit_held(&request);
    expect_starvation("the select thread");
    expect_health_page(&http, "503");
    sem_post(&released);
    manager_await("WATCHDOG=1");
    expect_health_page(&http, "200");
    http_close(&http);
}
END_TEST

SUITE_WITH(watchdog, .skip_reason = manager_skip_reason)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, a_stuck_read_starves_it_until_the_lane_goes_on);
    tcase_add_test(tests, a_long_load_does_not);
    tcase_add_test(tests, a_stuck_loop_starves_it_too);
    if (HOTROW_HAS_MICROHTTPD)
        tcase_add_test(tests, healthz_fails_while_a_read_is_stuck);
    else
        puts("watchdog: skipped: /healthz, since the build has no libmicrohttpd");
}

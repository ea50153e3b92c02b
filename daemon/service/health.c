#include "daemon/service/health.h"

#include "common/base/clock.h"
#include "daemon/server/shared.h"
#include "daemon/server/systemd.h"

#define USUAL_TIMEOUT_NS UINT64_C(30000000000)

static enum status_code check_progress(struct server *server, struct status *status)
{
    const uint64_t watchdog_ns = systemd_watchdog_ns();
    const uint64_t timeout_ns = watchdog_ns ? watchdog_ns / 2 : USUAL_TIMEOUT_NS;
    const struct stall stall = server_longest_stall(server);
    const uint64_t now_ns = clock_ns();
    if (!stall.thread || now_ns < stall.since_ns + timeout_ns)
        return STATUS_OK;
    return status_fail(status, STATUS_UNAVAILABLE, "the %s thread has made no progress for %.1f s",
                       stall.thread, (double)(now_ns - stall.since_ns) / 1e9);
}

enum status_code health_check(struct server *server, struct status *status)
{
    if (server->stopping)
        return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
    return check_progress(server, status);
}

static void on_tick(uv_timer_t *timer)
{
    struct server *server = timer->data;
    struct status status;
    if (server->stopping || check_progress(server, &status) == STATUS_OK)
        systemd_notify("WATCHDOG=1");
    else
        log_write(LOG_LEVEL_ERROR, "not feeding the watchdog: %s", status.message);
}

void health_feed_watchdog(uv_timer_t *timer, struct server *server)
{
    const uint64_t watchdog_ms = systemd_watchdog_ns() / 1000000;
    if (watchdog_ms == 0)
        return;
    uv_timer_init(&server->events, timer);
    timer->data = server;
    uv_timer_start(timer, on_tick, 0, watchdog_ms / 4 + 1);
}

#include "daemon/server/connection/timeouts.h"

#include <poll.h>
#include <sys/ioctl.h>

#include "common/base/clock.h"
#include "daemon/server/connection/shortage.h"

/* Unlike a client that has only shut down its sending side. */
static bool has_hung_up(const struct connection *connection)
{
    struct pollfd watched = {.fd = connection->socket};
    return poll(&watched, 1, 0) == 1 && (watched.revents & POLLHUP);
}

static void give_up(struct connection *connection, enum status_code code, const char *reason)
{
    if (log_allow(&connection->server->client_log))
        log_write(LOG_LEVEL_WARNING, "closing a connection: %s", reason);
    connection_give_up(connection, code, reason);
}

static void check_wait_timer(struct connection *connection)
{
    const struct server *server = connection->server;
    const struct limits *limits = &server->config.limits;
    struct wait_timer *wait_timer = &connection->wait_timer;
    wait_timer_tick(wait_timer, TIMEOUTS_TICK_MS, connection_awaits_message(connection),
                    connection_awaits_reading(connection));
    if (wait_timer->stall_ms > limits->stall_timeout_ms && pool_is_debtor(&connection->share) &&
        server->pool.waiters > 0)
        give_up(connection, STATUS_BUSY,
                "the client has stalled while it holds memory that others wait for (see "
                "--connection-memory and --stall-timeout-ms)");
    else if (wait_timer->stall_ms > limits->stall_timeout_ms && connection->held_for_unread)
        give_up(connection, STATUS_OUT_OF_MEMORY,
                "the client does not read its replies, and host memory is short (see "
                "--stall-timeout-ms)");
    else if (wait_timer->message_ms > limits->message_timeout_ms)
        give_up(connection, STATUS_BAD_REQUEST,
                "the rest of a message has not come in time (see --message-timeout-ms)");
}

static bool message_can_end(const struct connection *connection)
{
    const struct input *input = &connection->input;
    int unread = 0;
    return ioctl(connection->socket, FIONREAD, &unread) != 0 ||
           input_pending(input) + (size_t)unread >= scanner_least_bytes(&input->scanner);
}

/* Nothing polls its socket. If the client has gone, only its writes are worth the wait. */
static void check_waiter(struct connection *connection)
{
    if (!has_hung_up(connection))
        return;
    if (!connection->held && !message_can_end(connection))
        connection_close(connection);
    else
        connection_drop_replies(connection);
}

void timeouts_check(struct connection *connection)
{
    if (connection->linger_until_ns != 0
            ? clock_ns() >= connection->linger_until_ns
            : connection_awaits_last_reads(connection) && has_hung_up(connection))
        connection_close(connection);
    else if (connection->share.waits)
        check_waiter(connection);
    else if (connection->held_for_unread && !shortage_holds_back(connection))
        connection_advance(connection);
    else
        check_wait_timer(connection);
}

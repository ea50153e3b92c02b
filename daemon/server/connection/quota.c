#include "daemon/server/connection/quota.h"

static uint64_t held_bytes(const struct connection *connection)
{
    return connection->input.chunk_bytes + (connection->held ? connection->held->most_bytes : 0) +
           connection->running_bytes + connection->fetching_bytes +
           output_bytes(&connection->output);
}

bool quota_ask(struct connection *connection, uint64_t more)
{
    struct pool_share *share = &connection->share;
    const bool waited = share->waits;
    const bool idle = connection->running == 0 && output_bytes(&connection->output) == 0;
    const bool granted =
        pool_borrow(&connection->server->pool, share, held_bytes(connection) + more, idle);
    connection->asked_bytes = more;
    if (waited && !share->waits) {
        TAILQ_REMOVE(&connection->loop->waiting, connection, in_waiting);
    } else if (!waited && share->waits) {
        TAILQ_INSERT_TAIL(&connection->loop->waiting, connection, in_waiting);
        loop_watch_timeouts(connection->loop); /* The memory may have come back just now. */
    }
    return granted;
}

void quota_settle(struct connection *connection)
{
    struct server *server = connection->server;
    if (!pool_is_debtor(&connection->share))
        return;
    /* It keeps what it was granted for its next read. */
    const uint64_t ahead = connection->held ? 0 : input_growth(&connection->input);
    if (!pool_repay(&server->pool, &connection->share, held_bytes(connection) + ahead))
        return;
    for (unsigned i = 0; i < server->loop_count; i++)
        uv_async_send(&server->loops[i].wake);
}

void quota_stop_waiting(struct connection *connection)
{
    if (connection->share.waits)
        TAILQ_REMOVE(&connection->loop->waiting, connection, in_waiting);
    pool_stop_waiting(&connection->server->pool, &connection->share);
}

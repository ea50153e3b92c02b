/* A connection to one node: commands go out in order, and replies come back in that order. A
 * command that times out keeps its place in the queue, so that its late reply goes to no other. */
#include <errno.h>
#include <stdlib.h>

#include "common/redis/client/internal.h"
#include "common/redis/client/reader.h"

enum {
    EARLY_FLUSH_BYTES = 8 << 10, /* so that the node starts on a large batch while it is built */
    KEPT_OUTPUT_BYTES = 1 << 20,
    READS_A_TURN = 4,
    FIRST_REST_MS = 10,
    MOST_REST_MS = 400,
};

static struct redis_connection *
start_connection(struct redis_client *client, struct redis_node *node, bool blocking, uint64_t now)
{
    struct redis_connection *connection = malloc(sizeof *connection);
    struct redis_reader *reader = connection ? redis_reader_new() : NULL;
    if (!reader) {
        free(connection);
        return NULL;
    }
    *connection = (struct redis_connection){.next = client->connections,
                                            .client = client,
                                            .node = node,
                                            .blocking = blocking,
                                            .socket = -1,
                                            .reader = reader,
                                            .heard_at = now,
                                            .earliest = UINT64_MAX};
    client->connections = connection;
    node->holders++;
    return connection;
}

static struct redis_connection *free_blocking_connection(const struct redis_client *client,
                                                         const struct redis_node *node)
{
    struct redis_connection *coming = NULL;
    for (struct redis_connection *connection = client->connections; connection;
         connection = connection->next) {
        if (connection->node != node || !connection->blocking || connection->retired ||
            connection->sent.first)
            continue;
        if (connection->state == CONNECTION_READY)
            return connection;
        coming = connection;
    }
    return coming;
}

struct redis_connection *redis_connection_to(struct redis_client *client, struct redis_node *node,
                                             bool blocking, uint64_t now)
{
    struct redis_connection *connection =
        blocking ? free_blocking_connection(client, node) : node->connection;
    if (connection)
        return connection->state == CONNECTION_READY ? connection : NULL;
    if (now < node->retry_at || !(connection = start_connection(client, node, blocking, now)))
        return NULL;
    if (!blocking)
        node->connection = connection;
    redis_dial(connection);
    return NULL;
}

/* A failure to write shows as an event on the socket. */
void redis_connection_flush(struct redis_connection *connection)
{
    struct resp *output = &connection->output;
    if (connection->socket < 0 || connection->state == CONNECTION_DROPPED)
        return;
    while (connection->written < output->length) {
        const char *bytes = output->bytes + connection->written;
        const size_t length = output->length - connection->written;
        const ssize_t sent = connection->tls
                                 ? tls_send(connection->tls, bytes, length)
                                 : send(connection->socket, bytes, length, MSG_NOSIGNAL);
        if (sent <= 0)
            break;
        connection->written += (size_t)sent;
    }
    if (connection->written == output->length) {
        resp_reset(output, KEPT_OUTPUT_BYTES);
        connection->written = 0;
    } else if (connection->written > output->length / 2) {
        output->length -= connection->written;
        memmove(output->bytes, output->bytes + connection->written, output->length);
        connection->written = 0;
    }
    const int events = UV_READABLE | (output->length > 0 ? UV_WRITABLE : 0);
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, redis_connection_on_event);
    connection->events = events;
}

bool redis_connection_send(struct redis_connection *connection, struct redis_command *command,
                           uint64_t now)
{
    struct resp *output = &connection->output;
    const size_t before = output->length;
    redis_command_write(command, output);
    if (output->broken) {
        output->length = before;
        output->broken = false;
        return false;
    }
    if (!connection->sent.first) {
        connection->heard_at = now;
        redis_wake_at(connection->client, now + command->call.block_ms + REDIS_SUSPECT_MS);
    }
    if (command->deadline < connection->earliest) {
        connection->earliest = command->deadline;
        redis_wake_at(connection->client, command->deadline);
    }
    redis_push(&connection->sent, command);
    connection->client->unflushed = true;
    if (output->length >= EARLY_FLUSH_BYTES && !(connection->events & UV_WRITABLE))
        redis_connection_flush(connection);
    return true;
}

static void retire(struct redis_connection *connection)
{
    connection->retired = true;
    if (connection->node->connection == connection)
        connection->node->connection = NULL;
    redis_wake_at(connection->client, 0);
}

void redis_connections_retire(struct redis_client *client, const struct redis_node *node)
{
    for (struct redis_connection *connection = client->connections; connection;
         connection = connection->next)
        if (connection->node == node && connection->state == CONNECTION_READY)
            retire(connection);
}

void redis_connection_drop(struct redis_connection *connection, const struct status *cause)
{
    connection->state = CONNECTION_DROPPED;
    retire(connection);
    if (connection->socket >= 0)
        uv_poll_stop(&connection->poll);
    for (struct redis_command *command; (command = redis_pop(&connection->sent));)
        redis_route_lost(command, cause);
}

void redis_connection_fail(struct redis_connection *connection, enum status_code code,
                           const char *what, const char *why)
{
    struct redis_client *client = connection->client;
    struct redis_node *node = connection->node;
    redis_node_fail(node, &node->trouble, code, "%s%s%.300s", what, why ? ": " : "",
                    why ? why : "");
    const unsigned first = code == STATUS_DENIED ? MOST_REST_MS : FIRST_REST_MS;
    node->retry_at = redis_now() + redis_back_off(client, node->failures++, first, MOST_REST_MS);
    node->turn += connection->state != CONNECTION_READY;
    if (!node->standby.master)
        client->troubled = node;
    const struct status cause = node->trouble;
    redis_connection_drop(connection, &cause);
}

static bool take_reply(void *context, const struct redis_reply *reply)
{
    struct redis_connection *connection = context;
    struct redis_command *command = connection->sent.first;
    if (connection->state != CONNECTION_READY)
        redis_dial_answered(connection, reply);
    else if (!command)
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "sent a reply to no command", NULL);
    else if (command->asking)
        command->asking = false;
    else
        redis_route_answered(redis_pop(&connection->sent), connection->node, reply);
    return connection->state != CONNECTION_DROPPED;
}

void redis_connection_broke(struct redis_connection *connection, int error)
{
    const bool ready = connection->state == CONNECTION_READY;
    const char *fault = tls_fault(connection->tls);
    if (fault && !ready) {
        redis_connection_fail(connection, STATUS_DENIED, "did not agree on TLS", fault);
        tls_context_renew(connection->client->tls);
        return;
    }
    if (!fault)
        fault = error ? strerror(error) : "it closed the connection";
    redis_connection_fail(connection, STATUS_UNAVAILABLE,
                          ready ? "broke the connection" : "cannot be reached", fault);
}

static void receive(struct redis_connection *connection)
{
    char *incoming = connection->client->incoming;
    const size_t room = sizeof connection->client->incoming;
    ssize_t got = (ssize_t)room;
    for (int reads = 0; reads < READS_A_TURN && (size_t)got == room; reads++) {
        got = connection->tls ? tls_receive(connection->tls, incoming, room)
                              : recv(connection->socket, incoming, room, 0);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (got <= 0) {
            redis_connection_broke(connection, got < 0 ? errno : 0);
            return;
        }
        if (connection->state == CONNECTION_READY)
            connection->heard_at = redis_now();
        const char *fault =
            redis_reader_feed(connection->reader, incoming, (size_t)got, take_reply, connection);
        if (fault)
            redis_connection_fail(connection, STATUS_UNAVAILABLE, "does not speak as Redis does",
                                  fault);
        if (connection->state == CONNECTION_DROPPED)
            return;
    }
}

void redis_connection_on_event(uv_poll_t *poll, int error, int events)
{
    struct redis_connection *connection = poll->data;
    /* Replies that came before an error still count, and reading tells which error it is. */
    if (error || (events & UV_READABLE))
        receive(connection);
    if ((error || tls_fault(connection->tls)) && connection->state != CONNECTION_DROPPED)
        redis_connection_broke(connection, ECONNRESET);
    if (events & UV_WRITABLE)
        redis_connection_flush(connection);
}

static void expire_overdue(struct redis_connection *connection, uint64_t now)
{
    connection->earliest = UINT64_MAX;
    struct status failure;
    uint32_t told = 0;
    for (struct redis_command *command = connection->sent.first; command; command = command->next) {
        if (command->over)
            continue;
        if (now < command->deadline) {
            if (command->deadline < connection->earliest)
                connection->earliest = command->deadline;
            continue;
        }
        if (told != command->call.timeout_ms) {
            told = command->call.timeout_ms;
            redis_node_fail(connection->node, &failure, STATUS_UNAVAILABLE,
                            "did not answer within %u ms", told);
        }
        command->uncertain = true;
        redis_command_report(command, NULL, &failure);
    }
}

/* A connection that owes an answer. */
static void watch_silence(struct redis_connection *connection, uint64_t now)
{
    struct redis_client *client = connection->client;
    const struct redis_command *first = connection->sent.first;
    const uint64_t due = connection->heard_at + (first ? first->call.block_ms : 0);
    const uint64_t suspect_at = due + REDIS_SUSPECT_MS;
    const bool abandoned = (!first || first->over) && now >= due + client->timeout_ms;
    const bool replaced = first && !first->probe && !connection->node->master &&
                          now >= suspect_at && client->owners[first->slot] && !first->node;
    if (abandoned || replaced) {
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "does not answer", NULL);
        return;
    }
    if (now >= suspect_at && (connection->node->master || client->counters.masters == 0))
        redis_map_want(client);
    redis_wake_at(client, now < suspect_at ? suspect_at : now + REDIS_SUSPECT_MS / 4);
}

static void watch(struct redis_connection *connection, uint64_t now)
{
    /* If the loop was held up, the answers may be waiting. */
    if (connection->socket >= 0 && connection->state != CONNECTION_DIALLING &&
        now >= connection->heard_at + REDIS_SUSPECT_MS &&
        (connection->sent.first || connection->state != CONNECTION_READY))
        receive(connection);
    if (connection->state == CONNECTION_DROPPED)
        return;
    if (now >= connection->earliest)
        expire_overdue(connection, now);
    redis_wake_at(connection->client, connection->earliest);
    const struct redis_command *first = connection->sent.first;
    const bool idle = !first && connection->state == CONNECTION_READY;
    const bool needless =
        connection->retired ||
        !(connection->node->listed || connection->node->master || connection->node->holders > 1);
    if ((idle && needless) || (first && first->over && connection->blocking))
        redis_connection_drop(connection, NULL);
    else if (!idle)
        watch_silence(connection, now);
}

void redis_connections_watch(struct redis_client *client, uint64_t now)
{
    for (struct redis_connection *connection = client->connections; connection;
         connection = connection->next)
        if (connection->state != CONNECTION_DROPPED)
            watch(connection, now);
    for (struct redis_connection **at = &client->connections, *connection; (connection = *at);) {
        if (connection->state != CONNECTION_DROPPED) {
            at = &connection->next;
            continue;
        }
        *at = connection->next;
        connection->node->holders--;
        redis_reader_free(connection->reader);
        tls_close(connection->tls);
        resp_reset(&connection->output, 0);
        redis_hang_up(connection);
    }
}

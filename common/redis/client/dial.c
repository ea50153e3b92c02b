/* Brings a connection up: resolves the name, connects, has the server prove itself if there is TLS,
 * and only then sends AUTH, SELECT, HELLO and INFO. No command goes before these are answered, so
 * none runs as the wrong user, or is lost on a server that hangs. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/redis/client/internal.h"

static enum redis_connection_state step_after(const struct redis_connection *connection)
{
    if (connection->state < CONNECTION_AUTHENTICATING && connection->client->password_file)
        return CONNECTION_AUTHENTICATING;
    if (connection->state < CONNECTION_SELECTING && connection->client->database)
        return CONNECTION_SELECTING;
    if (connection->state < CONNECTION_GREETING)
        return CONNECTION_GREETING;
    return connection->state < CONNECTION_IDENTIFYING ? CONNECTION_IDENTIFYING : CONNECTION_READY;
}

static void greet(struct redis_connection *connection)
{
    const struct redis_client *client = connection->client;
    struct resp *output = &connection->output;
    if (client->password_file) {
        resp_begin(output, client->user ? 3 : 2);
        resp_text(output, "AUTH");
        if (client->user)
            resp_text(output, client->user);
        resp_word(output, client->password.bytes, client->password.length);
    }
    if (client->database) {
        resp_begin(output, 2);
        resp_text(output, "SELECT");
        resp_number(output, client->database);
    }
    resp_begin(output, 2);
    resp_text(output, "HELLO");
    resp_number(output, 2);
    resp_begin(output, 2);
    resp_text(output, "INFO");
    resp_text(output, "replication");
    connection->state = step_after(connection);
    if (output->broken)
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "cannot be reached",
                              strerror(ENOMEM));
    redis_connection_flush(connection);
}

/* Returns an errno. */
static int open_socket(struct redis_connection *connection, const struct addrinfo *address)
{
    const int fresh = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fresh < 0)
        return errno;
    const int on = 1;
    setsockopt(fresh, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fresh, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    const bool begun =
        connect(fresh, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS;
    const int error =
        begun ? -uv_poll_init_socket(connection->client->loop, &connection->poll, fresh) : errno;
    if (error) {
        close(fresh);
        return error;
    }
    connection->socket = fresh;
    connection->poll.data = connection;
    return 0;
}

/* A Cluster's nodes often give IP addresses, and have certificates only for the Cluster's name.
 * Whoever has one of those could as well pose as the seed. */
static bool has_right_name(const struct redis_connection *connection)
{
    const struct redis_node *own = connection->node;
    for (const struct redis_node *node = own->client->nodes; node && !own->seed; node = node->next)
        if (node->seed && tls_certifies(connection->tls, node->endpoint.host))
            return true;
    return tls_certifies(connection->tls, own->endpoint.host);
}

static void distrust(struct redis_connection *connection, const char *why)
{
    redis_connection_fail(connection, STATUS_DENIED, "has a certificate that cannot be trusted",
                          why);
    tls_context_renew(connection->client->tls);
}

static void shake_hands(uv_poll_t *poll, int failed, int events)
{
    (void)events;
    struct redis_connection *connection = poll->data;
    const enum tls_progress progress = tls_handshake(connection->tls);
    if (progress == TLS_UNTRUSTED)
        distrust(connection, tls_fault(connection->tls));
    else if (progress == TLS_FAILED || failed)
        redis_connection_broke(connection, ECONNRESET);
    else if (progress != TLS_DONE)
        uv_poll_start(poll, progress == TLS_WANTS_READ ? UV_READABLE : UV_WRITABLE, shake_hands);
    else if (!has_right_name(connection))
        distrust(connection, "it is not for that name");
    else
        greet(connection);
}

static void on_connected(uv_poll_t *poll, int failed, int events)
{
    struct redis_connection *connection = poll->data;
    struct tls_context *tls = connection->client->tls;
    int error = 0;
    getsockopt(connection->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (failed || error)
        redis_connection_broke(connection, error ? error : -failed);
    else if (!tls)
        greet(connection);
    else if ((connection->tls = tls_open(tls, connection->socket, connection->node->endpoint.host)))
        shake_hands(poll, 0, events);
    else
        redis_connection_broke(connection, ENOMEM);
}

static void connect_to(struct redis_connection *connection, const struct addrinfo *addresses)
{
    unsigned count = 1;
    for (const struct addrinfo *other = addresses->ai_next; other; other = other->ai_next)
        count++;
    for (unsigned skipped = connection->node->turn % count; skipped > 0; skipped--)
        addresses = addresses->ai_next;
    const int error = open_socket(connection, addresses);
    if (error)
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "cannot be reached", strerror(error));
    else
        uv_poll_start(&connection->poll, UV_WRITABLE, on_connected);
}

static void on_resolved(uv_getaddrinfo_t *resolver, int error, struct addrinfo *addresses)
{
    struct redis_connection *connection = resolver->data;
    connection->resolving = false;
    if (!connection->client)
        free(connection);
    else if (connection->state == CONNECTION_DIALLING && error)
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "has no address", uv_strerror(error));
    else if (connection->state == CONNECTION_DIALLING)
        connect_to(connection, addresses);
    uv_freeaddrinfo(addresses);
}

void redis_dial(struct redis_connection *connection)
{
    const struct address *endpoint = &connection->node->endpoint;
    char port[8];
    snprintf(port, sizeof port, "%u", endpoint->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICSERV | AI_NUMERICHOST};
    struct addrinfo *addresses;
    if (getaddrinfo(endpoint->host, port, &hints, &addresses) == 0) {
        connect_to(connection, addresses);
        freeaddrinfo(addresses);
        return;
    }
    hints.ai_flags = AI_NUMERICSERV;
    connection->resolver.data = connection;
    const int error = uv_getaddrinfo(connection->client->loop, &connection->resolver, on_resolved,
                                     endpoint->host, port, &hints);
    connection->resolving = !error;
    if (error)
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "has no address", uv_strerror(error));
}

/* An answer to AUTH is never quoted: "unknown command" repeats the arguments. */
static void refuse_password(struct redis_connection *connection, const struct redis_reply *reply)
{
    struct redis_client *client = connection->client;
    redis_connection_fail(connection, STATUS_DENIED,
                          redis_error_is(reply, "ERR AUTH") ? "has no password, but one was given"
                                                            : "refused the user or the password",
                          NULL);
    redis_password_read(client->password_file, &client->password, &(struct status){0});
}

static void become_ready(struct redis_connection *connection, const struct redis_reply *info)
{
    struct redis_node *node = connection->node;
    if (!node->standby.master)
        redis_replication_note(connection->client, node, info, !connection->blocking);
    node->trouble.code = STATUS_OK;
    node->failures = 0;
    node->retry_at = 0;
    connection->client->counters.connections++;
    redis_wake_at(connection->client, 0);
}

/* Any other error is that of a server, or a proxy, that will not answer HELLO or INFO. */
void redis_dial_answered(struct redis_connection *connection, const struct redis_reply *reply)
{
    const bool error = reply->kind == REDIS_ERROR;
    struct redis_node *node = connection->node;
    if (connection->state == CONNECTION_GREETING)
        node->standalone = redis_equals(redis_field(reply, "mode"), "standalone");
    if (redis_error_is(reply, "ERR max number of clients"))
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "has too many clients", NULL);
    else if (redis_error_is(reply, "DENIED"))
        redis_connection_fail(connection, STATUS_DENIED, "is in protected mode", NULL);
    else if (error && connection->state == CONNECTION_AUTHENTICATING)
        refuse_password(connection, reply);
    else if (redis_error_is(reply, "NOAUTH"))
        redis_connection_fail(connection, STATUS_DENIED, "needs a password",
                              "give --remote-password-file");
    else if (error && connection->state == CONNECTION_SELECTING)
        redis_connection_fail(connection, STATUS_DENIED, "refused the database's number",
                              reply->bytes);
    else if (redis_equals(redis_field(reply, "mode"), "sentinel"))
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "is a Sentinel",
                              "name the servers themselves");
    else if (node->standalone && !node->standby.master &&
             redis_equals(redis_field(reply, "role"), "replica"))
        redis_connection_fail(connection, STATUS_UNAVAILABLE, "is a replica",
                              "name its master too");
    else if ((connection->state = step_after(connection)) == CONNECTION_READY)
        become_ready(connection, reply);
}

static void on_closed(uv_handle_t *poll)
{
    free(poll->data);
}

void redis_hang_up(struct redis_connection *connection)
{
    connection->client = NULL;
    if (connection->resolving) {
        uv_cancel((uv_req_t *)&connection->resolver);
    } else if (connection->socket >= 0) {
        uv_close((uv_handle_t *)&connection->poll, on_closed);
        close(connection->socket);
    } else {
        free(connection);
    }
}

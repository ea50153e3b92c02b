/* Brings a link up: resolves the name, connects, and sends AUTH, SELECT, HELLO and INFO. No command
 * goes before these are answered, so none runs as the wrong user, or is lost on a server that
 * hangs. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/redis/client/state.h"

static enum redis_link_state step_after(const struct redis_link *link)
{
    if (link->state < LINK_AUTHENTICATING && link->client->password_file)
        return LINK_AUTHENTICATING;
    if (link->state < LINK_SELECTING && link->client->database)
        return LINK_SELECTING;
    if (link->state < LINK_GREETING)
        return LINK_GREETING;
    return link->state < LINK_IDENTIFYING ? LINK_IDENTIFYING : LINK_READY;
}

static void greet(struct redis_link *link)
{
    const struct redis_client *client = link->client;
    struct resp *output = &link->output;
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
    link->state = step_after(link);
    if (output->broken)
        redis_link_fail(link, STATUS_UNAVAILABLE, "cannot be reached", strerror(ENOMEM));
    redis_link_flush(link);
}

/* Returns an errno. */
static int open_socket(struct redis_link *link, const struct addrinfo *address)
{
    const int fresh = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fresh < 0)
        return errno;
    const int on = 1;
    setsockopt(fresh, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fresh, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    const bool begun =
        connect(fresh, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS;
    const int error = begun ? -uv_poll_init_socket(link->client->loop, &link->poll, fresh) : errno;
    if (error) {
        close(fresh);
        return error;
    }
    link->socket = fresh;
    link->poll.data = link;
    return 0;
}

static void on_connected(uv_poll_t *poll, int failed, int events)
{
    (void)events;
    struct redis_link *link = poll->data;
    int error = 0;
    getsockopt(link->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (failed || error)
        redis_link_fail(link, STATUS_UNAVAILABLE, "cannot be reached",
                        strerror(error ? error : -failed));
    else
        greet(link);
}

static void connect_to(struct redis_link *link, const struct addrinfo *addresses)
{
    unsigned count = 1;
    for (const struct addrinfo *other = addresses->ai_next; other; other = other->ai_next)
        count++;
    for (unsigned skipped = link->node->turn % count; skipped > 0; skipped--)
        addresses = addresses->ai_next;
    const int error = open_socket(link, addresses);
    if (error)
        redis_link_fail(link, STATUS_UNAVAILABLE, "cannot be reached", strerror(error));
    else
        uv_poll_start(&link->poll, UV_WRITABLE, on_connected);
}

static void on_resolved(uv_getaddrinfo_t *resolver, int error, struct addrinfo *addresses)
{
    struct redis_link *link = resolver->data;
    link->resolving = false;
    if (!link->client)
        free(link);
    else if (link->state == LINK_DIALLING && error)
        redis_link_fail(link, STATUS_UNAVAILABLE, "has no address", uv_strerror(error));
    else if (link->state == LINK_DIALLING)
        connect_to(link, addresses);
    uv_freeaddrinfo(addresses);
}

void redis_dial(struct redis_link *link)
{
    const struct redis_endpoint *endpoint = &link->node->endpoint;
    char port[8];
    snprintf(port, sizeof port, "%u", endpoint->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICSERV | AI_NUMERICHOST};
    struct addrinfo *addresses;
    if (getaddrinfo(endpoint->host, port, &hints, &addresses) == 0) {
        connect_to(link, addresses);
        freeaddrinfo(addresses);
        return;
    }
    hints.ai_flags = AI_NUMERICSERV;
    link->resolver.data = link;
    const int error = uv_getaddrinfo(link->client->loop, &link->resolver, on_resolved,
                                     endpoint->host, port, &hints);
    link->resolving = !error;
    if (error)
        redis_link_fail(link, STATUS_UNAVAILABLE, "has no address", uv_strerror(error));
}

/* An answer to AUTH is never quoted: "unknown command" repeats the arguments. */
static void refuse_password(struct redis_link *link, const struct redis_reply *reply)
{
    struct redis_client *client = link->client;
    redis_link_fail(link, STATUS_DENIED,
                    redis_error_is(reply, "ERR AUTH") ? "has no password, but one was given"
                                                      : "refused the user or the password",
                    NULL);
    redis_password_read(client->password_file, &client->password, &(struct status){0});
}

static void become_ready(struct redis_link *link, const struct redis_reply *info)
{
    struct redis_node *node = link->node;
    if (!node->standby.master)
        redis_replication_note(link->client, node, info, !link->blocking);
    node->trouble.code = STATUS_OK;
    node->failures = 0;
    node->retry_at = 0;
    link->client->counters.connections++;
    redis_wake_at(link->client, 0);
}

/* Any other error is that of a server, or a proxy, that will not answer HELLO or INFO. */
void redis_dial_answered(struct redis_link *link, const struct redis_reply *reply)
{
    const bool error = reply->kind == REDIS_ERROR;
    struct redis_node *node = link->node;
    if (link->state == LINK_GREETING)
        node->standalone = redis_equals(redis_field(reply, "mode"), "standalone");
    if (redis_error_is(reply, "ERR max number of clients"))
        redis_link_fail(link, STATUS_UNAVAILABLE, "has too many clients", NULL);
    else if (redis_error_is(reply, "DENIED"))
        redis_link_fail(link, STATUS_DENIED, "is in protected mode", NULL);
    else if (error && link->state == LINK_AUTHENTICATING)
        refuse_password(link, reply);
    else if (redis_error_is(reply, "NOAUTH"))
        redis_link_fail(link, STATUS_DENIED, "needs a password", "give --remote-password-file");
    else if (error && link->state == LINK_SELECTING)
        redis_link_fail(link, STATUS_DENIED, "refused the database's number", reply->bytes);
    else if (redis_equals(redis_field(reply, "mode"), "sentinel"))
        redis_link_fail(link, STATUS_UNAVAILABLE, "is a Sentinel", "name the servers themselves");
    else if (node->standalone && !node->standby.master &&
             redis_equals(redis_field(reply, "role"), "replica"))
        redis_link_fail(link, STATUS_UNAVAILABLE, "is a replica", "name its master too");
    else if ((link->state = step_after(link)) == LINK_READY)
        become_ready(link, reply);
}

static void on_closed(uv_handle_t *poll)
{
    free(poll->data);
}

void redis_hang_up(struct redis_link *link)
{
    link->client = NULL;
    if (link->resolving) {
        uv_cancel((uv_req_t *)&link->resolver);
    } else if (link->socket >= 0) {
        uv_close((uv_handle_t *)&link->poll, on_closed);
        close(link->socket);
    } else {
        free(link);
    }
}

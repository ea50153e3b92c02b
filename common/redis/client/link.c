/* A connection to one node: commands go out in order, and replies come back in that order. A
 * command that times out keeps its place in the queue, so that its late reply goes to no other. */
#include <errno.h>
#include <stdlib.h>

#include "common/redis/client/reader.h"
#include "common/redis/client/state.h"

enum {
    EARLY_FLUSH_BYTES = 8 << 10, /* so that the node starts on a large batch while it is built */
    KEPT_OUTPUT_BYTES = 1 << 20,
    READS_A_TURN = 4,
    FIRST_REST_MS = 10,
    MOST_REST_MS = 400,
};

static struct redis_link *start_link(struct redis_client *client, struct redis_node *node,
                                     bool blocking, uint64_t now)
{
    struct redis_link *link = malloc(sizeof *link);
    struct redis_reader *reader = link ? redis_reader_new() : NULL;
    if (!reader) {
        free(link);
        return NULL;
    }
    *link = (struct redis_link){.next = client->links,
                                .client = client,
                                .node = node,
                                .blocking = blocking,
                                .socket = -1,
                                .reader = reader,
                                .heard_at = now,
                                .earliest = UINT64_MAX};
    client->links = link;
    node->holders++;
    return link;
}

static struct redis_link *free_blocking_link(const struct redis_client *client,
                                             const struct redis_node *node)
{
    struct redis_link *coming = NULL;
    for (struct redis_link *link = client->links; link; link = link->next) {
        if (link->node != node || !link->blocking || link->retired || link->sent.first)
            continue;
        if (link->state == LINK_READY)
            return link;
        coming = link;
    }
    return coming;
}

struct redis_link *redis_link_to(struct redis_client *client, struct redis_node *node,
                                 bool blocking, uint64_t now)
{
    struct redis_link *link = blocking ? free_blocking_link(client, node) : node->link;
    if (link)
        return link->state == LINK_READY ? link : NULL;
    if (now < node->retry_at || !(link = start_link(client, node, blocking, now)))
        return NULL;
    if (!blocking)
        node->link = link;
    redis_dial(link);
    return NULL;
}

/* A failure to write shows as an event on the socket. */
void redis_link_flush(struct redis_link *link)
{
    struct resp *output = &link->output;
    if (link->socket < 0 || link->state == LINK_DROPPED)
        return;
    while (link->written < output->length) {
        const ssize_t sent = send(link->socket, output->bytes + link->written,
                                  output->length - link->written, MSG_NOSIGNAL);
        if (sent <= 0)
            break;
        link->written += (size_t)sent;
    }
    if (link->written == output->length) {
        resp_reset(output, KEPT_OUTPUT_BYTES);
        link->written = 0;
    } else if (link->written > output->length / 2) {
        output->length -= link->written;
        memmove(output->bytes, output->bytes + link->written, output->length);
        link->written = 0;
    }
    const int events = UV_READABLE | (output->length > 0 ? UV_WRITABLE : 0);
    if (events != link->events)
        uv_poll_start(&link->poll, events, redis_link_on_event);
    link->events = events;
}

bool redis_link_send(struct redis_link *link, struct redis_command *command, uint64_t now)
{
    struct resp *output = &link->output;
    const size_t before = output->length;
    redis_command_write(command, output);
    if (output->broken) {
        output->length = before;
        output->broken = false;
        return false;
    }
    if (!link->sent.first) {
        link->heard_at = now;
        redis_wake_at(link->client, now + command->call.block_ms + REDIS_SUSPECT_MS);
    }
    if (command->deadline < link->earliest) {
        link->earliest = command->deadline;
        redis_wake_at(link->client, command->deadline);
    }
    redis_push(&link->sent, command);
    link->client->unflushed = true;
    if (output->length >= EARLY_FLUSH_BYTES && !(link->events & UV_WRITABLE))
        redis_link_flush(link);
    return true;
}

static void retire(struct redis_link *link)
{
    link->retired = true;
    if (link->node->link == link)
        link->node->link = NULL;
    redis_wake_at(link->client, 0);
}

void redis_links_retire(struct redis_client *client, const struct redis_node *node)
{
    for (struct redis_link *link = client->links; link; link = link->next)
        if (link->node == node && link->state == LINK_READY)
            retire(link);
}

void redis_link_drop(struct redis_link *link, const struct status *cause)
{
    link->state = LINK_DROPPED;
    retire(link);
    if (link->socket >= 0)
        uv_poll_stop(&link->poll);
    for (struct redis_command *command; (command = redis_pop(&link->sent));)
        redis_route_lost(command, cause);
}

void redis_link_fail(struct redis_link *link, enum status_code code, const char *what,
                     const char *why)
{
    struct redis_client *client = link->client;
    struct redis_node *node = link->node;
    redis_node_fail(node, &node->trouble, code, "%s%s%.300s", what, why ? ": " : "",
                    why ? why : "");
    const unsigned first = code == STATUS_DENIED ? MOST_REST_MS : FIRST_REST_MS;
    node->retry_at = redis_now() + redis_back_off(client, node->failures++, first, MOST_REST_MS);
    node->turn += link->state != LINK_READY;
    if (!node->standby.master)
        client->troubled = node;
    const struct status cause = node->trouble;
    redis_link_drop(link, &cause);
}

static bool take_reply(void *context, const struct redis_reply *reply)
{
    struct redis_link *link = context;
    struct redis_command *command = link->sent.first;
    if (link->state != LINK_READY)
        redis_dial_answered(link, reply);
    else if (!command)
        redis_link_fail(link, STATUS_UNAVAILABLE, "sent a reply to no command", NULL);
    else if (command->asking)
        command->asking = false;
    else
        redis_route_answered(redis_pop(&link->sent), link->node, reply);
    return link->state != LINK_DROPPED;
}

static void socket_failed(struct redis_link *link, int error)
{
    redis_link_fail(link, STATUS_UNAVAILABLE,
                    link->state == LINK_READY ? "broke the connection" : "cannot be reached",
                    error ? strerror(error) : "it closed the connection");
}

static void receive(struct redis_link *link)
{
    char *incoming = link->client->incoming;
    ssize_t got = sizeof link->client->incoming;
    for (int reads = 0; reads < READS_A_TURN && got == sizeof link->client->incoming; reads++) {
        got = recv(link->socket, incoming, sizeof link->client->incoming, 0);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (got <= 0) {
            socket_failed(link, got < 0 ? errno : 0);
            return;
        }
        if (link->state == LINK_READY)
            link->heard_at = redis_now();
        const char *fault =
            redis_reader_feed(link->reader, incoming, (size_t)got, take_reply, link);
        if (fault)
            redis_link_fail(link, STATUS_UNAVAILABLE, "does not speak as Redis does", fault);
        if (link->state == LINK_DROPPED)
            return;
    }
}

void redis_link_on_event(uv_poll_t *poll, int error, int events)
{
    struct redis_link *link = poll->data;
    /* Replies that came before an error still count, and reading tells which error it is. */
    if (error || (events & UV_READABLE))
        receive(link);
    if (error && link->state != LINK_DROPPED)
        socket_failed(link, ECONNRESET);
    if (events & UV_WRITABLE)
        redis_link_flush(link);
}

static void expire_overdue(struct redis_link *link, uint64_t now)
{
    link->earliest = UINT64_MAX;
    struct status failure;
    uint32_t told = 0;
    for (struct redis_command *command = link->sent.first; command; command = command->next) {
        if (command->over)
            continue;
        if (now < command->deadline) {
            if (command->deadline < link->earliest)
                link->earliest = command->deadline;
            continue;
        }
        if (told != command->call.timeout_ms) {
            told = command->call.timeout_ms;
            redis_node_fail(link->node, &failure, STATUS_UNAVAILABLE, "did not answer within %u ms",
                            told);
        }
        command->uncertain = true;
        redis_command_report(command, NULL, &failure);
    }
}

/* A link that owes an answer. */
static void watch_silence(struct redis_link *link, uint64_t now)
{
    struct redis_client *client = link->client;
    const struct redis_command *first = link->sent.first;
    const uint64_t due = link->heard_at + (first ? first->call.block_ms : 0);
    const uint64_t suspect_at = due + REDIS_SUSPECT_MS;
    const bool abandoned = (!first || first->over) && now >= due + client->timeout_ms;
    const bool replaced = first && !first->probe && !link->node->master && now >= suspect_at &&
                          client->owners[first->slot] && !first->node;
    if (abandoned || replaced) {
        redis_link_fail(link, STATUS_UNAVAILABLE, "does not answer", NULL);
        return;
    }
    if (now >= suspect_at && (link->node->master || client->counters.masters == 0))
        redis_map_want(client);
    redis_wake_at(client, now < suspect_at ? suspect_at : now + REDIS_SUSPECT_MS / 4);
}

static void watch(struct redis_link *link, uint64_t now)
{
    /* If the loop was held up, the answers may be waiting. */
    if (link->socket >= 0 && link->state != LINK_DIALLING &&
        now >= link->heard_at + REDIS_SUSPECT_MS && (link->sent.first || link->state != LINK_READY))
        receive(link);
    if (link->state == LINK_DROPPED)
        return;
    if (now >= link->earliest)
        expire_overdue(link, now);
    redis_wake_at(link->client, link->earliest);
    const struct redis_command *first = link->sent.first;
    const bool idle = !first && link->state == LINK_READY;
    const bool needless =
        link->retired || !(link->node->listed || link->node->master || link->node->holders > 1);
    if ((idle && needless) || (first && first->over && link->blocking))
        redis_link_drop(link, NULL);
    else if (!idle)
        watch_silence(link, now);
}

void redis_links_watch(struct redis_client *client, uint64_t now)
{
    for (struct redis_link *link = client->links; link; link = link->next)
        if (link->state != LINK_DROPPED)
            watch(link, now);
    for (struct redis_link **at = &client->links, *link; (link = *at);) {
        if (link->state != LINK_DROPPED) {
            at = &link->next;
            continue;
        }
        *at = link->next;
        link->node->holders--;
        redis_reader_free(link->reader);
        resp_reset(&link->output, 0);
        redis_hang_up(link);
    }
}

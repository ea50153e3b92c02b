/* Commands to the test servers, and the changes to a Cluster that are made of them. */
#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/redis/client/reader.h"
#include "tests/support/redis/cluster.h"

enum {
    TIMEOUT_S = 10,
    KEYS_AT_ONCE = 1000
};

int cluster_connect(const struct cluster *cluster, unsigned node)
{
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)cluster->nodes[node].port),
                                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct timeval timeout = {.tv_sec = TIMEOUT_S};
    const int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0)
        return -1;
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect(connection, (const struct sockaddr *)&address, sizeof address) == 0)
        return connection;
    close(connection);
    return -1;
}

static bool copy_reply(struct arena *arena, const struct redis_reply *from, struct redis_reply *to)
{
    *to = *from;
    if (from->kind == REDIS_STRING || from->kind == REDIS_ERROR) {
        char *bytes = arena_alloc(arena, from->length + 1, 1);
        to->bytes = bytes ? memcpy(bytes, from->bytes, from->length + 1) : NULL;
        return bytes != NULL;
    }
    if (from->kind != REDIS_ARRAY)
        return true;
    to->items = arena_alloc(arena, from->length, sizeof *to->items);
    for (size_t i = 0; to->items && i < from->length; i++)
        if (!copy_reply(arena, &from->items[i], &to->items[i]))
            return false;
    return to->items != NULL;
}

struct exchange {
    struct arena *arena;
    const struct redis_reply *reply;
};

static bool keep_reply(void *context, const struct redis_reply *reply)
{
    struct exchange *exchange = context;
    struct redis_reply *copy = arena_alloc(exchange->arena, 1, sizeof *copy);
    if (copy && copy_reply(exchange->arena, reply, copy))
        exchange->reply = copy;
    return false;
}

static const struct redis_reply *exchange_on(struct cluster *cluster, int connection,
                                             const struct resp *command)
{
    struct exchange exchange = {.arena = &cluster->replies};
    struct redis_reader *reader = redis_reader_new();
    bool good = reader && send(connection, command->bytes, command->length, MSG_NOSIGNAL) ==
                              (ssize_t)command->length;
    while (good && !exchange.reply) {
        char bytes[16384];
        const ssize_t got = recv(connection, bytes, sizeof bytes, 0);
        good = got > 0 && !redis_reader_feed(reader, bytes, (size_t)got, keep_reply, &exchange);
    }
    redis_reader_free(reader);
    return exchange.reply;
}

static void split(struct resp *command, const char *line)
{
    size_t words = 1;
    for (const char *at = line; *at; at++)
        words += *at == ' ';
    resp_begin(command, words);
    for (; words > 0; words--) {
        const size_t length = strcspn(line, " ");
        resp_word(command, line, length);
        line += length + 1;
    }
}

const struct redis_reply *cluster_send(struct cluster *cluster, int node,
                                       const struct resp *command)
{
    static const char why[] = "the server did not answer";
    static const struct redis_reply silence = {REDIS_ERROR, sizeof why - 1, .bytes = why};
    arena_clear(&cluster->replies);
    const int connection = node < 0 ? -1 : cluster_connect(cluster, (unsigned)node);
    if (connection < 0)
        return &silence;
    if (cluster->options.password) {
        struct resp greeting = {0};
        resp_begin(&greeting, 2);
        resp_text(&greeting, "AUTH");
        resp_text(&greeting, cluster->options.password);
        exchange_on(cluster, connection, &greeting);
        resp_reset(&greeting, 0);
    }
    const struct redis_reply *reply = exchange_on(cluster, connection, command);
    close(connection);
    return reply ? reply : &silence;
}

const struct redis_reply *cluster_ask(struct cluster *cluster, int node, const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    struct resp command = {0};
    split(&command, line);
    const struct redis_reply *reply = cluster_send(cluster, node, &command);
    resp_reset(&command, 0);
    return reply;
}

static enum status_code accepted(const struct redis_reply *reply, struct status *status)
{
    return reply->kind == REDIS_ERROR ? status_fail(status, STATUS_UNAVAILABLE, "%s", reply->bytes)
                                      : STATUS_OK;
}

static bool runs(const struct cluster *cluster, unsigned node)
{
    return cluster->nodes[node].pid > 0 && !cluster->nodes[node].frozen;
}

enum status_code cluster_promote(struct cluster *cluster, unsigned replica, struct status *status)
{
    const char *line = cluster->options.masters ? "CLUSTER FAILOVER TAKEOVER" : "REPLICAOF NO ONE";
    return accepted(cluster_ask(cluster, (int)replica, "%s", line), status);
}

static int node_at(const struct cluster *cluster, const struct redis_reply *port)
{
    for (unsigned i = 0; i < cluster->count; i++)
        if (redis_is(port, REDIS_INTEGER) && port->integer == cluster->nodes[i].port)
            return (int)i;
    return -1;
}

int cluster_slot_owner(struct cluster *cluster, unsigned slot)
{
    unsigned witness = 0;
    while (witness < cluster->count && !runs(cluster, witness))
        witness++;
    if (witness == cluster->count)
        return -1;
    if (cluster->options.masters == 0)
        return (int)witness;
    const struct redis_reply *map = cluster_ask(cluster, (int)witness, "CLUSTER SLOTS");
    for (size_t i = 0; redis_item(redis_item(map, i), 2); i++) {
        const struct redis_reply *range = map->items[i].items;
        if (range[0].integer <= slot && slot <= range[1].integer)
            return node_at(cluster, redis_item(&range[2], 1));
    }
    return -1;
}

int cluster_key_owner(struct cluster *cluster, const char *key)
{
    return cluster_slot_owner(cluster, redis_slot(key, strlen(key)));
}

static enum status_code migrate(struct cluster *cluster, int from, unsigned to,
                                const struct redis_reply *keys, struct status *status)
{
    const char *password = cluster->options.password;
    struct resp command = {0};
    resp_begin(&command, 7 + (password ? 2 : 0) + keys->length);
    resp_text(&command, "MIGRATE");
    resp_text(&command, "127.0.0.1");
    resp_number(&command, cluster_peer_port(cluster, to));
    resp_text(&command, "");
    resp_number(&command, 0);
    resp_number(&command, TIMEOUT_S * UINT64_C(1000));
    if (password) {
        resp_text(&command, "AUTH");
        resp_text(&command, password);
    }
    resp_text(&command, "KEYS");
    for (size_t i = 0; i < keys->length; i++)
        resp_word(&command, keys->items[i].bytes, keys->items[i].length);
    const struct redis_reply *reply = cluster_send(cluster, from, &command);
    resp_reset(&command, 0);
    return accepted(reply, status);
}

static enum status_code move_keys(struct cluster *cluster, unsigned slot, int from, unsigned to,
                                  struct status *status)
{
    for (;;) {
        const struct redis_reply *keys =
            cluster_ask(cluster, from, "CLUSTER GETKEYSINSLOT %u %d", slot, KEYS_AT_ONCE);
        if (!redis_item(keys, 0))
            return accepted(keys, status);
        TRY(migrate(cluster, from, to, keys, status));
    }
}

static enum status_code set_slot(struct cluster *cluster, unsigned node, unsigned slot,
                                 const char *state, unsigned other, struct status *status)
{
    return accepted(cluster_ask(cluster, (int)node, "CLUSTER SETSLOT %u %s %s", slot, state,
                                cluster->nodes[other].id),
                    status);
}

enum status_code cluster_begin_move(struct cluster *cluster, unsigned slot, unsigned to, bool keys,
                                    struct status *status)
{
    const int from = cluster_slot_owner(cluster, slot);
    if (from < 0 || from == (int)to)
        return status_fail(status, STATUS_BAD_REQUEST, "slot %u is on node %d", slot, from);
    TRY(set_slot(cluster, to, slot, "IMPORTING", (unsigned)from, status));
    TRY(set_slot(cluster, (unsigned)from, slot, "MIGRATING", to, status));
    return keys ? move_keys(cluster, slot, from, to, status) : STATUS_OK;
}

static long current_epoch(struct cluster *cluster, unsigned node)
{
    static const char name[] = "cluster_current_epoch:";
    const char *found = strstr(cluster_ask(cluster, (int)node, "CLUSTER INFO")->bytes, name);
    return found ? strtol(found + strlen(name), NULL, 10) : -1;
}

/* A node that takes a slot raises its epoch. One that took the next before it heard of that could
 * choose the same epoch, and lose its slot to the old owner's gossip. */
static enum status_code await_epoch(struct cluster *cluster, unsigned node, long epoch,
                                    struct status *status)
{
    for (int polls = 0; current_epoch(cluster, node) < epoch; polls++) {
        if (polls == TIMEOUT_S * 1000)
            return status_fail(status, STATUS_UNAVAILABLE, "node %u missed epoch %ld", node, epoch);
        usleep(1000);
    }
    return STATUS_OK;
}

enum status_code cluster_end_move(struct cluster *cluster, unsigned slot, unsigned to,
                                  struct status *status)
{
    const int from = cluster_slot_owner(cluster, slot);
    TRY(move_keys(cluster, slot, from, to, status));
    TRY(set_slot(cluster, to, slot, "NODE", to, status));
    const long epoch = current_epoch(cluster, to);
    for (unsigned i = 0; i < cluster->count; i++) {
        if (i == to || !runs(cluster, i))
            continue;
        TRY(await_epoch(cluster, i, epoch, status));
        (void)set_slot(cluster, i, slot, "NODE", to, status); /* which a replica refuses */
    }
    return STATUS_OK;
}

enum status_code cluster_move_slot(struct cluster *cluster, unsigned slot, unsigned to,
                                   struct status *status)
{
    TRY(cluster_begin_move(cluster, slot, to, false, status));
    return cluster_end_move(cluster, slot, to, status);
}

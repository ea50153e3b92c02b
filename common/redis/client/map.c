/* The nodes, and which of them serves each slot. While a map is wanted, one node after another is
 * probed with CLUSTER SLOTS, without waiting for the last, which may hang. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/plain.h"
#include "common/redis/client/internal.h"

enum {
    MAX_NODES = 4096,
    FIRST_PROBE_GAP_MS = 50,
    MOST_PROBE_GAP_MS = 400,
    CALM_MS = 2000, /* without a probe, which ends a spell of trouble */
};

struct redis_node *redis_node(struct redis_client *client, const struct address *endpoint)
{
    struct redis_node **at = &client->nodes;
    for (; *at; at = &(*at)->next)
        if (address_equals(&(*at)->endpoint, endpoint))
            return *at;
    if (client->node_count == MAX_NODES || !(*at = calloc(1, sizeof **at)))
        return NULL;
    client->node_count++;
    (*at)->client = client;
    (*at)->endpoint = *endpoint;
    return *at;
}

void redis_node_fail(const struct redis_node *node, struct status *status, enum status_code code,
                     const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(status->message, sizeof status->message, format, arguments);
    va_end(arguments);
    status->code = code;
    const bool brackets = strchr(node->endpoint.host, ':') != NULL;
    status_prefix(status, "the store at %s%s%s:%u ", brackets ? "[" : "", node->endpoint.host,
                  brackets ? "]" : "", node->endpoint.port);
    plain_text(status->message);
}

/* [host, port, ...]. A nil or empty host is that of the node that answered; "?" is unknown. */
static struct redis_node *listed_node(struct redis_client *client, const struct redis_node *from,
                                      const struct redis_reply *entry)
{
    const struct redis_reply *host = redis_item(entry, 0);
    uint64_t port;
    if (!redis_number(redis_item(entry, 1), &port) ||
        !(redis_is(host, REDIS_STRING) || redis_is(host, REDIS_NIL)))
        return NULL;
    const char *name = host->length > 0 ? host->bytes : from->endpoint.host;
    struct address endpoint;
    if (!address_set(&endpoint, name, strlen(name), port))
        return NULL;
    struct redis_node *node = redis_node(client, &endpoint);
    if (node)
        node->listed = true;
    return node;
}

/* [first slot, last slot, master, replicas...] */
static bool read_range(const struct redis_reply *range, uint64_t *first, uint64_t *last)
{
    return redis_number(redis_item(range, 0), first) && redis_number(redis_item(range, 1), last) &&
           *first <= *last && *last < REDIS_SLOTS && redis_item(range, 2) &&
           range->length < MAX_NODES;
}

static bool is_map(const struct redis_reply *reply)
{
    if (!redis_item(reply, 0) || reply->length > REDIS_SLOTS)
        return false;
    uint64_t first;
    uint64_t last;
    for (size_t i = 0; i < reply->length; i++)
        if (!read_range(&reply->items[i], &first, &last))
            return false;
    return true;
}

static void forget_unlisted(struct redis_client *client)
{
    for (struct redis_node **at = &client->nodes, *node; (node = *at);) {
        if (node->seed || node->listed || node->master || node->holders > 0 || node->standbys) {
            at = &node->next;
            continue;
        }
        *at = node->next;
        client->node_count--;
        if (client->troubled == node)
            client->troubled = NULL;
        free(node);
    }
}

static void adopt(struct redis_client *client, const struct redis_node *from,
                  const struct redis_reply *map)
{
    memset(client->owners, 0, sizeof client->owners);
    for (struct redis_node *node = client->nodes; node; node = node->next)
        node->listed = false;
    for (size_t i = 0; i < map->length; i++) {
        const struct redis_reply *range = &map->items[i];
        uint64_t first;
        uint64_t last;
        if (!read_range(range, &first, &last))
            continue;
        struct redis_node *master = listed_node(client, from, &range->items[2]);
        for (uint64_t slot = first; slot <= last; slot++)
            client->owners[slot] = master;
        for (size_t replica = 3; replica < range->length; replica++)
            listed_node(client, from, &range->items[replica]);
    }
}

/* For a server that is no cluster, or may not tell its slots and so will redirect. */
static void stand_in(struct redis_client *client, struct redis_node *node)
{
    if (redis_is_deposed(node))
        return;
    for (size_t slot = 0; slot < REDIS_SLOTS; slot++) {
        const struct redis_node *owner = client->owners[slot];
        if (!owner || owner->trouble.code || redis_is_deposed(owner))
            client->owners[slot] = node;
    }
}

static void count_masters(struct redis_client *client)
{
    for (struct redis_node *node = client->nodes; node; node = node->next)
        node->master = false;
    client->counters.masters = 0;
    for (size_t slot = 0; slot < REDIS_SLOTS; slot++) {
        struct redis_node *owner = client->owners[slot];
        if (owner && !owner->master) {
            owner->master = true;
            client->counters.masters++;
        }
    }
    for (struct redis_node *node = client->nodes; node; node = node->next) {
        client->counters.failovers += node->mapped && !node->master;
        node->mapped = node->master;
    }
}

static void probe_answered(const struct redis_result *result)
{
    struct redis_node *node = result->context;
    struct redis_client *client = node->client;
    node->probed = false;
    if (is_map(result->reply)) {
        adopt(client, node, result->reply);
    } else if (redis_error_is(result->reply, "NOPERM") ||
               (node->seed && redis_error_is(result->reply, "ERR"))) {
        stand_in(client, node);
    } else {
        if (!result->reply)
            client->probe_at = 0;
        return;
    }
    count_masters(client);
    forget_unlisted(client);
    redis_wake_at(client, 0);
}

static bool worth_probing(const struct redis_node *node, uint64_t now)
{
    const struct redis_connection *connection = node->connection;
    return !node->probed && now >= node->retry_at &&
           !(connection && connection->sent.first && now > connection->heard_at + REDIS_SUSPECT_MS);
}

/* They take turns. */
static struct redis_node *next_to_probe(struct redis_client *client, uint64_t now)
{
    struct redis_node *node = client->nodes;
    for (size_t skipped = client->probe_turn % client->node_count; skipped > 0; skipped--)
        node = node->next;
    for (size_t tried = 0; tried < client->node_count; tried++) {
        client->probe_turn++;
        if (worth_probing(node, now))
            return node;
        node = node->next ? node->next : client->nodes;
    }
    return NULL;
}

void redis_map_want(struct redis_client *client)
{
    client->map_wanted = true;
    redis_wake_at(client, client->probe_at);
}

void redis_map_refresh(struct redis_client *client, uint64_t now)
{
    if (!client->map_wanted)
        return;
    if (now < client->probe_at) {
        redis_wake_at(client, client->probe_at);
        return;
    }
    client->map_wanted = false;
    if (client->probe_at > 0 && now > client->probe_at + CALM_MS)
        client->probes = 0;
    struct redis_node *node = next_to_probe(client, now);
    if (!node) {
        client->probe_at = now + REDIS_POLL_MS;
        return;
    }
    client->probe_at =
        now + redis_back_off(client, client->probes++, FIRST_PROBE_GAP_MS, MOST_PROBE_GAP_MS);
    node->probed = redis_probe(node, "CLUSTER", "SLOTS", probe_answered);
}

static void free_nodes(struct redis_node *nodes)
{
    for (struct redis_node *node = nodes, *next; node; node = next) {
        next = node->next;
        free_nodes(node->standbys);
        free(node);
    }
}

void redis_map_free(struct redis_client *client)
{
    free_nodes(client->nodes);
}

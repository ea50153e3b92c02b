/* Notices that a master may have lost writes. A master's replication id names its history, and
 * changes when it restarts or is promoted. It is read as each connection comes up, and then twice a
 * second, which also finds a dead master that no command is going to. */
#include <stdio.h>

#include "common/redis/client/internal.h"

enum {
    HEARTBEAT_MS = 600
};

/* What the master has answered before may be gone with its history. */
static void begin_replication_id(struct redis_client *client, struct redis_node *node,
                                 const char *id)
{
    client->counters.failovers += node->replication_id[0] != 0 && node->master;
    snprintf(node->replication_id, sizeof node->replication_id, "%s", id);
    node->deposed_until = 0;
    redis_standbys_void(node);
}

void redis_replication_note(struct redis_client *client, struct redis_node *node,
                            const struct redis_reply *info, bool fresh_connection)
{
    const char *id = redis_info(info, "master_replid");
    if (id ? strncmp(node->replication_id, id, sizeof node->replication_id - 1) != 0
           : fresh_connection)
        begin_replication_id(client, node, id ? id : "?");
    redis_standbys_note(node, info);
}

static void heartbeat_answered(const struct redis_result *result)
{
    struct redis_node *node = result->context;
    struct redis_client *client = node->client;
    node->checked = false;
    redis_replication_note(client, node, result->reply, false);
    const bool demoted = redis_info_is(result->reply, "role", "slave");
    if (demoted)
        redis_connections_retire(client, node);
    if (demoted || !result->reply || redis_is_deposed(node))
        redis_map_want(client);
    redis_standbys_probe(node);
}

void redis_replication_watch(struct redis_client *client, uint64_t now)
{
    if (client->counters.masters == 0)
        return;
    if (now >= client->heartbeat_at) {
        client->heartbeat_at = now + redis_back_off(client, 0, HEARTBEAT_MS, HEARTBEAT_MS);
        for (struct redis_node *node = client->nodes; node; node = node->next)
            if (node->master && !node->checked)
                node->checked = redis_probe(node, "INFO", "replication", heartbeat_answered);
    }
    redis_wake_at(client, client->heartbeat_at);
}

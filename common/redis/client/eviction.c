/* Asks each master whether it would evict keys that, like a table's, never expire. */
#include "common/redis/client/internal.h"

/* A server that refuses to tell is given the benefit of the doubt. */
static void take_policy(const struct redis_result *result)
{
    struct status *status = result->context;
    const char *policy = redis_info(result->reply, "maxmemory_policy");
    const bool unlimited = redis_info_is(result->reply, "maxmemory", "0");
    if (policy && !unlimited && strncmp(policy, "allkeys", strlen("allkeys")) == 0)
        status_set(status, STATUS_UNAVAILABLE,
                   "the store would evict rows, since a master has maxmemory-policy %.*s: set "
                   "noeviction",
                   (int)strspn(policy, "abcdefghijklmnopqrstuvwxyz-"), policy);
    else if (result->failure && !result->reply)
        *status = *result->failure;
}

static unsigned first_slot(const struct redis_node *master)
{
    unsigned slot = 0;
    while (slot < REDIS_SLOTS - 1 && master->client->owners[slot] != master)
        slot++;
    return slot;
}

enum status_code redis_check_eviction(struct redis_client *client, struct status *status)
{
    const struct redis_call call = {.done = take_policy, .context = status, .repeatable = true};
    status->code = STATUS_OK;
    for (struct redis_node *node = client->nodes; node; node = node->next) {
        if (!node->master)
            continue;
        struct redis_command *command = redis_command(client, "INFO");
        redis_add_text(command, "memory");
        redis_set_slot(command, first_slot(node));
        redis_send(command, &call, status);
    }
    redis_wait(client, 0);
    return status->code;
}

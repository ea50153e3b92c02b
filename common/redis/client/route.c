/* Where a command goes, and what follows from each answer. The errors that are acted on here all
 * mean that the command did not run, so it goes again whether it is repeatable or not. */
#include "common/redis/client/internal.h"

enum {
    FIRST_DELAY_MS = 4,
    MOST_DELAY_MS = 200,
    EAGER_ATTEMPTS = 4
};

static struct redis_node *target(const struct redis_command *command)
{
    return command->node ? command->node : command->client->owners[command->slot];
}

static void park(struct redis_command *command, uint64_t until)
{
    redis_push(&command->client->parked, command);
    redis_wake_at(command->client, until < command->deadline ? until : command->deadline);
}

static bool is_outdated(const struct redis_command *command)
{
    return command->call.steady && command->call.failovers != command->client->counters.failovers;
}

static void interrupt(struct redis_command *command, const struct redis_reply *reply)
{
    struct status failure;
    status_set(&failure, STATUS_BUSY, "a master of the store has been replaced or restarted");
    redis_command_finish(command, reply, &failure);
}

void redis_route(struct redis_command *command, uint64_t now)
{
    struct redis_client *client = command->client;
    struct redis_node *node = target(command);
    if (is_outdated(command)) {
        park(command, now);
        return;
    }
    if (command->call.replicated && node && redis_is_deposed(node))
        node = NULL;
    struct redis_connection *connection =
        node ? redis_connection_to(client, node, command->call.block_ms > 0, now) : NULL;
    if (connection && redis_connection_send(connection, command, now))
        return;
    if (!command->probe && (!node || node->trouble.code)) {
        redis_map_want(client);
        redis_command_hold(command, NULL);
        command->asking = false;
    }
    park(command, now + REDIS_POLL_MS);
}

static void expire(struct redis_command *command, const struct redis_node *node)
{
    struct status failure;
    if (node && node->trouble.code)
        failure = node->trouble;
    else if (node && redis_is_deposed(node))
        redis_node_fail(node, &failure, STATUS_UNAVAILABLE,
                        "has been replaced by its replica: name that too");
    else if (node && command->obstacle)
        redis_node_fail(node, &failure, STATUS_UNAVAILABLE, "still answered %s after %u ms",
                        command->obstacle, command->call.timeout_ms);
    else if (node)
        redis_node_fail(node, &failure, STATUS_UNAVAILABLE, "did not answer within %u ms",
                        command->call.timeout_ms);
    else if (command->client->counters.masters > 0)
        status_set(&failure, STATUS_UNAVAILABLE, "no node of the store serves hash slot %u",
                   command->slot);
    else
        redis_node_fail(command->client->nodes, &failure, STATUS_UNAVAILABLE,
                        "did not tell its hash slots within %u ms", command->call.timeout_ms);
    redis_command_finish(command, NULL, &failure);
}

/* The node that a parked command waits for. Before there is a map, that is the last to fail. */
static const struct redis_node *awaited(const struct redis_command *command)
{
    const struct redis_client *client = command->client;
    const struct redis_node *node = target(command);
    return !node && client->counters.masters == 0 ? client->troubled : node;
}

void redis_route_parked(struct redis_client *client, uint64_t now)
{
    struct redis_queue waiting = client->parked;
    client->parked = (struct redis_queue){0};
    for (struct redis_command *command; (command = redis_pop(&waiting));) {
        const struct redis_node *node = awaited(command);
        const bool hopeless =
            node && now < node->retry_at && (command->probe || node->trouble.code == STATUS_DENIED);
        if (command->over)
            redis_command_release(command);
        else if (is_outdated(command))
            interrupt(command, NULL);
        else if (now >= command->deadline || hopeless)
            expire(command, node);
        else if (now < command->not_before)
            park(command, command->not_before);
        else
            redis_route(command, now);
    }
}

/* Sends it to its slot's owner after a pause. */
static void put_off(struct redis_command *command, const char *obstacle)
{
    struct redis_client *client = command->client;
    client->counters.retries++;
    redis_command_hold(command, NULL);
    command->asking = false;
    command->obstacle = obstacle;
    command->not_before =
        redis_now() + redis_back_off(client, command->attempts++, FIRST_DELAY_MS, MOST_DELAY_MS);
    park(command, command->not_before);
}

/* At once, unless it seems to be going round in circles. */
static void send_again(struct redis_command *command, const char *obstacle)
{
    struct redis_client *client = command->client;
    const uint64_t now = redis_now();
    command->asking = command->node != NULL;
    command->obstacle = obstacle;
    if (command->attempts++ < EAGER_ATTEMPTS) {
        redis_route(command, now);
        return;
    }
    command->not_before = now + redis_back_off(client, command->attempts - EAGER_ATTEMPTS,
                                               FIRST_DELAY_MS, MOST_DELAY_MS);
    park(command, command->not_before);
}

/* "MOVED 3999 127.0.0.1:6381". An empty host is that of the node that answered. */
static struct redis_node *redirection(struct redis_client *client, const struct redis_node *from,
                                      const char *text, uint64_t *slot)
{
    const char *first = strchr(text, ' ');
    const char *second = first ? strchr(first + 1, ' ') : NULL;
    const char *colon = second ? strrchr(second, ':') : NULL;
    uint64_t port;
    if (!colon || !redis_digits(first + 1, (size_t)(second - first - 1), slot) ||
        *slot >= REDIS_SLOTS || !redis_digits(colon + 1, strlen(colon + 1), &port))
        return NULL;
    const bool same = colon == second + 1;
    const char *host = same ? from->endpoint.host : second + 1;
    struct address endpoint;
    if (!address_set(&endpoint, host, same ? strlen(host) : (size_t)(colon - host), port))
        return NULL;
    return redis_node(client, &endpoint);
}

static bool follow(struct redis_command *command, const struct redis_node *from,
                   const struct redis_reply *error)
{
    struct redis_client *client = command->client;
    const bool moved = redis_error_is(error, "MOVED");
    if (!moved && !redis_error_is(error, "ASK"))
        return false;
    uint64_t slot;
    struct redis_node *node = redirection(client, from, error->bytes, &slot);
    if (!node)
        return false;
    client->counters.redirections++;
    command->slot = (unsigned)slot;
    if (moved) {
        client->counters.failovers += node->listed && !node->master; /* It was a replica. */
        client->owners[slot] = node;
        node->master = true;
        redis_map_want(client);
    }
    redis_command_hold(command, moved ? NULL : node);
    send_again(command, moved ? "MOVED" : "ASK");
    return true;
}

/* Redis 6.2 wraps the error of a script's command in one of its own, after ": -". */
static bool has_cause(const struct redis_reply *error, const char *word)
{
    const char *inner =
        redis_error_is(error, "ERR Error running script") ? strstr(error->bytes, ": -") : NULL;
    const struct redis_reply cause = {.kind = REDIS_ERROR,
                                      .bytes = inner ? inner + strlen(": -") : error->bytes};
    return redis_error_is(&cause, word);
}

static bool wait_out(struct redis_command *command, const struct redis_node *node,
                     const struct redis_reply *error)
{
    static const struct {
        const char *word;
        bool remap, demoted;
    } passing[] = {
        {.word = "TRYAGAIN"},
        {.word = "LOADING"},
        {.word = "BUSY"},
        {.word = "NOREPLICAS"},
        {.word = "CLUSTERDOWN", .remap = true},
        {.word = "READONLY", .remap = true, .demoted = true},
        {.word = "MASTERDOWN", .remap = true, .demoted = true},
        {.word = "UNBLOCKED", .remap = true, .demoted = true},
    };
    for (size_t i = 0; i < sizeof passing / sizeof *passing; i++) {
        if (!has_cause(error, passing[i].word))
            continue;
        if (passing[i].remap)
            redis_map_want(command->client);
        /* A new connection asks for its role, and for its name's address, which may have changed.
         */
        if (passing[i].demoted)
            redis_connections_retire(command->client, node);
        put_off(command, passing[i].word);
        return true;
    }
    return false;
}

static void refused(struct redis_command *command, const struct redis_node *node,
                    const struct redis_reply *error)
{
    enum status_code code = STATUS_UNAVAILABLE;
    if (redis_error_is(error, "NOAUTH") || redis_error_is(error, "NOPERM"))
        code = STATUS_DENIED;
    else if (has_cause(error, "OOM"))
        code = STATUS_OUT_OF_MEMORY;
    /* A script keeps what it wrote before it failed. A full Redis refuses only its first write. */
    command->uncertain |= command->script && code != STATUS_OUT_OF_MEMORY;
    struct status failure;
    redis_node_fail(node, &failure, code, "answered: %.300s", error->bytes);
    redis_command_finish(command, error, &failure);
}

void redis_route_answered(struct redis_command *command, struct redis_node *node,
                          const struct redis_reply *reply)
{
    if (reply->kind != REDIS_ERROR || command->over) {
        if (!command->call.replicated || !redis_standbys_hold(node, command, reply))
            redis_command_finish(command, reply, NULL);
    } else if (command->script && !command->in_full && redis_error_is(reply, "NOSCRIPT")) {
        command->in_full = true;
        send_again(command, "NOSCRIPT");
    } else if (command->probe ||
               !(follow(command, node, reply) || wait_out(command, node, reply))) {
        refused(command, node, reply);
    }
}

void redis_route_voided(struct redis_command *command, const struct redis_reply *reply)
{
    command->uncertain = true;
    if (command->call.repeatable && !command->over && !command->client->closing)
        put_off(command, NULL);
    else
        interrupt(command, reply);
}

void redis_route_lost(struct redis_command *command, const struct status *cause)
{
    command->uncertain = true;
    if (command->call.repeatable && !command->over && !command->client->closing)
        put_off(command, NULL);
    else
        redis_command_finish(command, NULL, cause);
}

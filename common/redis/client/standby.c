/* Holds a `replicated` command's answer back until no failover can undo it.
 *
 * A master's standbys are the servers that could take its place: the replicas that it lists and,
 * outside a Cluster, the other seeds. Answers wait in rounds. A round reads the master's
 * replication offset, and asks each standby until it has come that far. One that is down, that does
 * not follow this master, or that may never be promoted, is not waited for. But one that only this
 * client cannot ask is still online to its master, which then tells how far it has come.
 *
 * WAIT alone would not do. It cannot tell a replica that has died from one that has been promoted,
 * and after a planned failover by Sentinel the old master takes writes for some seconds more. A
 * standby that says it has been promoted deposes its master: the answers that wait are void, and
 * the next seed that is a master takes over. */
#include <stdlib.h>

#include "common/redis/client/internal.h"

enum {
    UNLISTED_MS = 60000, /* how long a replica is remembered once its master no longer lists it */
    /* A master that has not stepped down by then has only lost a replica. The first is Sentinel's
     * failover-timeout; a Cluster tells its old master at once. */
    DEPOSED_MS = 180000,
    DEPOSED_IN_CLUSTER_MS = 1000,
    EAGER_PROBES = 8, /* of a round; later ones wait for the timer */
};

static struct redis_node *enlist(struct redis_node *master, const struct address *endpoint,
                                 uint64_t now)
{
    struct redis_node **at = &master->standbys;
    while (*at && !address_equals(&(*at)->endpoint, endpoint))
        at = &(*at)->next;
    if (!*at && (*at = calloc(1, sizeof **at)))
        **at = (struct redis_node){
            .client = master->client, .endpoint = *endpoint, .standby.master = master};
    if (*at) {
        (*at)->listed = true;
        (*at)->standby.listed_at = now;
    }
    return *at;
}

static void warn(const struct redis_node *node, const char *what)
{
    struct status trouble = node->trouble;
    if (!trouble.code)
        redis_node_fail(node, &trouble, STATUS_UNAVAILABLE, "does not answer INFO");
    status_prefix(&trouble, "%s: ", what);
    if (node->client->warn)
        node->client->warn(trouble.message);
}

/* Behind NAT, several replicas may be listed with one address. The slowest counts. */
static void take_account(struct redis_standby *standby, const char *line)
{
    static const char online_label[] = ",state=online,offset=";
    const char *found = strstr(line, online_label);
    if (!found || found > line + strcspn(line, "\r"))
        return;
    const uint64_t offset = strtoull(found + strlen(online_label), NULL, 10);
    if (!standby->online || offset < standby->acknowledged)
        standby->acknowledged = offset;
    standby->online = true;
}

/* Each replica has a line "slave0:ip=10.0.0.2,port=6379,state=online,offset=14,...". */
static void enlist_replicas(struct redis_node *master, const struct redis_reply *info, uint64_t now)
{
    static const char host_label[] = ":ip=", port_label[] = ",port=";
    for (const char *host = info->bytes; (host = strstr(host, host_label));) {
        host += strlen(host_label);
        const size_t length = strcspn(host, ",\r");
        struct address endpoint;
        struct redis_node *node;
        if (strncmp(host + length, port_label, strlen(port_label)) == 0 &&
            address_set(&endpoint, host, length,
                        strtoull(host + length + strlen(port_label), NULL, 10)) &&
            (node = enlist(master, &endpoint, now)))
            take_account(&node->standby, host);
    }
}

static void review_account(struct redis_node *node, uint64_t now)
{
    struct redis_standby *standby = &node->standby;
    if (standby->online && standby->acknowledged != standby->acknowledged_before) {
        standby->acknowledged_before = standby->acknowledged;
        standby->acknowledged_at = now;
        standby->stalled = false;
    }
    const bool hidden = standby->online && standby->standing == STANDING_DOWN;
    if (hidden && !standby->reported)
        warn(node, "cannot ask a replica, so a failover to it may go unnoticed and lose writes");
    standby->reported = hidden;
}

/* A master that still is one takes writes again once no successor is left. */
static void reinstate(struct redis_node *master, uint64_t now)
{
    bool gone = false;
    for (const struct redis_node *node = master->standbys; node; node = node->next) {
        const struct redis_standby *standby = &node->standby;
        if (standby->succeeded && (standby->standing != STANDING_DOWN ||
                                   now < standby->down_at + master->client->timeout_ms))
            return;
        gone |= standby->succeeded;
    }
    if (!gone)
        return;
    master->deposed_until = 0;
    for (struct redis_node *node = master->standbys; node; node = node->next)
        node->standby.succeeded = false;
    redis_wake_at(master->client, 0);
}

void redis_standbys_note(struct redis_node *master, const struct redis_reply *info)
{
    const uint64_t now = redis_now();
    if (!redis_info_is(info, "role", "master"))
        return;
    for (struct redis_node *node = master->standbys; node; node = node->next)
        node->standby.online = false;
    enlist_replicas(master, info, now);
    for (struct redis_node *node = master->standbys; node; node = node->next)
        review_account(node, now);
    if (master->master && redis_is_deposed(master))
        reinstate(master, now);
    for (struct redis_node *node = master->client->nodes; node; node = node->next)
        if (master->standalone && node->seed && node != master)
            enlist(master, &node->endpoint, now);
}

static void end_all(struct redis_queue *queue, bool replicated)
{
    struct redis_queue ended = *queue;
    *queue = (struct redis_queue){0};
    for (struct redis_command *command; (command = redis_pop(&ended));) {
        struct redis_reply *answer = command->answer;
        command->answer = NULL;
        if (replicated)
            redis_command_finish(command, answer, NULL);
        else
            redis_route_voided(command, answer);
        free(answer);
    }
}

void redis_standbys_void(struct redis_node *master)
{
    end_all(&master->round.commands, false);
    end_all(&master->round.next, false);
}

static void advance(struct redis_node *master);

static void depose(struct redis_node *master)
{
    master->deposed_until = redis_now() + (master->standalone ? DEPOSED_MS : DEPOSED_IN_CLUSTER_MS);
    redis_map_want(master->client);
    redis_standbys_void(master);
}

static enum redis_standing judge(const struct redis_node *node, const struct redis_reply *info)
{
    const char *replication_id = node->standby.master->replication_id;
    /* A connection that breaks for the first time proves nothing: Sentinel closes them as it
     * promotes. */
    if (!redis_is(info, REDIS_STRING))
        return node->failures == 1 ? STANDING_UNKNOWN : STANDING_DOWN;
    if (redis_info_is(info, "master_replid2", replication_id))
        return STANDING_SUCCEEDS;
    return redis_info_is(info, "master_replid", replication_id) &&
                   redis_info_is(info, "master_link_status", "up") &&
                   !redis_info_is(info, "slave_priority", "0")
               ? STANDING_FOLLOWS
               : STANDING_APART;
}

static void advance_soon(struct redis_node *master)
{
    if (master->round.probes++ < EAGER_PROBES)
        advance(master);
    else
        redis_wake_at(master->client, 0);
}

static void standby_answered(const struct redis_result *result)
{
    struct redis_node *node = result->context;
    struct redis_standby *standby = &node->standby;
    const enum redis_standing standing = judge(node, result->reply);
    const bool promoted = standing == STANDING_SUCCEEDS && !standby->succeeded;
    node->checked = false;
    if (standing == STANDING_DOWN && standby->standing != STANDING_DOWN)
        standby->down_at = redis_now();
    if (standing != STANDING_UNKNOWN || standby->standing != STANDING_DOWN)
        standby->standing = standing;
    if (redis_is(result->reply, REDIS_STRING))
        standby->succeeded = standing == STANDING_SUCCEEDS;
    standby->offset = redis_info_number(result->reply, "slave_repl_offset");
    standby->answered_round = standby->asked_round;
    if (promoted)
        depose(standby->master);
    advance_soon(standby->master);
}

static void ask(struct redis_node *node)
{
    if (node->checked)
        return;
    node->standby.asked_round = node->standby.master->round.number;
    node->checked = redis_probe(node, "INFO", "replication", standby_answered);
}

static void master_answered(const struct redis_result *result)
{
    struct redis_node *master = result->context;
    struct redis_round *round = &master->round;
    round->measuring = false;
    if (!redis_is(result->reply, REDIS_STRING))
        return;
    const bool again = round->measured;
    if (!again)
        round->offset = redis_info_number(result->reply, "master_repl_offset");
    round->measured = round->measured_round == round->number;
    redis_replication_note(master->client, master, result->reply, false);
    if (!redis_info_is(result->reply, "role", "master"))
        redis_standbys_void(master);
    if (again)
        advance_soon(master);
    else
        advance(master);
}

static void prompt_answered(const struct redis_result *result)
{
    struct redis_node *master = result->context;
    master->round.prompting = false;
}

static bool is_known_through_master(const struct redis_standby *standby)
{
    return standby->standing == STANDING_DOWN && standby->online && !standby->stalled;
}

/* Like one that is asked, it is given up after half the time-out without a sign of life. */
static bool awaits_account(struct redis_node *node)
{
    struct redis_standby *standby = &node->standby;
    const struct redis_round *round = &standby->master->round;
    if (!is_known_through_master(standby) || !round->measured ||
        standby->acknowledged >= round->offset)
        return false;
    const uint64_t since =
        standby->acknowledged_at > round->began_at ? standby->acknowledged_at : round->began_at;
    standby->stalled = redis_now() > since + node->client->timeout_ms / 2;
    if (standby->stalled)
        warn(node, "writes go on without a replica that acknowledges none");
    return !standby->stalled;
}

static bool is_awaited(const struct redis_node *node)
{
    const struct redis_standby *standby = &node->standby;
    const struct redis_round *round = &standby->master->round;
    if (standby->standing == STANDING_DOWN || !node->listed)
        return false;
    if (standby->standing == STANDING_UNKNOWN || standby->answered_round != round->number)
        return true;
    return standby->standing == STANDING_FOLLOWS && round->measured &&
           standby->offset < round->offset;
}

/* Asks whoever has yet to tell what the round needs. True if nobody has. */
static bool poll_round(struct redis_node *master)
{
    struct redis_round *round = &master->round;
    bool behind = false;
    for (struct redis_node *node = master->standbys; node; node = node->next)
        behind |= awaits_account(node);
    /* Unprompted, a replica tells its master only once a second. */
    if (behind && !round->prompting && round->prompted_round != round->number) {
        round->prompted_round = round->number;
        round->prompting = redis_prompt_replicas(master, prompt_answered);
    }
    bool complete = round->measured && !behind;
    if (!complete && !round->measuring) {
        round->measured_round = round->number;
        round->measuring = redis_probe(master, "INFO", "replication", master_answered);
    }
    for (struct redis_node *node = master->standbys; node; node = node->next)
        if (is_awaited(node)) {
            ask(node);
            complete = false;
        }
    return complete;
}

static void begin_round(struct redis_node *master)
{
    struct redis_round *round = &master->round;
    if (round->commands.first || !round->next.first)
        return;
    round->commands = round->next;
    round->next = (struct redis_queue){0};
    round->number++;
    round->began_at = redis_now();
    round->probes = 0;
    round->measured = false;
    poll_round(master);
}

static void advance(struct redis_node *master)
{
    if (master->round.commands.first && poll_round(master))
        end_all(&master->round.commands, true);
    begin_round(master);
}

bool redis_standbys_hold(struct redis_node *master, struct redis_command *command,
                         const struct redis_reply *reply)
{
    const struct redis_node *node = master->standbys;
    while (node && node->standby.standing == STANDING_DOWN &&
           !is_known_through_master(&node->standby))
        node = node->next;
    if (!node && !redis_is_deposed(master))
        return false;
    command->answer = redis_is_deposed(master) ? NULL : redis_reply_copy(reply);
    if (!command->answer) {
        redis_route_voided(command, reply);
        return true;
    }
    redis_command_hold(command, master);
    redis_push(&master->round.next, command);
    begin_round(master);
    redis_wake_at(master->client, redis_now() + REDIS_POLL_MS);
    return true;
}

/* In a Cluster the map tells of a failover, so only a standby that is down needs watching. */
void redis_standbys_probe(struct redis_node *master)
{
    for (struct redis_node *node = master->standbys; node; node = node->next)
        if (node->listed && (master->standalone || node->standby.standing == STANDING_DOWN))
            ask(node);
}

static void expire(struct redis_node *master, struct redis_queue *queue, uint64_t now)
{
    struct redis_queue waiting = *queue;
    *queue = (struct redis_queue){0};
    for (struct redis_command *command; (command = redis_pop(&waiting));) {
        if (now < command->deadline) {
            redis_push(queue, command);
            continue;
        }
        struct status failure;
        redis_node_fail(master, &failure, STATUS_UNAVAILABLE,
                        "did not pass it on to its replicas within %u ms",
                        command->call.timeout_ms);
        command->uncertain = true;
        free(command->answer);
        redis_command_finish(command, NULL, &failure);
    }
}

static void forget_unlisted(struct redis_node *master, uint64_t now)
{
    for (struct redis_node **at = &master->standbys, *node; (node = *at);) {
        node->listed &= now < node->standby.listed_at + UNLISTED_MS ||
                        (node->standby.succeeded && redis_is_deposed(master));
        if (node->listed || node->holders > 0) {
            at = &node->next;
            continue;
        }
        *at = node->next;
        free(node);
    }
}

void redis_standbys_watch(struct redis_client *client, uint64_t now)
{
    for (struct redis_node *master = client->nodes; master; master = master->next) {
        forget_unlisted(master, now);
        if (!master->round.commands.first)
            continue;
        expire(master, &master->round.commands, now);
        expire(master, &master->round.next, now);
        if (master->master)
            advance(master);
        else
            redis_standbys_void(master);
        redis_wake_at(client, now + REDIS_POLL_MS);
    }
}

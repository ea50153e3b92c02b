/* What the parts of the client share. A command is built (command.c), routed by the map of slots
 * (route.c, map.c), and written to a connection (connection.c, dial.c). One that cannot go yet is
 * parked, and the client's timer (client.c) offers it again until its deadline. Its answer may have
 * to wait for the replicas (standby.c). Times are in milliseconds.
 *
 * Callbacks run only from that timer and from a connection's events. Connections are dropped only
 * there too, and freed only by the timer, so a callback cannot pull anything from under its caller.
 */
#ifndef HOTROW_REDIS_CLIENT_INTERNAL_H
#define HOTROW_REDIS_CLIENT_INTERNAL_H

#include "common/base/clock.h"
#include "common/redis/client/address.h"
#include "common/redis/client/client.h"
#include "common/redis/client/password.h"
#include "common/redis/client/resp.h"

enum {
    REDIS_POLL_MS = 10,     /* how often parked commands are looked at */
    REDIS_SUSPECT_MS = 200, /* a node that is silent for so long may have been replaced */
};

struct redis_script {
    struct redis_script *next;
    const char *source;
    char digest[41]; /* empty until a server has told it */
    bool asked;
};

struct redis_command {
    struct redis_command *next;
    struct redis_client *client;
    struct redis_call call;
    struct resp words;
    size_t word_count;
    struct redis_script *script;
    struct redis_node *node;    /* held, if it goes there whatever the map says */
    const char *obstacle;       /* the last error that put it off */
    struct redis_reply *answer; /* a copy, while it waits for the replicas */
    uint64_t deadline, not_before;
    unsigned slot, attempts;
    bool placed;   /* its slot is chosen */
    bool internal; /* the client's own, and not counted */
    bool probe;    /* tries `node` once */
    bool asking;   /* ASKING goes before it, and while it is on a connection, is not answered yet */
    bool in_full;  /* the script's source goes, not its digest */
    bool uncertain; /* it may have run */
    bool over;      /* called back or cancelled, but still in a queue */
};

struct redis_queue {
    struct redis_command *first, *last;
};

/* What a standby has last said of its master. */
enum redis_standing {
    STANDING_UNKNOWN,
    STANDING_FOLLOWS,
    STANDING_SUCCEEDS, /* it has been promoted, or follows one that has */
    STANDING_APART,
    STANDING_DOWN,
};

struct redis_standby {
    struct redis_node *master; /* NULL in a node that is no standby */
    enum redis_standing standing;
    bool succeeded; /* by its last answer */
    uint64_t offset;
    uint64_t asked_round, answered_round;
    uint64_t listed_at, down_at;

    /* Its master's account of it, which serves while it is down to this client. */
    bool online;
    bool stalled; /* it was waited for in vain, and has acknowledged nothing since */
    bool reported;
    uint64_t acknowledged, acknowledged_before; /* offsets */
    uint64_t acknowledged_at;
};

/* The answers of one master that wait for its standbys. */
struct redis_round {
    struct redis_queue commands;
    struct redis_queue next; /* answered since the round began */
    uint64_t number, measured_round, prompted_round;
    uint64_t began_at;
    uint64_t offset; /* that the standbys must reach, once it is measured */
    unsigned probes;
    bool measuring, measured, prompting;
};

struct redis_node {
    struct redis_node *next;
    struct redis_client *client;
    struct address endpoint;
    struct redis_connection *connection; /* that commands share */
    struct status trouble;               /* why the last connection failed, until one works */
    uint64_t retry_at;
    unsigned failures;
    unsigned turn;           /* among the addresses that its name has */
    unsigned holders;        /* connections and commands */
    char replication_id[41]; /* "?" if it would not say; empty before its first connection */
    bool seed;
    bool listed;  /* in the last map */
    bool mapped;  /* as a master */
    bool master;  /* by that map, or by a redirection since */
    bool probed;  /* its CLUSTER SLOTS is awaited */
    bool checked; /* its heartbeat is awaited */
    bool standalone;

    struct redis_node *standbys; /* nodes of their own, which only probes go to */
    struct redis_standby standby;
    struct redis_round round;
    uint64_t deposed_until; /* or 0 */
};

enum redis_connection_state {
    CONNECTION_DIALLING,
    CONNECTION_AUTHENTICATING,
    CONNECTION_SELECTING,
    CONNECTION_GREETING,
    CONNECTION_IDENTIFYING,
    CONNECTION_READY,
    CONNECTION_DROPPED,
};

struct redis_connection {
    struct redis_connection *next;
    struct redis_client *client;
    struct redis_node *node;
    enum redis_connection_state state;
    bool blocking;  /* takes one blocking command at a time */
    bool retired;   /* takes no more, and ends when it has its answers */
    bool resolving; /* `resolver` is under way */
    uv_getaddrinfo_t resolver;
    int socket; /* and `poll` is open, unless this is -1 */
    uv_poll_t poll;
    int events;
    struct tls *tls; /* or NULL */
    struct redis_reader *reader;
    struct resp output;
    size_t written;
    struct redis_queue sent;
    uint64_t heard_at; /* or when the wait for an answer began */
    uint64_t earliest; /* no deadline in `sent` is before this */
};

struct redis_client {
    uv_loop_t *loop;
    uv_timer_t timer;
    uv_prepare_t flusher;
    uint64_t wake_at;
    uint64_t random;
    uint32_t timeout_ms;
    unsigned database;
    char *user, *password_file;
    void (*warn)(const char *message);
    struct redis_password password;
    struct tls_context *tls; /* or NULL */
    bool unflushed, waiting, closing;
    struct redis_counters counters;

    struct redis_connection *connections;
    struct redis_queue parked;
    struct redis_command *spares;
    size_t spare_count;
    struct redis_script *scripts;

    struct redis_node *nodes;
    size_t node_count;
    struct redis_node *troubled; /* the last to fail */
    struct redis_node *owners[REDIS_SLOTS];
    bool map_wanted;
    uint64_t probe_at;
    unsigned probes; /* in this spell of trouble */
    size_t probe_turn;
    uint64_t heartbeat_at;

    char incoming[64 << 10];
};

static inline uint64_t redis_now(void)
{
    return clock_ns() / 1000000;
}

/* True for a master that a standby has replaced, but that has yet to step down. */
static inline bool redis_is_deposed(const struct redis_node *node)
{
    return node->deposed_until != 0 && redis_now() < node->deposed_until;
}

/* A large batch's commands have left the cache by the time that they are answered. Takes NULL. */
static inline void redis_prefetch(const struct redis_command *command)
{
    for (size_t at = 0; command && at < sizeof *command + 63; at += 64)
        __builtin_prefetch((const char *)command + at, 1);
}

static inline void redis_push(struct redis_queue *queue, struct redis_command *command)
{
    command->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = command;
    queue->last = command;
}

static inline struct redis_command *redis_pop(struct redis_queue *queue)
{
    struct redis_command *command = queue->first;
    if (command)
        redis_prefetch(queue->first = command->next);
    return command;
}

/* client.c */
void redis_wake_at(struct redis_client *client, uint64_t time);
/* Between half and all of a delay that doubles from `first` with each attempt, up to `most`. */
uint64_t redis_back_off(struct redis_client *client, unsigned attempts, unsigned first,
                        unsigned most);

/* command.c */
/* Sends two words to one node, once, with the node as the context. False without memory. */
bool redis_probe(struct redis_node *node, const char *name, const char *argument,
                 void (*done)(const struct redis_result *result));
/* Likewise, has a master ask its replicas at once how far they have come. */
bool redis_prompt_replicas(struct redis_node *node,
                           void (*done)(const struct redis_result *result));
void redis_command_write(const struct redis_command *command, struct resp *output);
void redis_command_hold(struct redis_command *command, struct redis_node *node);
/* Calls it back, unless it is over. `failure` may be NULL. */
void redis_command_report(struct redis_command *command, const struct redis_reply *reply,
                          const struct status *failure);
void redis_command_release(struct redis_command *command);
void redis_command_finish(struct redis_command *command, const struct redis_reply *reply,
                          const struct status *failure);
void redis_commands_free(struct redis_client *client);

/* route.c */
/* Writes it to a connection, or parks it. Never calls back. */
void redis_route(struct redis_command *command, uint64_t now);
void redis_route_parked(struct redis_client *client, uint64_t now);
void redis_route_answered(struct redis_command *command, struct redis_node *node,
                          const struct redis_reply *reply);
void redis_route_lost(struct redis_command *command, const struct status *cause);
/* For an answer from a master that may not keep what it has done. */
void redis_route_voided(struct redis_command *command, const struct redis_reply *reply);

/* map.c */
/* Finds or adds it. NULL without memory, or if there are too many. */
struct redis_node *redis_node(struct redis_client *client, const struct address *endpoint);
/* Fills `status` with "the store at HOST:PORT ..." */
void redis_node_fail(const struct redis_node *node, struct status *status, enum status_code code,
                     const char *format, ...) __attribute__((format(printf, 4, 5)));
void redis_map_want(struct redis_client *client);
void redis_map_refresh(struct redis_client *client, uint64_t now);
void redis_map_free(struct redis_client *client);

/* replication_id.c */
/* Takes an answer to INFO. */
void redis_replication_note(struct redis_client *client, struct redis_node *node,
                            const struct redis_reply *info, bool fresh_connection);
void redis_replication_watch(struct redis_client *client, uint64_t now);

/* standby.c */
/* Takes a master's answer to INFO. */
void redis_standbys_note(struct redis_node *master, const struct redis_reply *info);
/* Takes over a command that has been answered, unless there is nobody to wait for. */
bool redis_standbys_hold(struct redis_node *master, struct redis_command *command,
                         const struct redis_reply *reply);
/* Gives up the answers that wait. */
void redis_standbys_void(struct redis_node *master);
void redis_standbys_probe(struct redis_node *master);
void redis_standbys_watch(struct redis_client *client, uint64_t now);

/* connection.c */
/* One that can take a command now. If there is none it may start one. */
struct redis_connection *redis_connection_to(struct redis_client *client, struct redis_node *node,
                                             bool blocking, uint64_t now);
/* False without memory. */
bool redis_connection_send(struct redis_connection *connection, struct redis_command *command,
                           uint64_t now);
void redis_connection_flush(struct redis_connection *connection);
void redis_connection_on_event(uv_poll_t *poll, int error, int events);
void redis_connection_drop(struct redis_connection *connection, const struct status *cause);
/* Drops it, and leaves its node alone for a while. */
void redis_connection_fail(struct redis_connection *connection, enum status_code code,
                           const char *what, const char *why);
/* For a socket that has failed with this errno, or 0 if it was closed. */
void redis_connection_broke(struct redis_connection *connection, int error);
void redis_connections_retire(struct redis_client *client, const struct redis_node *node);
/* Ends what is overdue, and frees what was dropped. */
void redis_connections_watch(struct redis_client *client, uint64_t now);

/* dial.c */
void redis_dial(struct redis_connection *connection);
/* Takes a reply that comes before the connection is ready. */
void redis_dial_answered(struct redis_connection *connection, const struct redis_reply *reply);
/* Frees the connection, once libuv has let go of it. */
void redis_hang_up(struct redis_connection *connection);

#endif

/* A client of Redis or Valkey, a single server or a Cluster, on a libuv loop. That loop's thread
 * only; nothing here blocks it, but for reading the password's and TLS's files.
 *
 *     struct redis_command *command = redis_command(client, "HGET");
 *     redis_add_key(command, key, key_length);
 *     redis_add(command, field, field_length);
 *     TRY(redis_send(command, &(struct redis_call){.done = got, .repeatable = true}, status));
 *
 * Commands are pipelined to all nodes at once, and leave before the loop next sleeps. Until its
 * deadline, a command follows redirections, and waits out a failover, a node that is down or
 * loading, and a slot in motion. So commands in flight together may run in any order. One whose
 * connection breaks after it was sent is repeated only if it is `repeatable`. */
#ifndef HOTROW_REDIS_CLIENT_CLIENT_H
#define HOTROW_REDIS_CLIENT_CLIENT_H

#include <uv.h>

#include "common/base/status.h"
#include "common/redis/client/reply.h"
#include "common/redis/client/slot.h"
#include "common/redis/client/tls.h"

struct redis_client;
struct redis_command;
struct redis_node;

struct redis_config {
    const char *address;               /* redis[s]://HOST[:PORT][,HOST[:PORT]]...[/DATABASE] */
    const char *user;                  /* or NULL */
    const char *password_file;         /* or NULL; read again after a server refuses the password */
    struct tls_files tls;              /* for rediss://; likewise after a failure of TLS */
    uint32_t timeout_ms;               /* of a command that gives none */
    void (*warn)(const char *message); /* is told of trouble with a replica; may be NULL */
};

/* It and all that it points to last until the callback returns. */
struct redis_result {
    /* NULL on success. Else `denied` (user, password, rights or TLS), `out_of_memory` (the
     * server's) or `unavailable`, with a message that names the server; or `busy`, see `steady`. */
    const struct status *failure;
    const struct redis_reply *reply; /* with a failure: the server's answer, or NULL */
    bool uncertain;                  /* with a failure: the command may have run, or may yet */
    void *context;
    uint64_t tag;
};

struct redis_call {
    void (*done)(const struct redis_result *result); /* may send and cancel; may be NULL */
    void *context;
    uint64_t tag;
    uint32_t timeout_ms; /* 0: the client's */
    uint32_t block_ms;   /* what the command's BLOCK says: it gets that much longer, and a
                            connection to itself */
    bool repeatable;     /* running twice does no harm */
    /* It is answered once the master's replicas have all that the master had then. If the master
     * is replaced first, that is like a broken connection, except that the failure is `busy`. */
    bool replicated;
    /* It fails `busy` rather than be sent, or sent again, once the counter of failovers has left
     * this value. So it never reaches a master that has lost writes since the caller looked. */
    bool steady;
    uint64_t failovers;
};

struct redis_counters {
    uint64_t commands, failures, redirections, retries, connections;
    /* Rises within about a second when a master has restarted or been replaced, and so may have
     * lost writes. It may rise without cause, but not for a slot that moves. */
    uint64_t failovers;
    size_t in_flight;
    size_t masters; /* 0 until a server has answered */
};

/* Checks what redis_open would, the build's having hiredis included. Any thread. */
enum status_code redis_check(const struct redis_config *config, struct status *status);

/* Copies `config`. Connects when the first command needs it. */
enum status_code redis_open(uv_loop_t *loop, const struct redis_config *config,
                            struct redis_client **client, struct status *status);
/* Fails the commands in flight before it returns. The memory is freed as the loop runs on. Not from
 * a command's callback. */
void redis_close(struct redis_client *client);

/* Each starts a command, which must then go to redis_send. That is where a lack of memory shows:
 * the functions that follow take NULL. */
struct redis_command *redis_command(struct redis_client *client, const char *name);
/* A Lua script, sent by its digest where the server knows it. Add its keys, then its arguments.
 * `source` must outlive the client, and is recognised by its address. */
struct redis_command *redis_script(struct redis_client *client, const char *source, unsigned keys);

void redis_add(struct redis_command *command, const void *bytes, size_t length);
void redis_add_text(struct redis_command *command, const char *text);
void redis_add_number(struct redis_command *command, uint64_t number);
/* An argument for the caller to fill, before adding another. NULL if memory ran out. */
void *redis_add_room(struct redis_command *command, size_t length);
/* The first key chooses the node. */
void redis_add_key(struct redis_command *command, const void *key, size_t length);
/* Chooses the node for a command without keys, or saves hashing them. The default is slot 0. */
void redis_set_slot(struct redis_command *command, unsigned slot);

/* Takes the command. On success `done` is called once, later, from the loop. It fails only for lack
 * of memory, or while the client closes. */
enum status_code redis_send(struct redis_command *command, const struct redis_call *call,
                            struct status *status);
/* For a command that was sent and is not done: its `done` will not be called. It may still run. */
void redis_cancel(struct redis_command *command);
/* The node that a slot's commands would go to now, only to be compared; NULL if none is known. */
const struct redis_node *redis_owner(const struct redis_client *client, unsigned slot);
/* Writes what was sent now, for a caller that has other work before the loop sleeps. */
void redis_flush(struct redis_client *client);

/* Runs the loop until at most this many commands are in flight. Not from a callback. */
void redis_wait(struct redis_client *client, size_t in_flight);

/* Fails `unavailable` if a master may evict any key. It needs a command to have been answered, and
 * runs the loop until none is in flight. */
enum status_code redis_check_eviction(struct redis_client *client, struct status *status);

const struct redis_counters *redis_counters(const struct redis_client *client);

#endif

/* What the load is aimed at: the daemon, or Redis. A link is one connection, and belongs to one
 * thread. Each of its open requests has a slot, with the memory for its inputs. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_TARGET_H
#define HOTROW_CLI_LOADTEST_GENERATOR_TARGET_H

#include <sys/queue.h>

#include "clients/cli/loadtest/generator/internal.h"
#include "clients/cli/loadtest/generator/verify.h"

struct slot {
    TAILQ_ENTRY(slot) entry;
    uint32_t index;
    int64_t *ids;
    float *values; /* of an update */
    float *queries;

    enum load_kind kind;
    uint64_t id_count; /* of all features; fewer than usual at a trace's end */
    bool counted;      /* it was due after the warm-up */
    uint64_t due_ns;
    uint64_t sent_ns;
    uint64_t least_version; /* of the first table, when it was sent */
    uint64_t call;
    uint64_t ticket;

    uint64_t answered_ns;
    void *reply; /* NULL if it was refused */
};

TAILQ_HEAD(slot_queue, slot);

struct link {
    struct load *load;
    uint32_t depth;
    struct slot *slots;
    struct slot_queue free;
    struct slot_queue open; /* oldest first */
    struct slot *ready;     /* drawn, and waiting for its time */
    bool spent;             /* it has found the trace at its end */
    double due_ns;          /* of the next request, from the start of the run */
    /* Apart, so that neither the mix nor the pace changes the ids. */
    uint64_t id_random;
    uint64_t kind_random;
    uint64_t gap_random;
    uint64_t query_random;

    /* The target's. */
    void *session;
    int descriptor;
    char *inputs; /* request_input_bytes() of memory */
};

struct load_counters {
    uint64_t hits;
    uint64_t misses;
    uint64_t cpu_routed;
};

struct target {
    /* Lays the load out, and makes or reads its tables. */
    enum status_code (*prepare)(struct load *load, struct status *status);
    enum status_code (*clean)(struct load *load, struct status *status);
    /* These two may be NULL. The first makes generated tables anew. */
    enum status_code (*renew)(struct load *load, struct status *status);
    enum status_code (*count)(struct load *load, struct load_counters *counters,
                              struct status *status);

    /* Disconnect whatever the code. */
    enum status_code (*connect)(struct link *link, struct status *status);
    void (*disconnect)(struct link *link);
    /* Puts a drawn request where it is sent from, before its time. */
    enum status_code (*stage)(struct link *link, const struct slot *slot, struct status *status);
    enum status_code (*send)(struct link *link, struct slot *slot, struct status *status);
    /* Never waits: `*slot` is NULL if no reply is in. A refusal leaves its cause in `status`. */
    enum status_code (*receive)(struct link *link, struct slot **slot, struct status *status);
    /* Checks the slot's reply, with a verifier, and frees it. */
    enum status_code (*finish)(struct link *link, struct slot *slot, struct verifier *verifier,
                               struct status *status);
};

extern const struct target target_daemon, target_redis;

/* tables.c: the daemon's first four. */
enum status_code tables_prepare(struct load *load, struct status *status);
enum status_code tables_clean(struct load *load, struct status *status);
enum status_code tables_renew(struct load *load, struct status *status);
enum status_code tables_count(struct load *load, struct load_counters *counters,
                              struct status *status);
/* copy.c: reads the rows of a user's table that are most likely to be asked for. */
enum status_code copy_rows_to_check(struct load *load, struct status *status);

#endif

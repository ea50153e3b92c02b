/* A client's open calls, from send until their outcome is handed over or discarded.
 * The client's thread only. Zero is an empty table. */
#ifndef HOTROW_CLIENT_CALLS_H
#define HOTROW_CLIENT_CALLS_H

#include <sys/queue.h>

#include "clients/c/include/hotrow.h"
#include "common/base/arena.h"

enum call_state {
    CALL_WAITING,
    CALL_ANSWERED,
    CALL_ABANDONED, /* It keeps its msgid until the late reply has come. */
};

/* The result of `alloc`. */
struct grant {
    uint64_t buffer;
    uint64_t bytes;
};

struct call {
    struct hotrow_reply reply; /* first, so that the user's pointer leads back here */
    uint64_t number;           /* its low half is the msgid */
    const struct client_method *method;
    enum call_state state;
    enum hotrow_code code;
    const char *message;
    const struct client_buffers *buffers; /* where its results may lie */
    const struct grant *grant;
    int descriptor;     /* that came with the reply, or -1 */
    struct arena arena; /* holds the result or the message */
    TAILQ_ENTRY(call) link;
};

TAILQ_HEAD(call_queue, call);

struct calls {
    struct call **slots; /* indexed by the low bits of a number; numbers that collide are skipped */
    size_t capacity;
    size_t count;
    uint64_t last_number;
};

/* A waiting call with a new number. NULL without memory. */
struct call *calls_add(struct calls *calls, const struct client_method *method);
struct call *calls_find(const struct calls *calls, uint32_t msgid);
void calls_remove(struct calls *calls, const struct call *call);
/* Frees the table and the calls in it. */
void calls_clear(struct calls *calls);

void call_free(struct call *call);
/* Frees calls that are in no table. */
void call_queue_clear(struct call_queue *queue);

#endif

/* Lanes: the engine's threads. Each has a queue and a stream, and serves its kinds of request with
 * plain blocking code. It is handed all the requests that are waiting, in order, so it can merge
 * them; none is ever held back to fill a batch. */
#ifndef HOTROW_ENGINE_LANE_H
#define HOTROW_ENGINE_LANE_H

#include "daemon/engine/request.h"
#include "daemon/store/store.h"

/* What the lanes share. */
struct lane_context {
    struct store *store;
    struct tickets *tickets;
    struct limits limits;
    const char *const *data_roots;
    size_t data_root_count;
    _Atomic uint64_t probe_ns;
    _Atomic uint64_t fetch_ns;
    _Atomic uint64_t finish_ns;
};

struct lane;

struct lane_role {
    const char *name;
    bool urgent;
    /* Finishes every request of the list, which is linked by `next`. */
    void (*serve)(struct lane *lane, struct request *waiting);
    /* Optional. Runs before each sleep, and returns the clock_ns() at which to run again, or 0. */
    uint64_t (*tend)(struct lane *lane);
};

struct lane {
    struct lane_context *context;
    struct store *store;
    const struct backend_ops *ops;
    const struct limits *limits;
    struct stream *stream;
    struct tally tallies[TALLY_COUNT];          /* for collect() */
    struct gather_feature gathers[TALLY_COUNT]; /* for gather() */

    const struct lane_role *role;
    pthread_t thread;
    _Atomic(struct request *) queue; /* newest first */
    _Atomic bool roused;
    _Atomic bool sleeping;
    _Atomic bool stopping;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
};

enum status_code lane_start(struct lane *lane, const struct lane_role *role,
                            struct lane_context *context, struct status *status);
/* Serves what is queued first. A lane that never started may be stopped. */
void lane_stop(struct lane *lane);
void lane_push(struct lane *lane, struct request *request);
/* Has the lane tend soon. */
void lane_rouse(struct lane *lane);

/* Hands a request back; with a failure, its status holds the message. Read `next` before. */
void request_finish(struct request *request, enum status_code code);
/* Serves a list of requests one after another. */
void lane_serve_each(struct lane *lane, struct request *waiting,
                     enum status_code (*run)(struct lane *lane, struct request *request));

void lookup_serve(struct lane *lane, struct request *waiting);
void prefetch_serve(struct lane *lane, struct request *waiting); /* and release */
void write_serve(struct lane *lane, struct request *waiting);    /* update, delete and drop */
void build_serve(struct lane *lane, struct request *waiting);    /* create and load */
void topk_serve(struct lane *lane, struct request *waiting);
void select_serve(struct lane *lane, struct request *waiting);

#endif

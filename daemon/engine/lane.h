/* Lanes: the engine's threads. Each has a queue and a stream, and serves its kinds of request with
 * plain blocking code. It works in rounds: each session that has requests waiting gets a turn, and
 * the round's requests are served together, so they can be merged. None is ever held back to fill a
 * batch. */
#ifndef HOTROW_ENGINE_LANE_H
#define HOTROW_ENGINE_LANE_H

#include "daemon/engine/context.h"

/* The weight of a session's requests that ends its turn: about as many ids of lookups. */
#define LANE_TURN 8192

struct lane_kind {
    const char *name;
    bool urgent;
    bool bulk;       /* It serves heavy lookups or prefetches. */
    bool on_host;    /* It reads the host tier, with a CPU backend of its own. */
    bool per_device; /* Each device has one. Of the other kinds there is one for all. */
    bool watched;    /* It serves reads, so it never has reason to wait long. */
    /* Finishes every request of the list, which is linked by `next`. */
    void (*serve)(struct lane *lane, struct request *waiting);
    /* Instead, for a lane that merges nothing: finishes one request, or passes it on. */
    void (*serve_one)(struct lane *lane, struct request *request);
    /* Optional, where a turn has room for several requests. */
    uint64_t (*weigh)(const struct request *request);
    /* Optional. Runs before each sleep, and returns the clock_ns() at which to run again, or 0. */
    uint64_t (*tend)(struct lane *lane);
};

/* One session's requests that wait for a turn, oldest first. */
struct backlog {
    struct request *first;
    struct request *last;
    struct backlog *next;
};

struct lane {
    struct lane_context *context;
    struct store *store;
    struct device *device;
    struct scratch *scratch; /* the device's, or with `on_host` the host's; it has the backend */
    const struct backend_ops *ops;
    const struct limits *limits;
    struct stream *stream;
    struct streams streams; /* on every device, unless it is `per_device` or `on_host` */
    /* KERNEL_COUNTER_SETS of each, of which most lanes touch only a few. */
    struct kernel_counters *counter_sets; /* for collect() */
    struct gather_feature *gathers;       /* for gather() */

    const struct lane_kind *kind;
    pthread_t thread;
    bool started;
    _Alignas(64) _Atomic uint64_t progress_ns; /* of its latest step; 0 while it is idle */
    _Atomic uint64_t served_ns; /* when its latest round began, by the coarse clock */
    _Atomic uint64_t taken;     /* requests, but for the later steps of deferred ones */
    struct backlog *backlogs;   /* those that are not empty, in the order of their turns */
    struct backlog **backlogs_end;
    struct backlog sessionless;
    struct request *parked; /* which its `tend` takes up again, oldest first */
    _Alignas(64) _Atomic(struct request *) queue; /* newest first */
    _Atomic bool roused;
    _Atomic bool sleeping;
    _Atomic bool stopping;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
};

enum status_code lane_start(struct lane *lane, const struct lane_kind *kind,
                            struct lane_context *context, struct device *device,
                            struct scratch *scratch, struct status *status);
/* Serves what is queued first. A lane that never started may be stopped. */
void lane_stop(struct lane *lane);
/* Queues a list of requests, linked by `next`, so that they arrive together. */
void lane_push(struct lane *lane, struct request *requests);
/* The next round, or NULL. For the lane's own thread, which must then serve it. */
struct request *lane_take_round(struct lane *lane);
/* For its own thread: polls for at most `spin_ns`, and then sleeps, until a request arrives or
 * clock_ns() is `until_ns`, unless that is 0. */
void lane_await_work(struct lane *lane, uint64_t spin_ns, uint64_t until_ns);
/* Notes a step of a long request, on a lane's thread. Finishing a request is one too. */
void lane_note_progress(void);
/* For the thread of a lane that has `streams`: makes another device its own, until it turns back to
 * the first. */
void lane_turn_to(struct lane *lane, uint32_t device);
/* Has the lane tend soon. */
void lane_rouse(struct lane *lane);

/* That device's lane of this name, or the one that all devices share. */
struct lane *context_lane(const struct lane_context *context, enum lane_name name, uint32_t device);

static inline struct lane *lane_beside(const struct lane *lane, enum lane_name name)
{
    return context_lane(lane->context, name, lane->device->number);
}

/* Its place among the lanes of all devices. */
static inline size_t lane_number(const struct lane *lane)
{
    return (size_t)(lane - lane->context->lanes);
}

static inline enum lane_name lane_name_of(const struct lane *lane)
{
    return (enum lane_name)(lane_number(lane) % LANE_COUNT);
}

/* Whose temporary tables a request sees. */
uint64_t request_owner(const struct request *request);
/* Hands a request back; with a failure, its status holds the message. Read `next` before. */
void request_finish(struct request *request, enum status_code code);

#endif

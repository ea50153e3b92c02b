/* The state of the server and of its loops, which connections, calls and buffers all work on. */
#ifndef HOTROW_SERVER_SHARED_H
#define HOTROW_SERVER_SHARED_H

#include <pthread.h>
#include <sys/queue.h>
#include <uv.h>

#include "common/base/histogram.h"
#include "common/base/log.h"
#include "daemon/server/buffers/orphans.h"
#include "daemon/server/buffers/pool.h"
#include "daemon/server/server.h"
#include "daemon/server/traffic.h"
#include "protocol/unpack.h"

struct method_stats {
    uint64_t errors;
    struct histogram latency;
};

/* Of all connections. A buffer counts from the start of its `alloc` until the daemon has freed it.
 */
struct buffer_totals {
    uint64_t count;
    uint64_t host_bytes; /* see statistics_host_buffer_bytes() */
    uint64_t gpu_bytes;
    uint64_t device_bytes[DEVICE_LIMIT]; /* the same for each device */
    uint64_t last_id;
};

/* All of it with its mutex. */
struct statistics {
    _Alignas(64) pthread_mutex_t mutex;
    struct buffer_totals buffers;
    struct method_stats *methods; /* one for each row of the method table */
    uint64_t errors[STATUS_CODE_COUNT];
    struct traffic traffic;
    struct orphans orphans;
};

static inline uint64_t statistics_host_buffer_bytes(struct statistics *statistics)
{
    return statistics->buffers.host_bytes + orphans_bytes(&statistics->orphans);
}

/* Its own thread only, unless marked: see loop.h. */
struct loop {
    struct server *server;
    struct engine *engine; /* NULL once that may have closed */
    pthread_t thread;
    uv_loop_t events;
    uv_timer_t timeout_timer; /* runs only while something needs it */

    LIST_HEAD(, connection) connections;
    TAILQ_HEAD(waiting_connections, connection) waiting; /* for memory of the pool */
    uint64_t running_calls;
    uint64_t pool_jobs; /* on the thread pool: of buffers, and decodings */
    struct call *spare_calls;
    unsigned spare_count;
    msgpack_zone zone; /* of the message being decoded */
    bool worked;       /* since the loop last looked */
    bool draining;
    uint64_t unnoted_bytes; /* see shortage_note_sent() */

    /* Any thread. */
    _Alignas(64) struct request *_Atomic completed; /* newest first */
    atomic_bool sleeping;
    struct arrival *_Atomic arrivals;
    _Atomic uint64_t connection_count; /* arrivals included */
    _Atomic uint64_t stop_deadline_ns; /* 0 until it is to stop */
    _Atomic uint64_t pinged_ns;        /* 0 once it has woken since */
    uv_async_t wake;
};

/* Has the loop check its connections' time-outs (timeouts.h) for as long as one needs it. */
static inline void loop_watch_timeouts(struct loop *loop)
{
    if (!uv_is_active((uv_handle_t *)&loop->timeout_timer))
        uv_timer_again(&loop->timeout_timer);
}

/* Any thread, unless marked. */
struct server {
    struct server_config config;
    struct loop *loops;
    unsigned loop_count;                 /* those that have opened */
    _Atomic uint64_t widest_dim;         /* of all tables so far: it bounds the size of a reply */
    _Atomic uint64_t widest_bounded_dim; /* of those with `host_rows` */
    struct log_limit client_log;
    struct log_limit slow_log;
    atomic_bool stopping;
    _Atomic uint64_t failed_reloads;
    atomic_bool last_reload_failed;
    atomic_uint loops_running;
    uv_async_t wake; /* sent by a loop as it ends, and at a fault */

    /* The main thread only. */
    uv_loop_t events;
    uv_poll_t accepting;
    uv_timer_t retry;
    uv_signal_t signals[2];

    atomic_uint spare_connections; /* in use; see shortage_admit() */
    struct pool pool;
    struct statistics statistics;
};

static inline uint64_t server_connection_count(const struct server *server)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < server->loop_count; i++)
        count += server->loops[i].connection_count;
    return count;
}

/* With the statistics' mutex, once the loops run. */
static inline void server_note_dim(struct server *server, uint64_t dim, bool bounded)
{
    if (dim > server->widest_dim)
        server->widest_dim = dim;
    if (bounded && dim > server->widest_bounded_dim)
        server->widest_bounded_dim = dim;
}

/* msgpack-c takes 24 bytes to unpack a value that may have arrived as one, so a message is limited
 * in values as well as in bytes. The most ids of a request still fit in a plain array. */
static inline uint64_t server_message_values(const struct server *server)
{
    return server->config.limits.ids + (UINT64_C(1) << 16);
}

#endif

/* What the parts of the server share. The loop thread only, unless marked. */
#ifndef HOTROW_SERVER_STATE_H
#define HOTROW_SERVER_STATE_H

#include <sys/queue.h>
#include <uv.h>

#include "daemon/log.h"
#include "daemon/server/server.h"
#include "daemon/server/traffic.h"
#include "protocol/histogram.h"
#include "protocol/unpack.h"

struct method_stats {
    uint64_t errors;
    struct histogram latency;
};

/* Of all connections. A buffer counts from the start of its `alloc` until its memory is gone. */
struct buffer_totals {
    uint64_t count;
    uint64_t host_bytes;
    uint64_t gpu_bytes;
    uint64_t last_id;
    uint64_t jobs; /* on the thread pool */
};

struct server {
    struct server_config config;
    uv_loop_t loop;
    uv_poll_t accepting;
    uv_async_t wake;
    uv_signal_t signals[2];
    uv_timer_t sweep; /* runs only while something has a deadline */

    LIST_HEAD(, connection) connections;
    uint64_t connection_count;
    uint64_t submitted; /* calls that are running, of all connections */
    struct buffer_totals buffers;
    struct call *spare_calls;
    unsigned spare_count;
    msgpack_zone zone;                 /* of the message being decoded */
    struct method_stats *method_stats; /* one for each row of the method table */
    uint64_t widest_dim;               /* of all tables so far: it bounds the size of a reply */
    struct traffic traffic;
    struct log_limit client_log;
    bool worked; /* since the loop last looked */
    bool stopping;
    uint64_t stop_deadline_ns;

    /* Any thread. */
    struct request *_Atomic completed; /* newest first */
    atomic_bool sleeping;
};

/* The `done` of every request: hands it back to the loop. Any thread. */
void server_complete(struct request *request);

/* Has connection_sweep() called now and then, for as long as it asks. */
void server_start_sweeping(struct server *server);

/* msgpack-c takes 24 bytes to unpack a value that may have arrived as one, so a message is limited
 * in values as well as in bytes. The most ids of a request still fit in a plain array. */
static inline uint64_t server_message_values(const struct server *server)
{
    return server->config.limits.ids + (UINT64_C(1) << 16);
}

#endif

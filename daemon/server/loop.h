/* A loop: a thread that serves some of the connections, and never waits for the GPU or the disk.
 * A connection stays on its loop, with its calls and its buffers. Its own thread only, unless
 * marked; once that has ended, the main thread takes its place. */
#ifndef HOTROW_SERVER_LOOP_H
#define HOTROW_SERVER_LOOP_H

#include <sys/queue.h>

#include "daemon/server/shared.h"
#include "protocol/unpack.h"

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

/* The main thread calls these, in this order. The first starts the thread, and returns 0 or an
 * error of libuv's. */
int loop_open(struct loop *loop, struct server *server);
/* Takes over a client's socket. */
void loop_adopt(struct loop *loop, int socket);
/* It ends once what its clients have sent is answered, or at the latest deadline given. */
void loop_stop(struct loop *loop, uint64_t deadline_ns);
void loop_join(struct loop *loop);
/* When the engine has no request of it any more. */
void loop_close(struct loop *loop);

/* The `done` of every request: hands it back to its loop. Any thread. */
void loop_complete(struct request *request);

/* Wakes it, and returns the time of the oldest such call that it has not heeded. Any thread. */
uint64_t loop_ping(struct loop *loop);

/* Checks the connections' time-outs (timeouts.h) for as long as one needs it. */
void loop_watch_timeouts(struct loop *loop);

/* Closes every handle of a libuv loop, and then the loop. */
void loop_close_events(uv_loop_t *events);

#endif

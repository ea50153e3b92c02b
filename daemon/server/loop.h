/* A loop: a thread that serves some of the connections, and never waits for the GPU or the disk.
 * A connection stays on its loop, with its calls and its buffers. Its own thread only, unless
 * marked; once that has ended, the main thread takes its place. */
#ifndef HOTROW_SERVER_LOOP_H
#define HOTROW_SERVER_LOOP_H

#include "daemon/server/shared.h"

/* The main thread calls these, in this order. The first starts the thread, and returns 0 or an
 * error of libuv's. */
int loop_open(struct loop *loop, struct server *server);
/* Takes over a client's socket. */
void loop_adopt(struct loop *loop, int socket);
/* It ends once what its clients have sent is answered, or at the latest deadline given. */
void loop_stop(struct loop *loop, uint64_t deadline_ns);
/* When its thread has been joined, and the engine has no request of it any more. */
void loop_close(struct loop *loop);

/* Wakes it, and returns the time of the oldest such call that it has not heeded. Any thread. */
uint64_t loop_ping(struct loop *loop);

/* Closes every handle of a libuv loop, and then the loop. */
void loop_close_events(uv_loop_t *events);

#endif

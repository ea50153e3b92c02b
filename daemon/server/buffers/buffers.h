/* A connection's shared buffers. Its loop's thread only; their memory is made and freed on libuv's
 * thread pool.
 *
 * Only its own connection can name a buffer, `free` runs alone there, and a closed connection keeps
 * its buffers while a call of it runs. So no request outlives a buffer that it names. */
#ifndef HOTROW_SERVER_BUFFERS_BUFFERS_H
#define HOTROW_SERVER_BUFFERS_BUFFERS_H

#include "daemon/server/buffers/shared_memory.h"
#include "daemon/server/shared.h"

struct buffer {
    uint64_t id; /* unique in the daemon, and never 0 */
    struct shared_memory memory;
    int watch; /* for orphans.h, or -1 */
    LIST_ENTRY(buffer) link;
    struct buffers *owner;   /* NULL once that is gone */
    struct request *request; /* that waits for the job, if any does */
    uv_work_t job;
};

/* Zero, with the loop, is an empty one. */
struct buffers {
    struct loop *loop;
    LIST_HEAD(, buffer) list;
    uint64_t count;
    uint64_t bytes;
};

/* These two end, maybe at once, by setting the request's status and calling its `done`.
 * `*made` is then the new buffer, if the status is good. A GPU buffer lies on the request's device.
 */
void buffers_alloc(struct buffers *buffers, enum memory_kind kind, uint64_t bytes,
                   struct request *request, struct buffer **made);
void buffers_free(struct buffers *buffers, uint64_t id, struct request *request);
/* Frees them all, with nobody waiting. `buffers` itself may go at once. */
void buffers_abandon(struct buffers *buffers);

/* A failure is `not_found`, and its message lacks the subject: " is 7, but ...". */
enum status_code buffers_find(const struct buffers *buffers, uint64_t id, struct buffer **buffer,
                              struct status *status);

/* That of its newest GPU buffer, if it has any. */
struct optional buffers_device(const struct buffers *buffers);

/* Once. The daemon keeps no descriptor of a buffer that it has handed over. */
int buffer_take_descriptor(struct buffer *buffer);

#endif

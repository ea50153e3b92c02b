/* Reading a table from Redis, for the thread that builds it. That has a loop and connections
 * of its own, so a long read delays no fetch. Every call blocks. */
#ifndef HOTROW_REMOTE_COPY_H
#define HOTROW_REMOTE_COPY_H

#include "daemon/remote/remote.h"

/* It must not move. */
struct copy {
    uv_loop_t loop;
    struct redis_client *client;
    const struct streams *streams;
    struct replica *replica;
    struct status status;
    uint64_t values; /* read so far */
};

enum status_code copy_open(struct copy *copy, const struct remote_config *config,
                           const struct streams *streams, struct status *status);
void copy_close(struct copy *copy);

/* Gives a new replica its position, and reads its rows: all of them, or for a bounded table those
 * that `old` holds, if that is not NULL. The reservation shows the progress. It fails `unavailable`
 * if Redis has lost any of the table, or anything that `old` holds. */
enum status_code copy_fill(struct copy *copy, struct replica *replica, struct table *old,
                           struct reservation *reservation, struct status *status);
/* Applies the log to its end, which must not be before the position of `old`. That is frozen, or
 * NULL. */
enum status_code copy_finish(struct copy *copy, const struct table *old, struct status *status);

#endif

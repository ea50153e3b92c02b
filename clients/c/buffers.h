/* A client's shared buffers. The client's thread only. */
#ifndef HOTROW_CLIENT_BUFFERS_H
#define HOTROW_CLIENT_BUFFERS_H

#include <sys/queue.h>

#include "clients/c/driver.h"
#include "clients/c/include/hotrow.h"

struct client_buffer {
    struct hotrow_buffer public;
    struct driver_mapping mapping; /* of a GPU buffer */
    bool stale;                    /* its connection is lost; it stays mapped until it is freed */
    LIST_ENTRY(client_buffer) link;
};

LIST_HEAD(client_buffers, client_buffer);

/* NULL if the client has none of that id. */
struct client_buffer *client_buffers_find(const struct client_buffers *buffers, uint64_t id);
/* Unmaps them all, and tells the daemon nothing. */
/* The connection is lost. */
void client_buffers_outlive(struct client_buffers *buffers);
void client_buffers_clear(struct client_buffers *buffers);

#endif

/* The memory of a shared buffer: a sealed memfd that is pinned, or exported GPU memory that is
 * charged to the budget. Both calls can take long, so they are not for the loop thread. */
#ifndef HOTROW_SERVER_BUFFERS_SHARED_MEMORY_H
#define HOTROW_SERVER_BUFFERS_SHARED_MEMORY_H

#include "daemon/engine/engine.h"

/* Set the first five fields, and open it. */
struct shared_memory {
    struct backend *backend;
    struct engine *engine; /* NULL once the engine is gone, and its budget with it */
    uint32_t device;       /* the backend's position */
    enum memory_kind kind; /* MEMORY_PINNED or MEMORY_DEVICE */
    uint64_t bytes;        /* a multiple of shared_memory_unit() */
    uint8_t *data;
    int descriptor; /* -1 once somebody has taken it over */
    struct region region;
};

uint64_t shared_memory_unit(enum memory_kind kind);
/* It holds zeros. After a failure there is nothing to close. */
enum status_code shared_memory_open(struct shared_memory *memory, struct status *status);
void shared_memory_close(struct shared_memory *memory);

#endif

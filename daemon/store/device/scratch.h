/* Scratch: the memory that a request borrows while it runs, from two arenas made at start-up, so
 * that the hot path never calls the driver's allocator. What the device arena cannot hold goes to
 * pinned memory, which is slower and is logged; what the pinned arena cannot hold is allocated for
 * the occasion. Any thread may use the scratch, and one at a time a lease. */
#ifndef HOTROW_STORE_DEVICE_SCRATCH_H
#define HOTROW_STORE_DEVICE_SCRATCH_H

#include <pthread.h>

#include "common/base/log.h"
#include "kernels/backend.h"

struct scratch_arena {
    pthread_mutex_t mutex;
    uint8_t *base;
    uint64_t large_end;         /* where the part begins that is kept for small blocks */
    struct scratch_block *gaps; /* in address order */
};

struct scratch {
    struct backend *backend;
    struct scratch *first; /* whose pinned arena it uses: there is one for all devices */
    struct scratch_arena device;
    struct scratch_arena pinned;
    uint64_t device_bytes;
    struct log_limit spill_limit;
};

/* `first` may be the scratch itself. Otherwise it must be open for as long. */
enum status_code scratch_open(struct scratch *scratch, struct scratch *first,
                              struct backend *backend, uint64_t device_bytes,
                              struct status *status);
void scratch_close(struct scratch *scratch);

/* Borrowed memory that is given back together: struct lease lease = {.scratch = ...}. */
struct lease {
    struct scratch *scratch;
    struct scratch_block *blocks;
    uint64_t bytes;
};

/* 256-byte aligned, with any content. Asked for MEMORY_DEVICE it may give pinned memory.
 * NULL, with the status filled, on failure. */
void *lease_take(struct lease *lease, enum memory_kind kind, uint64_t bytes, struct status *status);
/* Device memory for a copy that only saves time. NULL unless a quarter of the arena stays free. */
void *lease_take_if_spare(struct lease *lease, uint64_t bytes);
/* No stream may still be using the memory. The lease can be used again. */
void lease_end(struct lease *lease);

#endif

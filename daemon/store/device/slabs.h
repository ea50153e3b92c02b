/* Slabs: regions of one unit, which small arrays share. Unlike the backend's own small allocations,
 * they can be handed to a view on the GPU. All but slabs_retire() need the budget's mutex. */
#ifndef HOTROW_STORE_DEVICE_SLABS_H
#define HOTROW_STORE_DEVICE_SLABS_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "kernels/backend.h"

#define SLAB_GRAIN 512

struct slab {
    struct region region;
    LIST_ENTRY(slab) link;
    uint64_t age;
    uint32_t free_grains;
    uint32_t taken[REGION_UNIT / SLAB_GRAIN / 32];
};

/* Zero is none. */
struct slabs {
    LIST_HEAD(, slab) all;
    _Atomic uint64_t age; /* of those from which memory may be taken */
};

/* For at most REGION_UNIT bytes. */
enum status_code slabs_take(struct slabs *slabs, struct backend *backend, uint64_t bytes,
                            struct slab **slab, void **memory, struct status *status);
void slabs_give(struct backend *backend, struct slab *slab, const void *memory, uint64_t bytes);

/* Nothing more is taken from the slabs that there are, since a view that has been cut off may yet
 * note its hits there. */
void slabs_retire(struct slabs *slabs);

#endif

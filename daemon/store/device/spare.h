/* Spare device memory: arrays of derived data, which the budget lends only while nothing else needs
 * the room. Tables, buffers and caches take it back; one spare array never takes another's place.
 *
 * Any thread may take an array back. It holds the budget's mutex and then the owner's, so nobody
 * may call these functions, or ask for any of the budget, while holding the owner's. */
#ifndef HOTROW_STORE_DEVICE_SPARE_H
#define HOTROW_STORE_DEVICE_SPARE_H

#include <sys/queue.h>

#include "daemon/store/device/budget.h"

struct caches;
struct device;

/* The owner sets the first three fields and the array's flags. */
struct spare {
    pthread_mutex_t *mutex;           /* the owner's: it guards the array, and all use of it */
    void (*lost)(struct spare *self); /* called under it, once the array has been taken back */
    uint64_t cache_bytes; /* that it leaves the shared caches, if they can use as many */
    struct gpu_array array;
    LIST_ENTRY(spare) link; /* while the array is not empty */
};

/* Keeps the content, but may move it. False, with nothing changed, if there is no room to spare. */
bool spare_resize(struct device *device, struct spare *spare, uint64_t bytes);
/* Whether there would be room for so many bytes, were the array freed first. */
bool spare_fits(struct device *device, const struct spare *spare, uint64_t bytes);
/* The caches get the room at their next rebalancing. */
void spare_free(struct device *device, struct spare *spare);

/* For caches.c, with the budget's mutex. */

uint64_t spares_charge(const struct caches *caches);
/* Takes back the arrays that are in the way of the caches, were `bytes` more in use. */
void spares_reclaim(struct caches *caches, uint64_t bytes);

#endif

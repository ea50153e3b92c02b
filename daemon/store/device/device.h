/* A device: one GPU, or the CPU backend in its place, with all the memory that tables share on it.
 * What one table has there is its residency (residency.h). Each part has its own locks. */
#ifndef HOTROW_STORE_DEVICE_DEVICE_H
#define HOTROW_STORE_DEVICE_DEVICE_H

#include "daemon/store/attach/gpu_views.h"
#include "daemon/store/device/caches.h"

struct device {
    uint32_t number; /* its position among the store's */
    struct backend *backend;
    struct budget budget;
    struct scratch scratch;
    struct caches caches;
    struct gpu_views views;
    const _Atomic bool *closing; /* the store's: the caches are not rebalanced any more */
};

/* Opens `devices[number]`, after those before it. A `budget` of 0 is half of what the GPU has free.
 * Close the device even if this fails. */
enum status_code device_open(struct device *devices, uint32_t number, struct backend *backend,
                             uint64_t budget, const _Atomic bool *closing, struct status *status);
void device_close(struct device *device);

/* Charges memory that the caller allocates itself to the budget, and gives it back. Both may resize
 * the shared caches, and so wait for the GPU. */
enum status_code device_charge(struct device *device, uint64_t bytes, struct status *status);
void device_refund(struct device *device, uint64_t bytes);

#endif

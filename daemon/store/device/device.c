#include "daemon/store/device/device.h"

#include <inttypes.h>
#include <stdio.h>

#define STAND_IN_SCRATCH_BYTES (UINT64_C(64) << 20) /* where there is no budget */

static uint64_t scratch_bytes_for(const struct backend *backend, uint64_t budget)
{
    if (budget == UINT64_MAX)
        return backend->shares_host_memory ? 0 : STAND_IN_SCRATCH_BYTES;
    const uint64_t wanted = min_u64(max_u64(budget / 32, UINT64_C(512) << 20), UINT64_C(2) << 30);
    const uint64_t bytes = min_u64(budget / 4, wanted);
    return bytes - bytes % (bytes > REGION_UNIT ? REGION_UNIT : 256);
}

enum status_code device_open(struct device *devices, uint32_t number, struct backend *backend,
                             uint64_t budget, const _Atomic bool *closing, struct status *status)
{
    struct device *device = &devices[number];
    const uint64_t free_bytes = backend->free_bytes;
    if (budget == 0)
        budget = free_bytes == UINT64_MAX ? UINT64_MAX : free_bytes / 2;
    *device = (struct device){
        .number = number,
        .backend = backend,
        .budget = {.backend = backend, .mutex = PTHREAD_MUTEX_INITIALIZER, .limit = budget},
        .closing = closing,
    };
    caches_init(&device->caches, &device->budget, &device->scratch);
    device->caches.views = &device->views;
    gpu_views_init(&device->views, device);
    char name[16] = "the GPU";
    if (number > 0 || backend->next)
        snprintf(name, sizeof name, "GPU %u", backend->ordinal);
    if (budget > free_bytes)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "--gpu-memory is %" PRIu64 " bytes, but %s has only %" PRIu64 " free",
                           budget, name, free_bytes);
    const uint64_t scratch_bytes = scratch_bytes_for(backend, budget);
    device->budget.used = scratch_bytes;
    if (budget != UINT64_MAX)
        device->budget.used += min_u64(GPU_OVERHEAD, budget / 8);
    TRY(scratch_open(&device->scratch, &devices->scratch, backend, scratch_bytes, status));
    return backend->ops->stream_open(backend, false, &device->budget.stream, status);
}

void device_close(struct device *device)
{
    gpu_views_close(&device->views);
    if (device->budget.stream)
        device->backend->ops->stream_close(device->budget.stream);
    scratch_close(&device->scratch);
}

enum status_code device_charge(struct device *device, uint64_t bytes, struct status *status)
{
    pthread_mutex_lock(&device->budget.mutex);
    /* A client's buffers do not starve the caches that others depend on. */
    const uint64_t room = caches_room(&device->caches, device->budget.limit / 8);
    const enum status_code code = bytes > room ? budget_refuse(&device->budget, bytes, room, status)
                                               : caches_make_room(&device->caches, bytes, status);
    if (code == STATUS_OK)
        device->budget.used += bytes;
    pthread_mutex_unlock(&device->budget.mutex);
    return code;
}

void device_refund(struct device *device, uint64_t bytes)
{
    pthread_mutex_lock(&device->budget.mutex);
    device->budget.used -= bytes;
    /* Resizing costs tickets their locks, which is too much for a buffer that comes and goes. */
    if (budget_room(&device->budget) > device->budget.limit / 64)
        caches_rebalance(&device->caches);
    pthread_mutex_unlock(&device->budget.mutex);
}

#include "daemon/store/gpu.h"

#include <inttypes.h>

#include "daemon/store/host_memory.h"

#define MAX_RESERVED (UINT64_C(256) << 30)

uint64_t gpu_cost(uint64_t bytes)
{
    return round_up(bytes, bytes > REGION_UNIT / 2 ? REGION_UNIT : 512);
}

uint64_t gpu_room(const struct gpu *gpu)
{
    return gpu->limit - min_u64(gpu->used, gpu->limit);
}

enum status_code gpu_refuse(const struct gpu *gpu, uint64_t needed, uint64_t available,
                            struct status *status)
{
    status_set(status, STATUS_OUT_OF_MEMORY,
               "needs %" PRIu64 " bytes of GPU memory, but only %" PRIu64
               " of the budget of %" PRIu64 " are left (see --gpu-memory)",
               needed, available, gpu->limit);
    return STATUS_OUT_OF_MEMORY;
}

static bool stays_in_place(const struct gpu_array *array, uint64_t bytes)
{
    return array->unbacked || (array->region.base && bytes <= array->region.reserved);
}

uint64_t gpu_array_need(const struct gpu_array *array, uint64_t bytes)
{
    if (bytes <= array->bytes)
        return 0;
    /* A large array that moves is there twice for a moment. GPU_OVERHEAD covers a small one. */
    if (array->charge >= REGION_UNIT && !stays_in_place(array, bytes))
        return gpu_cost(bytes);
    const uint64_t cost = array->region.base ? round_up(bytes, REGION_UNIT) : gpu_cost(bytes);
    return cost - min_u64(cost, array->charge);
}

static void release(struct backend *backend, struct gpu_array *array)
{
    if (array->region.base)
        backend->ops->region_close(backend, &array->region);
    else if (array->data)
        backend->ops->free(backend, MEMORY_DEVICE, array->data);
}

/* Unlike the allocator, regions come and go without holding up the launches of other threads. */
static enum status_code allocate(struct gpu *gpu, struct gpu_array *array, struct status *status)
{
    struct backend *backend = gpu->backend;
    const uint64_t cost = gpu_cost(array->bytes);
    if (cost < REGION_UNIT)
        return backend->ops->alloc(backend, MEMORY_DEVICE, round_up(array->bytes, 16), &array->data,
                                   status);
    const uint64_t growth = min_u64(min_u64(cost * 256, MAX_RESERVED), gpu->limit);
    const uint64_t reserved = array->elastic ? max_u64(growth, cost) : cost;
    TRY(backend->ops->region_open(backend, &array->region, reserved, status));
    array->data = array->region.base;
    const enum status_code code =
        backend->ops->region_resize(backend, &array->region, cost, status);
    if (code != STATUS_OK)
        release(backend, array);
    return code;
}

static enum status_code move(struct gpu *gpu, struct gpu_array *array, uint64_t bytes,
                             struct status *status)
{
    struct gpu_array moved = *array;
    moved.region = (struct region){0};
    moved.bytes = bytes;
    TRY(allocate(gpu, &moved, status));
    gpu->backend->ops->copy(gpu->stream, moved.data, array->data, min_u64(bytes, array->bytes));
    const enum status_code code = gpu->backend->ops->wait(gpu->stream, status);
    release(gpu->backend, code == STATUS_OK ? array : &moved);
    if (code == STATUS_OK) {
        array->data = moved.data;
        array->region = moved.region;
    }
    return code;
}

static void account(struct gpu *gpu, struct gpu_array *array, uint64_t bytes)
{
    const uint64_t charge = array->region.base ? array->region.bytes : gpu_cost(bytes);
    gpu->used += charge - array->charge;
    if (array->bookkeeping)
        gpu->bookkeeping += bytes - array->bytes;
    array->charge = charge;
    array->bytes = bytes;
}

void gpu_array_free(struct gpu *gpu, struct gpu_array *array)
{
    release(gpu->backend, array);
    array->data = NULL;
    account(gpu, array, 0);
}

enum status_code gpu_array_resize(struct gpu *gpu, struct gpu_array *array, uint64_t bytes,
                                  struct status *status)
{
    const struct backend_ops *ops = gpu->backend->ops;
    const uint64_t before = array->bytes;
    if (bytes == before)
        return STATUS_OK;
    if (bytes == 0) {
        gpu_array_free(gpu, array);
        return STATUS_OK;
    }
    if (gpu_array_need(array, bytes) > gpu_room(gpu))
        return gpu_refuse(gpu, gpu_array_need(array, bytes), gpu_room(gpu), status);
    /* The CPU backend's budget need not reflect what the machine has. */
    if (gpu->backend->shares_host_memory && !array->unbacked && bytes > before)
        TRY(host_memory_check(bytes - before, status));
    const bool too_small = array->region.base && gpu_cost(bytes) < REGION_UNIT;
    if (!stays_in_place(array, bytes) || too_small)
        TRY(move(gpu, array, bytes, status));
    else if (!array->unbacked)
        TRY(ops->region_resize(gpu->backend, &array->region, bytes, status));
    account(gpu, array, bytes);
    if (array->bookkeeping && !array->unbacked && bytes > before)
        ops->clear(gpu->stream, (uint8_t *)array->data + before, bytes - before);
    return ops->wait(gpu->stream, status);
}

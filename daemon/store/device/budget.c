#include "daemon/store/device/budget.h"

#include <inttypes.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/host/address_space.h"

uint64_t gpu_cost(uint64_t bytes)
{
    return round_up(bytes, bytes > REGION_UNIT / 2 ? REGION_UNIT : 512);
}

uint64_t budget_room(const struct budget *budget)
{
    return budget->limit - min_u64(budget->used, budget->limit);
}

enum status_code budget_refuse(const struct budget *budget, uint64_t needed, uint64_t available,
                               struct status *status)
{
    status_set(status, STATUS_OUT_OF_MEMORY,
               "needs %" PRIu64 " bytes of GPU memory, but only %" PRIu64
               " of the budget of %" PRIu64 " are left (see --gpu-memory)",
               needed, available, budget->limit);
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

bool gpu_array_moves(const struct gpu_array *array, uint64_t bytes)
{
    const bool too_small = array->region.base && gpu_cost(bytes) < REGION_UNIT;
    return bytes != array->bytes && (!stays_in_place(array, bytes) || too_small);
}

static void account(struct budget *budget, struct gpu_array *array, uint64_t bytes)
{
    const uint64_t charge = array->region.base ? array->region.bytes : gpu_cost(bytes);
    budget->used += charge - array->charge;
    if (array->bookkeeping)
        budget->bookkeeping += bytes - array->bytes;
    array->charge = charge;
    array->bytes = bytes;
}

void gpu_array_free(struct budget *budget, struct gpu_array *array)
{
    struct backend *backend = budget->backend;
    if (array->region.base)
        backend->ops->region_close(backend, &array->region);
    else if (array->slab)
        slabs_give(backend, array->slab, array->data, array->bytes);
    else if (array->data)
        backend->ops->free(backend, MEMORY_DEVICE, array->data);
    address_space_give(array->addresses);
    array->addresses = 0;
    array->data = NULL;
    array->slab = NULL;
    account(budget, array, 0);
}

/* The CPU backend's budget need not reflect what the machine has, and its regions take memory only
 * once they are written. */
static enum status_code grow_region(struct budget *budget, struct region *region, uint64_t bytes,
                                    struct status *status)
{
    struct backend *backend = budget->backend;
    const uint64_t before = region->bytes;
    if (!backend->shares_host_memory || bytes <= before)
        return backend->ops->region_resize(backend, region, max_u64(bytes, before), status);
    const uint64_t more = round_up(bytes, REGION_UNIT) - before;
    TRY(host_memory_take(more, status));
    const enum status_code code = backend->ops->region_resize(backend, region, bytes, status);
    if (code == STATUS_OK)
        backend->ops->clear(budget->stream, region->base + before, more);
    host_memory_settle(more);
    return code;
}

/* Unlike the allocator, regions come and go without holding up the launches of other threads. */
static enum status_code allocate(struct budget *budget, struct gpu_array *array, uint64_t bytes,
                                 struct status *status)
{
    struct backend *backend = budget->backend;
    const uint64_t cost = gpu_cost(bytes);
    if (cost < REGION_UNIT && backend->ops->region_share)
        return slabs_take(&budget->slabs, backend, bytes, &array->slab, &array->data, status);
    if (cost < REGION_UNIT)
        return backend->ops->alloc(backend, MEMORY_DEVICE, round_up(bytes, 16), &array->data,
                                   status);
    if (array->elastic)
        array->addresses = address_space_take(
            cost, backend->is_gpu ? budget->limit : min_u64(budget->limit, host_memory_limit()));
    TRY(backend->ops->region_open(backend, &array->region, max_u64(array->addresses, cost),
                                  status));
    array->data = array->region.base;
    return grow_region(budget, &array->region, cost, status);
}

/* The bytes from `kept` on are new. */
static enum status_code finish_growing(struct budget *budget, struct gpu_array *array,
                                       uint64_t kept, uint64_t bytes, struct status *status)
{
    const struct backend_ops *ops = budget->backend->ops;
    account(budget, array, bytes);
    if (array->bookkeeping && array->data && bytes > kept)
        ops->clear(budget->stream, (uint8_t *)array->data + kept, bytes - kept);
    return ops->wait(budget->stream, status);
}

enum status_code gpu_array_duplicate(struct budget *budget, const struct gpu_array *array,
                                     uint64_t kept, uint64_t bytes, struct gpu_array *second,
                                     struct status *status)
{
    *second = (struct gpu_array){.elastic = array->elastic, .bookkeeping = array->bookkeeping};
    enum status_code code = allocate(budget, second, bytes, status);
    if (code == STATUS_OK) {
        budget->backend->ops->copy(budget->stream, second->data, array->data, min_u64(kept, bytes));
        code = finish_growing(budget, second, kept, bytes, status);
    }
    if (code != STATUS_OK)
        gpu_array_free(budget, second);
    return code;
}

void gpu_array_trim(struct budget *budget, struct gpu_array *array, uint64_t bytes)
{
    if (bytes >= array->bytes || (array->data && !array->region.base))
        return;
    if (array->region.base)
        budget->backend->ops->region_resize(budget->backend, &array->region, bytes,
                                            &(struct status){0});
    account(budget, array, bytes);
}

static enum status_code move(struct budget *budget, struct gpu_array *array, uint64_t bytes,
                             struct status *status)
{
    struct gpu_array moved;
    TRY(gpu_array_duplicate(budget, array, array->bytes, bytes, &moved, status));
    gpu_array_free(budget, array);
    *array = moved;
    return STATUS_OK;
}

enum status_code gpu_array_resize(struct budget *budget, struct gpu_array *array, uint64_t bytes,
                                  struct status *status)
{
    if (bytes == 0) {
        gpu_array_free(budget, array);
        return STATUS_OK;
    }
    if (gpu_array_need(array, bytes) > budget_room(budget))
        return budget_refuse(budget, gpu_array_need(array, bytes), budget_room(budget), status);
    if (gpu_array_moves(array, bytes))
        return move(budget, array, bytes, status);
    if (bytes <= array->bytes) {
        gpu_array_trim(budget, array, bytes);
        return STATUS_OK;
    }
    if (array->region.base)
        TRY(grow_region(budget, &array->region, bytes, status));
    return finish_growing(budget, array, array->bytes, bytes, status);
}

void gpu_array_scatter(const struct backend *backend, struct stream *stream,
                       const struct gpu_array *to, const uint64_t *places, const void *from,
                       uint64_t count, uint32_t stride)
{
    const struct row_copy copy = {.to = to->data,
                                  .to_rows = places,
                                  .to_count = to->bytes / stride,
                                  .from = from,
                                  .from_count = count,
                                  .count = count,
                                  .stride = stride};
    backend->ops->copy_rows(stream, &copy);
}

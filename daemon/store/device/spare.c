#include "daemon/store/device/spare.h"

#include "daemon/store/device/device.h"

/* Needs both mutexes. */
static void release(struct budget *budget, struct spare *spare)
{
    if (spare->array.bytes > 0)
        LIST_REMOVE(spare, link);
    gpu_array_free(budget, &spare->array);
}

static bool resize(struct caches *caches, struct spare *spare, uint64_t bytes)
{
    const uint64_t need = gpu_array_need(&spare->array, bytes);
    if (need > caches_own_room(caches, spare->cache_bytes))
        return false;
    caches_shrink(caches, need);
    pthread_mutex_lock(spare->mutex);
    const bool was_listed = spare->array.bytes > 0;
    const bool resized =
        gpu_array_resize(caches->budget, &spare->array, bytes, &(struct status){0}) == STATUS_OK;
    if (!was_listed && spare->array.bytes > 0)
        LIST_INSERT_HEAD(&caches->spares, spare, link);
    pthread_mutex_unlock(spare->mutex);
    return resized;
}

bool spare_resize(struct device *device, struct spare *spare, uint64_t bytes)
{
    if (bytes == 0) {
        spare_free(device, spare);
        return true;
    }
    pthread_mutex_lock(&device->budget.mutex);
    const bool resized = resize(&device->caches, spare, bytes);
    pthread_mutex_unlock(&device->budget.mutex);
    return resized;
}

bool spare_fits(struct device *device, const struct spare *spare, uint64_t bytes)
{
    pthread_mutex_lock(&device->budget.mutex);
    const uint64_t more = gpu_cost(bytes) - min_u64(gpu_cost(bytes), spare->array.charge);
    const bool fits = more <= caches_own_room(&device->caches, spare->cache_bytes);
    pthread_mutex_unlock(&device->budget.mutex);
    return fits;
}

void spare_free(struct device *device, struct spare *spare)
{
    pthread_mutex_lock(&device->budget.mutex);
    if (spare->array.bytes > 0) {
        pthread_mutex_lock(spare->mutex);
        release(&device->budget, spare);
        pthread_mutex_unlock(spare->mutex);
    }
    pthread_mutex_unlock(&device->budget.mutex);
}

uint64_t spares_charge(const struct caches *caches)
{
    uint64_t charge = 0;
    for (const struct spare *spare = LIST_FIRST(&caches->spares); spare;
         spare = LIST_NEXT(spare, link))
        charge += spare->array.charge;
    return charge;
}

void spares_reclaim(struct caches *caches, uint64_t bytes)
{
    for (struct spare *spare = LIST_FIRST(&caches->spares), *next; spare; spare = next) {
        next = LIST_NEXT(spare, link);
        if (caches_could_keep(caches, spare->cache_bytes, bytes))
            continue;
        pthread_mutex_lock(spare->mutex);
        release(caches->budget, spare);
        spare->lost(spare);
        pthread_mutex_unlock(spare->mutex);
    }
}

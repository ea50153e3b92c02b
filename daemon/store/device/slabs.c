#include "daemon/store/device/slabs.h"

#include <stdlib.h>

#define GRAINS (REGION_UNIT / SLAB_GRAIN)

static uint32_t grains_for(uint64_t bytes)
{
    return (uint32_t)divide_up(max_u64(bytes, 1), SLAB_GRAIN);
}

/* The first of so many free grains side by side, or GRAINS. */
static uint32_t find_room(const struct slab *slab, uint32_t count)
{
    for (uint32_t at = 0, run = 0; slab->free_grains >= count && at < GRAINS; at++) {
        run = bitmap_get(slab->taken, at) ? 0 : run + 1;
        if (run == count)
            return at + 1 - count;
    }
    return GRAINS;
}

static void mark(struct slab *slab, uint64_t first, uint32_t count, bool taken)
{
    for (uint64_t at = first; at < first + count; at++)
        bitmap_put(slab->taken, at, taken);
    slab->free_grains += taken ? -count : count;
}

static enum status_code add_slab(struct slabs *slabs, struct backend *backend, struct slab **added,
                                 struct status *status)
{
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a slab");
    *slab = (struct slab){.age = slabs->age, .free_grains = GRAINS};
    if (backend->ops->region_open(backend, &slab->region, REGION_UNIT, status) != STATUS_OK ||
        backend->ops->region_resize(backend, &slab->region, REGION_UNIT, status) != STATUS_OK) {
        if (slab->region.base)
            backend->ops->region_close(backend, &slab->region);
        free(slab);
        return STATUS_OUT_OF_MEMORY;
    }
    LIST_INSERT_HEAD(&slabs->all, slab, link);
    *added = slab;
    return STATUS_OK;
}

enum status_code slabs_take(struct slabs *slabs, struct backend *backend, uint64_t bytes,
                            struct slab **slab, void **memory, struct status *status)
{
    const uint32_t count = grains_for(bytes);
    uint32_t first = 0;
    LIST_FOREACH(*slab, &slabs->all, link)
    if ((*slab)->age == slabs->age && (first = find_room(*slab, count)) < GRAINS)
        break;
    if (!*slab) {
        first = 0;
        TRY(add_slab(slabs, backend, slab, status));
    }
    mark(*slab, first, count, true);
    *memory = (*slab)->region.base + (uint64_t)first * SLAB_GRAIN;
    return STATUS_OK;
}

void slabs_give(struct backend *backend, struct slab *slab, const void *memory, uint64_t bytes)
{
    const uint64_t offset = (uint64_t)((const uint8_t *)memory - slab->region.base);
    mark(slab, offset / SLAB_GRAIN, grains_for(bytes), false);
    if (slab->free_grains < GRAINS)
        return;
    LIST_REMOVE(slab, link);
    backend->ops->region_close(backend, &slab->region);
    free(slab);
}

void slabs_retire(struct slabs *slabs)
{
    slabs->age++;
}

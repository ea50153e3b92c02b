/* A residency: what one table has on one device, which is either copies of the host tier's arrays
 * or a place in a cache. placement.h makes and changes it, and the table's locks guard it. */
#ifndef HOTROW_STORE_DEVICE_RESIDENCY_H
#define HOTROW_STORE_DEVICE_RESIDENCY_H

#include "daemon/store/device/budget.h"

struct residency {
    struct table *table;
    struct device *device;
    _Atomic bool cached;
    bool may_be_cached; /* if it outgrows the budget while it is resident */
    bool has_fallback_row;
    struct gpu_array fallback;
    _Atomic uint64_t gpu_bytes; /* as table_show() last found them */

    /* A resident table's copies. Reach them through residency_view(). */
    struct {
        struct gpu_array rows;
        struct gpu_array deleted;
        struct gpu_array tags;
        struct gpu_array index;
    } resident;

    /* A cached table's. The cache, and the link, belong to caches.h. */
    struct cache *cache;
    struct residency *next_in_cache;
    struct residency **link_in_cache; /* what points at it in that list */
    uint64_t rows_in_cache;           /* that the cache counts for it */
    _Atomic uint64_t cache_rows;      /* the cache's lines, for those who hold no lock */
    struct gpu_array slots;           /* empty if its ids are hashed */
    struct gpu_array page_tables;     /* the driver's, for its pinned rows */
    uint32_t tag;
    _Atomic unsigned miss_streak; /* lookups in a row that had a miss */
};

/* The table as the device's kernels see it. Needs a lock, and for a cached table caches_enter()
 * too. A resident table's `rows` and `row_count` cover its row numbers. */
struct table_view residency_view(const struct residency *residency);
/* A resident table's deleted bitmap and tags where kernels reach them, or NULL if it has none. */
const uint32_t *residency_deleted(const struct residency *residency);
const uint64_t *residency_tags(const struct residency *residency);
/* What it takes from the budget, apart from a shared cache. */
uint64_t residency_charge(const struct residency *residency);

#endif

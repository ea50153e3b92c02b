/* A residency: what one table has on one device, which is either copies of the host tier's arrays
 * or a place in a cache. placement.h makes and changes it, and the table's locks guard it. */
#ifndef HOTROW_STORE_DEVICE_RESIDENCY_H
#define HOTROW_STORE_DEVICE_RESIDENCY_H

#include <sys/queue.h>

#include "daemon/store/column.h"
#include "daemon/store/device/budget.h"
#include "daemon/store/search_copy.h"

/* A resident table's arrays are its columns, and then its index. */
#define RESIDENT_INDEX COLUMN_COUNT
#define RESIDENT_ARRAYS (COLUMN_COUNT + 1)

struct residency {
    struct table *table;
    struct device *device;
    bool has_fallback_row;
    struct gpu_array fallback;
    _Atomic uint64_t gpu_bytes; /* as table_show() last found them */

    struct mirror *mirror; /* once a search has needed one; see mirror.h */

    struct gpu_array resident[RESIDENT_ARRAYS]; /* reach them through the functions below */
    struct search_copy search_copy;

    /* While it is attached on this device; see attach/gpu_share.h. */
    _Atomic(struct gpu_share *) share;
    _Atomic bool is_unfolded; /* Its copy here lacks some writes. */
    _Atomic uint64_t overlay_charge;

    /* The searches on this device; see read_view.h. */
    pthread_rwlock_t view_lock;
    struct read_view *search_views;

    /* A cached table's. The cache, and the link, belong to caches.h. */
    struct cache *cache;
    LIST_ENTRY(residency) in_cache;
    uint64_t rows_in_cache;       /* that the cache counts for it */
    _Atomic uint64_t cache_rows;  /* the cache's lines, for those who hold no lock */
    struct gpu_array slots;       /* empty if its ids are hashed */
    struct gpu_array page_tables; /* the driver's, for its pinned rows */
    uint32_t tag;
    _Atomic unsigned miss_streak; /* lookups in a row that had a miss */
};

/* The table as the device's kernels see it. Needs a lock, and for a cached table caches_enter()
 * too. A resident table's `rows` and `row_count` cover its row numbers. */
struct table_view residency_view(const struct residency *residency);
/* One of a resident table's arrays where kernels reach it, or NULL if it has none. */
void *residency_array(const struct residency *residency, int array);
/* The host's array of which that is the copy. */
void *residency_original(const struct residency *residency, int array);
/* On the device if the table is resident, and else on the host. NULL if it lacks the column. */
void *residency_column(const struct residency *residency, enum column column);
/* Whether the device has a column whose values are cleared when their row is deleted. */
bool residency_needs_clearing(const struct residency *residency);
/* Queues the clearing of these deleted rows. Kernels reach the numbers, and as many zeros. */
void residency_clear_rows(const struct residency *residency, struct stream *stream,
                          const uint64_t *rows, const uint64_t *zeros, uint64_t count);
/* What it takes from the budget, apart from a shared cache. */
uint64_t residency_charge(const struct residency *residency);

#endif

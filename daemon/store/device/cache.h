/* One cache: lines of one width under one policy, and the hash index of the tables that have no
 * slot map. caches.h decides its size and says which lock each use needs, and cache_steps.h changes
 * it. */
#ifndef HOTROW_STORE_DEVICE_CACHE_H
#define HOTROW_STORE_DEVICE_CACHE_H

#include "daemon/store/device/scratch.h"
#include "daemon/store/table.h"

#define CACHE_MAX_LINES (UINT64_C(1) << 30)

enum cache_array {
    CACHE_ROWS,
    CACHE_OWNERS,
    CACHE_LOCKS,
    CACHE_SCORES,
    CACHE_TOUCHED,
    CACHE_INDEX,
    CACHE_ARRAY_COUNT,
};

/* A size: lines, and how many of them the index must be able to find. */
struct cache_size {
    uint64_t lines;
    uint64_t hashed;
};

struct cache {
    uint32_t stride;
    enum policy policy;
    bool shared;
    LIST_HEAD(, residency) tables;
    struct cache *next;
    struct cache_size members; /* that would hold all their rows */
    struct cache_size planned; /* the same, or a little more */

    uint32_t line_count;
    struct index_view index; /* without entries if no table needs one */
    /* The index that it is replacing, or none. Lookups miss the keys that are still there. */
    struct index_view old_index;
    struct gpu_array arrays[CACHE_ARRAY_COUNT];
    struct export *exports[CACHE_ARRAY_COUNT]; /* as views on the GPU were told of it, or NULL */
    _Atomic bool is_exported;                  /* or has been */
    _Atomic uint64_t hand;
    _Atomic bool has_locks;     /* some may have been taken since all were last dropped */
    _Atomic float direct_share; /* of its misses that the GPU reads by itself; see
                                   daemon/engine/cache/fetch.c */
    uint64_t
        epoch; /* rises whenever all locks are dropped and saved locations lose their meaning */
};

/* With no lines. NULL without memory. */
struct cache *cache_new(uint32_t stride, enum policy policy, bool shared);
void cache_free(struct cache *cache, struct budget *budget);

struct lines_view cache_lines(const struct cache *cache);
/* The lines' locks, for a batch that is about to take some. */
uint32_t *cache_use_locks(struct cache *cache);

/* True if a table's lines are sooner found by its ids than by going through the cache. */
static inline bool cache_dwarfs(const struct cache *cache, const struct residency *residency)
{
    return residency->table->host.row_count < cache->line_count / 4;
}

uint64_t cache_cost(const struct cache *cache, struct cache_size size);
/* The room that growing to a size needs. */
uint64_t cache_need(const struct cache *cache, struct cache_size size);
uint64_t cache_charge(const struct cache *cache);
bool cache_has_size(const struct cache *cache, struct cache_size size);

uint32_t cache_buckets(const struct cache *cache, struct cache_size size);
uint64_t cache_array_bytes(const struct cache *cache, enum cache_array array,
                           struct cache_size size);

/* Drops all locks on its lines. Needs the budget's mutex, and `layout` for writing. */
void cache_drop_locks(struct cache *cache, struct budget *budget);

#endif

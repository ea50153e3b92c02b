#include "daemon/store/device/cache.h"

#include <stdlib.h>

#include "common/base/secret.h"

/* What is left of 40 bytes a line after its owner, lock, score and touched byte. */
#define INDEX_BYTES_A_LINE 27
#define FEW_BUCKETS 32768

struct cache *cache_new(uint32_t stride, enum policy policy, bool shared)
{
    struct cache *cache = malloc(sizeof *cache);
    if (!cache)
        return NULL;
    *cache = (struct cache){.stride = stride,
                            .policy = policy,
                            .shared = shared,
                            .epoch = 1,
                            .index.seed = secret_seed()};
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        cache->arrays[array] =
            (struct gpu_array){.elastic = shared, .bookkeeping = array != CACHE_ROWS};
    return cache;
}

void cache_free(struct cache *cache, struct budget *budget)
{
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        gpu_array_free(budget, &cache->arrays[array]);
    free(cache);
}

struct lines_view cache_lines(const struct cache *cache)
{
    return (struct lines_view){
        .rows = cache->arrays[CACHE_ROWS].data,
        .count = cache->line_count,
        .stride = cache->stride,
        .owners = cache->arrays[CACHE_OWNERS].data,
        .locks = cache->arrays[CACHE_LOCKS].data,
        .scores = cache->arrays[CACHE_SCORES].data,
        .touched = cache->arrays[CACHE_TOUCHED].data,
        .policy = cache->policy,
        .hand = cache->hand,
    };
}

uint32_t *cache_use_locks(struct cache *cache)
{
    if (!cache->has_locks)
        cache->has_locks = true;
    return cache->arrays[CACHE_LOCKS].data;
}

static uint32_t buckets_for(uint64_t hashed)
{
    const uint64_t entries = hashed * INDEX_BYTES_A_LINE / sizeof(struct index_entry);
    if (hashed == 0)
        return 0;
    return (uint32_t)((max_u64(entries, index_size(1)) - INDEX_WINDOW) / INDEX_BUCKET);
}

/* Moving many keys takes long, so a large index that is a little too small stays, and one that must
 * shrink does so by a little more. */
uint32_t cache_buckets(const struct cache *cache, struct cache_size size)
{
    const uint32_t wanted = buckets_for(size.hashed);
    const uint32_t present = cache->index.buckets;
    if (wanted <= FEW_BUCKETS)
        return wanted;
    if (wanted < present)
        return (uint32_t)max_u64(wanted - wanted / 32, FEW_BUCKETS);
    return wanted - present <= present / 8 ? present : wanted;
}

static uint64_t index_bytes(uint32_t buckets)
{
    return buckets ? index_size(buckets) * sizeof(struct index_entry) : 0;
}

uint64_t cache_array_bytes(const struct cache *cache, enum cache_array array,
                           struct cache_size size)
{
    const uint64_t bytes[CACHE_ARRAY_COUNT] = {
        [CACHE_ROWS] = size.lines * cache->stride,
        [CACHE_OWNERS] = size.lines * sizeof(uint32_t *),
        [CACHE_LOCKS] = divide_up(size.lines, 2) * sizeof(uint32_t),
        [CACHE_SCORES] = size.lines * sizeof(uint16_t),
        [CACHE_TOUCHED] = size.lines,
        [CACHE_INDEX] = index_bytes(cache_buckets(cache, size)),
    };
    return bytes[array];
}

uint64_t cache_cost(const struct cache *cache, struct cache_size size)
{
    uint64_t cost = 0;
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        cost += gpu_cost(cache_array_bytes(cache, array, size));
    return cost;
}

uint64_t cache_need(const struct cache *cache, struct cache_size size)
{
    uint64_t need = 0;
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        need += gpu_array_need(&cache->arrays[array], cache_array_bytes(cache, array, size));
    return need;
}

uint64_t cache_charge(const struct cache *cache)
{
    uint64_t charge = 0;
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        charge += cache->arrays[array].charge;
    return charge;
}

bool cache_has_size(const struct cache *cache, struct cache_size size)
{
    return cache->line_count == size.lines && cache->index.buckets == cache_buckets(cache, size);
}

void cache_drop_locks(struct cache *cache, struct budget *budget)
{
    const struct gpu_array *locks = &cache->arrays[CACHE_LOCKS];
    struct status status;
    cache->epoch++;
    if (!cache->has_locks)
        return;
    cache->has_locks = false;
    budget->backend->ops->clear(budget->stream, locks->data, locks->bytes);
    for (struct residency *each = LIST_FIRST(&cache->tables); each;
         each = LIST_NEXT(each, in_cache))
        each->table->stats.counters[COUNTER_LOCKED] = 0;
    if (budget->backend->ops->wait(budget->stream, &status) != STATUS_OK)
        log_write(LOG_LEVEL_ERROR, "cannot unlock cache lines: %s", status.message);
}

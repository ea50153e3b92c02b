#include "daemon/store/cache.h"

#include <stdlib.h>

/* What is left of 40 bytes a line after its owner, lock, score and touched byte. */
#define INDEX_BYTES_A_LINE 27

struct cache *cache_new(uint32_t stride, enum policy policy, bool shared)
{
    struct cache *cache = malloc(sizeof *cache);
    if (!cache)
        return NULL;
    *cache = (struct cache){
        .stride = stride, .policy = policy, .shared = shared, .seed = host_index_seed()};
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        cache->arrays[array] =
            (struct gpu_array){.elastic = shared, .bookkeeping = array != CACHE_ROWS};
    return cache;
}

void cache_free(struct cache *cache, struct gpu *gpu)
{
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        gpu_array_free(gpu, &cache->arrays[array]);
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

struct index_view cache_index(const struct cache *cache)
{
    return (struct index_view){cache->arrays[CACHE_INDEX].data, cache->buckets, cache->seed};
}

static uint32_t buckets_for(uint64_t hashed)
{
    const uint64_t entries = hashed * INDEX_BYTES_A_LINE / sizeof(struct index_entry);
    if (hashed == 0)
        return 0;
    return (uint32_t)((max_u64(entries, index_size(1)) - INDEX_WINDOW) / INDEX_BUCKET);
}

static uint64_t index_bytes(uint32_t buckets)
{
    return buckets ? index_size(buckets) * sizeof(struct index_entry) : 0;
}

static uint64_t array_bytes(const struct cache *cache, enum cache_array array,
                            struct cache_size size)
{
    const uint64_t bytes[CACHE_ARRAY_COUNT] = {
        [CACHE_ROWS] = size.lines * cache->stride,
        [CACHE_OWNERS] = size.lines * sizeof(uint32_t *),
        [CACHE_LOCKS] = divide_up(size.lines, 2) * sizeof(uint32_t),
        [CACHE_SCORES] = size.lines * sizeof(uint16_t),
        [CACHE_TOUCHED] = size.lines,
        [CACHE_INDEX] = index_bytes(buckets_for(size.hashed)),
    };
    return bytes[array];
}

uint64_t cache_cost(const struct cache *cache, struct cache_size size)
{
    uint64_t cost = 0;
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        cost += gpu_cost(array_bytes(cache, array, size));
    return cost;
}

uint64_t cache_need(const struct cache *cache, struct cache_size size)
{
    uint64_t need = 0;
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        need += gpu_array_need(&cache->arrays[array], array_bytes(cache, array, size));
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
    return cache->line_count == size.lines && cache->buckets == buckets_for(size.hashed);
}

static void drop_locks(struct cache *cache, struct gpu *gpu)
{
    const struct gpu_array *locks = &cache->arrays[CACHE_LOCKS];
    gpu->backend->ops->clear(gpu->stream, locks->data, locks->bytes);
    cache->epoch++;
    for (struct table *table = cache->tables; table; table = table->next_in_cache)
        table->counters[COUNTER_LOCKED] = 0;
}

/* The keys wait in scratch meanwhile, since the budget may have no room for two indexes. */
static enum status_code resize_index(struct cache *cache, uint32_t buckets, struct gpu *gpu,
                                     struct scratch *scratch, struct status *status)
{
    const struct backend_ops *ops = gpu->backend->ops;
    struct gpu_array *array = &cache->arrays[CACHE_INDEX];
    if (buckets == cache->buckets)
        return STATUS_OK;
    if (buckets == 0 || cache->buckets == 0) {
        TRY(gpu_array_resize(gpu, array, index_bytes(buckets), status));
        cache->buckets = buckets;
        return STATUS_OK;
    }
    struct lease lease = {.scratch = scratch};
    struct index_view waiting = cache_index(cache);
    waiting.entries = lease_take(&lease, MEMORY_DEVICE, array->bytes, status);
    if (!waiting.entries)
        return status->code;
    const struct lines_view lines = cache_lines(cache);
    ops->clear(gpu->stream, waiting.entries, array->bytes);
    ops->cache->reindex(gpu->stream, &lines, cache_index(cache), waiting);
    enum status_code code = ops->wait(gpu->stream, status);
    if (code == STATUS_OK)
        code = gpu_array_resize(gpu, array, index_bytes(buckets), status);
    if (code == STATUS_OK)
        cache->buckets = buckets;
    ops->clear(gpu->stream, array->data, array->bytes);
    ops->cache->reindex(gpu->stream, &lines, waiting, cache_index(cache));
    if (ops->wait(gpu->stream, status) != STATUS_OK)
        code = status->code;
    lease_end(&lease);
    return code;
}

static enum status_code resize_lines(struct cache *cache, struct cache_size size, struct gpu *gpu,
                                     struct status *status)
{
    for (int array = 0; array < CACHE_INDEX; array++)
        TRY(gpu_array_resize(gpu, &cache->arrays[array], array_bytes(cache, array, size), status));
    return STATUS_OK;
}

enum status_code cache_resize(struct cache *cache, struct cache_size size, struct gpu *gpu,
                              struct scratch *scratch, struct status *status)
{
    const struct backend_ops *ops = gpu->backend->ops;
    const struct lines_view lines = cache_lines(cache);
    drop_locks(cache, gpu);
    if (size.lines < lines.count) {
        ops->cache->evict(gpu->stream, &lines, (uint32_t)size.lines, NULL);
        cache->line_count = (uint32_t)size.lines;
    }
    TRY(ops->wait(gpu->stream, status));
    enum status_code code = resize_lines(cache, size, gpu, status);
    if (code == STATUS_OK)
        code = resize_index(cache, buckets_for(size.hashed), gpu, scratch, status);
    if (code == STATUS_OK) {
        cache->line_count = (uint32_t)size.lines;
    } else {
        struct status ignored; /* Arrays that stay too large do no harm. */
        resize_lines(cache, (struct cache_size){cache->line_count, 0}, gpu, &ignored);
    }
    for (struct table *table = cache->tables; table; table = table->next_in_cache)
        table->shown_cache_rows = cache->line_count;
    return code;
}

void cache_evict_table(struct cache *cache, const struct table *table, struct gpu *gpu)
{
    const struct lines_view lines = cache_lines(cache);
    const struct table_view view = table_view(table);
    struct status status;
    drop_locks(cache, gpu);
    gpu->backend->ops->cache->evict(gpu->stream, &lines, 0, &view);
    if (gpu->backend->ops->wait(gpu->stream, &status) != STATUS_OK)
        log_write(LOG_LEVEL_ERROR, "table \"%s\": %s", table->name, status.message);
}

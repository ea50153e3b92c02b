#include "daemon/store/caches.h"

#include "protocol/spin.h"

#define MIN_SHARED_LINES 256

void caches_init(struct caches *caches, struct gpu *gpu, struct scratch *scratch)
{
    *caches = (struct caches){.gpu = gpu,
                              .scratch = scratch,
                              .probing = PTHREAD_MUTEX_INITIALIZER,
                              .next_to_probe = PTHREAD_MUTEX_INITIALIZER};
    fair_lock_init(&caches->layout);
}

void caches_enter(struct caches *caches)
{
    pthread_rwlock_rdlock(&caches->layout);
}

void caches_leave(struct caches *caches)
{
    pthread_rwlock_unlock(&caches->layout);
}

/* Most turns are over before a sleeping thread could wake. */
static void lock_soon(pthread_mutex_t *mutex)
{
    for (struct spin spin = {0}; spin_turn(&spin, SPIN_NS);)
        if (pthread_mutex_trylock(mutex) == 0)
            return;
    pthread_mutex_lock(mutex);
}

void caches_begin_probing(struct caches *caches)
{
    lock_soon(&caches->next_to_probe);
    lock_soon(&caches->probing);
    pthread_mutex_unlock(&caches->next_to_probe);
}

void caches_end_probing(struct caches *caches)
{
    pthread_mutex_unlock(&caches->probing);
}

/* The size of a shared cache that holds this share of its tables' rows. */
static struct cache_size size_at(const struct cache *cache, double share)
{
    uint64_t rows = 0;
    uint64_t hashed = 0;
    for (const struct table *table = cache->tables; table; table = table->next_in_cache) {
        rows += table->host.capacity;
        hashed += table->slots.data ? 0 : table->host.capacity;
    }
    const uint64_t wanted = max_u64((uint64_t)((double)rows * share), MIN_SHARED_LINES);
    const uint64_t lines = min_u64(min_u64(wanted, rows), CACHE_MAX_LINES);
    return (struct cache_size){lines, min_u64(lines, hashed)};
}

static uint64_t cost_at(const struct caches *caches, double share)
{
    uint64_t cost = 0;
    for (const struct cache *cache = caches->all; cache; cache = cache->next)
        cost += cache->shared ? cache_cost(cache, size_at(cache, share)) : 0;
    return cost;
}

/* What the shared caches hold, and what is free. */
static uint64_t shareable(const struct caches *caches)
{
    uint64_t bytes = gpu_room(caches->gpu);
    for (const struct cache *cache = caches->all; cache; cache = cache->next)
        bytes += cache->shared ? cache_charge(cache) : 0;
    return bytes;
}

static double largest_share(const struct caches *caches, uint64_t bytes)
{
    if (cost_at(caches, 1) <= bytes)
        return 1;
    double share = 0;
    for (uint64_t parts = 2; parts <= UINT64_C(1) << 32; parts *= 2)
        if (cost_at(caches, share + 1 / (double)parts) <= bytes)
            share += 1 / (double)parts;
    return share;
}

uint64_t caches_room(const struct caches *caches, uint64_t kept)
{
    kept = max_u64(cost_at(caches, 0), min_u64(kept, cost_at(caches, 1)));
    return max_u64(shareable(caches) - min_u64(kept, shareable(caches)), gpu_room(caches->gpu));
}

static void resize(struct caches *caches, struct cache *cache, struct cache_size size)
{
    struct status status;
    if (cache_has_size(cache, size))
        return;
    pthread_rwlock_wrlock(&caches->layout);
    if (cache_resize(cache, size, caches->gpu, caches->scratch, &status) != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "the shared cache of %u-byte rows stays at %u lines: %s",
                  cache->stride, cache->line_count, status.message);
    pthread_rwlock_unlock(&caches->layout);
}

/* A cache that shrinks may free less than planned, so this aims lower until there is `spare` room
 * beside what the other caches are to grow by. Returns the share that it settled on. */
static double shrink(struct caches *caches, uint64_t spare)
{
    for (uint64_t aim = spare;; aim += max_u64(aim - spare, 4096)) {
        const double share =
            largest_share(caches, shareable(caches) - min_u64(aim, shareable(caches)));
        uint64_t needed = spare;
        for (struct cache *cache = caches->all; cache; cache = cache->next) {
            const struct cache_size size = size_at(cache, share);
            if (cache->shared && size.lines < cache->line_count)
                resize(caches, cache, size);
            else if (cache->shared && !cache_has_size(cache, size) && spare == 0)
                needed += cache_need(cache, size);
        }
        if (gpu_room(caches->gpu) >= needed || share == 0)
            return share;
    }
}

enum status_code caches_make_room(struct caches *caches, uint64_t bytes, struct status *status)
{
    if (bytes > caches_room(caches, 0))
        return gpu_refuse(caches->gpu, bytes, caches_room(caches, 0), status);
    if (bytes > gpu_room(caches->gpu))
        shrink(caches, bytes);
    return STATUS_OK;
}

void caches_rebalance(struct caches *caches)
{
    const double share = shrink(caches, 0);
    for (struct cache *cache = caches->all; cache; cache = cache->next)
        if (cache->shared)
            resize(caches, cache, size_at(cache, share));
}

/* A slot map finds a line with one small read, but all of them may take only a quarter of the
 * budget. A table that gets none is hashed. */
static void try_slot_map(struct caches *caches, struct table *table)
{
    const uint64_t bytes = table->host.capacity * sizeof(uint32_t);
    struct status status;
    table->slots.bookkeeping = true;
    if (!table->host.sparse && caches->slot_map_bytes + bytes <= caches->gpu->limit / 4 &&
        caches_make_room(caches, gpu_cost(bytes), &status) == STATUS_OK)
        gpu_array_resize(caches->gpu, &table->slots, bytes, &status);
    caches->slot_map_bytes += table->slots.bytes;
}

static struct cache *find_shared(const struct caches *caches, const struct table *table)
{
    for (struct cache *cache = caches->all; cache; cache = cache->next)
        if (cache->shared && cache->stride == table->host.format.stride &&
            cache->policy == table->policy)
            return cache;
    return NULL;
}

static enum status_code join(struct caches *caches, struct table *table, bool shared,
                             struct status *status)
{
    struct cache *cache = shared ? find_shared(caches, table) : NULL;
    if (!cache) {
        cache = cache_new(table->host.format.stride, table->policy, shared);
        if (!cache)
            return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a cache");
        cache->next = caches->all;
        caches->all = cache;
    }
    table->tag = ++caches->last_tag;
    table->cache = cache;
    table->next_in_cache = cache->tables;
    table->shown_cache_rows = cache->line_count;
    cache->tables = table;
    return STATUS_OK;
}

enum status_code caches_attach(struct caches *caches, struct table *table, uint64_t own_lines,
                               struct status *status)
{
    try_slot_map(caches, table);
    TRY(join(caches, table, own_lines == 0, status));
    struct cache *cache = table->cache;
    if (cache->line_count > 0 && (cache->buckets > 0 || table->slots.data))
        return STATUS_OK;

    /* A shared cache gets only what makes it usable. Rebalancing gives it the rest. */
    struct cache_size size = {own_lines, table->slots.data ? 0 : own_lines};
    if (cache->shared)
        size = size_at(cache, 0);
    const uint64_t needed = cache_cost(cache, size);
    if (cache->shared && needed > gpu_room(caches->gpu))
        shrink(caches, needed);
    else
        TRY(caches_make_room(caches, needed, status));
    size.lines = max_u64(size.lines, cache->line_count);
    pthread_rwlock_wrlock(&caches->layout);
    const enum status_code code = cache_resize(cache, size, caches->gpu, caches->scratch, status);
    pthread_rwlock_unlock(&caches->layout);
    return code;
}

static void leave(struct caches *caches, struct table *table)
{
    struct cache *cache = table->cache;
    struct table **link = &cache->tables;
    while (*link != table)
        link = &(*link)->next_in_cache;
    *link = table->next_in_cache;
    if (cache->tables) {
        cache_evict_table(cache, table, caches->gpu);
        return;
    }
    struct cache **place = &caches->all;
    while (*place != cache)
        place = &(*place)->next;
    *place = cache->next;
    cache_free(cache, caches->gpu);
}

void caches_detach(struct caches *caches, struct table *table)
{
    if (table->cache) {
        pthread_rwlock_wrlock(&caches->layout);
        leave(caches, table);
        table->cache = NULL;
        pthread_rwlock_unlock(&caches->layout);
    }
    caches->slot_map_bytes -= table->slots.bytes;
    gpu_array_free(caches->gpu, &table->slots);
}

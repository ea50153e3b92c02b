#include "daemon/store/device/caches.h"

#include "daemon/store/attach/gpu_views.h"
#include "daemon/store/device/cache_steps.h"

#define MIN_SHARED_LINES 256
/* A resize takes time in proportion to the cache. With more tables than this, one for each table
 * that comes or goes would add up, so the caches leave some slack. */
#define FEW_TABLES 32

void caches_init(struct caches *caches, struct budget *budget, struct scratch *scratch)
{
    *caches = (struct caches){.budget = budget,
                              .scratch = scratch,
                              .probing = PTHREAD_MUTEX_INITIALIZER,
                              .next_to_probe = PTHREAD_MUTEX_INITIALIZER};
    fair_lock_init(&caches->layout);
}

static bool is_crowded(const struct caches *caches)
{
    return caches->sharing_tables > FEW_TABLES;
}

static void replan(struct caches *caches, uint64_t *planned, uint64_t rows)
{
    const uint64_t slack = is_crowded(caches) ? rows / 8 : 0;
    if (*planned >= rows && *planned <= rows + 2 * slack)
        return;
    *planned = rows + slack;
    caches->replanned = true;
}

static void count_rows(struct caches *caches, struct residency *residency, uint64_t rows)
{
    struct cache *cache = residency->cache;
    cache->members.lines += rows - residency->rows_in_cache;
    if (!residency->slots.data)
        cache->members.hashed += rows - residency->rows_in_cache;
    residency->rows_in_cache = rows;
    replan(caches, &cache->planned.lines, cache->members.lines);
    replan(caches, &cache->planned.hashed, cache->members.hashed);
}

void caches_recount(struct caches *caches, struct residency *residency)
{
    count_rows(caches, residency, residency->table->host.capacity);
}

/* The size of a shared cache that holds this share of its tables' rows. */
static struct cache_size size_at(const struct cache *cache, double share)
{
    const uint64_t rows = cache->planned.lines;
    const uint64_t wanted = max_u64((uint64_t)((double)rows * share), MIN_SHARED_LINES);
    const uint64_t lines = min_u64(min_u64(wanted, rows), CACHE_MAX_LINES);
    return (struct cache_size){lines, min_u64(lines, cache->planned.hashed)};
}

static uint64_t cost_at(const struct caches *caches, double share)
{
    uint64_t cost = 0;
    for (const struct cache *cache = caches->shared; cache; cache = cache->next)
        cost += cache_cost(cache, size_at(cache, share));
    return cost;
}

/* What the shared caches hold, and what is free. */
static uint64_t shareable(const struct caches *caches)
{
    uint64_t bytes = budget_room(caches->budget);
    for (const struct cache *cache = caches->shared; cache; cache = cache->next)
        bytes += cache_charge(cache);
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

static uint64_t usable(const struct caches *caches, uint64_t kept)
{
    return max_u64(cost_at(caches, 0), min_u64(kept, cost_at(caches, 1)));
}

uint64_t caches_own_room(const struct caches *caches, uint64_t kept)
{
    return shareable(caches) - min_u64(usable(caches, kept), shareable(caches));
}

bool caches_could_keep(const struct caches *caches, uint64_t kept, uint64_t bytes)
{
    return usable(caches, kept) <= shareable(caches) && bytes <= caches_own_room(caches, kept);
}

uint64_t caches_room(const struct caches *caches, uint64_t kept)
{
    const uint64_t spare = spares_charge(caches);
    const uint64_t all = shareable(caches) + spare;
    return max_u64(all - min_u64(usable(caches, kept), all), budget_room(caches->budget) + spare);
}

static void resize(struct caches *caches, struct cache *cache, struct cache_size size)
{
    struct status status;
    if (!cache_has_size(cache, size) && cache_resize(caches, cache, size, &status) != STATUS_OK &&
        log_allow(&caches->log_limit))
        log_write(LOG_LEVEL_WARNING, "the shared cache of %u-byte rows stays at %u lines: %s",
                  cache->stride, cache->line_count, status.message);
}

/* A cache that shrinks may free less than planned, so this aims lower until there is `spare` room
 * beside what the other caches are to grow by. Returns the share that it settled on. */
static double shrink(struct caches *caches, uint64_t spare)
{
    for (uint64_t aim = spare;; aim += max_u64(aim - spare, 4096)) {
        const double share =
            largest_share(caches, shareable(caches) - min_u64(aim, shareable(caches)));
        uint64_t needed = spare;
        for (struct cache *cache = caches->shared; cache; cache = cache->next) {
            const struct cache_size size = size_at(cache, share);
            if (size.lines < cache->line_count)
                resize(caches, cache, size);
            else if (!cache_has_size(cache, size) && spare == 0)
                needed += cache_need(cache, size);
        }
        if (budget_room(caches->budget) >= needed || share == 0)
            return share;
    }
}

void caches_shrink(struct caches *caches, uint64_t bytes)
{
    if (bytes > budget_room(caches->budget))
        shrink(caches, bytes + (is_crowded(caches) ? caches->budget->limit / 64 : 0));
}

enum status_code caches_make_room(struct caches *caches, uint64_t bytes, struct status *status)
{
    if (bytes > caches_room(caches, 0))
        return budget_refuse(caches->budget, bytes, caches_room(caches, 0), status);
    spares_reclaim(caches, bytes);
    caches_shrink(caches, bytes);
    return STATUS_OK;
}

void caches_rebalance(struct caches *caches)
{
    spares_reclaim(caches, 0);
    if (is_crowded(caches) && !caches->replanned &&
        budget_room(caches->budget) <= caches->budget->limit / 32)
        return;
    caches->replanned = false;
    const double share = shrink(caches, 0);
    for (struct cache *cache = caches->shared; cache; cache = cache->next)
        resize(caches, cache, size_at(cache, share));
}

/* A slot map finds a line with one small read, but all of them may take only a quarter of the
 * budget. A table that gets none is hashed. */
static void try_slot_map(struct caches *caches, struct residency *residency)
{
    const struct host_tier *host = &residency->table->host;
    const uint64_t bytes = host->sparse ? host->slots.bytes : host->capacity * sizeof(uint32_t);
    struct status status;
    residency->slots.bookkeeping = true;
    if (bytes > 0 && caches->slot_map_bytes + bytes <= caches->budget->limit / 4 &&
        caches_make_room(caches, gpu_cost(bytes), &status) == STATUS_OK)
        gpu_array_resize(caches->budget, &residency->slots, bytes, &status);
    caches->slot_map_bytes += residency->slots.bytes;
}

static struct cache *find_shared(const struct caches *caches, const struct residency *residency)
{
    for (struct cache *cache = caches->shared; cache; cache = cache->next)
        if (cache->stride == residency->table->host.format.stride &&
            cache->policy == residency->table->options.policy.value)
            return cache;
    return NULL;
}

static enum status_code join(struct caches *caches, struct residency *residency, bool shared,
                             struct status *status)
{
    struct cache *cache = shared ? find_shared(caches, residency) : NULL;
    if (!cache) {
        cache = cache_new(residency->table->host.format.stride,
                          residency->table->options.policy.value, shared);
        if (!cache)
            return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a cache");
        if (shared) {
            cache->next = caches->shared;
            caches->shared = cache;
        }
    }
    residency->tag = ++caches->last_tag;
    residency->cache = cache;
    residency->cache_rows = cache->line_count;
    LIST_INSERT_HEAD(&cache->tables, residency, in_cache);
    caches->sharing_tables += shared;
    caches_recount(caches, residency);
    return STATUS_OK;
}

enum status_code caches_attach(struct caches *caches, struct residency *residency,
                               uint64_t own_lines, struct status *status)
{
    try_slot_map(caches, residency);
    TRY(join(caches, residency, own_lines == 0, status));
    struct cache *cache = residency->cache;
    if (cache->line_count > 0 && (cache->index.buckets > 0 || residency->slots.data))
        return STATUS_OK;

    /* A shared cache gets only what makes it usable. Rebalancing gives it the rest. */
    struct cache_size size = {own_lines, residency->slots.data ? 0 : own_lines};
    if (cache->shared)
        size = size_at(cache, 0);
    const uint64_t needed = cache_cost(cache, size);
    if (cache->shared)
        spares_reclaim(caches, needed);
    if (cache->shared && needed > budget_room(caches->budget))
        shrink(caches, needed);
    else
        TRY(caches_make_room(caches, needed, status));
    size.lines = max_u64(size.lines, cache->line_count);
    return cache_resize(caches, cache, size, status);
}

static void remove_cache(struct caches *caches, struct cache *cache)
{
    if (cache->shared) {
        struct cache **place = &caches->shared;
        while (*place != cache)
            place = &(*place)->next;
        *place = cache->next;
    }
    gpu_views_withdraw(caches->views, cache);
    cache_free(cache, caches->budget);
}

static void leave(struct caches *caches, struct residency *residency)
{
    struct cache *cache = residency->cache;
    LIST_REMOVE(residency, in_cache);
    caches->sharing_tables -= cache->shared;
    count_rows(caches, residency, 0);
    const bool goes_on = !LIST_EMPTY(&cache->tables) && !caches->closed;
    if (goes_on)
        cache_evict_table(caches, residency);
    pthread_rwlock_wrlock(&caches->layout);
    if (goes_on)
        cache_drop_locks(cache, caches->budget);
    residency->cache = NULL;
    pthread_rwlock_unlock(&caches->layout);
    if (LIST_EMPTY(&cache->tables))
        remove_cache(caches, cache);
}

void caches_detach(struct caches *caches, struct residency *residency)
{
    if (residency->cache)
        leave(caches, residency);
    caches->slot_map_bytes -= residency->slots.bytes;
    gpu_array_free(caches->budget, &residency->slots);
}

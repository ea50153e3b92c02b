/* Ids that lie in host memory are looked for in the host's index first, so a lookup that misses is
 * gathered only once. A GPU gathers a batch as fast as one core looks for its ids, so a table that
 * has gone long without a miss leaves the looking to the gather, and its hits cost nothing more
 * than any other table's. Ids on a GPU cannot be read in time, so a streak of misses speaks for
 * them. Several lanes may count at once, which at worst costs a gather. */
#include "daemon/engine/miss/find_misses.h"

#include "daemon/store/backing/backing.h"
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"

enum {
    /* Looking for so many ids takes about as long as a short miss, which bounds what it can add. */
    CALM_IDS = 16384,
    FEATURE_IDS = 16, /* that cost as much as a feature by itself */
    FIRST_BLOCK_IDS = 16,
    MISS_STREAK = 4,
    SAMPLED_LOOKUPS = 8, /* one in so many */
    SAMPLED_IDS = 16,
};

static bool lacks_fallback(const struct feature *feature)
{
    return feature->table->options.fallback_id.given && !feature->gather.table.fallback;
}

/* It stops at the first, which most lookups that miss have early. */
static bool has_miss(const struct table *table, const struct tensor *ids)
{
    const uint64_t id_count = table_id_count(table);
    uint64_t block[PROBE_MOST_KEYS];
    uint32_t words[PROBE_MOST_KEYS];
    for (uint64_t first = 0, count; first < ids->shape[0]; first += count) {
        count = min_u64(first == 0 ? FIRST_BLOCK_IDS : PROBE_MOST_KEYS, ids->shape[0] - first);
        tensor_read_integers(ids, first, count, (int64_t *)block);
        probe_keys(table->host.index.view, HOST_INDEX_TAG, block, (uint32_t)count, words);
        for (uint64_t i = 0; i < count; i++)
            if (words[i] == 0 && locate_bounds_of(id_count, (int64_t)block[i]) == LOCATION_MISS)
                return true;
    }
    return false;
}

/* A read-through asks for the fallback row too. If that is not held, a wrong guess would make a
 * lookup of rows that are depend on the backing. */
static bool misses(const struct feature *feature)
{
    struct host_cache *host_cache = &feature->table->backing->host_cache;
    const struct tensor *ids = &feature->given_ids;
    if (ids->memory == MEMORY_DEVICE)
        return host_cache->miss_streak >= MISS_STREAK && !lacks_fallback(feature);
    if (host_cache->calm_ids >= CALM_IDS)
        return false;
    if (has_miss(feature->table, ids))
        return true;
    host_cache->calm_ids += FEATURE_IDS + ids->shape[0];
    return false;
}

bool find_misses_first(const struct feature_list *list)
{
    struct feature *const end = list->features + list->count;
    bool found = false;
    for (struct feature *feature = list->features; feature < end; feature++) {
        if (!table_is_bounded(feature->table) || feature->set_aside || feature_failed(feature) ||
            !misses(feature))
            continue;
        found = true;
        for (struct feature *other = list->features; other < end; other++)
            other->set_aside |= other->table == feature->table;
    }
    return found;
}

void find_misses_note(const struct table *table, bool missed)
{
    _Atomic unsigned *streak = &table->backing->host_cache.miss_streak;
    if (missed ? *streak < MISS_STREAK : *streak > 0)
        *streak = missed ? *streak + 1 : 0;
}

/* Hits pass the host by, so a sample of them tells the clock which rows are in use. */
static void sample(const struct feature *feature)
{
    struct host_cache *host_cache = &feature->table->backing->host_cache;
    const struct host_tier *host = &feature->table->host;
    const struct tensor *ids = &feature->given_ids;
    const unsigned turn = atomic_fetch_add_explicit(&host_cache->lookups, 1, memory_order_relaxed);
    if (ids->memory == MEMORY_DEVICE || mix_u64(turn) % SAMPLED_LOOKUPS != 0)
        return;
    const uint64_t step = max_u64(divide_up(ids->shape[0], SAMPLED_IDS), 1);
    for (uint64_t at = turn % step; at < ids->shape[0]; at += step)
        host_tier_prefetch(host, (uint64_t)tensor_integer(ids, at));
    for (uint64_t at = turn % step; at < ids->shape[0]; at += step) {
        const uint64_t row = host_tier_find(host, (uint64_t)tensor_integer(ids, at));
        if (row != ROW_NONE)
            host_cache_warm(host_cache, row);
    }
}

bool find_misses_after(struct feature *feature)
{
    struct host_cache *host_cache = &feature->table->backing->host_cache;
    if (!feature->set_aside && feature->counters.missing == 0 &&
        (feature->counters.invalid == 0 || !lacks_fallback(feature))) {
        sample(feature);
        find_misses_note(feature->table, false);
        return false;
    }
    if (host_cache->calm_ids > 0)
        host_cache->calm_ids = 0;
    feature->keeps_table = feature->table->whole != NULL;
    if (feature->keeps_table)
        feature->table->whole->keep_count++;
    return true;
}

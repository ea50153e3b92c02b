#include "daemon/store/backing/host_cache.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/rows/row_kernels.h"
#include "kernels/cpu/interface.h"

enum {
    PREFETCH_DISTANCE = 16,
    FEWEST_ABSENT = 4096,
    MOST_ABSENT = 1 << 20,
};

enum status_code host_cache_init(struct host_cache *host_cache, uint64_t rows, uint64_t absent_ms,
                                 struct status *status)
{
    *host_cache =
        (struct host_cache){.rows = rows,
                            .heat = calloc(rows + 1, sizeof *host_cache->heat),
                            .turned_away = calloc(rows + 1, sizeof *host_cache->turned_away),
                            .seed = id_map_secret(),
                            .absent_ns = absent_ms * 1000000,
                            .mutex = PTHREAD_MUTEX_INITIALIZER};
    return host_cache->heat && host_cache->turned_away
               ? STATUS_OK
               : status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate host_rows");
}

void host_cache_free(struct host_cache *host_cache)
{
    free(host_cache->heat);
    free(host_cache->turned_away);
    id_map_free(&host_cache->absent);
}

static uint16_t *fingerprint_place(const struct host_cache *host_cache, uint64_t hash)
{
    return &host_cache->turned_away[(hash >> 32) * host_cache->rows >> 32];
}

void host_cache_prefetch(const struct host_cache *host_cache, uint64_t id)
{
    __builtin_prefetch(fingerprint_place(host_cache, mix_u64(id ^ host_cache->seed)), 1);
}

/* Two ids that share a place and come by turns would keep each other out for good, unless one
 * sometimes left the other's fingerprint alone. */
bool host_cache_lets_in(struct host_cache *host_cache, uint64_t id)
{
    const uint64_t hash = mix_u64(id ^ host_cache->seed);
    const uint16_t fingerprint = (uint16_t)hash | 1;
    uint16_t *place = fingerprint_place(host_cache, hash);
    const bool again = *place == fingerprint;
    const bool yields = (*place != 0) & (mix_u64(++host_cache->offers) % 4 == 0);
    *place = again ? 0 : yields ? *place : fingerprint;
    return again;
}

enum status_code host_cache_choose(struct host_cache *host_cache, const struct host_tier *host,
                                   uint64_t more, struct lease *lease, struct row_set *victims,
                                   struct status *status)
{
    const uint64_t rows = host->row_count - host->deleted_count + more;
    const uint64_t count = rows - min_u64(rows, host_cache->rows);
    const uint32_t *deleted = host_tier_deleted(host);
    struct id_map places = {0};
    TRY(row_set_open(victims, count, 0, lease, status));
    TRY(id_map_reserve(&places, count, status));
    while (victims->count < count) {
        const uint64_t row = host_cache->hand < host->row_count ? host_cache->hand : 0;
        const uint8_t heat = atomic_load_explicit(&host_cache->heat[row], memory_order_relaxed);
        host_cache->hand = row + 1;
        if (heat > 0)
            atomic_store_explicit(&host_cache->heat[row], heat - 1, memory_order_relaxed);
        else if (!deleted || !bitmap_get(deleted, row))
            row_set_add_once(victims, &places, host_tier_ids(host)[row]);
    }
    id_map_free(&places);
    return STATUS_OK;
}

/* A full list starts again: the ids that matter are soon back. */
void host_cache_remember(struct host_cache *host_cache, const struct row_set *set)
{
    const uint64_t most = min_u64(max_u64(host_cache->rows, FEWEST_ABSENT), MOST_ABSENT);
    const uint64_t until_ns = clock_ns() + host_cache->absent_ns;
    struct status ignored;
    pthread_mutex_lock(&host_cache->mutex);
    for (uint64_t i = 0; host_cache->absent_ns > 0 && i < set->count; i++) {
        if (set->states[i] != ROW_ABSENT)
            continue;
        id_map_remove(&host_cache->absent, set->ids[i]);
        if (host_cache->absent.count == most)
            id_map_free(&host_cache->absent);
        if (id_map_reserve(&host_cache->absent, 1, &ignored) == STATUS_OK)
            id_map_add(&host_cache->absent, set->ids[i], until_ns);
    }
    pthread_mutex_unlock(&host_cache->mutex);
}

void host_cache_forget(struct host_cache *host_cache, const struct row_set *set)
{
    pthread_mutex_lock(&host_cache->mutex);
    for (uint64_t i = 0; i < set->count; i++)
        id_map_remove(&host_cache->absent, set->ids[i]);
    pthread_mutex_unlock(&host_cache->mutex);
}

void host_cache_recall_absent(struct host_cache *host_cache, struct row_set *set,
                              struct missing *missing)
{
    const uint64_t now_ns = clock_ns();
    uint64_t kept = 0;
    pthread_mutex_lock(&host_cache->mutex);
    for (uint64_t i = 0; i < missing->count; i++) {
        const uint32_t place = missing->places[i];
        if (id_map_get(&host_cache->absent, set->ids[place]) > now_ns)
            row_set_put(set, place, NULL, 0);
        else
            missing->places[kept++] = place;
    }
    pthread_mutex_unlock(&host_cache->mutex);
    missing->count = kept;
}

/* Row numbers wait in the stamps. */
void host_cache_probe(struct host_cache *host_cache, const struct host_tier *host,
                      struct row_set *set, struct missing *missing, struct missing *local)
{
    uint64_t ids[PROBE_MOST_KEYS];
    uint32_t words[PROBE_MOST_KEYS];
    uint64_t kept = 0;
    uint64_t found = 0;
    for (uint64_t first = 0; first < missing->count; first += PROBE_MOST_KEYS) {
        const uint32_t count = (uint32_t)min_u64(PROBE_MOST_KEYS, missing->count - first);
        for (uint32_t i = 0; i < count; i++)
            ids[i] = set->ids[missing->places[first + i]];
        probe_keys(host->index.view, HOST_INDEX_TAG, ids, count, words);
        for (uint32_t i = 0; i < count; i++) {
            const uint32_t place = missing->places[first + i];
            set->stamps[place] = words[i] & ~WORD_PRESENT;
            missing->places[kept] = local->places[found] = place;
            kept += words[i] == 0;
            found += words[i] != 0;
        }
    }
    missing->count = kept;
    local->count = found;
    host_cache_recall_absent(host_cache, set, missing);
}

void host_cache_copy(struct host_cache *host_cache, const struct host_tier *host,
                     struct row_set *set, struct missing local)
{
    const uint64_t *tags = host_tier_tags(host);
    for (uint64_t i = 0; i < local.count; i++) {
        const uint64_t row = set->stamps[local.places[i]];
        const uint64_t later =
            set->stamps[local.places[min_u64(i + PREFETCH_DISTANCE, local.count - 1)]];
        row_prefetch(host_tier_row(host, later), set->stride);
        __builtin_prefetch(&host_cache->heat[later]);
        row_set_put(set, local.places[i], host_tier_row(host, row), tags ? tags[row] : 0);
        host_cache_warm(host_cache, row);
    }
}

/* The host cache keeps a table within `host_rows`: which rows to evict, and which ids have no row.
 *
 * Eviction is a clock. Each use warms a row, up to a limit; the hand cools the rows that it passes,
 * and takes those that are cold. A full table lets a row in only when it is fetched for the second
 * time in a while: that fetches no more, and spares most evictions. Any thread, except where noted.
 */
#ifndef HOTROW_STORE_BACKING_HOST_CACHE_H
#define HOTROW_STORE_BACKING_HOST_CACHE_H

#include "daemon/store/backing/row_set.h"

#define HOST_CACHE_HOTTEST 3

struct host_cache {
    uint64_t rows;         /* 0 for a table that is whole */
    _Atomic uint8_t *heat; /* for each row number */
    uint64_t hand;
    uint16_t *turned_away; /* fingerprints of ids, each in the place that its hash gives */
    uint64_t seed;
    uint64_t offers;
    _Atomic unsigned lookups;     /* to sample them */
    _Atomic unsigned miss_streak; /* lookups in a row that had a miss */
    _Atomic uint64_t calm_ids;    /* looked for since the last miss */

    uint64_t absent_ns;
    pthread_mutex_t mutex;
    struct id_map absent; /* until when */
};

/* Free it even if this fails. */
enum status_code host_cache_init(struct host_cache *host_cache, uint64_t rows, uint64_t absent_ms,
                                 struct status *status);
void host_cache_free(struct host_cache *host_cache);

static inline void host_cache_warm(struct host_cache *host_cache, uint64_t row)
{
    const uint8_t heat = atomic_load_explicit(&host_cache->heat[row], memory_order_relaxed);
    if (heat < HOST_CACHE_HOTTEST)
        atomic_store_explicit(&host_cache->heat[row], heat + 1, memory_order_relaxed);
}

/* Whether a fetched row may enter a full table. For the backing's thread. */
bool host_cache_lets_in(struct host_cache *host_cache, uint64_t id);
void host_cache_prefetch(const struct host_cache *host_cache, uint64_t id);

/* Lists the ids that must go before `more` rows, at most the bound, are added.
 * For the thread that writes the table. */
enum status_code host_cache_choose(struct host_cache *host_cache, const struct host_tier *host,
                                   uint64_t more, struct lease *lease, struct row_set *victims,
                                   struct status *status);

/* Remembers the set's absent ids, as far as there is room. */
void host_cache_remember(struct host_cache *host_cache, const struct row_set *set);
void host_cache_forget(struct host_cache *host_cache, const struct row_set *set);

/* Marks the missing ids that are remembered to have no row, and takes them off the list. */
void host_cache_recall_absent(struct host_cache *host_cache, struct row_set *set,
                              struct missing *missing);

/* The two steps of reading a bounded table, under one of its locks. The first takes the ids that
 * have a local row, or are remembered to have none, off the list, and moves the former to `local`,
 * which needs as much room. The second fills in their rows. */
void host_cache_probe(struct host_cache *host_cache, const struct host_tier *host,
                      struct row_set *set, struct missing *missing, struct missing *local);
void host_cache_copy(struct host_cache *host_cache, const struct host_tier *host,
                     struct row_set *set, struct missing local);

#endif

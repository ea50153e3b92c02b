/* What keeps a table within `host_rows`: which rows to evict, and which ids have no row.
 *
 * Eviction is a clock. Each use warms a row, up to a limit; the hand cools the rows that it passes,
 * and takes those that are cold. A full table lets a row in only when it is fetched for the second
 * time in a while: that fetches no more, and spares most evictions. Any thread, except where noted.
 */
#ifndef HOTROW_REMOTE_FETCH_BOUND_H
#define HOTROW_REMOTE_FETCH_BOUND_H

#include "daemon/remote/row_set.h"

#define BOUND_HOTTEST 3

struct bound {
    uint64_t rows;         /* 0 for a table that is whole */
    _Atomic uint8_t *heat; /* for each row number */
    uint64_t hand;
    uint16_t *turned_away; /* fingerprints of ids, each in the place that its hash gives */
    uint64_t seed;
    uint64_t knocks;
    _Atomic unsigned lookups; /* to sample them */

    uint64_t absent_ns;
    pthread_mutex_t mutex;
    struct id_map absent; /* until when */
};

/* Free it even if this fails. */
enum status_code bound_init(struct bound *bound, uint64_t rows, uint64_t absent_ms,
                            struct status *status);
void bound_free(struct bound *bound);

static inline void bound_warm(struct bound *bound, uint64_t row)
{
    const uint8_t heat = atomic_load_explicit(&bound->heat[row], memory_order_relaxed);
    if (heat < BOUND_HOTTEST)
        atomic_store_explicit(&bound->heat[row], heat + 1, memory_order_relaxed);
}

/* Whether a fetched row may enter a full table. For the remote thread. */
bool bound_lets_in(struct bound *bound, uint64_t id);
void bound_prefetch(const struct bound *bound, uint64_t id);

/* Lists the ids that must go before `more` rows, at most the bound, are added.
 * For the thread that writes the table. */
enum status_code bound_choose(struct bound *bound, const struct host_tier *host, uint64_t more,
                              struct lease *lease, struct row_set *victims, struct status *status);

/* Remembers the set's absent ids, as far as there is room. */
void bound_remember(struct bound *bound, const struct row_set *set);
void bound_forget(struct bound *bound, const struct row_set *set);
/* Marks the missing ids that are remembered, and takes them off the list. */
void bound_recall(struct bound *bound, struct row_set *set, struct missing *missing);

#endif

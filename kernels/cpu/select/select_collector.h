/* A collector keeps the k best of the scores that it is shown, as rank keys (kernels/score_key.h).
 *
 * Keys at or above its floor are appended. When its memory is full it keeps the best k and raises
 * the floor, so most scores cost one vector comparison. Positions may come in any order, each once.
 * One thread at a time; it allocates nothing and cannot fail. */
#ifndef HOTROW_KERNELS_CPU_SELECT_SELECT_COLLECTOR_H
#define HOTROW_KERNELS_CPU_SELECT_SELECT_COLLECTOR_H

#include "kernels/score_key.h"

#define COLLECTOR_GROUP 64 /* scores that are compared together */

struct collector {
    uint64_t *keys; /* collector_capacity(k) of them */
    uint64_t floor; /* a caller may raise it, to leave out worse keys */
    uint32_t count;
    uint32_t k;
    bool largest;
    /* If a caller sets these, ties go to the lower id and not to the lower position, except in the
     * final order. Only collector_add_key() may then add. */
    const int64_t *ids; /* of each position */
    uint64_t *spare;    /* as large as `keys` */
};

static inline uint64_t collector_capacity(uint32_t k)
{
    return 2 * (uint64_t)k + 64;
}

/* `k` is 1 to 2^30. */
static inline struct collector collector_start(uint64_t *keys, uint32_t k, bool largest)
{
    return (struct collector){.keys = keys, .floor = RANK_KEY_WORST, .k = k, .largest = largest};
}

/* Keeps the best k, and raises the floor if there are that many. */
void collector_trim(struct collector *collector);

static inline void collector_add_key(struct collector *collector, uint64_t key)
{
    if (rank_key_is_below(key, collector->floor, collector->ids))
        return;
    collector->keys[collector->count++] = key;
    if (collector->count == collector_capacity(collector->k))
        collector_trim(collector);
}

/* Scores at positions `first` and up, which stay below 2^32. Vectorised. */
void collector_add_scores(struct collector *collector, const float *scores, uint32_t count,
                          uint32_t first);

void collector_merge(struct collector *collector, const struct collector *other);

/* Leaves the best keys, at most k, in keys[0, count): best first if `sorted`. */
void collector_finish(struct collector *collector, bool sorted);

#endif

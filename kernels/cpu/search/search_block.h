/* Scoring a block of true rows. Every score of the CPU's search is made here, so it has the same
 * bits however its row was come upon. For the threads of one search. */
#ifndef HOTROW_KERNELS_CPU_SEARCH_SEARCH_BLOCK_H
#define HOTROW_KERNELS_CPU_SEARCH_SEARCH_BLOCK_H

#include "kernels/cpu/search/search_state.h"

/* At most `block_rows` of the job's rows. */
struct block_source {
    uint32_t count;
    uint64_t first;            /* the position of its first row, or a lower one */
    const uint64_t *positions; /* of each row; NULL if they follow `first` */
    const uint64_t *places;    /* of each row among the job's `replaced`; NULL for its own rows */
};

/* The room in which a thread widens rows. Decoding leaves the padding alone, so this clears it. */
float *search_block_room(const struct search_state *state, unsigned slot);

/* Widens the rows once, scores the queries [first, end) against them from the cache, and collects
 * the scores that reach a query's floor. */
void search_block_score(const struct search_state *state, struct block_source source, float *room,
                        uint32_t first, uint32_t end);

/* The same for all queries, and the job's rows [first, end). */
void search_range_score(const struct search_state *state, uint64_t first, uint64_t end,
                        float *room);

/* Collects SEARCH_BLOCK bounds as the query's ordered scores of these rows. */
void search_block_offer(const struct search_state *state, struct block_source source,
                        uint32_t query, const float *bounds);

/* Raises a floor to the k-th best so far, which collecting does only now and then. */
void search_floor_tighten(struct query_state *own);

/* As the factors of sums that are ordered scores already. */
extern const float search_ones[SEARCH_BLOCK];

/* What a boost adds to the ordered score of each of these rows. */
void search_block_boosts(const struct search_job *job, struct search_boost boost,
                         const struct block_source *source, float *boosts);

#endif

/* The rows that a narrow scan could not rule out, while they wait to be scored (search_block.h).
 * Each thread of a search has lists of its own.
 *
 * One query's rows wait with their bounds, and the highest go first. That raises its floor, under
 * which most of the others then fall without being read. Rows that many queries want, such as
 * copies of a default vector, are read once for all instead. */
#ifndef HOTROW_KERNELS_CPU_NARROW_SURVIVORS_H
#define HOTROW_KERNELS_CPU_NARROW_SURVIVORS_H

#include "kernels/cpu/search/search_state.h"

struct survivor_list {
    uint64_t *keys; /* rank keys of the bounds */
    uint32_t count;
    uint32_t limit;   /* past which some are scored; it grows, as the floor settles */
    uint32_t settled; /* the keys from here on are of the present block */
};

struct survivors {
    const struct search_state *state;
    struct survivor_list *lists; /* for each query */
    uint32_t most_limit;
    uint32_t *wanting; /* the queries that have rows in the present block */
    uint32_t wanting_count;
    uint64_t wanted; /* a bit for each of those rows */
    uint32_t pairs;
    uint64_t shared[SEARCH_BLOCK];
    uint32_t shared_count;
    uint64_t read_count; /* the times that a true row was read */
};

/* With a layout that only measures, `self` is not fit for use. */
void survivors_lay_out(struct survivors *self, const struct search_state *state,
                       struct scratch_layout *layout);

/* Once for each query that has any `rows` in the block at `first`, and then the block ends. False
 * if most queries want nearly all of it: then none of it waits, and it is the caller's to score. */
void survivors_add(struct survivors *self, uint32_t query, uint64_t first, uint64_t rows,
                   const float *bounds);
bool survivors_end_block(struct survivors *self, uint64_t first, float *room);

/* Scores, or rules out, all that still wait. */
void survivors_finish(struct survivors *self, float *room);

#endif

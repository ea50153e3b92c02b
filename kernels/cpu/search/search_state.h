/* What the CPU search keeps for each query while threads scan. It all lies in the job's scratch. */
#ifndef HOTROW_KERNELS_CPU_SEARCH_SEARCH_STATE_H
#define HOTROW_KERNELS_CPU_SEARCH_SEARCH_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "kernels/cpu/search/search_group.h"
#include "kernels/cpu/search/search_kernel.h"
#include "kernels/cpu/select/select_collector.h"
#include "kernels/topk.h"

/* The job's rows that a list names, each once, as positions in falling order. */
struct position_set {
    uint64_t *positions;
    uint32_t count;
};

/* Rows are ranked by ordered score: the score, negated for l2. Threads share one collector a query,
 * so each gains from what the others have found, and memory does not grow with the threads. */
struct query_state {
    _Alignas(64) _Atomic uint64_t floor; /* the collector's, to be read without the lock */
    struct position_set exclude;
    struct position_set candidates;
    uint64_t first_piece; /* of the candidates of all queries */
    struct search_options options;
    uint32_t first_vector;
    /* A bit for each row that is not skipped and passes `where`. NULL without one, and for
     * candidates, which are tested one by one. Neighbours may share it. */
    uint32_t *allowed;
    _Atomic uint64_t allowed_count;
    struct grouping grouping;
    _Alignas(64) pthread_mutex_t lock;
    struct collector best;
};

struct search_state {
    const struct search_job *job;
    const struct search_kernel *kernel;
    uint32_t width;      /* floats in a padded row or query */
    uint32_t block_rows; /* so that a block stays in the first-level cache, if it can */
    struct query_state *queries;
    bool has_bitmaps;           /* some query has `allowed` */
    uint32_t vector_count;      /* of all queries */
    uint32_t *owners;           /* the query of each vector */
    float *vectors;             /* rounded, padded, and of length 1 for cosine */
    float *blocks;              /* one for each thread */
    struct narrow_scan *narrow; /* NULL unless a narrow copy is scanned first */
    uint64_t piece_rows;
    uint64_t pieces;
    uint64_t piece_step;
};

struct scratch_layout {
    uint8_t *base; /* NULL to measure */
    size_t bytes;
};

static inline void *scratch_carve(struct scratch_layout *layout, uint64_t count, size_t size)
{
    const size_t offset = layout->bytes;
    layout->bytes += round_up(count * size, 64);
    return layout->base ? layout->base + offset : NULL;
}

/* Lays the state out in the job's scratch, or with `place` false only measures it. */
size_t search_state_layout(struct search_state *state, unsigned threads, bool place);

/* `prepare` and `finish` are tasks over the queries; `share_lists` follows the whole of `prepare`.
 */
void search_state_prepare(void *context, uint64_t begin, uint64_t end, unsigned slot);
void search_state_share_lists(struct search_state *state);
void search_state_finish(void *context, uint64_t begin, uint64_t end, unsigned slot);

/* Cuts the rows into pieces, and gives the first row of the one that is taken in this turn. They go
 * in golden-ratio strides: in table order, rising scores would all be kept. */
void search_state_cut(struct search_state *state, uint64_t piece_rows);

static inline uint64_t search_state_piece(const struct search_state *state, uint64_t turn)
{
    return turn * state->piece_step % state->pieces * state->piece_rows;
}

/* Bits for the 64 rows from `first`, a multiple of 8, of which those past the job's end are any. */
static inline uint64_t search_allowed(const struct query_state *own, uint64_t first)
{
    uint64_t bits = UINT64_MAX;
    if (own->allowed)
        memcpy(&bits, (const uint8_t *)own->allowed + first / 8, sizeof bits);
    return bits;
}

bool position_set_has(struct position_set set, uint64_t position);

/* Scales a vector to length 1 in float64, whatever its magnitude. Zero stays zero. */
void search_normalise(float *values, uint32_t count);

#endif

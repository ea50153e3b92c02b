/* Chunks: consecutive rows of a read view, where kernels reach them.
 *
 * Rows that lie there already are used in place, and so are those that the narrow copy holds, of
 * which few are read. A cached table's other rows are streamed from the host tier into scratch,
 * past the cache. Where some have been written since the view began, the CPU's search takes the
 * saved ones beside the rest; for a GPU's they are put back into a copy. Rows that are not
 * at hand come from the caller, as they were. For the topk lane, which holds the table's slow lock
 * for as long as it uses a chunk. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_CHUNK_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_CHUNK_H

#include "daemon/engine/lane.h"
#include "daemon/store/read_view.h"

/* Every chunk starts at a multiple of this, which aligns its rows and its part of a bitmap. */
#define CHUNK_UNIT 128

struct chunk_order {
    const struct read_view *view;
    uint64_t first;
    uint64_t most_rows;    /* a multiple of CHUNK_UNIT */
    uint64_t narrow_rows;  /* that a narrow copy on a GPU holds */
    bool by_candidates;    /* few rows will be read; of a cached table, none that is deleted */
    bool by_bounds;        /* none will be, and saved rows are skipped */
    const uint8_t *window; /* else, if they are not at hand: its rows from `first` on, pinned */
    bool filtered;         /* tags will be read */
};

struct chunk {
    uint64_t first;
    uint32_t count;
    const uint8_t *rows;
    bool is_far;         /* they lie on the host, since the narrow copy should spare most */
    bool has_saved_rows; /* among those, so that the narrow copy does not stand for them */
    const uint32_t *skip;
    const uint64_t *tags;
    struct replaced_rows replaced;
};

/* Whether the chunk would lie within `narrow_rows`. */
bool chunk_is_narrow(const struct chunk_order *order);
/* The rows that the chunk would have. */
uint32_t chunk_length(const struct lane *lane, const struct chunk_order *order);
/* Queues its copies on the lane's stream. Their memory comes from the lease. */
enum status_code chunk_open(const struct lane *lane, const struct chunk_order *order,
                            struct lease *lease, struct chunk *chunk, struct status *status);

#endif

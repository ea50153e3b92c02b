/* A table's overlay on one GPU, in the layout of kernels/attached_gpu.h. It is filled by copies
 * alone, which unlike kernels do not interrupt the model.
 *
 * It holds either one write, or a run of deferred ones, whose rows have yet to be folded into the
 * GPU's copy of the table. gpu_share.c says when each step may be taken. For the table's writer,
 * except that deferring and folding are for whoever holds the `folding` mutex of gpu_views.h. */
#ifndef HOTROW_STORE_ATTACH_GPU_OVERLAY_H
#define HOTROW_STORE_ATTACH_GPU_OVERLAY_H

#include "daemon/store/write/write.h"
#include "kernels/attached_gpu.h"

struct overlay_room {
    uint64_t keys;
    uint64_t rows;
};

static inline uint64_t overlay_room_grown(uint64_t room, uint64_t need)
{
    return need <= room ? room : need + need / 4;
}

struct gpu_overlay {
    struct residency *residency;
    struct overlay_room room;
    uint32_t most_shift;
    uint64_t deferred_room;
    struct gpu_array array;
    struct pages on_host; /* in its place, for a write that finds no room on the GPU */

    struct gpu_state state; /* of the image that was filled last */
    uint64_t rows;
    uint64_t last_first; /* of the last write's rows */
    uint64_t folded_rows;
    uint64_t deferred_rows;
    uint64_t entry_count; /* that are to be folded into a resident table's index */

    /* Pinned. From `ids` on, each has an item for each row that can be deferred. */
    struct pages staging;
    struct index_entry *image;
    uint8_t *padded;
    uint64_t *ids;
    uint64_t *earlier; /* the row that had the same id, or ROW_NONE */
    uint64_t *places;  /* where it goes, or ROW_NONE if a later one goes there */
    uint64_t *sources;
    uint64_t *positions;
    struct index_entry *entries;
};

/* The room that every overlay has, and the most that deferred writes may use. */
struct overlay_room gpu_overlay_least_room(const struct table *table);
uint64_t gpu_overlay_most_deferred(const struct table *table);

/* These two take the budget's mutex. Close it even if opening fails. One that is `for_one_write`
 * lies in host memory if the GPU has no room, and slows lookups until it goes. */
enum status_code gpu_overlay_open(struct gpu_overlay *overlay, struct residency *residency,
                                  struct overlay_room room, bool for_one_write,
                                  struct status *status);
void gpu_overlay_close(struct gpu_overlay *overlay);

/* Whether it may stay after its write. */
bool gpu_overlay_is_small(const struct gpu_overlay *overlay);

/* Once it is folded, and no reader has either image. */
void gpu_overlay_clear(struct gpu_overlay *overlay);
/* Adds a write, and fills the image that is not in use. Only one that will be deferred may be
 * added to others. It waits for the streams. */
enum status_code gpu_overlay_add(struct gpu_overlay *overlay, const struct streams *streams,
                                 const struct write_batch *batch, bool will_defer,
                                 struct status *status);

/* What the last write would have changed on the GPU. */
struct deferral {
    const uint64_t *places; /* each row's id, or in a resident table its number */
    const uint64_t *positions;
    const struct index_entry *entries; /* of a resident table's index, for those positions */
    uint64_t entry_count;
};

void gpu_overlay_defer(struct gpu_overlay *overlay, const struct deferral *deferral);
/* Queues the folding. A cached table needs the caches' `layout` and `probing` until it has run. */
void gpu_overlay_fold(struct gpu_overlay *overlay, struct stream *stream);

#endif

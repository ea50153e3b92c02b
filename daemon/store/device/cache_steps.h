/* Work on a cache that grows with its size or with a batch's. It is done in steps of about a
 * millisecond, and lookups pass between them. The caller holds none of the locks of caches.h.
 *
 * An index is resized by putting an empty one in its place, and then moving the keys over.
 * Meanwhile a lookup misses a key that has yet to move, and fetches it again; the older line is
 * then freed when its turn comes. A write patches the lines of both. */
#ifndef HOTROW_STORE_DEVICE_CACHE_STEPS_H
#define HOTROW_STORE_DEVICE_CACHE_STEPS_H

#include "daemon/store/device/caches.h"

/* Gives the cached ones among distinct ids their new rows, or drops them if `rows` is NULL. Both
 * lie where kernels reach them, and a launch takes at most `step_rows` of them. Needs the table's
 * write lock, or an overlay that has these ids. */
enum status_code cache_patch(struct caches *caches, struct stream *stream,
                             const struct residency *residency, const uint64_t *ids,
                             const uint8_t *rows, uint64_t count, uint64_t step_rows,
                             struct status *status);

/* Queues the same for rows, in one step. Needs `layout` and `probing`, and no lock of the table. */
void cache_queue_patch(struct stream *stream, const struct residency *residency,
                       const uint64_t *ids, const uint8_t *rows, uint64_t count);

/* These two need the budget's mutex. */

/* Keeps the rows of the lines that stay. After a failure it still works, at one of the sizes. */
enum status_code cache_resize(struct caches *caches, struct cache *cache, struct cache_size size,
                              struct status *status);
/* Frees the lines of a table that nobody reads any more, and that still has its host tier. */
void cache_evict_table(struct caches *caches, const struct residency *residency);

#endif

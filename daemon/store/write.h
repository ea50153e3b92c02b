/* Writes: a batch of whole rows, or of deletions, applied to the host tier and to the GPU's copies
 * as one new version. Everything that can fail for want of memory comes before the first change.
 * One thread writes, so it may read any table without a lock. */
#ifndef HOTROW_STORE_WRITE_H
#define HOTROW_STORE_WRITE_H

#include "daemon/store/store.h"

/* Its arrays lie in pinned memory. */
struct write_batch {
    const uint64_t *ids; /* distinct, and within the table's bounds */
    uint64_t count;
    const uint8_t *rows;  /* in the table's format; NULL deletes the ids */
    const uint64_t *tags; /* NULL keeps them */
};

enum status_code write_apply(struct store *store, struct stream *stream, struct table *table,
                             const struct write_batch *batch, struct status *status);

#endif

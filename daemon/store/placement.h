/* A table's share of the GPU: choosing resident or cached, and keeping the GPU's arrays as large as
 * the host tier's. The caller has the table to itself: it is being built, or is write-locked. */
#ifndef HOTROW_STORE_PLACEMENT_H
#define HOTROW_STORE_PLACEMENT_H

#include "daemon/store/store.h"

enum status_code placement_check(const struct table_options *options, struct status *status);

/* True if they ask for GPU memory of the table's own, and cannot do with what is left. */
static inline bool placement_is_claimed(const struct table_options *options)
{
    return options->placement.value == PLACEMENT_RESIDENT || options->cache_rows.given;
}

/* Takes the GPU memory that a new table of this shape needs, and sets its capacity. This comes
 * before its rows are read, so that a table that cannot fit fails at once. */
enum status_code placement_choose(struct store *store, struct table *table, struct host_shape shape,
                                  enum placement wanted, struct status *status);
/* Makes a new table's rows reachable: uploads them, or pins them behind a cache. */
enum status_code placement_upload(struct store *store, struct stream *stream, struct table *table,
                                  struct status *status);

/* True if a table was made resident by `auto`, and would not be at this shape. Needs no lock. */
bool placement_is_outgrown(struct store *store, struct table *table, struct host_shape shape);
/* Moves a resident table, which has no pins, to the shared cache. */
enum status_code placement_demote(struct store *store, struct table *table, struct status *status);

/* Grows both tiers to a shape, taking over `index` if that has entries. After a failure the table
 * serves as before. */
enum status_code placement_grow(struct store *store, struct table *table, struct host_shape shape,
                                struct host_index *index, struct status *status);

/* Each brings a copy up to date once the stream has run. The first copies a resident table's
 * whole index if that has been shuffled, and says whether it did. */
bool placement_sync_index(struct store *store, struct stream *stream, struct table *table);
void placement_sync_fallback(struct store *store, struct stream *stream, struct table *table);

void placement_free(struct store *store, struct table *table);

#endif

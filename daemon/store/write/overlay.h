/* An overlay: a large write's own rows, from which the daemon's lookups take its ids while it is
 * applied in place. So they do not wait for it, just as attached readers do not (attach/share.h).
 * The host locates their ids, so a GPU then reads only those of its rows that the write leaves
 * alone.
 *
 * The writer holds the table's slow lock throughout. It shows and hides the overlay, and changes
 * which ids have a row, under the brief and the host lock. It copies rows, and
 * changes the GPUs' arrays, without those. */
#ifndef HOTROW_STORE_WRITE_OVERLAY_H
#define HOTROW_STORE_WRITE_OVERLAY_H

#include "daemon/store/write/write.h"

struct table_overlay {
    struct host_index index;
    const struct write_batch *batch; /* NULL if there is no overlay */
};

/* Enters each of the batch's ids into an empty index, as `struct overlay` has them. If one finds
 * no place, it starts again with another seed. */
void overlay_fill_index(struct host_index *index, const struct write_batch *batch);

/* For the table's writer. It makes none for a table whose lookups cannot read one, or without
 * memory to spare. */
void overlay_open(struct table_overlay *overlay, const struct table *table,
                  const struct write_batch *batch);
void overlay_close(struct table_overlay *overlay, const struct table *table);

/* For a lookup of a table that shows its overlay, under the brief or the host lock. `ids` are the
 * feature's, where the host can read them. `locations` has room for each id's. */
void overlay_aim(const struct table *table, struct integers ids, struct gather_feature *feature,
                 uint64_t *locations);

#endif

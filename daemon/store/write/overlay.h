/* An overlay: a large write's own rows, from which the daemon's lookups take its ids while it is
 * applied in place. So they do not wait for it, just as attached readers do not (attach/share.h).
 * The gather looks into it before the table or its cache (kernels/locate.h), so its ids are never
 * read there, fetched or admitted.
 *
 * It lies in pinned memory. Each device gets a copy of the index, and then of the rows, if its
 * scratch can spare the room. What it has no copy of, its kernels read over PCIe.
 *
 * The writer holds the table's slow lock throughout. It shows and hides the overlay under the brief
 * and the host lock, and changes which ids have a row in short steps under those. It copies rows
 * without them. */
#ifndef HOTROW_STORE_WRITE_OVERLAY_H
#define HOTROW_STORE_WRITE_OVERLAY_H

#include "daemon/store/host/keys.h"
#include "daemon/store/write/write.h"

struct table_overlay {
    const struct write_batch *batch; /* NULL if there is no overlay */
    const struct overlay_view *on_host;
    uint64_t fallback;         /* that id's location in it, or LOCATION_MISS */
    struct overlaid_keys keys; /* for a table with string keys */
    /* By device, and NULL where it has no copy. */
    void *views[DEVICE_LIMIT];
    void *entries[DEVICE_LIMIT];
    void *rows[DEVICE_LIMIT];
};

/* Enters each of the batch's ids into an empty index, as `struct overlay` has them. If one finds
 * no place, it starts again with another seed. */
void overlay_fill_index(struct host_index *index, const struct write_batch *batch);

/* These two are for the table's writer, and need no lock. `leases` are one for each device, and
 * have all the memory until the overlay is hidden. */

/* It makes none for a table whose lookups cannot read one, or without host memory to spare. It only
 * takes room for the devices' indexes, so that those of a joint write go before any rows. */
void overlay_open(struct table_overlay *overlay, const struct table *table,
                  const struct write_batch *batch, struct lease *leases);
/* It fails only with the GPU. */
enum status_code overlay_upload(struct table_overlay *overlay, const struct table *table,
                                const struct streams *streams, struct lease *leases,
                                struct status *status);

/* Lays an overlay that is shown over its table's view on a device, or with NULL on the host. Needs
 * the brief or the host lock. */
void overlay_cover(const struct table_overlay *overlay, const struct device *device,
                   struct table_view *view);

#endif

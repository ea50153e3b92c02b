/* Gives a table that serves another shape: more room or less, or its first tags or deletions.
 * For its writer, which holds none of its locks.
 *
 * All that takes time happens beside the readers. Arrays grow where they lie. One that cannot, and
 * a new index, are made as spares, on the host and on the GPU. The locks are held only to switch
 * the spares in, and not at all if there are none. Then what is left over is freed. After a failure
 * there is no switch, so the same last step leaves the table and its memory as they were. */
#ifndef HOTROW_STORE_WRITE_RESHAPE_H
#define HOTROW_STORE_WRITE_RESHAPE_H

#include "daemon/store/store.h"

struct reshaping {
    struct store *store;
    const struct streams *streams;
    struct table *table;
    /* Nobody reads it yet, so its index goes before the next is made. A failure may then leave it
     * without one, and fit only to be freed. */
    bool unserved;
};

/* Makes room for so many rows of a sparse table, with some to spare if memory allows, and gives any
 * table the arrays that `shape` has. */
enum status_code reshape_grow(const struct reshaping *reshaping, struct host_shape shape,
                              uint64_t rows, struct status *status);
/* Frees a sparse table's room beyond its row numbers: all of it, or all but what growing spares. */
enum status_code reshape_shrink(const struct reshaping *reshaping, bool spares,
                                struct status *status);

/* Makes a sparse table's index anew, with another seed. */
enum status_code reshape_reseed(const struct reshaping *reshaping, struct status *status);

/* Moves the arrays that a lookup reads into shared memory, unless they are there. For views on a
 * GPU, rows that the driver has made may stay where they are. */
enum status_code reshape_share(struct store *store, struct table *table, bool for_gpu,
                               struct status *status);

#endif

/* A table's share of the devices: choosing resident or cached, for all of them at once, and keeping
 * their arrays as large as the host tier's. For the one thread that builds or writes the table. It
 * holds none of the table's locks, except where noted. */
#ifndef HOTROW_STORE_DEVICE_PLACEMENT_H
#define HOTROW_STORE_DEVICE_PLACEMENT_H

#include "daemon/store/device/streams.h"

enum status_code placement_check(const struct table_options *options, struct status *status);

/* True if they ask for GPU memory of the table's own, and cannot do with what is left. */
static inline bool placement_is_claimed(const struct table_options *options)
{
    return options->placement.value == PLACEMENT_RESIDENT || options->cache_rows.given;
}

/* Takes the GPU memory that a new table of this shape needs, and sets its capacity. This comes
 * before its rows are read, so that a table that cannot fit fails at once. */
enum status_code placement_choose(struct table *table, struct host_shape shape,
                                  enum placement wanted, struct status *status);
/* Makes a new table's rows reachable: uploads a resident one's. A cached one's must be pinned. */
enum status_code placement_upload(struct table *table, const struct streams *streams,
                                  struct status *status);

/* Moves a table that `auto` made resident to the shared cache, if it would not be resident at this
 * shape. That waits for its read views. */
enum status_code placement_demote_if_outgrown(struct table *table, struct host_shape shape,
                                              struct status *status);

/* What is to take the place of a resident table's arrays, and after the switch what has left it.
 * Those that can stay where they are, are empty here. Zero is none. */
struct resident_spares {
    struct gpu_array arrays[DEVICE_LIMIT][RESIDENT_ARRAYS];
};

/* The steps to another shape, of which only the switch needs the locks; see reshape.h. */

enum status_code placement_prepare(struct table *table, struct host_shape shape,
                                   struct resident_spares *spares, struct status *status);
/* Fills the spare indexes, where there are any. */
enum status_code placement_upload_index(const struct streams *streams,
                                        const struct host_index *index,
                                        const struct resident_spares *spares,
                                        struct status *status);
bool resident_spares_any(const struct table *table, const struct resident_spares *spares);
/* After the host tier's. A new index that has no spare is copied over the old one here. */
enum status_code placement_switch(struct table *table, const struct streams *streams,
                                  bool has_new_index, struct resident_spares *spares,
                                  struct status *status);
/* Frees the spares, and all that the host tier's present shape does not need. */
void placement_trim(struct table *table, struct resident_spares *spares);

/* Under the write lock, each brings a copy up to date once the streams have run: the shuffled parts
 * of a resident table's index, and the fallback row. */
void placement_sync_index(struct table *table, const struct streams *streams);
void placement_sync_fallback(struct table *table, const struct streams *streams);

void placement_free(struct table *table);

#endif

/* The disk as a backing: one thread reads the missing rows of all tables on disk, and admits some
 * to their `held` tables. It takes no commits, since those tables are written as local ones are.
 *
 * A miss pins its table's version while the local rows are being probed, so all its rows are of
 * that one version. */
#ifndef HOTROW_STORE_DISK_DISK_BACKING_H
#define HOTROW_STORE_DISK_DISK_BACKING_H

#include "daemon/store/store.h"

/* Lets the store have tables on disk, in a folder that stays the caller's. The thread starts with
 * the first. Close it, even if it was never opened, once no request is left. */
enum status_code disk_backing_open(struct store *store, int folder, struct status *status);
void disk_backing_close(struct store *store);

/* Fails `bad_request` if the store can have none. */
enum status_code disk_backing_folder(const struct store *store, int *folder, struct status *status);
/* For a table whose `held` table has been built, with room for so many rows. `dense_ids` is 0 for a
 * sparse one. Any thread. */
enum status_code disk_backing_attach(struct store *store, struct table *table, uint64_t dense_ids,
                                     uint64_t held_rows, struct status *status);

#endif

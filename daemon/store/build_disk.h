/* The parts of build.c that only a table on disk has; see disk/disk_table.h. */
#ifndef HOTROW_STORE_BUILD_DISK_H
#define HOTROW_STORE_BUILD_DISK_H

#include "daemon/store/build.h"

/* Before it has any column: opens or makes the file for so many rows. */
enum status_code build_disk_open(const struct building *building, uint64_t rows,
                                 struct status *status);
/* Once it has its columns: makes its held table, which is empty. */
enum status_code build_disk_hold(const struct building *building, const struct streams *streams,
                                 enum placement wanted, struct status *status);
/* Fills a new file, a little at a time: with the rows of the table's source, or with zeros if that
 * is not open. A file that has been stored is left as it is. */
enum status_code build_disk_fill(struct building *building, const struct source *source,
                                 struct status *status);

#endif

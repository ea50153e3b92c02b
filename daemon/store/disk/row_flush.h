/* Takes the oldest dirty rows of a table on disk to its file, in steps that share a sync.
 *
 * Rows that fail stay dirty, and their blocks are looked at (row_repair.h). If they are few, they
 * are *stuck*: they stay the oldest, and later ones pass.
 *
 * Any thread that holds no lock on the table. */
#ifndef HOTROW_STORE_DISK_ROW_FLUSH_H
#define HOTROW_STORE_DISK_ROW_FLUSH_H

#include "daemon/store/disk/disk_table.h"

struct flush {
    struct dirty_limits limits; /* whose rows it counts down */
    bool went_on;               /* past its failure, which was only that of stuck rows */
};

enum status_code row_flush(const struct table *table, struct flush *flush, struct status *status);

#endif

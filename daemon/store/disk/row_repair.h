/* Repairs the blocks of a row file that the disk can no longer read, so that rows can be written
 * there again.
 *
 * A disk replaces a bad sector when it is written, so such a block is overwritten with zeros. But
 * nothing tells a failure that lasts from one that will pass. So that is done only once nobody can
 * need the block again, not even a start: each row in it is dirty, and so in the log, or has been
 * deleted. Until then the daemon's log names the rows that it waits for.
 *
 * For the thread that holds the table's `flushing`. */
#ifndef HOTROW_STORE_DISK_ROW_REPAIR_H
#define HOTROW_STORE_DISK_ROW_REPAIR_H

#include "daemon/store/disk/disk_table.h"

/* Looks at the blocks of these rows, which go by rising number. True if it has cleared any. */
bool row_repair(const struct table *table, const struct row_place *places, uint64_t count);

#endif

/* Repairs the blocks of a row file that the disk can no longer read, so that rows can be written
 * there again.
 *
 * A disk replaces a bad sector when it is written, so such a block is overwritten with zeros. The
 * other rows in it were lost already, and now fail their checksums. A passing failure must not cost
 * them, so a block counts as bad only if it fails time after time, while another can be read in
 * between. For the thread that flushes the file. */
#ifndef HOTROW_STORE_DISK_ROW_REPAIR_H
#define HOTROW_STORE_DISK_ROW_REPAIR_H

#include "daemon/store/disk/row_queue.h"

/* Looks at the blocks of these rows, which go by rising number. Returns how many it has cleared. */
uint64_t row_repair(const struct row_file *file, const struct row_place *places, uint64_t count);

#endif

/* Interning: turns strings and sets into codes, and takes back the entries that no row uses.
 * For a table's writer, which holds none of its locks.
 *
 * Entries are added before their write is logged, since that may fail for want of memory. No row
 * has their codes yet, so readers notice nothing. Nothing counts an entry's uses. Instead, once a
 * dictionary is nearly full, a sweep marks the codes that the column has, and copies their entries
 * to a new one, with half as much to spare. So a dictionary stays in proportion to what the rows
 * hold, whatever has been written. Read views keep the old one, and are never waited for. */
#ifndef HOTROW_STORE_ATTRIBUTES_INTERN_H
#define HOTROW_STORE_ATTRIBUTES_INTERN_H

#include "daemon/store/table.h"

/* For strings and sets within their limits. The codes hold until the next sweep, and from then on
 * if rows have them. Threads may take turns. */
enum status_code intern_values(struct table *table, const struct attribute_values *values,
                               uint64_t count, uint32_t *codes, struct status *status);

/* After a write, and while no other waits with its codes. Unless it `may_take_long`, it leaves a
 * large table's sweep to the next call, and sets the host tier's `sweep_is_due`. It cannot fail:
 * without memory a dictionary stays as it is. */
void intern_sweep_if_due(struct table *table, bool may_take_long);

#endif

/* How a table's writer gets the write lock past the searches that have a read view of it; see
 * read_view.h. */
#ifndef HOTROW_STORE_EXCLUSION_H
#define HOTROW_STORE_EXCLUSION_H

#include "daemon/store/table.h"

/* Waits for the views to end. */
void exclude_all_readers(struct table *table);
/* For a change to these rows. It waits for the views only if they cannot save them. */
void exclude_readers_of(struct table *table, const uint64_t *rows, uint64_t count);

/* Whether the first would wait just now, and whether the second might for so many rows. Both are
 * only advice, since a search may begin at any time. */
bool exclusion_meets_views(const struct table *table);
bool exclusion_may_overfill_views(const struct table *table, uint64_t count);

#endif

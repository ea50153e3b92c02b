/* Compaction: a sparse table that has lost half of its rows moves the last ones into the gaps, and
 * gives back the row numbers and the memory that this frees. For its writer, between two writes.
 *
 * Rows move a few at a time, and readers pass in between. To a read view each move is a
 * deletion and an addition, so it saves the row as for any write. Tickets go by the host tier's
 * `renumberings`. Caches know rows by id, and notice nothing. No answer and no version changes.
 * Only the last step, which lowers the row count, waits for the searches to end.
 *
 * It moves fewer rows than have been deleted since the last time, and needs no memory for them. */
#ifndef HOTROW_STORE_WRITE_COMPACT_H
#define HOTROW_STORE_WRITE_COMPACT_H

#include "daemon/store/write/reshape.h"

/* True if compact_if_due() may have work once so many more rows have been deleted. */
bool compact_is_due(const struct table *table, uint64_t deletions);

/* Fails only with the GPU. What there is no memory for is left to the next call. */
enum status_code compact_if_due(const struct reshaping *reshaping, struct status *status);

#endif

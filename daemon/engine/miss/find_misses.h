/* Finding out whether a lookup misses rows of a bounded table, if possible before it is gathered.
 * For the lookup's own lane, with its tables locked. Nothing here fails. */
#ifndef HOTROW_ENGINE_MISS_FIND_MISSES_H
#define HOTROW_ENGINE_MISS_FIND_MISSES_H

#include "daemon/engine/lookup/feature.h"

/* Before the gather: sets aside all of a request's features of each table that it is found, or
 * expected, to miss. True if there is one. */
bool find_misses_first(const struct feature_list *list);
/* After the gather: whether a feature was set aside, or its counts may stem from rows that are only
 * in its backing. A table on disk is then kept, so that the lookup ends on it even after a swap. */
bool find_misses_after(struct feature *feature);
/* What the read of a fetch buffer has shown. It needs no lock. */
void find_misses_note(const struct table *table, bool missed);

#endif

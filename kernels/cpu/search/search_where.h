/* The conditions of a search that scans: a bitmap for each, and the way round the scan where few
 * rows pass them. For the thread that runs the search. */
#ifndef HOTROW_KERNELS_CPU_SEARCH_SEARCH_WHERE_H
#define HOTROW_KERNELS_CPU_SEARCH_SEARCH_WHERE_H

#include "common/base/workers.h"
#include "kernels/cpu/search/search_state.h"

/* Fills each query's `allowed`, in one pass over the columns. */
void search_where_mark(struct search_state *state, struct workers *workers);

/* Whether gathering the rows that pass costs less than a scan, which costs this share of one of the
 * true rows. */
bool search_where_is_selective(const struct search_state *state, double scan_share);
/* Then this takes the place of the scan. It leaves out the job's `replaced`. */
void search_where_gather(struct search_state *state, struct workers *workers);

#endif

/* Ties by id in a sparse table, where the backend's kernels break them by row number.
 *
 * Kernels are asked for TIES_SPARE_PLACES more than k, which shows whether the cut falls inside a
 * run of equal scores, and holds the whole of a short run. Only where a run goes on past them is
 * the chunk searched again, by the same kernels. How far into the chunk they went for the ties that
 * they gave tells how long the run is likely to be. If more places can hold it, one search of the
 * whole chunk does. Else the search goes in windows of rising ids: all other rows are skipped.
 * A window doubles back by halves if it has more ties than places, and else the next is wider,
 * until each such query has its k rows. The queries share the windows. For the topk lane, within
 * the step that opened the chunk. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_TIES_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_TIES_H

#include "daemon/engine/lane.h"

#define TIES_SPARE_PLACES 16

/* The job has run, with the spare places and its results in pinned memory. Afterwards no row that
 * they lack belongs among a query's first k. */
enum status_code ties_settle(struct lane *lane, const struct search_job *job,
                             struct status *status);

#endif

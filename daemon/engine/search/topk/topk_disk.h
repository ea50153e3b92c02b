/* How a group of queries goes through a table on disk, reading as few rows as it can.
 *
 *   1. Bounds. The narrow copy is searched alone, for each query's best rows by their bounds.
 *   2. Listed. Those rows, and any that were written since the view began, are read and scored
 *      (topk_listed.h). If a row that was left out could still reach some query's k-th score, back
 * to 1, with that score as the threshold and room for more rows.
 *   3. Rows. Those that the copy does not hold are streamed through the window.
 *
 * A search with candidates has only 2. One without a copy has only 3, as has one that loses its
 * copy meanwhile, or would list so many rows that streaming is cheaper. This module says what comes
 * next, and topk_scan.c runs the jobs. For the topk lane, during steps in which the reader has
 * caught up.
 */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_DISK_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_DISK_H

#include "daemon/engine/search/topk/topk_listed.h"

struct scan;

enum disk_phase {
    DISK_BETWEEN_GROUPS,
    DISK_BOUNDS,
    DISK_LISTED,
    DISK_ROWS,
};

struct disk_search {
    enum disk_phase phase;
    struct row_window window;
    uint64_t window_first; /* the number of its first row, in DISK_ROWS */
    bool has_window;       /* for this phase, read or about to be */
    uint64_t narrow_end;   /* The rows below it are not streamed. */
    uint64_t most_bounds;  /* for each query, in this round */
    bool has_lost_copy;    /* so that the last job was not run */
    struct listed_rows listed;
    struct asked_query *asked; /* for each query */
};

/* Each goes on to the next phase, and opens the scan's merge anew where that needs it. */

/* The scan has its group's queries. */
enum status_code disk_begin_group(struct scan *scan);
/* The merge has the bounds of all rows below `narrow_end`. */
enum status_code disk_end_bounds(struct scan *scan);
/* It has the scores of all listed rows. */
enum status_code disk_end_listed(struct scan *scan);
/* In the place of those two: all rows are to be streamed. */
enum status_code disk_give_up_bounds(struct scan *scan);

/* In the last two phases: true if the window has what comes next. Otherwise it wants that now. */
bool disk_has_rows(struct scan *scan);

#endif

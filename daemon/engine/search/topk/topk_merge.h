/* The best rows so far of queries that meet a table one chunk at a time, kept on the host.
 * A tie goes to the lower id. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_MERGE_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_MERGE_H

#include "daemon/engine/search/ranked.h"
#include "daemon/engine/search/topk/shortlist.h"
#include "daemon/engine/search/topk/topk_columns.h"

struct merge {
    struct search_query *queries;
    const struct search_options *options; /* NULL, or one for each */
    uint32_t query_count;
    uint64_t row_count; /* of the table */
    bool largest;
    uint32_t spare_places; /* 1 to see ties at the cut, while kernels lack the ids; else 0 */
    struct workers *workers;
    struct ranking found;         /* in the last chunk */
    struct ranking best;          /* k places for each query, padded, and pinned */
    struct shortlist *shortlists; /* with `options`: where the queries with groups keep theirs */
};

/* Given the fields above `found`, points the queries' results at that, and adds any spare places to
 * their k. */
enum status_code merge_open(struct merge *merge, struct lease *lease, struct status *status);
/* Whether the last job's spare place ties with some query's k-th. */
bool merge_has_tie_at_cut(const struct merge *merge);
/* Takes in what a job gave for the rows from `first` on, and raises each query's threshold to what
 * can still enter. The columns lie on the host. */
void merge_add(const struct merge *merge, uint64_t first, const struct column_set *columns);
/* After the last job: completes `best`. */
void merge_finish(const struct merge *merge);
/* The part of `best` that starts with this query. */
struct ranking merge_best(const struct merge *merge, uint32_t query);

#endif

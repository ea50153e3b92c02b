/* The best rows so far of queries that meet a table one chunk at a time, kept on the host.
 * A tie goes to the lower id. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_MERGE_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_MERGE_H

#include "daemon/engine/search/ranked.h"
#include "daemon/engine/search/topk/shortlist.h"

struct merge {
    struct search_query *queries;
    const struct search_options *options; /* NULL, or one for each */
    uint32_t query_count;
    uint64_t row_count; /* of the table */
    bool largest;
    bool settles_ties;            /* since the kernels cannot; see topk_ties.h */
    struct ranking found;         /* in the last chunk */
    struct ranking best;          /* k places for each query, padded, and pinned */
    struct shortlist *shortlists; /* with `options`: where the queries with groups keep theirs */
};

/* Given the fields above `found`, points the queries' results at that, and adds any spare places to
 * their k. */
enum status_code merge_open(struct merge *merge, struct lease *lease, struct status *status);
/* Takes in what the job gave, and raises each query's threshold to what can still enter. */
enum status_code merge_add(const struct merge *merge, struct lane *lane,
                           const struct search_job *job, struct status *status);
/* After the last job: completes `best`. */
void merge_finish(const struct merge *merge);
/* The part of `best` that starts with this query. */
struct ranking merge_best(const struct merge *merge, uint32_t query);

#endif

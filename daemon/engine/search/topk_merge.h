/* The best rows so far of queries that meet a table one chunk at a time, kept on the host.
 * Chunks come in rising order, so a tie stays with the earlier one. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_MERGE_H
#define HOTROW_ENGINE_SEARCH_TOPK_MERGE_H

#include "daemon/engine/search/ranked.h"
#include "daemon/engine/search/topk_chunk.h"

struct merge {
    struct search_query *queries;
    uint32_t query_count;
    bool largest;
    struct ranking found; /* in the last chunk; k places for each query */
    struct ranking best;  /* padded, and pinned */
};

/* Given the first three fields, points the queries' results at `found`. */
enum status_code merge_open(struct merge *merge, struct lease *lease, struct status *status);
/* Takes in what the chunk gave, and raises each query's threshold to what can still enter. */
void merge_add(const struct merge *merge, const struct chunk *chunk, struct workers *workers);
/* The part of `best` that starts with this query. */
struct ranking merge_best(const struct merge *merge, uint32_t query);

#endif

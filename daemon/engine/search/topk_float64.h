/* The search for queries whose rows float32 cannot tell apart: those so long or so short that
 * scores may leave its range, and under l2 those so far from the rows that it rounds distances
 * alike. The host ranks the rows for one such query at a time, in float64. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_FLOAT64_H
#define HOTROW_ENGINE_SEARCH_TOPK_FLOAT64_H

#include "daemon/engine/search/topk_reader.h"
#include "daemon/engine/search/topk_request.h"

/* The longest of the rows sampled so far. Zero is a fresh one. */
struct row_sample {
    uint32_t count;
    double norm;
};

/* Needs a reader that has caught up. */
bool float64_is_needed(const struct reader *reader, enum metric metric, double query_norm,
                       struct row_sample *sample);

/* Overwrites the query's results. It pauses the reader, whose cursor must be at 0, and gives up if
 * the request's client has left. Failures are written to the request's status. */
enum status_code float64_search(struct reader *reader, struct topk *topk, uint64_t query);

#endif

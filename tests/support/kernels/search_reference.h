/* Holds a search's results against plain float64 arithmetic. Any thread.
 *
 * A score may be off by (8 + 4 sqrt(dim)) 2^-24 times the sum of its terms' magnitudes, and by
 * twice that for cosine. The terms of l2 are the squared differences, so large norms excuse
 * nothing. */
#ifndef HOTROW_TESTS_SEARCH_REFERENCE_H
#define HOTROW_TESTS_SEARCH_REFERENCE_H

#include "kernels/backend.h"

/* An element of a query as it counts against this row type. */
float search_reference_round(enum row_type type, float value);

/* What a tie goes by. */
int64_t search_reference_id(const struct search_job *job, int64_t number);
/* Of all a query's vectors. */
size_t search_reference_values(const struct search_job *job, uint32_t query);

/* Every array of the job lies in host memory, with the results in place. `exact` says that float32
 * holds each partial sum: rows and scores must then be those of a sort. Boosts and groups need
 * that. Fails as `internal`, with the first wrong query and what is wrong with it. */
enum status_code search_reference_check(const struct search_job *job, bool exact,
                                        struct workers *workers, struct status *status);

#endif

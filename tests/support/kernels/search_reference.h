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

/* Every array of the job lies in host memory, with the results in place. `exact` says that float32
 * holds each partial sum: rows and scores must then be those of a sort. Fails as `internal`, with
 * the first wrong query and what is wrong with it. */
enum status_code search_reference_check(const struct search_job *job, bool exact,
                                        struct workers *workers, struct status *status);

#endif

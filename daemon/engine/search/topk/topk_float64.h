/* The search for queries whose rows float32 cannot tell apart: those so long or so short that
 * scores may leave its range, and under l2 those so far from the rows that it rounds distances
 * alike. The host ranks the rows for one such query at a time, in float64. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_FLOAT64_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_FLOAT64_H

#include "daemon/engine/search/topk/shortlist.h"
#include "daemon/engine/search/topk/topk_request.h"
#include "daemon/engine/search/topk/topk_window.h"

/* The longest of the rows sampled so far. Zero is a fresh one. */
struct row_sample {
    uint32_t count;
    double norm;
};

/* Rows that are not at hand must be sampled first. This needs the table's slow lock, and lets go of
 * it while it waits for them. */
enum status_code float64_sample_ahead(struct reader *reader, struct row_sample *sample,
                                      struct status *status);
/* Needs a reader that has caught up. */
bool float64_is_needed(const struct reader *reader, enum metric metric, double query_norm,
                       struct row_sample *sample);

/* The search for one query. Zero is one that has yet to begin. */
struct float64_search {
    struct reader *reader;
    struct staging staging;
    struct workers *workers;
    enum metric metric;
    struct search_query query; /* on the host; its lists are in falling order, each row once */
    struct search_options options;
    double *norms;                  /* of its vectors */
    double *surpluses;              /* of each one's squared norm, over the least */
    struct viewed_columns *columns; /* in this step */
    struct row_window
        *window; /* for a table on disk, whose steps take turns to fill and to use it */
    bool has_window;
    bool by_candidates;
    uint64_t total; /* of rows, or candidates */
    uint64_t first; /* of those, that the next step has */
    uint64_t step_rows;
    struct scored *step; /* with the score NaN for a row that is left out */
    struct shortlist best;
};

/* True while there are steps left; the last overwrites the query's results. The view's cursor must
 * be at 0. Failures are written to the request's status. */
bool float64_step(struct float64_search *search, struct reader *reader, struct row_window *window,
                  const struct topk *topk, uint64_t query);
/* At any time. The next step then begins another search. */
void float64_end(struct float64_search *search);

#endif

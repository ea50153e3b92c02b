/* One topk request, from its arguments to the queries that kernels take.
 * For the topk lane. Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_REQUEST_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_REQUEST_H

#include "daemon/engine/search/ranked.h"
#include "daemon/engine/search/topk/topk_lists.h"
#include "daemon/engine/search/topk/topk_options.h"

/* A request of more queries, unless they lie on the device or have offsets, is staged a part at a
 * time. */
#define TOPK_RING_QUERIES 1024

/* The rows of `query_ids`, if they are not at hand, from when they are found until they are read.
 */
struct unread_queries {
    const struct table *table; /* NULL at other times */
    struct row_pin pin;
    struct row_place *places;
    uint64_t count;
    uint8_t *rows; /* one for each id */
};

/* Give it its staging and its table, and leave the rest zero. */
struct topk {
    struct staging staging;
    struct table *table;
    uint64_t query_count;
    uint64_t vector_count;
    const float *vectors;
    const float *stand_in;   /* for a query without vectors */
    float *ring;             /* `vectors`, if they hold only the last TOPK_RING_QUERIES staged */
    struct tensor query_ids; /* where the host reads them */
    bool *rowless;           /* for each of the query_ids; NULL until their rows have been found */
    struct unread_queries unread;
    struct tag_filter filter; /* what is left for kernels to apply */
    struct row_lists exclude;
    struct row_lists candidates;
    struct topk_options options;
    struct ranking targets; /* where kernels write the result */
};

static inline const struct topk_args *topk_args_of(const struct topk *topk)
{
    return &topk->staging.request->args.topk;
}

static inline bool topk_failed(const struct topk *topk)
{
    return topk->staging.request->status.code != STATUS_OK;
}

/* Checks the arguments and stages all that does not depend on the table's version.
 * `source` is the table of `query_ids`, or NULL if they are of the table itself. */
enum status_code topk_prepare(struct topk *topk, struct table *source);
/* Reads the queries that are rows of the table. Needs the lock under which its view began. */
enum status_code topk_bind(struct topk *topk);
/* Must follow, with no lock on the table, if its rows are not at hand. */
void topk_read_queries(struct topk *topk);
/* Does one step's part of the lists and conditions. True once they are complete, or the request has
 * failed. */
bool topk_fill_lists(struct topk *topk, struct reader *reader);

/* Has these queries' vectors ready, in place of earlier ones. At most TOPK_RING_QUERIES. */
void topk_stage_vectors(const struct topk *topk, uint64_t first, uint64_t count);

/* Makes a vector that stands in for a query that is to match nothing: its scores never reach the
 * best infinity, and a scan can tell that by its bound. */
void topk_write_stand_in(enum metric metric, uint32_t dim, float *vector);
/* A query that writes straight into the result. */
struct search_query topk_query(const struct topk *topk, uint64_t query);
struct search_options topk_query_options(const struct topk *topk, uint64_t query);
/* Fails the request, saying where this query has its NaN. */
void topk_refuse_nan(struct topk *topk, uint64_t query);

/* Hands the request back, and releases its table. */
void topk_finish(struct topk *topk);

#endif

/* A scan: the queries of one or more requests against one version of their table.
 *
 * It goes in steps, and has the table's slow lock only during one. In order, they
 *
 *   1. turn the ids of `exclude` and `candidates` into row numbers (topk_lists.h), and compile
 *      the conditions (topk_options.h);
 *   2. take a group of queries, which bounds the scratch, through the table a chunk at a time
 *      (topk_chunk.h, topk_columns.h), and merge what each gives (topk_merge.h). Where one
 *      chunk covers a dense table, kernels write straight into the results. A table on disk
 *      takes several passes (topk_disk.h);
 *   3. search again for each of the group's queries that is beyond float32 (topk_float64.h);
 *
 * and go back to 2 while there are queries. A request that fails, or whose client leaves, drops
 * out. All fail if the table is dropped, scratch or the GPU fails, or the daemon stops. For the
 * topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_SCAN_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_SCAN_H

#include "daemon/engine/agenda.h"
#include "daemon/engine/pace.h"
#include "daemon/engine/search/topk/topk_chunk.h"
#include "daemon/engine/search/topk/topk_columns.h"
#include "daemon/engine/search/topk/topk_disk.h"
#include "daemon/engine/search/topk/topk_float64.h"
#include "daemon/engine/search/topk/topk_merge.h"

/* What a group holds at most: vectors, and so queries; and the sum of their k. */
#define SCAN_GROUP_QUERIES 1024
#define SCAN_GROUP_PLACES (UINT64_C(1) << 21)

/* A query of a request. */
struct origin {
    uint32_t request;
    uint32_t query;
};

struct scan {
    struct lane *lane;
    struct pace pace;
    const struct task *task; /* says what a step may cost */
    struct topk *const *requests;
    uint32_t request_count;
    struct reader reader;
    bool reads_rows; /* They are not at hand, so they come through `disk.window`. */
    struct status status;
    struct row_sample sample;
    uint64_t narrow_rows; /* that a narrow copy on a GPU held when the step began */
    struct column_order columns;
    uint64_t column_rows; /* the most that a chunk may have for their sake, in this step */
    uint32_t next_lists;  /* the first request whose lists are not complete */
    struct origin next;   /* the first query that no group has had */

    /* The group. */
    struct search_job job;
    struct lease lease;
    uint64_t first_row; /* of its next chunk; 0 between groups */
    bool repeats_chunk;
    bool streams;  /* its chunks, since the narrow copy of a cached table ruled out too little */
    bool declined; /* the last job, for that reason */
    bool merges;
    struct merge merge;
    struct disk_search disk;
    uint32_t extreme_count;
    uint32_t next_extreme;
    struct float64_search float64;
    /* These come last, since they are too large to clear. */
    struct search_query queries[SCAN_GROUP_QUERIES];
    struct search_options options[SCAN_GROUP_QUERIES];
    struct origin origins[SCAN_GROUP_QUERIES];
    struct origin extremes[SCAN_GROUP_QUERIES]; /* its queries that are beyond float32 */
};

/* The requests are prepared, and agree in table, metric and whether they have candidates. */
void scan_init(struct scan *scan, const struct task *task, struct topk *const *requests,
               uint32_t count);
/* Call it until it is false. Then each request has its results where kernels write them, or a
 * failure in its status. Between steps no table is locked, and the lane's stream is idle. */
bool scan_step(struct scan *scan);

#endif

/* A scan: the queries of one or more requests against one version of their table.
 *
 * Queries go through the table in groups, which bounds the scratch. A group goes through it in
 * steps of some milliseconds, and writes get in between those (see pin.h). Where one step covers a
 * dense table, kernels write straight into the results. For the topk lane. */
#ifndef HOTROW_ENGINE_TOPK_SCAN_H
#define HOTROW_ENGINE_TOPK_SCAN_H

#include "daemon/engine/topk_request.h"

/* What a group holds at most: queries, and the sum of their k. */
#define SCAN_GROUP_QUERIES 1024
#define SCAN_GROUP_PLACES (UINT64_C(1) << 21)

/* What the lane does between a scan's groups, with no table locked. Zero is nothing. */
struct interlude {
    void (*run)(void *context);
    void *context;
};

/* The requests are prepared, and agree in table, metric and whether they have candidates.
 * Each ends up with its results where kernels write them, or with a failure in its status. */
void scan_run(struct lane *lane, struct topk *const *requests, uint32_t count,
              struct interlude interlude);

#endif

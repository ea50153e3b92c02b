/* A scan: the queries of one or more requests against one version of their table.
 *
 * Queries go through the table in groups, which bounds the scratch. A group goes through it in
 * steps, and writes and shorter searches get in between those (see topk_reader.h). Where one step
 * covers a dense table, kernels write straight into the results. After its group, a query that is
 * beyond float32 is searched again (see topk_float64.h). For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_SCAN_H
#define HOTROW_ENGINE_SEARCH_TOPK_SCAN_H

#include "daemon/engine/search/topk_request.h"

/* What a group holds at most: queries, and the sum of their k. */
#define SCAN_GROUP_QUERIES 1024
#define SCAN_GROUP_PLACES (UINT64_C(1) << 21)

/* The requests are prepared, and agree in table, metric and whether they have candidates.
 * Each ends up with its results where kernels write them, or with a failure in its status. */
void scan_run(struct task *task, struct topk *const *requests, uint32_t count);

#endif

/* What the parts of a search cost, in the units of pace.h. Any thread. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_COST_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_COST_H

#include "daemon/engine/pace.h"
#include "daemon/engine/request.h"
#include "daemon/store/table.h"

/* Of scanning one row for this many vectors, and comparisons of conditions. */
double topk_row_cost(const struct pace *pace, const struct table *table, double vectors,
                     double tests);
double topk_candidate_cost(const struct pace *pace, const struct table *table, double vectors,
                           double tests);
/* Of that many of a request's queries. Its arguments need not have been checked, and the table
 * needs no lock. */
double topk_cost(const struct pace *pace, const struct table *table, const struct topk_args *args,
                 uint64_t queries);

#endif

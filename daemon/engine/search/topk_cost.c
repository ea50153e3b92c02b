#include "daemon/engine/search/topk_cost.h"

#include <math.h>

#include "daemon/engine/search/topk_request.h"

double topk_row_cost(const struct pace *pace, const struct table *table, double queries)
{
    const struct row_format format = table->host.format;
    const double scoring = fmax(format.dim, 32) * fmax(queries, pace->free_queries);
    return table->residency.cached ? fmax(scoring, format.stride * pace->host_byte) : scoring;
}

double topk_candidate_cost(const struct pace *pace, const struct table *table)
{
    return pace->listed_id + topk_row_cost(pace, table, 1);
}

double topk_cost(const struct pace *pace, const struct table *table, const struct topk_args *args,
                 uint64_t queries)
{
    const double count = (double)queries;
    const double share = count / fmax((double)topk_query_count(args), 1);
    const double candidates = (double)tensor_count(&args->candidates.ids) *
                              (tensor_given(&args->candidates.offsets) ? share : count);
    const double scoring = tensor_given(&args->candidates.ids)
                               ? candidates * topk_candidate_cost(pace, table)
                               : (double)table->stats.rows * topk_row_cost(pace, table, count);
    return scoring + count * (double)args->k * pace->place +
           (double)tensor_count(&args->exclude.ids) * share * pace->listed_id;
}

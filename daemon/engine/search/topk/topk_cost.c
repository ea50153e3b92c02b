#include "daemon/engine/search/topk/topk_cost.h"

#include <math.h>

#include "daemon/engine/search/topk/topk_options.h"

/* Of one comparison on the CPU: for a row of a scan, and for a row by itself. */
#define SCANNED_TEST 32
#define SINGLE_TEST 256

double topk_row_cost(const struct pace *pace, const struct table *table, double vectors,
                     double tests)
{
    const struct row_format format = table->host.format;
    const double scoring =
        fmax(format.dim, 32) * fmax(vectors, pace->free_queries) + tests * SCANNED_TEST;
    return table->cached ? fmax(scoring, format.stride * pace->host_byte) : scoring;
}

double topk_candidate_cost(const struct pace *pace, const struct table *table, double vectors,
                           double tests)
{
    return pace->listed_id + topk_row_cost(pace, table, vectors, 0) + tests * SINGLE_TEST;
}

double topk_cost(const struct pace *pace, const struct table *table, const struct topk_args *args,
                 uint64_t queries)
{
    const double count = (double)queries;
    const double all = fmax((double)topk_query_count(args), 1);
    const double share = count / all;
    const double vectors = fmax((double)topk_vector_count(args) / all, 1); /* of one query */
    const double tests = (double)args->where.test_count / (args->where.listed ? all : 1);
    const double candidates = (double)tensor_count(&args->candidates.ids) *
                              (tensor_given(&args->candidates.offsets) ? share : count);
    const double scoring =
        tensor_given(&args->candidates.ids)
            ? candidates * topk_candidate_cost(pace, table, vectors, tests)
            : (double)table->stats.rows * topk_row_cost(pace, table, count * vectors,
                                                        args->where.listed ? count * tests : tests);
    return scoring + count * (double)args->k * pace->place +
           (double)tensor_count(&args->exclude.ids) * share * pace->listed_id;
}

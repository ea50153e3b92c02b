/* A topk request's `query_offsets`, `where`, `boost` and `group`, as the `search_options` that
 * kernels take. For the topk lane. Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_OPTIONS_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_OPTIONS_H

#include "daemon/engine/staging.h"
#include "daemon/engine/where/where.h"
#include "daemon/store/read_view.h"

/* Zero is those of a request that has none. */
struct topk_options {
    const uint64_t *offsets; /* of each query's vectors; NULL where each has one */
    struct where where;      /* once it is compiled */
    struct search_boost boost;
    struct search_group group;
    attribute_set attributes; /* that kernels will read */
};

/* Whether a request needs the `search_options` of kernels/topk.h. */
static inline bool topk_has_options(const struct topk_args *args)
{
    return args->where.conditions || args->boost.attribute || args->group.attribute ||
           tensor_given(&args->query_offsets);
}

/* These two are of arguments that need not have been checked. */
uint64_t topk_vector_count(const struct topk_args *args);
uint64_t topk_query_count(const struct topk_args *args);

/* Checks all but the conditions' content. The queries and k have been checked. */
enum status_code options_prepare(struct staging *staging, const struct table *table,
                                 struct topk_options *options);
/* Compiles the conditions, unless that is done. False if it took so long that the step should end.
 */
bool options_compile(struct staging *staging, const struct read_view *view,
                     struct topk_options *options);

static inline uint64_t options_first_vector(const struct topk_options *options, uint64_t query)
{
    return options->offsets ? options->offsets[query] : query;
}

/* Its `vector_count` may be 0, which kernels do not take. */
struct search_options options_at(const struct topk_options *options, const struct topk_args *args,
                                 uint64_t query);

#endif

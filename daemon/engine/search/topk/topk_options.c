#include "daemon/engine/search/topk/topk_options.h"

#include <inttypes.h>

#include "daemon/engine/search/ranked.h"

#define BRIEF_COMPILATION 4096 /* in the units of a `where`'s `work` */

uint64_t topk_vector_count(const struct topk_args *args)
{
    if (tensor_given(&args->query_ids))
        return args->query_ids.shape[0];
    return args->queries.rank == 2 ? args->queries.shape[0] : 1;
}

uint64_t topk_query_count(const struct topk_args *args)
{
    if (tensor_given(&args->query_offsets))
        return max_u64(args->query_offsets.shape[0], 1) - 1;
    return topk_vector_count(args);
}

static enum status_code take_offsets(struct staging *staging, const struct topk_args *args,
                                     struct topk_options *options)
{
    struct status *status = &staging->request->status;
    TRY(staging_check_integers(&args->query_offsets, "query_offsets", status));
    if (args->query_offsets.shape[0] == 0)
        return status_fail(
            status, STATUS_BAD_REQUEST,
            "query_offsets is empty, but needs one entry more than there are queries");
    if (ranked_take_offsets(staging, &args->query_offsets, "", topk_vector_count(args), "vectors",
                            &options->offsets) != STATUS_OK)
        return status->code == STATUS_BAD_REQUEST ? status_prefix(status, "query_") : status->code;
    for (uint64_t query = 0; query < topk_query_count(args); query++) {
        const uint64_t vectors = options->offsets[query + 1] - options->offsets[query];
        if (vectors > LIMIT_QUERY_VECTORS)
            return status_fail(status, STATUS_TOO_LARGE,
                               "query_offsets gives query %" PRIu64 " %" PRIu64
                               " vectors, but the limit is %d",
                               query, vectors, LIMIT_QUERY_VECTORS);
    }
    return STATUS_OK;
}

/* `types` names those for which `suits` is true. */
static enum status_code find_attribute(const struct table *table, const char *name,
                                       bool (*suits)(enum attribute_type type), const char *types,
                                       uint32_t *attribute, struct status *status)
{
    TRY(where_find_attribute(table, (struct slice){name, name + strlen(name)}, attribute, status));
    const enum attribute_type type = table->host.schema->items[*attribute].type;
    if (!suits(type))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "attribute \"%s\" has the type %s, but must be %s", name,
                           attribute_type_names[type], types);
    return STATUS_OK;
}

static enum status_code take_boost(const struct table *table, struct boost_args given,
                                   struct topk_options *options, struct status *status)
{
    if (!isfinite(given.weight))
        return status_fail(status, STATUS_BAD_REQUEST, "weight is %g, but must be finite",
                           given.weight);
    TRY(find_attribute(table, given.attribute, attribute_is_number, "an int or a float",
                       &options->boost.attribute, status));
    options->boost.weight = given.weight;
    options->attributes |= (attribute_set)1 << options->boost.attribute;
    return STATUS_OK;
}

static bool is_one_value(enum attribute_type type)
{
    return !attribute_is_set(type);
}

/* A limit of k or more changes nothing. */
static enum status_code take_group(const struct table *table, struct group_args given, int64_t k,
                                   struct topk_options *options, struct status *status)
{
    if (given.limit < 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "limit is %" PRId64 ", but must be at least 1", given.limit);
    TRY(find_attribute(table, given.attribute, is_one_value, "an int, a float or a string",
                       &options->group.attribute, status));
    options->group.limit = given.limit < k ? (uint32_t)given.limit : 0;
    options->attributes |= (attribute_set)1 << options->group.attribute;
    return STATUS_OK;
}

enum status_code options_prepare(struct staging *staging, const struct table *table,
                                 struct topk_options *options)
{
    const struct topk_args *args = &staging->request->args.topk;
    struct status *status = &staging->request->status;
    if (tensor_given(&args->query_offsets))
        TRY(take_offsets(staging, args, options));
    if (args->where.listed && args->where.count != topk_query_count(args))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "where is an array of %" PRIu64 ", but needs %" PRIu64
                           ": one condition for each query",
                           args->where.count, topk_query_count(args));
    if (args->boost.attribute && take_boost(table, args->boost, options, status) != STATUS_OK)
        return status_prefix(status, "boost: ");
    if (args->group.attribute &&
        take_group(table, args->group, args->k, options, status) != STATUS_OK)
        return status_prefix(status, "group: ");
    return STATUS_OK;
}

bool options_compile(struct staging *staging, const struct read_view *view,
                     struct topk_options *options)
{
    struct request *request = staging->request;
    if (options->where.programs ||
        where_compile(&request->args.topk.where, view->table, view->dictionaries, &request->arena,
                      &options->where, &request->status) != STATUS_OK)
        return true;
    options->attributes |= options->where.attributes;
    return options->where.work <= BRIEF_COMPILATION;
}

struct search_options options_at(const struct topk_options *options, const struct topk_args *args,
                                 uint64_t query)
{
    const struct where_program *program =
        args->where.listed ? &options->where.programs[query] : options->where.programs;
    return (struct search_options){
        .vector_count = (uint32_t)(options_first_vector(options, query + 1) -
                                   options_first_vector(options, query)),
        .where = program && program->start != WHERE_PASS ? program : NULL,
        .boost = options->boost,
        .group = options->group};
}

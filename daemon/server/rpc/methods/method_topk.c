/* topk and select. */
#include <sys/param.h>

#include "daemon/server/rpc/strings.h"

static const char *const metric_names[] = {
    [METRIC_DOT] = "dot", [METRIC_COSINE] = "cosine", [METRIC_L2] = "l2", NULL};

#define RESULT_BYTES ((double)(sizeof(int64_t) + sizeof(float)))

#define LISTS(field) .offset = offsetof(struct id_lists, field)
#define FILTER(field) .offset = offsetof(struct tag_filter, field)
#define BOOST(field) .offset = offsetof(struct boost_args, field)
#define GROUP(field) .offset = offsetof(struct group_args, field)
#define TOPK(field) .offset = offsetof(struct topk_args, field)
#define SELECT(field) .offset = offsetof(struct select_args, field)

static const struct argument list_arguments[] = {
    {"ids", argument_ids, LISTS(ids), .required = true},
    {"offsets", argument_tensor, LISTS(offsets)},
    {0},
};

static const struct argument filter_arguments[] = {
    {"all", argument_bits, FILTER(all)},
    {"any", argument_bits, FILTER(any)},
    {"none", argument_bits, FILTER(none)},
    {0},
};

static enum status_code read_real(const struct reading *reading, struct status *status)
{
    if (!unpack_real(reading->value, reading->field))
        return unpack_mismatch(reading->value, "a number", status);
    return STATUS_OK;
}

static const struct argument boost_arguments[] = {
    {"attribute", argument_text, BOOST(attribute), .required = true},
    {"weight", read_real, BOOST(weight), .required = true},
    {0},
};

static const struct argument group_arguments[] = {
    {"attribute", argument_text, GROUP(attribute), .required = true},
    {"limit", argument_signed, GROUP(limit), .required = true},
    {0},
};

/* Its field is the whole of struct topk_args. */
static enum status_code read_threshold(const struct reading *reading, struct status *status)
{
    struct topk_args *args = reading->field;
    args->has_threshold = true;
    return read_real(&(struct reading){.value = reading->value, .field = &args->threshold}, status);
}

const struct argument topk_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct topk_args),
    {"k", argument_signed, TOPK(k), .required = true},
    {"queries", argument_real_tensor, TOPK(queries)},
    {"query_ids", argument_ids, TOPK(query_ids)},
    {"query_table", argument_text, TOPK(query_table)},
    {"query_offsets", argument_tensor, TOPK(query_offsets)},
    {"metric", argument_choice, TOPK(metric), .choices = metric_names},
    {"exclude", argument_map, TOPK(exclude), .members = list_arguments},
    {"candidates", argument_map, TOPK(candidates), .members = list_arguments},
    {"filter", argument_map, TOPK(filter), .members = filter_arguments},
    {"where", argument_where, TOPK(where)},
    {"boost", argument_map, TOPK(boost), .members = boost_arguments},
    {"group", argument_map, TOPK(group), .members = group_arguments},
    {"threshold", read_threshold, .offset = 0},
    {"out", argument_out, TOPK(out)},
    {"device", .read = argument_device},
    {0},
};

const struct argument select_arguments[] = {
    {"scores", argument_real_tensor, SELECT(scores), .required = true},
    {"k", argument_signed, SELECT(k), .required = true},
    {"offsets", argument_tensor, SELECT(offsets)},
    {"largest", argument_negated_flag, SELECT(smallest)},
    {"sorted", argument_negated_flag, SELECT(unsorted)},
    {"out", argument_out, SELECT(out)},
    {"device", .read = argument_device},
    {0},
};

/* `vectors` is one vector or a matrix of them; `list` has an entry for each, if it is given. */
static double count_best(const struct tensor *vectors, const struct tensor *list, int64_t k)
{
    const uint64_t count = MAX(vectors->rank == 2 ? vectors->shape[0] : 1, tensor_count(list));
    return (double)count * (double)MAX(k, 0);
}

double bound_topk(struct call *call)
{
    const struct topk_args *args = &call->request.args.topk;
    const double results = tensor_given(&args->query_offsets)
                               ? count_best(&(struct tensor){0}, &args->query_offsets, args->k)
                               : count_best(&args->queries, &args->query_ids, args->k);
    return results *
           ((args->out.data ? 0 : RESULT_BYTES) + strings_bound_name(call, args->table.name));
}

double bound_select(struct call *call)
{
    const struct select_args *args = &call->request.args.select;
    return args->out.data ? 0 : count_best(&args->scores, &args->offsets, args->k) * RESULT_BYTES;
}

static void pack_best(const struct call *call, struct pack *pack, const char *ids_key,
                      const char *scores_key)
{
    const struct topk_result *result = &call->request.result.topk;
    pack_text(pack, ids_key);
    ranges_pack_tensor(&call->ranges, pack, &result->ids);
    pack_text(pack, scores_key);
    ranges_pack_tensor(&call->ranges, pack, &result->scores);
    pack_text(pack, "counts");
    ranges_pack_tensor(&call->ranges, pack, &result->counts);
}

void pack_topk(const struct call *call, struct pack *pack)
{
    const struct topk_result *result = &call->request.result.topk;
    pack_map(pack, result->names.words ? 5 : 4);
    pack_best(call, pack, "ids", "scores");
    pack_unsigned_entry(pack, "version", result->version);
    if (!result->names.words)
        return;
    const uint64_t k = result->ids.shape[1];
    pack_text(pack, "names");
    pack_array(pack, result->ids.shape[0]);
    for (uint64_t query = 0; query < result->ids.shape[0]; query++)
        strings_pack_names(pack, result->names.words + query * k, k);
}

void pack_select(const struct call *call, struct pack *pack)
{
    pack_map(pack, 3);
    pack_best(call, pack, "indices", "values");
}

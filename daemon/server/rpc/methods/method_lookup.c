/* lookup, prefetch and release. */
#include <inttypes.h>
#include <sys/param.h>

#include "daemon/server/rpc/strings.h"

static const char *const pool_names[] = {[POOLING_NONE] = "none",
                                         [POOLING_SUM] = "sum",
                                         [POOLING_MEAN] = "mean",
                                         [POOLING_MAX] = "max",
                                         NULL};
static const char *const bounds_names[] = {
    [BOUNDS_ERROR] = "error", [BOUNDS_WARN] = "warn", [BOUNDS_IGNORE] = "ignore", NULL};
static const char *const output_dtype_names[] = {
    [DTYPE_FLOAT32] = "float32", [DTYPE_FLOAT16] = "float16", [DTYPE_BFLOAT16] = "bfloat16", NULL};

#define FEATURE(field) .offset = offsetof(struct feature_args, field)
#define JAGGED(field) .offset = offsetof(struct jagged_args, field)
#define LOOKUP(field) .offset = offsetof(struct lookup_args, field)

static const struct argument feature_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct feature_args),
    {"ids", argument_ids, FEATURE(ids)},
    {"offsets", argument_tensor, FEATURE(offsets)},
    {"lengths", argument_tensor, FEATURE(lengths)},
    {"weights", argument_real_tensor, FEATURE(weights)},
    {"part", argument_optional, FEATURE(part)},
    {"pool", argument_choice, FEATURE(pooling), .choices = pool_names},
    {"tile", argument_flag, FEATURE(tile)},
    {"out", argument_out, FEATURE(out)},
    {0},
};

static const struct argument jagged_arguments[] = {
    {"ids", argument_ids, JAGGED(ids), .required = true},
    {"lengths", argument_tensor, JAGGED(lengths), .required = true},
    {"weights", argument_real_tensor, JAGGED(weights)},
    {"parts", argument_optional, JAGGED(parts)},
    {0},
};

/* Its field is the whole of struct lookup_args. */
static enum status_code read_features(const struct reading *reading, struct status *status)
{
    if (reading->value->type != MSGPACK_OBJECT_ARRAY)
        return unpack_mismatch(reading->value, "an array of maps", status);
    const msgpack_object_array list = reading->value->via.array;
    if (list.size > LIMIT_FEATURES)
        return status_fail(status, STATUS_TOO_LARGE, " has %" PRIu32 " entries; the limit is %d",
                           list.size, LIMIT_FEATURES);
    struct feature_args *features = arena_zeroed(reading->arena, list.size, sizeof *features);
    if (!features)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
    for (uint32_t i = 0; i < list.size; i++) {
        const struct reading feature = {reading->argument, &list.ptr[i], &features[i],
                                        reading->arena, reading->ranges};
        reading->ranges->path = (struct range_path){.listed = true, .position = i};
        if (argument_map(&feature, status) != STATUS_OK)
            return status_prefix(status, "[%" PRIu32 "]", i);
    }
    struct lookup_args *args = reading->field;
    args->features = features;
    args->feature_count = list.size;
    return STATUS_OK;
}

/* Its field is the whole of struct lookup_args. */
static enum status_code read_bounds(const struct reading *reading, struct status *status)
{
    struct lookup_args *args = reading->field;
    struct reading choice = *reading;
    choice.field = &args->bounds;
    args->bounds_given = true;
    return argument_choice(&choice, status);
}

const struct argument lookup_arguments[] = {
    {"features", read_features, .members = feature_arguments},
    {"jagged", argument_map, LOOKUP(jagged), .members = jagged_arguments},
    {"ticket", argument_optional, LOOKUP(ticket)},
    {"dtype", argument_choice, LOOKUP(dtype), .choices = output_dtype_names},
    {"bounds", read_bounds, .choices = bounds_names},
    {"batch", argument_optional, LOOKUP(batch)},
    {"concat", argument_flag, LOOKUP(concat)},
    {"out", argument_out, LOOKUP(out)},
    {"device", .read = argument_device},
    {0},
};

const struct argument prefetch_arguments[] = {
    {"features", read_features, .required = true, .members = feature_arguments},
    {"jagged", argument_map, LOOKUP(jagged), .members = jagged_arguments},
    {"bounds", argument_choice, LOOKUP(bounds), .choices = bounds_names},
    {"lock", argument_negated_flag, LOOKUP(unlocked)},
    {"device", .read = argument_device},
    {0},
};

const struct argument release_arguments[] = {
    {"ticket", argument_optional, LOOKUP(ticket), .required = true},
    {0},
};

/* Of the outputs that may come inline. */
static struct batch_size measure_features(const struct lookup_args *args)
{
    struct batch_size size = {0};
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct feature_args *feature = &args->features[i];
        if (feature->out.data)
            continue;
        const uint64_t bags = lookup_most_bags(args, i);
        size.features++;
        size.rows += bags > 0 ? bags : feature->ids.shape[0];
    }
    return size;
}

double bound_lookup(struct call *call)
{
    const struct lookup_args *args = &call->request.args.lookup;
    if (args->out.data)
        return 0;
    const struct batch_size size =
        args->ticket.given ? call->caller->largest_prefetch : measure_features(args);
    const double rows =
        args->batch.given ? (double)args->batch.value * (double)size.features : (double)size.rows;
    return rows * (double)(call->server->widest_dim * dtype_size(args->dtype));
}

/* Its own result is small, but it sets the size of its ticket's lookup. */
double bound_prefetch(struct call *call)
{
    const struct batch_size size = measure_features(&call->request.args.lookup);
    struct batch_size *largest = &call->caller->largest_prefetch;
    largest->rows = MAX(largest->rows, size.rows);
    largest->features = MAX(largest->features, size.features);
    return 0;
}

static void pack_counts(struct pack *pack, const char *key, const uint64_t *counts, uint32_t length)
{
    pack_text(pack, key);
    pack_array(pack, length);
    for (uint32_t i = 0; i < length; i++)
        pack_unsigned(pack, counts[i]);
}

void pack_lookup(const struct call *call, struct pack *pack)
{
    const struct lookup_result *result = &call->request.result.lookup;
    pack_map(pack, 4);
    pack_text(pack, "outputs");
    pack_array(pack, result->output_count);
    for (uint32_t i = 0; i < result->output_count; i++)
        ranges_pack_tensor(&call->ranges, pack, &result->outputs[i]);
    pack_counts(pack, "versions", result->versions, result->feature_count);
    pack_counts(pack, "invalid", result->invalid, result->feature_count);
    pack_counts(pack, "missing", result->missing, result->feature_count);
}

void pack_prefetch(const struct call *call, struct pack *pack)
{
    const struct prefetch_result *result = &call->request.result.prefetch;
    pack_map(pack, result->ticket.given ? 3 : 2);
    if (result->ticket.given)
        pack_unsigned_entry(pack, "ticket", result->ticket.value);
    pack_unsigned_entry(pack, "unique", result->unique);
    pack_unsigned_entry(pack, "fetched", result->fetched);
}

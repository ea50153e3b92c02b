#include "kernels/lookup_checks.h"

#include <inttypes.h>

#include "kernels/lengths.h"
#include "protocol/limits.h"

enum status_code lookup_check_integers(const struct tensor *tensor, const char *name,
                                       struct status *status)
{
    if (!tensor_given(tensor))
        return status_fail(status, STATUS_BAD_REQUEST, "%s is required", name);
    if (tensor->rank != 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "%s has shape [%" PRIu64 ", %" PRIu64 "], but must be one-dimensional",
                           name, tensor->shape[0], tensor->shape[1]);
    if (!dtype_is_integer(tensor->dtype))
        return status_fail(status, STATUS_BAD_REQUEST, "%s is %s, but must be integers", name,
                           dtype_names[tensor->dtype]);
    return STATUS_OK;
}

static enum status_code check_weights(const struct tensor *weights, const struct tensor *ids,
                                      struct status *status)
{
    if (tensor_given(weights) && (weights->rank != 1 || weights->shape[0] != ids->shape[0]))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "weights has %" PRIu64
                           " values in %u dimensions, but must be a list with "
                           "one for each of the %" PRIu64 " ids",
                           tensor_count(weights), weights->rank, ids->shape[0]);
    return STATUS_OK;
}

enum status_code lookup_check_count(uint64_t feature_count, struct status *status)
{
    if (feature_count == 0)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "features is required, with at least one entry");
    if (feature_count > LIMIT_FEATURES)
        return status_fail(status, STATUS_TOO_LARGE,
                           "features has %" PRIu64 " entries, but the limit is %d", feature_count,
                           LIMIT_FEATURES);
    return STATUS_OK;
}

enum status_code lookup_check_dtype(enum dtype dtype, struct status *status)
{
    if (dtype != DTYPE_FLOAT32 && dtype != DTYPE_FLOAT16 && dtype != DTYPE_BFLOAT16)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "dtype is %s, but outputs are float32, float16 or bfloat16",
                           dtype_names[dtype]);
    return STATUS_OK;
}

static enum status_code check_pooling(struct feature_tensors feature, enum pooling pooling,
                                      struct status *status)
{
    const bool offsets = tensor_given(feature.offsets);
    const bool lengths = tensor_given(feature.lengths);
    if (offsets && lengths)
        return status_fail(status, STATUS_BAD_REQUEST, "offsets and lengths exclude each other");
    if (!offsets && !lengths && pooling != POOLING_NONE)
        return status_fail(status, STATUS_BAD_REQUEST, "pool needs offsets or lengths");
    if ((offsets || lengths) && pooling == POOLING_NONE)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "pool must be sum, mean or max, since %s are given",
                           offsets ? "offsets" : "lengths");
    if (lengths)
        return lookup_check_integers(feature.lengths, "lengths", status);
    if (!offsets)
        return STATUS_OK;
    TRY(lookup_check_integers(feature.offsets, "offsets", status));
    if (feature.offsets->shape[0] == 0)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "offsets is empty, but needs one entry more than there are bags");
    return STATUS_OK;
}

enum status_code lookup_check_feature(struct feature_tensors feature, enum pooling pooling,
                                      struct optional part, struct status *status)
{
    const struct tensor *weights = feature.weights;
    if (part.given)
        return status_fail(status, STATUS_BAD_REQUEST, "part needs jagged");
    TRY(lookup_check_integers(feature.ids, "ids", status));
    TRY(check_pooling(feature, pooling, status));
    if (!tensor_given(weights))
        return STATUS_OK;
    if (pooling != POOLING_SUM)
        return status_fail(status, STATUS_BAD_REQUEST, "weights go only with pool sum");
    return check_weights(weights, feature.ids, status);
}

enum status_code lookup_check_jagged(struct feature_tensors jagged, uint64_t parts, uint64_t limit,
                                     struct status *status)
{
    TRY(lookup_check_integers(jagged.ids, "ids", status));
    TRY(lookup_check_integers(jagged.lengths, "lengths", status));
    TRY(check_weights(jagged.weights, jagged.ids, status));
    const uint64_t ids = jagged.ids->shape[0];
    const uint64_t bags = jagged.lengths->shape[0];
    if (max_u64(ids, bags) > limit)
        return status_fail(status, STATUS_TOO_LARGE,
                           "%s has %" PRIu64 " entries, but the limit is %" PRIu64,
                           ids >= bags ? "ids" : "lengths", max_u64(ids, bags), limit);
    if (parts < 1 || parts > LIMIT_FEATURES)
        return status_fail(status, parts ? STATUS_TOO_LARGE : STATUS_BAD_REQUEST,
                           "parts is %" PRIu64 ", but must be 1 to %d", parts, LIMIT_FEATURES);
    if (bags % parts != 0)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "lengths has %" PRIu64 " entries, which %" PRIu64
                           " parts cannot share evenly",
                           bags, parts);
    return STATUS_OK;
}

enum status_code lookup_check_jagged_feature(struct feature_tensors feature, enum pooling pooling,
                                             uint64_t part, uint64_t parts, struct status *status)
{
    if (tensor_given(feature.ids) || tensor_given(feature.offsets) ||
        tensor_given(feature.lengths) || tensor_given(feature.weights))
        return status_fail(status, STATUS_BAD_REQUEST,
                           " has ids, offsets, lengths or weights, but jagged gives those");
    if (pooling == POOLING_NONE)
        return status_fail(status, STATUS_BAD_REQUEST,
                           ".pool must be sum, mean or max, since jagged is given");
    if (part >= parts)
        return status_fail(status, STATUS_BAD_REQUEST,
                           ".part is %" PRIu64 ", but jagged has parts 0 to %" PRIu64, part,
                           parts - 1);
    return STATUS_OK;
}

enum status_code lookup_check_rows(struct feature_rows feature, struct status *status)
{
    const uint64_t batch = feature.batch.value;
    if (feature.tile && !feature.batch.given)
        return status_fail(status, STATUS_BAD_REQUEST, "features[%u].tile needs batch",
                           feature.number);
    if (feature.tile && (feature.rows < 1 || feature.rows > batch))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "features[%u] has %u rows, but a tiled feature must have 1 to %" PRIu64
                           ", the batch",
                           feature.number, feature.rows, batch);
    if (!feature.tile && feature.batch.given && feature.rows != batch)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "features[%u] has %u rows, but batch is %" PRIu64 " and it is not tiled",
                           feature.number, feature.rows, batch);
    if (feature.concat && !feature.batch.given && feature.rows != feature.first_rows)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "concat needs equal numbers of rows, but features[%u] has %u and "
                           "features[0] has %u",
                           feature.number, feature.rows, feature.first_rows);
    return STATUS_OK;
}

void lookup_sum_lengths(const struct tensor *lengths, uint64_t *offsets)
{
    const uint64_t bags = lengths->shape[0];
    offsets[0] = 0;
    tensor_read_integers(lengths, 0, bags, (int64_t *)offsets + 1);
    for (uint64_t bag = 0; bag < bags; bag++)
        offsets[bag + 1] += offsets[bag];
}

static enum status_code refuse_offsets(struct bags_fault fault, struct status *status)
{
    if (fault.at_end)
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "offsets end at %" PRId64 ", but there are %" PRId64
                           " ids: unlike PyTorch's default, offsets need a last entry with the "
                           "number of ids, one more than there are bags",
                           fault.reached, fault.ids);
    if (fault.at == 0)
        return status_fail(status, STATUS_OUT_OF_BOUNDS, "offsets[0] is %" PRId64 ", but must be 0",
                           fault.value);
    return status_fail(status, STATUS_OUT_OF_BOUNDS,
                       "offsets[%" PRIu64 "] is %" PRId64 ", but must lie between %" PRId64
                       ", the offset before it, and %" PRId64 ", the number of ids",
                       fault.at, fault.value, fault.reached, fault.ids);
}

enum status_code lookup_refuse_bags(struct bags_fault fault, struct status *status)
{
    const bool jagged = fault.form == BAGS_JAGGED;
    const char *name = jagged ? "jagged.lengths" : "lengths";
    if (fault.at_end && fault.reached == fault.ids)
        return status_fail(status, STATUS_BAD_REQUEST, "%s changed while they were in use",
                           fault.form == BAGS_OFFSETS ? "offsets" : name);
    if (fault.form == BAGS_OFFSETS)
        return refuse_offsets(fault, status);
    if (fault.at_end)
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "%s add up to %" PRId64 ", but there are %" PRId64 " ids", name,
                           fault.reached, fault.ids);
    return status_fail(
        status, STATUS_OUT_OF_BOUNDS,
        "%s[%" PRIu64 "] is %" PRId64 ", but must be 0 to %" PRId64 ", the number of ids%s", name,
        fault.at, fault.value, fault.ids - (jagged ? fault.reached : 0), jagged ? " left" : "");
}

enum status_code lookup_check_offsets(const struct tensor *offsets, bool from_lengths, int64_t ids,
                                      struct status *status)
{
    struct bags_fault walk = {from_lengths ? BAGS_LENGTHS : BAGS_OFFSETS, true, .ids = ids};
    for (uint64_t at = from_lengths; at < offsets->shape[0] && walk.at_end; at++) {
        const uint64_t before = from_lengths ? (uint64_t)tensor_integer(offsets, at - 1) : 0;
        bags_take(&walk, (int64_t)((uint64_t)tensor_integer(offsets, at) - before));
    }
    return walk.at_end && walk.reached == ids ? STATUS_OK : lookup_refuse_bags(walk, status);
}

uint32_t lookup_clamp_offsets(struct tensor *offsets, int64_t ids)
{
    int64_t least = 0;
    for (uint64_t at = 0; at < offsets->shape[0]; at++) {
        const int64_t offset = tensor_integer(offsets, at);
        least = offset < least ? least : offset > ids ? ids : offset;
        if (offsets->dtype == DTYPE_INT32)
            ((int32_t *)offsets->data)[at] = (int32_t)least;
        else
            ((int64_t *)offsets->data)[at] = least;
    }
    return (uint32_t)(ids - (least - tensor_integer(offsets, 0)));
}

enum status_code lookup_refuse_jagged_lengths(const struct tensor *lengths, uint64_t ids,
                                              struct status *status)
{
    struct bags_fault walk = {BAGS_JAGGED, true, .ids = (int64_t)ids};
    while (walk.at < lengths->shape[0] && walk.at_end)
        bags_take(&walk, length_on_host(integers_of(lengths), walk.at));
    return lookup_refuse_bags(walk, status);
}

enum status_code lookup_refuse_id(const char *name, uint64_t position, int64_t id,
                                  const char *table, uint64_t id_count, struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_BOUNDS,
                       "%s[%" PRIu64 "] is %" PRId64 ", but table \"%s\" has ids 0 to %" PRIu64,
                       name, position, id, table, id_count - 1);
}

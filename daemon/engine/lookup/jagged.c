#include "daemon/engine/lookup/jagged.h"

#include <inttypes.h>

struct split {
    uint64_t parts;
    uint64_t bags;         /* of each part */
    uint64_t *starts;      /* of each part's ids, and then their end */
    struct tensor offsets; /* bags + 1 for each part, counted from its start */
};

static enum status_code check_tensors(const struct jagged_args *jagged, uint64_t parts,
                                      uint64_t limit, struct status *status)
{
    TRY(staging_check_integers(&jagged->ids, "ids", status));
    TRY(staging_check_integers(&jagged->lengths, "lengths", status));
    TRY(staging_check_weights(&jagged->weights, &jagged->ids, status));
    const uint64_t ids = jagged->ids.shape[0];
    const uint64_t bags = jagged->lengths.shape[0];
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

static enum status_code check_feature(const struct feature_args *feature, uint64_t part,
                                      uint64_t parts, struct status *status)
{
    if (tensor_given(&feature->ids) || tensor_given(&feature->offsets) ||
        tensor_given(&feature->lengths) || tensor_given(&feature->weights))
        return status_fail(status, STATUS_BAD_REQUEST,
                           " has ids, offsets, lengths or weights, but jagged gives those");
    if (feature->pooling == POOLING_NONE)
        return status_fail(status, STATUS_BAD_REQUEST,
                           ".pool must be sum, mean or max, since jagged is given");
    if (part >= parts)
        return status_fail(status, STATUS_BAD_REQUEST,
                           ".part is %" PRIu64 ", but jagged has parts 0 to %" PRIu64, part,
                           parts - 1);
    return STATUS_OK;
}

static struct integers integers_of(const struct tensor *tensor)
{
    return (struct integers){tensor->data, (uint32_t)tensor->shape[0],
                             (uint32_t)dtype_size(tensor->dtype)};
}

/* No `bounds` lets a fault pass here: every later part would read another table's ids. */
static enum status_code refuse_lengths(struct staging *staging, const struct jagged_args *jagged)
{
    struct status *status = &staging->request->status;
    const uint64_t ids = jagged->ids.shape[0];
    struct tensor lengths;
    uint64_t total = 0;
    TRY(staging_to_host(staging, &jagged->lengths, &lengths));
    for (uint64_t at = 0; at < lengths.shape[0]; at++) {
        const int64_t length = length_on_host(integers_of(&lengths), at);
        if ((uint64_t)length > ids - total)
            return status_fail(status, STATUS_OUT_OF_BOUNDS,
                               "jagged.lengths[%" PRIu64 "] is %" PRId64
                               ", but must be 0 to %" PRIu64 ", the number of ids left",
                               at, length, ids - total);
        total += (uint64_t)length;
    }
    if (total == ids)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "jagged.lengths changed while they were in use");
    return status_fail(status, STATUS_OUT_OF_BOUNDS,
                       "jagged.lengths add up to %" PRIu64 ", but there are %" PRIu64 " ids", total,
                       ids);
}

static enum status_code sum_lengths(struct staging *staging, const struct jagged_args *jagged,
                                    struct split *split)
{
    const struct lane *lane = staging->lane;
    const bool on_device = jagged->lengths.memory == MEMORY_DEVICE;
    struct tensor *offsets = &split->offsets;
    *offsets = (struct tensor){.dtype = DTYPE_INT32,
                               .memory = on_device ? MEMORY_DEVICE : MEMORY_PINNED,
                               .rank = 1,
                               .shape = {split->parts * (split->bags + 1)}};
    offsets->data = staging_take(staging, offsets->memory, tensor_bytes(offsets));
    split->starts = staging_take(staging, MEMORY_PINNED, (split->parts + 1) * sizeof(uint64_t));
    if (!offsets->data || !split->starts)
        return STATUS_OUT_OF_MEMORY;

    const struct length_sums job = {integers_of(&jagged->lengths), (uint32_t)split->parts,
                                    offsets->data, split->starts + 1};
    if (on_device) {
        lane->ops->sum_lengths(lane->stream, &job);
        TRY(lane->ops->wait(lane->stream, &staging->request->status));
    } else {
        length_sums_on_host(job);
    }
    split->starts[0] = 0;
    for (uint64_t part = 0; part < split->parts; part++)
        split->starts[part + 1] += split->starts[part];
    return split->starts[split->parts] == jagged->ids.shape[0] ? STATUS_OK
                                                               : refuse_lengths(staging, jagged);
}

static struct tensor slice(struct tensor tensor, uint64_t begin, uint64_t end)
{
    if (!tensor_given(&tensor))
        return tensor;
    if (begin > 0)
        tensor.data = (char *)tensor.data + begin * dtype_size(tensor.dtype);
    tensor.shape[0] = end - begin;
    return tensor;
}

static uint64_t part_of(const struct lookup_args *args, uint32_t number)
{
    return args->features[number].part.given ? args->features[number].part.value : number;
}

enum status_code jagged_split(struct staging *staging, const struct feature_args **features)
{
    const struct lookup_args *args = &staging->request->args.lookup;
    const struct jagged_args *jagged = &args->jagged;
    struct status *status = &staging->request->status;
    struct split split = {.parts = jagged_parts(args)};
    if (check_tensors(jagged, split.parts, staging->lane->limits->ids, status) != STATUS_OK)
        return status_prefix(status, "jagged.");
    for (uint32_t i = 0; i < args->feature_count; i++)
        if (check_feature(&args->features[i], part_of(args, i), split.parts, status) != STATUS_OK)
            return status_prefix(status, "features[%u]", i);

    split.bags = jagged_bags(args);
    struct feature_args *whole = staging_host_alloc(staging, args->feature_count, sizeof *whole);
    if (!whole)
        return status->code;
    TRY(sum_lengths(staging, jagged, &split));

    for (uint32_t i = 0; i < args->feature_count; i++) {
        const uint64_t part = part_of(args, i);
        whole[i] = args->features[i];
        whole[i].part.given = false;
        whole[i].ids = slice(jagged->ids, split.starts[part], split.starts[part + 1]);
        whole[i].weights = slice(jagged->weights, split.starts[part], split.starts[part + 1]);
        whole[i].offsets =
            slice(split.offsets, part * (split.bags + 1), (part + 1) * (split.bags + 1));
    }
    *features = whole;
    return STATUS_OK;
}

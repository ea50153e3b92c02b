#include "daemon/engine/jagged.h"

#include <inttypes.h>
#include <string.h>

struct split {
    uint64_t parts;
    uint64_t bags;    /* of each part */
    uint64_t *starts; /* of each part's ids, and then their end */
    int32_t *offsets; /* bags + 1 for each part, counted from its start */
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

/* Each length is read once, since the client may be changing them. */
static inline int64_t length_at(const struct tensor *lengths, uint64_t index)
{
    int32_t narrow;
    int64_t wide;
    if (lengths->dtype == DTYPE_INT32) {
        memcpy(&narrow, (const char *)lengths->data + index * sizeof narrow, sizeof narrow);
        return narrow;
    }
    memcpy(&wide, (const char *)lengths->data + index * sizeof wide, sizeof wide);
    return wide;
}

/* No `bounds` lets a fault pass here: every later part would read another table's ids. */
static enum status_code sum_lengths(struct tensor lengths, uint64_t ids, struct split split,
                                    struct status *status)
{
    int32_t *offset = split.offsets;
    uint64_t total = 0;
    for (uint64_t part = 0, at = 0; part < split.parts; part++) {
        const uint64_t start = total;
        *offset++ = 0;
        for (const uint64_t end = at + split.bags; at < end; at++) {
            const int64_t length = length_at(&lengths, at);
            if ((uint64_t)length > ids - total)
                return status_fail(status, STATUS_OUT_OF_BOUNDS,
                                   "jagged.lengths[%" PRIu64 "] is %" PRId64
                                   ", but must be 0 to %" PRIu64 ", the number of ids left",
                                   at, length, ids - total);
            total += (uint64_t)length;
            *offset++ = (int32_t)(total - start);
        }
        split.starts[part + 1] = total;
    }
    if (total != ids)
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "jagged.lengths add up to %" PRIu64 ", but there are %" PRIu64 " ids",
                           total, ids);
    return STATUS_OK;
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

    struct tensor lengths;
    split.bags = jagged_bags(args);
    split.starts = staging_host_alloc(staging, split.parts + 1, sizeof *split.starts);
    split.offsets =
        staging_take(staging, MEMORY_PINNED, split.parts * (split.bags + 1) * sizeof(int32_t));
    struct feature_args *whole = staging_host_alloc(staging, args->feature_count, sizeof *whole);
    if (!split.starts || !split.offsets || !whole)
        return status->code;
    TRY(staging_to_host(staging, &jagged->lengths, &lengths));
    TRY(sum_lengths(lengths, jagged->ids.shape[0], split, status));

    for (uint32_t i = 0; i < args->feature_count; i++) {
        const uint64_t part = part_of(args, i);
        whole[i] = args->features[i];
        whole[i].part.given = false;
        whole[i].ids = slice(jagged->ids, split.starts[part], split.starts[part + 1]);
        whole[i].weights = slice(jagged->weights, split.starts[part], split.starts[part + 1]);
        whole[i].offsets = (struct tensor){.dtype = DTYPE_INT32,
                                           .memory = MEMORY_PINNED,
                                           .rank = 1,
                                           .shape = {split.bags + 1},
                                           .data = split.offsets + part * (split.bags + 1)};
    }
    *features = whole;
    return STATUS_OK;
}

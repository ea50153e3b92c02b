#include "daemon/engine/lookup/jagged.h"

#include "daemon/engine/lookup/feature.h"

struct split {
    uint64_t parts;
    uint64_t bags;         /* of each part */
    uint64_t *starts;      /* of each part's ids, and then their end */
    struct tensor offsets; /* bags + 1 for each part, counted from its start */
};

/* No `bounds` lets a fault pass here: every later part would read another table's ids. */
static enum status_code refuse_lengths(struct staging *staging, const struct jagged_args *jagged)
{
    struct tensor lengths;
    TRY(staging_to_host(staging, &jagged->lengths, &lengths));
    return lookup_refuse_jagged_lengths(&lengths, jagged->ids.shape[0], &staging->request->status);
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
    return length_totals_to_starts(split->starts, split->parts) == jagged->ids.shape[0]
               ? STATUS_OK
               : refuse_lengths(staging, jagged);
}

static struct tensor slice(struct tensor tensor, uint64_t begin, uint64_t end)
{
    if (!tensor_given(&tensor))
        return tensor;
    if (begin > 0)
        tensor.data = (char *)tensor.data + begin * dtype_size(tensor.dtype);
    if (tensor.keys)
        tensor.keys += begin;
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
    const struct feature_tensors tensors = {&jagged->ids, NULL, &jagged->lengths, &jagged->weights};
    if (lookup_check_jagged(tensors, split.parts, staging->lane->limits->ids, status) != STATUS_OK)
        return status_prefix(status, "jagged.");
    for (uint32_t i = 0; i < args->feature_count; i++)
        if (lookup_check_jagged_feature(feature_tensors_of(&args->features[i]),
                                        args->features[i].pooling, part_of(args, i), split.parts,
                                        status) != STATUS_OK)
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

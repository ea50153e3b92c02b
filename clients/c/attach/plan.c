#include "clients/c/attach/plan.h"

#include <assert.h>
#include <inttypes.h>

#include "clients/c/arguments.h"
#include "clients/c/tensor.h"
#include "kernels/lengths.h"
#include "kernels/lookup_checks.h"

/* Kernels count in 32 bits. */
#define MOST_ITEMS ((uint64_t)INT32_MAX)

static_assert((int)HOTROW_POOL_SUM == POOLING_SUM && (int)HOTROW_POOL_MEAN == POOLING_MEAN &&
                  (int)HOTROW_POOL_MAX == POOLING_MAX,
              "public pools convert by a cast");

struct inputs {
    struct tensor ids;
    struct tensor offsets;
    struct tensor lengths;
    struct tensor weights;
};

/* A jagged batch, cut into its parts. */
struct split {
    struct inputs inputs;
    const float *weights;
    uint64_t parts;
    uint64_t bags;     /* of each part */
    uint64_t *starts;  /* of each part's ids, and then their end */
    uint32_t *offsets; /* bags + 1 for each part, counted from its start */
};

void *plan_alloc(struct arena *arena, size_t count, size_t size, struct status *status)
{
    void *room = arena_alloc(arena, count, size);
    if (!room)
        status_set(status, STATUS_OUT_OF_MEMORY, "no memory for a gather");
    return room;
}

static enum status_code take_tensor(const struct hotrow_tensor *given, const char *name,
                                    struct tensor *tensor, struct status *status)
{
    if (given->rank == 0 && !given->data && !given->buffer)
        return STATUS_OK;
    if (client_check_tensor(given, status) != STATUS_OK)
        return status_prefix(status, "%s", name);
    if (given->dtype == HOTROW_STRING)
        return status_fail(status, STATUS_BAD_REQUEST, "%s has strings, which only requests take",
                           name);
    *tensor = client_tensor_view(given);
    if (given->buffer || given->offset || (!given->data && given->shape[0] > 0))
        return status_fail(status, STATUS_BAD_REQUEST, "%s must be given by its data alone", name);
    if ((uintptr_t)given->data & (dtype_size(tensor->dtype) - 1))
        return status_fail(status, STATUS_BAD_REQUEST, "%s.data is not aligned to its elements",
                           name);
    if (given->shape[0] > MOST_ITEMS)
        return status_fail(status, STATUS_TOO_LARGE,
                           "%s has %" PRIu64 " entries, but the limit is %" PRIu64, name,
                           given->shape[0], MOST_ITEMS);
    return STATUS_OK;
}

static enum status_code take_feature(const struct hotrow_feature *feature, struct inputs *inputs,
                                     struct status *status)
{
    if (!client_is_zero(feature->reserved, sizeof feature->reserved))
        return status_fail(status, STATUS_BAD_REQUEST, "%s", &CLIENT_RESERVED_FAULT[1]);
    if (!feature->table)
        return status_fail(status, STATUS_BAD_REQUEST, "table is required");
    if ((unsigned)feature->pool > HOTROW_POOL_MAX)
        return status_fail(status, STATUS_BAD_REQUEST, "pool is %d, which is none of its values",
                           (int)feature->pool);
    if (feature->out.buffer)
        return status_fail(status, STATUS_BAD_REQUEST, "out is given, but a gather takes outputs");
    TRY(take_tensor(&feature->ids, "ids", &inputs->ids, status));
    TRY(take_tensor(&feature->offsets, "offsets", &inputs->offsets, status));
    TRY(take_tensor(&feature->lengths, "lengths", &inputs->lengths, status));
    return take_tensor(&feature->weights, "weights", &inputs->weights, status);
}

static struct feature_tensors tensors_of(const struct inputs *inputs)
{
    return (struct feature_tensors){&inputs->ids, &inputs->offsets, &inputs->lengths,
                                    &inputs->weights};
}

static enum status_code read_weights(const struct tensor *tensor, struct arena *arena,
                                     const float **weights, struct status *status)
{
    *weights = tensor->data;
    if (!tensor_given(tensor) || tensor->dtype == DTYPE_FLOAT32)
        return STATUS_OK;
    float *converted = plan_alloc(arena, tensor->shape[0], sizeof *converted, status);
    if (!converted)
        return status->code;
    tensor_read_floats(tensor, 0, tensor->shape[0], converted);
    *weights = converted;
    return STATUS_OK;
}

static enum status_code plan_plain(const struct hotrow_feature *given, struct arena *arena,
                                   struct planned_feature *feature, struct status *status)
{
    struct gather_feature *gather = &feature->gather;
    struct inputs inputs = {0};
    TRY(take_feature(given, &inputs, status));
    TRY(lookup_check_feature(tensors_of(&inputs), gather->pooling,
                             (struct optional){.given = given->has_part}, status));
    gather->ids = integers_of(&inputs.ids);
    gather->offsets = integers_of(&inputs.offsets);
    feature->from_lengths = tensor_given(&inputs.lengths);
    if (feature->from_lengths) {
        const uint64_t count = inputs.lengths.shape[0] + 1;
        uint64_t *offsets = plan_alloc(arena, count, sizeof *offsets, status);
        if (!offsets)
            return status->code;
        lookup_sum_lengths(&inputs.lengths, offsets);
        gather->offsets = (struct integers){offsets, (uint32_t)count, sizeof *offsets};
    }
    feature->rows = gather->pooling == POOLING_NONE ? gather->ids.count : gather->offsets.count - 1;
    return read_weights(&inputs.weights, arena, &gather->weights, status);
}

static enum status_code take_jagged(const struct hotrow_jagged *jagged, struct split *split,
                                    struct status *status)
{
    if (!client_is_zero(jagged->reserved, sizeof jagged->reserved))
        return status_fail(status, STATUS_BAD_REQUEST, "%s", &CLIENT_RESERVED_FAULT[1]);
    TRY(take_tensor(&jagged->ids, "ids", &split->inputs.ids, status));
    TRY(take_tensor(&jagged->lengths, "lengths", &split->inputs.lengths, status));
    TRY(take_tensor(&jagged->weights, "weights", &split->inputs.weights, status));
    return lookup_check_jagged(tensors_of(&split->inputs), split->parts, MOST_ITEMS, status);
}

static enum status_code split_jagged(const struct hotrow_gather_args *args, struct arena *arena,
                                     struct split *split, struct status *status)
{
    const struct inputs *inputs = &split->inputs;
    split->parts = args->jagged->parts ? args->jagged->parts : args->feature_count;
    if (take_jagged(args->jagged, split, status) != STATUS_OK)
        return status_prefix(status, "jagged.");
    split->bags = inputs->lengths.shape[0] / split->parts;
    split->starts = plan_alloc(arena, split->parts + 1, sizeof *split->starts, status);
    split->offsets = plan_alloc(arena, split->parts * (split->bags + 1), sizeof(uint32_t), status);
    if (!split->starts || !split->offsets)
        return STATUS_OUT_OF_MEMORY;
    length_sums_on_host((struct length_sums){integers_of(&inputs->lengths), (uint32_t)split->parts,
                                             split->offsets, split->starts + 1});
    if (length_totals_to_starts(split->starts, split->parts) != inputs->ids.shape[0])
        return lookup_refuse_jagged_lengths(&inputs->lengths, inputs->ids.shape[0], status);
    return read_weights(&inputs->weights, arena, &split->weights, status);
}

static enum status_code plan_part(const struct hotrow_feature *given, uint64_t part,
                                  const struct split *split, struct planned_feature *feature,
                                  struct status *status)
{
    struct gather_feature *gather = &feature->gather;
    struct inputs inputs = {0};
    if (take_feature(given, &inputs, status) != STATUS_OK)
        return status_prefix(status, ".");
    TRY(lookup_check_jagged_feature(tensors_of(&inputs), gather->pooling, part, split->parts,
                                    status));
    const uint64_t start = split->starts[part];
    gather->ids = integers_of(&split->inputs.ids);
    gather->ids.count = (uint32_t)(split->starts[part + 1] - start);
    if (start > 0)
        gather->ids.data = (const uint8_t *)gather->ids.data + start * gather->ids.size;
    gather->weights = split->weights ? split->weights + start : NULL;
    gather->offsets = (struct integers){split->offsets + part * (split->bags + 1),
                                        (uint32_t)split->bags + 1, sizeof *split->offsets};
    feature->rows = (uint32_t)split->bags;
    return STATUS_OK;
}

static enum status_code check_args(const struct hotrow_gather_args *args, struct status *status)
{
    if (!args)
        return status_fail(status, STATUS_BAD_REQUEST, "args is NULL");
    if (!client_is_zero(args->reserved, sizeof args->reserved))
        return status_fail(status, STATUS_BAD_REQUEST, "args" CLIENT_RESERVED_FAULT);
    if ((unsigned)args->dtype >= DTYPE_COUNT || (unsigned)args->bounds > HOTROW_BOUNDS_IGNORE)
        return status_fail(status, STATUS_BAD_REQUEST, "dtype or bounds is none of its values");
    if (!args->outputs)
        return status_fail(status, STATUS_BAD_REQUEST, "outputs is required");
    TRY(lookup_check_count(args->features ? args->feature_count : 0, status));
    return lookup_check_dtype((enum dtype)args->dtype, status);
}

enum status_code plan_features(const struct hotrow_gather_args *args, struct arena *arena,
                               struct planned_feature **features, struct status *status)
{
    struct split split = {0};
    TRY(check_args(args, status));
    if (args->jagged)
        TRY(split_jagged(args, arena, &split, status));
    struct planned_feature *planned =
        plan_alloc(arena, args->feature_count, sizeof *planned, status);
    if (!planned)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct hotrow_feature *given = &args->features[i];
        const uint64_t part = given->has_part ? (uint64_t)given->part : i;
        planned[i] = (struct planned_feature){
            .gather = {.pooling = (enum pooling)given->pool, .out_dtype = (enum dtype)args->dtype}};
        if ((args->jagged ? plan_part(given, part, &split, &planned[i], status)
                          : plan_plain(given, arena, &planned[i], status)) != STATUS_OK)
            return status_prefix(status, "features[%u]%s", i, args->jagged ? "" : ".");
        TRY(lookup_check_rows((struct feature_rows){.number = i,
                                                    .rows = planned[i].rows,
                                                    .tile = given->tile,
                                                    .concat = args->concat,
                                                    .first_rows = planned[0].rows,
                                                    .batch = {args->batch != 0, args->batch}},
                              status));
    }
    *features = planned;
    return STATUS_OK;
}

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

void *plan_alloc(struct plan *plan, size_t count, size_t size, struct status *status)
{
    void *room = arena_alloc(&plan->arena, count, size);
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

static enum status_code plan_plain(const struct hotrow_feature *given,
                                   struct planned_feature *feature, struct status *status)
{
    const struct inputs *inputs = &feature->inputs;
    TRY(take_feature(given, &feature->inputs, status));
    TRY(lookup_check_feature(tensors_of(inputs), feature->gather.pooling,
                             (struct optional){.given = given->has_part}, status));
    feature->rows = (uint32_t)(tensor_given(&inputs->lengths)   ? inputs->lengths.shape[0]
                               : tensor_given(&inputs->offsets) ? inputs->offsets.shape[0] - 1
                                                                : inputs->ids.shape[0]);
    return STATUS_OK;
}

static enum status_code take_jagged(struct plan *plan, struct status *status)
{
    const struct hotrow_jagged *jagged = plan->args->jagged;
    const uint64_t parts = jagged->parts ? jagged->parts : plan->args->feature_count;
    if (!client_is_zero(jagged->reserved, sizeof jagged->reserved))
        return status_fail(status, STATUS_BAD_REQUEST, "%s", &CLIENT_RESERVED_FAULT[1]);
    TRY(take_tensor(&jagged->ids, "ids", &plan->jagged.ids, status));
    TRY(take_tensor(&jagged->lengths, "lengths", &plan->jagged.lengths, status));
    TRY(take_tensor(&jagged->weights, "weights", &plan->jagged.weights, status));
    plan->parts = (uint32_t)parts;
    return lookup_check_jagged(tensors_of(&plan->jagged), parts, MOST_ITEMS, status);
}

static enum status_code plan_part(const struct plan *plan, uint32_t number,
                                  struct planned_feature *feature, struct status *status)
{
    const struct hotrow_feature *given = &plan->args->features[number];
    const uint64_t part = given->has_part ? (uint64_t)given->part : number;
    if (take_feature(given, &feature->inputs, status) != STATUS_OK)
        return status_prefix(status, ".");
    feature->part = (uint32_t)part;
    feature->rows = (uint32_t)(plan->jagged.lengths.shape[0] / plan->parts);
    return lookup_check_jagged_feature(tensors_of(&feature->inputs), feature->gather.pooling, part,
                                       plan->parts, status);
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

enum status_code plan_features(struct plan *plan, struct status *status)
{
    const struct hotrow_gather_args *args = plan->args;
    TRY(check_args(args, status));
    if (args->jagged && take_jagged(plan, status) != STATUS_OK)
        return status_prefix(status, "jagged.");
    struct planned_feature *planned = plan->features =
        plan_alloc(plan, args->feature_count, sizeof *planned, status);
    if (!planned)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct hotrow_feature *given = &args->features[i];
        planned[i] = (struct planned_feature){
            .gather = {.pooling = (enum pooling)given->pool, .out_dtype = (enum dtype)args->dtype}};
        if ((args->jagged ? plan_part(plan, i, &planned[i], status)
                          : plan_plain(given, &planned[i], status)) != STATUS_OK)
            return status_prefix(status, "features[%u]%s", i, args->jagged ? "" : ".");
        TRY(lookup_check_rows((struct feature_rows){.number = i,
                                                    .rows = planned[i].rows,
                                                    .tile = given->tile,
                                                    .concat = args->concat,
                                                    .first_rows = planned[0].rows,
                                                    .batch = {args->batch != 0, args->batch}},
                              status));
    }
    return STATUS_OK;
}

/* ---- Inputs in host memory. ---- */

static enum status_code read_weights(struct plan *plan, const struct tensor *tensor,
                                     const float **weights, struct status *status)
{
    *weights = tensor->data;
    if (!tensor_given(tensor) || tensor->dtype == DTYPE_FLOAT32)
        return STATUS_OK;
    float *converted = plan_alloc(plan, tensor->shape[0], sizeof *converted, status);
    if (!converted)
        return STATUS_OUT_OF_MEMORY;
    tensor_read_floats(tensor, 0, tensor->shape[0], converted);
    *weights = converted;
    return STATUS_OK;
}

static enum status_code read_plain(struct plan *plan, struct planned_feature *feature,
                                   struct status *status)
{
    struct gather_feature *gather = &feature->gather;
    gather->ids = integers_of(&feature->inputs.ids);
    gather->offsets = integers_of(&feature->inputs.offsets);
    if (tensor_given(&feature->inputs.lengths)) {
        uint64_t *offsets = plan_alloc(plan, feature->rows + 1, sizeof *offsets, status);
        if (!offsets)
            return STATUS_OUT_OF_MEMORY;
        lookup_sum_lengths(&feature->inputs.lengths, offsets);
        gather->offsets = (struct integers){offsets, feature->rows + 1, sizeof *offsets};
    }
    return read_weights(plan, &feature->inputs.weights, &gather->weights, status);
}

static enum status_code read_jagged(struct plan *plan, struct status *status)
{
    const struct inputs *inputs = &plan->jagged;
    const uint32_t count = plan->features->rows + 1;
    const float *weights;
    uint64_t *starts = plan_alloc(plan, plan->parts + 1, sizeof *starts, status);
    uint32_t *offsets = plan_alloc(plan, (size_t)plan->parts * count, sizeof *offsets, status);
    if (!starts || !offsets)
        return STATUS_OUT_OF_MEMORY;
    length_sums_on_host(
        (struct length_sums){integers_of(&inputs->lengths), plan->parts, offsets, starts + 1});
    if (length_totals_to_starts(starts, plan->parts) != inputs->ids.shape[0])
        return lookup_refuse_jagged_lengths(&inputs->lengths, inputs->ids.shape[0], status);
    TRY(read_weights(plan, &inputs->weights, &weights, status));
    for (size_t i = 0; i < plan->args->feature_count; i++) {
        struct gather_feature *gather = &plan->features[i].gather;
        const uint64_t part = plan->features[i].part;
        gather->ids = integers_of(&inputs->ids);
        gather->ids.count = (uint32_t)(starts[part + 1] - starts[part]);
        if (starts[part] > 0)
            gather->ids.data = (const uint8_t *)gather->ids.data + starts[part] * gather->ids.size;
        gather->weights = weights ? weights + starts[part] : NULL;
        gather->offsets = (struct integers){offsets + part * count, count, sizeof *offsets};
    }
    return STATUS_OK;
}

enum status_code plan_read_inputs(struct plan *plan, struct status *status)
{
    if (plan->parts > 0)
        return read_jagged(plan, status);
    for (size_t i = 0; i < plan->args->feature_count; i++)
        TRY(read_plain(plan, &plan->features[i], status));
    return STATUS_OK;
}

/* ---- Tables and outputs. ---- */

static enum status_code check_output(const struct plan *plan, size_t number, uint64_t columns,
                                     struct status *status)
{
    const struct hotrow_output *output = &plan->args->outputs[number];
    const uint64_t rows = plan->args->batch ? plan->args->batch : plan->features[number].rows;
    if (output->rows != rows)
        return status_fail(status, STATUS_CONFLICT,
                           "outputs[%zu]: the features give %" PRIu64 " rows, not %" PRIu64, number,
                           rows, output->rows);
    if (output->columns != columns)
        return status_fail(status, STATUS_CONFLICT,
                           "outputs[%zu]: the tables give %" PRIu64 " columns, not %" PRIu64,
                           number, columns, output->columns);
    if ((!output->data && rows > 0) ||
        (uintptr_t)output->data & (dtype_size((enum dtype)plan->args->dtype) - 1))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "outputs[%zu].data is NULL, or not aligned to its elements", number);
    return STATUS_OK;
}

static enum status_code check_dims(const struct plan *plan, struct status *status)
{
    const struct hotrow_gather_args *args = plan->args;
    for (size_t i = 0; args->dims && i < args->feature_count; i++) {
        const uint64_t dim = plan->features[i].gather.table.format.dim;
        if (dim != args->dims[i])
            return status_fail(status, STATUS_CONFLICT,
                               "features[%zu]: table \"%s\" has %" PRIu64 " columns, not %" PRIu64,
                               i, args->features[i].table, dim, args->dims[i]);
    }
    return STATUS_OK;
}

static enum status_code place_outputs(const struct plan *plan, struct status *status)
{
    const struct hotrow_gather_args *args = plan->args;
    uint64_t column = 0;
    TRY(check_dims(plan, status));
    for (size_t i = 0; i < args->feature_count; i++)
        if (args->concat)
            column += plan->features[i].gather.table.format.dim;
        else
            TRY(check_output(plan, i, plan->features[i].gather.table.format.dim, status));
    if (args->concat)
        TRY(check_output(plan, 0, column, status));
    column = 0;
    for (size_t i = 0; i < args->feature_count; i++) {
        const struct hotrow_output *output = &args->outputs[args->concat ? 0 : i];
        struct gather_feature *gather = &plan->features[i].gather;
        gather->out_stride = output->columns;
        if (output->rows > 0)
            gather->out = (uint8_t *)output->data + column * dtype_size(gather->out_dtype);
        column += args->concat ? gather->table.format.dim : 0;
    }
    return STATUS_OK;
}

static enum hotrow_code find_table(const struct hotrow_view *view, const struct layout *layout,
                                   const struct hotrow_feature *given,
                                   struct planned_feature *feature)
{
    feature->position = view_find(view, given->table);
    if (feature->position == SIZE_MAX)
        return view_fail(HOTROW_NOT_FOUND, "the view has no table \"%s\"", given->table);
    const enum hotrow_code code = view_check_table(view, layout, feature->position);
    const struct mapped_table *table = &layout->tables[feature->position];
    if (code == HOTROW_OK && given->if_generation && given->if_generation != table->generation)
        return view_refuse_generation(given->table, given->if_generation, table->generation);
    feature->gather.table = table->view;
    return code;
}

enum hotrow_code plan_tables(struct plan *plan, const struct hotrow_view *view,
                             const struct layout *layout)
{
    struct status status;
    for (size_t i = 0; i < plan->args->feature_count; i++) {
        const enum hotrow_code code =
            find_table(view, layout, &plan->args->features[i], &plan->features[i]);
        if (code != HOTROW_OK)
            return view_fail(code, "features[%zu]: %s", i, hotrow_view_message());
    }
    return place_outputs(plan, &status) == STATUS_OK ? HOTROW_OK : view_fail_as(&status);
}
